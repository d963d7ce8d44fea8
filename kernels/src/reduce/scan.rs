//! Running sums.

use super::fold::{Total, add_compensated, two_sum};
use crate::op::Sum;
use crate::simd::{Lanes, MAX_LANES, Single, dispatch};
use crate::{Error, Number, ROOMY, Result, TILE, View, copy};
use keepdim_shape::{Integer, Shape};

/// Adjacent lines that are summed together, so that an outer axis uses whole cache lines.
const LINES: usize = 16;

/// A line of floats that is shorter than this goes one element at a time.
const SHORTEST: usize = 32;

/// The running sum along `axis`. Its error does not grow with the length.
pub fn cumsum<T: Number>(x: View<'_, T>, axis: impl Integer, out: &mut [T]) -> Result {
    let axis = x.shape().axis(axis)?;
    if const { ROOMY && T::IS_FLOAT } && x.shape().count() > 0 && fills_vectors(x.shape(), axis) {
        return by_vectors(&x, axis, out);
    }
    copy(x, out)?;
    if out.is_empty() {
        return Ok(());
    }
    let row_len: usize = x.shape()[axis + 1..].iter().product();
    for rows in out.chunks_mut(x.shape()[axis] * row_len) {
        for first in (0..row_len).step_by(LINES) {
            let mut totals = [Total::new::<Sum>(); LINES];
            for row in rows.chunks_mut(row_len) {
                for (x, total) in row[first..].iter_mut().zip(&mut totals) {
                    *total = total.with::<Sum>(*x);
                    *x = total.get::<Sum>();
                }
            }
        }
    }
    Ok(())
}

fn fills_vectors(shape: &Shape, axis: usize) -> bool {
    match shape[axis + 1..].iter().product() {
        1 => shape[axis] >= SHORTEST,
        row_len => row_len >= LINES,
    }
}

#[inline(never)]
fn by_vectors<T: Number>(x: &View<'_, T>, axis: usize, out: &mut [T]) -> Result {
    Error::check_length(x.shape().count(), out.len())?;
    let (size, row_len) = (x.shape()[axis], x.shape()[axis + 1..].iter().product::<usize>());
    let is_read_in_place = row_len == 1 && x.layout.is_contiguous();
    if !is_read_in_place {
        copy(*x, out)?;
    }
    for (number, out) in out.chunks_mut(size * row_len).enumerate() {
        if row_len == 1 {
            along(
                is_read_in_place.then(|| &x.data[x.layout.offset() + number * size..][..size]),
                out,
            );
        } else {
            across(out, row_len);
        }
    }
    Ok(())
}

/// Sums down the columns of `rows`, in place.
fn across<T: Number>(rows: &mut [T], row_len: usize) {
    for first in (0..row_len).step_by(TILE / 4) {
        let (len, mut lost) = ((TILE / 4).min(row_len - first), [T::NOUGHT; TILE / 4]);
        dispatch!(narrow if true, for start in (row_len + first..rows.len()).step_by(row_len) {
            let (before, row) = rows.split_at_mut(start);
            for ((x, &total), lost) in row[..len].iter_mut().zip(&before[start - row_len..]).zip(&mut lost) {
                let sum = add_compensated(Single(total), Single(*lost), Single(*x));
                (*x, *lost) = (sum.0.0, sum.1.0);
            }
        });
    }
}

/// Sums along one dense row, which is `out` itself unless there is an `input`.
///
/// It takes a square of vectors at a time. Transposed, each lane holds a short run, whose running sums are
/// additions of whole vectors. Every result is one rounded sum more than the one before it, so terms that are
/// not negative never make the results fall.
fn along<T: Number>(input: Option<&[T]>, out: &mut [T]) {
    dispatch!(isa => {
        let (zero, mut total, mut lost) = (T::NOUGHT.spread(isa), T::NOUGHT, T::NOUGHT);
        let (lanes, len) = (zero.len(), out.len());
        for start in (0..len).step_by(lanes * lanes) {
            let (mut square, mut ends) = ([zero; MAX_LANES], [T::NOUGHT; MAX_LANES]);
            let (mut padded, rest) = (None, &input.unwrap_or(out)[start..]);
            let terms = match rest.get(..lanes * lanes) {
                Some(terms) => terms,
                None => {
                    let padded = padded.insert([T::NOUGHT; MAX_LANES * MAX_LANES]);
                    padded[..rest.len()].copy_from_slice(rest);
                    &padded[..lanes * lanes]
                }
            };
            for (run, terms) in square.iter_mut().zip(terms.chunks_exact(lanes)) {
                *run = zero.load(terms);
            }
            square = Lanes::transposed(square);
            for k in 1..lanes {
                square[k] = square[k - 1] + square[k];
            }
            square[lanes - 1].store(&mut ends);
            let (runs, mut before) = (Lanes::transposed(square), T::NOUGHT);
            for k in 0..lanes {
                let sums = zero.splat(total) + (zero.splat(lost) + (zero.splat(before) + runs[k]));
                sums.store_some(&mut out[(start + k * lanes).min(len)..]);
                before = before.plus(ends[k]);
            }
            let (sum, error) = two_sum(Single(total), Single(lost.plus(before)));
            // Once the sum is infinite, what was lost is NaN.
            (total, lost) = (sum.0, if error.0.is_unordered() { T::NOUGHT } else { error.0 });
        }
    });
}
