//! Layers that a pass has recovered from the primitives of a trace.

#![cfg_attr(not(feature = "quantize"), expect(dead_code))]

use super::Graph;
use super::layer::{Encoding, Function};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::int8::Activation;
use keepdim_shape::{AxisSet, Spacing};
use std::sync::Arc;

/// A layer on real numbers. Images are channels-last.
#[derive(Clone)]
pub(crate) enum Recovered {
    /// Weighted sums, and then a clamp. The inputs are an array, constant weights with the filters on their first
    /// axis, and a constant bias for each filter.
    Filter(Filter, Activation),
    /// Padding takes no part in a maximum. An average reads none.
    Pool { spacing: Spacing, taps: [usize; 2], is_max: bool },
    /// It keeps its axes.
    Mean(AxisSet),
    /// Over the last axis, of the input times `beta`.
    Softmax { beta: f32 },
    /// Over the last axis.
    LogSoftmax,
    /// An elementwise primitive whose operands broadcast, and then a clamp.
    Elementwise(Op, Activation),
    /// The first input times the second, plus the third. Those two are constants that broadcast.
    Affine,
    /// The first input, times the second where the first is negative. The second is a constant that broadcasts.
    Prelu,
    /// A function of one element, whose `formula` is a graph of scalars.
    Function { formula: Arc<Graph>, known_as: Option<Function> },
    /// The slices along this axis at the positions that the second input lists.
    Take(usize),
    /// The nearest values that an encoding holds. It marks where a model was quantised already.
    Rounding(Encoding),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Filter {
    /// The weights are `[filters, depth]`, and the input is rows of `depth`.
    Dense,
    /// The weights are `[filters, height, width, channels of a group]`.
    Convolve(Spacing),
    /// The weights are `[filters, height, width, channels]`. The spacing is that of the convolution that it
    /// undoes, and has no dilation.
    ConvolveTransposed(Spacing),
}
