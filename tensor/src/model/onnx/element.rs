//! ONNX's element types.

use crate::DType;

/// `TensorProto.DataType`, in the order of its values.
const NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 \
    complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 \
    float8e8m0 uint2 int2 float6e2m3 float6e3m2";

pub(super) fn name(code: i64) -> Option<&'static str> {
    NAMES.split(' ').nth(code.try_into().ok()?)
}

/// The dtype that holds the type of this `code`, or else what is unsupported. Half-precision floats are widened.
pub(super) fn dtype(code: i64) -> Result<DType, String> {
    match name(code) {
        Some("float" | "float16" | "bfloat16") => Ok(DType::F32),
        Some("double") => Ok(DType::F64),
        Some("uint8") => Ok(DType::U8),
        Some("int8") => Ok(DType::I8),
        Some("int16") => Ok(DType::I16),
        Some("int32") => Ok(DType::I32),
        Some("int64") => Ok(DType::I64),
        Some("bool") => Ok(DType::Bool),
        Some(other) => Err(format!("the type {other}")),
        None => Err(format!("the type with the number {code}")),
    }
}
