//! The GPU's own passes, and its one analysis.

use super::terms::has_expression;
use crate::ir::{Graph, Id, Kind, Value};
use crate::passes::{self, Builder, Editor, rewrite, simplify};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::AxisSet;

pub(super) fn prepare(graph: &mut Graph) {
    passes::accumulate_in_place(graph);
    passes::fold_pads(graph);
    passes::flatten_concats(graph);
    passes::fold_attention_scales(graph);
    rewrite(graph, |graph, id| {
        set_apart(graph, id)
            .or_else(|| expand_vector_product(graph, id))
            .or_else(|| reduce_in_two_steps(graph, id))
    });
}

/// Keeps out of the loops what the host must compute.
fn set_apart(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id);
    let op = *value.op().filter(|op| op.is_elementwise() && !has_expression(op))?;
    Some(graph.add(Kind::Opaque(op), value.inputs.clone(), value.ty))
}

/// A product with a vector reads each element once, so tiles would gain nothing. As a sum, it fuses.
fn expand_vector_product(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id);
    let has_terms = value.inputs.iter().all(|input| graph.get(input).count() > 0);
    (has_terms && value.shape().last_chunk::<2>()?.contains(&1)).then_some(())?;
    simplify::matmul_as_sum(graph, id)
}

/// A reduction of all pairs to a few numbers first keeps one long axis, so that it has rows to tile, and no more points in
/// each than 32 bits can count.
fn reduce_in_two_steps(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id);
    let (op, shape) = (*value.op()?, *value.shape());
    let (Op::Sum { axes, .. } | Op::Max { axes, .. } | Op::Min { axes, .. }) = op else {
        return None;
    };
    let (input, from) = (value.inputs[0], *graph.get(&value.inputs[0]).shape());
    let kept = axes.iter().rev().max_by_key(|&axis| from[axis])?;
    let others: AxisSet = axes.iter().filter(|&axis| axis != kept).collect();
    let is_wanted = shape.count() < 32 || from.select(axes).count() > i32::MAX as usize;
    let is_long = from[kept] >= 32 && from.select(others).count() >= 32;
    (is_wanted && is_long && graph.get(&input).is_expanded()).then_some(())?;
    let over = |axes, from| match op {
        Op::Sum { .. } => Op::from(p::Sum { axes, from }),
        Op::Max { .. } => p::Max { axes }.into(),
        _ => p::Min { axes }.into(),
    };
    let rows = graph.op(over(others, from), vec![input], from.reduced(others));
    Some(graph.op(over(AxisSet::single(kept), from.reduced(others)), vec![rows], shape))
}

/// Whether `op` is a scatter-add that is stored, however much larger than its values it is. Inlined, each element would search a
/// line of the `indices`. That pays for a few, and for the gradient of a top-k over pairs, where each row has its own.
pub(crate) fn stores_scatter<I>(op: &Op, indices: &Value<I>) -> bool {
    let &Op::ScatterAdd { axis, .. } = op else { return false };
    let has_many_lines = !indices.is_expanded() && indices.count() >= 256 * indices.shape()[axis];
    indices.shape()[axis] > if has_many_lines { 1024 } else { 32 }
}

/// For each value, whether every shader must round it in the same way.
///
/// The gradient of a maximum finds its winners by computing the candidates again, and comparing them with the maximum.
/// That may be in a later plan. So this holds for what goes into either, and for an expanded value that is stored, which
/// may have been a candidate before.
pub(super) fn exact_values(graph: &Graph) -> Vec<bool> {
    let mut is_exact = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|&id| is_exact[id] = graph.values[id].is_expanded());
    let is_number =
        |&id: &Id| matches!(&graph.values[id].kind, Kind::Constant(dense) if dense.is_scalar());
    let is_inline = |value: &Value, op: &Op| {
        op.is_elementwise() || op.is_view() || *op == Op::COPY || value.is_expanded()
    };
    for (id, value) in graph.values.iter().enumerate().rev() {
        let spreads = match value.op() {
            Some(Op::Max { .. } | Op::Min { .. }) => true,
            Some(Op::Equal { .. }) if !value.inputs.iter().any(is_number) => true,
            op => is_exact[id] && op.is_some_and(|op| is_inline(value, op)),
        };
        value.inputs.iter().for_each(|&input| is_exact[input] |= spreads);
    }
    is_exact
}
