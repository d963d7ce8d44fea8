//! Operators whose int8 result is in their input's quantisation.
//!
//! The converter gives such an operator's output the same scale and zero point, and TensorFlow Lite Micro
//! assumes so. Where a file says otherwise, the next operator would misread the integers, so they are
//! requantised.

use super::{Lowered, Site, prepared};
use crate::ir::layer::{self, Function, Layer};
use crate::model::tflite::operation::Operation;
use crate::model::tflite::{Quantization, Result};
use keepdim_kernels::int8::Table;

/// Whether `operation` only moves, picks or averages the integers of its first input.
pub(super) fn keeps_integers(operation: &Operation) -> bool {
    use Operation::*;
    matches!(
        operation,
        Pool { .. }
            | Pad
            | Reshape { .. }
            | ExpandDims
            | Squeeze { .. }
            | Transpose
            | StridedSlice(_)
            | SpaceToDepth { .. }
            | DepthToSpace { .. }
    )
}

/// `lowered`, followed by a change to the output's quantisation if that changes any integer.
pub(super) fn after(lowered: Lowered, site: &Site<'_>) -> Result<Lowered> {
    // Weights may be moved about, and have a scale for each channel.
    let [from, to] = [&site.inputs[0], site.output].map(|operand| operand.optional_quantization());
    let (Ok(Some(from)), Ok(Some(to))) = (from, to) else { return Ok(lowered) };
    if prepared(Table::requantize(from, to))? == Table::from_fn(|x| x) {
        return Ok(lowered);
    }
    let (first, shape) = (lowered.function, *site.output.shape());
    let requantize = Layer::new(layer::Operation::Function(Function::Identity), &[from], to);
    let second = Lowered::layer(requantize, &[shape], shape)?.function;
    let function = Box::new(move |x: &[_]| {
        let kept = first(x);
        // The result keeps its own shape, which is checked against the file's afterwards.
        kept.shape().map_or(kept.clone(), |own| second(&[kept.reshape(shape)]).reshape(own))
    });
    Ok(Lowered { function, differs_from_micro: true, ..lowered })
}

impl Site<'_> {
    /// The quantisation of the first input, or else that of the output.
    pub(super) fn kept_quantization(&self) -> Result<Option<Quantization>> {
        Ok(self.inputs[0].optional_quantization()?.or(self.output.optional_quantization()?))
    }
}
