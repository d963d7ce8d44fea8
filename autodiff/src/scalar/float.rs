//! The derivative of each method of `Float`. Values are those of the plain float, and slopes at
//! ties and zeros are those of the array operations.

use super::Dual;
use core::num::FpCategory;
use num_traits::{Float, FloatConst};

fn two<T: Float>() -> T {
    T::one() + T::one()
}

fn ln_10<T: Float>() -> T {
    (two::<T>().powi(3) + two()).ln()
}

macro_rules! constants {
    ($($name:ident),*) => {$(
        fn $name() -> Self {
            T::$name().into()
        }
    )*};
}

/// Methods that look only at the value.
macro_rules! queries {
    ($($name:ident -> $output:ty),*) => {$(
        fn $name(self) -> $output {
            self.value().$name().into()
        }
    )*};
}

/// Each row gives the slope, from the argument `x` and the result `y`.
macro_rules! slopes {
    ($($name:ident: |$x:pat_param, $y:pat_param| $slope:expr;)*) => {$(
        #[inline]
        fn $name(self) -> Self {
            self.chain(self.value().$name(), |$x, $y| $slope)
        }
    )*};
}

impl<T: Float> Float for Dual<T> {
    constants!(
        nan,
        infinity,
        neg_infinity,
        neg_zero,
        min_value,
        min_positive_value,
        max_value,
        epsilon
    );
    queries!(
        is_nan -> bool, is_infinite -> bool, is_finite -> bool, is_normal -> bool, is_sign_positive -> bool,
        is_sign_negative -> bool, classify -> FpCategory, integer_decode -> (u64, i16, i8),
        floor -> Self, ceil -> Self, round -> Self, trunc -> Self, signum -> Self
    );
    slopes! {
        fract: |_, _| T::one();
        abs: |x, _| if x.is_zero() { T::zero() } else { x.signum() };
        recip: |_, y| -y * y;
        sqrt: |_, y| (y + y).recip();
        cbrt: |_, y| ((y + y + y) * y).recip();
        exp: |_, y| y;
        exp2: |_, y| y * two::<T>().ln();
        exp_m1: |x, _| x.exp();
        ln: |x, _| x.recip();
        log2: |x, _| (x * two::<T>().ln()).recip();
        log10: |x, _| (x * ln_10()).recip();
        ln_1p: |x, _| (x + T::one()).recip();
        sin: |x, _| x.cos();
        cos: |x, _| -x.sin();
        tan: |_, y| T::one() + y * y;
        asin: |x, _| (T::one() - x * x).sqrt().recip();
        acos: |x, _| -(T::one() - x * x).sqrt().recip();
        atan: |x, _| (T::one() + x * x).recip();
        sinh: |x, _| x.cosh();
        cosh: |x, _| x.sinh();
        tanh: |_, y| T::one() - y * y;
        asinh: |x, _| x.hypot(T::one()).recip();
        acosh: |x, _| (x - T::one()).sqrt().recip() / (x + T::one()).sqrt();
        atanh: |x, _| (T::one() - x * x).recip();
        to_degrees: |_, _| T::one().to_degrees();
        to_radians: |_, _| T::one().to_radians();
    }

    fn mul_add(self, factor: Self, term: Self) -> Self {
        let sum = self * factor + term;
        sum.chain(self.value().mul_add(factor.value(), term.value()), |_, _| T::one())
    }

    fn powi(self, power: i32) -> Self {
        if power == 0 {
            return T::one().into();
        }
        let factor = T::from(power).unwrap_or_else(T::nan);
        self.chain(self.value().powi(power), |x, y| {
            factor * power.checked_sub(1).map_or_else(|| y / x, |n| x.powi(n))
        })
    }

    fn powf(self, exponent: Self) -> Self {
        let (x, p, y) = (self.value(), exponent.value(), self.value().powf(exponent.value()));
        let unless_singular =
            |is_singular: bool| if x.is_zero() && is_singular { T::one() } else { x };
        let base_slope = |d| d * p * unless_singular(p.is_zero()).powf(p - T::one());
        self.chain2(exponent, y, base_slope, |d| d * y * unless_singular(p >= T::zero()).ln())
    }

    fn log(self, base: Self) -> Self {
        self.ln() / base.ln()
    }

    fn max(self, other: Self) -> Self {
        pick(self, other, self.value().max(other.value()))
    }

    fn min(self, other: Self) -> Self {
        pick(self, other, self.value().min(other.value()))
    }

    fn abs_sub(self, other: Self) -> Self {
        if self <= other { T::zero().into() } else { self - other }
    }

    fn hypot(self, other: Self) -> Self {
        let (a, b, y) = (self.value(), other.value(), self.value().hypot(other.value()));
        if y.is_zero() { y.into() } else { self.chain2(other, y, |d| d * (a / y), |d| d * (b / y)) }
    }

    fn atan2(self, other: Self) -> Self {
        let (y, x) = (self.value(), other.value());
        let unit = x.abs().max(y.abs());
        if unit.is_zero() || unit.is_infinite() {
            return y.atan2(x).into();
        }
        // Scaled to at most 1, their squares neither overflow nor vanish.
        let (a, b) = (x / unit, y / unit);
        let slope = |side: T| side / (a * a + b * b) / unit;
        self.chain2(other, y.atan2(x), |d| d * slope(a), |d| -d * slope(b))
    }

    fn sin_cos(self) -> (Self, Self) {
        (self.sin(), self.cos())
    }
}

/// Whichever has the value `best`. A tie shares the derivative evenly.
fn pick<T: Float>(a: Dual<T>, b: Dual<T>, best: T) -> Dual<T> {
    match (a.value() == best, b.value() == best) {
        (true, true) => a.chain2(b, best, |d| d / two(), |d| d / two()),
        (true, false) => a,
        (false, _) => b,
    }
}

impl<T: Float + FloatConst> FloatConst for Dual<T> {
    constants!(
        E,
        FRAC_1_PI,
        FRAC_1_SQRT_2,
        FRAC_2_PI,
        FRAC_2_SQRT_PI,
        FRAC_PI_2,
        FRAC_PI_3,
        FRAC_PI_4,
        FRAC_PI_6,
        FRAC_PI_8,
        LN_10,
        LN_2,
        LOG10_E,
        LOG2_E,
        PI,
        SQRT_2
    );
}
