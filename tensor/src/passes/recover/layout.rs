//! Keeps track of the order in which each array's axes are stored, so that nothing is transposed unless it must be.
//!
//! A layer asks for its inputs [`arranged`] in some order of axes, and its result is [`restored`] to the order of the
//! trace. Both look back through reshapes and transposes to the array that is stored. So the transpose after one layer and
//! that before the next cancel.

use crate::ir::{Id, Kind};
use crate::passes::{Builder, Editor};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Layout, Permutation, Shape};
use std::cmp::Reverse;

/// The most axes that every kernel of TensorFlow Lite Micro takes.
const MOST_AXES: usize = 4;

/// The value that holds the elements of `id`, and where in that they are.
fn view(graph: &Editor<'_>, id: Id) -> Option<(Id, Layout)> {
    let is_reshape = |op: &Op| matches!(op, Op::Reshape { .. } | Op::Contiguous { .. });
    let (shape, mut inner) = (graph.get(&id).shape(), id);
    while let Some(&input) = graph.input_of(&inner, is_reshape) {
        inner = input;
    }
    let stored = (inner, Layout::contiguous(*shape));
    let Some(Op::Permute { order, .. }) = graph.get(&inner).op() else { return Some(stored) };
    let (base, layout) = view(graph, graph.get(&inner).inputs[0])?;
    Some(layout.permute_by(order).ok()?.reshape(shape).map_or(stored, |layout| (base, layout)))
}

/// `id` with just these `axes`, in this order. Its others must have size 1.
pub(super) fn arranged(graph: &mut Editor<'_>, id: Id, axes: &[usize]) -> Option<Id> {
    let (base, layout) = view(graph, id)?;
    // Neighbours that are stored together move as one axis.
    let mut runs: Vec<(usize, isize)> = Vec::new();
    for (size, stride) in axes.iter().map(|&axis| (layout.shape()[axis], layout.strides()[axis])) {
        match runs.last_mut() {
            _ if size == 1 => {}
            Some(last) if last.1 == stride * size as isize => *last = (last.0 * size, stride),
            _ => runs.push((size, stride)),
        }
    }
    let mut result = base;
    if runs.len() > 1 {
        let mut stored = runs.clone();
        stored.sort_by_key(|&(_, stride)| Reverse(stride));
        let order = runs.iter().map(|run| stored.iter().position(|it| it == run));
        let order = order.collect::<Option<Vec<_>>>()?;
        let shape = Shape::new(&Vec::from_iter(stored.iter().map(|run| run.0))).ok()?;
        result = graph.reshape(result, shape);
        result = graph.permute(result, Permutation::new(&order, &shape).ok()?)?;
    }
    Some(graph.reshape(result, picked(layout.shape(), axes)?))
}

/// The array of `shape` that `id` is an arrangement of.
pub(super) fn restored(
    graph: &mut Editor<'_>,
    id: Id,
    axes: &[usize],
    shape: &Shape,
) -> Option<Id> {
    let all = Vec::from_iter(0..shape.rank());
    let order = Vec::from_iter(all.iter().filter(|axis| !axes.contains(axis)).chain(axes).copied());
    let whole = graph.reshape(id, picked(shape, &order)?);
    let permuted = graph.permute(whole, Permutation::new(&order, shape).ok()?.inverse())?;
    arranged(graph, permuted, &all)
}

/// The sizes of `shape` on `axes`, in that order.
pub(super) fn picked(shape: &Shape, axes: &[usize]) -> Option<Shape> {
    Shape::new(&Vec::from_iter(axes.iter().map(|&axis| shape[axis]))).ok()
}

/// An order for a layer that works in any: that in which the largest of its `inputs` is stored, or of several the latest.
/// To keep the rank down, it may leave out axes that have size 1 throughout, unless they are `needed`.
pub(super) fn stored_order(
    graph: &Editor<'_>,
    inputs: &[Id],
    result: &Shape,
    needed: AxisSet,
) -> Vec<usize> {
    let varying = inputs.iter().filter(|input| !matches!(graph.get(input).kind, Kind::Constant(_)));
    let long_axes = |layout: &Layout| layout.shape().iter().filter(|&&size| size > 1).count();
    let views = varying.filter_map(|&input| view(graph, input));
    let layout = views.max_by_key(|(base, layout)| (long_axes(layout), *base));
    let mut order = Vec::from_iter(0..result.rank());
    if let Some((_, layout)) = layout.filter(|(_, layout)| !layout.is_contiguous()) {
        order.sort_by_key(|&axis| {
            (layout.shape()[axis] > 1).then(|| Reverse(layout.strides()[axis]))
        });
    }
    let is_long = |axis: usize| inputs.iter().any(|input| graph.get(input).shape()[axis] > 1);
    if order.len() > MOST_AXES {
        order.retain(|&axis| needed.contains(axis) || result[axis] > 1 || is_long(axis));
    }
    order
}
