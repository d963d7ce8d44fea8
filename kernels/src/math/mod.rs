//! Branch-free elementary functions, since calls to `libm` do not vectorise.
//!
//! Each is within 4 ulp of `libm` in both float types, subnormals included, and gives the same
//! infinities and NaN. GELU has a bound of its own. Clamps let a NaN through.

#[expect(clippy::approx_constant, reason = "the fit of erf starts with its slope at 0")]
#[allow(
    missing_docs,
    reason = "a script writes it, and only the GPU's shaders use it from outside"
)]
pub mod coefficients;
pub(crate) mod partial;

use crate::number::{Arithmetic, Format};
use crate::simd::FloatLanes;
use core::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

#[inline(always)]
fn polynomial<V: FloatLanes>(x: V, coefficients: &[V::Scalar]) -> V {
    if V::LEN == 1 || coefficients.len() < 7 {
        return horner(x, coefficients, 1);
    }
    // Two chains of half the length, which a processor runs side by side.
    horner(x * x, &coefficients[1..], 2).mul_add(x, horner(x * x, coefficients, 2))
}

/// The polynomial of the first coefficient and those `step` apart from it.
#[inline(always)]
fn horner<V: FloatLanes>(x: V, coefficients: &[V::Scalar], step: usize) -> V {
    let last = (coefficients.len() - 1) / step;
    let mut sum = x.splat(coefficients[last * step]);
    for k in (0..last).rev() {
        sum = sum.mul_add(x, x.splat(coefficients[k * step]));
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

/// `exp(x)` as `2^n (1 + r + r² p)`, with `n` whole. Past the limit they mean nothing.
struct Split<V> {
    n: V,
    r: V,
    p: V,
    /// `2^(n - less)`, if that is a normal number. The next power after the greatest is infinity.
    power: V,
}

impl<V: FloatLanes> Split<V> {
    #[inline(always)]
    fn new(x: V, less: u32) -> Self {
        // Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
        let rounder = (3_u64 << (V::Scalar::FRACTION - 1)) + u64::from(V::Scalar::BIAS - less);
        let rounder = x.constant(rounder as f64);
        let exponent = x.mul_add(x.constant(LOG2_E), rounder);
        let (n, [high, low]) = (exponent - rounder, V::Scalar::LN_2);
        let r = n.mul_add(x.constant(-low), n.mul_add(x.constant(-high), x));
        let power = exponent.shift_bits_left(V::Scalar::FRACTION);
        Self { n, r, p: polynomial(r, V::Scalar::EXP), power }
    }

    /// `exp(x) / 2^n`.
    #[inline(always)]
    fn fraction(&self) -> V {
        let one = self.r.constant(1.0);
        self.p.mul_add(self.r, one).mul_add(self.r, one)
    }

    /// The same less 1, accurate near 0.
    #[inline(always)]
    fn excess(&self) -> V {
        (self.r * self.r).mul_add(self.p, self.r)
    }
}

/// `1 - exp(x)`, for an `x` of at most 0 whose `exp` is a normal number.
#[inline(always)]
fn one_less_exp<V: FloatLanes>(x: V) -> V {
    let split = Split::new(x, 0);
    (-split.power).mul_add(split.excess(), x.constant(1.0) - split.power)
}

#[inline(always)]
pub(crate) fn exp<V: FloatLanes>(x: V) -> V {
    exp_within::<V, true>(at_most(x, exp_limit::<V>()))
}

/// `exp` of an `x` that is at most 0, which takes fewer instructions.
#[inline(always)]
pub(crate) fn exp_down<V: FloatLanes>(x: V) -> V {
    exp_within::<V, false>(x)
}

/// `exp` of an `x` that is at most the limit if it `MAY_GROW`, and at most 0 if not.
#[inline(always)]
fn exp_within<V: FloatLanes, const MAY_GROW: bool>(x: V) -> V {
    let split = Split::new(x, 0);
    let (n, y) = (split.n, split.fraction());
    // An underflow stalls Intel's processors, but not in a lane that is masked off.
    let is_nought = x.less(x.constant(-exp_limit::<V>()));
    V::select(is_nought, x.constant(0.0), if MAY_GROW { y.scale(n) } else { y.scale_down(n) })
}

#[inline(always)]
pub(crate) fn expm1<V: FloatLanes>(x: V) -> V {
    let one = x.constant(1.0);
    let split =
        Split::new(at_most(at_least(x, -f64::from(V::Scalar::FRACTION)), exp_limit::<V>()), 0);
    let y = (split.excess() + (one - one.scale(-split.n))).scale(split.n);
    V::select(x.equal(x.constant(0.0)), x, y)
}

/// `(n, f)` such that a positive, finite `x` is `2^n (1 + f)`, with `n` whole and `f` near 0.
#[inline(always)]
fn split_log<V: FloatLanes>(x: V) -> (V, V) {
    let (fraction, bias) = (V::Scalar::FRACTION, V::Scalar::BIAS);
    let (one, whole) = (x.constant(1.0), (1_u64 << fraction) as f64);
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
    (n, f)
}

#[inline(always)]
pub(crate) fn log<V: FloatLanes>(x: V) -> V {
    let ((n, f), zero) = (split_log(x), x.constant(0.0));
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
    // With e = exp(-2|x|), this is (1 - e) / (1 + e).
    let gap = one_less_exp(at_most(abs(x), 20.0) * x.constant(-2.0));
    with_sign_of(gap / (x.constant(2.0) - gap), x)
}

#[inline(always)]
pub(crate) fn sigmoid<V: FloatLanes>(x: V) -> V {
    // This is 1 / (1 + exp(-x)), with both sides of the fraction scaled down. The power then reaches infinity
    // only where the result has rounded to 0.
    let (less, bias) = (V::Scalar::FRACTION + 1, V::Scalar::BIAS);
    let unit = x.bit_pattern(u64::from(bias - less) << V::Scalar::FRACTION);
    let split = Split::new(-at_most(at_least(x, -exp_limit::<V>()), 40.0), less);
    unit / split.fraction().mul_add(split.power, unit)
}

/// `log(erfc(size))`, for a `size` from 0 to where erf has rounded to 1.
#[inline(always)]
fn log_erfc<V: FloatLanes>(size: V) -> V {
    size * polynomial(size, V::Scalar::ERF)
}

#[inline(always)]
pub(crate) fn erf<V: FloatLanes>(x: V) -> V {
    with_sign_of(one_less_exp(log_erfc(at_most(abs(x), V::Scalar::ERF_END))), x)
}

/// The normal distribution function. Its error is an ulp or two of 1, and it is exactly 0 or 1 far out.
#[inline(always)]
fn normal_share<V: FloatLanes>(x: V) -> V {
    let (size, zero) = (abs(x) * x.constant(FRAC_1_SQRT_2), x.constant(0.0));
    let split = Split::new(log_erfc(at_most(size, V::Scalar::ERF_END)), 1);
    let tail =
        V::select(x.constant(V::Scalar::ERF_END).less(size), zero, split.fraction() * split.power);
    V::select(x.less(zero), tail, x.constant(1.0) - tail)
}

#[inline(always)]
pub(crate) fn gelu<V: FloatLanes>(x: V) -> V {
    // The bound keeps an infinity from being multiplied by 0.
    normal_share(x) * at_least(x, -1000.0)
}

/// The derivative of [`gelu`].
#[inline(always)]
pub(crate) fn gelu_slope<V: FloatLanes>(x: V) -> V {
    let (zero, end) = (x.constant(0.0), 1.5 * V::Scalar::ERF_END);
    let size = at_most(abs(x), end);
    let bell = Split::new(size * size * x.constant(-0.5), 0);
    let left = polynomial(size, V::Scalar::GELU_SLOPE) * bell.power * bell.fraction();
    let left = V::select(size.equal(x.constant(end)), zero, left);
    // The slopes at `x` and at `-x` add up to 1.
    V::select(x.less(zero), left, x.constant(1.0) - left)
}
