//! Fully connected layers, and the product of filters with one row.

use super::product::multiply_row;
use super::{Filters, Geometry, Scratch, convolve, inner};
use crate::{Error, Result};

/// The most words of a row that are widened at a time, when that is all the scratch is for.
const LONGEST: usize = 256;

/// The fewest, unless the row is shorter.
const SHORTEST: usize = 8;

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
