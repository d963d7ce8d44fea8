//! The transform that needs no scratch. It copies the points to the output in digit-reversed order, and then combines
//! ever longer transforms there.
//!
//! The inverse is the forward transform of the conjugates, conjugated and scaled.

use super::butterfly::{self, Complex};
use super::{Plan, radix};
use crate::Float;
use crate::simd::Single;

#[inline(always)]
fn read<T: Copy>(&[re, im]: &[T; 2]) -> Complex<Single<T>> {
    Complex { re: Single(re), im: Single(im) }
}

#[inline(always)]
fn parts<T>(number: Complex<Single<T>>) -> [T; 2] {
    [number.re.0, number.im.0]
}

/// Transforms one row. Without `HAS_ODD_RADICES`, the length is a power of two.
#[inline(never)]
pub(super) fn run<T: Float, const IS_INVERSE: bool, const HAS_ODD_RADICES: bool>(
    plan: &Plan<'_, T>,
    x: &[T],
    out: &mut [T],
) {
    let (x, out, points) = (x.as_chunks().0, out.as_chunks_mut().0, plan.fft.points());
    let point = |k: usize| {
        let conjugate = |k: usize| read(&x[k]).scaled([T::UNIT, -T::UNIT]);
        match (IS_INVERSE, plan.fft.is_real, k) {
            (false, ..) => x[k],
            (true, false, _) => parts(conjugate(k)),
            (true, true, 0) => parts(
                read(&[x[0][0], T::NOUGHT])
                    .separated(read(&[x[points][0], T::NOUGHT]), plan.root(0))[0],
            ),
            (true, true, _) => {
                parts(conjugate(k).separated(conjugate(points - k), plan.root(k))[0])
            }
        }
    };
    if HAS_ODD_RADICES {
        mixed_radix(plan, point, &mut out[..points]);
    } else {
        power_of_two(plan, point, &mut out[..points]);
    }
    if IS_INVERSE {
        let scale = T::UNIT / T::from_count(points);
        out.iter_mut().for_each(|out| *out = parts(read(out).scaled([scale, -scale])));
    } else if plan.fft.is_real {
        out[points] = out[0];
        let (cosines, sines) = plan.table.split_at(points + 1);
        let (mut rest, mut k) = (out, 0);
        while let [own, between @ .., mirror] = rest {
            let pair = read(own).separated(read(mirror), read(&[cosines[k], sines[k]]));
            (*own, *mirror, rest, k) = (parts(pair[0]), parts(pair[1]), between, k + 1);
        }
        // The point that is its own mirror image is only conjugated.
        if let [[_, im]] = rest {
            *im = -*im;
        }
    }
}

/// The passes for a power of two. It has no loop over a butterfly's points, which a build for size would not unroll.
#[inline(always)]
fn power_of_two<T: Float>(
    plan: &Plan<'_, T>,
    point: impl Fn(usize) -> [T; 2],
    points: &mut [[T; 2]],
) {
    let (count, mut span, mut k) = (points.len(), 1, 0);
    // The first pass reads the points in bit-reversed order, and has no twiddle factors.
    let reversed = |k: usize| k.reverse_bits().unbounded_shr(count.leading_zeros() + 1);
    if count.trailing_zeros() % 2 == 1 {
        while let Some([a, b]) = points.get_mut(k..).and_then(<[_]>::first_chunk_mut) {
            let (even, odd) = (read(&point(reversed(k))), read(&point(reversed(k) + count / 2)));
            (*a, *b, span, k) = (parts(even + odd), parts(even - odd), 2, k + 2);
        }
    } else if count > 1 {
        while let Some([a, b, c, d]) = points.get_mut(k..).and_then(<[_]>::first_chunk_mut) {
            let (first, quarter) = (reversed(k), count / 4);
            let group = butterfly::four(
                read(&point(first)),
                read(&point(first + quarter)),
                read(&point(first + 2 * quarter)),
                read(&point(first + 3 * quarter)),
            );
            (*a, *b, *c, *d, span, k) =
                (parts(group.0), parts(group.1), parts(group.2), parts(group.3), 4, k + 4);
        }
    } else {
        points[0] = point(0);
    }
    while span < count {
        let (step, mut first) = (plan.fft.length / (4 * span), 0);
        while first < span {
            let (root, mut at) = (plan.root(first * step), first);
            let (square, cube) = (root * root, root * root * root);
            // With the bits reversed, the two middle quarters have changed places.
            while let Some([a, middle @ .., d]) = points.get_mut(at..at + 3 * span + 1) {
                let [c, .., b] = &mut middle[span - 1..2 * span] else { return };
                let group =
                    butterfly::four(read(a), read(b) * root, read(c) * square, read(d) * cube);
                (*a, *c, *b, *d, at) =
                    (parts(group.0), parts(group.1), parts(group.2), parts(group.3), at + 4 * span);
            }
            first += 1;
        }
        span *= 4;
    }
}

#[inline(always)]
fn mixed_radix<T: Float>(
    plan: &Plan<'_, T>,
    point: impl Fn(usize) -> [T; 2],
    points: &mut [[T; 2]],
) {
    // `k` counts up with its digits reversed. The weight of a digit is the length that is left after its pass.
    let (count, mut k) = (points.len(), 0);
    for out in &mut *points {
        *out = point(k);
        let mut length = count;
        while length > 1 {
            let weight = length / radix(length);
            k += weight;
            if k < length {
                break;
            }
            (k, length) = (k - length, weight);
        }
    }
    let (mut span, mut length) = (1, count);
    while length > 1 {
        match radix(length) {
            2 => pass::<T, 2>(plan, span, points),
            3 => pass::<T, 3>(plan, span, points),
            4 => pass::<T, 4>(plan, span, points),
            5 => pass::<T, 5>(plan, span, points),
            _ => pass::<T, 7>(plan, span, points),
        }
        (span, length) = (span * radix(length), length / radix(length));
    }
}

/// Combines each `P` neighbouring transforms of `span` points into one.
#[inline(never)]
fn pass<T: Float, const P: usize>(plan: &Plan<'_, T>, span: usize, points: &mut [[T; 2]]) {
    let step = plan.fft.length / (P * span);
    for first in 0..span {
        let (twiddles, mut rest) = (plan.root(first * step).powers::<P>(), &mut points[first..]);
        while rest.len() > (P - 1) * span {
            let mut group = [read(&rest[0]); P];
            for k in 1..P {
                group[k] = read(&rest[k * span]) * twiddles[k];
            }
            butterfly::transform(&mut group);
            for k in 0..P {
                rest[k * span] = parts(group[k]);
            }
            rest = rest.get_mut(P * span..).unwrap_or_default();
        }
    }
}
