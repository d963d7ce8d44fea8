//! A microcontroller's product of filters with a tile, in which one multiplication makes two products.
//!
//! Two elements `a` and `b` are packed as `a - (b << 16)`, and their weights `v` and `w` as `w - (v << 16)`.
//! Multiplying those gives `a * w - ((a * v + b * w) << 16)`, since the term in `b * v` wraps away. The first
//! term is at most 2^14 in magnitude, so rounding off the low half removes it. The sum in brackets reaches
//! 2^15 only when all four are -128, which is why it is negated.

use super::ending::{Ending, Finisher};
use crate::int8::Filters;
use crate::int8::convolution::TILE;
#[cfg(thumb)]
use crate::int8::thumb::dot_tile;

/// The number of filters whose sums are kept on the stack.
const BLOCK: usize = 8;

/// What a tile holds for one word of its rows: two pairs of each.
pub type Step = [u32; 2 * TILE];

#[inline(always)]
fn pair(low: i8, high: i8) -> u32 {
    (low as i32 - ((high as i32) << 16)) as u32
}

/// Writes four elements of one `row` in the order that `dot_tile` reads them.
#[inline(always)]
fn place(step: &mut Step, row: usize, &[a, b, c, d]: &[i8; 4]) {
    if cfg!(thumb) {
        (step[2 * row], step[2 * row + 1]) = (pair(a, d), pair(b, c));
    } else {
        (step[row], step[TILE + row]) = (pair(a, b), pair(c, d));
    }
}

/// Widens `elements` into one `row` of a tile, from its word `first` on.
#[inline(never)]
pub fn widen(elements: &[i8], tile: &mut [u32], row: usize, first: usize) {
    let ((words, rest), steps) = (elements.as_chunks(), &mut tile.as_chunks_mut().0[first..]);
    assert!(row < TILE && words.len() <= steps.len());
    for k in 0..words.len() {
        place(&mut steps[k], row, &words[k]);
    }
    if let [first, .., last] | [first @ last] = *rest {
        place(&mut steps[words.len()], row, &[first, rest[rest.len() / 2], last, 0]);
    }
}

/// Applies every filter to each row of `tile`. The rows of `out` are `stride` apart.
#[inline(never)]
pub fn multiply_tile(filters: &Filters<'_>, tile: &[u32], out: &mut [i8], stride: usize) {
    let tile = tile.as_chunks().0;
    let (mut sums, mut first) = ([[0; TILE]; BLOCK], 0);
    while first < filters.count() {
        let block = filters.part(first, BLOCK.min(filters.count() - first));
        let sums = &mut sums[..block.count()];
        dot_tile(block.packed, tile, sums);
        finish_tile(&block, sums, &mut out[first..], stride);
        first += BLOCK;
    }
}

#[inline(never)]
fn finish_tile(filters: &Filters<'_>, sums: &[[i32; TILE]], out: &mut [i8], stride: usize) {
    if matches!(filters.ending, Ending::General) {
        for (filter, sums) in sums.iter().enumerate() {
            for row in 0..TILE {
                filters.finish(filter, 1, &sums[row..=row], &mut out[row * stride + filter..]);
            }
        }
        return;
    }
    let finisher = Finisher::new(filters.output);
    for filter in 0..sums.len() {
        let multiplier = filters.multiplier(filter);
        for row in 0..TILE {
            out[row * stride + filter] = finisher.finish(multiplier, sums[filter][row]);
        }
    }
}

/// Writes the sums of each record with the rows of `tile`.
#[cfg(not(thumb))]
#[inline(never)]
fn dot_tile(records: &[u32], tile: &[Step], sums: &mut [[i32; TILE]]) {
    let (halves, len): (&[[u32; TILE]], _) = (bytemuck::cast_slice(tile), 1 + tile.len());
    let mut first = 0;
    // Two filters at a time fill RISC-V's registers. An odd one out is done twice.
    while first < sums.len() {
        let second = (first + 1).min(sums.len() - 1);
        let (mut a, of_a) = start(&records[first * len..][..len], halves.len());
        let (mut b, of_b) = start(&records[second * len..][..len], halves.len());
        for (k, half) in halves.iter().enumerate() {
            let (for_a, for_b) = (weight_pair(of_a, k), weight_pair(of_b, k));
            unrolled!(row in [0, 1, 2, 3, 4] => {
                add_products(&mut a[row], half[row], for_a);
                add_products(&mut b[row], half[row], for_b);
            });
        }
        (sums[first], sums[second]) = (a, b);
        first += 2;
    }

    /// A record's bias for each row, and its `count` pairs of weights.
    #[inline(always)]
    fn start(record: &[u32], count: usize) -> ([i32; TILE], &[[i8; 2]]) {
        ([record[0] as i32; TILE], &bytemuck::cast_slice(&record[1..])[..count])
    }

    #[inline(always)]
    fn weight_pair(weights: &[[i8; 2]], k: usize) -> u32 {
        // In a big-endian word, the halves and their bytes are both reversed.
        let swap = cfg!(target_endian = "big") as usize;
        pair(weights[k ^ swap][1 ^ swap], weights[k ^ swap][swap])
    }

    #[inline(always)]
    fn add_products(sum: &mut i32, elements: u32, weights: u32) {
        *sum = sum.wrapping_sub(elements.wrapping_mul(weights).wrapping_add(1 << 15) as i32 >> 16);
    }
}
