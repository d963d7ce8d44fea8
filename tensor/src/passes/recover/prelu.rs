//! Recognises a leaky ReLU that has a slope for each channel. One with a single slope is a [function](super::functions).

use super::layers::unstretched;
use super::layout::MOST_AXES;
use crate::DType;
use crate::ir::{Id, Kind, Recovered};
use crate::passes::{Builder, Editor};
use keepdim_autodiff::backend::Op;

/// It is a choice between `x` and `x * slopes` by the sign of `x`, or it is `relu(x) + min(x, 0) * slopes`.
pub(super) fn prelu(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id).clone();
    let is_zero = |id: Id| graph.get(&id).uniform() == Some(0.0);
    let (x, scaled, product) = match (value.op()?, &value.inputs[..]) {
        (Op::Select { .. }, &[condition, when_true, when_false]) => {
            graph
                .input_of(&condition, |op| matches!(op, Op::Less { .. } | Op::LessEqual { .. }))?;
            match graph.get(&condition).inputs[..] {
                [x, zero] if is_zero(zero) && x == when_false => (x, x, when_true),
                [zero, x] if is_zero(zero) && x == when_true => (x, x, when_false),
                _ => return None,
            }
        }
        (Op::Add { .. }, &[positive, product]) => {
            let x = *graph.input_of(&positive, |op| matches!(op, Op::Relu { .. }))?;
            let is_negative_part = |part: &&Id| {
                graph.input_of(part, |op| matches!(op, Op::Minimum { .. })) == Some(&x)
                    && is_zero(graph.get(part).inputs[1])
            };
            (x, *graph.get(&product).inputs.iter().find(is_negative_part)?, product)
        }
        _ => return None,
    };
    graph.input_of(&product, |op| matches!(op, Op::Mul { .. }))?;
    let factors = &graph.get(&product).inputs;
    let slopes = factors[1 - factors.iter().position(|&factor| factor == scaled)?];
    let has_slopes =
        matches!(&graph.get(&slopes).kind, Kind::Constant(it) if it.uniform().is_none());
    let long_axes = value.shape().iter().filter(|&&size| size > 1).count();
    (has_slopes && value.ty.dtype() == DType::F32 && long_axes <= MOST_AXES).then_some(())?;
    let slopes = unstretched(graph, slopes)?;
    Some(graph.add(Recovered::Prelu.into(), vec![x, slopes], value.ty))
}
