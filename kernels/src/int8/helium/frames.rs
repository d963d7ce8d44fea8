//! A streaming depthwise convolution, four channels at a time.

use super::{fits, limits, multiplier_step};
use crate::int8::Filters;
use crate::int8::frames::LANES;

#[inline(never)]
pub fn dot_frames(filters: &Filters<'_>, input: &[i8], step: usize, sums: &mut [i32]) {
    assert!(!sums.is_empty() && sums.len().is_multiple_of(LANES) && sums.len() == filters.count());
    assert!(fits(filters.depth, step, sums.len(), input.len()));
    // SAFETY: for each four sums, this reads their filters' words, and four elements of each frame.
    unsafe {
        with_registers!(
            {
                r1 = filters.packed.as_ptr(),
                r2 = input.as_ptr(),
                r3 = step,
                r4 = filters.depth,
                // The bytes from the last frame's weights to the next four channels' biases.
                r5 = 4 * (LANES * filters.words() - filters.depth),
                r6 = sums.as_mut_ptr(),
                r7 = sums.len(),
            },
            "2: vldrw.u32 q0, [r1], #16",
            "mov r0, r2",
            "dls lr, r4",
            "3: vldrb.s32 q1, [r0]",
            "vldrb.s32 q2, [r1], #4",
            "vmul.i32 q1, q1, q2",
            "add r0, r3",
            "vadd.i32 q0, q0, q1",
            "le lr, 3b",
            "vstrw.32 q0, [r6], #16",
            "add r1, r5",
            "adds r2, #4",
            "subs r7, #4",
            "bne 2b",
        );
    }
}

#[inline(never)]
pub fn finish_row(filters: &Filters<'_>, sums: &[i32], out: &mut [i8]) {
    assert!(sums.len() == filters.count() && out.len() == filters.count());
    // SAFETY: this reads one sum and one multiplier for each element of `out`, and writes that.
    unsafe {
        with_registers!(
            {
                [q5, q6, q7] = limits(filters.output),
                r0 = sums.as_ptr(),
                r1 = out.as_mut_ptr(),
                r2 = out.len(),
                r3 = filters.multipliers.as_ptr(),
                r4 = multiplier_step(filters),
            },
            "movs r6, #0; vidup.u32 q4, r6, #1; vmul.i32 q4, q4, r4",
            "movs r6, #32",
            "dlstp.32 lr, r2",
            "2: vldrw.u32 q0, [r0], #16",
            "adds r5, r3, #4",
            "vldrw.u32 q2, [r5, q4]",
            "vsub.i32 q2, q2, r6",
            split_shifts!("q1", "q2"),
            "vshl.s32 q0, q0, q1",
            "vldrw.u32 q1, [r3, q4]",
            "add r3, r3, r4, lsl #2",
            rescale!("q0", "q1", "q2", "q1"),
            finish!(32),
            "vstrb.32 q0, [r1], #4",
            "letp lr, 2b",
        );
    }
}
