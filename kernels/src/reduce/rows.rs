//! Maps that first reduce their row, the last axis, and finish it while it is in the cache.
//!
//! Each pass ends in a long wait for one number. Short rows take each pass several at a time, so that
//! those waits overlap.

use super::fold::{Plain, Total, fold_row};
use super::variance::moments;
use crate::copy::{Axis, copy_line};
use crate::op::{Sum, sealed::Reduce};
use crate::simd::cache::write_ahead;
use crate::simd::{FloatLanes, Isa, Lanes, Two, dispatch};
use crate::view::Line;
use crate::{Error, Float, Number, ROOMY, Result, TILE, View, math};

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

    /// The sum of `exp(x - max)`. If it `stores`, the terms go to the output.
    #[inline(always)]
    fn sum_of_powers(&mut self, isa: impl Isa, max: T, stores: bool) -> T {
        let max = Two::of(max.spread_float(isa));
        let mut total = Total::new::<Sum>();
        let tile = TILE.min(64 * max.len());
        for (number, out) in self.out.chunks_mut(tile).enumerate() {
            let input = self.input.map(|input| &input[number * tile..][..out.len()]);
            let mut sum = max.constant(0.0);
            Row { input, out }.map(
                max.splat(T::LOWEST),
                #[inline(always)]
                |x| {
                    let power = math::exp_down(x - max);
                    sum = sum + power;
                    if stores { power } else { x }
                },
            );
            total = total.with::<Sum>((sum.0 + sum.1).sum_lanes());
        }
        self.input = None;
        total.get::<Sum>()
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

/// The greatest element that is not NaN, which takes fewer instructions than `Max`.
pub(super) struct Peak;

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

/// Softmax, or its logarithm.
fn shares<T: Float>(rows: &mut [Row<'_, T>], is_log: bool) {
    dispatch!(isa => {
        let one = T::UNIT.spread_float(isa);
        let [mut maxima, mut sums] = [[T::UNIT; BATCH]; 2];
        for (row, max) in rows.iter().zip(&mut maxima) {
            *max = fold_row::<Peak, Plain, _>(row.input(), [one; 2]);
        }
        for ((row, &max), sum) in rows.iter_mut().zip(&maxima).zip(&mut sums) {
            *sum = row.sum_of_powers(isa, max, !is_log);
        }
        for ((row, max), sum) in rows.iter_mut().zip(maxima).zip(sums) {
            if is_log {
                let (max, log) = (one.splat(max), math::log(one.splat(sum)));
                row.map(one, #[inline(always)] |x| x - max - log);
            } else {
                let scale = Two::of(one.splat(sum.recip()));
                row.map(scale, #[inline(always)] |x| x * scale);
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
