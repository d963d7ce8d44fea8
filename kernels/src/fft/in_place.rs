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
    let next_radix = |length: usize| if HAS_ODD_RADICES { radix(length) } else { 4 - length % 4 };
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
    // `k` counts up with its digits reversed. The weight of a digit is the length that is left after its pass.
    let mut k = 0;
    for out in &mut out[..points] {
        *out = point(k);
        let mut length = points;
        while length > 1 {
            let weight = length / next_radix(length);
            k += weight;
            if k < length {
                break;
            }
            (k, length) = (k - length, weight);
        }
    }
    let (mut span, mut length) = (1, points);
    while length > 1 {
        let radix = next_radix(length);
        match radix {
            2 => pass::<T, 2>(plan, span, &mut out[..points]),
            3 if HAS_ODD_RADICES => pass::<T, 3>(plan, span, &mut out[..points]),
            5 if HAS_ODD_RADICES => pass::<T, 5>(plan, span, &mut out[..points]),
            7 if HAS_ODD_RADICES => pass::<T, 7>(plan, span, &mut out[..points]),
            _ => pass::<T, 4>(plan, span, &mut out[..points]),
        }
        (span, length) = (span * radix, length / radix);
    }
    if IS_INVERSE {
        let scale = T::UNIT / T::from_count(points);
        out.iter_mut().for_each(|out| *out = parts(read(out).scaled([scale, -scale])));
    } else if plan.fft.is_real {
        out[points] = out[0];
        for k in 0..points / 2 + 1 {
            let [own, mirror] = read(&out[k]).separated(read(&out[points - k]), plan.root(k));
            (out[k], out[points - k]) = (parts(own), parts(mirror));
        }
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
