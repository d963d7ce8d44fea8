//! A quantised layer as a function of tensors.

use super::backend::State;
use super::lazy::Simplifier;
use super::{Dyn, Tensor, Value, vmap};
use crate::cpu::layers::Kernel;
use crate::ir::{Kind, Layer};
use crate::passes::Builder;
use crate::storage::Place;
use crate::{Backend, Error, ErrorKind, Type};
use keepdim_shape::Shape;
use std::sync::Arc;

/// A layer between arrays of fixed shapes. It keeps its kernel, so that eager calls pack no weights.
pub(crate) struct PreparedLayer {
    layer: Arc<Layer>,
    kernel: Kernel,
    ty: Type,
}

impl PreparedLayer {
    /// It fails if the layer's scales are beyond its kernel, or if its parts do not fit each other.
    pub fn new(layer: Layer, inputs: &[Shape], result: Shape) -> keepdim_kernels::Result<Self> {
        let kernel = Kernel::new(&layer, inputs, &result)?;
        Ok(Self { ty: Type::new(layer.output.dtype, result), layer: Arc::new(layer), kernel })
    }

    /// Its result, which is lazy if an input is. The inputs must have the shapes that it was prepared for.
    pub fn apply(&self, inputs: &[Tensor]) -> Tensor {
        Tensor::from_value(
            self.try_apply(inputs).map_or_else(|error| Dyn::fail(&Place::HOST, error), Value),
        )
    }

    fn try_apply(&self, inputs: &[Tensor]) -> Result<State, Error> {
        for (input, encoding) in inputs.iter().zip(&self.layer.inputs) {
            let (expected, found) = (encoding.dtype, input.dtype()?);
            if found != expected {
                return Err(ErrorKind::DType { expected: expected.name(), found }.into());
            }
        }
        let values = Vec::from_iter(inputs.iter().map(Tensor::value));
        if let Some(batch) = vmap::latest(values.iter().copied()) {
            let one = |sample: &[&Value]| {
                let sample =
                    Vec::from_iter(sample.iter().map(|&value| Tensor::from_value(value.clone())));
                self.try_apply(&sample).map(Value).map_err(|error| *error.kind())
            };
            return Ok(vmap::each_sample(&values, &self.ty, batch, &one)?.0);
        }
        if inputs.iter().any(Tensor::is_lazy) {
            let inputs =
                inputs.iter().map(|input| input.value().formula()).collect::<Result<_, _>>()?;
            return Ok(Value::of(Simplifier.add(
                Kind::Layer(self.layer.clone()),
                inputs,
                self.ty,
            ))?
            .0);
        }
        let arrays = inputs.iter().map(|input| input.value().dense().cloned());
        Ok(State::Dense(self.kernel.evaluate(&arrays.collect::<Result<Vec<_>, _>>()?, &self.ty)?))
    }
}
