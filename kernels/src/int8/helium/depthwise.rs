//! Depthwise convolution of eight channels at a time.
//!
//! The products of two taps are added in 16-bit lanes, and then widened into the sums of the even channels
//! and of the odd ones. Two products can reach 2^15, but not fall below 1 - 2^15. So the weights are
//! staged negated, which makes each pair fit, and the pairs are subtracted.

use super::{Ending, fits, limits, multiplier_step};
use crate::int8::assembly::Taps;
use crate::int8::depthwise::{Block, WIDEST, staged_taps};
use crate::int8::geometry::Patch;

pub const LANES: usize = 8;
pub const FEWEST_CHANNELS: usize = 4;

/// A load or a store, which the general loop predicates on the lanes that have a channel.
macro_rules! on_channels {
    ($name:literal, $rest:literal) => {
        concat!(
            ".if {is_general}\n vpst; ",
            $name,
            "t",
            $rest,
            "\n.else\n",
            $name,
            $rest,
            "\n.endif"
        )
    };
}

pub struct Staged<'a> {
    /// Vectors for each eight channels: the even channels' biases and the odd ones', the weights of each staged
    /// tap, and then the shifts and the mantissas of the even channels and of the odd ones.
    program: &'a [u32],
    taps: Taps<'a>,
}

impl<'a> Staged<'a> {
    #[inline(never)]
    pub fn new(block: &'a Block<'a>, scratch: &'a mut [u32]) -> Self {
        let Block { filters, first, step, channels, .. } = *block;
        assert!(channels < LANES || channels.is_multiple_of(LANES));
        assert!(filters.depth > 0 && fits(channels, step, first + 1, filters.count()));
        let (taps, rest) = Taps::new(block, scratch);
        let (groups, multiplier_step) = (channels.div_ceil(LANES), multiplier_step(filters));
        let program = &mut rest[..groups * 4 * (6 + staged_taps(filters))];
        // SAFETY: this reads the records and multipliers of the block's filters, and writes the program. Lanes
        // past the last channel read that channel's again.
        unsafe {
            with_registers!(
                {
                    r1 = program.as_mut_ptr(),
                    r2 = groups,
                    r3 = channels - 1,
                    // The next channel.
                    r4 = 0,
                    r5 = filters.packed.as_ptr().add(first * filters.record_len()),
                    r6 = (4 * filters.record_len()).wrapping_mul(step),
                    r7 = filters.multipliers.as_ptr().byte_add(first * multiplier_step),
                    r8 = multiplier_step.wrapping_mul(step),
                    r9 = filters.depth,
                },
                "vdup.32 q7, r3",
                "vmov.i32 q6, #32",
                "mov r11, #1",
                "add r12, r7, #4",
                // The even channels are q4, and the odd ones q5. The offsets of their records are q2 and q3.
                "2: vidup.u32 q4, r4, #2",
                "vadd.i32 q5, q4, r11",
                "vmin.u32 q4, q4, q7; vmul.i32 q2, q4, r6",
                "vmin.u32 q5, q5, q7; vmul.i32 q3, q5, r6",
                "vldrw.u32 q0, [r5, q2]; vstrw.32 q0, [r1], #16",
                "vldrw.u32 q0, [r5, q3]; vstrw.32 q0, [r1], #16",
                // An even number of taps has one more in front, whose weight is 0.
                "tst r9, #1",
                "bne 3f",
                "vmov.i32 q0, #0; vstrw.32 q0, [r1], #16",
                "3: add r0, r5, #4",
                "dls lr, r9",
                "4: vldrb.s32 q0, [r0, q2]",
                "vldrb.s32 q1, [r0, q3]",
                "adds r0, #1",
                "vmovnt.i32 q0, q1",
                "vneg.s16 q0, q0",
                "vstrw.32 q0, [r1], #16",
                "le lr, 4b",
                ".irp channels, q4, q5",
                r"vmul.i32 q2, \channels, r8",
                "vldrw.u32 q0, [r12, q2]; vsub.i32 q0, q0, q6; vstrw.32 q0, [r1], #16",
                "vldrw.u32 q0, [r7, q2]; vstrw.32 q0, [r1], #16",
                ".endr",
                "subs r2, #1",
                "bne 2b",
            );
        }
        Self { program, taps }
    }

    #[inline(always)]
    pub fn convolve(&mut self, input: &[i8], patch: &Patch, windows: usize, out: &mut [i8]) {
        let Block { filters, step, channels, .. } = *self.taps.block;
        if step > 1 {
            self.convolve_spaced(input, patch, windows, out);
        } else if matches!(filters.ending, Ending::Rectified) && channels >= LANES {
            self.run::<false>(input, patch, windows, out);
        } else {
            self.run::<true>(input, patch, windows, out);
        }
    }

    /// With several filters for each channel, the block's results are not adjacent in `out`.
    #[inline(never)]
    fn convolve_spaced(&mut self, input: &[i8], patch: &Patch, windows: usize, out: &mut [i8]) {
        let Block { geometry, filters, step, channels, .. } = *self.taps.block;
        let results = &mut [0; WIDEST][..channels];
        for window in 0..windows {
            let patch = Patch { start: patch.start + window * geometry.window_step(), ..*patch };
            self.run::<true>(input, &patch, 1, results);
            for channel in 0..channels {
                out[window * filters.count() + channel * step] = results[channel];
            }
        }
    }

    /// Writes each window's results side by side. Only the general loop takes any ending, and fewer channels
    /// than lanes.
    #[inline(never)]
    fn run<const IS_GENERAL: bool>(
        &mut self,
        input: &[i8],
        patch: &Patch,
        windows: usize,
        out: &mut [i8],
    ) {
        let Block { geometry, filters, channels, .. } = *self.taps.block;
        assert!(
            (IS_GENERAL || channels >= LANES)
                && fits(windows, filters.count(), channels, out.len())
        );
        self.taps.locate(input, patch, windows);
        let (program, walked) = (self.program.as_ptr_range(), channels.max(LANES));
        // SAFETY: for each window, this reads the program and the table, which are aligned, and the block's
        // channels at each address that `locate` checked. It writes one element of `out` for each channel.
        unsafe {
            with_registers!(
                {
                    [q5, q6, q7] = limits(filters.output),
                    r1 = channels,
                    r2 = out.as_mut_ptr(),
                    // How far the current channels are from the table's addresses.
                    r5 = 0,
                    r6 = self.taps.table.len() / 2,
                    r7 = self.taps.table.as_ptr(),
                    r8 = program.start,
                    r9 = program.end,
                    r10 = windows,
                    r11 = geometry.window_step().wrapping_sub(walked),
                    r12 = filters.count().wrapping_sub(walked),
                },
                "vmovnt.i32 q5, q5; vmovnt.i32 q6, q6; vmovnt.i32 q7, q7",
                "vctp.16 r1",
                // Each window.
                "2: mov r4, r8",
                // Each eight channels, whose sums are q0 and q1. The first tap goes alone.
                "3: vldrw.u32 q0, [r4], #16",
                "vldrw.u32 q1, [r4], #16",
                "ldr r0, [r7]",
                "adds r3, r7, #4",
                "add r0, r5",
                on_channels!("vldrb", ".s16 q2, [r0]"),
                "vldrw.u32 q3, [r4], #16",
                "vmullb.s16 q4, q2, q3; vsub.i32 q0, q0, q4",
                "vmullt.s16 q4, q2, q3; vsub.i32 q1, q1, q4",
                "wls lr, r6, 5f",
                "4: ldrd r0, r1, [r3], #8",
                "add r0, r5",
                "add r1, r5",
                on_channels!("vldrb", ".s16 q2, [r0]"),
                "vldrw.u32 q3, [r4], #16",
                "vmul.i16 q2, q2, q3",
                on_channels!("vldrb", ".s16 q4, [r1]"),
                "vldrw.u32 q3, [r4], #16",
                "vmul.i16 q4, q4, q3",
                "vadd.i16 q2, q2, q4",
                "vmovlb.s16 q3, q2; vsub.i32 q0, q0, q3",
                "vmovlt.s16 q3, q2; vsub.i32 q1, q1, q3",
                "le lr, 4b",
                "5:",
                ".irp sums, q0, q1",
                "vldrw.u32 q2, [r4], #16",
                "vldrw.u32 q3, [r4], #16",
                ".if {is_general}",
                split_shifts!("q4", "q2"),
                r"vshl.s32 \sums, \sums, q4",
                rescale!(r"\sums", "q3", "q2", "q3"),
                ".else",
                rescale!(r"\sums", "q3", "q2"),
                ".endif",
                ".endr",
                "vqmovnb.s32 q0, q0",
                "vqmovnt.s32 q0, q1",
                finish!(16),
                on_channels!("vstrb", ".16 q0, [r2], #8"),
                "adds r5, #8",
                "cmp r4, r9",
                "bne 3b",
                "add r5, r11",
                "add r2, r12",
                "subs r10, #1",
                "bne 2b";
                is_general = const IS_GENERAL as u8,
            );
        }
    }
}
