//! The innermost loops of `portable`, for a Cortex-M with no DSP instructions. Each has a namesake there, which
//! documents it.
//!
//! They use only the instructions of a Cortex-M0, most of which reach eight registers. The compiler keeps its sums on
//! the stack. These loops keep them in the high registers, which `ADD` can reach.

#![allow(unsafe_code)]

use super::convolution::TILE;
use super::portable::{Step, Window};

/// Runs assembly that may use every register. The words of `$frame` start out both in `$registers`,
/// and from `sp` up, where they may be overwritten. `r12` may be given a value too.
macro_rules! with_frame {
    ($frame:expr, $registers:literal, $($line:expr),+ $(,)? $(; r12 = $r12:expr)?) => {{
        let frame: &[usize] = &$frame;
        core::arch::asm!(
            // The compiler lends none of these, so the block saves them itself.
            "push {{r4-r7}}",
            "mov r4, r8; mov r5, r9; mov r6, r10; mov r7, r11; push {{r4-r7}}",
            "mov r12, r1",
            concat!("ldm r0, {{", $registers, "}}; push {{", $registers, "}}"),
            $($line,)+
            concat!("pop {{", $registers, "}}"),
            "pop {{r4-r7}}; mov r8, r4; mov r9, r5; mov r10, r6; mov r11, r7",
            "pop {{r4-r7}}",
            inout("r0") frame.as_ptr() => _,
            $(in("r1") $r12,)?
            lateout("r1") _, out("r2") _, out("r3") _, out("r12") _, out("lr") _,
        )
    }};
}

/// Adds to the sum in `$sum` the products of a row's two pairs, `$a` and `$b`, with the weights' in `r4` and
/// `r5`. One product is rounded by adding `lr`, and the other by the carry out of its shift.
macro_rules! row_step {
    ($sum:literal, $a:literal, $b:literal) => {
        concat!(
            concat!(
                "muls ",
                $a,
                ", r4, ",
                $a,
                "; add ",
                $a,
                ", lr; asrs ",
                $a,
                ", ",
                $a,
                ", #16\n"
            ),
            concat!("muls ", $b, ", r5, ", $b, "; asrs ", $b, ", ", $b, ", #16\n"),
            concat!("adcs ", $a, ", ", $b, "; add ", $sum, ", ", $a),
        )
    };
}

/// Makes in `$pair` the pair of the top and bottom weights of `r0`. It overwrites `r1`.
macro_rules! pair {
    ($pair:literal) => {
        concat!(
            "lsls r1, r0, #24; asrs r1, r1, #8; asrs ",
            $pair,
            ", r0, #24; subs ",
            $pair,
            ", ",
            $pair,
            ", r1"
        )
    };
}

#[inline(never)]
pub fn dot_tile(records: &[u32], tile: &[Step], sums: &mut [[i32; TILE]]) {
    assert!(!tile.is_empty() && !sums.is_empty());
    // The first bound keeps the product from overflowing.
    assert!(sums.len() <= 32 && records.len() == sums.len() * (1 + tile.len()));
    let (tile, sums) = (tile.as_ptr_range(), sums.as_mut_ptr_range());
    let frame = [
        tile.start as usize,
        tile.end as usize,
        sums.start as usize,
        sums.end as usize,
        records.as_ptr() as usize,
    ];
    // SAFETY: for each element of `sums`, this reads the next record and the whole tile, and writes that element.
    unsafe {
        with_frame!(
            frame,
            "r0-r3, r7",
            "movs r0, #1; lsls r0, r0, #15; mov lr, r0",
            // Each filter. r7 walks the records and r6 the tile, and r8 to r12 are the negated sums.
            "2: ldm r7!, {{r0}}",
            "rsbs r0, r0, #0",
            "mov r8, r0; mov r9, r0; mov r10, r0; mov r11, r0; mov r12, r0",
            "ldr r6, [sp]",
            "3: ldm r7!, {{r0}}",
            pair!("r4"),
            "rev16 r0, r0",
            pair!("r5"),
            "ldm r6!, {{r0-r3}}",
            row_step!("r8", "r0", "r1"),
            row_step!("r9", "r2", "r3"),
            "ldm r6!, {{r0-r3}}",
            row_step!("r10", "r0", "r1"),
            row_step!("r11", "r2", "r3"),
            "ldm r6!, {{r0, r1}}",
            row_step!("r12", "r0", "r1"),
            "ldr r0, [sp, #4]",
            "cmp r6, r0",
            "bne 3b",
            "mov r0, r8; mov r1, r9; mov r2, r10; mov r3, r11; mov r4, r12",
            ".irp sum, r0, r1, r2, r3, r4",
            r"rsbs \sum, \sum, #0",
            ".endr",
            "ldr r5, [sp, #8]",
            "stm r5!, {{r0-r4}}",
            "str r5, [sp, #8]",
            "ldr r0, [sp, #12]",
            "cmp r5, r0",
            "bne 2b",
        );
    }
}

/// With 32-bit Thumb instructions, the compiler does this one better.
#[cfg(thumb1)]
#[inline(always)]
pub fn dot_four(weights: [&[i8]; 4], row: &[i8], sums: &mut [i32; 4]) {
    assert!(!row.is_empty() && row.len().is_multiple_of(4));
    let end = |elements: &[i8]| elements[..row.len()].as_ptr_range().end as usize;
    let ([a, b, c, d], index) = (weights, row.len().wrapping_neg());
    let frame = [sums.as_mut_ptr() as usize, end(a), end(b), end(c), end(d), end(row), index];
    // SAFETY: this reads `row` and as many of each filter's weights, by an index that counts up to 0 from their
    // ends. It reads and writes `sums`.
    unsafe {
        with_frame!(
            frame,
            "r0-r6",
            ".irp sum, r8, r9, r10, r11",
            r"ldm r0!, {{r7}}; mov \sum, r7",
            ".endr",
            "2:",
            ".rept 4",
            "ldrsb r7, [r5, r6]",
            "ldrsb r0, [r1, r6]; muls r0, r7, r0; add r8, r0",
            "ldrsb r0, [r2, r6]; muls r0, r7, r0; add r9, r0",
            "ldrsb r0, [r3, r6]; muls r0, r7, r0; add r10, r0",
            "ldrsb r0, [r4, r6]; muls r0, r7, r0; add r11, r0",
            "adds r6, #1",
            ".endr",
            "bne 2b",
            "mov r0, r8; mov r1, r9; mov r2, r10; mov r3, r11",
            "ldr r4, [sp]",
            "stm r4!, {{r0-r3}}",
        );
    }
}

/// Adds to two sums the products of two channels at `r4` with the two weights in `$weights`.
macro_rules! channel_step {
    ($weights:literal, $first:literal => $a:literal, $second:literal => $b:literal) => {
        concat!(
            concat!("ldrb r2, [r4, #", $first, "]; sxtb r2, r2; sxth r3, ", $weights, "\n"),
            concat!("muls r2, r3, r2; add ", $a, ", r2\n"),
            concat!("ldrb r2, [r4, #", $second, "]; sxtb r2, r2; asrs r3, ", $weights, ", #16\n"),
            concat!("muls r2, r3, r2; add ", $b, ", r2"),
        )
    };
}

#[inline(never)]
pub fn sum_window(window: &Window<'_>, input: &[i8], sums: &mut [[i32; 4]]) {
    let Window { offsets, bias, weights, padding } = window;
    assert!(
        !offsets.is_empty()
            && (1..=input.len() / 4).contains(&sums.len())
            && sums.len() <= bias.len()
    );
    assert!(sums.len().checked_mul(offsets.len()).is_some_and(|len| len <= weights.len()));
    assert!(weights.as_ptr().cast::<u32>().is_aligned());
    let (last, offsets, sums) =
        (input.len() - 4 * sums.len(), offsets.as_ptr_range(), sums.as_mut_ptr_range());
    let frame = [
        bias.as_ptr() as usize,
        sums.start as usize,
        sums.end as usize,
        offsets.start as usize,
        padding.as_ptr() as usize,
        input.as_ptr() as usize,
        offsets.end as usize,
        weights.as_ptr() as usize,
    ];
    // SAFETY: for each four sums, this reads their biases, and for each offset four weights and four elements. Those
    // are the padding's, unless the offset leaves room in `input` for the channels of every sum.
    unsafe {
        with_frame!(
            frame,
            "r0-r7",
            "mov lr, r6",
            // Each four channels. r5 is where they start in the input, r6 walks the offsets, and r7 the weights.
            "2: ldr r4, [sp]; ldm r4!, {{r0-r3}}; str r4, [sp]",
            "mov r8, r0; mov r9, r1; mov r10, r2; mov r11, r3",
            "ldr r6, [sp, #12]",
            "3: ldm r6!, {{r4}}",
            "cmp r4, r12",
            "bhi 5f",
            "adds r4, r5",
            "4: ldm r7!, {{r0, r1}}",
            channel_step!("r0", 0 => "r8", 1 => "r9"),
            channel_step!("r1", 2 => "r10", 3 => "r11"),
            "cmp r6, lr",
            "bne 3b",
            "mov r0, r8; mov r1, r9; mov r2, r10; mov r3, r11",
            "ldr r4, [sp, #4]; stm r4!, {{r0-r3}}; str r4, [sp, #4]",
            "adds r5, #4",
            "ldr r0, [sp, #8]",
            "cmp r4, r0",
            "bne 2b",
            "b 6f",
            "5: ldr r4, [sp, #16]",
            "b 4b",
            "6:";
            r12 = last
        );
    }
}
