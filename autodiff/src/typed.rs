//! Macros that turn a dtype, which is known at run time, into a Rust type `T`. `keepdim` uses them too.
//!
//! Each has two forms. `floats!(B, dtype, T => body)` compiles `body` only for the dtypes of the back
//! end `B`, and gives an error for any other. `floats!(dtype, T => body)` is for a dtype that has been
//! checked already, and its `body` may have any type.

use crate::{DType, ErrorKind};

#[cold]
#[inline(never)]
pub fn unsupported(dtype: DType) -> ErrorKind {
    ErrorKind::Unsupported { what: dtype.name() }
}

/// Either form, followed by a list of dtypes and their Rust types.
#[doc(hidden)]
#[macro_export]
macro_rules! __typed {
    ($dtype:expr, $T:ident => $body:expr; $($tag:ident $element:ty),*) => {
        match $dtype {
            $($crate::DType::$tag => {
                type $T = $element;
                $body
            })*
            #[allow(unreachable_patterns)]
            _ => panic!("the dtype has been checked"),
        }
    };
    ($B:ty, $dtype:expr, $T:ident => $body:expr; $($tag:ident $element:ty),*) => {
        match $dtype {
            $($crate::DType::$tag if const { $crate::DType::$tag.is_among(<$B as $crate::Backend>::DTYPES) } => {
                type $T = $element;
                $body
            })*
            other => Err($crate::typed::unsupported(other).into()),
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __floats {
    ($($call:tt)*) => { $crate::__typed!($($call)*; F32 f32, F64 f64) };
}

/// Floats and integers.
macro_rules! numbers {
    ($($call:tt)*) => { $crate::__typed!($($call)*; F32 f32, F64 f64, I32 i32, I64 i64, I16 i16, I8 i8, U8 u8) };
}

/// Numbers, and `bool` as the bytes 0 and 1.
#[doc(hidden)]
#[macro_export]
macro_rules! __ordered {
    ($($call:tt)*) => { $crate::__typed!($($call)*; F32 f32, F64 f64, I32 i32, I64 i64, I16 i16, I8 i8, U8 u8, Bool u8) };
}

/// Any dtype, as some type of its size, for kernels that only move elements.
#[doc(hidden)]
#[macro_export]
macro_rules! __movable {
    ($($call:tt)*) => { $crate::__typed!($($call)*; F32 f32, F64 i64, I32 i32, I64 i64, I16 i16, I8 u8, U8 u8, Bool u8) };
}

/// Any dtype, as the type that users read and write.
macro_rules! with_element {
    ($($call:tt)*) => { $crate::__typed!($($call)*; F32 f32, F64 f64, I32 i32, I64 i64, I16 i16, I8 i8, U8 u8, Bool bool) };
}

pub use {__floats as floats, __movable as movable, __ordered as ordered};
pub(crate) use {numbers, with_element};
