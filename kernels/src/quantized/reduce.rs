//! Pools and sums.

use super::{Bounds, Integer, Term, rows};
use crate::int8::Geometry;
use crate::int8::geometry::{Cursor, Patch};
use crate::{Error, Result};

/// Writes the greatest element of each window and channel, clamped. Padding takes no part.
pub fn max_pool<T: Integer>(
    geometry: &Geometry,
    bounds: &Bounds,
    x: &[T],
    out: &mut [T],
) -> Result {
    pool(geometry, x, out, (i32::MIN, Ord::max), |greatest, _| bounds.clamp(greatest))
}

/// Like [`max_pool`], but writes the average, with halves rounded away from zero. The sum wraps at 32 bits.
pub fn average_pool<T: Integer>(
    geometry: &Geometry,
    bounds: &Bounds,
    x: &[T],
    out: &mut [T],
) -> Result {
    pool(geometry, x, out, (0, i32::wrapping_add), |sum, count| {
        bounds.clamp(sum.wrapping_add(if sum > 0 { count / 2 } else { -count / 2 }) / count)
    })
}

/// Folds the cells of each window, and gives `finish` the result and the number of cells.
#[inline(always)]
fn pool<T: Integer>(
    geometry: &Geometry,
    x: &[T],
    out: &mut [T],
    (first, fold): (i32, impl Fn(i32, i32) -> i32),
    finish: impl Fn(i32, i32) -> T,
) -> Result {
    let [.., channels] = geometry.input();
    geometry.check_slices(x, out, channels)?;
    let mut cursor = Cursor::new(geometry);
    for out in out.chunks_exact_mut(channels) {
        let Patch { start, rows, columns } = cursor.patch();
        let Ok(count @ 1..) = i32::try_from(rows.count * columns.count) else {
            return Err(Error::argument("a pool's window needs from 1 to 2^31 cells of the image"));
        };
        for (channel, out) in out.iter_mut().enumerate() {
            let mut total = first;
            for row in 0..rows.count {
                let cells = &x[start + row * geometry.row_step() + channel..];
                for column in 0..columns.count {
                    total = fold(total, cells[column * geometry.tap_step()].into());
                }
            }
            *out = finish(total, count);
        }
        cursor.advance(1);
    }
    Ok(())
}

/// Sums `[outer, count, inner]` to `[outer, inner]`, in 32 bits. `term` is applied to each whole sum, and
/// for a mean its multiplier also divides by `count`.
pub fn sum<T: Integer>(
    count: usize,
    inner: usize,
    term: &Term,
    bounds: &Bounds,
    x: &[T],
    out: &mut [T],
) -> Result {
    for (x, out) in rows((x, count.saturating_mul(inner)), (out, inner))? {
        for (first, out) in out.iter_mut().enumerate() {
            let terms = x[first..].iter().step_by(inner);
            *out = bounds
                .finish(term.scale(terms.fold(0, |sum, &x| term.centre(x).wrapping_add(sum))));
        }
    }
    Ok(())
}
