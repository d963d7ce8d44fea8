//! The inner loops in plain Rust. Each says what its namesake in `dsp` or in `helium` does too.
//!
//! How widened elements lie in the scratch is each module's own affair, but a word of four always
//! widens to two. Elements past a filter's depth meet weights of 0, so they may be anything.

use super::convolution::TILE;
use super::depthwise::{Block, WIDEST};
use super::geometry::Patch;
use super::pool::Cells;
use super::{Add, Filters, Mul, Multiplier, Output};
use crate::ROOMY;
use bytemuck::{cast_slice, cast_slice_mut};
use core::ops::Range;

/// The number of channels that a depthwise convolution takes at a time.
pub const LANES: usize = if ROOMY { 8 } else { 4 };

/// With fewer channels than this, a depthwise convolution runs as a grouped one.
pub const FEWEST_CHANNELS: usize = LANES;

/// What the inner loops know in advance of how a layer's sums are requantised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending;

impl Ending {
    pub const fn of(_: &[Multiplier], _: Output) -> Self {
        Self
    }
}

/// Does whatever clamping of a whole layer's output the other loops left undone.
#[inline(always)]
pub fn settle(_: &Filters<'_>, _: &mut [i8]) {}

/// Repeats a statement for each listed value, whatever the level of optimisation.
macro_rules! unrolled {
    ($index:ident in [$($value:literal),*] => $body:expr) => {{
        $({
            let $index: usize = $value;
            $body;
        })*
    }};
}

/// Where weight `k` lies among the bytes of the packed words.
#[inline(always)]
fn byte_of(k: usize) -> usize {
    if cfg!(target_endian = "big") { k ^ 3 } else { k }
}

/// Sets every word of a row that is not empty.
#[inline(always)]
pub fn fill(row: &mut [u32], word: u32) {
    row.fill(word);
}

/// Copies `rows` rows of `len` elements. Both are at least 1.
pub fn copy_rows(
    from: &[i8],
    from_step: usize,
    to: &mut [i8],
    to_step: usize,
    [rows, len]: [usize; 2],
) {
    for row in 0..rows {
        to[row * to_step..][..len].copy_from_slice(&from[row * from_step..][..len]);
    }
}

/// Widens a row that is not empty.
pub fn widen_row(row: &[i8], wide: &mut [u32]) {
    let wide: &mut [i16] = cast_slice_mut(wide);
    for k in 0..row.len() {
        wide[byte_of(k)] = row[k] as i16;
    }
}

/// Widens rows that are `step` apart into the words `part` of each row of `count` tiles, whose rows
/// have `words` words.
pub fn widen_tiles(
    rows: &[i8],
    step: usize,
    part: Range<usize>,
    tiles: &mut [u32],
    [count, words]: [usize; 2],
) {
    for (index, tile) in tiles.chunks_exact_mut(2 * TILE * words).take(count).enumerate() {
        for place in 0..TILE {
            let row = &rows[(index * TILE + place) * step..][..4 * part.len()];
            widen_at(row, tile, place, part.start);
        }
    }
}

/// Widens a whole row into one place of a tile.
pub fn widen_into_tile(row: &[i8], tile: &mut [u32], place: usize) {
    widen_at(row, tile, place, 0);
}

/// Vectors want each row in one piece. A microcontroller wants one pointer, so there the rows take
/// turns.
fn widen_at(row: &[i8], tile: &mut [u32], place: usize, first: usize) {
    if ROOMY {
        let start = place * (tile.len() / TILE) + 2 * first;
        return widen_row(row, &mut tile[start..]);
    }
    let tile: &mut [i16] = &mut cast_slice_mut(tile)[4 * TILE * first + place..];
    for k in 0..row.len() {
        tile[byte_of(k) * TILE] = row[k] as i16;
    }
}

/// Applies every filter to each row of `count` tiles. The rows of `out` are `stride` apart.
pub fn multiply_tiles(
    filters: &Filters<'_>,
    tiles: &[u32],
    count: usize,
    out: &mut [i8],
    stride: usize,
) {
    for (index, tile) in tiles.chunks_exact(2 * TILE * filters.words()).take(count).enumerate() {
        multiply_tile(filters, tile, &mut out[index * TILE * stride..], stride);
    }
}

#[inline(never)]
fn multiply_tile(filters: &Filters<'_>, tile: &[u32], out: &mut [i8], stride: usize) {
    let (apart, interleaved) = (cast_slice(tile), cast_slice(tile));
    for filter in 0..filters.count() {
        let record = filters.record(filter);
        let (bias, weights) = ([record[0] as i32; TILE], &record[1..]);
        let sums = if ROOMY {
            dot_apart(cast_slice(weights), apart, bias)
        } else {
            dot_interleaved(cast_slice(weights), interleaved, bias)
        };
        filters.finish_one(filter, &sums, &mut out[filter..], stride);
    }
}

#[inline(always)]
fn dot_apart(weights: &[i8], tile: &[i16], mut sums: [i32; TILE]) -> [i32; TILE] {
    let rows: [_; TILE] = core::array::from_fn(|row| &tile[row * weights.len()..][..weights.len()]);
    for (k, &weight) in weights.iter().enumerate() {
        unrolled!(row in [0, 1, 2, 3, 4] => add_product(&mut sums[row], rows[row][k], weight));
    }
    sums
}

#[inline(never)]
fn dot_interleaved(weights: &[i8], tile: &[[[i16; TILE]; 4]], bias: [i32; TILE]) -> [i32; TILE] {
    let mut sums = bias;
    for (weights, step) in weights.as_chunks::<4>().0.iter().zip(tile) {
        unrolled!(k in [0, 1, 2, 3] => {
            unrolled!(row in [0, 1, 2, 3, 4] => add_product(&mut sums[row], step[k][row], weights[k]))
        });
    }
    sums
}

#[inline(always)]
fn add_product(sum: &mut i32, x: i16, weight: i8) {
    *sum = sum.wrapping_add(x as i32 * weight as i32);
}

/// Adds to each sum the product of a widened piece of a row with that filter's weights from word
/// `first` on. The first piece starts from the bias instead.
pub fn dot_row(filters: &Filters<'_>, first: usize, wide: &[u32], sums: &mut [i32]) {
    let wide: &[i16] = cast_slice(wide);
    for (filter, sum) in sums.iter_mut().enumerate() {
        let record = filters.record(filter);
        let weights: &[i8] = &cast_slice(&record[1 + first..])[..wide.len()];
        let mut total = if first == 0 { record[0] as i32 } else { *sum };
        if ROOMY {
            wide.iter().zip(weights).for_each(|(&x, &weight)| add_product(&mut total, x, weight));
        } else {
            for (x, weights) in wide.as_chunks::<4>().0.iter().zip(weights.as_chunks::<4>().0) {
                unrolled!(k in [0, 1, 2, 3] => add_product(&mut total, x[k], weights[k]));
            }
        }
        *sum = total;
    }
}

/// Requantises one sum of each filter.
pub fn finish_row(filters: &Filters<'_>, sums: &[i32], out: &mut [i8]) {
    filters.finish(0, 1, sums, out);
}

/// A block of a depthwise convolution, ready to run.
pub struct Staged<'a> {
    block: &'a Block<'a>,
    bias: &'a [[i32; LANES]],
    /// `[channels / LANES, taps]`.
    weights: &'a [[i16; LANES]],
}

impl<'a> Staged<'a> {
    pub fn new(block: &'a Block<'a>, scratch: &'a mut [u32]) -> Self {
        let (filters, taps) = (block.filters, block.filters.depth);
        let (bias, rest) = scratch.split_at_mut(block.channels);
        let weights: &mut [[i16; LANES]] = cast_slice_mut(&mut rest[..block.channels * taps / 2]);
        for (channel, bias) in bias.iter_mut().enumerate() {
            let record = filters.record(block.first + channel * block.step);
            let bytes: &[i8] = cast_slice(&record[1..]);
            *bias = record[0];
            for (tap, lanes) in weights[channel / LANES * taps..][..taps].iter_mut().enumerate() {
                let weight = bytes[byte_of(tap)];
                lanes[channel % LANES] = weight as i16;
                // Taking the zero point back out of the bias lets the loop skip the padding.
                *bias = bias.wrapping_add_signed(weight as i32 * filters.input_zero_point as i32);
            }
        }
        Self { block, bias: cast_slice(bias), weights }
    }

    /// Convolves `patch` and the windows that follow it in its row, `windows` in all. If there are
    /// several, none has padding. `out` starts at the block's first output.
    pub fn convolve(&mut self, input: &[i8], patch: &Patch, windows: usize, out: &mut [i8]) {
        let Block { geometry, filters, first, step, channels } = *self.block;
        let mut sums = [[0; LANES]; WIDEST / LANES];
        for window in 0..windows {
            let start = patch.start + window * geometry.window_step();
            for group in 0..self.bias.len() {
                sums[group] = self.sums(group, &input[start + group * LANES..], patch);
            }
            let sums = &sums.as_flattened()[..channels];
            filters.finish(first, step, sums, &mut out[window * filters.count()..]);
        }
    }

    #[inline(never)]
    fn sums(&self, group: usize, input: &[i8], patch: &Patch) -> [i32; LANES] {
        let (Block { geometry, filters, .. }, Patch { rows, columns, .. }) = (self.block, patch);
        let (width, zero) = (geometry.across.taps, filters.input_zero_point as i16);
        let (row_step, tap_step) = (geometry.row_step(), geometry.tap_step());
        let mut sums = self.bias[group];
        for row in 0..rows.count {
            let first = group * filters.depth + (rows.first + row) * width + columns.first;
            let mut at = row * row_step;
            for weights in &self.weights[first..][..columns.count] {
                let x = &input[at..at + LANES];
                unrolled!(k in [0, 1, 2, 3, 4, 5, 6, 7] => if k < LANES {
                    let product = (x[k] as i16 - zero) as i32 * weights[k % LANES] as i32;
                    sums[k % LANES] = sums[k % LANES].wrapping_add(product);
                });
                at = at.wrapping_add(tap_step);
            }
        }
        sums
    }
}

/// Writes the greatest of each channel, clamped.
#[inline(always)]
pub fn greatest(cells: &Cells<'_>, output: Output, out: &mut [i8]) {
    cells.greatest(output, out);
}

/// Writes the sum of each channel.
#[inline(always)]
pub fn total(cells: &Cells<'_>, sums: &mut [i32]) {
    cells.total(sums);
}

/// Adds rows of one length, which is not 0, if there is a faster way than [`Add::apply`].
#[inline(always)]
pub fn add(_: &Add, _: &[i8], _: &[i8], _: &mut [i8]) -> bool {
    false
}

/// Like [`add`], for products.
#[inline(always)]
pub fn mul(_: &Mul, _: &[i8], _: &[i8], _: &mut [i8]) -> bool {
    false
}

/// Writes the sums of filters that are packed as [`FrameFilters`](super::FrameFilters), over frames that are `step` apart.
#[inline(never)]
pub fn dot_frames(filters: &Filters<'_>, input: &[i8], step: usize, sums: &mut [i32]) {
    let groups = filters.packed.chunks_exact(4 * filters.record_len());
    for (group, (words, sums)) in groups.zip(sums.as_chunks_mut().0).enumerate() {
        let ([mut a, mut b, mut c, mut d], mut at) =
            ([words[0] as i32, words[1] as i32, words[2] as i32, words[3] as i32], 4 * group);
        for weights in cast_slice::<_, [i8; 4]>(&words[4..][..filters.depth]) {
            let x = &input[at..][..4];
            a = a.wrapping_add(x[0] as i32 * weights[0] as i32);
            b = b.wrapping_add(x[1] as i32 * weights[1] as i32);
            c = c.wrapping_add(x[2] as i32 * weights[2] as i32);
            d = d.wrapping_add(x[3] as i32 * weights[3] as i32);
            at = at.wrapping_add(step);
        }
        *sums = [a, b, c, d];
    }
}
