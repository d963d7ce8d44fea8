//! The conversions that `scalar_fn!` expands to.

use crate::Real;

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

/// `as f64` in `scalar_fn!`. A real number keeps its derivative.
pub trait AsReal<T> {
    /// Converts it.
    fn convert(self) -> T;
}

impl<T: Real> AsReal<T> for T {
    fn convert(self) -> T {
        self
    }
}

/// The operand of a cast to an integer in `scalar_fn!`, as something that `as` takes.
pub trait AsPlain {
    /// A primitive type.
    type Output;

    /// Converts it.
    fn convert(self) -> Self::Output;
}

impl<T: Real> AsPlain for T {
    type Output = f64;

    fn convert(self) -> f64 {
        self.to_f64().unwrap_or(f64::NAN)
    }
}

macro_rules! casts {
    ($($other:ty),*) => {$(
        impl<T: Real> AsReal<T> for $other {
            fn convert(self) -> T {
                T::constant(self as i128 as f64)
            }
        }

        impl AsPlain for $other {
            type Output = Self;

            fn convert(self) -> Self {
                self
            }
        }
    )*};
}
casts!(bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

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

macro_rules! floats {
    ($($float:ty),*) => {$(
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
floats!(f32, f64);
