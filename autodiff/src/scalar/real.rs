//! The numbers that a scalar function is compiled for.

use crate::Dual;
use core::fmt::{Debug, Display};
use core::iter::{Product, Sum};
use num_traits::{Float, FloatConst, FromPrimitive, NumAssign};

mod sealed {
    pub trait Sealed {}
}

/// `f32`, `f64`, or a [`Dual`] of one: a [`Float`] with the other bounds that numeric code asks for.
pub trait Real:
    Float
    + FloatConst
    + FromPrimitive
    + NumAssign
    + Sum
    + Product
    + Default
    + Debug
    + Display
    + Send
    + Sync
    + 'static
    + sealed::Sealed
{
    /// The nearest value, with no derivative.
    fn constant(value: f64) -> Self;

    /// The error function.
    #[must_use]
    fn erf(self) -> Self;
}

macro_rules! floats {
    ($($float:ty: $erf:path),*) => {$(
        impl sealed::Sealed for $float {}

        impl Real for $float {
            #[inline]
            fn constant(value: f64) -> Self {
                value as Self
            }

            fn erf(self) -> Self {
                $erf(self)
            }
        }

        impl<T: Real> Lift<T> for $float {
            type Output = T;

            #[inline]
            fn lift(self) -> T {
                T::constant(self.into())
            }
        }

        impl Capture for $float {
            fn capture(&self) -> f64 {
                (*self).into()
            }
        }
    )*};
}
floats!(f32: libm::erff, f64: libm::erf);

impl<T: Real> sealed::Sealed for Dual<T> {}

impl<T: Real> Real for Dual<T> {
    #[inline]
    fn constant(value: f64) -> Self {
        T::constant(value).into()
    }

    fn erf(self) -> Self {
        self.chain(self.value().erf(), |x, _| T::FRAC_2_SQRT_PI() * (-x * x).exp())
    }
}

/// Turns the floats in a constant into `T`, and leaves the rest. `scalar_fn!` uses it.
pub trait Lift<T> {
    /// The constant's type once its floats are `T`.
    type Output;

    /// Converts it.
    fn lift(self) -> Self::Output;
}

macro_rules! unchanged {
    ($($other:ty),*) => {$(
        impl<T> Lift<T> for $other {
            type Output = Self;

            #[inline]
            fn lift(self) -> Self {
                self
            }
        }
    )*};
}
unchanged!(bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl<T, L: Lift<T>, const N: usize> Lift<T> for [L; N] {
    type Output = [L::Output; N];

    #[inline]
    fn lift(self) -> Self::Output {
        self.map(L::lift)
    }
}

/// A variable that `scalar_fn!` can capture without being told its type.
#[diagnostic::on_unimplemented(
    message = "`scalar_fn!` captures only floats by itself, and this is `{Self}`",
    note = "declare it in front of the closure, as in `scalar_fn!([steps: usize] |x| ...)`"
)]
pub trait Capture {
    /// Its value.
    fn capture(&self) -> f64;
}

impl<C: Capture> Capture for &C {
    fn capture(&self) -> f64 {
        C::capture(self)
    }
}
