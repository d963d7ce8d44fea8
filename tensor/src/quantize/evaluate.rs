//! What each value of a recovered graph computes, in real numbers. It is all differentiable.

use crate::ir::layer::Encoding;
use crate::ir::{Filter, Graph, Kind, Recovered, Value};
use crate::model::tflite::activate;
use crate::runtime::{PreparedLayer, tensor_of};
use crate::{DType, ErrorKind, Result, Tensor, Type};
use keepdim_autodiff::__private::replay;
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::{Shape, Spacing, keep};

/// `value` of its `inputs`.
pub(super) fn apply(value: &Value, inputs: &[Tensor]) -> Result<Tensor> {
    match &value.kind {
        Kind::Constant(dense) => tensor_of(dense.clone()),
        Kind::Op(op) => replay(op, &Vec::from_iter(inputs), &value.ty),
        Kind::Join(axis) => Tensor::concat(inputs, *axis),
        Kind::Recovered(layer) => recovered(layer, inputs, &value.ty)?,
        Kind::Layer(layer) => {
            let shapes = inputs.iter().map(Tensor::shape).collect::<Result<Vec<_>>>()?;
            let layer = PreparedLayer::new((**layer).clone(), &shapes, *value.shape());
            layer.map_err(ErrorKind::from)?.apply(inputs)
        }
        _ => return Err(ErrorKind::Argument("a loop or a pool has no elements").into()),
    }
    .check()
}

fn recovered(layer: &Recovered, inputs: &[Tensor], ty: &Type) -> Result<Tensor> {
    let x = &inputs[0];
    Ok(match *layer {
        Recovered::Filter(filter, activation) => {
            activate(sums(filter, x, &inputs[1], ty.shape())? + &inputs[2], activation)
        }
        Recovered::Pool { spacing, taps, is_max } => pool(x, spacing, taps, is_max, ty.shape())?,
        Recovered::Mean(axes) => x.mean(keep(axes)),
        Recovered::Softmax { beta } => (x * beta).softmax(-1),
        Recovered::LogSoftmax => x.log_softmax(-1),
        Recovered::Elementwise(op, activation) => {
            activate(elementwise(&op, inputs, ty.dtype())?, activation)
        }
        Recovered::Prelu => x.lt(0).select(x * &inputs[1], x),
        Recovered::Affine => x * &inputs[1] + &inputs[2],
        Recovered::Function { ref formula, .. } => function(formula, x)?,
        Recovered::Take(axis) => x.take(&inputs[1], axis),
        Recovered::Rounding(encoding) => standing_in(&rounded(x, encoding), x),
    })
}

/// The weighted sums of a filter, which have `shape`.
pub(super) fn sums(filter: Filter, x: &Tensor, weights: &Tensor, shape: &Shape) -> Result<Tensor> {
    let (op, order): (Op, _) = match filter {
        Filter::Dense => {
            return Ok(x.reshape((-1, weights.shape()?[1])).linear(weights, None).reshape(shape));
        }
        Filter::Convolve(spacing) => {
            let groups = x.shape()?[3] / weights.shape()?[3];
            (p::Convolve { spacing, groups }.into(), [0, 3, 1, 2])
        }
        Filter::ConvolveTransposed(spacing) => {
            (p::ConvolveInputAdjoint { spacing, groups: 1 }.into(), [3, 0, 1, 2])
        }
    };
    let operands = [x.permute([0, 3, 1, 2]), weights.permute(order).contiguous()];
    let ty = Type::new(DType::F32, Shape::new([shape[0], shape[3], shape[1], shape[2]])?);
    Ok(replay(&op, &operands.each_ref(), &ty).permute([0, 2, 3, 1]))
}

fn pool(
    x: &Tensor,
    spacing: Spacing,
    taps: [usize; 2],
    is_max: bool,
    shape: &Shape,
) -> Result<Tensor> {
    let (input, count) = (x.shape()?, shape[0] * shape[3]);
    let planes = x.permute([0, 3, 1, 2]).reshape([count, 1, input[1], input[2]]);
    let ty =
        |dtype| Shape::new([count, 1, shape[1], shape[2]]).map(|shape| Type::new(dtype, shape));
    let pooled = if is_max {
        let winners =
            replay(&p::WindowArgMax { spacing, taps }.into(), &[&planes], &ty(DType::I64)?);
        planes.flatten(2, 3).gather(&winners.flatten(2, 3), 2)
    } else {
        let ones = Tensor::ones([1, 1, taps[0], taps[1]], DType::F32).contiguous();
        let convolve = p::Convolve { spacing, groups: 1 }.into();
        replay(&convolve, &[&planes, &ones], &ty(DType::F32)?) / (taps[0] * taps[1])
    };
    Ok(pooled.reshape([shape[0], shape[3], shape[1], shape[2]]).permute([0, 2, 3, 1]))
}

fn elementwise(op: &Op, inputs: &[Tensor], dtype: DType) -> Result<Tensor> {
    let (operands, constants) = inputs.split_at(op.elementwise_inputs(inputs.len()));
    let mut shape = Shape::SCALAR;
    for operand in operands {
        shape = shape.broadcast(&operand.shape()?)?;
    }
    let operands = Vec::from_iter(operands.iter().map(|operand| operand.broadcast_to(shape)));
    Ok(replay(op, &Vec::from_iter(operands.iter().chain(constants)), &Type::new(dtype, shape)))
}

/// The `formula` of a function, of each element of `x`.
pub(super) fn function(formula: &Graph, x: &Tensor) -> Result<Tensor> {
    let mut results: Vec<Tensor> = Vec::with_capacity(formula.values.len());
    for value in &formula.values {
        let inputs = Vec::from_iter(value.inputs.iter().map(|&input| results[input].clone()));
        results.push(if let Kind::Argument(_) = value.kind {
            x.clone()
        } else {
            apply(value, &inputs)?
        });
    }
    Ok(results.swap_remove(formula.outputs[0]))
}

/// The least and the greatest real value that `encoding` holds.
pub(super) fn span(encoding: Encoding) -> [f32; 2] {
    let most = if encoding.dtype == DType::I8 { 127 } else { 32767 };
    [-most - 1, most].map(|end| encoding.scale() * (end - encoding.zero_point()) as f32)
}

/// The nearest values to `x` that `encoding` holds.
pub(super) fn rounded(x: &Tensor, encoding: Encoding) -> Tensor {
    let [low, high] = span(encoding);
    (x.detach().maximum(low).minimum(high) / encoding.scale()).round() * encoding.scale()
}

/// The elements of `values` with the derivatives of `smooth`. This is the *straight-through estimator*.
pub(super) fn standing_in(values: &Tensor, smooth: &Tensor) -> Tensor {
    if !smooth.is_tracked() {
        return values.detach();
    }
    let smooth = smooth.isfinite().select(smooth, 0);
    values.detach() + (&smooth - smooth.detach())
}
