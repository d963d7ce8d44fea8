//! Primitives that are better done as others. These apply as each operation is called.

use super::{Kind, Node};
use crate::host::State;
use crate::{Backend, Dyn, Tensor, Type, Value};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, MAX_RANK};

/// `op` of `inputs` in a better form, if it has one.
pub(crate) fn rewrite(op: &Op, inputs: &[&Value], output: &Type) -> Option<Tensor> {
    match op {
        Op::Matmul { transposes, .. } => thin_product(inputs, *transposes, output),
        _ if op.is_elementwise() => {
            without_one(op, inputs).or_else(|| before_stretching(op, inputs, output))
        }
        _ => None,
    }
}

/// A lazy product with 1, or quotient by it, is the other operand. Every backward pass starts with one.
fn without_one(op: &Op, inputs: &[&Value]) -> Option<Tensor> {
    let others: &[usize] = match op {
        _ if !inputs.iter().any(|input| Dyn::is_deferred(input)) => &[],
        Op::Mul { .. } => &[0, 1],
        Op::Div { .. } => &[0],
        _ => &[],
    };
    let other = others.iter().find(|&&other| is_one(inputs[1 - other]))?;
    Some(Tensor::from_value(inputs[*other].clone()).lazy())
}

fn is_one(value: &Value) -> bool {
    let mut node = match &value.0 {
        State::Dense(dense) => return dense.only_float() == Some(1.0),
        State::Lazy(node) => node,
        State::Failed(_) => return false,
    };
    loop {
        match &node.kind {
            Kind::Op(op) if op.is_view() => node = &node.inputs[0],
            Kind::Constant(dense) => return dense.only_float() == Some(1.0),
            _ => return false,
        }
    }
}

/// Where every operand repeats along an axis, the work is done once, and the result repeats.
fn before_stretching(op: &Op, inputs: &[&Value], output: &Type) -> Option<Tensor> {
    let arity = if let Op::Map { kernel, .. } = op { kernel.arity() } else { inputs.len() };
    let mut axes = !AxisSet::EMPTY;
    for input in &inputs[..arity] {
        axes = !(!axes).union(!stretched(input));
        if axes.is_empty() || output.shape().count() == 0 {
            return None;
        }
    }
    let compact = Type::new(output.dtype(), output.shape().reduced(axes));
    let shrink = |input: &&Value| match &input.0 {
        State::Lazy(node) if !node.inputs.is_empty() => {
            Tensor::from_value(Value(State::Lazy(node.inputs[0].clone())))
                .broadcast_to(compact.shape())
        }
        State::Lazy(node) => match &node.kind {
            Kind::Constant(dense) => first(&Value(State::Dense(dense.clone())), axes).lazy(),
            _ => first(input, axes),
        },
        _ => first(input, axes),
    };
    let shrunk: Vec<_> = inputs[..arity].iter().map(shrink).collect();
    let operands: Vec<_> =
        shrunk.iter().map(Tensor::value).chain(inputs[arity..].iter().copied()).collect();
    // If this fails, the plain way reports it with the caller's shapes.
    let result = crate::host::apply(op, &operands, &compact).ok()?;
    Some(Tensor::from_value(result).broadcast_to(output.shape()))
}

fn first(value: &Value, axes: AxisSet) -> Tensor {
    axes.iter().fold(Tensor::from_value(value.clone()), |x, axis| x.slice(..1, axis))
}

/// The axes along which `value` is known to repeat.
fn stretched(value: &Value) -> AxisSet {
    match &value.0 {
        State::Dense(dense) => dense.stretched(),
        State::Lazy(node) => match &node.kind {
            Kind::Constant(dense) => dense.stretched(),
            Kind::Op(Op::Broadcast { axes, .. }) => *axes,
            _ => AxisSet::EMPTY,
        },
        State::Failed(_) => AxisSet::EMPTY,
    }
}

/// A lazy product of a large expanded matrix and a thin one, or of two thin ones that make a large
/// one, is a sum of products. That fuses, so the large matrix is never stored.
fn thin_product(inputs: &[&Value], transposes: [bool; 2], output: &Type) -> Option<Tensor> {
    let lazy =
        |side: usize| if let State::Lazy(node) = &inputs[side].0 { Some(&**node) } else { None };
    let is_exported = [0, 1].map(lazy).into_iter().flatten().map(Node::is_exported).max()?;
    if is_exported || output.shape().rank() == MAX_RANK {
        return None;
    }
    let shapes =
        [0, 1].map(|side| Tensor::from_value(inputs[side].clone()).shape().unwrap_or_default());
    let (&[rows, columns], count) = (output.shape().last_chunk()?, output.shape().count());
    let depth = shapes[0].last_chunk::<2>()?[usize::from(!transposes[0])];
    // The matmul kernel is about three times as fast, which only a saving of much memory outweighs.
    let pays = |large: usize, thin: usize| {
        large >= 1 << 16 && thin <= if large >= 1 << 25 { 256 } else { 16 }
    };
    let reads =
        |side, thin| lazy(side).is_some_and(Node::is_expanded) && pays(shapes[side].count(), thin);
    let makes = pays(count, depth) && count / 2 >= shapes[0].count().max(shapes[1].count());
    if !(reads(0, columns) || reads(1, rows) || makes) {
        return None;
    }
    let [a, b] = [0, 1].map(|side| {
        let x = Tensor::from_value(inputs[side].clone()).lazy();
        if transposes[side] { x.transpose(-1, -2) } else { x }
    });
    (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2).check().ok()
}
