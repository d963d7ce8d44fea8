//! Batching rules: each primitive on samples, as primitives on their stacks.

use super::{Batched, is_open, own_stack, stack_of, stacked_shape, type_of, unwrapped};
use crate::runtime::backend::State;
use crate::runtime::{Dyn, Tensor, Value};
use crate::storage::Place;
use crate::{Backend, Device, ErrorKind, Type};
use keepdim_autodiff::__private::Batch;
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::{AxisSet, Integers, MAX_RANK, Permutation, Shape};
use std::sync::{Arc, OnceLock};

type Result<T = Tensor> = std::result::Result<T, ErrorKind>;

/// `op` of `inputs`, whose latest batch is `batch`.
pub(in crate::runtime) fn apply(
    op: &Op,
    inputs: &[&Value],
    ty: &Type,
    batch: Batch,
) -> Result<Value> {
    let is_full = |ty: &Type| ty.shape().rank() == MAX_RANK;
    if batch.size == 0
        || is_full(ty)
        || inputs.iter().filter_map(|it| Dyn::type_of(it)).any(|it| is_full(&it))
    {
        return each_sample(inputs, ty, batch, &|inputs| Dyn::apply(op, inputs, ty));
    }
    if let (Op::Matmul { .. } | Op::ConvolveWeightAdjoint { .. } | Op::ScatterAdd { .. }, &[a, b]) =
        (op, inputs)
        && ty.shape().rank() < MAX_RANK - 1
        && !is_open(batch)
    {
        let product = Some((*op, [a.clone(), b.clone()]));
        return Ok(Batched { batch, ty: *ty, stack: OnceLock::new(), product }.into());
    }
    Batched::of(batch, ty, &stacked(op, inputs, ty, batch)?)
}

/// As [`Backend::apply_in_place`], where one of the inputs is batched.
pub(in crate::runtime) fn apply_in_place(
    op: &Op,
    inputs: [&mut Value; 2],
    target: usize,
) -> Option<Result<()>> {
    let batch = super::latest(inputs.iter().map(|input| &**input))?;
    let [a, b] = inputs;
    let (overwritten, other) = if target == 0 { (a, b) } else { (b, a) };
    let State::Batched(own) = &mut overwritten.0 else { return None };
    if own.batch != batch || own.ty.shape().rank() == MAX_RANK || Arc::strong_count(own) > 1 {
        return None;
    }
    let (op, mut other) = (shifted(op, batch).ok()?, unwrapped(stack_of(other, batch).ok()?).ok()?);
    Dyn::apply_in_place(
        &op,
        if target == 0 { [own.stack_mut(), &mut other] } else { [&mut other, own.stack_mut()] },
        target,
    )
}

/// Calls `f` for one sample at a time. It is for what has no rule: a quantised layer, and arrays with no axis to spare.
pub(in crate::runtime) fn each_sample(
    inputs: &[&Value],
    ty: &Type,
    batch: Batch,
    f: &dyn Fn(&[&Value]) -> Result<Value>,
) -> Result<Value> {
    let place = Place::among(&Vec::from_iter(inputs.iter().map(|input| Dyn::device(input))));
    let mut rows = vec![Device::new(place).zeros([0, ty.shape().count()], ty.dtype())];
    for sample in 0..batch.size {
        let own = |input: &&Value| match own_stack(input, batch) {
            Some(stack) => unwrapped(stack.index(sample).reshape(*type_of(input)?.shape())),
            None => Ok((*input).clone()),
        };
        let inputs = inputs.iter().map(own).collect::<Result<Vec<_>>>()?;
        rows.push(
            Tensor::from_value(f(&Vec::from_iter(&inputs))?).reshape([1, ty.shape().count()]),
        );
    }
    Batched::of(batch, ty, &Tensor::concat(&rows, 0))
}

/// A primitive whose result has `shape`, and the dtype of `like`.
fn primitive(op: impl Into<Op>, inputs: &[Tensor], like: &Type, shape: Shape) -> Result {
    let inputs = inputs
        .iter()
        .map(|input| type_of(input.value()).map(|_| input.value()))
        .collect::<Result<Vec<_>>>()?;
    Dyn::apply(&op.into(), &inputs, &Type::new(like.dtype(), shape)).map(Tensor::from_value)
}

/// The same primitive on arrays that have one more axis, in front.
fn shifted(op: &Op, batch: Batch) -> Result<Op> {
    let later = |axes: AxisSet| axes.iter().map(|axis| axis + 1).collect();
    let longer = |shape: Shape| shape.splice(0..0, &[batch.size]);
    Ok(match *op {
        Op::Sum { axes, from, .. } => p::Sum { axes: later(axes), from: longer(from)? }.into(),
        Op::Max { axes, .. } => p::Max { axes: later(axes) }.into(),
        Op::Min { axes, .. } => p::Min { axes: later(axes) }.into(),
        Op::Variance { axes, correction, .. } => {
            p::Variance { axes: later(axes), correction }.into()
        }
        Op::Broadcast { axes, .. } => p::Broadcast { axes: later(axes) }.into(),
        Op::ArgMax { axis, .. } => p::ArgMax { axis: axis + 1 }.into(),
        Op::ArgMin { axis, .. } => p::ArgMin { axis: axis + 1 }.into(),
        Op::CumSum { axis, .. } => p::CumSum { axis: axis + 1 }.into(),
        Op::Reshape { from, .. } => p::Reshape { from: longer(from)? }.into(),
        Op::Slice { axis, span, size, .. } => p::Slice { axis: axis + 1, span, size }.into(),
        Op::Unslice { axis, span, .. } => p::Unslice { axis: axis + 1, span }.into(),
        Op::SetSlice { axis, span, .. } => p::SetSlice { axis: axis + 1, span }.into(),
        Op::Concat { axis, ends, .. } => p::Concat { axis: axis + 1, ends }.into(),
        Op::Gather { axis, size, .. } => p::Gather { axis: axis + 1, size }.into(),
        Op::ScatterAdd { axis, .. } => p::ScatterAdd { axis: axis + 1 }.into(),
        Op::ScatterMax { axis, .. } => p::ScatterMax { axis: axis + 1 }.into(),
        Op::Permute { order, .. } => {
            let order = [0].into_iter().chain(order.iter().map(|&axis| usize::from(axis) + 1));
            let ones = Shape::SCALAR.with_rank_at_least(order.clone().count());
            p::Permute { order: Permutation::new(order.collect::<Integers>(), &ones)? }.into()
        }
        // The others work on each element, or on the last axes.
        other => other,
    })
}

/// The stack of the results of `op`, whose type is `ty` for one sample.
pub(super) fn stacked(op: &Op, inputs: &[&Value], ty: &Type, batch: Batch) -> Result {
    let shape = stacked_shape(batch, ty)?;
    let (stack, plain) =
        (|k: usize| stack_of(inputs[k], batch), |k: usize| Tensor::from_value(inputs[k].clone()));
    let is_shared = |k: usize| inputs[k].batched().is_none_or(|it| it.batch != batch);
    // For a convolution: each sample's channels are groups of their own.
    let by_groups = |op: Op, b: Tensor| {
        let y = primitive(
            op,
            &[merged(&stack(0)?, 1), b],
            ty,
            ty.shape().with_size(1, batch.size * shape[2])?,
        )?;
        Ok(split(&y, 1, &shape))
    };
    match *op {
        Op::Matmul { transposes, .. } => {
            let operand = |k: usize| {
                Ok::<_, ErrorKind>(oriented(
                    if is_shared(k) { plain(k) } else { stack(k)? },
                    transposes[k],
                ))
            };
            let (a, b) = (operand(0)?, operand(1)?);
            Ok(if type_of(a.value())?.shape().last() == Some(&1) {
                a * b
            } else if is_shared(0) && shape.rank() == 3 && shape[2] < shape[1] {
                // `matmul` folds a batch into the rows of its left operand.
                b.transpose(1, 2).matmul(&a.transpose(0, 1)).transpose(1, 2)
            } else {
                a.matmul(&b)
            })
        }
        // The samples are more right-hand sides of the same matrices.
        Op::TriangularSolve { .. } | Op::LuSolve { .. } if is_shared(0) => {
            let last = ty.shape().rank() - 1;
            let wide = ty.shape().with_size(last, batch.size * ty.shape()[last])?;
            Ok(split(
                &primitive(*op, &[plain(0), merged(&stack(1)?, last)], ty, wide)?,
                last,
                &shape,
            ))
        }
        // The samples are more images.
        Op::Convolve { .. } | Op::ConvolveInputAdjoint { .. } | Op::WindowArgMax { .. }
            if (1..inputs.len()).all(is_shared) =>
        {
            let operands = Vec::from_iter(
                [merged(&stack(0)?, 0)].into_iter().chain((1..inputs.len()).map(plain)),
            );
            Ok(primitive(*op, &operands, ty, shape.flatten(0, 1)?)?.reshape(shape))
        }
        Op::Convolve { spacing, groups, .. } => by_groups(
            p::Convolve { spacing, groups: groups * batch.size }.into(),
            merged(&stack(1)?, 0),
        ),
        Op::ConvolveInputAdjoint { spacing, groups, .. } => by_groups(
            p::ConvolveInputAdjoint { spacing, groups: groups * batch.size }.into(),
            merged(&stack(1)?, 0),
        ),
        Op::ConvolveWeightAdjoint { spacing, groups, .. } => {
            let op = p::ConvolveWeightAdjoint { spacing, groups: groups * batch.size };
            Ok(primitive(
                op,
                &[merged(&stack(0)?, 1), merged(&stack(1)?, 1)],
                ty,
                shape.flatten(0, 1)?,
            )?
            .reshape(shape))
        }
        _ => {
            // The constants of a scalar function, and the table of a transform, are no samples.
            let samples =
                if matches!(op, Op::Fft { .. }) { 1 } else { op.elementwise_inputs(inputs.len()) };
            let operands =
                (0..inputs.len()).map(|k| if k < samples { stack(k) } else { Ok(plain(k)) });
            primitive(shifted(op, batch)?, &operands.collect::<Result<Vec<_>>>()?, ty, shape)
        }
    }
}

/// The sum over the batch of a product, as one product in which the samples are more terms.
pub(super) fn summed(op: &Op, [a, b]: &[Value; 2], ty: &Type, batch: Batch) -> Result {
    let (a, b, rank) = (stack_of(a, batch)?, stack_of(b, batch)?, ty.shape().rank());
    let [left, right] = match *op {
        Op::Matmul { transposes, .. } => {
            [rank - 1 - usize::from(transposes[0]), rank - 2 + usize::from(transposes[1])]
        }
        Op::ScatterAdd { axis, .. } => [axis; 2],
        _ => [0; 2],
    };
    primitive(*op, &[merged(&a, left), merged(&b, right)], ty, *ty.shape())
}

fn oriented(matrices: Tensor, is_transposed: bool) -> Tensor {
    if is_transposed { matrices.transpose(-1, -2) } else { matrices }
}

/// A stack as one array, with the samples one after another along their own `axis`.
fn merged(stack: &Tensor, axis: usize) -> Tensor {
    (0..axis).fold(stack.clone(), |x, k| x.transpose(k, k + 1)).flatten(axis, axis + 1)
}

/// The inverse of [`merged`], which gives a stack of this `shape`.
fn split(x: &Tensor, axis: usize, shape: &Shape) -> Tensor {
    let mut sizes = shape.to_vec();
    sizes[..=axis].rotate_left(1);
    (0..axis).rfold(x.reshape(&sizes[..]), |x, k| x.transpose(k, k + 1))
}
