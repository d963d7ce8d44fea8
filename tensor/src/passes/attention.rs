//! Folds constant factors of queries and keys into the scale of their attention.
//!
//! PyTorch's exporter multiplies each by the root of the scale. In a decoder, that would copy the whole cache of keys
//! at every step.

use super::rewrite::{Builder, Editor, rewrite};
use super::stored::Stored;
use crate::ir::{Graph, Id, Kind};
use keepdim_autodiff::backend::Op;

pub(crate) fn fold_attention_scales(graph: &mut Graph) {
    if !graph.values.iter().any(|value| matches!(value.op(), Some(Op::Attend { .. }))) {
        return;
    }
    rewrite(graph, |graph, id| {
        let value = graph.get(id);
        let mut op = *value.op().filter(|op| matches!(op, Op::Attend { .. }))?;
        let (mut inputs, ty) = (value.inputs.clone(), value.ty);
        // With more columns than the values have, it keeps statistics for a backward pass, which must find the
        // very same scores.
        (ty.shape().last() == graph.get(&inputs[2]).shape().last()).then_some(())?;
        let Op::Attend { scale, .. } = &mut op else { return None };
        for input in &mut inputs[..2] {
            if let Some((unscaled, factor)) = unscaled(graph, *input) {
                (*input, *scale) = (unscaled, *scale * factor);
            }
        }
        (inputs != graph.get(id).inputs).then(|| graph.add(Kind::Op(op), inputs, ty))
    });
}

/// If `id` is a view of a product with one number: the same view of the other factor, and that number.
fn unscaled(graph: &mut Editor<'_>, id: Id) -> Option<(Id, f64)> {
    let Stored { base, views, .. } = Stored::of(graph.graph, id);
    let product = graph.get(&base);
    matches!(product.op()?, Op::Mul { .. }).then_some(())?;
    let number = |side: usize| {
        let constant = Stored::of(graph.graph, product.inputs[side]).base;
        Some((product.inputs[1 - side], graph.get(&constant).uniform()?))
    };
    let (mut x, factor) =
        number(1).or_else(|| number(0)).filter(|it| (1e-6..1e6).contains(&it.1))?;
    for view in views {
        let (kind, ty) = (graph.get(&view).kind.clone(), graph.get(&view).ty);
        x = graph.add(kind, vec![x], ty);
    }
    Some((x, factor))
}
