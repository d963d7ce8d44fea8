//! The element types that files hold, and their bytes to and from tensors.

use super::{ErrorKind, Result};
use crate::shape::Shape;
use crate::{DType, Element, Tensor};
use half::{bf16, f16};
use safetensors::Dtype;
use std::io::Write;

/// How a file stores an element. There are more of these than there are dtypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Encoding {
    pub name: &'static str,
    pub safetensors: Dtype,
    /// NumPy's code, without the byte order.
    pub numpy: Option<&'static str>,
    /// The narrowest dtype that holds its values.
    pub dtype: DType,
}

const ALL: [Encoding; 13] = {
    const fn row(
        name: &'static str,
        safetensors: Dtype,
        numpy: Option<&'static str>,
        dtype: DType,
    ) -> Encoding {
        Encoding { name, safetensors, numpy, dtype }
    }
    [
        row("bool", Dtype::BOOL, Some("b1"), DType::Bool),
        row("u8", Dtype::U8, Some("u1"), DType::U8),
        row("i8", Dtype::I8, Some("i1"), DType::I8),
        row("u16", Dtype::U16, Some("u2"), DType::I32),
        row("i16", Dtype::I16, Some("i2"), DType::I32),
        row("u32", Dtype::U32, Some("u4"), DType::I64),
        row("i32", Dtype::I32, Some("i4"), DType::I32),
        row("u64", Dtype::U64, Some("u8"), DType::I64),
        row("i64", Dtype::I64, Some("i8"), DType::I64),
        row("f16", Dtype::F16, Some("f2"), DType::F32),
        row("bf16", Dtype::BF16, None, DType::F32),
        row("f32", Dtype::F32, Some("f4"), DType::F32),
        row("f64", Dtype::F64, Some("f8"), DType::F64),
    ]
};

impl Encoding {
    pub fn find(test: impl FnMut(&Self) -> bool) -> Option<Self> {
        ALL.into_iter().find(test)
    }

    /// The one in which tensors of `dtype` are saved.
    pub fn of(dtype: DType) -> Result<Self> {
        Self::find(|encoding| encoding.name == dtype.name()).ok_or_else(|| unwritable(dtype))
    }

    /// The bytes in one element.
    pub fn size(self) -> usize {
        self.safetensors.bitsize() / 8
    }

    /// The bytes in an array of `shape`, or `u64::MAX` if that overflows.
    pub fn bytes(self, shape: &Shape) -> u64 {
        (shape.count() as u64).saturating_mul(self.size() as u64)
    }

    /// The tensor whose elements `bytes` holds, little-endian and in row-major order.
    pub fn decode(self, bytes: &[u8], shape: &Shape) -> Result<Tensor> {
        match self.safetensors {
            Dtype::BOOL => decode(bytes, shape, |[byte]| byte != 0),
            Dtype::U8 => decode(bytes, shape, u8::from_le_bytes),
            Dtype::I8 => decode(bytes, shape, i8::from_le_bytes),
            Dtype::U16 => decode(bytes, shape, |bytes| i32::from(u16::from_le_bytes(bytes))),
            Dtype::I16 => decode(bytes, shape, |bytes| i32::from(i16::from_le_bytes(bytes))),
            Dtype::U32 => decode(bytes, shape, |bytes| i64::from(u32::from_le_bytes(bytes))),
            Dtype::I32 => decode(bytes, shape, i32::from_le_bytes),
            Dtype::U64 => {
                check_signed(bytes).and_then(|()| decode(bytes, shape, i64::from_le_bytes))
            }
            Dtype::I64 => decode(bytes, shape, i64::from_le_bytes),
            Dtype::F16 => decode(bytes, shape, |bytes| f16::from_le_bytes(bytes).to_f32()),
            Dtype::BF16 => decode(bytes, shape, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::F32 => decode(bytes, shape, f32::from_le_bytes),
            Dtype::F64 => decode(bytes, shape, f64::from_le_bytes),
            other => Err(ErrorKind::Unsupported.because(format_args!("no dtype holds {other}"))),
        }
    }
}

fn decode<T: Element, const N: usize>(
    bytes: &[u8],
    shape: &Shape,
    element: impl Fn([u8; N]) -> T,
) -> Result<Tensor> {
    let (elements, _) = bytes.as_chunks();
    Ok(Tensor::from_fn(shape, |k| element(elements[k])).check()?)
}

/// Checks that each `u64` in `bytes` fits `i64`.
fn check_signed(bytes: &[u8]) -> Result<()> {
    let values = bytes.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
    match values.enumerate().find(|&(_, value)| i64::try_from(value).is_err()) {
        None => Ok(()),
        Some((position, value)) => Err(ErrorKind::Unsupported.because(format_args!(
            "element {position} is the u64 {value}, which does not fit i64, the widest integer dtype"
        ))),
    }
}

/// Writes the elements of `tensor`, little-endian and in row-major order.
pub(super) fn encode(tensor: &Tensor, out: &mut dyn Write) -> Result<()> {
    match tensor.dtype()? {
        DType::Bool => encode_as(tensor, out, |value: bool| [u8::from(value)]),
        DType::U8 => encode_as(tensor, out, u8::to_le_bytes),
        DType::I8 => encode_as(tensor, out, i8::to_le_bytes),
        DType::I16 => encode_as(tensor, out, i16::to_le_bytes),
        DType::I32 => encode_as(tensor, out, i32::to_le_bytes),
        DType::I64 => encode_as(tensor, out, i64::to_le_bytes),
        DType::F32 => encode_as(tensor, out, f32::to_le_bytes),
        DType::F64 => encode_as(tensor, out, f64::to_le_bytes),
        other => Err(unwritable(other)),
    }
}

fn encode_as<T: Element, const N: usize>(
    tensor: &Tensor,
    out: &mut dyn Write,
    bytes: impl Fn(T) -> [u8; N],
) -> Result<()> {
    for values in tensor.to_vec::<T>()?.chunks(1 << 14) {
        let chunk: Vec<_> = values.iter().map(|&value| bytes(value)).collect();
        out.write_all(chunk.as_flattened())?;
    }
    Ok(())
}

fn unwritable(dtype: DType) -> super::Error {
    ErrorKind::Unsupported.because(format_args!("no file format holds {dtype}"))
}
