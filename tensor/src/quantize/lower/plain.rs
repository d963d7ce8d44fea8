//! Booleans, and integers that stand for themselves: masks, counts, token numbers and pixels. TensorFlow Lite Micro has
//! few operators on these, so the others are computed in floats, which hold every integer up to 2^24.

use super::tensors::{FLOAT, Handle, Writer};
use crate::ir::layer::Encoding;
use crate::model::tflite::write::Fields;
use crate::{DType, Tensor};
use keepdim_kernels::quantized::Scaling;
use keepdim_shape::Shape;
use std::ops::Range;

const COMPARISONS: [&str; 4] = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL"];

/// The inputs of the operator of this `name` that hold its elements, and not sizes, positions or a condition.
pub(super) fn operands(name: &str, count: usize) -> Range<usize> {
    match name {
        "SELECT_V2" | "TRANSPOSE_CONV" => 1..3,
        "ADD" | "SUB" | "MUL" | "DIV" | "FLOOR_MOD" | "MAXIMUM" | "MINIMUM" | "CONCATENATION" => {
            0..count
        }
        _ if COMPARISONS.contains(&name) => 0..count,
        _ => 0..1,
    }
}

/// Whether TensorFlow Lite Micro lacks the operator of this `name` for `dtype`. The quantised layers use none that it lacks.
pub(super) fn is_lacking(name: &str, dtype: DType) -> bool {
    match (name, dtype) {
        (_, DType::F32) => false,
        ("RESHAPE" | "BROADCAST_TO" | "CAST" | "QUANTIZE" | "DEQUANTIZE" | "READ_VARIABLE", _) => {
            false
        }
        (_, DType::U8) => true,
        ("SLICE" | "STRIDED_SLICE" | "CONCATENATION" | "LOGICAL_AND" | "LOGICAL_OR", _) => false,
        ("ADD" | "SUB" | "MUL" | "MAXIMUM" | "MINIMUM", _) => dtype == DType::Bool,
        ("EQUAL" | "NOT_EQUAL", _) => !matches!(dtype, DType::Bool | DType::I32),
        ("LESS" | "LESS_EQUAL" | "DIV", _) => dtype != DType::I32,
        ("FLOOR_MOD" | "NEG" | "ABS" | "SQUARE" | "CUMSUM", _) => true,
        ("GATHER" | "REDUCE_MAX" | "REDUCE_MIN" | "ARG_MAX" | "ARG_MIN", _) => dtype != DType::I8,
        _ => matches!(dtype, DType::Bool | DType::I32),
    }
}

impl Writer {
    /// As [`call`](Self::call), for an operator that [is lacking](is_lacking).
    pub(super) fn call_in_floats(
        &mut self,
        name: &'static str,
        inputs: &[Handle],
        options: Fields,
        encoding: Encoding,
        shape: Shape,
    ) -> Handle {
        let mut inputs = inputs.to_vec();
        for k in operands(name, inputs.len()) {
            inputs[k] = self.cast(inputs[k], DType::F32);
        }
        if COMPARISONS.contains(&name) || name.starts_with("ARG_") {
            return self.call(name, &inputs, options, encoding, shape);
        }
        let result = self.call(name, &inputs, options, FLOAT, shape);
        let may_overflow =
            matches!(name, "ADD" | "SUB" | "MUL" | "NEG" | "SQUARE" | "SUM" | "CUMSUM");
        let result = if may_overflow { self.wrapped(result, encoding.dtype) } else { result };
        self.cast(result, encoding.dtype)
    }

    /// Whole `floats` that are on their way to `dtype`, modulo 256 if that is `u8`.
    fn wrapped(&mut self, floats: Handle, dtype: DType) -> Handle {
        if dtype != DType::U8 {
            return floats;
        }
        let modulus = self.constant(&Tensor::new(256.0_f32), FLOAT).expect("a number can be read");
        self.moving("FLOOR_MOD", &[floats, modulus], Vec::new(), self.shape(floats))
    }

    /// TensorFlow Lite Micro cannot cast `u8`, which images often are. It can dequantise that, and requantise `i8` to it.
    pub(super) fn cast(&mut self, x: Handle, dtype: DType) -> Handle {
        match (self.encoding(x).dtype, dtype) {
            (from, to) if from == to => x,
            (DType::U8, _) => {
                let floats = self.convert(x, FLOAT);
                self.cast(floats, dtype)
            }
            (from, DType::U8) => {
                let floats = self.cast(x, DType::F32);
                let whole = if from.is_float() {
                    self.unary("FLOOR", floats)
                } else {
                    self.wrapped(floats, dtype)
                };
                let signed = self.convert(
                    whole,
                    Encoding { dtype: DType::I8, scaling: Scaling::new(1.0, -128) },
                );
                self.convert(signed, Encoding::plain(dtype))
            }
            _ => self.call("CAST", &[x], Vec::new(), Encoding::plain(dtype), self.shape(x)),
        }
    }
}
