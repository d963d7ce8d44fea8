//! Depthwise convolution of four channels at a time.
//!
//! The loop reads a word of four channels from each of two taps, and pairs them up by channel.

use super::{Ending, first_turn, fits, operands};
use crate::int8::assembly::Taps;
use crate::int8::depthwise::{Block, WIDEST, staged_taps};
use crate::int8::geometry::Patch;
use bytemuck::cast_slice;

pub const LANES: usize = 4;
pub const FEWEST_CHANNELS: usize = LANES;

/// The steps in one turn of the unrolled loop, and the bytes of code in each.
const STEPS: usize = 4;
const STEP_BYTES: usize = 56;

pub struct Staged<'a> {
    /// For each four channels: their biases, the first tap's even and odd weights, one word of each
    /// channel for each later pair of taps, and then each operand of their multipliers.
    program: &'a [u32],
    taps: Taps<'a>,
}

impl<'a> Staged<'a> {
    #[inline(never)]
    pub fn new(block: &'a Block<'a>, scratch: &'a mut [u32]) -> Self {
        let (filters, group_len) = (block.filters, 12 + 2 * staged_taps(block.filters));
        assert!(block.channels.is_multiple_of(LANES) && block.channels <= WIDEST);
        let (taps, rest) = Taps::new(block, scratch);
        let program = &mut rest[..block.channels / LANES * group_len];
        for channel in 0..block.channels {
            let (filter, lane) = (block.first + channel * block.step, channel % LANES);
            let (record, group) =
                (filters.record(filter), &mut program[channel / LANES * group_len..]);
            let [mantissa, power] = operands(filters.multiplier(filter));
            group[lane] = record[0];
            group[group_len - 8 + lane] = mantissa as u32;
            group[group_len - 4 + lane] = power as u32;
            stage_weights(&cast_slice(&record[1..])[..filters.depth], group, lane);
        }
        Self { program, taps }
    }

    #[inline(always)]
    pub fn convolve(&mut self, input: &[i8], patch: &Patch, windows: usize, out: &mut [i8]) {
        let Block { filters, step, channels, .. } = *self.taps.block;
        if matches!(filters.ending, Ending::Raw) {
            return self.convolve_raw(input, patch, windows, out);
        }
        assert!(fits(channels, step, 1, out.len()));
        assert!(fits(windows, filters.count(), (channels - 1) * step + 1, out.len()));
        // SAFETY: `out` has every channel of every window.
        unsafe { self.run(input, patch, windows, out.as_mut_ptr().cast()) }
    }

    #[inline(never)]
    fn convolve_raw(&mut self, input: &[i8], patch: &Patch, windows: usize, out: &mut [i8]) {
        let Block { geometry, filters, first, step, channels } = *self.taps.block;
        let mut sums = [0; WIDEST];
        for window in 0..windows {
            let patch = Patch { start: patch.start + window * geometry.window_step(), ..*patch };
            // SAFETY: the ending is raw, and `new` held the block to the length of `sums`.
            unsafe { self.run(input, &patch, 1, sums.as_mut_ptr().cast()) };
            filters.finish(first, step, &sums[..channels], &mut out[window * filters.count()..]);
        }
    }

    /// # Safety
    ///
    /// With a raw ending, `windows` must be 1, and `out` must have an aligned word for each
    /// channel. Otherwise it must have a byte for each channel of each window, spaced as in the
    /// output.
    #[inline(never)]
    unsafe fn run(&mut self, input: &[i8], patch: &Patch, windows: usize, out: *mut u8) {
        self.taps.locate(input, patch, windows);
        let Block { geometry, filters, step, channels, .. } = *self.taps.block;
        let (table, program) = (self.taps.table.as_ptr_range(), self.program.as_ptr_range());
        let frame = [
            filters.ending as usize,
            filters.output.zero_point() as usize,
            step,
            out as usize,
            table.end as usize,
            program.end as usize,
            table.start as usize,
            first_turn(self.taps.table.len() / 2, STEPS) * STEP_BYTES,
            windows,
            geometry.window_step().wrapping_sub(channels),
            filters.count().wrapping_sub(channels * step),
            program.start as usize,
        ];
        // SAFETY: for each window, this reads the program and the table, which are aligned, and the
        // block's channels at each address that `locate` checked. It writes what the caller vouches
        // for.
        unsafe {
            with_frame!(
                frame,
                store_entry!("r8", 28),
                "mov lr, r12",
                "mov r11, r7",
                // How far the current channels are from the table's addresses.
                "mov r12, #0",
                // Each four channels, whose sums are r0 to r3. The first tap goes alone.
                "2: ldm lr!, {{r0-r5}}",
                "ldr r8, [r11], #4",
                "ldr r8, [r12, r8]",
                "sxtb16 r9, r8",
                "sxtb16 r8, r8, ror #8",
                "smlabb r0, r9, r4, r0",
                "smlabb r1, r8, r5, r1",
                "smlatt r2, r9, r4, r2",
                "smlatt r3, r8, r5, r3",
                "ldr pc, [sp, #28]",
                unrolled!(
                    "{steps}",
                    "{bytes}",
                    "ldm r11!, {{r8, r9}}",
                    "ldr r8, [r12, r8]",
                    "ldr r9, [r12, r9]",
                    "ldm lr!, {{r4-r7}}",
                    "pkhbt r10, r8, r9, lsl #16",
                    "pkhtb r9, r9, r8, asr #16",
                    "sxtb16 r8, r10",
                    "smlad r0, r8, r4, r0",
                    "sxtb16 r8, r10, ror #8",
                    "smlad r1, r8, r5, r1",
                    "sxtb16 r8, r9",
                    "smlad r2, r8, r6, r2",
                    "sxtb16 r8, r9, ror #8",
                    "smlad r3, r8, r7, r3",
                ),
                // The ending, the zero point, the step of `out`, `out`, and the table's end.
                "ldm sp, {{r4-r8}}",
                "cmp r11, r8",
                "bne 3b",
                "ldm lr!, {{r8-r11}}",
                "cbz r4, 6f",
                "cmp r4, #1",
                "beq 5f",
                "stm r7!, {{r0-r3}}",
                "add lr, #16",
                "b 8f",
                "5: smmlar r0, r0, r8, r0; smmlar r1, r1, r9, r1",
                "smmlar r2, r2, r10, r2; smmlar r3, r3, r11, r3",
                each!("r0, r1, r2, r3": r"add \x, \x, \x, asr #31"),
                "b 7f",
                "6: smmlar r0, r0, r8, r0; smmlar r1, r1, r9, r1",
                "smmlar r2, r2, r10, r2; smmlar r3, r3, r11, r3",
                "7: ldm lr!, {{r8-r11}}",
                "smmlsr r0, r0, r8, r5; smmlsr r1, r1, r9, r5",
                "smmlsr r2, r2, r10, r5; smmlsr r3, r3, r11, r5",
                each!("r0, r1, r2, r3": r"ssat \x, #8, \x"),
                "add r8, r7, r6",
                "strb r0, [r7]",
                "strb r1, [r8]",
                "strb r2, [r8, r6]",
                "strb r3, [r8, r6, lsl #1]",
                "add r7, r7, r6, lsl #2",
                "8: str r7, [sp, #12]",
                "add r12, #4",
                "ldrd r8, r11, [sp, #20]",
                "cmp lr, r8",
                "bne 2b",
                // The windows left, what takes the input and `out` to the next, and the program.
                "add r0, sp, #32",
                "ldm r0, {{r1-r3, lr}}",
                "add r12, r2",
                "add r7, r3",
                "str r7, [sp, #12]",
                "subs r1, #1",
                "str r1, [r0]",
                "bne 2b";
                steps = const STEPS,
                bytes = const STEP_BYTES,
            );
        }
    }
}

/// Widens a filter's weights into their lane of a group.
#[inline(always)]
fn stage_weights(weights: &[i8], group: &mut [u32], lane: usize) {
    let pairs = weights.len() / 2;
    let (first, later) = weights.split_at(weights.len() % 2);
    assert!(lane < LANES && group.len() >= 6 + 4 * pairs);
    // SAFETY: this reads `later`, and writes half of word 4 or 5 and a word of each four after.
    unsafe {
        dsp_asm!(
            "strh {x}, [{first}]",
            "b 3f",
            "2: ldrh {x}, [{weights}], #2",
            "orr {x}, {x}, {x}, lsl #8",
            "sxtb16 {x}, {x}",
            "str {x}, [{to}], #16",
            "3: subs {pairs}, #1",
            "bcs 2b",
            weights = inout(reg) later.as_ptr() => _,
            first = in(reg) group.as_mut_ptr().byte_add(16 + lane % 2 * 4 + lane / 2 * 2),
            to = inout(reg) group.as_mut_ptr().wrapping_add(6 + lane) => _,
            pairs = inout(reg) pairs => _,
            x = inout(reg) if let [x] = *first { x as i32 } else { 0 } => _,
            options(nostack),
        );
    }
}
