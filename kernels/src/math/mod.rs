//! Branch-free elementary functions, since calls to `libm` do not vectorise.
//!
//! Each is within 4 ulp of `libm` in both float types, subnormals included, and gives the same
//! infinities and NaN. Clamps let a NaN through.

pub(crate) mod coefficients;

use crate::number::{Arithmetic, Format};
use crate::simd::FloatLanes;
use core::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

#[inline(always)]
fn polynomial<V: FloatLanes>(x: V, coefficients: &[V::Scalar]) -> V {
    let last = coefficients.len() - 1;
    let mut sum = x.splat(coefficients[last]);
    for &coefficient in coefficients[..last].iter().rev() {
        sum = sum.mul_add(x, x.splat(coefficient));
    }
    sum
}

#[inline(always)]
fn at_most<V: FloatLanes>(x: V, limit: f64) -> V {
    x.at_most(x.constant(limit))
}

#[inline(always)]
fn at_least<V: FloatLanes>(x: V, limit: f64) -> V {
    x.at_least(x.constant(limit))
}

#[inline(always)]
pub(crate) fn abs<V: FloatLanes>(x: V) -> V {
    x.and_bits(x.bit_pattern(u64::MAX >> (65 - 8 * size_of::<V::Scalar>())))
}

/// `magnitude`, which is not negative, with the sign of `x`.
#[inline(always)]
fn with_sign_of<V: FloatLanes>(magnitude: V, x: V) -> V {
    magnitude.or_bits(x.and_bits(x.constant(-0.0)))
}

/// Past this either way, `exp` has overflowed or rounded to 0.
#[inline(always)]
fn exp_limit<V: FloatLanes>() -> f64 {
    f64::from(V::Scalar::BIAS + V::Scalar::FRACTION + 2) * LN_2
}

/// `(n, r, p)` such that `exp(x) = 2^n (1 + r + r² p)`, with `n` whole. Past the limit they mean nothing.
#[inline(always)]
fn split_exp<V: FloatLanes>(x: V) -> (V, V, V) {
    let rounder = x.constant((3_u64 << (V::Scalar::FRACTION - 1)) as f64);
    let n = x.mul_add(x.constant(LOG2_E), rounder) - rounder;
    let [high, low] = V::Scalar::LN_2;
    let r = n.mul_add(x.constant(-low), n.mul_add(x.constant(-high), x));
    (n, r, polynomial(r, V::Scalar::EXP))
}

/// `(n, q)` such that `exp(x) = 2^n (1 + q)`, with `n` whole.
#[inline(always)]
fn reduce_exp<V: FloatLanes>(x: V) -> (V, V) {
    let (n, r, p) = split_exp(x);
    (n, (r * r).mul_add(p, r))
}

#[inline(always)]
pub(crate) fn exp<V: FloatLanes>(x: V) -> V {
    exp_within::<V, true>(at_most(x, exp_limit::<V>()))
}

/// `exp` of an `x` that is at most 0, or NaN.
#[inline(always)]
pub(crate) fn exp_of_negative<V: FloatLanes>(x: V) -> V {
    exp_within::<V, false>(x)
}

/// `exp` of an `x` that is at most the limit if it `MAY_GROW`, and at most 0 if not.
#[inline(always)]
fn exp_within<V: FloatLanes, const MAY_GROW: bool>(x: V) -> V {
    let ((n, r, p), one) = (split_exp(x), x.constant(1.0));
    let y = p.mul_add(r, one).mul_add(r, one);
    // An underflow stalls Intel's processors, but not in a lane that is masked off.
    let is_nought = x.less(x.constant(-exp_limit::<V>()));
    V::select(is_nought, x.constant(0.0), if MAY_GROW { y.scale(n) } else { y.scale_down(n) })
}

#[inline(always)]
pub(crate) fn expm1<V: FloatLanes>(x: V) -> V {
    let one = x.constant(1.0);
    let (n, q) =
        reduce_exp(at_most(at_least(x, -f64::from(V::Scalar::FRACTION)), exp_limit::<V>()));
    let y = (q + (one - one.scale(-n))).scale(n);
    V::select(x.equal(x.constant(0.0)), x, y)
}

#[inline(always)]
pub(crate) fn log<V: FloatLanes>(x: V) -> V {
    let (fraction, bias) = (V::Scalar::FRACTION, V::Scalar::BIAS);
    let (zero, one, whole) = (x.constant(0.0), x.constant(1.0), (1_u64 << fraction) as f64);
    let is_subnormal = x.less(x.bit_pattern(1 << fraction));
    let normal = V::select(is_subnormal, x * x.constant(whole), x);
    let lift =
        V::select(is_subnormal, x.constant(f64::from(bias + fraction)), x.constant(bias.into()));

    // x = 2^n m with m in [sqrt(1/2), sqrt(2)): move that boundary to a power of 2, then split.
    let boundary = ((2.0 - 2.0 * FRAC_1_SQRT_2) * whole) as u64;
    let moved = normal.add_bits(x.bit_pattern(boundary));
    let n = moved.shift_bits_right(fraction).or_bits(x.constant(whole)) - x.constant(whole) - lift;
    let fraction_bits = moved.and_bits(x.bit_pattern((1 << fraction) - 1));
    let f = fraction_bits.add_bits(x.bit_pattern((u64::from(bias) << fraction) - boundary)) - one;

    // log(1 + f) = 2 atanh(s), and 2s = f - s f, so the leading term is exact.
    let s = f / (f + x.constant(2.0));
    let tail = s * ((s * s).mul_add(polynomial(s * s, V::Scalar::LOG), -f));
    let [high, low] = V::Scalar::LN_2;
    let y = n.mul_add(x.constant(high), n.mul_add(x.constant(low), tail) + f);

    let y = V::select(x.less(x.splat(V::Scalar::HIGHEST)), y, x);
    let y = V::select(x.equal(zero), x.splat(V::Scalar::LOWEST), y);
    V::select(x.less(zero), x.constant(f64::NAN), y)
}

#[inline(always)]
pub(crate) fn log1p<V: FloatLanes>(x: V) -> V {
    let one = x.constant(1.0);
    let rounded = one + x;
    // What rounding 1 + x lost, to first order. It is NaN only where the logarithm is not finite.
    let lost = (x - (rounded - one)) / rounded;
    let y = log(rounded) + V::select(lost.is_nan(), x.constant(0.0), lost);
    V::select(rounded.equal(one), x, y)
}

#[inline(always)]
pub(crate) fn tanh<V: FloatLanes>(x: V) -> V {
    let (one, size) = (x.constant(1.0), at_most(abs(x), 20.0));
    let (n, q) = reduce_exp(size + size);
    // With e = exp(2|x|) = 2^n (1 + q), this is (e - 1) / (e + 1) after dividing both by 2^n.
    let small = one.scale_down(-n);
    with_sign_of((q + (one - small)) / (q + (one + small)), x)
}

#[inline(always)]
pub(crate) fn sigmoid<V: FloatLanes>(x: V) -> V {
    let (one, small) = (x.constant(1.0), exp_within::<V, false>(-abs(x)));
    V::select(x.less(x.constant(0.0)), small, one) / (one + small)
}

#[inline(always)]
pub(crate) fn erf<V: FloatLanes>(x: V) -> V {
    let (one, size) = (x.constant(1.0), at_most(abs(x), V::Scalar::ERF_END));
    let near = size.mul_add(polynomial(size * size, V::Scalar::ERF_NEAR), size);
    let far = one - exp_within::<V, false>(polynomial(size - one, V::Scalar::ERF_FAR));
    with_sign_of(V::select(one.less(size), far, near), x)
}
