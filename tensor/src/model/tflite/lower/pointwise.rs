//! Operators that work on each element, or on each pair.

use super::{Lowered, Site, activate, prepared};
use crate::DType;
use crate::ir::layer::{Function, Layer, Operation};
use crate::model::tflite::Result;
use crate::model::tflite::error::Classify;
use crate::model::tflite::operation::Arithmetic;
use keepdim_kernels::int8::{Activation, Table};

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
    let operation = match which {
        Arithmetic::Add => Operation::Add,
        Arithmetic::Sub => Operation::Sub,
        Arithmetic::Mul => Operation::Mul,
    };
    site.layer(operation, activation, 2, shape)
}

pub(super) fn function(site: &Site<'_>, function: Function) -> Result<Lowered> {
    if !site.is_int8(1)? {
        return Ok(Lowered::unary(move |x| match function {
            Function::Identity => x.clone(),
            Function::Logistic => x.sigmoid(),
            Function::Tanh => x.tanh(),
            Function::Relu => x.relu(),
            Function::Relu6 => activate(x.clone(), Activation::Relu6),
            Function::LeakyRelu { slope } => x.leaky_relu(slope.into()),
            Function::HardSwish => x * activate(x + 3, Activation::Relu6) / 6,
        }));
    }
    let (from, to) = (site.inputs[0].quantization()?, site.output.quantization()?);
    let differs_from_micro = matches!(function, Function::Relu6)
        && prepared(Table::relu6_rescaled(from, to))? != prepared(Table::relu6(from))?;
    Ok(Lowered {
        differs_from_micro,
        ..site.each(Layer::new(Operation::Function(function), &[from], to))?
    })
}

pub(super) fn quantize(site: &Site<'_>) -> Result<Lowered> {
    match (site.inputs[0].ty.dtype(), site.output.ty.dtype()) {
        (DType::F32, DType::I8) => {
            site.each(Layer::new(Operation::Quantize, &[], site.output.quantization()?))
        }
        (DType::I8, DType::I8) => function(site, Function::Identity),
        _ => site.refuse_types(),
    }
}

pub(super) fn dequantize(site: &Site<'_>) -> Result<Lowered> {
    if (site.inputs[0].ty.dtype(), site.output.ty.dtype()) != (DType::I8, DType::F32) {
        return site.refuse_types();
    }
    let from = site.inputs[0].quantization()?;
    site.each(Layer::new(Operation::Dequantize, &[from], from))
}

impl Site<'_> {
    /// A layer that has one result for each element of the input.
    fn each(&self, layer: Layer) -> Result<Lowered> {
        let shape = *self.inputs[0].shape();
        Lowered::layer(layer, &[shape], shape)
    }
}
