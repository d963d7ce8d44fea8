//! Brings layer norm and its kin to a form that integers can compute.

use crate::ir::Id;
use crate::passes::{Builder, Editor};
use crate::storage::Dense;
use crate::{DType, Type};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::AxisSet;

fn is_broadcast(op: &Op) -> bool {
    matches!(op, Op::Broadcast { .. })
}

/// If `id` is some array less its mean: that array, and the axes of the mean.
fn centred(graph: &Editor<'_>, id: &Id) -> Option<(Id, AxisSet)> {
    let x = *graph.input_of(id, |op| matches!(op, Op::Sub { .. }))?;
    let mean = graph.input_of(&graph.get(id).inputs[1], is_broadcast)?;
    let sum = graph.get(graph.input_of(mean, |op| matches!(op, Op::Div { .. }))?);
    let Op::Sum { axes, from, .. } = *sum.op()? else { return None };
    let count = graph.get(&graph.get(mean).inputs[1]).uniform()?;
    (sum.inputs == [x] && count == from.select(axes).count() as f64).then_some((x, axes))
}

/// A variance subtracts the mean twice, for the sake of a float's last bits. Integers would only gain noise by that.
pub(super) fn centre_once(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let (x, axes) = centred(graph, id)?;
    centred(graph, &x).is_some_and(|(_, own)| own == axes).then_some(x)
}

/// A division by a few values that are broadcast is a product with their reciprocals.
pub(super) fn multiply_by_reciprocal(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let (value, x) = (graph.get(id), *graph.input_of(id, |op| matches!(op, Op::Div { .. }))?);
    let (shape, divisor) = (*value.shape(), *graph.input_of(&value.inputs[1], is_broadcast)?);
    let ty = Some(graph.get(&divisor).ty).filter(|ty| ty.dtype() == DType::F32)?;
    let one = Dense::of_floats(&[1.0], &Type::new(DType::F32, ty.shape().reduced(!AxisSet::EMPTY)))
        .ok()?;
    let ones = graph.constant(one.view(one.layout().broadcast_to(ty.shape()).ok()?));
    let reciprocals = graph.op(p::Div, vec![ones, divisor], *ty.shape());
    let factors = graph.broadcast(reciprocals, shape);
    Some(graph.op(p::Mul, vec![x, factors], shape))
}
