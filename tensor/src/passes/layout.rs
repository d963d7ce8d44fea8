//! Lets values keep the order in which a layer stored them, so that the next layer need not transpose.
//!
//! A layer works channels-last, between two transposes. Those are views. Where what lies between two layers is done in
//! the stored order too, they cancel, and nothing moves.

use super::rewrite::{Builder, Editor};
use super::stored::Stored;
use crate::Type;
use crate::ir::{Id, Kind, Value};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::{Permutation, Shape};
use std::cmp::Reverse;

pub(super) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// Says whether the order in which a value is stored is worth keeping.
pub(super) type Leads<'a> = &'a dyn Fn(&Editor<'_>, Id) -> bool;

/// The order of its axes in which one of `inputs` is dense, if it is a transposed view of a value that `leads`.
pub(super) fn stored_order(
    graph: &Editor<'_>,
    inputs: &[Id],
    leads: Leads<'_>,
) -> Option<Vec<usize>> {
    inputs.iter().find_map(|&input| {
        let Stored { base, layout, .. } = Stored::of(graph.graph, input);
        leads(graph, base).then_some(())?;
        let mut order = Vec::from_iter(0..layout.shape().rank());
        order.sort_by_key(|&axis| {
            (layout.shape()[axis] > 1).then(|| Reverse(layout.strides()[axis]))
        });
        let sorted = layout.permute_by(&Permutation::new(&order, layout.shape()).ok()?).ok()?;
        (sorted.is_contiguous() && !layout.is_contiguous()).then_some(order)
    })
}

/// An elementwise operation or a sum is done in the stored order of an input.
pub(super) fn keep_order(graph: &mut Editor<'_>, id: &Id, leads: Leads<'_>) -> Option<Id> {
    let op =
        *graph.get(id).op().filter(|op| op.is_elementwise() || matches!(op, Op::Sum { .. }))?;
    let operands = op.elementwise_inputs(graph.get(id).inputs.len());
    let order = stored_order(graph, &graph.get(id).inputs[..operands], leads)?;
    let value = graph.get(id).clone();
    let mut inputs = value.inputs.clone();
    for input in &mut inputs[..operands] {
        *input = permuted(graph, *input, &order)?;
    }
    let kind = match op {
        Op::Sum { axes, .. } => {
            let axes = (0..order.len()).filter(|&axis| axes.contains(order[axis])).collect();
            Kind::Op(p::Sum { axes, from: *graph.get(&inputs[0]).shape() }.into())
        }
        op => Kind::Op(op),
    };
    in_order(graph, &value, kind, inputs, &order)
}

/// `id` with its axes in `order`. Two transposes in a row become one, or none.
pub(super) fn permuted(graph: &mut Editor<'_>, mut id: Id, order: &[usize]) -> Option<Id> {
    let mut order = order.to_vec();
    if let Some(Op::Permute { order: first, .. }) = graph.get(&id).op() {
        order.iter_mut().for_each(|axis| *axis = first[*axis].into());
        id = graph.get(&id).inputs[0];
    }
    let shape = *graph.get(&id).shape();
    if order.is_sorted() {
        return Some(id);
    }
    graph.permute(id, Permutation::new(&order, &shape).ok()?)
}

/// Adds what computes `value` with its axes in `order`, and gives a view of that which has them as `value` does.
pub(super) fn in_order(
    graph: &mut Editor<'_>,
    value: &Value,
    kind: Kind,
    inputs: Vec<Id>,
    order: &[usize],
) -> Option<Id> {
    let shape = Shape::new(&Vec::from_iter(order.iter().map(|&axis| value.shape()[axis]))).ok()?;
    let result = graph.add(kind, inputs, Type::new(value.ty.dtype(), shape));
    let back = (0..order.len()).map(|axis| order.iter().position(|&it| it == axis));
    permuted(graph, result, &back.collect::<Option<Vec<_>>>()?)
}
