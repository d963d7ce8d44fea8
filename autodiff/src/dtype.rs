//! Element types, as run-time tags and as Rust types.

use crate::typed::with_element;
use crate::{Constant, ErrorKind};
use core::fmt;
use keepdim_shape::Shape;

/// The type of an array's elements. No operation changes it, except [`cast`](crate::Array::cast).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// Errors are made of whole words, which takes much less code to move on a microcontroller.
#[repr(u32)]
pub enum DType {
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// `i32`.
    I32,
    /// `i64`, which is also the type of indices.
    I64,
    /// `i8`.
    I8,
    /// `u8`.
    U8,
    /// `bool`, stored as a byte that is 0 or 1.
    Bool,
    /// `i16`, for audio and for quantised models. Files load it as `I32`.
    I16,
}

impl DType {
    /// Every dtype.
    pub const ALL: &[Self] =
        &[Self::F32, Self::F64, Self::I32, Self::I64, Self::I8, Self::U8, Self::Bool, Self::I16];

    /// The bytes in one element.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub const fn bytes(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// The name of the Rust type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::I16 => "i16",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::Bool => "bool",
        }
    }

    /// Whether arrays of it can have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether it is a signed or unsigned integer.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    pub(crate) const fn is_among(self, dtypes: &[Self]) -> bool {
        match dtypes {
            [] => false,
            [first, rest @ ..] => *first as u8 == self as u8 || self.is_among(rest),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The dtypes that an operation takes.
#[derive(Clone, Copy)]
pub(crate) enum Takes {
    Any,
    Numbers,
    Floats,
    Bools,
}

impl Takes {
    pub fn check(self, found: DType) -> Result<(), ErrorKind> {
        let expected = match self {
            Self::Numbers if found == DType::Bool => "numbers",
            Self::Floats if !found.is_float() => "floats",

            Self::Bools if found != DType::Bool => "bool",
            _ => return Ok(()),
        };
        Err(ErrorKind::DType { expected, found })
    }
}

/// All that is known of an array before its values: a dtype and a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
}

impl Type {
    /// Pairs the two.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub const fn new(dtype: DType, shape: Shape) -> Self {
        Self { dtype, shape }
    }

    /// The dtype.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub const fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub const fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The bytes that a dense array of this type takes, or `usize::MAX` if that overflows.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn bytes(&self) -> usize {
        self.shape.count().saturating_mul(self.dtype.bytes())
    }

    pub(crate) fn with_shape(&self, shape: &Shape) -> Self {
        Self { dtype: self.dtype, shape: *shape }
    }

    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn require_dtype(&self, right: DType) -> Result<(), ErrorKind> {
        if self.dtype == right {
            Ok(())
        } else {
            Err(ErrorKind::DTypes { left: self.dtype, right })
        }
    }

    pub(crate) fn require(&self, expected: &Self) -> Result<(), ErrorKind> {
        self.require_dtype(expected.dtype)?;
        if self.shape == expected.shape {
            return Ok(());
        }
        Err(ErrorKind::Shapes { expected: expected.shape().into(), found: self.shape().into() })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}

/// A number with no dtype of its own. It takes that of the array that it meets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Scalar {
    /// A float. An integer array takes it only if it is whole.
    Float(f64),
    /// An integer. An integer array takes it only if it is in range.
    Integer(i64),
    /// 0 or 1.
    Bool(bool),
}

impl Scalar {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Integer(value) => value as f64,
            Self::Bool(value) => u8::from(value).into(),
        }
    }

    fn to_f32(self) -> f32 {
        match self {
            Self::Float(value) => value as f32,
            Self::Integer(value) => value as f32,
            Self::Bool(value) => u8::from(value).into(),
        }
    }

    pub(crate) fn to_i64(self) -> Option<i64> {
        match self {
            Self::Float(value) => {
                let whole = value as i64;
                (whole as f64 == value && whole != i64::MAX).then_some(whole)
            }
            Self::Integer(value) => Some(value),
            Self::Bool(value) => Some(value.into()),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(value) => fmt::Debug::fmt(value, f),
            Self::Integer(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
        }
    }
}

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        i64::try_from(value).map_or(Self::Float(value as f64), Self::Integer)
    }
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

/// A Rust type that has a [`DType`].
pub trait Element: Constant + Default + Into<Scalar> + sealed::Sealed {
    /// Its tag.
    const DTYPE: DType;

    /// `scalar` in this type. A float takes the nearest value, and the others only an exact one.
    fn from_scalar(scalar: Scalar) -> Option<Self>;
}

macro_rules! elements {
    ($($element:ty: $tag:ident, $variant:ident, |$scalar:ident| $convert:expr;)*) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$tag;

            fn from_scalar($scalar: Scalar) -> Option<Self> {
                $convert
            }
        }
        impl From<$element> for Scalar {
            fn from(value: $element) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
elements! {
    f32: F32, Float, |scalar| Some(scalar.to_f32());
    f64: F64, Float, |scalar| Some(scalar.to_f64());
    i32: I32, Integer, |scalar| scalar.to_i64()?.try_into().ok();
    i64: I64, Integer, |scalar| scalar.to_i64();
    i16: I16, Integer, |scalar| scalar.to_i64()?.try_into().ok();
    i8: I8, Integer, |scalar| scalar.to_i64()?.try_into().ok();
    u8: U8, Integer, |scalar| scalar.to_i64()?.try_into().ok();
    bool: Bool, Bool, |scalar| scalar.to_i64().filter(|n| matches!(n, 0 | 1)).map(|n| n == 1);
}
