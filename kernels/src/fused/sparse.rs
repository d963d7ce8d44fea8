//! Gather and scatter-add for an array that exists only a tile at a time, and has few indices.

use super::{Grid, Plane, Tile};
use crate::reduce::sums::{PLAIN_TERMS, Window};
use crate::view::step;
use crate::{Number, TILE};
use core::convert::Infallible;

/// The indices that may point into a tile.
#[derive(Clone, Copy, Debug)]
pub struct Picks<'a> {
    /// All of them. Each is in range.
    pub indices: &'a [i64],
    /// For each element of the tile, the first of the indices on its line.
    pub first: Grid,
    /// The number on each line.
    pub count: usize,
    /// From one of those to the next.
    pub stride: isize,
    /// The position of each element on its line.
    pub positions: Grid,
}

impl Picks<'_> {
    /// Calls `f` with the row and column of each element that an index points to, and the number
    /// of that index on its line. `stays` says that nothing else moves along a row.
    #[inline(always)]
    fn for_each(&self, [rows, len]: Tile, stays: bool, mut f: impl FnMut(usize, usize, usize)) {
        // Where a row lies along one line, each index is looked at once for all of it.
        let is_line = stays && self.first.is_along() && self.positions.strides[1] == 1;
        let run = if is_line { len } else { 1 };
        for row in 0..rows {
            for column in (0..len).step_by(run) {
                let (first, position) =
                    (self.first.at(row, column), self.positions.at(row, column));
                for nth in 0..self.count {
                    let ahead = (self.indices[step(first, nth, self.stride)] as usize)
                        .wrapping_sub(position);
                    if ahead < run {
                        f(row, column + ahead, nth);
                    }
                }
            }
        }
    }
}

/// Copies the elements of `x` that `picks` points to. Line `n` has its results from `n * count` on.
pub fn pick<T: Copy>(x: Plane<'_, T>, picks: &Picks<'_>, tile: Tile, out: &mut [T], to: Grid) {
    picks.for_each(tile, to.is_along(), |row, column, nth| {
        out[to.at(row, column) * picks.count + nth] = x.row(row, tile[1])[column];
    });
}

/// Fills the dense tile `out` with the sums of the `values` whose indices point into it. Those of
/// a line start at `first`, and are `stride` apart.
pub fn scatter<T: Number>(
    values: &[T],
    first: Grid,
    stride: isize,
    picks: &Picks<'_>,
    tile: Tile,
    out: &mut [T],
) {
    let out = &mut out[..tile[0] * tile[1]];
    out.fill(T::NOUGHT);
    if T::IS_FLOAT && picks.count > PLAIN_TERMS {
        let Ok(()) = Window::for_each(out, &mut [T::NOUGHT; 4 * TILE], |window| {
            picks.for_each(tile, first.is_along(), |row, column, nth| {
                window
                    .add(row * tile[1] + column, values[step(first.at(row, column), nth, stride)]);
            });
            Ok::<(), Infallible>(())
        });
        return;
    }
    picks.for_each(tile, first.is_along(), |row, column, nth| {
        let sum = &mut out[row * tile[1] + column];
        *sum = sum.plus(values[step(first.at(row, column), nth, stride)]);
    });
}
