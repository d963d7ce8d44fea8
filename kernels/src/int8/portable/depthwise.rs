//! Depthwise convolution of a few channels at a time.
//!
//! A table gives each tap's place in the input, so one loop serves every size, dilation and padding.

use super::byte_of;
use super::ending::finish_each;
use crate::ROOMY;
use crate::int8::depthwise::{Block, WIDEST};
use crate::int8::geometry::Patch;
#[cfg(thumb)]
use crate::int8::thumb::sum_window;
use bytemuck::{cast_slice, cast_slice_mut};

/// The number of channels that a depthwise convolution takes at a time.
pub const LANES: usize = if ROOMY { 8 } else { 4 };

/// With fewer channels than this, a depthwise convolution runs as a grouped one.
pub const FEWEST_CHANNELS: usize = LANES;

/// A block of a depthwise convolution, ready to run.
pub struct Staged<'a> {
    block: &'a Block<'a>,
    bias: &'a [[i32; LANES]],
    weights: &'a [[i16; LANES]],
    offsets: &'a mut [u32],
}

impl<'a> Staged<'a> {
    pub fn new(block: &'a Block<'a>, scratch: &'a mut [u32]) -> Self {
        let (filters, taps) = (block.filters, block.filters.depth);
        let (offsets, rest) = scratch.split_at_mut(taps);
        let (bias, rest) = rest.split_at_mut(block.channels);
        let weights: &mut [[i16; LANES]] = cast_slice_mut(&mut rest[..block.channels * taps / 2]);
        for (channel, bias) in bias.iter_mut().enumerate() {
            let record = filters.record(block.first + channel * block.step);
            let bytes: &[i8] = cast_slice(&record[1..]);
            *bias = record[0];
            for (tap, lanes) in weights[channel / LANES * taps..][..taps].iter_mut().enumerate() {
                lanes[channel % LANES] = bytes[byte_of(tap)] as i16;
            }
        }
        Self { block, bias: cast_slice(bias), weights, offsets }
    }

    /// Convolves `patch` and the windows that follow it in its row, `windows` in all. If there are
    /// several, none has padding. `out` starts at the block's first output.
    pub fn convolve(&mut self, input: &[i8], patch: &Patch, windows: usize, out: &mut [i8]) {
        let Block { geometry, filters, first, step, .. } = *self.block;
        self.locate(patch);
        let (offsets, padding) = (&*self.offsets, [filters.input_zero_point; LANES]);
        let taps = Window { offsets, bias: self.bias, weights: self.weights, padding };
        let sums = &mut [[0; LANES]; WIDEST / LANES][..self.bias.len()];
        for window in 0..windows {
            sum_window(&taps, &input[patch.start + window * geometry.window_step()..], sums);
            finish_each(
                filters,
                first,
                step,
                sums.as_flattened(),
                &mut out[window * filters.count()..],
            );
        }
    }

    #[inline(never)]
    fn locate(&mut self, Patch { rows, columns, .. }: &Patch) {
        let geometry = self.block.geometry;
        self.offsets.fill(u32::MAX);
        for row in 0..rows.count {
            let first = (rows.first + row) * geometry.across.taps + columns.first;
            let offsets = &mut self.offsets[first..][..columns.count];
            for (column, offset) in offsets.iter_mut().enumerate() {
                *offset = (row * geometry.row_step() + column * geometry.tap_step()) as u32;
            }
        }
    }
}

/// What the loop over a window's taps reads, apart from the input.
pub struct Window<'a> {
    /// The distance of each tap from the start of the input. One that is out of range stands for padding.
    pub offsets: &'a [u32],
    pub bias: &'a [[i32; LANES]],
    /// `[channels / LANES, taps]`.
    pub weights: &'a [[i16; LANES]],
    pub padding: [i8; LANES],
}

/// Writes the sum of each channel.
#[cfg(not(thumb))]
#[inline(never)]
fn sum_window(window: &Window<'_>, input: &[i8], sums: &mut [[i32; LANES]]) {
    let Window { offsets, bias, mut weights, padding: [zero, ..] } = *window;
    for group in 0..sums.len() {
        let (input, own) = (&input[group * LANES..], &weights[..offsets.len()]);
        let (last, mut totals) =
            (input.len().checked_sub(LANES).expect("the pixel is whole"), bias[group]);
        for tap in 0..offsets.len() {
            let (at, weights) = (offsets[tap] as usize, &own[tap]);
            if at <= last {
                let x = &input[at..][..LANES];
                unrolled!(k in [0, 1, 2, 3, 4, 5, 6, 7] => if k < LANES { super::add_product(&mut totals[k], weights[k], x[k]) });
            } else {
                unrolled!(k in [0, 1, 2, 3, 4, 5, 6, 7] => if k < LANES { super::add_product(&mut totals[k], weights[k], zero) });
            }
        }
        (sums[group], weights) = (totals, &weights[offsets.len()..]);
    }
}
