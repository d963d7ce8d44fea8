//! The sum of `exp(x - peak)` in one pass, where `peak` is the greatest element.
//!
//! The peak is the greatest so far. When it rises, the total so far is scaled down to match. It is held to
//! finite numbers, so that an infinity is never subtracted from itself.

use super::block::read;
use super::fold::{Plain, add_compensated, fold_tiles};
use crate::fused::{Grid, Plane, Tile};
use crate::op::sealed::Reduce;
use crate::simd::{FloatLanes, Lanes, Two, dispatch};
use crate::view::Line;
use crate::{Error, Float, Number, Result, TILE, View, math};
use keepdim_shape::{AxisSet, Need};

/// The greatest element that is not NaN, which takes fewer instructions than `Max`.
struct Peak;

impl Reduce for Peak {
    #[inline(always)]
    fn identity<T: Number>() -> T {
        T::LOWEST
    }

    #[inline(always)]
    fn combine<V: Lanes>(a: V, b: V) -> V {
        V::select(a.less(b), b, a)
    }
}

/// Running results. Each has its peak, its total, and what rounding has taken from that.
#[derive(Debug)]
#[expect(missing_docs, reason = "the sentence above names them")]
pub struct Powers<'a, T> {
    pub peaks: &'a mut [T],
    pub totals: &'a mut [T],
    pub lost: &'a mut [T],
}

impl<T: Float> Powers<'_, T> {
    /// Takes in a tile. `to` says which result each element belongs to. Peaks start at `T::min_value()`, and
    /// the rest at 0.
    #[inline(never)]
    pub fn add(&mut self, x: Plane<'_, T>, [rows, len]: Tile, to: Grid) {
        dispatch!(isa => {
            let lowest = T::LOWEST.spread_float(isa);
            // Rows that have the same results share one change of the peaks.
            let group = if to.strides == [0, 1] { rows } else { 1 };
            for first in (0..rows).step_by(group) {
                if to.is_along() {
                    self.add_along(lowest, x.row(first, len), to.at(first, 0));
                    continue;
                }
                for column in (0..len).step_by(2 * lowest.len()) {
                    let (at, lowest) = (to.at(first, column), Two::of(lowest));
                    let (count, mut part) = (lowest.len().min(len - column), lowest.constant(0.0));
                    let old = lowest.load_some(&self.peaks[at..][..count]);
                    let mut peak = old;
                    for row in first..first + group {
                        peak = Peak::combine(peak, lowest.load_some(&x.row(row, len)[column..]));
                    }
                    peak = peak.at_most(peak.splat(T::max_value()));
                    for row in first..first + group {
                        part = part + math::exp(lowest.load_some(&x.row(row, len)[column..]) - peak);
                    }
                    let (totals, lost) = (&mut self.totals[at..][..count], &mut self.lost[at..][..count]);
                    let total = rescaled([lowest.load_some(totals), lowest.load_some(lost)], old - peak, part);
                    total.0.store_some(totals);
                    total.1.store_some(lost);
                    peak.store_some(&mut self.peaks[at..][..count]);
                }
            }
        });
    }

    /// Adds all of `row` to result number `at`.
    #[inline(always)]
    fn add_along<V: FloatLanes<Scalar = T>>(&mut self, lowest: V, row: &[T], at: usize) {
        for tile in row.chunks(TILE.min(128 * V::LEN)) {
            let [leader] = fold_tiles::<Peak, Plain, _, 1>([tile], [lowest; 2]);
            let old = lowest.splat(self.peaks[at]);
            let peak = Peak::combine(old, lowest.splat(leader)).at_most(old.splat(T::max_value()));
            let (mut part, peaks) = (Two::of(peak.constant(0.0)), Two::of(Two::of(peak)));
            for x in tile.chunks(peaks.len()) {
                let powers = math::exp(peaks.splat(T::LOWEST).load_some(x) - peaks);
                part = part + (powers.0 + powers.1);
            }
            let total = [old.splat(self.totals[at]), old.splat(self.lost[at])];
            let (total, lost) =
                rescaled(total, old - peak, old.splat((part.0 + part.1).sum_lanes()));
            (self.peaks[at], self.totals[at], self.lost[at]) =
                (peak.first(), total.first(), lost.first());
        }
    }
}

/// A compensated total times `exp(fall)`, plus `part`.
#[inline(always)]
fn rescaled<V: FloatLanes>([total, lost]: [V; 2], fall: V, part: V) -> (V, V) {
    let factor = math::exp_down(fall);
    add_compensated(total * factor, lost * factor, part)
}

/// Leaves two elements on `axis`: the peak, and then the sum of `exp(x - peak)`.
pub fn exp_sum<T: Float>(x: View<'_, T>, axis: usize, out: &mut [T]) -> Result {
    x.shape().require_size(axis, Need::AtLeast(1))?;
    Error::check_length(x.shape().with_size(axis, 2)?.count(), out.len())?;
    let Some(starts) = x.layout.select(!AxisSet::single(axis)).filter(|_| !out.is_empty()) else {
        return Ok(());
    };
    let line = Line { len: x.shape()[axis], stride: x.layout.strides()[axis] };
    let (inner, mut slot) = (x.shape()[axis + 1..].iter().product::<usize>(), None);
    for (number, start) in starts.offsets().enumerate() {
        let [mut peak, mut total, mut lost] = [[T::min_value()], [T::NOUGHT], [T::NOUGHT]];
        let mut powers = Powers { peaks: &mut peak, totals: &mut total, lost: &mut lost };
        for first in (0..line.len).step_by(TILE) {
            let tile = Line { len: TILE.min(line.len - first), ..line };
            let data = read(x.data, line.at(start, first), tile, &mut slot);
            powers.add(
                Plane { data, ..Plane::EMPTY },
                [1, tile.len],
                Grid { start: 0, strides: [0; 2] },
            );
        }
        let at = 2 * number - number % inner;
        (out[at], out[at + inner]) = (peak[0], total[0]);
    }
    Ok(())
}
