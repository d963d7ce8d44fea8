//! Keeps track of the order in which each array's axes are stored, so that nothing is transposed unless it must be.
//!
//! A layer asks for its inputs [`arranged`] in some order of axes, and its result is [`restored`] to the order of the
//! trace. Both look back through reshapes and transposes to the array that is stored. So the transpose after one layer and
//! that before the next cancel.

use crate::Type;
use crate::ir::{Id, Kind, Value};
use crate::passes::{Builder, Editor};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Permutation, Shape};
use std::cmp::Reverse;

/// The most axes that every kernel of TensorFlow Lite Micro takes.
pub(super) const MOST_AXES: usize = 4;

/// The most axes that its transpose takes.
const MOST_TRANSPOSED: usize = 5;

/// Evenly spaced elements of a stored array.
#[derive(Clone, Copy, PartialEq)]
struct Run {
    size: usize,
    stride: usize,
}

/// Where the elements of an array are, in the value `base` that stores them.
struct View {
    base: Id,
    /// The runs of each axis, from the outermost. An axis of size 1 has none. An axis has several if a reshape has merged
    /// axes that are stored apart, as a group norm does with channels and pixels.
    axes: Vec<Vec<Run>>,
}

/// `runs`, with neighbours that are stored together as one.
fn merged(runs: impl Iterator<Item = Run>) -> Vec<Run> {
    let mut merged: Vec<Run> = Vec::new();
    for run in runs {
        match merged.last_mut() {
            Some(last) if last.stride == run.stride * run.size => {
                *last = Run { size: last.size * run.size, stride: run.stride }
            }
            _ => merged.push(run),
        }
    }
    merged
}

/// Deals `runs` out to the axes of `shape`. `None` if the end of some axis does not cut a run evenly.
fn dealt(mut runs: Vec<Run>, shape: &Shape) -> Option<Vec<Vec<Run>>> {
    let mut axes = vec![Vec::new(); shape.rank()];
    for (axis, &size) in axes.iter_mut().zip(shape.iter()).rev() {
        let mut left = size;
        while left > 1 {
            let run = runs.pop()?;
            let size = left.min(run.size);
            (size > 0 && left.max(run.size) % size == 0).then_some(())?;
            axis.insert(0, Run { size, ..run });
            runs.extend(
                (size < run.size).then(|| Run { size: run.size / size, stride: run.stride * size }),
            );
            left /= size;
        }
    }
    Some(axes)
}

/// The value behind `id` and any reshapes.
pub(super) fn unreshaped(graph: &Editor<'_>, mut id: Id) -> Id {
    let is_reshape = |op: &Op| matches!(op, Op::Reshape { .. } | Op::Contiguous { .. });
    while let Some(&input) = graph.input_of(&id, is_reshape) {
        id = input;
    }
    id
}

fn view(graph: &Editor<'_>, id: Id) -> Option<View> {
    let (shape, inner) = (graph.get(&id).shape(), unreshaped(graph, id));
    let transposed = || {
        let Op::Permute { order, .. } = graph.get(&inner).op()? else { return None };
        let View { base, axes } = view(graph, graph.get(&inner).inputs[0])?;
        let runs = order.iter().flat_map(|&axis| &axes[usize::from(axis)]).copied();
        let axes = dealt(merged(runs), shape)?;
        let is_plain = axes.iter().all(|runs| runs.len() < 2);
        (is_plain || axes.iter().flatten().count() <= MOST_TRANSPOSED)
            .then_some(View { base, axes })
    };
    let whole = vec![Run { size: shape.count(), stride: 1 }];
    transposed().or_else(|| Some(View { base: inner, axes: dealt(whole, shape)? }))
}

/// The view of the largest of `inputs` that is not constant, or of several the latest.
fn leading_view(graph: &Editor<'_>, inputs: &[Id]) -> Option<View> {
    let views = inputs.iter().filter_map(|&input| view(graph, input));
    let varying = views.filter(|view| !matches!(graph.get(&view.base).kind, Kind::Constant(_)));
    varying.max_by_key(|view| (view.axes.iter().filter(|runs| !runs.is_empty()).count(), view.base))
}

/// Splits the axes of an elementwise operation or a reduction into the runs of its largest input, so that it can work in
/// the stored order. It gives the operation on reshaped inputs, and the axis of `value` that each new axis is part of.
pub(super) fn split_axes(
    graph: &mut Editor<'_>,
    value: &Value,
    inputs: &[Id],
) -> (Value, Vec<usize>) {
    let mut split = || {
        let axes = leading_view(graph, inputs)?.axes;
        let mut long = axes.iter().flatten().count();
        long += (0..axes.len()).filter(|&k| axes[k].is_empty() && value.shape()[k] > 1).count();
        (axes.iter().any(|runs| runs.len() > 1) && long <= MOST_AXES).then_some(())?;
        let parts = axes
            .iter()
            .enumerate()
            .flat_map(|(axis, runs)| (0..runs.len().max(1)).map(move |k| (axis, k)));
        let finer = |shape: &Shape| {
            let size = |(axis, k): (usize, usize)| match axes[axis].get(k) {
                Some(run) if shape[axis] > 1 => run.size,
                _ => shape[axis],
            };
            Shape::new(&Vec::from_iter(parts.clone().map(size))).ok()
        };
        let reshaped =
            |&input: &Id| finer(graph.get(&input).shape()).map(|it| graph.reshape(input, it));
        let inputs = inputs.iter().map(reshaped).collect::<Option<_>>()?;
        let ty = Type::new(value.ty.dtype(), finer(value.shape())?);
        Some((Value { inputs, ty, ..value.clone() }, parts.map(|part| part.0).collect()))
    };
    split().unwrap_or_else(|| {
        (Value { inputs: inputs.into(), ..value.clone() }, (0..value.shape().rank()).collect())
    })
}

/// `id` with just these `axes`, in this order. Its others must have size 1.
pub(super) fn arranged(graph: &mut Editor<'_>, id: Id, axes: &[usize]) -> Option<Id> {
    let (View { base, axes: own }, shape) = (view(graph, id)?, *graph.get(&id).shape());
    let runs = merged(axes.iter().flat_map(|&axis| &own[axis]).copied());
    let mut result = base;
    if runs.len() > 1 {
        let mut stored = runs.clone();
        stored.sort_by_key(|run| Reverse(run.stride));
        let order = runs.iter().map(|run| stored.iter().position(|it| it == run));
        let order = order.collect::<Option<Vec<_>>>()?;
        let shape = Shape::new(&Vec::from_iter(stored.iter().map(|run| run.size))).ok()?;
        result = graph.reshape(result, shape);
        result = graph.permute(result, Permutation::new(&order, &shape).ok()?)?;
    }
    Some(graph.reshape(result, picked(&shape, axes)?))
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
    let mut order = Vec::from_iter(0..result.rank());
    let is_transposed = |view: &View| merged(view.axes.iter().flatten().copied()).len() > 1;
    if let Some(view) = leading_view(graph, inputs).filter(is_transposed) {
        order.sort_by_key(|&axis| view.axes[axis].first().map(|run| Reverse(run.stride)));
    }
    let is_long = |axis: usize| inputs.iter().any(|input| graph.get(input).shape()[axis] > 1);
    if order.len() > MOST_AXES {
        order.retain(|&axis| needed.contains(axis) || result[axis] > 1 || is_long(axis));
    }
    order
}
