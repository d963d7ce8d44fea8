//! Pooling of a vector of channels at a time.

use super::{fits, limits};
use crate::int8::Output;
use crate::int8::pool::Cells;

/// Folds each `$lanes` channels over the cells into `q0`. `$fold` loads a cell's from `r0`, and `$store` writes
/// to `r1`. Both must predicate that on the lanes that have a channel.
macro_rules! fold_vectors {
    (
        $cells:expr, $results:expr, $(output: $output:expr,)?
        lanes: $lanes:literal of $bits:literal, start: $start:literal, fold: $fold:literal, store: $store:literal
    ) => {{
        let (Cells { input, rows, row_step, columns, column_step }, len) = (*$cells, $results.len());
        assert!(len > 0 && fits(columns, column_step, len, input.len()));
        assert!(fits(rows, row_step, (columns - 1) * column_step + len, input.len()));
        with_registers!(
            {
                $([q5, q6, q7] = limits($output),)?
                r1 = $results.as_mut_ptr(),
                r2 = len,
                r3 = input.as_ptr(),
                r4 = rows,
                r5 = row_step.wrapping_sub(columns.wrapping_mul(column_step)),
                r6 = columns,
                r7 = column_step,
            },
            concat!("2: vctp.", $bits, " r2"),
            $start,
            "mov r0, r3",
            "mov r8, r4",
            "3: dls lr, r6",
            "4:",
            $fold,
            "add r0, r7",
            "le lr, 4b",
            "add r0, r5",
            "subs r8, #1",
            "bne 3b",
            $store,
            concat!("adds r3, #", $lanes),
            concat!("subs r2, #", $lanes),
            "bgt 2b",
        )
    }};
}

#[inline(always)]
pub fn greatest(cells: &Cells<'_>, output: Output, out: &mut [i8]) {
    // SAFETY: this reads the channels of the cells, which the macro checks, and writes one byte for each.
    unsafe {
        fold_vectors!(
            cells, out, output: output,
            lanes: 16 of 8,
            start: "vmov r9, s24; vdup.8 q0, r9",
            fold: "vpst; vldrbt.u8 q1, [r0]; vmax.s8 q0, q0, q1",
            store: "vmov r9, s28; vdup.8 q1, r9; vmin.s8 q0, q0, q1; vpst; vstrbt.8 q0, [r1], #16"
        );
    }
}

#[inline(never)]
pub fn total(cells: &Cells<'_>, sums: &mut [i32]) {
    // SAFETY: this reads the channels of the cells, which the macro checks, and writes one word for each.
    unsafe {
        fold_vectors!(
            cells, sums,
            lanes: 4 of 32,
            start: "vmov.i32 q0, #0",
            fold: "vpst; vldrbt.s32 q1, [r0]; vadd.i32 q0, q0, q1",
            store: "vpst; vstrwt.32 q0, [r1], #16"
        );
    }
}
