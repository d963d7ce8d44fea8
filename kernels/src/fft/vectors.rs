//! The transform of one row, for processors with vectors: the *four-step* algorithm.
//!
//! The points are a matrix. Its columns are transformed, it is multiplied by twiddle factors and transposed, and its
//! columns are transformed again. Neighbouring columns get the same arithmetic, so they fill the lanes. Real and imaginary
//! parts are kept apart, and each pass writes the other half of the scratch, as in Stockham's algorithm.
//!
//! The loops write whole vectors, even past the end of a run. They go in an order that overwrites that later.

use super::butterfly::{self, Complex};
use super::{Plan, radix};
use crate::Float;
use crate::simd::cache::LINE;
use crate::simd::{Lanes, MAX_LANES};
use core::mem::swap;

/// The elements for the real or the imaginary parts of some points. The room after them also keeps planes from
/// falling on the same sets of the cache.
const fn plane_len(points: usize) -> usize {
    points.next_multiple_of(MAX_LANES) + 5 * MAX_LANES
}

pub(super) const fn scratch_len(points: usize) -> usize {
    4 * plane_len(points) + LINE
}

/// The real parts of the points, and their imaginary parts.
struct Planes<'a, T>([&'a mut [T]; 2]);

impl<T: Float> Planes<'_, T> {
    #[inline(always)]
    fn load<V: Lanes<Scalar = T>>(&self, zero: V, at: usize) -> Complex<V> {
        Complex { re: zero.load(&self.0[0][at..]), im: zero.load(&self.0[1][at..]) }
    }

    #[inline(always)]
    fn store<V: Lanes<Scalar = T>>(&mut self, at: usize, number: Complex<V>) {
        number.re.store(&mut self.0[0][at..]);
        number.im.store(&mut self.0[1][at..]);
    }
}

/// The vector from `at` on, with zeros past the end.
#[inline(always)]
fn load<V: Lanes>(zero: V, x: &[V::Scalar], at: usize) -> V {
    if at + V::LEN <= x.len() { zero.load(&x[at..]) } else { zero.load_part(&x[at.min(x.len())..]) }
}

#[inline(always)]
fn store<V: Lanes>(vector: V, out: &mut [V::Scalar], at: usize) {
    let out = out.get_mut(at..).unwrap_or_default();
    if out.len() >= V::LEN { vector.store(out) } else { vector.store_part(out) }
}

/// Transforms each of `rows`, and says how many that was. With one lane the method gains nothing, and takes none.
#[inline(always)]
pub(super) fn run_all<'a, T: Float, V: Lanes<Scalar = T>>(
    zero: V,
    plan: &Plan<'_, T>,
    is_inverse: bool,
    rows: &mut dyn Iterator<Item = (&'a [T], &'a mut [T])>,
    scratch: &mut [T],
) -> usize {
    let mut done = 0;
    if const { V::LEN > 1 } {
        for (x, out) in rows {
            run(zero, plan, is_inverse, x, out, scratch);
            done += 1;
        }
    }
    done
}

/// Transforms one row. The inverse is the forward transform of the conjugates, conjugated and scaled.
#[inline(always)]
fn run<T: Float, V: Lanes<Scalar = T>>(
    zero: V,
    plan: &Plan<'_, T>,
    is_inverse: bool,
    x: &[T],
    out: &mut [T],
    scratch: &mut [T],
) {
    let (points, skipped) = (plan.fft.points(), scratch.as_ptr().align_offset(LINE).min(LINE));
    let (first, second) =
        scratch[skipped..][..4 * plane_len(points)].split_at_mut(2 * plane_len(points));
    let (own, other) = (
        &mut Planes(first.split_at_mut(plane_len(points)).into()),
        &mut Planes(second.split_at_mut(plane_len(points)).into()),
    );
    let (sign, scale) =
        if is_inverse { (-T::UNIT, T::UNIT / T::from_count(points)) } else { (T::UNIT, T::UNIT) };
    for vector in 0..x.len().div_ceil(2 * V::LEN) {
        let at = vector * V::LEN;
        let [re, im] = load(zero, x, 2 * at).deinterleave(load(zero, x, 2 * at + V::LEN));
        own.store(at, Complex { re, im: im * zero.splat(sign) });
    }
    if plan.fft.is_real && is_inverse {
        (own.0[1][0], own.0[1][points]) = (T::NOUGHT, T::NOUGHT);
        separate(zero, plan, own, other);
    }
    let (mut rows, mut columns) = (points / plan.fft.columns, plan.fft.columns);
    for is_first in [true, false] {
        let (mut length, mut run) = (rows, columns);
        while length > 1 {
            match radix(length) {
                2 => pass::<T, V, 2>(zero, plan, [length, run], own, other),
                3 => pass::<T, V, 3>(zero, plan, [length, run], own, other),
                4 => pass::<T, V, 4>(zero, plan, [length, run], own, other),
                5 => pass::<T, V, 5>(zero, plan, [length, run], own, other),
                _ => pass::<T, V, 7>(zero, plan, [length, run], own, other),
            }
            (length, run) = (length / radix(length), run * radix(length));
            swap(own, other);
        }
        if is_first {
            let (re, im) = plan.table[plan.fft.least_table_len()..][..2 * points].split_at(points);
            for vector in 0..points.div_ceil(V::LEN) {
                let at = vector * V::LEN;
                own.store(
                    at,
                    own.load(zero, at) * Complex { re: load(zero, re, at), im: load(zero, im, at) },
                );
            }
            for part in 0..2 {
                transpose(zero, [rows, columns], own.0[part], other.0[part]);
            }
            swap(own, other);
            swap(&mut rows, &mut columns);
        }
    }
    if plan.fft.is_real && !is_inverse {
        own.0.iter_mut().for_each(|plane| plane[points] = plane[0]);
        separate(zero, plan, own, other);
    }
    for vector in 0..out.len().div_ceil(2 * V::LEN) {
        let Complex { re, im } = own.load(zero, vector * V::LEN).scaled([scale, sign * scale]);
        let [low, high] = re.interleave(im);
        store(low, out, 2 * vector * V::LEN);
        store(high, out, (2 * vector + 1) * V::LEN);
    }
}

/// One pass over `run` interleaved transforms of `length` points. It leaves `P` times as many, which are that much shorter.
#[inline(always)]
fn pass<T: Float, V: Lanes<Scalar = T>, const P: usize>(
    zero: V,
    plan: &Plan<'_, T>,
    [length, run]: [usize; 2],
    from: &Planes<'_, T>,
    to: &mut Planes<'_, T>,
) {
    let (groups, step) = (length / P, plan.fft.length / length);
    for group in 0..groups {
        let twiddles = plan.root(group * step).spread(zero).powers::<P>();
        for vector in (0..run.div_ceil(V::LEN)).rev() {
            let (at, mut points) = (vector * V::LEN, [Complex { re: zero, im: zero }; P]);
            for (k, point) in points.iter_mut().enumerate() {
                *point = from.load(zero, (group + k * groups) * run + at);
            }
            butterfly::transform(&mut points);
            for k in 0..P {
                to.store(
                    (P * group + k) * run + at,
                    if k == 0 { points[k] } else { points[k] * twiddles[k] },
                );
            }
        }
    }
}

#[inline(always)]
fn transpose<V: Lanes>(
    zero: V,
    [rows, columns]: [usize; 2],
    from: &[V::Scalar],
    to: &mut [V::Scalar],
) {
    for across in 0..columns.div_ceil(V::LEN) {
        for down in (0..rows.div_ceil(V::LEN)).rev() {
            let (row, column, mut tile) = (down * V::LEN, across * V::LEN, [zero; MAX_LANES]);
            for (k, vector) in tile[..V::LEN].iter_mut().enumerate() {
                *vector = zero.load(&from[(row + k).min(rows - 1) * columns + column..]);
            }
            let tile = V::transposed(tile);
            for (k, vector) in tile[..V::LEN].iter().enumerate() {
                if column + k < columns {
                    vector.store(&mut to[(column + k) * rows + row..]);
                }
            }
        }
    }
}

/// Applies [`Complex::separated`] to every point of `own`, which has one more than the transform.
#[inline(always)]
fn separate<T: Float, V: Lanes<Scalar = T>>(
    zero: V,
    plan: &Plan<'_, T>,
    own: &mut Planes<'_, T>,
    mirror: &mut Planes<'_, T>,
) {
    let count = plan.fft.points() + 1;
    for part in 0..2 {
        for (to, &from) in mirror.0[part][..count].iter_mut().zip(own.0[part][..count].iter().rev())
        {
            *to = from;
        }
    }
    let (re, im) = plan.table[..2 * count].split_at(count);
    for vector in 0..count.div_ceil(V::LEN) {
        let at = vector * V::LEN;
        let root = Complex { re: load(zero, re, at), im: load(zero, im, at) };
        own.store(at, own.load(zero, at).separated(mirror.load(zero, at), root)[0]);
    }
}
