//! Makes [inference layers](InferenceLayer), for a plan that will run many times.
//!
//! | file | finds |
//! |---|---|
//! | `filters` | The products and convolutions whose weights are constant |
//! | `epilogue` | The biases, batch norms and residuals that follow each |
//! | `activation` | The activation after those, however it was written |
//! | `pools` | The pools, which become layers where their input is channels-last already |
//!
//! What lies between the layers then stays channels-last too.

mod activation;
mod epilogue;
mod filters;
mod pools;

use super::layout::{in_order, keep_order, permuted, stored_order};
use super::rewrite::{Builder, Editor, rewrite};
use super::stored::Stored;
use crate::ir::{Graph, Id, Kind, Value};
use keepdim_autodiff::backend::Op;

/// Pads must have been folded, and concatenations flattened.
pub(crate) fn make_inference_layers(graph: &mut Graph) {
    let readers = graph.reader_counts();
    let mut tails = epilogue::find(graph, &readers);
    if tails.is_empty() {
        return;
    }
    let is_dense = |graph: &Graph, id: Id| Stored::of(graph, id).layout.is_contiguous();
    let were_dense = Vec::from_iter(graph.outputs.iter().map(|&id| is_dense(graph, id)));
    let (mut pools, first_new) = (pools::find(graph, &readers), graph.values.len());
    let is_new = &|_: &Editor<'_>, base: Id| base >= first_new;
    rewrite(graph, |graph, id| {
        if let Some(tail) = tails.remove(id) {
            return filters::layer(graph, id, tail);
        }
        if let Some(layer) = pools.remove(id).and_then(|pool| pool.layer(graph, id)) {
            return Some(layer);
        }
        let value = graph.get(id);
        let (axis, first) = match (&value.kind, value.inputs.first()) {
            (&Kind::Join(axis) | &Kind::Op(Op::Concat { axis, .. }), _) => (Some(axis), None),
            (_, first) => (None, first.copied()),
        };
        match (axis, value.op()) {
            (Some(axis), _) => {
                let (order, value) = (stored_order(graph, &value.inputs, is_new)?, value.clone());
                join(graph, &value, axis, &order)
            }
            // The second reshape of two may be a view where the first is not.
            (_, Some(Op::Reshape { .. })) => {
                let is_reshape = |op: &Op| matches!(op, Op::Reshape { .. });
                let (first, shape) = (first.filter(|&it| it >= first_new)?, *value.shape());
                let source = *graph.input_of(&first, is_reshape)?;
                Some(graph.reshape(source, shape))
            }
            (
                _,
                Some(
                    Op::Convolve { .. }
                    | Op::ConvolveInputAdjoint { .. }
                    | Op::ConvolveWeightAdjoint { .. },
                ),
            ) => {
                let value = value.clone();
                with_dense_inputs(graph, value, is_new)
            }
            _ => keep_order(graph, id, is_new),
        }
    });
    // A user may read a result as a slice.
    for (position, was_dense) in were_dense.into_iter().enumerate() {
        let id = graph.outputs[position];
        if was_dense && !is_dense(graph, id) {
            let value = &graph.values[id];
            let (kind, footprint) = (Kind::Op(Op::COPY), value.count());
            graph.outputs[position] =
                graph.push(Value { kind, inputs: vec![id], footprint, ..value.clone() });
        }
    }
}

/// The concatenation `value`, done with its axes in `order`.
fn join(graph: &mut Editor<'_>, value: &Value, axis: usize, order: &[usize]) -> Option<Id> {
    let parts = value.inputs.iter().map(|&part| permuted(graph, part, order));
    let (parts, axis) = (parts.collect::<Option<_>>()?, order.iter().position(|&it| it == axis)?);
    in_order(graph, value, Kind::Join(axis), parts, order)
}

/// A convolution that is no layer wants its rows dense, so it gets a copy of what is channels-last.
fn with_dense_inputs(
    graph: &mut Editor<'_>,
    Value { kind, mut inputs, ty, .. }: Value,
    leads: super::layout::Leads<'_>,
) -> Option<Id> {
    let mut is_changed = false;
    for input in &mut inputs {
        if stored_order(graph, &[*input], leads).is_some() {
            (*input, is_changed) =
                (graph.op(Op::COPY, vec![*input], *graph.get(input).shape()), true);
        }
    }
    is_changed.then(|| graph.add(kind, inputs, ty))
}
