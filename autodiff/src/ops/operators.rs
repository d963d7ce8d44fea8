//! Rust's operators on arrays, references to arrays, and scalars.
//!
//! The right side is one blanket impl, and only `f64` and `i64` stand on the left. With an impl for
//! each number type, `(x + 1e-5).sqrt()` would not infer.

use super::prelude::*;
use crate::array::Given;
use core::ops;

macro_rules! operators {
    ($($operator:ident $method:ident, $assign:ident $assign_method:ident, $name:literal $primitive:ident $takes:ident $(, $scalar:ty)*;)*) => {$(
        impl<B: Backend, R: Operand<B>> ops::$operator<R> for Array<B> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                // This part is the same for every type of operand.
                #[track_caller]
                fn run<B: Backend>(array: Array<B>, other: Given<B>) -> Array<B> {
                    array.binary(Caller::of($name), &p::$primitive, other, Takes::$takes)
                }
                run(self, other.into())
            }
        }

        impl<B: Backend, R: Operand<B>> ops::$operator<R> for &Array<B> {
            type Output = Array<B>;

            #[track_caller]
            fn $method(self, other: R) -> Array<B> {
                self.clone().$method(other)
            }
        }

        /// Writes over the array if nothing else holds it. Clones of the old array keep their elements.
        impl<B: Backend, R: Operand<B>> ops::$assign<R> for Array<B> {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                self.assign(Caller::of($name), &p::$primitive, other.into(), Takes::$takes);
            }
        }

        $(
            impl<B: Backend> ops::$operator<Array<B>> for $scalar {
                type Output = Array<B>;

                #[track_caller]
                fn $method(self, other: Array<B>) -> Array<B> {
                    other.op($name, |ty| Ok(other.device().constant(ty, self.into()))).$method(other)
                }
            }

            impl<B: Backend> ops::$operator<&Array<B>> for $scalar {
                type Output = Array<B>;

                #[track_caller]
                fn $method(self, other: &Array<B>) -> Array<B> {
                    self.$method(other.clone())
                }
            }
        )*
    )*};
}

operators! {
    Add add, AddAssign add_assign, "add" Add Numbers, f64, i64;
    Sub sub, SubAssign sub_assign, "sub" Sub Numbers, f64, i64;
    Mul mul, MulAssign mul_assign, "mul" Mul Numbers, f64, i64;
    Div div, DivAssign div_assign, "div" Div Numbers, f64, i64;
}

impl<B: Backend> ops::Neg for &Array<B> {
    type Output = Array<B>;

    #[track_caller]
    fn neg(self) -> Array<B> {
        self.negative()
    }
}

impl<B: Backend> ops::Neg for Array<B> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.negative()
    }
}
