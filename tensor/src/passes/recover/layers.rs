//! Turns each primitive into the layer that it is part of, on arrays in the [order](super::layout) that suits it.

use super::layout::{arranged, picked, restored, split_axes, stored_order, unreshaped};
use crate::ir::{Filter, Id, Kind, Recovered, Value};
use crate::passes::{Builder, Editor, reads_padding};
use crate::storage::Dense;
use crate::{DType, Type};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_kernels::int8::Activation;
use keepdim_shape::{AxisSet, Shape, Slice, Spacing};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
/// The same for a pool, which traces with its channels as a batch of `[planes, 1, height, width]`.
const PLANES_LAST: [usize; 4] = [1, 2, 3, 0];

pub(super) fn layer(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = &Some(graph.get(id).clone()).filter(|value| value.count() > 0)?;
    let is_float = value.ty.dtype() == DType::F32;
    let op = match value.kind {
        Kind::Op(op) => op,
        Kind::Join(axis) => return join(graph, value, axis),
        Kind::MaxPool { spacing, taps } => {
            let pool = Recovered::Pool { spacing, taps, is_max: true };
            return placed(graph, value, pool, &value.inputs, &PLANES_LAST, &[]);
        }
        Kind::Recovered(ref layer @ (Recovered::Softmax { .. } | Recovered::LogSoftmax)) => {
            let last = value.shape().rank() - 1;
            let mut order =
                stored_order(graph, &value.inputs, value.shape(), AxisSet::single(last));
            order.sort_by_key(|&axis| axis == last);
            return placed(graph, value, layer.clone(), &value.inputs, &order, &[]);
        }
        Kind::Recovered(ref layer) => return each(graph, value, layer.clone(), &value.inputs, &[]),
        _ => return None,
    };
    match op {
        Op::Reshape { .. } | Op::Permute { .. } | Op::Contiguous { .. } => {
            arranged(graph, *id, &Vec::from_iter(0..value.shape().rank()))
        }
        Op::Concat { axis, .. } => join(graph, value, axis),
        Op::Slice { axis, span, size, .. } => {
            along(graph, value, &value.inputs, &[], AxisSet::single(axis), |axes, _| {
                Some(Kind::Op(p::Slice { axis: axes.iter().next()?, span, size }.into()))
            })
        }
        Op::Sum { axes, .. } | Op::Max { axes, .. } | Op::Min { axes, .. } => {
            let (split, origins) = split_axes(graph, value, &value.inputs);
            let axes = (0..origins.len()).filter(|&axis| axes.contains(origins[axis])).collect();
            let result = along(graph, &split, &split.inputs, &[], axes, |axes, from| {
                Some(Kind::Op(match op {
                    Op::Sum { .. } => p::Sum { axes, from }.into(),
                    Op::Max { .. } => p::Max { axes }.into(),
                    _ => p::Min { axes }.into(),
                }))
            })?;
            Some(graph.reshape(result, *value.shape()))
        }
        Op::ArgMax { axis, .. } | Op::ArgMin { axis, .. } => {
            along(graph, value, &value.inputs, &[], AxisSet::single(axis), |axes, _| {
                let axis = axes.iter().next()?;
                Some(Kind::Op(match op {
                    Op::ArgMax { .. } => p::ArgMax { axis }.into(),
                    _ => p::ArgMin { axis }.into(),
                }))
            })
        }
        Op::Gather { axis, .. } => take(graph, value, axis),
        Op::Matmul { transposes, .. } if is_float => product(graph, value, transposes),
        Op::Convolve { spacing, .. } if is_float => match box_filter(graph, value) {
            Some(weight) => average(graph, value, spacing, weight),
            None => convolve(graph, value, Filter::Convolve(spacing), CHANNELS_LAST),
        },
        Op::ConvolveInputAdjoint { spacing, groups: 1, .. }
            if is_float && spacing.dilation() == [1; 2] =>
        {
            convolve(graph, value, Filter::ConvolveTransposed(spacing), [1, 2, 3, 0])
        }
        Op::ConvolveInputAdjoint { spacing, groups, .. } if is_float => {
            spread_and_convolve(graph, value, spacing, groups)
        }
        _ if op.is_elementwise() => {
            let (operands, rest) = value.inputs.split_at(op.elementwise_inputs(value.inputs.len()));
            let operands = operands.iter().map(|&operand| unstretched(graph, operand));
            let operands = operands.collect::<Option<Vec<_>>>()?;
            each(graph, value, Recovered::Elementwise(op, Activation::None), &operands, rest)
        }
        _ => None,
    }
}

/// Computes `value` by a layer on `inputs` that are arranged in `order`, and then on some `others` as they are.
fn placed(
    graph: &mut Editor<'_>,
    value: &Value,
    kind: impl Into<Kind>,
    inputs: &[Id],
    order: &[usize],
    others: &[Id],
) -> Option<Id> {
    let inputs = inputs.iter().map(|&input| arranged(graph, input, order));
    let inputs = [&inputs.collect::<Option<Vec<_>>>()?, others].concat();
    let ty = Type::new(value.ty.dtype(), picked(value.shape(), order)?);
    let result = graph.add(kind.into(), inputs, ty);
    restored(graph, result, order, value.shape())
}

/// As [`placed`], in the stored order, for a layer that works on each element.
fn each(
    graph: &mut Editor<'_>,
    value: &Value,
    layer: Recovered,
    inputs: &[Id],
    others: &[Id],
) -> Option<Id> {
    let (split, _) = split_axes(graph, value, inputs);
    let order = stored_order(graph, &split.inputs, split.shape(), AxisSet::EMPTY);
    let result = placed(graph, &split, layer, &split.inputs, &order, others)?;
    Some(graph.reshape(result, *value.shape()))
}

/// As [`placed`], in the stored order, for an operation along some `axes`. `kind` gets their new positions, and the new
/// shape of the first input.
fn along(
    graph: &mut Editor<'_>,
    value: &Value,
    inputs: &[Id],
    others: &[Id],
    axes: AxisSet,
    kind: impl FnOnce(AxisSet, Shape) -> Option<Kind>,
) -> Option<Id> {
    let order = stored_order(graph, inputs, value.shape(), axes);
    let positions = (0..order.len()).filter(|&position| axes.contains(order[position])).collect();
    let kind = kind(positions, picked(graph.get(&inputs[0]).shape(), &order)?)?;
    placed(graph, value, kind, inputs, &order, others)
}

/// `id` before it was broadcast.
pub(super) fn unstretched(graph: &mut Editor<'_>, mut id: Id) -> Option<Id> {
    while let Some(&input) = graph.input_of(&id, |op| matches!(op, Op::Broadcast { .. })) {
        id = input;
    }
    match &graph.get(&id).kind {
        Kind::Constant(dense) => Some(graph.constant(dense.first_along(dense.stretched()).ok()?)),
        _ => Some(id),
    }
}

fn is_constant(graph: &Editor<'_>, id: Id) -> bool {
    matches!(graph.get(&id).kind, Kind::Constant(_))
}

/// An `f32` constant of `shape` that is `fill` throughout.
fn filled(graph: &mut Editor<'_>, shape: Shape, fill: f64) -> Option<Id> {
    let ty = Type::new(DType::F32, shape);
    Some(graph.constant(Dense::of_floats(&vec![fill; shape.count()], &ty).ok()?))
}

fn join(graph: &mut Editor<'_>, value: &Value, axis: usize) -> Option<Id> {
    let parts =
        Vec::from_iter(value.inputs.iter().copied().filter(|part| graph.get(part).count() > 0));
    if let [only] = parts[..] {
        return Some(only);
    }
    along(graph, value, &parts, &[], AxisSet::single(axis), |axes, _| {
        axes.iter().next().map(Kind::Join)
    })
}

/// A slice that lies within one part of a join is a slice of that part. So a recurrent layer whose last step alone is
/// read does not keep the others in memory.
pub(super) fn slice_of_part(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id).clone();
    let &Op::Slice { axis, span, .. } = value.op()? else { return None };
    let whole = graph.get(&unreshaped(graph, value.inputs[0])).clone();
    let Kind::Join(joined) = whole.kind else { return None };
    let size_and_stride =
        |shape: &Shape, axis: usize| (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let sliced = size_and_stride(graph.get(&value.inputs[0]).shape(), axis);
    (sliced == size_and_stride(whole.shape(), joined) && span.step() == 1).then_some(())?;
    let mut start = span.start();
    for &part in &whole.inputs {
        let size = graph.get(&part).shape()[joined];
        if start + span.len() <= size {
            let part = graph.reshape(part, value.shape().with_size(axis, size).ok()?);
            let slice = p::Slice { axis, span: (start..start + span.len()).into(), size };
            return Some(if span.len() == size {
                part
            } else {
                graph.op(slice, vec![part], *value.shape())
            });
        }
        start = start.checked_sub(size)?;
    }
    None
}

/// A gather whose indices vary only along its own axis.
fn take(graph: &mut Editor<'_>, value: &Value, axis: usize) -> Option<Id> {
    let (indices, count) = (unstretched(graph, value.inputs[1])?, value.shape()[axis]);
    let shape = graph.get(&indices).shape();
    (shape.count() == count && shape[axis] == count).then_some(())?;
    let indices = graph.reshape(indices, Shape::new([count]).ok()?);
    along(graph, value, &value.inputs[..1], &[indices], AxisSet::single(axis), |axes, _| {
        Some(Recovered::Take(axes.iter().next()?).into())
    })
}

/// Computes `value` by a filter on `x`, with no bias.
fn filtered(
    graph: &mut Editor<'_>,
    value: &Value,
    filter: Filter,
    [x, weights]: [Id; 2],
    order: &[usize],
) -> Option<Id> {
    let bias = filled(graph, Shape::new([graph.get(&weights).shape()[0]]).ok()?, 0.0)?;
    let ty = Type::new(DType::F32, picked(value.shape(), order)?);
    let kind = Recovered::Filter(filter, Activation::None).into();
    let result = graph.add(kind, vec![x, weights, bias], ty);
    restored(graph, result, order, value.shape())
}

/// `order` is that of the filter's weights.
fn convolve(
    graph: &mut Editor<'_>,
    value: &Value,
    filter: Filter,
    order: [usize; 4],
) -> Option<Id> {
    is_constant(graph, value.inputs[1]).then_some(())?;
    let images = arranged(graph, value.inputs[0], &CHANNELS_LAST)?;
    let weights = arranged(graph, value.inputs[1], &order)?;
    filtered(graph, value, filter, [images, weights], &CHANNELS_LAST)
}

/// TensorFlow Lite's transposed convolution has no groups and no dilation. One that has either is an ordinary convolution,
/// with its taps reversed, of images that have zeros between their pixels.
fn spread_and_convolve(
    graph: &mut Editor<'_>,
    value: &Value,
    spacing: Spacing,
    groups: usize,
) -> Option<Id> {
    is_constant(graph, value.inputs[1]).then_some(())?;
    let &[channels, filters, height, width] = graph.get(&value.inputs[1]).shape().sizes() else {
        return None;
    };
    let (taps, seen) = (height * width, channels / groups);
    let grouped = Shape::new([groups, seen, filters, taps]).ok()?;
    let reversal =
        p::Slice { axis: 3, span: Slice::new(None, None, -1).resolve(taps).ok()?, size: taps };
    let weights = graph.reshape(value.inputs[1], grouped);
    let weights = graph.op(reversal, vec![weights], grouped);
    let weights = arranged(graph, weights, &CHANNELS_LAST)?;
    let weights = graph.reshape(weights, Shape::new([groups * filters, height, width, seen]).ok()?);

    let (mut images, mut before) = (arranged(graph, value.inputs[0], &CHANNELS_LAST)?, [0; 2]);
    for (k, taps) in [height, width].into_iter().enumerate() {
        before[k] = ((taps - 1) * spacing.dilation()[k]).checked_sub(spacing.before()[k])?;
        let (shape, stride) = (*graph.get(&images).shape(), spacing.stride()[k]);
        if stride > 1 {
            let inner: usize = shape[2 + k..].iter().product();
            let rows = |count: usize| Shape::new([shape.count() / inner, count, inner]).ok();
            let parts =
                vec![graph.reshape(images, rows(1)?), filled(graph, rows(stride - 1)?, 0.0)?];
            let spread = graph.add(Kind::Join(1), parts, Type::new(DType::F32, rows(stride)?));
            images = graph.reshape(spread, shape.with_size(1 + k, shape[1 + k] * stride).ok()?);
        }
    }
    let filter = Filter::Convolve(Spacing::new([1; 2], spacing.dilation(), before));
    filtered(graph, value, filter, [images, weights], &CHANNELS_LAST)
}

/// An average pool traces to a convolution of single planes with equal weights. This gives their value.
fn box_filter(graph: &Editor<'_>, convolution: &Value) -> Option<f64> {
    let weights = graph.get(&convolution.inputs[1]);
    (weights.shape()[..2] == [1, 1]).then(|| weights.uniform())?
}

/// Pools disagree on whether padding counts, so a window that reads some becomes a depthwise convolution.
fn average(graph: &mut Editor<'_>, value: &Value, spacing: Spacing, weight: f64) -> Option<Id> {
    let (shape, filter) =
        (*graph.get(&value.inputs[0]).shape(), graph.get(&value.inputs[1]).shape());
    let taps = [filter[2], filter[3]];
    let slides = spacing.slides(&shape, taps, value.shape()).ok()?;
    let images = arranged(graph, value.inputs[0], &PLANES_LAST)?;
    if slides.iter().any(|slide| slide.dilation() > 1 || reads_padding(slide)) {
        let weights = filled(graph, Shape::new([shape[0], taps[0], taps[1], 1]).ok()?, weight)?;
        return filtered(graph, value, Filter::Convolve(spacing), [images, weights], &PLANES_LAST);
    }
    let layer = match slides.iter().all(|slide| slide.taps() == slide.size()) {
        true => Recovered::Mean([1, 2].into_iter().collect()),
        false => Recovered::Pool { spacing, taps, is_max: false },
    };
    let ty = Type::new(DType::F32, picked(value.shape(), &PLANES_LAST)?);
    let factor = filled(graph, Shape::SCALAR, weight * (taps[0] * taps[1]) as f64)?;
    let means = graph.add(layer.into(), vec![images], ty);
    let times = Recovered::Elementwise(p::Mul.into(), Activation::None);
    let sums = graph.add(times.into(), vec![means, factor], ty);
    restored(graph, sums, &PLANES_LAST, value.shape())
}

/// A product with one constant matrix is a dense layer. In any other, both operands get the depth as their last axis.
fn product(graph: &mut Editor<'_>, value: &Value, transposes: [bool; 2]) -> Option<Id> {
    let rank = value.shape().rank();
    let turned = |is_turned: bool| {
        let mut order = Vec::from_iter(0..rank);
        order[rank - 2..].rotate_left(is_turned.into());
        order
    };
    let orders = [turned(transposes[0]), turned(!transposes[1])];
    for (side, other) in [(1, 0), (0, 1)] {
        let matrix = unstretched(graph, value.inputs[side])?;
        let shape = *graph.get(&matrix).shape();
        let is_whole = shape[rank - 2..] == graph.get(&value.inputs[side]).shape()[rank - 2..];
        if is_constant(graph, matrix) && is_whole && shape[..rank - 2].iter().all(|&size| size == 1)
        {
            let rows = arranged(graph, value.inputs[other], &orders[other])?;
            let weights = arranged(graph, matrix, &orders[side][rank - 2..])?;
            return filtered(graph, value, Filter::Dense, [rows, weights], &turned(side == 0));
        }
    }
    let operands = [0, 1].map(|side| arranged(graph, value.inputs[side], &orders[side]));
    let operands = operands.into_iter().collect::<Option<Vec<_>>>()?;
    Some(graph.op(p::Matmul { transposes: [false, true] }, operands, *value.shape()))
}
