//! The transform of many short rows: each lane of a vector has a row of its own.
//!
//! No lane is wasted, whatever the length, and only reading and writing the rows moves numbers between lanes. A point is a
//! vector of real parts and then one of imaginary parts. Each pass writes the other half of the scratch, as in Stockham's
//! algorithm.

use super::butterfly::{self, Complex};
use super::{Plan, radix};
use crate::Float;
use crate::simd::cache::LINE;
use crate::simd::{Lanes, MAX_LANES};
use core::mem::swap;

/// Longer rows would leave the second-level cache, and are faster one at a time.
pub(super) const MOST_POINTS: usize = 2048;

/// The elements for some points, and for the rest of the last square that is transposed.
const fn half_len(points: usize, lanes: usize) -> usize {
    (2 * points + 2).next_multiple_of(lanes) * lanes + 5 * LINE
}

pub(super) const fn scratch_len(points: usize) -> usize {
    2 * half_len(points, MAX_LANES) + LINE
}

#[inline(always)]
fn load<V: Lanes>(zero: V, point: &[V::Scalar]) -> Complex<V> {
    Complex { re: zero.load(point), im: zero.load(&point[V::LEN..]) }
}

#[inline(always)]
fn store<V: Lanes>(number: Complex<V>, point: &mut [V::Scalar]) {
    number.re.store(point);
    number.im.store(&mut point[V::LEN..]);
}

/// Transforms as many rows as a vector has lanes. The inverse is the forward transform of the conjugates, conjugated and
/// scaled.
#[inline(always)]
pub(super) fn run<T: Float, V: Lanes<Scalar = T>>(
    zero: V,
    plan: &Plan<'_, T>,
    is_inverse: bool,
    x: &[T],
    out: &mut [T],
    scratch: &mut [T],
) {
    let (points, skipped) = (plan.fft.points(), scratch.as_ptr().align_offset(LINE).min(LINE));
    let (mut own, mut other) = scratch[skipped..].split_at_mut(half_len(points, V::LEN));
    let width = x.len() / V::LEN;
    for (column, vectors) in (0..width).step_by(V::LEN).zip(own.chunks_exact_mut(V::LEN * V::LEN)) {
        let mut square = [zero; MAX_LANES];
        // A row may be read past its end, into the next one. Those points are never used.
        if let Some(rest) = x.get(column..column + (V::LEN - 1) * width + V::LEN) {
            (0..V::LEN).for_each(
                #[inline(always)]
                |row| square[row] = zero.load(&rest[row * width..]),
            );
        } else {
            (0..V::LEN).for_each(
                #[inline(always)]
                |row| square[row] = zero.load_part(&x[row * width + column..]),
            );
        }
        for (vector, place) in
            V::transposed(square).into_iter().zip(vectors.chunks_exact_mut(V::LEN))
        {
            vector.store(place);
        }
    }
    if is_inverse {
        conjugate(zero, T::UNIT, &mut own[..width * V::LEN]);
    }
    if plan.fft.is_real && is_inverse {
        zero.store(&mut own[V::LEN..]);
        zero.store(&mut own[(2 * points + 1) * V::LEN..]);
        separate(zero, plan, own);
    }
    let mut length = points;
    while length > 1 {
        let (from, to) = (&own[..2 * points * V::LEN], &mut other[..2 * points * V::LEN]);
        match radix(length) {
            2 => pass::<T, V, 2>(zero, plan, length, from, to),
            3 => pass::<T, V, 3>(zero, plan, length, from, to),
            4 => pass::<T, V, 4>(zero, plan, length, from, to),
            5 => pass::<T, V, 5>(zero, plan, length, from, to),
            _ => pass::<T, V, 7>(zero, plan, length, from, to),
        }
        length /= radix(length);
        swap(&mut own, &mut other);
    }
    if is_inverse {
        conjugate(zero, T::UNIT / T::from_count(points), &mut own[..2 * points * V::LEN]);
    } else if plan.fft.is_real {
        own.copy_within(..2 * V::LEN, 2 * points * V::LEN);
        separate(zero, plan, own);
    }
    let width = out.len() / V::LEN;
    for (column, vectors) in (0..width).step_by(V::LEN).zip(own.chunks_exact(V::LEN * V::LEN)) {
        let mut square = [zero; MAX_LANES];
        (0..V::LEN).for_each(
            #[inline(always)]
            |k| square[k] = zero.load(&vectors[k * V::LEN..]),
        );
        for (vector, row) in V::transposed(square).into_iter().zip(out.chunks_exact_mut(width)) {
            if column + V::LEN <= width {
                vector.store(&mut row[column..])
            } else {
                vector.store_part(&mut row[column..])
            }
        }
    }
}

#[inline(always)]
fn conjugate<T: Float, V: Lanes<Scalar = T>>(zero: V, scale: T, points: &mut [T]) {
    for point in points.chunks_exact_mut(2 * V::LEN) {
        store(load(zero, point).scaled([scale, -scale]), point);
    }
}

/// One pass over interleaved transforms of `length` points. It leaves `P` times as many, which are that much shorter.
#[inline(always)]
fn pass<T: Float, V: Lanes<Scalar = T>, const P: usize>(
    zero: V,
    plan: &Plan<'_, T>,
    length: usize,
    from: &[T],
    to: &mut [T],
) {
    let (count, step, size) = (plan.fft.points() / length, plan.fft.length / length, 2 * V::LEN);
    let (run, part) = (count * size, from.len() / P);
    for (group, to) in to.chunks_exact_mut(P * run).enumerate() {
        let twiddles = plan.root(group * step).spread(zero).powers::<P>();
        let from = &from[group * run..][..(P - 1) * part + run];
        for at in (0..count).map(|k| k * size) {
            let mut points = [Complex { re: zero, im: zero }; P];
            for k in 0..P {
                points[k] = load(zero, &from[k * part + at..][..size]);
            }
            butterfly::transform(&mut points);
            if group > 0 {
                for k in 1..P {
                    points[k] = points[k] * twiddles[k];
                }
            }
            for k in 0..P {
                store(points[k], &mut to[k * run + at..][..size]);
            }
        }
    }
}

/// Applies [`Complex::separated`] to each point and its mirror image. There is one more point than the transform has.
#[inline(always)]
fn separate<T: Float, V: Lanes<Scalar = T>>(zero: V, plan: &Plan<'_, T>, all: &mut [T]) {
    let (points, size) = (plan.fft.points(), 2 * V::LEN);
    for k in 0..points / 2 + 1 {
        let (own, mirror) =
            (k * size..(k + 1) * size, (points - k) * size..(points - k + 1) * size);
        let pair = load(zero, &all[own.clone()])
            .separated(load(zero, &all[mirror.clone()]), plan.root(k).spread(zero));
        store(pair[0], &mut all[own]);
        store(pair[1], &mut all[mirror]);
    }
}
