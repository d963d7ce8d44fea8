//! Recognises real values that are quantised and then dequantised, as they are throughout a quantised ONNX model.

use crate::ir::layer::{Encoding, Operation};
use crate::ir::{Id, Kind, Recovered};
use crate::passes::{Builder, Editor};
use crate::{DType, Type};
use keepdim_kernels::quantized::Scaling;

/// The most operations that may move the integers about on the way.
const MOST_MOVES: usize = 32;

pub(super) fn rounding(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id);
    let Kind::Layer(layer) = &value.kind else { return None };
    matches!(layer.operation, Operation::Dequantize).then_some(())?;
    real_values(graph, value.inputs[0], layer.inputs[0], MOST_MOVES)
}

/// What the integers of `id` stand for in `encoding`, if they were quantised to that.
fn real_values(graph: &mut Editor<'_>, id: Id, encoding: Encoding, depth: usize) -> Option<Id> {
    let (value, depth) = (graph.get(&id).clone(), depth.checked_sub(1)?);
    let (input, ty) = (*value.inputs.first()?, Type::new(DType::F32, *value.shape()));
    let (kind, input) = match &value.kind {
        Kind::Layer(layer) if matches!(layer.operation, Operation::Quantize) => {
            (layer.output == encoding).then_some(())?;
            (Kind::Recovered(Recovered::Rounding(signed(encoding)?)), input)
        }
        Kind::Op(op) if op.is_view() => (value.kind, real_values(graph, input, encoding, depth)?),
        Kind::MaxPool { .. } => (value.kind, real_values(graph, input, encoding, depth)?),
        _ => return None,
    };
    Some(graph.add(kind, vec![input], ty))
}

/// The encoding that quantised layers take for the same real values, if there is one.
fn signed(encoding: Encoding) -> Option<Encoding> {
    match encoding.dtype {
        DType::U8 => {
            let scaling = Scaling::new(encoding.scale(), encoding.zero_point() - 128);
            Some(Encoding { dtype: DType::I8, scaling })
        }
        DType::I8 => Some(encoding),
        _ => Some(encoding).filter(|it| it.dtype == DType::I16 && it.zero_point() == 0),
    }
}
