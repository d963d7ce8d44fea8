//! Products and convolutions whose weights are constant.

use super::epilogue::Tail;
use crate::DType;
use crate::ir::inference::{Combine, InferenceLayer};
use crate::ir::{Graph, Id, Kind};
use crate::passes::layout::{CHANNELS_LAST, in_order, permuted};
use crate::passes::rewrite::{Builder, Editor};
use crate::passes::stored::constant;
use crate::storage::Dense;
use keepdim_autodiff::backend::Op;
use keepdim_shape::{Shape, Spacing};
use std::sync::Arc;

/// Fewer filters than this leave too many lanes of a vector empty.
const FEWEST_FILTERS: usize = 4;
/// Longer sums need the compensation that the eager kernels give them.
const MOST_TERMS: usize = 1 << 16;
/// The same for a depthwise layer, whose sums are not cut into blocks.
pub(super) const MOST_TAPS: usize = 1 << 10;

/// A value that can become a layer.
#[derive(Clone)]
pub(super) struct Filters {
    pub id: Id,
    /// `[filters, height, width, channels of a group]`.
    weights: Arc<Dense>,
    groups: usize,
    spacing: Spacing,
    /// The order of the input's axes in which the terms are last, and that of the result's in which the filters are.
    orders: [&'static [usize]; 2],
}

impl Filters {
    pub fn of(graph: &Graph, id: Id) -> Option<Self> {
        let value = &graph.values[id];
        let (op, &[x, w]) = (value.op()?, &value.inputs[..]) else { return None };
        matches!(op, Op::Convolve { .. } | Op::Matmul { .. }).then_some(())?;
        let (input, output) = (graph.values[x].shape(), value.shape());
        (value.ty.dtype() == DType::F32 && input.count() > 0 && output.count() > 0).then_some(())?;
        // Weights that are broadcast would grow by being packed.
        let weights = constant(graph, w).filter(|weights| weights.stretched().is_empty())?;
        let (layout, groups, spacing, orders) = match *op {
            Op::Convolve { spacing, groups, .. } => {
                let layout = weights.layout().permute(CHANNELS_LAST).ok()?;
                (layout, groups, spacing, [&CHANNELS_LAST[..]; 2])
            }
            Op::Matmul { transposes, .. } if output.rank() == 2 => {
                let rows = if transposes[1] {
                    *weights.layout()
                } else {
                    weights.layout().transposed()?
                };
                let layout = rows.reshape(&rows.shape().splice(1..1, &[1, 1]).ok()?)?;
                let first: &[usize] = if transposes[0] { &[1, 0] } else { &[0, 1] };
                (layout, 1, Spacing::new([1; 2], [1; 2], [0; 2]), [first, &[0, 1]])
            }
            _ => return None,
        };
        let filters = Self { id, weights: weights.view(layout), groups, spacing, orders };
        let (count, terms) = (filters.count(), layout.shape().count() / filters.count());
        let suits = match filters.is_depthwise() {
            true => count >= FEWEST_FILTERS && terms <= MOST_TAPS,
            false => count / groups >= FEWEST_FILTERS && terms <= MOST_TERMS,
        };
        (suits && (output.rank() == 2 || filters.has_modest_padding(input, output)))
            .then_some(filters)
    }

    pub fn count(&self) -> usize {
        self.weights.layout().shape()[0]
    }

    pub fn is_depthwise(&self) -> bool {
        self.groups == self.count() && self.weights.layout().shape()[3] == 1
    }

    fn taps(&self) -> [usize; 2] {
        [1, 2].map(|axis| self.weights.layout().shape()[axis])
    }

    /// A layer makes a padded copy of its input, which must not be far larger than that and the result.
    fn has_modest_padding(&self, input: &Shape, output: &Shape) -> bool {
        let Self { spacing, .. } = self;
        let padded = |axis: usize| {
            let starts = output[2 + axis].saturating_mul(spacing.stride()[axis]);
            let span = self.taps()[axis].saturating_mul(spacing.dilation()[axis]);
            starts.saturating_add(span).saturating_add(spacing.before()[axis])
        };
        let pixels = (input[2] * input[3]).max(output[2] * output[3]);
        padded(0).saturating_mul(padded(1)) / 16 <= pixels.max(256)
    }
}

/// The layer that takes the place of `end`, which is the last value of `tail`.
pub(super) fn layer(graph: &mut Editor<'_>, end: &Id, tail: Tail) -> Option<Id> {
    let Tail { filters, epilogue, residual } = tail;
    let (taps, value) = (filters.taps(), graph.get(&filters.id).clone());
    let Filters { weights, groups, spacing, orders, .. } = filters;
    let mut inputs = vec![permuted(graph, value.inputs[0], orders[0])?];
    if let Some((sum, side)) = residual {
        let residual = graph.reshape(graph.get(&sum).inputs[side], *value.shape());
        inputs.push(permuted(graph, residual, orders[1])?);
    }
    let layer =
        InferenceLayer { spacing, taps, combine: Combine::Filters { weights, groups }, epilogue };
    let result = in_order(graph, &value, Kind::Inference(Arc::new(layer)), inputs, orders[1])?;
    Some(graph.reshape(result, *graph.get(end).shape()))
}
