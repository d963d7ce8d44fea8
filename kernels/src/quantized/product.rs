//! Products of matrices.

use super::arithmetic::centre;
use super::{Accumulator, Bounds, Integer, count_rows, rows};
use crate::int8::{Filters, Multiplier};
use crate::{Error, Result};

/// The number of filters whose sums are kept on the stack.
pub(super) const BLOCK: usize = 32;

/// Like [`int8::dense`](crate::int8::dense), with a result of any width. `bounds` takes the place of the
/// filters' own output.
pub fn dense<T: Integer>(
    filters: &Filters<'_>,
    bounds: &Bounds,
    x: &[i8],
    out: &mut [T],
) -> Result {
    filters.check()?;
    for (row, out) in rows((x, filters.depth()), (out, filters.count()))? {
        for (block, out) in out.chunks_mut(BLOCK).enumerate() {
            apply(filters, block * BLOCK, row, bounds, out);
        }
    }
    Ok(())
}

/// Writes the results of at most [`BLOCK`] filters from `first` on, for one `row`.
pub(super) fn apply<T: Integer>(
    filters: &Filters<'_>,
    first: usize,
    row: &[i8],
    bounds: &Bounds,
    out: &mut [T],
) {
    let sums = &mut [0; BLOCK][..out.len()];
    filters.sum_row(first, row, sums);
    for (filter, (out, &sum)) in (first..).zip(out.iter_mut().zip(&*sums)) {
        *out = bounds.finish(filters.multiplier(filter).apply(sum));
    }
}

/// Multiplies `[batch, rows, depth]` by the transposes of `[batch, columns, depth]`. `sizes` is
/// `[rows, depth, columns]`. Operands of 8 bits are summed in `i32`, and wider ones in `i64`.
pub fn matmul<T: Integer>(
    sizes: &[usize; 3],
    zero_points: &[i32; 2],
    by: &Multiplier,
    bounds: &Bounds,
    a: &[T],
    b: &[T],
    out: &mut [T],
) -> Result {
    let [height, depth, width] = *sizes;
    let dot = if size_of::<T>() == 1 { dot::<T, i32> } else { dot::<T, i64> };
    let [a_len, b_len, out_len] =
        [(height, depth), (width, depth), (height, width)].map(|(m, n)| m.saturating_mul(n));
    Error::check_length(count_rows(a.len(), a_len)?, count_rows(b.len(), b_len)?)?;
    for ((a, out), b) in rows((a, a_len), (out, out_len))?.zip(b.chunks_exact(b_len)) {
        for (row, out) in rows((a, depth), (out, width))? {
            for (column, out) in b.chunks_exact(depth).zip(out) {
                *out = bounds.finish(dot(zero_points, row, column, *by));
            }
        }
    }
    Ok(())
}

fn dot<T: Integer, S: Accumulator>(
    zero_points: &[i32; 2],
    a: &[T],
    b: &[T],
    by: Multiplier,
) -> i32 {
    let add = |sum: S, (&a, &b)| {
        let [a, b] = centre(zero_points, a, b);
        sum.plus(S::from(a).times(b.into()))
    };
    a.iter().zip(b).fold(S::from(0), add).rescale(by)
}
