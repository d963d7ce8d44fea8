//! Rules that are applied to each lazy operation as the program calls it.
//!
//! They cannot wait for the whole graph, because they change which values are
//! [expanded](crate::ir::Value::is_expanded), and later calls choose between a fast path and a
//! composite by that.

use super::Builder;
use crate::Type;
use crate::ir::{Kind, Value};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::{AxisSet, Permutation, Shape};

/// `x * 1`, `1 * x` and `x / 1` are `x`. Every backward pass starts with such a product.
pub(crate) fn drop_factor_of_one<B: Builder>(graph: &mut B, id: &B::Id) -> Option<B::Id> {
    let value = graph.get(id);
    match (value.op()?, &value.inputs[..]) {
        (Op::Mul { .. } | Op::Div { .. }, [x, one]) if is_one(graph, one) => Some(x.clone()),
        (Op::Mul { .. }, [one, x]) if is_one(graph, one) => Some(x.clone()),
        _ => None,
    }
}

fn is_one<'a, B: Builder>(graph: &'a B, mut id: &'a B::Id) -> bool {
    while let Some(viewed) = graph.input_of(id, Op::is_view) {
        id = viewed;
    }
    matches!(&graph.get(id).kind, Kind::Constant(dense) if dense.only_float() == Some(1.0))
}

/// Where every operand of an elementwise operation is broadcast along an axis, the operation is done
/// once, and its result is broadcast.
pub(crate) fn delay_broadcast<B: Builder>(graph: &mut B, id: &B::Id) -> Option<B::Id> {
    let value = graph.get(id);
    let (&op, ty) = (value.op().filter(|op| op.is_elementwise())?, value.ty);
    let operands = &value.inputs[..op.elementwise_inputs(value.inputs.len())];
    let axes = !operands
        .iter()
        .fold(AxisSet::EMPTY, |axes, input| axes.union(!stretched(graph.get(input))));
    if axes.is_empty() || value.count() == 0 {
        return None;
    }
    let (compact, arity) = (ty.shape().reduced(axes), operands.len());
    let mut inputs = value.inputs.clone();
    for input in &mut inputs[..arity] {
        *input = match graph.get(input) {
            Value { kind: Kind::Constant(dense), .. } => {
                graph.constant(dense.first_along(axes).ok()?)
            }
            broadcast => graph.broadcast(broadcast.inputs[0].clone(), compact),
        };
    }
    let result = graph.add(Kind::Op(op), inputs, Type::new(ty.dtype(), compact));
    Some(graph.broadcast(result, *ty.shape()))
}

/// The axes along which `value` is known to be broadcast.
fn stretched<I>(value: &Value<I>) -> AxisSet {
    match &value.kind {
        Kind::Constant(dense) => dense.stretched(),
        Kind::Op(Op::Broadcast { axes, .. }) => *axes,
        _ => AxisSet::EMPTY,
    }
}

/// Writes a matmul as a sum of products, if it reads a large expanded matrix beside a thin one, or
/// makes a large matrix from two thin ones. That sum fuses, so the large matrix is never stored.
/// A thin side may be `widest` long if that saves much memory.
pub(crate) fn expand_thin_matmul<B: Builder>(
    graph: &mut B,
    id: &B::Id,
    widest: usize,
) -> Option<B::Id> {
    let value = graph.get(id);
    let (&Op::Matmul { transposes, .. }, [a, b]) = (value.op()?, &value.inputs[..]) else {
        return None;
    };
    let (count, [left, right]) = (value.count(), [a, b].map(|id| graph.get(id)));
    let &[rows, columns] = value.shape().last_chunk()?;
    let depth = left.shape().last_chunk::<2>()?[usize::from(!transposes[0])];
    // The matmul kernel is about three times as fast, which only a saving of much memory outweighs.
    let pays = |large: usize, thin: usize| {
        large >= 1 << 16 && thin <= if large >= 1 << 25 { widest } else { 16 }
    };
    let reads = |matrix: &Value<_>, thin| {
        matrix.op().is_some() && matrix.is_expanded() && pays(matrix.count(), thin)
    };
    let makes = pays(count, depth) && count / 2 >= left.count().max(right.count());
    (reads(left, columns) || reads(right, rows) || makes).then(|| matmul_as_sum(graph, id))?
}

/// A matmul as a sum of products.
pub(crate) fn matmul_as_sum<B: Builder>(graph: &mut B, id: &B::Id) -> Option<B::Id> {
    let (value, shape) = (graph.get(id), *graph.get(id).shape());
    let (&Op::Matmul { transposes, .. }, [a, b]) = (value.op()?, &value.inputs[..]) else {
        return None;
    };
    let (batch, &[rows, columns]) = shape.split_last_chunk()?;
    let depth = graph.get(a).shape().last_chunk::<2>()?[usize::from(!transposes[0])];
    let batched = |sizes: [usize; 3]| Shape::new(&[batch, &sizes].concat()[..]).ok();
    let terms = batched([rows, depth, columns])?;
    let operands = [(a.clone(), [rows, depth, 1]), (b.clone(), [1, depth, columns])];
    let mut factors = Vec::new();
    for ((mut matrix, sizes), is_transposed) in operands.into_iter().zip(transposes) {
        if is_transposed {
            matrix = graph.permute(matrix, Permutation::swap(-1, -2, &shape).ok()?)?;
        }
        let aligned = graph.reshape(matrix, batched(sizes)?);
        factors.push(graph.broadcast(aligned, terms));
    }
    let mut sum = graph.op(p::Mul, factors, terms);
    if depth != 1 {
        let axes = AxisSet::single(batch.len() + 1);
        sum = graph.op(p::Sum { axes, from: terms }, vec![sum], terms.reduced(axes));
    }
    Some(graph.reshape(sum, shape))
}
