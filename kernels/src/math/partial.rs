//! Functions whose vector form leaves its rare, hard cases to `libm`.
//!
//! Each gives NaN in the lanes that it cannot compute, and [`complete`] then fills those in one by one. So a
//! result depends only on its own arguments, and never on its neighbours. All need a fused multiply-add,
//! which the portable level lacks. There `libm` computes every element.

use super::{abs, at_least, at_most, exp_limit, polynomial, split_log, with_sign_of};
use crate::number::{Arithmetic, Float, Format};
use crate::simd::{FloatLanes, Lanes, Two};
use core::f64::consts::{FRAC_2_PI, FRAC_PI_2, LOG2_E, PI};

/// Writes `f(a[k], b[k])` to each of `out`, and says whether any result may be NaN.
#[inline(always)]
pub(crate) fn attempt<V: FloatLanes>(
    lanes: V,
    [a, b]: [&[V::Scalar]; 2],
    out: &mut [V::Scalar],
    f: impl Fn(Two<V>, Two<V>) -> Two<V>,
) -> bool {
    if const { V::LEN == 1 } {
        out.fill(V::Scalar::nearest(f64::NAN));
        return true;
    }
    let (one, zero) = (Two::of(lanes.constant(1.0)), Two::of(lanes.constant(0.0)));
    let (a, b, mut probe) = (&a[..out.len()], &b[..out.len()], zero);
    for start in (0..out.len()).step_by(one.len()) {
        let y = f(one.load_some(&a[start..]), one.load_some(&b[start..]));
        y.store_some(&mut out[start..]);
        probe = y.mul_add(zero, probe);
    }
    (probe.0 + probe.1).sum_lanes().is_unordered()
}

/// Replaces each NaN of `out` by `exact` of its arguments.
#[inline(never)]
pub(crate) fn complete<T: Float>([a, b]: [&[T]; 2], out: &mut [T], exact: fn(T, T) -> T) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b).filter(|((out, _), _)| out.is_unordered()) {
        *out = exact(a, b);
    }
}

#[inline(always)]
fn only_if<V: FloatLanes>(is_done: V::Mask, y: V) -> V {
    V::select(is_done, y, y.constant(f64::NAN))
}

/// Bit number `bit` of `x`, as the sign of a zero.
#[inline(always)]
fn bit_as_sign<V: FloatLanes>(x: V, bit: u32) -> V {
    x.shift_bits_left(8 * size_of::<V::Scalar>() as u32 - 1 - bit).and_bits(x.constant(-0.0))
}

/// Whether the sign bit of the zero `sign` is set.
#[inline(always)]
fn is_set<V: FloatLanes>(sign: V) -> V::Mask {
    sign.or_bits(sign.constant(1.0)).less(sign.constant(0.0))
}

/// `sin(size + quarters π / 2)`, for a `size` that is not negative. It leaves out huge ones.
#[inline(always)]
fn turned_sine<V: FloatLanes>(size: V, quarters: u64) -> V {
    // Adding this rounds to a whole number, and leaves the quadrant in the lowest two bits.
    let rounder = size.constant(((3_u64 << (V::Scalar::FRACTION - 1)) + quarters) as f64);
    let quadrant = size.mul_add(size.constant(FRAC_2_PI), rounder);
    let (n, mut r) = (quadrant - rounder, size);
    for part in V::Scalar::HALF_PI {
        r = n.mul_add(size.constant(-part), r);
    }
    let z = r * r;
    let sine = (r * z).mul_add(polynomial(z, V::Scalar::SIN), r);
    let cosine = z.mul_add(polynomial(z, V::Scalar::COS), size.constant(1.0));
    let y = V::select(is_set(bit_as_sign(quadrant, 0)), cosine, sine);
    let limit = size.constant((1_u64 << (V::Scalar::FRACTION - 5)) as f64);
    // Adding a sign bit flips the sign.
    only_if(size.less(limit), y.add_bits(bit_as_sign(quadrant, 1)))
}

#[inline(always)]
pub(crate) fn sin<V: FloatLanes>(x: V) -> V {
    turned_sine(abs(x), 0).add_bits(x.and_bits(x.constant(-0.0)))
}

#[inline(always)]
pub(crate) fn cos<V: FloatLanes>(x: V) -> V {
    turned_sine(abs(x), 1)
}

/// It leaves out two zeros and two infinities.
#[inline(always)]
pub(crate) fn atan2<V: FloatLanes>(y: V, x: V) -> V {
    let (height, width) = (abs(y), abs(x));
    let is_steep = width.less(height);
    let t = V::select(is_steep, width, height) / V::select(is_steep, height, width);
    let angle = (t * t * t).mul_add(polynomial(t * t, V::Scalar::ATAN), t);
    let angle = V::select(is_steep, x.constant(FRAC_PI_2) - angle, angle);
    with_sign_of(V::select(x.less(x.constant(0.0)), x.constant(PI) - angle, angle), y)
}

/// `a + b`, and what rounding took from that. `a` is 0, or at least as large as `b`.
#[inline(always)]
fn exact_sum<V: FloatLanes>(a: V, b: V) -> (V, V) {
    let sum = a + b;
    (sum, (a - sum) + b)
}

/// `a * b`, and what rounding took from that.
#[inline(always)]
fn exact_product<V: FloatLanes>(a: V, b: V) -> (V, V) {
    let product = a * b;
    (product, a.mul_add(b, -product))
}

/// The logarithm of a positive, finite `x`, as a sum of two floats. An exponent multiplies its error, which
/// must therefore be far below an ulp. Each `_low` is the small rest of the value that it is named for.
#[inline(always)]
fn precise_log<V: FloatLanes>(x: V) -> (V, V) {
    let ((n, f), two, third) = (split_log(x), x.constant(2.0), x.constant(1.0 / 3.0));
    // log(1 + f) = 2 atanh(s) = 2 (s + s³ / 3 + ...).
    let inverse = x.constant(1.0) / (f + two);
    let s = f * inverse;
    let s_low = (-s).mul_add(f, (-s).mul_add(two, f)) * inverse;
    let (z, z_low) = exact_product(s, s);
    let (cube, cube_low) = exact_product(z, s);
    let term = cube * third;
    let term_low = term.mul_add(x.constant(-3.0), cube) + z_low.mul_add(s, cube_low);
    let rest = term_low.mul_add(third, s_low.mul_add(z.mul_add(z, z), s_low));
    let rest = (cube * z).mul_add(polynomial(z, V::Scalar::LOG_TAIL), rest);
    let (half, half_low) = exact_sum(s, term);
    let [high, low] = V::Scalar::LN_2;
    let (log, log_low) = exact_sum(n * x.constant(high), half + half);
    (log, n.mul_add(x.constant(low), (half_low + rest).mul_add(two, log_low)))
}

/// `exp(x + x_low)`, with an error well below half an ulp before its last rounding. So a power that a float
/// can hold, such as 3², is exact.
#[inline(always)]
fn precise_exp<V: FloatLanes>(x: V, x_low: V) -> V {
    let (whole, limit, [high, low]) = (x + x_low, exp_limit::<V>(), V::Scalar::LN_2);
    let n = (at_most(at_least(whole, -limit), limit) * x.constant(LOG2_E)).round_ties_even();
    let (r, r_low) = exact_sum(n.mul_add(x.constant(-high), x), n.mul_add(x.constant(-low), x_low));
    let (line, line_low) = exact_sum(x.constant(1.0), r);
    let curve = (r * r).mul_add(polynomial(r, V::Scalar::EXP), r_low.mul_add(line, line_low));
    let y = V::select(x.constant(limit).less(whole), x.splat(V::Scalar::HIGHEST), line + curve);
    V::select(whole.less(x.constant(-limit)), x.constant(0.0), y.scale(n))
}

/// It leaves out what is not finite, and 0 to a power that is not positive.
#[inline(always)]
pub(crate) fn pow<V: FloatLanes>(x: V, y: V) -> V {
    let (zero, size) = (x.constant(0.0), abs(x));
    let (log, log_low) = precise_log(size);
    let (exponent, exponent_low) = exact_product(y, log);
    let power = precise_exp(exponent, y.mul_add(log_low, exponent_low));
    let power = V::select(x.equal(zero), only_if(zero.less(y), zero), power);
    let (half, is_whole) = (y * x.constant(0.5), y.floor().equal(y));
    let power = V::select(is_whole & half.floor().less(half), with_sign_of(power, x), power);
    only_if(size.less(x.splat(V::Scalar::HIGHEST)) & (is_whole | zero.less_equal(x)), power)
}
