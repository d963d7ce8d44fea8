//! Folds a pad into the convolution or pool that reads it, so that the padded copy is never made.
//!
//! A pad traces to one `Concat` for each axis, with constant borders on either side of the array. Its
//! reader has padding of its own, which can grow by those borders.

use super::max_pool::MaxPool;
use super::rewrite::{Builder, Editor, rewrite};
use crate::ir::layer::{Operation, Pool};
use crate::ir::{Graph, Id, Kind, Layer};
use crate::storage::Dense;
use crate::{DType, Type};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::{AxisSet, Shape, Slide, Spacing};
use std::ops::Range;
use std::sync::Arc;

/// The most views and `Concat`s that the search for a border looks through.
const MOST_DEPTH: usize = 12;

pub(crate) fn fold_pads(graph: &mut Graph) {
    if !graph.values.iter().any(|value| matches!(value.op(), Some(Op::Concat { .. }))) {
        return;
    }
    let readers = graph.reader_counts();
    rewrite(graph, |graph, id| match &graph.get(id).kind {
        Kind::Layer(layer) => into_layer(graph, id, Layer::clone(layer)),
        Kind::Op(Op::Gather { .. }) => into_max_pool(graph, id, &readers),
        _ => into_convolution(graph, id),
    });
}

/// A convolution pads with zeros. This rule also serves the gradient of its weight, and average pools,
/// which trace to convolutions.
fn into_convolution(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id);
    let (mut op, mut inputs, ty) = (*value.op()?, value.inputs.clone(), value.ty);
    let (Op::Convolve { spacing, .. } | Op::ConvolveWeightAdjoint { spacing, .. }) = &mut op else {
        return None;
    };
    let unpadded = Unpadded::of(graph, inputs[0], [2, 3], Some(0.0))?;
    (inputs[0], *spacing) = (unpadded.images, unpadded.widen(spacing));
    Some(graph.add(Kind::Op(op), inputs, ty))
}

/// A quantised convolution pads with its input's zero point. An int8 pool can pad with any one value.
fn into_layer(graph: &mut Editor<'_>, id: &Id, mut layer: Layer) -> Option<Id> {
    let (input, ty) = (*graph.get(id).inputs.first()?, graph.get(id).ty);
    let (spacing, unpadded) = match &mut layer.operation {
        Operation::Convolve(spacing, _) | Operation::ConvolveDepthwise(spacing, _) => (
            spacing,
            Unpadded::of(graph, input, [1, 2], Some(layer.inputs[0].zero_point().into()))?,
        ),
        Operation::Pool(Pool { spacing, taps, fill, .. }) if ty.dtype() == DType::I8 => {
            // The pool's own padding takes no part, and so cannot be mixed with a border that does.
            let [from, to] = [graph.get(&input).shape(), ty.shape()]
                .map(|shape| Shape::new(shape.get(1..3)?).ok());
            let slides = spacing.slides(&from?, *taps, &to?).ok()?;
            (!slides.iter().any(reads_padding)).then_some(())?;
            let unpadded = Unpadded::of(graph, input, [1, 2], None)?;
            *fill = Some(unpadded.fill? as i8);
            (spacing, unpadded)
        }
        _ => return None,
    };
    *spacing = unpadded.widen(spacing);
    Some(graph.add(Kind::Layer(Arc::new(layer)), vec![unpadded.images], ty))
}

/// A float max pool ignores its padding. So the windows that touch a border are raised to the border's
/// value afterwards.
fn into_max_pool(graph: &mut Editor<'_>, id: &Id, readers: &[usize]) -> Option<Id> {
    let (pool, flat) = (MaxPool::find(graph, id)?, graph.get(id).ty);
    // A backward pass reads the winners too, as positions in the padded images.
    let is_forward_only = pool.winners.iter().all(|&winners| readers.get(winners) == Some(&1));
    (is_forward_only && flat.dtype().is_float()).then_some(())?;
    let slides =
        pool.spacing.slides(graph.get(&pool.input).shape(), pool.taps, &pool.shape).ok()?;
    let unpadded = Unpadded::of(graph, pool.input, [2, 3], None)?;
    let (input, spacing, fill) = (unpadded.images, unpadded.widen(&pool.spacing), unpadded.fill?);
    let inner = spacing.slides(graph.get(&input).shape(), pool.taps, &pool.shape).ok()?;
    let mut result = MaxPool { input, spacing, ..pool }.build(graph)?;
    for (axis, (padded, inner)) in (2..).zip(slides.iter().zip(&inner)) {
        let mut floors = Vec::with_capacity(inner.outputs());
        for output in 0..inner.outputs() {
            // A window that holds nothing but border would have no winner.
            let taps = Some(inner.taps_reading(output).len()).filter(|&taps| taps > 0)?;
            floors.push(if taps < padded.taps_reading(output).len() {
                fill
            } else {
                f64::NEG_INFINITY
            });
        }
        if floors.iter().any(|&floor| floor > f64::NEG_INFINITY) {
            let ty = Type::new(flat.dtype(), pool.shape.reduced(!AxisSet::single(axis)));
            let floors = graph.constant(Dense::of_floats(&floors, &ty).ok()?);
            let floors = graph.broadcast(floors, pool.shape);
            result = graph.op(p::Maximum, vec![result, floors], pool.shape);
        }
    }
    Some(graph.reshape(result, *flat.shape()))
}

/// Whether any window reaches beyond its input.
pub(crate) fn reads_padding(slide: &Slide) -> bool {
    [0, slide.outputs() - 1].iter().any(|&end| slide.taps_reading(end).len() < slide.taps())
}

/// Images with the borders of their two spatial axes taken off.
struct Unpadded {
    images: Id,
    /// The cells that went from the start of each axis.
    before: [usize; 2],
    /// The value of every cell that went.
    fill: Option<f64>,
}

impl Unpadded {
    /// `None` if `images` have no border on `axes` that holds `fill`. With no `fill`, any one value will do.
    fn of(graph: &mut Editor<'_>, images: Id, axes: [usize; 2], fill: Option<f64>) -> Option<Self> {
        let mut unpadded = Self { images, before: [0; 2], fill };
        for (k, axis) in axes.into_iter().enumerate() {
            // A few pads in a row fold too.
            for _ in 0..MOST_DEPTH {
                let Some((inner, before, fill)) =
                    strip(graph, unpadded.images, axis, unpadded.fill, MOST_DEPTH)
                else {
                    break;
                };
                (unpadded.images, unpadded.fill) = (inner, Some(fill));
                unpadded.before[k] += before;
            }
        }
        (unpadded.images != images).then_some(unpadded)
    }

    /// The spacing that places the same windows on the smaller images.
    fn widen(&self, spacing: &Spacing) -> Spacing {
        let before = [0, 1].map(|k| spacing.before()[k] + self.before[k]);
        Spacing::new(spacing.stride(), spacing.dilation(), before)
    }
}

/// Takes the outermost border off `axis` of `id`. It gives what is left, the number of cells that went
/// from the start of the axis, and their value.
fn strip(
    graph: &mut Editor<'_>,
    id: Id,
    axis: usize,
    fill: Option<f64>,
    depth: usize,
) -> Option<(Id, usize, f64)> {
    let (value, depth) = (graph.get(&id), depth.checked_sub(1)?);
    let (op, shape, mut inputs) = (*value.op()?, *value.shape(), value.inputs.clone());
    // Which input holds the array, and which of its axes is `axis`.
    let (position, inner_axis, fill) = match op {
        Op::Concat { axis: own, ends, .. } => {
            let (middle, fill) = borders(graph, &inputs, fill)?;
            if own == axis {
                return Some((inputs[middle], extent(&ends, middle).start, fill));
            }
            (middle, axis, Some(fill))
        }
        Op::Permute { order, .. } => (0, order[axis].into(), fill),
        Op::Reshape { from, .. } => {
            let size_and_stride = |shape: &Shape, axis: usize| {
                (shape[axis], shape[axis + 1..].iter().product::<usize>())
            };
            (
                0,
                (0..from.rank())
                    .find(|&k| size_and_stride(&from, k) == size_and_stride(&shape, axis))?,
                fill,
            )
        }
        Op::Contiguous { .. } => (0, axis, fill),
        _ => return None,
    };
    let (inner, before, fill) = strip(graph, inputs[position], inner_axis, fill, depth)?;
    let size = graph.get(&inner).shape()[inner_axis];
    let shape = shape.with_size(axis, size).ok()?;
    if let Op::Reshape { .. } = op {
        return Some((graph.reshape(inner, shape), before, fill));
    }
    for (k, input) in inputs.iter_mut().enumerate() {
        // The other inputs are the borders of another axis, which shrink to match.
        let old = *graph.get(input).shape();
        let slice = p::Slice { axis, span: (0..size).into(), size: old[axis] };
        *input = if k == position {
            inner
        } else {
            graph.op(slice, vec![*input], old.with_size(axis, size).ok()?)
        };
    }
    Some((graph.op(op, inputs, shape), before, fill))
}

/// The positions that input `part` of a `Concat` takes on its axis.
fn extent(ends: &[usize], part: usize) -> Range<usize> {
    part.checked_sub(1).map_or(0, |before| ends[before])..ends[part]
}

/// If all but one of `parts` are borders of one value, which is `fill` if that is given: the position of
/// that one part, and the value.
fn borders(graph: &Editor<'_>, parts: &[Id], mut fill: Option<f64>) -> Option<(usize, f64)> {
    let mut middle = None;
    for (position, part) in parts.iter().enumerate().filter(|(_, part)| graph.get(part).count() > 0)
    {
        match uniform(graph, part) {
            Some(value) if *fill.get_or_insert(value) == value => {}
            _ if middle.replace(position).is_none() => {}
            _ => return None,
        }
    }
    middle.zip(fill)
}

/// The value of every element of `id`, if it is a view of a constant whose elements are all equal.
fn uniform<'a>(graph: &'a Editor<'_>, mut id: &'a Id) -> Option<f64> {
    while let Some(viewed) = graph.input_of(id, Op::is_view) {
        id = viewed;
    }
    graph.get(id).uniform()
}
