//! Fully connected layers, and the product of filters with one row.

use super::{Filters, Geometry, Scratch, convolve, inner};
use crate::{Error, Result};

/// The most words of a row that are widened at a time, when that is all the scratch is for.
const LONGEST: usize = 256;

/// The fewest, unless the row is shorter.
const SHORTEST: usize = 8;

/// The number of filters whose sums are kept on the stack.
const BLOCK: usize = 32;

/// Applies every filter to each row of `input`: `[rows, depth]` to `[rows, filters]`.
///
/// The [module's example](super) runs one.
// Inlined, so that firmware whose layers all have one row links no convolution.
#[inline(always)]
pub fn dense(filters: &Filters<'_>, input: &[i8], out: &mut [i8], scratch: &mut [i8]) -> Result {
    if input.len() == filters.depth {
        return one_row(filters, input, out, scratch);
    }
    convolve(&as_image(filters, input.len() / filters.depth.max(1)), filters, input, out, scratch)
}

impl Scratch {
    /// What [`dense`] needs for an input of `rows` rows.
    pub fn dense(filters: &Filters<'_>, rows: usize) -> Result<Self> {
        filters.check()?;
        if rows == 1 {
            Ok(row_scratch(filters, 0))
        } else {
            Self::convolve(&as_image(filters, rows), filters)
        }
    }
}

/// Each row as an image of one pixel.
fn as_image(filters: &Filters<'_>, rows: usize) -> Geometry {
    Geometry::new([rows, 1, 1, filters.depth], [1, 1], [1, 1])
}

fn one_row(filters: &Filters<'_>, input: &[i8], out: &mut [i8], scratch: &mut [i8]) -> Result {
    filters.check()?;
    Error::check_length(filters.count(), out.len())?;
    multiply_row(filters, input, out, row_scratch(filters, 0).take(scratch)?);
    inner::settle(filters, out);
    Ok(())
}

/// What [`multiply_row`] needs, and `extra` words more.
pub(super) fn row_scratch(filters: &Filters<'_>, extra: usize) -> Scratch {
    let words = |most: usize| extra + 2 * filters.words().min(most);
    Scratch::of_words(words(SHORTEST), words(LONGEST))
}

/// Applies every filter to `row`, which is widened into `wide` as much at a time as fits.
pub(super) fn multiply_row(filters: &Filters<'_>, row: &[i8], out: &mut [i8], wide: &mut [u32]) {
    let (words, most) = (filters.words(), wide.len() / 2);
    let mut sums = [0; BLOCK];
    let mut first = 0;
    while first < out.len() {
        let count = BLOCK.min(out.len() - first);
        let (block, sums) = (filters.part(first, count), &mut sums[..count]);
        let mut done = 0;
        while done < words {
            let wide = &mut wide[..2 * most.min(words - done)];
            // A row that fits is still there from the first block.
            if first == 0 || words > most {
                inner::widen_row(&row[4 * done..row.len().min(4 * done + 2 * wide.len())], wide);
            }
            inner::dot_row(&block, done, wide, sums);
            done += wide.len() / 2;
        }
        inner::finish_row(&block, sums, &mut out[first..][..count]);
        first += count;
    }
}

impl Filters<'_> {
    /// Writes the sums of the filters from `first` on with `row`, before they are requantised. It needs no
    /// scratch, since it widens the row on the stack, a piece at a time.
    #[inline(never)]
    pub(crate) fn sum_row(&self, first: usize, row: &[i8], sums: &mut [i32]) {
        const PIECE: usize = 32;
        let (block, mut wide) = (self.part(first, sums.len()), [0; 2 * PIECE]);
        for (index, piece) in row.chunks(4 * PIECE).enumerate() {
            let wide = &mut wide[..2 * piece.len().div_ceil(4)];
            inner::widen_row(piece, wide);
            inner::dot_row(&block, index * PIECE, wide, sums);
        }
    }
}
