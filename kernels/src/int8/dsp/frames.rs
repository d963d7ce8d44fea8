//! The sums of a streaming depthwise convolution, four channels at a time.

use super::fits;
use crate::int8::Filters;
use crate::int8::frames::LANES;

#[inline(never)]
pub fn dot_frames(filters: &Filters<'_>, input: &[i8], step: usize, sums: &mut [i32]) {
    assert!(!sums.is_empty() && sums.len().is_multiple_of(LANES) && sums.len() == filters.count());
    assert!(fits(filters.depth, step, sums.len(), input.len()));
    let (sums, slack) = (sums.as_mut_ptr_range(), LANES * filters.words() - filters.depth);
    let frame = [
        sums.start as usize,
        sums.end as usize,
        input.as_ptr() as usize,
        4 * filters.depth,
        4 * slack,
        0,
        0,
        0,
        0,
        0,
        step,
        filters.packed.as_ptr() as usize,
    ];
    // SAFETY: for each four sums, this reads their filters' words, and a word of each frame, which was checked.
    unsafe {
        with_frame!(
            frame,
            // The sums are r0 to r3. r10 walks the frames, and r12 the weights, which end at lr.
            "2: ldrd r10, lr, [sp, #8]",
            "ldm r12!, {{r0-r3}}",
            "add lr, r12",
            "3: ldr r4, [r10]",
            "ldr r6, [r12], #4",
            "add r10, r11",
            "sxtb16 r5, r4, ror #8; sxtb16 r4, r4",
            "sxtb16 r7, r6, ror #8; sxtb16 r6, r6",
            "smlabb r0, r4, r6, r0; smlabb r1, r5, r7, r1",
            "smlatt r2, r4, r6, r2; smlatt r3, r5, r7, r3",
            "cmp r12, lr",
            "bne 3b",
            "ldm sp, {{r4-r8}}",
            "stm r4!, {{r0-r3}}",
            "add r6, #4",
            "add r12, r8",
            "stm sp, {{r4-r6}}",
            "cmp r4, r5",
            "bne 2b",
        );
    }
}
