//! Products of filters with rows.
//!
//! Four filters at a time pass over all the rows. `VMLADAVA` adds 16 products to one filter's sum, in a
//! scalar register, and a row's four sums are then requantised as one vector.

use super::{Ending, fits, limits, multiplier_step, onwards};
use crate::int8::Filters;

/// Rows of as many elements as a filter has weights.
pub struct Rows<'a> {
    /// The elements from the first row on.
    pub elements: &'a [i8],
    pub count: usize,
    /// The distance from one row to the next.
    pub step: usize,
}

/// Applies every filter to each row. The rows of `out` are `stride` apart.
#[inline(always)]
pub fn multiply_rows(filters: &Filters<'_>, rows: &Rows<'_>, out: &mut [i8], stride: usize) {
    match filters.ending {
        Ending::Rectified => multiply::<i8, true>(filters, rows, out, stride),
        Ending::General => multiply::<i8, false>(filters, rows, out, stride),
    }
}

/// Writes the sum of each filter with `row`.
#[inline(always)]
pub fn sum_row(filters: &Filters<'_>, row: &[i8], sums: &mut [i32]) {
    multiply::<i32, false>(filters, &Rows { elements: row, count: 1, step: 0 }, sums, 0);
}

/// Gathers the multipliers that are `q1` bytes after `r8`: their mantissas into `q2`, and their shifts into `q3`
/// and `q4`. `r12` is 32.
macro_rules! load_multipliers {
    () => {
        concat!(
            "vadd.i32 q1, q1, r8\n",
            "vldrw.u32 q2, [q1]\n",
            "vldrw.u32 q3, [q1, #4]\n",
            "vsub.i32 q3, q3, r12\n",
            ".if !{is_rectified}\n",
            split_shifts!("q4", "q3"),
            "\n.endif",
        )
    };
}

/// `T` is `i8` for requantised results, or `i32` for sums.
#[inline(never)]
fn multiply<T, const IS_RECTIFIED: bool>(
    filters: &Filters<'_>,
    rows: &Rows<'_>,
    out: &mut [T],
    stride: usize,
) {
    assert!(filters.depth > 0 && fits(rows.count, rows.step, filters.depth, rows.elements.len()));
    assert!(fits(rows.count, stride, filters.count(), out.len()));
    // SAFETY: this reads the rows, and each filter's record and multiplier, whose words are aligned. `Filters` counts
    // only whole records. It writes one element of `out` for each row and filter. Where fewer than four filters are
    // left, the spare lanes wrap round to the first ones, and are not stored.
    unsafe {
        with_registers!(
            {
                [q5, q6, q7] = limits(filters.output),
                r0 = rows.elements.as_ptr(),
                r1 = out.as_mut_ptr(),
                r2 = rows.count,
                r3 = onwards(rows.step, filters.depth),
                r4 = stride.wrapping_mul(size_of::<T>()),
                // The next filter is r6, and the number that are left is r7.
                r5 = multiplier_step(filters),
                r6 = 0,
                r7 = filters.count(),
                r8 = filters.multipliers.as_ptr(),
                r9 = filters.count(),
                r10 = 4 * filters.record_len(),
                r11 = filters.packed.as_ptr().wrapping_add(1),
                r12 = filters.depth,
            },
            // The stack has four pairs of a filter's weights and its bias, then the depth, and then those
            // registers, with the 32 to subtract from a shift in place of the depth.
            "mov lr, r12",
            "mov r12, #32",
            "push {{r0-r12}}",
            "push {{lr}}",
            "sub sp, #32",
            "vmov.i32 q1, #0",
            load_multipliers!(),
            // Each four filters, whose numbers are q0.
            "2: vctp.32 r7",
            "subs r7, #4",
            "add r1, r1, r6, lsl #{size} / 2",
            "viwdup.u32 q0, r6, r9, #1",
            "strd r6, r7, [sp, #60]",
            "cbz r5, 5f",
            "vmul.i32 q1, q0, r5",
            load_multipliers!(),
            "5: vmul.i32 q0, q0, r10",
            "vadd.i32 q0, q0, r11",
            "vldrw.u32 q1, [q0, #-4]",
            "vst20.32 {{q0, q1}}, [sp]",
            "vst21.32 {{q0, q1}}, [sp]",
            // Each row.
            "3: ldm sp, {{r5-r12, lr}}",
            "dlstp.8 lr, lr",
            "4: vldrb.u8 q0, [r0], #16",
            "vldrb.u8 q1, [r5], #16; vmlava.s8 r6, q0, q1",
            "vldrb.u8 q1, [r7], #16; vmlava.s8 r8, q0, q1",
            "vldrb.u8 q1, [r9], #16; vmlava.s8 r10, q0, q1",
            "vldrb.u8 q1, [r11], #16; vmlava.s8 r12, q0, q1",
            "letp lr, 4b",
            "vmov q0[2], q0[0], r6, r10",
            "vmov q0[3], q0[1], r8, r12",
            ".if {size} == 4",
            "vpst; vstrwt.32 q0, [r1]",
            ".else",
            ".if {is_rectified}",
            rescale!("q0", "q2", "q3"),
            ".else",
            "vshl.s32 q0, q0, q4",
            rescale!("q0", "q2", "q3", "q1"),
            ".endif",
            finish!(32),
            "vpst; vstrbt.32 q0, [r1]",
            ".endif",
            "add r0, r3",
            "add r1, r4",
            "subs r2, #1",
            "bne 3b",
            "add lr, sp, #36",
            "ldm lr, {{r0-r12}}",
            "cmp r7, #0",
            "bgt 2b",
            "add sp, #88";
            size = const size_of::<T>(),
            is_rectified = const IS_RECTIFIED as u8,
        );
    }
}
