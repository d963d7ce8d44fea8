//! Turns products, convolutions and pools of `f32` into [layers](Float), for firmware that chooses speed.

mod epilogue;
mod layers;

use super::layout::keep_order;
use super::rewrite::{Builder, Editor, rewrite};
use crate::DType;
use crate::ir::layer::{Encoding, Float, Operation};
use crate::ir::{Graph, Id, Kind, Layer};
use keepdim_autodiff::backend::Op;
use std::sync::Arc;

/// Max pools must have been [recovered](super::recover_max_pools).
pub(crate) fn make_float_layers(graph: &mut Graph) {
    if !graph.values.iter().any(layers::may_become_one) {
        return;
    }
    graph.prune();
    rewrite(graph, epilogue::clamp_as_extreme);
    let uses = layers::matrix_uses(graph);
    rewrite(graph, |graph, id| layers::filters(graph, id, &uses));
    // Each round takes one more step into each layer.
    for _ in 0..epilogue::MOST_STEPS {
        let readers = graph.reader_counts();
        if !rewrite(graph, |graph, id| epilogue::absorb(graph, id, &readers)) {
            break;
        }
    }
    let count = graph.values.len();
    // The order of a Fourier transform is kept too, so that a spectrogram's frames stay its rows.
    let leads = |graph: &Editor<'_>, base: Id| {
        let value = graph.get(&base);
        base >= count
            || matches!(value.op(), Some(Op::Fft { .. }))
            || float_of(&value.kind).is_some()
    };
    rewrite(graph, |graph, id| layers::pool(graph, id).or_else(|| keep_order(graph, id, &leads)));
}

fn kind_of(float: Float) -> Kind {
    let plain = Encoding::plain(DType::F32);
    Kind::Layer(Arc::new(Layer::new(Operation::Float(float), &[plain], plain)))
}

fn float_of(kind: &Kind) -> Option<&Float> {
    let Kind::Layer(layer) = kind else { return None };
    if let Operation::Float(float) = &layer.operation { Some(float) } else { None }
}
