//! The inner loops in plain Rust. Each says what its namesake in `dsp` or in `helium` does too.
//!
//! How widened elements lie in the scratch is each module's own affair, but a word of four always
//! widens to two. Elements past a filter's depth meet weights of 0, so they may be anything.

use super::arithmetic::HEADROOM;
use super::convolution::TILE;
use super::pool::Cells;
use super::{Add, Filters, Mul, Output};
use crate::ROOMY;
use bytemuck::cast_slice;
use core::ops::Range;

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

mod depthwise;
mod ending;
mod pairs;
mod row;

pub use depthwise::{FEWEST_CHANNELS, LANES, Staged};
pub use ending::{Ending, finish_row};
pub use row::{dot_row, widen_row};
#[cfg(thumb)]
pub use {depthwise::Window, pairs::Step};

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
        widen_row(row, &mut tile[start..]);
    } else {
        pairs::widen(row, tile, place, first);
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
        let multiply = if ROOMY { multiply_tile } else { pairs::multiply_tile };
        multiply(filters, tile, &mut out[index * TILE * stride..], stride);
    }
}

#[inline(never)]
fn multiply_tile(filters: &Filters<'_>, tile: &[u32], out: &mut [i8], stride: usize) {
    for filter in 0..filters.count() {
        let record = filters.record(filter);
        let sums = dot_apart(cast_slice(&record[1..]), cast_slice(tile), [record[0] as i32; TILE]);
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

#[inline(always)]
fn add_product(sum: &mut i32, x: i16, weight: i8) {
    *sum = sum.wrapping_add(x as i32 * weight as i32);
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
pub fn add(add: &Add, a: &[i8], b: &[i8], out: &mut [i8]) -> bool {
    let Some(sum) = add.with_exact_operand(a, b).filter(|_| !ROOMY) else { return false };
    let (exact, rounded) = (&sum.exact[..out.len()], &sum.rounded[..out.len()]);
    let (finisher, multiplier) = (ending::Finisher::new(add.output()), add.multiplier());
    for k in 0..out.len() {
        let term = (rounded[k] as i32 - sum.zero_points[1] as i32) << HEADROOM;
        let term = sum.multiplier.map_or(term >> 1, |by| ending::apply_small(by, term));
        out[k] = finisher
            .finish(multiplier, term + (exact[k] as i32 - sum.zero_points[0] as i32) * sum.unit);
    }
    true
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
