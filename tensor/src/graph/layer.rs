//! The int8 layers of an imported model, as nodes of a graph.

#![cfg_attr(not(feature = "tflite"), allow(dead_code))]

use super::Node;
use crate::buffer::Buffer;
use crate::dense::Dense;
use crate::host::State;
use crate::{Backend, DType, Dyn, Error, ErrorKind, Tensor, Type, Value};
use bytemuck::{cast_slice, cast_slice_mut};
use keepdim_kernels::View;
use keepdim_kernels::int8::{
    self, Add, Filters, Geometry, Mean, Mul, Multiplier, Output, Quantization, Scratch, Softmax,
    Table,
};
use std::sync::Arc;

/// A prepared kernel of [`int8`]. It reads dense operands, and has no derivative.
pub(crate) enum Layer {
    Convolve(Geometry, Weights),
    ConvolveDepthwise(Geometry, Weights),
    /// Of one row.
    Dense(Weights),
    MaxPool(Geometry, Output),
    AveragePool(Geometry, Output),
    Mean {
        mean: Mean,
        inner: usize,
    },
    Softmax {
        softmax: Softmax,
        size: usize,
    },
    Table(Box<Table>),
    /// With `is_broadcast`, it is not enough to repeat the shorter operand from end to end.
    Add {
        add: Add,
        is_broadcast: bool,
    },
    Mul {
        mul: Mul,
        is_broadcast: bool,
    },
    Quantize(Quantization),
    Dequantize(Quantization),
}

/// What [`Filters`] borrows.
pub(crate) struct Weights {
    pub packed: Vec<u32>,
    pub depth: usize,
    pub multipliers: Vec<Multiplier>,
    pub input_zero_point: i8,
    pub output: Output,
}

impl Weights {
    fn filters(&self) -> Filters<'_> {
        let Self { packed, depth, multipliers, input_zero_point, output } = self;
        Filters::new(packed, *depth, multipliers, *input_zero_point, *output)
    }
}

impl Layer {
    /// The method of `planned::Memory` that runs it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Convolve(..) => "convolve_int8",
            Self::ConvolveDepthwise(..) => "convolve_depthwise_int8",
            Self::Dense(_) => "dense_int8",
            Self::MaxPool(..) => "max_pool_int8",
            Self::AveragePool(..) => "average_pool_int8",
            Self::Mean { .. } => "mean_int8",
            Self::Softmax { .. } => "softmax_int8",
            Self::Table(_) => "look_up_int8",
            Self::Add { is_broadcast: false, .. } => "add_int8",
            Self::Add { .. } => "add_broadcast_int8",
            Self::Mul { is_broadcast: false, .. } => "mul_int8",
            Self::Mul { .. } => "mul_broadcast_int8",
            Self::Quantize(_) => "quantize",
            Self::Dequantize(_) => "dequantize",
        }
    }

    /// The scratch that it needs, if any. It is an error if its parts do not fit each other.
    pub fn scratch(&self) -> keepdim_kernels::Result<Option<Scratch>> {
        Ok(Some(match self {
            Self::Convolve(geometry, weights) => Scratch::convolve(geometry, &weights.filters())?,
            Self::ConvolveDepthwise(geometry, weights) => {
                Scratch::convolve_depthwise(geometry, &weights.filters())?
            }
            Self::Dense(weights) => Scratch::dense(&weights.filters(), 1)?,
            _ => return Ok(None),
        }))
    }

    /// Its result, which has type `ty`, and is lazy if an input is.
    pub fn apply(self: &Arc<Self>, inputs: &[Tensor], ty: &Type) -> Tensor {
        let result = || -> Result<State, Error> {
            let taken = if let Self::Quantize(_) = **self { DType::F32 } else { DType::I8 };
            for input in inputs {
                if let found = input.dtype()?
                    && found != taken
                {
                    return Err(ErrorKind::DType { expected: taken.name(), found }.into());
                }
            }
            if inputs.iter().any(Tensor::is_lazy) {
                let nodes = inputs.iter().map(|input| input.value().node());
                return Ok(State::Lazy(Node::layer(self, nodes.collect::<Result<_, _>>()?, ty)));
            }
            let arrays = inputs.iter().map(|input| input.value().dense().cloned());
            Ok(State::Dense(self.evaluate(&arrays.collect::<Result<Vec<_>, _>>()?, ty)?))
        };
        Tensor::from_value(result().map_or_else(|error| Dyn::fail(&crate::Cpu, error), Value))
    }

    pub fn evaluate(&self, inputs: &[Arc<Dense>], ty: &Type) -> Result<Arc<Dense>, ErrorKind> {
        let inputs = inputs.iter().map(Dense::packed).collect::<Result<Vec<_>, _>>()?;
        let mut scratch = Buffer::new(self.scratch()?.map_or(0, Scratch::fastest))?;
        Dense::new(ty, |out| Ok(self.run(&inputs, out, cast_slice_mut(&mut scratch))?))
    }

    fn run(
        &self,
        inputs: &[Arc<Dense>],
        out: &mut [u8],
        scratch: &mut [i8],
    ) -> keepdim_kernels::Result {
        let slice = |k: usize| cast_slice::<u8, i8>(&inputs[k].bytes()[..inputs[k].ty().bytes()]);
        let view = |k: usize| View::new(slice(k), inputs[k].layout().shape());
        let (x, out) = (slice(0), cast_slice_mut::<u8, i8>(out));
        match self {
            Self::Convolve(geometry, weights) => {
                int8::convolve(geometry, &weights.filters(), x, out, scratch)
            }
            Self::ConvolveDepthwise(geometry, weights) => {
                int8::convolve_depthwise(geometry, &weights.filters(), x, out, scratch)
            }
            Self::Dense(weights) => int8::dense(&weights.filters(), x, out, scratch),
            Self::MaxPool(geometry, output) => int8::max_pool(geometry, *output, x, out),
            Self::AveragePool(geometry, output) => int8::average_pool(geometry, *output, x, out),
            Self::Mean { mean, inner } => mean.run(x, *inner, out),
            Self::Softmax { softmax, size } => softmax.run(x, *size, out),
            Self::Table(table) => table.run(x, out),
            Self::Add { add, is_broadcast: false } => add.run(x, slice(1), out),
            Self::Add { add, .. } => add.broadcast(view(0)?, view(1)?, out),
            Self::Mul { mul, is_broadcast: false } => mul.run(x, slice(1), out),
            Self::Mul { mul, .. } => mul.broadcast(view(0)?, view(1)?, out),
            Self::Quantize(to) => to.quantize(cast_slice(x), out),
            Self::Dequantize(from) => from.dequantize(x, cast_slice_mut(out)),
        }
    }
}
