//! Pools. Each traces with its channels as a batch of `[planes, 1, height, width]`.

use super::filters::MOST_TAPS;
use crate::DType;
use crate::Type;
use crate::ir::inference::{Combine, Epilogue, InferenceLayer};
use crate::ir::{Graph, Id, Kind, Value};
use crate::passes::layout::{CHANNELS_LAST, in_order, permuted};
use crate::passes::max_pool::MaxPool;
use crate::passes::rewrite::{Builder, Editor, rewrite};
use crate::passes::stored::{Stored, constant, elements};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{Shape, Spacing};
use std::collections::HashMap;
use std::sync::Arc;

pub(super) struct Pool {
    /// The reshape that makes the planes.
    planes: Id,
    spacing: Spacing,
    taps: [usize; 2],
    /// The shape of the pooled planes.
    shape: Shape,
    combine: Combine,
}

/// Each pool, by its last value.
pub(super) fn find(graph: &mut Graph, readers: &[usize]) -> HashMap<Id, Pool> {
    let mut pools = HashMap::new();
    rewrite(graph, |graph, id| {
        let pool = Pool::max(graph, id, readers).or_else(|| Pool::mean(graph, id, readers));
        let is_fit = graph.get(id).ty.dtype() == DType::F32 && graph.get(id).count() > 0;
        pools.extend(pool.filter(|_| is_fit).map(|pool| (*id, pool)));
        None
    });
    pools
}

impl Pool {
    /// One whose winners a gradient needs is left as it is.
    fn max(graph: &Editor<'_>, id: &Id, readers: &[usize]) -> Option<Self> {
        let MaxPool { input, spacing, taps, shape, winners } = MaxPool::find(graph, id)?;
        let pool = Self { planes: input, spacing, taps, shape, combine: Combine::Max };
        winners.iter().all(|&id| readers[id] == 1).then_some(pool)
    }

    /// An average is a convolution with ones, over the count of each window.
    fn mean(graph: &Editor<'_>, id: &Id, readers: &[usize]) -> Option<Self> {
        let sums = *graph.input_of(id, |op| matches!(op, Op::Div { .. }))?;
        let value = graph.get(&sums);
        let Op::Convolve { spacing, .. } = *value.op()? else { return None };
        let ones = constant(graph.graph, value.inputs[1])?;
        let &[1, 1, height, width] = ones.layout().shape().sizes() else { return None };
        let counts = constant(graph.graph, graph.get(id).inputs[1])?;
        let is_shared = counts.stretched().contains(0);
        (is_shared && readers[sums] == 1 && height * width <= MOST_TAPS && ones.uniform()? == 1.0)
            .then_some(())?;
        let combine = Combine::Mean(
            elements(&counts, &counts.layout().span((0..1).into(), 0).ok()?).collect(),
        );
        Some(Self {
            planes: value.inputs[0],
            spacing,
            taps: [height, width],
            shape: *value.shape(),
            combine,
        })
    }

    /// The layer that takes the place of `end`, if its input is stored channels-last.
    pub fn layer(self, graph: &mut Editor<'_>, end: &Id) -> Option<Id> {
        let Self { planes, spacing, taps, shape, combine } = self;
        let source = *graph.input_of(&planes, |op| matches!(op, Op::Reshape { .. }))?;
        let (&[images, channels, ..], from) =
            (graph.get(&source).shape().sizes(), *graph.get(&planes).shape())
        else {
            return None;
        };
        (images * channels == shape[0] && from.count() > 0).then_some(())?;
        let [from, to] = [from, shape].map(|shape| shape.splice(0..2, &[images, channels]).ok());
        let stored = Stored::of(graph.graph, source).layout.reshape(&from?)?;
        (channels > 1 && stored.permute(CHANNELS_LAST).ok()?.is_contiguous()).then_some(())?;
        let x = graph.reshape(source, from?);
        let x = permuted(graph, x, &CHANNELS_LAST)?;
        let layer = InferenceLayer { spacing, taps, combine, epilogue: Epilogue::none(0) };
        let value = Value { ty: Type::new(DType::F32, to?), ..graph.get(end).clone() };
        let result =
            in_order(graph, &value, Kind::Inference(Arc::new(layer)), vec![x], &CHANNELS_LAST)?;
        Some(graph.reshape(result, *graph.get(end).shape()))
    }
}
