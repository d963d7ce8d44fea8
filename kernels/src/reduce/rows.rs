//! Maps that first reduce their row, the last axis, and finish it while it is in the cache.
//!
//! Each pass ends in a long wait for one number. Short rows take each pass several at a time, so that
//! those waits overlap.

use super::fold::add_compensated;
use super::variance::moments;
use crate::copy::{Axis, copy_line};
use crate::simd::cache::{read_ahead, write_ahead};
use crate::simd::{FloatLanes, Lanes, MAX_LANES, Two, dispatch};
use crate::view::Line;
use crate::{Error, Float, ROOMY, Result, TILE, View, math};

/// The most rows that go together.
pub(super) const BATCH: usize = if ROOMY { 8 } else { 1 };

/// The number of rows of `len` that go together, and still fit the first-level cache.
pub(super) fn batch(len: usize) -> usize {
    (2 * TILE / len).clamp(1, BATCH)
}

/// A row of the output, and that of the input. One that is not dense has been copied to the output.
struct Row<'a, T> {
    input: Option<&'a [T]>,
    out: &'a mut [T],
}

impl<T: Float> Row<'_, T> {
    #[inline(always)]
    fn input(&self) -> &[T] {
        self.input.unwrap_or(self.out)
    }

    /// Writes `f` of the input, which the output then stands for. `lanes` fills the last vector.
    #[inline(always)]
    fn map<V: Lanes<Scalar = T>>(&mut self, lanes: V, mut f: impl FnMut(V) -> V) {
        let whole = self.out.len() - self.out.len() % V::LEN;
        for start in (0..whole).step_by(V::LEN) {
            if V::LEN > 4 && self.input.is_some() {
                write_ahead(&self.out[start..][..V::LEN]);
            }
            f(lanes.load(&self.input()[start..])).store(&mut self.out[start..]);
        }
        if whole < self.out.len() {
            f(lanes.load_part(&self.input()[whole..])).store_part(&mut self.out[whole..]);
        }
        self.input = None;
    }

    /// A vector whose greatest lane is the greatest element. A NaN may or may not count.
    #[inline(always)]
    fn peaks<V: FloatLanes<Scalar = T>>(&self, lowest: V) -> V {
        let (mut peaks, groups) = (Two::of(lowest), self.input().chunks_exact(2 * V::LEN));
        for x in groups.remainder().chunks(V::LEN) {
            peaks.0 = lowest.load_some(x).at_least(peaks.0);
        }
        for x in groups {
            read_ahead(x);
            peaks = peaks.load(x).at_least(peaks);
        }
        peaks.0.at_least(peaks.1)
    }

    /// A vector whose lanes add up to the sum of `exp(x - max)`. If it `stores`, the terms go to the output.
    #[inline(always)]
    fn powers<V: FloatLanes<Scalar = T>>(&mut self, max: V, stores: bool) -> V {
        let (zero, maxima, len) = (max.constant(0.0), Two::of(Two::of(max)), self.out.len());
        let (mut total, mut lost, mut part) = (zero, zero, zero);
        let groups = if ROOMY { len / maxima.len() } else { 0 };
        for group in 0..groups {
            let place = group * maxima.len()..(group + 1) * maxima.len();
            let powers = math::exp_down(maxima.load(&self.input()[place.clone()]) - maxima);
            if stores {
                write_ahead(&self.out[place.clone()]);
                powers.store(&mut self.out[place]);
            }
            part = part + ((powers.0.0 + powers.0.1) + (powers.1.0 + powers.1.1));
            if group % 16 == 15 {
                ((total, lost), part) = (add_compensated(total, lost, part), zero);
            }
        }
        for start in (groups * maxima.len()..len).step_by(V::LEN) {
            let powers =
                math::exp_down(max.splat(T::LOWEST).load_some(&self.input()[start..]) - max);
            if stores {
                powers.store_some(&mut self.out[start..]);
            }
            part = part + powers;
            if !ROOMY && start % 16 == 15 {
                ((total, lost), part) = (add_compensated(total, lost, part), zero);
            }
        }
        self.input = self.input.filter(|_| !stores);
        total + (lost + part)
    }
}

fn for_each_batch<T: Copy>(
    x: &View<'_, T>,
    out: &mut [T],
    f: &dyn Fn(&mut [Row<'_, T>]),
) -> Result {
    Error::check_length(x.shape().count(), out.len())?;
    let (starts, line) = Line::split_last(&x.layout);
    let mut starts = starts.offsets();
    let len = line.len.max(1);
    for out in out.chunks_mut(len * batch(len)) {
        let mut rows = [(); BATCH].map(|()| Row { input: None, out: &mut [] });
        let count = out.len() / len;
        for ((row, out), start) in rows.iter_mut().zip(out.chunks_mut(len)).zip(&mut starts) {
            if ROOMY && line.stride == 1 {
                row.input = Some(&x.data[start..][..len]);
            } else {
                copy_line(x.data, start, out, 0, Axis { size: len, from: line.stride, to: 1 });
            }
            row.out = out;
        }
        f(&mut rows[..count]);
    }
    Ok(())
}

/// Softmax, or its logarithm.
fn shares<T: Float>(rows: &mut [Row<'_, T>], is_log: bool) {
    dispatch!(isa => {
        let one = T::UNIT.spread_float(isa);
        // Each lane of a vector finishes the maximum, and then the sum, of a row of its own.
        for rows in rows.chunks_mut(one.len()) {
            let (mut vectors, [mut maxima, mut factors]) = ([one; MAX_LANES], [[T::UNIT; MAX_LANES]; 2]);
            for (row, peaks) in rows.iter().zip(&mut vectors) {
                *peaks = row.peaks(one.splat(T::LOWEST));
            }
            Lanes::fold_each(vectors, #[inline(always)] |a, b| a.at_least(b)).store(&mut maxima);
            for ((row, &max), powers) in rows.iter_mut().zip(&maxima).zip(&mut vectors) {
                *powers = row.powers(one.splat(max), !is_log);
            }
            let sums = Lanes::fold_each(vectors, #[inline(always)] |a, b| a + b);
            (if is_log { math::log(sums) } else { one / sums }).store(&mut factors);
            for ((row, max), factor) in rows.iter_mut().zip(maxima).zip(factors) {
                let [max, factor] = [Two::of(one.splat(max)), Two::of(one.splat(factor))];
                row.map(max, #[inline(always)] |x| if is_log { x - max - factor } else { x * factor });
            }
        }
    });
}

/// `exp(x) / sum(exp(x))` over the last axis, without overflow.
pub fn softmax<T: Float>(x: View<'_, T>, out: &mut [T]) -> Result {
    for_each_batch(&x, out, &|rows| shares(rows, false))
}

/// `x - log(sum(exp(x)))` over the last axis, without overflow.
pub fn log_softmax<T: Float>(x: View<'_, T>, out: &mut [T]) -> Result {
    for_each_batch(&x, out, &|rows| shares(rows, true))
}

/// `(x - mean) / sqrt(variance + epsilon)` over the last axis: layer norm with no weight or bias.
pub fn standardize<T: Float>(x: View<'_, T>, epsilon: T, out: &mut [T]) -> Result {
    for_each_batch(&x, out, &|rows| {
        let inputs: [_; BATCH] = core::array::from_fn(|k| rows.get(k).map_or(&[][..], Row::input));
        // Reading stops while these rows are written, and no processor runs ahead by itself then.
        let [means, squares] = moments(&inputs[..rows.len()], true, true);
        dispatch!(isa => for ((row, mean), squares) in rows.iter_mut().zip(means).zip(squares) {
            let origin = Two::of(Two::of(row.input()[0].spread_float(isa)));
            let variance = squares / T::from_count(row.out.len());
            let scale = T::UNIT / (variance + epsilon).spread_float(isa).sqrt().first();
            let (mean, scale) = (origin.splat(mean), origin.splat(scale));
            row.map(origin, #[inline(always)] |x| (x - origin - mean) * scale);
        });
    })
}
