//! Recognises softmax and log-softmax over one axis.

use crate::DType;
use crate::ir::{Id, Kind, Recovered};
use crate::passes::{Builder, Editor};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Permutation};

/// With `shifted = x - max(x)`, they are `exp(shifted) / sum(exp(shifted))` and `shifted - log(sum(exp(shifted)))`.
pub(super) fn softmax(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id);
    let (op, [first, second]) = (value.op()?, &value.inputs[..]) else { return None };
    let is_broadcast = |op: &Op| matches!(op, Op::Broadcast { .. });
    let reduced = graph.input_of(second, is_broadcast)?;
    let (layer, sum) = match op {
        _ if value.ty.dtype() != DType::F32 => return None,
        Op::Div { .. } => (Recovered::Softmax { beta: 1.0 }, reduced),
        Op::Sub { .. } => {
            (Recovered::LogSoftmax, graph.input_of(reduced, |op| matches!(op, Op::Log { .. }))?)
        }
        _ => return None,
    };
    let Op::Sum { axes, .. } = *graph.get(sum).op()? else { return None };
    let powers = &graph.get(sum).inputs[0];
    let shifted = graph.input_of(powers, |op| matches!(op, Op::Exp { .. }))?;
    let x = *graph.input_of(shifted, |op| matches!(op, Op::Sub { .. }))?;
    let peak = graph.get(graph.input_of(&graph.get(shifted).inputs[1], is_broadcast)?);
    let is_peak =
        matches!(peak.op()?, Op::Max { axes: own, .. } if *own == axes) && peak.inputs == [x];
    let expected = if let Recovered::LogSoftmax = layer { shifted } else { powers };
    let is_one_axis = axes == AxisSet::single(axes.iter().next()?);
    (is_peak && first == expected && is_one_axis).then_some(())?;

    let order = Permutation::move_last(axes, value.shape());
    let rows = graph.permute(x, order)?;
    let result = graph.add(Kind::Recovered(layer), vec![rows], graph.get(&rows).ty);
    graph.permute(result, order.inverse())
}
