//! Dual numbers and their arithmetic. Their `Float` methods are in `float`.

use core::cmp::Ordering;
use core::iter::{Product, Sum};
use core::{fmt, ops};
use num_traits::{Float, FromPrimitive, Num, NumCast, One, ToPrimitive, Zero};

/// A number with its derivative, for forward-mode differentiation of scalar code.
///
/// It implements [`Float`], so a generic function differentiates unchanged. Nest it for higher
/// derivatives. Comparisons look only at the value, so code takes the branches that it would for
/// plain floats. Converting to a primitive type drops the derivative.
///
/// ```
/// use keepdim_autodiff::{Dual, num_traits::Float};
///
/// fn cube<T: Float>(x: T) -> T {
///     x * x * x
/// }
///
/// assert_eq!(cube(Dual::variable(2.0)).derivative(), 12.0);
/// assert_eq!(cube(Dual::variable(Dual::variable(2.0))).derivative().derivative(), 12.0);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Dual<T> {
    value: T,
    /// `None` for a constant. That is not the same as 0, which an infinite slope would turn to NaN.
    derivative: Option<T>,
}

impl<T: Float> Dual<T> {
    /// A value that changes at the rate `derivative`.
    pub fn new(value: T, derivative: T) -> Self {
        Self { value, derivative: Some(derivative) }
    }

    /// The variable of differentiation: its derivative is 1. A constant is `Dual::from(value)`.
    pub fn variable(value: T) -> Self {
        Self::new(value, T::one())
    }

    /// The value.
    pub fn value(self) -> T {
        self.value
    }

    /// The derivative.
    pub fn derivative(self) -> T {
        self.derivative.unwrap_or_else(T::zero)
    }

    /// Whether it has no derivative at all, rather than one of 0.
    #[doc(hidden)]
    pub fn is_constant(self) -> bool {
        self.derivative.is_none()
    }

    /// The chain rule. `slope` gets the argument and the `result`.
    #[inline]
    pub(super) fn chain(self, result: T, slope: impl FnOnce(T, T) -> T) -> Self {
        Self { value: result, derivative: self.derivative.map(|d| d * slope(self.value, result)) }
    }

    /// The chain rule for two arguments: each closure carries one's derivative through.
    #[inline]
    pub(super) fn chain2(
        self,
        other: Self,
        value: T,
        left: impl FnOnce(T) -> T,
        right: impl FnOnce(T) -> T,
    ) -> Self {
        let derivative = match (self.derivative.map(left), other.derivative.map(right)) {
            (Some(a), Some(b)) => Some(a + b),
            (a, b) => a.or(b),
        };
        Self { value, derivative }
    }
}

impl<T> From<T> for Dual<T> {
    fn from(value: T) -> Self {
        Self { value, derivative: None }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $assign:ident $assign_method:ident, |$a:ident, $b:ident, $y:ident, $d:ident| $left:expr, $right:expr;)*) => {$(
        impl<T: Float> ops::$operator for Dual<T> {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.value, other.value);
                let $y = ops::$operator::$method($a, $b);
                self.chain2(other, $y, |$d| $left, |$d| $right)
            }
        }

        impl<T: Float> ops::$assign for Dual<T> {
            #[inline]
            fn $assign_method(&mut self, other: Self) {
                *self = ops::$operator::$method(*self, other);
            }
        }
    )*};
}
operators! {
    Add add AddAssign add_assign, |a, b, y, d| d, d;
    Sub sub SubAssign sub_assign, |a, b, y, d| d, -d;
    Mul mul MulAssign mul_assign, |a, b, y, d| d * b, a * d;
    Div div DivAssign div_assign, |a, b, y, d| d / b, -d * y / b;
    Rem rem RemAssign rem_assign, |a, b, y, d| d, -d * ((a - y) / b).round();
}

impl<T: Float> ops::Neg for Dual<T> {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self { value: -self.value, derivative: self.derivative.map(T::neg) }
    }
}

impl<T: PartialEq> PartialEq for Dual<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: PartialOrd> PartialOrd for Dual<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.value.partial_cmp(&other.value)
    }
}

impl<T: Float> Zero for Dual<T> {
    fn zero() -> Self {
        T::zero().into()
    }

    fn is_zero(&self) -> bool {
        self.value.is_zero()
    }
}

impl<T: Float> One for Dual<T> {
    fn one() -> Self {
        T::one().into()
    }
}

impl<T: Float> Num for Dual<T> {
    type FromStrRadixErr = T::FromStrRadixErr;

    fn from_str_radix(text: &str, radix: u32) -> Result<Self, Self::FromStrRadixErr> {
        T::from_str_radix(text, radix).map(Into::into)
    }
}

impl<T: Float> ToPrimitive for Dual<T> {
    fn to_i64(&self) -> Option<i64> {
        self.value.to_i64()
    }

    fn to_u64(&self) -> Option<u64> {
        self.value.to_u64()
    }

    fn to_f64(&self) -> Option<f64> {
        self.value.to_f64()
    }
}

impl<T: Float> NumCast for Dual<T> {
    fn from<N: ToPrimitive>(number: N) -> Option<Self> {
        <T as NumCast>::from(number).map(Into::into)
    }
}

impl<T: Float> FromPrimitive for Dual<T> {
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

impl<T: Float> Sum for Dual<T> {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::zero(), ops::Add::add)
    }
}

impl<T: Float> Product for Dual<T> {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::one(), ops::Mul::mul)
    }
}

/// Prints the value.
impl<T: fmt::Display> fmt::Display for Dual<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
