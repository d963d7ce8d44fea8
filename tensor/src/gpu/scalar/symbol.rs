//! A number that records what is done to it.

use super::formula::{Atom, Method};
use super::paths::{Stop, with_tracer};
use crate::num_traits::{Float, FloatConst, FromPrimitive, Num, NumCast, One, ToPrimitive, Zero};
use crate::{DType, Real};
use keepdim_autodiff::__private::{Region, SealedReal};
use std::cmp::Ordering;
use std::iter::{Product, Sum};
use std::num::FpCategory;
use std::{fmt, ops};

#[derive(Clone, Copy, Debug)]
pub(super) struct Symbol(pub Atom);

impl Symbol {
    pub fn of<const N: usize>(method: Method, arguments: [Self; N]) -> Self {
        with_tracer(|tracer| Ok(Self(tracer.steps.add(method, &arguments.map(|it| it.0)))))
    }

    fn holds<const N: usize>(method: Method, arguments: [Self; N]) -> bool {
        let condition = Self::of(method, arguments);
        with_tracer(|tracer| tracer.decide(condition.0))
    }

    /// Its value, without which the function is opaque.
    fn known(self) -> f64 {
        with_tracer(|_| self.0.number().ok_or(Stop::Opaque))
    }

    fn by_dtype(single: f32, double: f64) -> Self {
        with_tracer(|tracer| {
            Ok(Self(tracer.steps.number(if tracer.steps.dtype == DType::F32 {
                single.into()
            } else {
                double
            })))
        })
    }
}

impl SealedReal for Symbol {
    fn note_region(event: Region<'_, Self>) {
        with_tracer(|tracer| tracer.note(event));
    }
}

impl Real for Symbol {
    fn constant(value: f64) -> Self {
        Self::by_dtype(value as f32, value)
    }

    fn erf(self) -> Self {
        Self::of(Method::Erf, [self])
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $assign:ident $assign_method:ident)*) => {$(
        impl ops::$operator for Symbol {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::of(Method::$operator, [self, other])
            }
        }

        impl ops::$assign for Symbol {
            fn $assign_method(&mut self, other: Self) {
                *self = Self::of(Method::$operator, [*self, other]);
            }
        }
    )*};
}
operators! {
    Add add AddAssign add_assign Sub sub SubAssign sub_assign Mul mul MulAssign mul_assign
    Div div DivAssign div_assign Rem rem RemAssign rem_assign
}

impl ops::Neg for Symbol {
    type Output = Self;

    fn neg(self) -> Self {
        Self::of(Method::Neg, [self])
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        Self::holds(Method::Equal, [*self, *other])
    }
}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match () {
            () if self.lt(other) => Some(Ordering::Less),
            () if self.gt(other) => Some(Ordering::Greater),
            () => self.eq(other).then_some(Ordering::Equal),
        }
    }

    fn lt(&self, other: &Self) -> bool {
        Self::holds(Method::Less, [*self, *other])
    }

    fn le(&self, other: &Self) -> bool {
        Self::holds(Method::LessEqual, [*self, *other])
    }

    fn gt(&self, other: &Self) -> bool {
        Self::holds(Method::Less, [*other, *self])
    }

    fn ge(&self, other: &Self) -> bool {
        Self::holds(Method::LessEqual, [*other, *self])
    }
}

macro_rules! constants {
    ($bound:ident: $($name:ident)*) => {$(
        fn $name() -> Self {
            Self::by_dtype($bound::$name(), $bound::$name())
        }
    )*};
}

macro_rules! steps {
    ($($unary:ident $one:ident)*; $($binary:ident $two:ident)*) => {
        $(fn $one(self) -> Self {
            Self::of(Method::$unary, [self])
        })*
        $(fn $two(self, other: Self) -> Self {
            Self::of(Method::$binary, [self, other])
        })*
    };
}

impl Float for Symbol {
    constants!(Float: nan infinity neg_infinity neg_zero min_value min_positive_value max_value epsilon);
    steps! {
        Floor floor Ceil ceil Round round Trunc trunc Fract fract Abs abs Signum signum Recip recip Sqrt sqrt Cbrt cbrt
        Exp exp Exp2 exp2 ExpM1 exp_m1 Ln ln Log2 log2 Log10 log10 Ln1p ln_1p Sin sin Cos cos Tan tan Asin asin Acos acos
        Atan atan Sinh sinh Cosh cosh Tanh tanh Asinh asinh Acosh acosh Atanh atanh;
        Powf powf Max max Min min Hypot hypot Atan2 atan2
    }

    fn is_nan(self) -> bool {
        Self::holds(Method::IsNan, [self])
    }

    fn is_infinite(self) -> bool {
        self.abs() == Self::infinity()
    }

    fn is_finite(self) -> bool {
        self.abs() < Self::infinity()
    }

    fn is_normal(self) -> bool {
        self.classify() == FpCategory::Normal
    }

    fn classify(self) -> FpCategory {
        match () {
            () if self.is_nan() => FpCategory::Nan,
            () if self.is_infinite() => FpCategory::Infinite,
            () if self.is_zero() => FpCategory::Zero,
            () if self.abs() < Self::min_positive_value() => FpCategory::Subnormal,
            () => FpCategory::Normal,
        }
    }

    fn is_sign_positive(self) -> bool {
        !self.is_sign_negative()
    }

    fn is_sign_negative(self) -> bool {
        Self::holds(Method::IsNegative, [self])
    }

    fn integer_decode(self) -> (u64, i16, i8) {
        with_tracer(|_| Err(Stop::Opaque))
    }

    fn mul_add(self, factor: Self, term: Self) -> Self {
        self * factor + term
    }

    fn powi(self, power: i32) -> Self {
        Self::of(Method::Powi(power), [self])
    }

    fn log(self, base: Self) -> Self {
        self.ln() / base.ln()
    }

    fn abs_sub(self, other: Self) -> Self {
        Self::of(
            Method::Select,
            [Self::of(Method::LessEqual, [self, other]), Self::zero(), self - other],
        )
    }

    fn clamp(self, low: Self, high: Self) -> Self {
        let raised = Self::of(Method::Select, [Self::of(Method::Less, [self, low]), low, self]);
        Self::of(Method::Select, [Self::of(Method::Less, [high, self]), high, raised])
    }

    fn copysign(self, sign: Self) -> Self {
        let flipped = |x: Self, by: Self| {
            Self::of(Method::Select, [Self::of(Method::IsNegative, [by]), -x, x])
        };
        flipped(flipped(self, self), sign)
    }

    fn sin_cos(self) -> (Self, Self) {
        (self.sin(), self.cos())
    }
}

impl FloatConst for Symbol {
    constants!(FloatConst: E FRAC_1_PI FRAC_1_SQRT_2 FRAC_2_PI FRAC_2_SQRT_PI FRAC_PI_2 FRAC_PI_3 FRAC_PI_4 FRAC_PI_6
        FRAC_PI_8 LN_10 LN_2 LOG10_E LOG2_E PI SQRT_2);
}

impl Zero for Symbol {
    fn zero() -> Self {
        Self(Atom::ZERO)
    }

    fn is_zero(&self) -> bool {
        *self == Self::zero()
    }
}

impl One for Symbol {
    fn one() -> Self {
        Self::constant(1.0)
    }
}

impl Default for Symbol {
    fn default() -> Self {
        Self::zero()
    }
}

impl Num for Symbol {
    type FromStrRadixErr = <f64 as Num>::FromStrRadixErr;

    fn from_str_radix(text: &str, radix: u32) -> Result<Self, Self::FromStrRadixErr> {
        f64::from_str_radix(text, radix).map(Self::constant)
    }
}

impl ToPrimitive for Symbol {
    fn to_i64(&self) -> Option<i64> {
        self.known().to_i64()
    }

    fn to_u64(&self) -> Option<u64> {
        self.known().to_u64()
    }

    fn to_f64(&self) -> Option<f64> {
        Some(self.known())
    }
}

impl NumCast for Symbol {
    fn from<N: ToPrimitive>(number: N) -> Option<Self> {
        number.to_f64().map(Self::constant)
    }
}

impl FromPrimitive for Symbol {
    fn from_i64(number: i64) -> Option<Self> {
        NumCast::from(number)
    }

    fn from_u64(number: u64) -> Option<Self> {
        NumCast::from(number)
    }

    fn from_f64(number: f64) -> Option<Self> {
        NumCast::from(number)
    }
}

impl Sum for Symbol {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::zero(), ops::Add::add)
    }
}

impl Product for Symbol {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::one(), ops::Mul::mul)
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.known().fmt(f)
    }
}
