//! Each operator as a function of tensors: ordinary operations for floats and for moving elements,
//! and a quantised [`Layer`] for arithmetic on int8.

mod filters;
mod movement;
mod pointwise;
mod reduce;
mod rescale;

use super::error::{Classify, malformed, unsupported};
use super::limits::{self, Allowance};
use super::operand::Operand;
use super::operation::{Operation, Sliding};
use super::{ErrorKind, Result, names};
use crate::ir::{Layer, layer};
use crate::runtime::PreparedLayer;
use crate::{DType, Tensor};
use keepdim_kernels::int8::{Activation, Geometry};
use keepdim_shape::{IntoIntegers, Shape, Spacing};

pub(super) type Function = Box<dyn Fn(&[Tensor]) -> Tensor + Send + Sync>;

/// The operands of one operator. There are as many inputs as it takes.
pub(super) struct Site<'a> {
    pub inputs: &'a [Operand<'a>],
    pub output: &'a Operand<'a>,
    pub allowance: &'a Allowance,
}

pub(super) struct Lowered {
    pub function: Function,
    /// How many of the inputs the function takes. It has absorbed those after them.
    pub operands: usize,
    pub macs: u64,
    /// How many elements its windows read, if it is a pool.
    pub visits: u64,
    /// Whether it rescales its result where TensorFlow Lite Micro does not.
    pub differs_from_micro: bool,
}

pub(super) fn lower(operation: &Operation, site: &Site<'_>) -> Result<Lowered> {
    let lowered = lower_plainly(operation, site)?;
    if rescale::keeps_integers(operation) { rescale::after(lowered, site) } else { Ok(lowered) }
}

fn lower_plainly(operation: &Operation, site: &Site<'_>) -> Result<Lowered> {
    match *operation {
        Operation::Convolve(sliding) => filters::convolve(site, sliding),
        Operation::ConvolveDepthwise { sliding, multiplier } => {
            filters::convolve_depthwise(site, sliding, multiplier)
        }
        Operation::FullyConnected { activation, keeps_axes } => {
            filters::fully_connected(site, activation, keeps_axes)
        }
        Operation::Pool { sliding, taps, is_max } => reduce::pool(site, sliding, taps, is_max),
        Operation::Mean { keeps_axes } => reduce::mean(site, keeps_axes),
        Operation::Softmax { beta } => reduce::softmax(site, beta),
        Operation::Arithmetic(which, activation) => pointwise::arithmetic(site, which, activation),
        Operation::Function(function) => pointwise::function(site, function),
        Operation::Quantize => pointwise::quantize(site),
        Operation::Dequantize => pointwise::dequantize(site),
        Operation::Concatenate { axis } => movement::concatenate(site, axis),
        Operation::Pack { axis, count } => movement::pack(site, axis, count),
        Operation::Pad => movement::pad(site),
        Operation::Reshape { ref sizes } => movement::reshape(site, sizes),
        Operation::ExpandDims => movement::expand_dims(site),
        Operation::Squeeze { ref axes } => movement::squeeze(site, axes),
        Operation::Transpose => movement::transpose(site),
        Operation::StridedSlice(masks) => movement::strided_slice(site, masks),
        Operation::SpaceToDepth { block } => Ok(movement::blocks(Tensor::space_to_depth, block)),
        Operation::DepthToSpace { block } => Ok(movement::blocks(Tensor::depth_to_space, block)),
        Operation::Shape => movement::shape(site),
    }
}

impl Lowered {
    fn new(operands: usize, f: impl Fn(&[Tensor]) -> Tensor + Send + Sync + 'static) -> Self {
        Self { function: Box::new(f), operands, macs: 0, visits: 0, differs_from_micro: false }
    }

    fn unary(f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        Self::new(1, move |x| f(&x[0]))
    }

    /// A quantised layer between arrays of these shapes.
    fn layer(layer: Layer, inputs: &[Shape], result: impl IntoIntegers) -> Result<Self> {
        let layer =
            prepared(PreparedLayer::new(layer, inputs, Shape::new(result).or_malformed()?))?;
        Ok(Self::new(inputs.len(), move |x| layer.apply(x)))
    }
}

impl Site<'_> {
    /// Whether the first `count` inputs and the output are all int8. If not, they are all float.
    fn is_int8(&self, count: usize) -> Result<bool> {
        let dtype = self.output.ty.dtype();
        let is_uniform = self.inputs[..count].iter().all(|input| input.ty.dtype() == dtype);
        match dtype {
            DType::I8 | DType::F32 if is_uniform => Ok(dtype == DType::I8),
            _ => self.refuse_types(),
        }
    }

    /// A quantised layer from the first `count` inputs to a result of `shape`, with the file's scales.
    fn layer(
        &self,
        operation: layer::Operation,
        activation: Activation,
        count: usize,
        shape: impl IntoIntegers,
    ) -> Result<Lowered> {
        let operands = &self.inputs[..count];
        let inputs = operands.iter().map(Operand::quantization).collect::<Result<_>>()?;
        let layer = Layer { operation, inputs, output: self.output.quantization()?, activation };
        Lowered::layer(
            layer,
            &Vec::from_iter(operands.iter().map(|operand| *operand.shape())),
            shape,
        )
    }

    fn refuse_types<T>(&self) -> Result<T> {
        let name = |operand: &Operand<'_>| names::tensor_type(operand.source.element);
        let inputs = Vec::from_iter(self.inputs.iter().map(name)).join(", ");
        let is_hybrid =
            matches!(self.inputs, [x, weights, ..] if !x.is_int8() && weights.is_int8());
        let hint = if is_hybrid { ", as dynamic-range quantisation makes" } else { "" };
        unsupported(format!("inputs of {inputs} and an output of {}{hint}", name(self.output)))
    }

    /// Places a window on the first input, and gives the shape of a result with `channels`.
    fn place(
        &self,
        sliding: &Sliding,
        taps: [usize; 2],
        channels: usize,
    ) -> Result<(Spacing, [usize; 4])> {
        for (taps, dilation) in taps.into_iter().zip(sliding.dilation) {
            let reach = (taps as u64 - 1) * dilation as u64 + 1;
            limits::check("cells along a window", reach, limits::REACH)?;
        }
        let input = self.inputs[0].sizes()?;
        let geometry = Geometry::prepare(input, taps, &sliding.window()).or_malformed()?;
        let ([height, width], declared) = (geometry.outputs(), self.output.shape());
        let shape = [input[0], height, width, channels];
        if *declared != shape {
            return malformed(format!("its result is {shape:?}, and the file says {declared}"));
        }
        Ok((Spacing::new(geometry.stride(), geometry.dilation(), geometry.before()), shape))
    }
}

/// The `result` of preparing a kernel. An error means that the model's scales are beyond that kernel.
fn prepared<T>(result: keepdim_kernels::Result<T>) -> Result<T> {
    let explain = |error| format!("scales that do not suit it: {error}");
    result.map_err(explain).or_kind(ErrorKind::Unsupported)
}

/// A fused activation of floats. Unlike `clamp`, each of these works in place when exported.
fn activate(x: Tensor, activation: Activation) -> Tensor {
    match activation {
        Activation::Relu => x.relu(),
        Activation::Relu6 => x.relu().minimum(6),
        Activation::ReluMinus1To1 => x.maximum(-1).minimum(1),
        _ => x,
    }
}

/// Applies `f`, which wants channels first, to images that have them last. Both changes are views,
/// so a chain of such operators moves nothing.
fn channels_first(x: &Tensor, f: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    f(x.permute([0, 3, 1, 2])).permute([0, 2, 3, 1])
}
