//! Folds a bias, a batch norm and a clamp into the filters before them.

use super::{float_of, kind_of};
use crate::ir::layer::{Combine, Float, FloatFilters};
use crate::ir::{Id, Kind};
use crate::passes::rewrite::{Builder, Editor};
use crate::passes::stored::{Stored, constant, elements};
use crate::storage::Dense;
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::Layout;

/// Enough for a bias, the four steps of a batch norm, and two bounds.
pub(super) const MOST_STEPS: usize = 8;

/// `clamp_min` and `clamp_max` trace to a comparison and a select. With a constant bound, each is one primitive.
pub(super) fn clamp_as_extreme(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = graph.get(id);
    let (Op::Select { .. }, &[condition, bound, x]) = (value.op()?, &value.inputs[..]) else {
        return None;
    };
    let (condition, shape) = (graph.get(&condition), *value.shape());
    let (Op::LessEqual { .. }, &[low, high]) = (condition.op()?, &condition.inputs[..]) else {
        return None;
    };
    let number = |id: Id| constant(graph.graph, id)?.uniform();
    let (op, other): (Op, Id) = match x {
        _ if x == low => (p::Maximum.into(), high),
        _ if x == high => (p::Minimum.into(), low),
        _ => return None,
    };
    (number(bound)? == number(other)?).then(|| graph.op(op, vec![x, bound], shape))
}

/// Takes the elementwise operation `id` into the filters whose result only it reads. `readers` are those of each value
/// that was there when the round began.
pub(super) fn absorb(graph: &mut Editor<'_>, id: &Id, readers: &[usize]) -> Option<Id> {
    let value = graph.get(id);
    let op = *value.op().filter(|op| op.is_elementwise())?;
    let (side, Stored { base, views, layout }) = (0..value.inputs.len().min(2))
        .map(|side| (side, Stored::of(graph.graph, value.inputs[side])))
        .find(|(_, stored)| float_of(&graph.get(&stored.base).kind).is_some())?;
    views.iter().chain([&base]).all(|&id| readers.get(id) == Some(&1)).then_some(())?;
    let layer = graph.get(&base).clone();
    let Float { window, combine: Combine::Filters(filters) } = float_of(&layer.kind)? else {
        return None;
    };
    let other = || constant(graph.graph, *value.inputs.get(1 - side)?);
    let by_filter = || by_filter(&*other()?, &layout, filters.bias.len());
    let bound = || other()?.uniform().map(|bound| bound as f32);
    let filters = match op {
        Op::Relu { .. } => clamped(filters, 0.0, f32::max),
        Op::Maximum { .. } => clamped(filters, bound()?, f32::max),
        Op::Minimum { .. } => clamped(filters, bound()?, f32::min),
        Op::Add { .. } => affine(filters, &by_filter()?, |it| (1.0, it))?,
        Op::Sub { .. } if side == 0 => affine(filters, &by_filter()?, |it| (1.0, -it))?,
        Op::Mul { .. } => affine(filters, &by_filter()?, |it| (it, 0.0))?,
        Op::Div { .. } if side == 0 => affine(filters, &by_filter()?, |it| (it.recip(), 0.0))?,
        _ => return None,
    };
    let kind = kind_of(Float { window: *window, combine: Combine::Filters(filters) });
    let mut result = graph.add(kind, layer.inputs.clone(), layer.ty);
    // The module's comments and its profile name the layer by the call that made the filters.
    let made = &mut graph.graph.values[result];
    (made.serial, made.caller) = (layer.serial, layer.caller);
    for view in views {
        let (kind, ty): (Kind, _) = (graph.get(&view).kind.clone(), graph.get(&view).ty);
        result = graph.add(kind, vec![result], ty);
    }
    Some(result)
}

/// The element of `constant` that meets each of `count` filters, if it is always the same. `layout` is the view of their
/// result that it is combined with.
fn by_filter(constant: &Dense, layout: &Layout, count: usize) -> Option<Vec<f32>> {
    let mut found = vec![None; count];
    for (at, element) in layout.offsets().zip(elements(constant, constant.layout())) {
        (*found[at % count].get_or_insert(element) == element).then_some(())?;
    }
    found.into_iter().collect()
}

fn clamped(filters: &FloatFilters, bound: f32, extreme: fn(f32, f32) -> f32) -> FloatFilters {
    FloatFilters { range: filters.range.map(|end| extreme(end, bound)), ..filters.clone() }
}

/// The filters followed by a scale and a shift, which `step` gives for each of `constants`.
fn affine(
    filters: &FloatFilters,
    constants: &[f32],
    step: fn(f32) -> (f32, f32),
) -> Option<FloatFilters> {
    (filters.range == [f32::NEG_INFINITY, f32::INFINITY]).then_some(())?;
    let (steps, mut filters) =
        (Vec::from_iter(constants.iter().copied().map(step)), filters.clone());
    for (bias, (scale, shift)) in filters.bias.iter_mut().zip(&steps) {
        *bias = *bias * scale + shift;
    }
    if steps.iter().any(|&(scale, _)| scale != 1.0) {
        let rows = filters.weights.chunks(filters.weights.len() / steps.len()).zip(&steps);
        let scaled = rows.flat_map(|(row, (scale, _))| row.iter().map(move |it| it * scale));
        filters.weights = scaled.collect();
    }
    filters.weights.iter().chain(&filters.bias).all(|it| it.is_finite()).then_some(filters)
}
