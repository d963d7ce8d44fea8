//! Operators that work on each element, or on each pair.

use super::{Lowered, Site, activate, prepared};
use crate::DType;
use crate::graph::Layer;
use crate::tflite::Result;
use crate::tflite::error::Classify;
use crate::tflite::operation::{Arithmetic, Function};
use keepdim_kernels::int8::{Activation, Add, Mul, Table};
use keepdim_shape::Shape;

pub(super) fn arithmetic(
    site: &Site<'_>,
    which: Arithmetic,
    activation: Activation,
) -> Result<Lowered> {
    let [a, b] = [&site.inputs[0], &site.inputs[1]];
    // Wider integers are sizes, which fold to constants.
    let are_sizes = matches!(a.ty.dtype(), DType::I32 | DType::I64);
    if are_sizes || !site.is_int8(2)? {
        return Ok(Lowered::new(2, move |x| {
            let result = match which {
                Arithmetic::Add => &x[0] + &x[1],
                Arithmetic::Sub => &x[0] - &x[1],
                Arithmetic::Mul => &x[0] * &x[1],
            };
            activate(result, activation)
        }));
    }
    let shape = a.shape().broadcast(b.shape()).or_malformed()?;
    let is_broadcast = !(repeats(a.shape(), &shape) && repeats(b.shape(), &shape));
    let (from, to) = ([a.quantization()?, b.quantization()?], site.output.quantization()?);
    let add = || prepared(Add::prepare(from, to, activation));
    let layer = match which {
        Arithmetic::Add => Layer::Add { add: add()?, is_broadcast },
        Arithmetic::Sub => Layer::Add { add: add()?.difference(), is_broadcast },
        Arithmetic::Mul => {
            Layer::Mul { mul: prepared(Mul::prepare(from, to, activation))?, is_broadcast }
        }
    };
    Lowered::layer(layer, shape)
}

/// Whether broadcasting `operand` to `result` only repeats it from end to end.
fn repeats(operand: &Shape, result: &Shape) -> bool {
    result.ends_with(&operand[operand.iter().take_while(|&&size| size == 1).count()..])
}

pub(super) fn function(site: &Site<'_>, function: Function) -> Result<Lowered> {
    if !site.is_int8(1)? {
        return Ok(Lowered::unary(move |x| match function {
            Function::Logistic => x.sigmoid(),
            Function::Tanh => x.tanh(),
            Function::Relu => x.relu(),
            Function::Relu6 => activate(x.clone(), Activation::Relu6),
            Function::LeakyRelu { slope } => x.leaky_relu(slope.into()),
            Function::HardSwish => x * activate(x + 3, Activation::Relu6) / 6,
        }));
    }
    let (from, to) = (site.inputs[0].quantization()?, site.output.quantization()?);
    let table = match function {
        Function::Logistic => Table::logistic(from, to),
        Function::Tanh => Table::tanh(from, to),
        Function::Relu => Table::relu(from, to),
        Function::Relu6 => Table::relu6_rescaled(from, to),
        Function::LeakyRelu { slope } => Table::leaky_relu(from, to, slope),
        Function::HardSwish => Table::hard_swish(from, to),
    };
    let table = prepared(table)?;
    let differs_from_micro =
        matches!(function, Function::Relu6) && table != prepared(Table::relu6(from))?;
    Ok(Lowered { differs_from_micro, ..site.each(Layer::Table(Box::new(table)))? })
}

pub(super) fn quantize(site: &Site<'_>) -> Result<Lowered> {
    let (input, to) = (&site.inputs[0], || site.output.quantization());
    match (input.ty.dtype(), site.output.ty.dtype()) {
        (DType::F32, DType::I8) => site.each(Layer::Quantize(to()?)),
        (DType::I8, DType::I8) => {
            let table = prepared(Table::requantize(input.quantization()?, to()?))?;
            site.each(Layer::Table(Box::new(table)))
        }
        _ => site.refuse_types(),
    }
}

pub(super) fn dequantize(site: &Site<'_>) -> Result<Lowered> {
    match (site.inputs[0].ty.dtype(), site.output.ty.dtype()) {
        (DType::I8, DType::F32) => site.each(Layer::Dequantize(site.inputs[0].quantization()?)),
        _ => site.refuse_types(),
    }
}

impl Site<'_> {
    /// A layer that has one result for each element of the input.
    fn each(&self, layer: Layer) -> Result<Lowered> {
        Lowered::layer(layer, self.inputs[0].shape())
    }
}
