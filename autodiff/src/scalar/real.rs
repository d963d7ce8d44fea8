//! The numbers that a scalar function is compiled for.

use crate::Dual;
use core::fmt::{Debug, Display};
use core::iter::{Product, Sum};
use num_traits::{Float, FloatConst, FromPrimitive, NumAssign};

pub(super) mod sealed {
    /// Only `keepdim` has a number of its own, which traces a function for the GPU.
    pub trait Sealed: Sized {
        /// Is told of the regions of a `scalar_fn!`.
        #[inline(always)]
        fn note_region(_: crate::scalar::Region<'_, Self>) {}
    }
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
    )*};
}
floats!(f32: libm::erff, f64: libm::erf);

#[doc(hidden)]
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
