//! The depthwise convolution of a streaming model, which has one window: the last few frames.
//!
//! [`convolve_depthwise`](super::convolve_depthwise) rearranges its weights at each call, which only pays
//! over many windows. These are stored as the inner loop reads them.

use super::{Filters, Multiplier, Output, inner};
use crate::{Error, Result};

/// The channels that the inner loop takes at once.
pub(super) const LANES: usize = 4;

/// The number of channels whose sums are kept on the stack.
const BLOCK: usize = 32;

/// One filter for each channel, with one weight for each frame. The channels are a multiple of 4.
///
/// It takes the words of a [`Filters`]. Each four channels share theirs: first the biases, and then a word
/// for each frame.
///
/// ```
/// # use keepdim_kernels::int8::{Filters, FrameFilters, Multiplier, Output};
/// let mut packed = [0; Filters::packed_len(4, 2)];
/// FrameFilters::pack(&[1, 1, 1, 1, 1, -1, 2, 0], &[0, 0, 0, 5], 0, &mut packed)?;
/// let one = [Multiplier::from_real(1.0)?];
/// let filters = FrameFilters::new(&packed, 2, &one, Output::new(0, -128, 127));
///
/// let mut out = [0; 4];
/// filters.run(&[1, 2, 3, 4, 10, 20, 30, 40], 4, &mut out)?;
/// assert_eq!(out, [1 + 10, 2 - 20, 3 + 60, 4 + 5]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameFilters<'a>(Filters<'a>);

impl<'a> FrameFilters<'a> {
    /// Filters of `frames` weights each. There is one multiplier for each channel, or one for all.
    pub const fn new(
        packed: &'a [u32],
        frames: usize,
        multipliers: &'a [Multiplier],
        output: Output,
    ) -> Self {
        Self(Filters::new(packed, frames, multipliers, 0, output))
    }

    /// Packs weights of `[frames, channels]` into [`Filters::packed_len`] words.
    pub fn pack(weights: &[i8], bias: &[i32], input_zero_point: i8, packed: &mut [u32]) -> Result {
        let frames = super::filters::check_packing(weights, bias, packed)?;
        check_channels(bias.len())?;
        packed.fill(0);
        for (channel, &own) in bias.iter().enumerate() {
            let (group, lane) =
                (Filters::packed_len(channel / LANES * LANES, frames), channel % LANES);
            let mut folded = own;
            for frame in 0..frames {
                let weight = weights[frame * bias.len() + channel];
                packed[group + LANES + frame] |= u32::from(weight as u8) << (8 * lane);
                folded = folded.wrapping_sub(i32::from(weight) * i32::from(input_zero_point));
            }
            packed[group + lane] = folded as u32;
        }
        Ok(())
    }

    /// Writes a result for each channel. The frames start `step` apart in `input`, so they may be some of the
    /// channels of wider frames.
    pub fn run(&self, input: &[i8], step: usize, out: &mut [i8]) -> Result {
        let filters = &self.0;
        filters.check()?;
        check_channels(out.len())?;
        Error::check_length(filters.count(), out.len())?;
        let reach = (filters.depth - 1).saturating_mul(step).saturating_add(out.len());
        Error::check_length(reach, input.len().min(reach))?;
        let (mut sums, mut first) = ([0; BLOCK], 0);
        while first < out.len() {
            let count = BLOCK.min(out.len() - first);
            let block = filters.part(first, count);
            inner::dot_frames(&block, &input[first..], step, &mut sums[..count]);
            inner::finish_row(&block, &sums[..count], &mut out[first..][..count]);
            first += count;
        }
        inner::settle(filters, out);
        Ok(())
    }
}

fn check_channels(channels: usize) -> Result {
    if channels.is_multiple_of(LANES) {
        Ok(())
    } else {
        Err(Error::argument("the channels must be a multiple of 4"))
    }
}
