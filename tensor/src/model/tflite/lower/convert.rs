//! Operators that change the type of each element.

use super::{Entry, Lowered, Site, entry};
use crate::ir::layer::{Function, Operation};
use crate::model::tflite::Result;
use crate::model::tflite::operand::Known;
use crate::{DType, Tensor};

pub(super) const OPERATORS: &[Entry] = &[
    entry("QUANTIZE", (89, 0), 1..=1, quantize),
    entry("DEQUANTIZE", (38, 0), 1..=1, dequantize),
    // Its options repeat the two types.
    entry("CAST", (37, 2), 1..=1, cast).or_empty(),
];

fn is_scalable(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8 | DType::I16 | DType::I32)
}

fn quantize(site: &Site<'_>) -> Result<Lowered> {
    match (site.inputs[0].dtype(), is_scalable(site.output.dtype())) {
        (DType::F32, true) => site.each(Operation::Quantize),
        (from, true) if is_scalable(from) => site.each(Operation::Function(Function::Identity)),
        _ => site.refuse_types(),
    }
}

fn dequantize(site: &Site<'_>) -> Result<Lowered> {
    match (&site.inputs[0].known, site.inputs[0].dtype(), site.output.dtype()) {
        // Weights in float16 or int8 were widened as they were read.
        (Known::Constant(_), DType::F32, DType::F32) => Ok(Lowered::unary(Tensor::clone)),
        (_, from, DType::F32) if is_scalable(from) => site.each(Operation::Dequantize),
        _ => site.refuse_types(),
    }
}

/// It ignores scales. Integers wrap, and floats round toward zero.
fn cast(site: &Site<'_>) -> Result<Lowered> {
    let (from, to) = (site.inputs[0].source, site.output.dtype());
    let is_widening = to.is_float() || to == DType::I64;
    if from.is("UINT64") && to.is_float() {
        return site.refuse_types();
    }
    Ok(if from.is("UINT32") && is_widening {
        Lowered::unary(move |x| unsigned_values(x).cast(to))
    } else if site.output.source.is("UINT32") && site.inputs[0].dtype().is_float() {
        Lowered::unary(move |x| x.cast(DType::I64).cast(to))
    } else {
        Lowered::unary(move |x| x.cast(to))
    })
}

/// The `u32` whose bits each `i32` holds, as an `i64`.
pub(in super::super) fn unsigned_values(bits: &Tensor) -> Tensor {
    bits.cast(DType::I64) + bits.lt(0).cast(DType::I64) * (1_i64 << 32)
}
