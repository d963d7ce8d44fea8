//! Quantised layers, with their scales and with their weights as a model stores them.
//!
//! Multipliers, look-up tables and packed weights are worked out later, by the target.

#![cfg_attr(not(feature = "tflite"), allow(dead_code))]

use keepdim_kernels::int8::{Activation, Quantization};
use keepdim_shape::{Shape, Spacing};
use std::sync::Arc;

/// Arithmetic on `i8` that stand for real numbers. It has no derivative. Images are channels-last.
#[derive(Clone)]
pub(crate) struct Layer {
    pub operation: Operation,
    /// What the integers of each input stand for. `Quantize`, whose input is `f32`, has none.
    pub inputs: Vec<Quantization>,
    /// The same for the result. `Dequantize`, whose result is `f32`, repeats its input's.
    pub output: Quantization,
    /// The clamp on the result of a convolution, a fully connected layer, a pool or arithmetic.
    pub activation: Activation,
}

#[derive(Clone)]
pub(crate) enum Operation {
    /// The weights are `[filters, height, width, channels of a group]`.
    Convolve(Spacing, Weights),
    /// The weights are `[1, height, width, filters]`.
    ConvolveDepthwise(Spacing, Weights),
    /// The weights are `[filters, depth]`, and the input is rows of `depth` whatever its shape.
    FullyConnected(Weights),
    Pool(Pool),
    /// The mean over the middle axis of an input that is read as `[_, count, inner]`.
    Mean {
        count: usize,
        inner: usize,
    },
    /// Over the last axis, of the input times `beta`.
    Softmax {
        beta: f32,
    },
    Function(Function),
    /// The three broadcast their operands.
    Add,
    Sub,
    Mul,
    Quantize,
    Dequantize,
}

/// Symmetric weights, whose zero point is 0.
#[derive(Clone)]
pub(crate) struct Weights {
    pub shape: Shape,
    pub values: Arc<[i8]>,
    /// One for each filter, or one for all.
    pub scales: Arc<[f32]>,
    /// One for each filter, in steps of the input's scale times the filter's.
    pub bias: Arc<[i32]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Pool {
    pub spacing: Spacing,
    pub taps: [usize; 2],
    /// Whether it takes the greatest element of a window, and not the average.
    pub is_max: bool,
    /// The value of each cell of padding. With none, padding takes no part.
    pub fill: Option<i8>,
}

/// A function of one element.
#[derive(Clone, Copy)]
pub(crate) enum Function {
    /// Only the quantisation changes.
    Identity,
    Logistic,
    Tanh,
    Relu,
    Relu6,
    LeakyRelu {
        slope: f32,
    },
    HardSwish,
}

impl Layer {
    /// A layer with no activation.
    pub fn new(operation: Operation, inputs: &[Quantization], output: Quantization) -> Self {
        Self { operation, inputs: inputs.into(), output, activation: Activation::None }
    }
}
