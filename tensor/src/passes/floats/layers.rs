//! The rules that make layers.

use super::kind_of;
use crate::DType;
use crate::ir::layer::{Combine, Float, FloatFilters};
use crate::ir::{Graph, Id, Kind, Value};
use crate::passes::layout::{CHANNELS_LAST, in_order, permuted};
use crate::passes::rewrite::{Builder, Editor};
use crate::passes::stored::{Stored, constant, elements};
use crate::storage::Dense;
use keepdim_autodiff::backend::Op;
use keepdim_shape::{Layout, Permutation, Spacing};
use std::collections::HashMap;

/// Channels-last for a pool, which traces with its channels as a batch of `[planes, 1, height, width]`.
const PLANES_LAST: [usize; 4] = [1, 2, 3, 0];

/// How many products read each constant matrix, by the address of its first element.
type Uses = HashMap<usize, usize>;

pub(super) fn may_become_one(value: &Value) -> bool {
    let is_filter = matches!(value.op(), Some(Op::Convolve { .. } | Op::Matmul { .. }));
    (is_filter || matches!(value.kind, Kind::MaxPool { .. })) && value.ty.dtype() == DType::F32
}

/// The value of `id`, if it may become a layer and reads and writes some elements.
fn candidate(graph: &Editor<'_>, id: &Id) -> Option<Value> {
    let value = graph.get(id);
    let has_elements = [id].into_iter().chain(&value.inputs).all(|id| graph.get(id).count() > 0);
    (may_become_one(value) && has_elements).then(|| value.clone())
}

fn address(dense: &Dense) -> usize {
    dense.bytes().as_ptr().addr() + dense.layout().offset() * size_of::<f32>()
}

pub(super) fn matrix_uses(graph: &Graph) -> Uses {
    let mut uses = Uses::new();
    let products = graph.values.iter().filter(|it| matches!(it.op(), Some(Op::Matmul { .. })));
    for dense in products.flat_map(|it| &it.inputs).filter_map(|&input| constant(graph, input)) {
        *uses.entry(address(&dense)).or_default() += 1;
    }
    uses
}

/// A convolution or a product whose weights are constant.
pub(super) fn filters(graph: &mut Editor<'_>, id: &Id, uses: &Uses) -> Option<Id> {
    let value = candidate(graph, id)?;
    match *value.op()? {
        Op::Matmul { transposes, .. } => {
            [1, 0].into_iter().find_map(|side| dense(graph, &value, transposes, side, uses))
        }
        Op::Convolve { spacing, .. } => {
            let weights = constant(graph.graph, value.inputs[1])?;
            let (layout, shape) = (weights.layout(), weights.layout().shape());
            // Weights that are broadcast would grow in flash. Those of one plane may be an average pool's.
            (weights.stretched().is_empty() && shape[..2] != [1, 1]).then_some(())?;
            let order = Permutation::new(CHANNELS_LAST, shape).ok()?;
            let combine = unbiased(&weights, &layout.permute_by(&order).ok()?, shape[0]);
            windows(graph, &value, (spacing, [shape[2], shape[3]]), combine, &CHANNELS_LAST)
        }
        _ => None,
    }
}

fn unbiased(weights: &Dense, layout: &Layout, count: usize) -> Combine {
    Combine::Filters(FloatFilters {
        weights: elements(weights, layout).collect(),
        bias: vec![0.0; count],
        range: [f32::NEG_INFINITY, f32::INFINITY],
    })
}

/// A product whose operand on `side` is one constant matrix, and whose other operand is stored as dense rows.
///
/// A matrix that several products read is left as it is, since each might need it packed in a way of its own.
fn dense(
    graph: &mut Editor<'_>,
    value: &Value,
    transposes: [bool; 2],
    side: usize,
    uses: &Uses,
) -> Option<Id> {
    let weights = constant(graph.graph, value.inputs[side])?;
    (uses.get(&address(&weights)) == Some(&1)).then_some(())?;
    let rank = value.shape().rank();
    let turned = |is_turned: bool| {
        let mut order = Vec::from_iter(0..rank);
        order[rank - 2..].rotate_left(is_turned.into());
        order
    };
    // With the depth as its last axis.
    let order = |k: usize| turned(transposes[k] == (k == 0));
    let arranged = |k: usize, layout: &Layout| {
        layout.permute_by(&Permutation::new(&order(k), layout.shape()).ok()?).ok()
    };
    let matrix = arranged(side, weights.first_along(weights.stretched()).ok()?.layout())?;
    let rows = arranged(1 - side, &Stored::of(graph.graph, value.inputs[1 - side]).layout)?;
    let (count, depth) = (value.shape()[rank - 2 + side], rows.shape()[rank - 1]);
    let is_one_matrix =
        matrix.shape().count() == count * depth && matrix.shape()[rank - 2..] == [count, depth];
    (is_one_matrix && rows.is_contiguous()).then_some(())?;
    let float = Float { window: None, combine: unbiased(&weights, &matrix, count) };
    let x = permuted(graph, value.inputs[1 - side], &order(1 - side))?;
    in_order(graph, value, kind_of(float), vec![x], &turned(side == 0))
}

/// A max pool or an average pool whose input is stored channels-last.
pub(super) fn pool(graph: &mut Editor<'_>, id: &Id) -> Option<Id> {
    let value = candidate(graph, id)?;
    let (window, combine) = match value.kind {
        Kind::MaxPool { spacing, taps } => ((spacing, taps), Combine::Max),
        Kind::Op(Op::Convolve { spacing, .. }) => {
            let weights = constant(graph.graph, value.inputs[1])?;
            let &[1, 1, height, width] = weights.layout().shape().sizes() else { return None };
            let window = (spacing, [height, width]);
            match weights.uniform().filter(|_| is_planes_last(graph, &value)) {
                Some(weight) => (window, Combine::Sum(weight as f32)),
                None => {
                    let combine = unbiased(&weights, weights.layout(), 1);
                    return windows(graph, &value, window, combine, &CHANNELS_LAST);
                }
            }
        }
        _ => return None,
    };
    is_planes_last(graph, &value).then_some(())?;
    windows(graph, &value, window, combine, &PLANES_LAST)
}

fn is_planes_last(graph: &Editor<'_>, pool: &Value) -> bool {
    let layout = Stored::of(graph.graph, pool.inputs[0]).layout;
    let order = Permutation::new(PLANES_LAST, layout.shape());
    order.and_then(|order| layout.permute_by(&order)).is_ok_and(|it| it.is_contiguous())
}

/// Computes `value` by a layer on its first input, whose axes `order` puts as the layer wants them.
fn windows(
    graph: &mut Editor<'_>,
    value: &Value,
    (spacing, taps): (Spacing, [usize; 2]),
    combine: Combine,
    order: &[usize],
) -> Option<Id> {
    let input = graph.get(&value.inputs[0]).shape();
    let fits_32_bits = |k: usize| {
        let starts = value.shape()[2 + k].saturating_mul(spacing.stride()[k]);
        let reach = taps[k].saturating_mul(spacing.dilation()[k]);
        let parts = [starts, reach, spacing.before()[k], input[2 + k]];
        parts.into_iter().fold(0, usize::saturating_add) < i32::MAX as usize
    };
    (fits_32_bits(0) && fits_32_bits(1)).then_some(())?;
    let images = permuted(graph, value.inputs[0], order)?;
    let float = Float { window: Some((spacing, taps)), combine };
    in_order(graph, value, kind_of(float), vec![images], order)
}
