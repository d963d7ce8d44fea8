//! The primitives, each as a formula for one element.

use crate::{Buffer, filled};
use keepdim_autodiff::backend::{Op, ScalarKernel};
use keepdim_autodiff::shape::{self, Shape, Span};
use keepdim_autodiff::{DType, ErrorKind, Type};

/// The elements of the result of `op`.
pub fn evaluate(op: Op, inputs: &[&Buffer], output: &Type) -> Result<Vec<f64>, ErrorKind> {
    let (x, y, shape) = (inputs[0], inputs[inputs.len() - 1], output.shape());
    let out = filled(shape.count(), 0.0)?;
    let (a, b) = (&x.elements, &y.elements);
    // Each of these fills the result. The first two go by position, and `each` by index.
    let unary = |out, f: fn(f64) -> f64| fill(out, |k| f(a[k]));
    let binary = |out, f: fn(f64, f64) -> f64| fill(out, |k| f(a[k], b[k]));
    let each = |out, f: &dyn Fn(Vec<usize>) -> f64| fill(out, |k| f(index_of(k, shape)));
    // Combines each element of `x` with the one of the result at the index that `to` gives.
    let fold = |mut out: Vec<f64>, start, f: fn(f64, f64) -> f64, to: &dyn Fn(_) -> Vec<usize>| {
        out.fill(start);
        for (k, &element) in a.iter().enumerate() {
            let total = &mut out[position_of(&to(index_of(k, x.ty.shape())), shape)];
            *total = f(*total, element);
        }
        out
    };
    Ok(match op {
        Op::Neg { .. } => unary(out, |x| -x),
        Op::Abs { .. } => unary(out, f64::abs),
        Op::Sign { .. } => unary(out, |x| if x == 0.0 { x } else { x.signum() }),
        Op::Square { .. } => unary(out, |x| x * x),
        Op::Relu { .. } => unary(out, |x| maximum(x, 0.0)),
        Op::Sqrt { .. } => unary(out, f64::sqrt),
        Op::Exp { .. } => unary(out, f64::exp),
        Op::Expm1 { .. } => unary(out, f64::exp_m1),
        Op::Log { .. } => unary(out, f64::ln),
        Op::Log1p { .. } => unary(out, f64::ln_1p),
        Op::Sin { .. } => unary(out, f64::sin),
        Op::Cos { .. } => unary(out, f64::cos),
        Op::Tanh { .. } => unary(out, f64::tanh),
        Op::Sigmoid { .. } => unary(out, |x| 1.0 / (1.0 + (-x).exp())),
        Op::Floor { .. } => unary(out, f64::floor),
        Op::Ceil { .. } => unary(out, f64::ceil),
        Op::Round { .. } => unary(out, f64::round_ties_even),
        Op::Cast { .. } | Op::Reshape { .. } | Op::Contiguous { .. } => unary(out, |x| x),

        Op::Add { .. } => binary(out, add),
        Op::Sub { .. } => binary(out, |a, b| a - b),
        Op::Mul { .. } => binary(out, |a, b| a * b),
        Op::Div { .. } if output.dtype().is_float() => binary(out, |a, b| a / b),
        Op::Pow { .. } => binary(out, f64::powf),
        Op::Maximum { .. } => binary(out, maximum),
        Op::Minimum { .. } => binary(out, minimum),
        Op::Gate { .. } => binary(out, |a, b| if b <= 0.0 { 0.0 } else { a }),
        Op::Equal { .. } => binary(out, |a, b| (a == b).into()),
        Op::NotEqual { .. } => binary(out, |a, b| (a != b).into()),
        Op::Less { .. } => binary(out, |a, b| (a < b).into()),
        Op::LessEqual { .. } => binary(out, |a, b| (a <= b).into()),
        Op::Select { .. } => fill(out, |k| inputs[if a[k] != 0.0 { 1 } else { 2 }].elements[k]),
        Op::Map { kernel, .. } => map(&kernel, inputs, out)?,

        // `position_of` ignores the index on an axis of size 1, which reduces and broadcasts.
        Op::Sum { .. } => fold(out, 0.0, add, &|index| index),
        Op::Max { .. } => fold(out, f64::NEG_INFINITY, maximum, &|index| index),
        Op::Min { .. } => fold(out, f64::INFINITY, minimum, &|index| index),
        Op::Broadcast { .. } => each(out, &|index| x.at(&index)),

        Op::Permute { order, .. } => each(out, &|index| {
            x.at(&order.inverse().iter().map(|&axis| index[usize::from(axis)]).collect::<Vec<_>>())
        }),
        Op::Slice { axis, span, .. } => each(out, &|index| x.at(&along(index, axis, span))),
        Op::Unslice { axis, span, .. } => fold(out, 0.0, add, &|index| along(index, axis, span)),
        Op::Concat { axis, ends, .. } => each(out, &|mut index| {
            let part = ends.iter().take_while(|&&end| end <= index[axis]).count();
            index[axis] -= if part == 0 { 0 } else { ends[part - 1] };
            inputs[part].at(&index)
        }),
        Op::Gather { axis, .. } => {
            let pick = picker(y, axis, x.ty.shape())?;
            each(out, &|index| x.at(&pick(index)))
        }
        Op::ScatterAdd { axis, .. } => fold(out, 0.0, add, &picker(y, axis, shape)?),
        Op::Matmul { transposes: [left, right], .. } => {
            let (rows, columns) = (shape.rank() - 2, shape.rank() - 1);
            let factor = |matrix: &Buffer, is_transposed, index: &[usize], axis: usize, k| {
                let mut index = index.to_vec();
                index[axis] = k;
                if is_transposed {
                    index.swap(rows, columns);
                }
                matrix.at(&index)
            };
            each(out, &|index| {
                let term =
                    |k| factor(x, left, &index, columns, k) * factor(y, right, &index, rows, k);
                (0..x.ty.shape()[if left { rows } else { columns }]).map(term).sum()
            })
        }
        _ => return Err(ErrorKind::Unsupported { what: op.name() }),
    })
}

/// Runs a user's scalar function, or a derivative of one, in the precision of its arguments.
fn map(
    kernel: &ScalarKernel,
    inputs: &[&Buffer],
    mut out: Vec<f64>,
) -> Result<Vec<f64>, ErrorKind> {
    let (arguments, constants) = inputs.split_at(kernel.arity());
    let constants: Vec<_> = constants.iter().flat_map(|x| &x.elements).map(|&x| x as u8).collect();
    if arguments[0].ty.dtype() == DType::F64 {
        let slices: Vec<_> = arguments.iter().map(|x| &x.elements[..]).collect();
        kernel.run_f64(&slices, &constants, &mut out)?;
        return Ok(out);
    }
    let narrow = |x: &[f64]| x.iter().map(|&x| x as f32).collect::<Vec<_>>();
    let arguments: Vec<_> = arguments.iter().map(|x| narrow(&x.elements)).collect();
    let (slices, mut results): (Vec<_>, _) =
        (arguments.iter().map(|x| &x[..]).collect(), narrow(&out));
    kernel.run_f32(&slices, &constants, &mut results)?;
    Ok(fill(out, |k| results[k].into()))
}

/// Checks `indices` against `axis` of `shape`, and gives the function that replaces an index's
/// position on that axis by the one they hold there.
fn picker(
    indices: &Buffer,
    axis: usize,
    shape: &Shape,
) -> Result<impl Fn(Vec<usize>) -> Vec<usize>, ErrorKind> {
    let size = shape[axis] as f64;
    if let Some(&index) = indices.elements.iter().find(|index| !(0.0..size).contains(index)) {
        return Err(shape::Error::Index { index: index as i64, axis, shape: shape.into() }.into());
    }
    Ok(move |mut index: Vec<usize>| {
        index[axis] = indices.at(&index) as usize;
        index
    })
}

fn along(mut index: Vec<usize>, axis: usize, span: Span) -> Vec<usize> {
    index[axis] = span.start().wrapping_add_signed(index[axis] as isize * span.step());
    index
}

impl Buffer {
    fn at(&self, index: &[usize]) -> f64 {
        self.elements[position_of(index, self.ty.shape())]
    }
}

fn position_of(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |position, (k, size)| position * size + k % size)
}

fn index_of(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = shape.to_vec();
    for k in index.iter_mut().rev() {
        (position, *k) = (position / *k, position % *k);
    }
    index
}

fn fill(mut out: Vec<f64>, f: impl Fn(usize) -> f64) -> Vec<f64> {
    out.iter_mut().enumerate().for_each(|(k, out)| *out = f(k));
    out
}

fn add(a: f64, b: f64) -> f64 {
    a + b
}

/// Unlike `f64::max`, it keeps NaN.
fn maximum(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

fn minimum(a: f64, b: f64) -> f64 {
    -maximum(-a, -b)
}
