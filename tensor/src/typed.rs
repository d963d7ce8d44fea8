//! From a dtype to its Rust type.

/// Evaluates `$body` with `$T` as the type of `$dtype`, or `u8` for `bool`.
macro_rules! numbers {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::typed::among!($dtype, $T, $body; F32 f32, F64 f64, I32 i32, I64 i64, I8 i8, U8 | Bool u8)
    };
}

/// As `numbers`, for a dtype that is known to be a float.
macro_rules! floats {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::typed::among!($dtype, $T, $body; F32 f32, F64 f64)
    };
}

/// As `numbers`, with some type of the same size, for code that only moves elements.
macro_rules! movable {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::typed::among!($dtype, $T, $body; F32 | I32 i32, F64 | I64 i64, I8 | U8 | Bool u8)
    };
}

macro_rules! among {
    ($dtype:expr, $T:ident, $body:expr; $($($tag:ident)|+ $element:ident),*) => {
        match $dtype {
            $($($crate::DType::$tag)|+ => {
                type $T = $element;
                $body
            })*
            other => unreachable!("{other} is not among the dtypes that reach here"),
        }
    };
}

pub(crate) use {among, floats, movable, numbers};
