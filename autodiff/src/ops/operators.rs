//! Rust's operators on arrays, references to arrays, and scalars.
//!
//! The right side is one blanket impl, and only `f64` and `i64` stand on the left. With an impl for
//! each number type, `(x + 1e-5).sqrt()` would not infer.

use super::prelude::*;
use crate::Device;
use crate::array::Given;
use core::borrow::Borrow;
use core::{iter, ops};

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

/// Operators that stand for a method.
macro_rules! methods {
    ($($operator:ident $name:ident, $assign:ident $assign_name:ident: $method:ident;)*) => {$(
        methods!(@on Array<B>, $operator $name $method);
        methods!(@on &Array<B>, $operator $name $method);

        impl<B: Backend, R: Operand<B>> ops::$assign<R> for Array<B> {
            #[track_caller]
            fn $assign_name(&mut self, other: R) {
                *self = self.$method(other);
            }
        }
    )*};
    (@on $left:ty, $operator:ident $name:ident $method:ident) => {
        #[doc = concat!("[`Array::", stringify!($method), "`].")]
        impl<B: Backend, R: Operand<B>> ops::$operator<R> for $left {
            type Output = Array<B>;

            #[track_caller]
            fn $name(self, other: R) -> Array<B> {
                self.$method(other)
            }
        }
    };
}

methods! {
    Rem rem, RemAssign rem_assign: remainder;
    BitAnd bitand, BitAndAssign bitand_assign: logical_and;
    BitOr bitor, BitOrAssign bitor_assign: logical_or;
    BitXor bitxor, BitXorAssign bitxor_assign: logical_xor;
}

macro_rules! prefixes {
    ($($operator:ident $name:ident for $operand:ty => $output:ty: $method:ident;)*) => {$(
        impl<B: Backend> ops::$operator for $operand {
            type Output = Array<B>;

            #[track_caller]
            fn $name(self) -> $output {
                self.$method()
            }
        }
    )*};
}

prefixes! {
    Neg neg for &Array<B> => Array<B>: negative;
    Neg neg for Array<B> => Self: negative;
    Not not for &Array<B> => Array<B>: logical_not;
    Not not for Array<B> => Self: logical_not;
}

macro_rules! folds {
    ($($fold:ident $name:ident: $operator:tt;)*) => {$(
        /// The arrays broadcast. With none there is no dtype, and so the result is a failed array.
        impl<B: Backend<Device: Default>, T: Borrow<Self>> iter::$fold<T> for Array<B> {
            fn $name<I: Iterator<Item = T>>(mut arrays: I) -> Self {
                let Some(first) = arrays.next().map(|first| first.borrow().clone()) else {
                    let error = ErrorKind::argument(concat!("`Iterator::", stringify!($name), "` was given no arrays"));
                    return Device::default().fail(error.into());
                };
                arrays.fold(first, |all, next| all $operator next.borrow())
            }
        }
    )*};
}

folds! {
    Sum sum: +;
    Product product: *;
}
