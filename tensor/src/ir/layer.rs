//! Quantised layers, with their scales and with their weights as a model stores them, and the exporter's float layers.
//!
//! Multipliers, look-up tables and packed weights are worked out later, by the target.

#![cfg_attr(not(feature = "tflite"), allow(dead_code))]

use crate::DType;
use keepdim_kernels::int8::Activation;
use keepdim_kernels::quantized::Scaling;
use keepdim_shape::{Shape, Spacing};
use std::sync::Arc;

/// Arithmetic on integers that stand for real numbers. It has no derivative. Images are channels-last.
#[derive(Clone)]
pub(crate) struct Layer {
    pub operation: Operation,
    pub inputs: Vec<Encoding>,
    pub output: Encoding,
    /// The clamp on the result of a convolution, a fully connected layer, a pool or arithmetic.
    pub activation: Activation,
}

/// The dtype of an array, and what its elements stand for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Encoding {
    pub dtype: DType,
    pub scaling: Scaling,
}

#[derive(Clone)]
pub(crate) enum Operation {
    /// The weights are `[filters, height, width, channels of a group]`.
    Convolve(Spacing, Weights),
    /// The weights are `[1, height, width, filters]`.
    ConvolveDepthwise(Spacing, Weights),
    /// The weights are `[filters, depth]`, and the input is rows of `depth` whatever its shape.
    FullyConnected(Weights),
    /// `[..., rows, depth]` times the transpose of `[..., columns, depth]`, with the same leading axes.
    Matmul,
    Pool(Pool),
    /// The sum or the mean over the middle axis of an input that is read as `[_, count, inner]`.
    Sum {
        count: usize,
        inner: usize,
        is_mean: bool,
    },
    /// Over the last axis, of the input times `beta`.
    Softmax {
        beta: f32,
    },
    /// Over the last axis.
    LogSoftmax,
    /// Gives the last axis a Euclidean length of 1.
    Normalize,
    ResizeBilinear(Alignment),
    Function(Function),
    /// The result for each `i8`, from -128 on.
    LookUp(Box<[i8; 256]>),
    Arithmetic(Arithmetic),
    Quantize,
    Dequantize,
    /// The same bytes in another dtype.
    Reinterpret,
    /// Non-maximum suppression of floats, as `keepdim_kernels::suppress`.
    Suppress {
        least_score: f32,
        most_overlap: f32,
        per_class: usize,
    },
    Recurrent(Recurrent),
    Signal(Signal),
    /// Only the exporter's passes make one.
    Float(Float),
}

/// A layer of `f32`, for the kernels of `keepdim_kernels::float`.
#[derive(Clone)]
pub(crate) struct Float {
    /// Its spacing and its taps. With none, each row along the input's last axis is a window.
    pub window: Option<(Spacing, [usize; 2])>,
    pub combine: Combine,
}

/// What is made of each window.
#[derive(Clone)]
pub(crate) enum Combine {
    Filters(FloatFilters),
    /// The greatest element of each channel.
    Max,
    /// The sum of each channel, times this.
    Sum(f32),
}

#[derive(Clone)]
pub(crate) struct FloatFilters {
    /// `[filters, height, width, channels of a group]`.
    pub weights: Arc<[f32]>,
    pub bias: Vec<f32>,
    /// What the results are clamped to.
    pub range: [f32; 2],
}

/// Symmetric weights, whose zero point is 0.
#[derive(Clone)]
pub(crate) struct Weights {
    pub shape: Shape,
    pub values: Arc<[i8]>,
    /// One for each filter, or one for all.
    pub scales: Arc<[f32]>,
    /// One for each filter, in steps of the input's scale times the filter's.
    pub bias: Arc<[i64]>,
    /// Whether the sums have 64 bits, and not 32. Those are rounded differently.
    pub has_wide_sums: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Pool {
    pub spacing: Spacing,
    pub taps: [usize; 2],
    /// Whether it takes the greatest element of a window, and not the average.
    pub is_max: bool,
    /// The value of each cell of padding, for `i8` only. With none, padding takes no part.
    pub fill: Option<i8>,
}

/// Which points of a resized image coincide with those of the original.
#[derive(Clone, Copy)]
pub(crate) struct Alignment {
    /// The first and the last pixels do.
    pub corners: bool,
    /// A pixel is measured at its centre, and not at its start.
    pub centres: bool,
}

/// A function of one element.
#[derive(Clone, Copy)]
pub(crate) enum Function {
    /// Only the encoding changes.
    Identity,
    /// As `Identity`, to `i32` in steps of 1/256, rounded as a comparison needs it.
    Comparable,
    Logistic,
    Tanh,
    /// Rescales, and then applies this clamp.
    Clamp(Activation),
    LeakyRelu {
        slope: f32,
    },
    HardSwish,
    Abs,
    Sqrt,
    Rsqrt,
    /// A table of a real function.
    Tabulated(fn(f32) -> f32),
}

/// A function of two arrays. An operand must have a [`stretch`], except in a sum, a difference or a
/// product of `i8`, which broadcast in any way.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    SquaredDifference,
    /// The second operand is the slope below 0.
    Prelu,
}

/// Each has the inputs and the result of its kernel in `keepdim_kernels`.
#[derive(Clone)]
pub(crate) enum Recurrent {
    /// The weights are those of each gate for the input, and then for the hidden values. An infinite
    /// `clip` leaves the cell alone.
    Lstm { weights: Box<[[Weights; 4]; 2]>, clip: f32 },
    /// It keeps an exported sequence from being unrolled.
    FloatLstm { clip: f32 },
    /// The first half of an SVDF. It is a fully connected layer that rounds its multiplier differently.
    Features(Weights),
    /// The second half.
    FilterMemory { rank: usize },
}

/// Each is the function of its name in `keepdim_kernels::signal`. An `i32` or `i64` array holds the bits of an
/// unsigned one.
#[derive(Clone)]
pub(crate) enum Signal {
    Window {
        shift: u32,
    },
    Headroom,
    Amplify,
    Rfft {
        length: usize,
    },
    Irfft {
        length: usize,
    },
    Energy {
        first: usize,
        end: usize,
    },
    /// Each band is its first frequency, its first weight and its width.
    FilterBank {
        bands: Vec<[u16; 3]>,
    },
    SquareRoot,
    TrackNoise {
        is_capped: bool,
        bits: [u32; 2],
        weights: [[u32; 2]; 2],
    },
    SubtractNoise {
        floor: u32,
        bits: [u32; 2],
    },
    NormalizeGain {
        shift: u32,
    },
    Log {
        shift: u32,
        scale: u32,
    },
}

impl Layer {
    /// A layer with no activation.
    pub fn new(operation: Operation, inputs: &[Encoding], output: Encoding) -> Self {
        Self { operation, inputs: inputs.into(), output, activation: Activation::None }
    }
}

impl Encoding {
    /// For elements that stand for themselves.
    pub const fn plain(dtype: DType) -> Self {
        Self { dtype, scaling: Scaling::new(1.0, 0) }
    }

    pub fn scale(self) -> f32 {
        self.scaling.scale()
    }

    pub fn zero_point(self) -> i32 {
        self.scaling.zero_point()
    }
}

/// How many results in a row each element of `operand` serves, when it is broadcast to `result`. It is `None`
/// if the operand is also stretched between two of its own axes.
pub(crate) fn stretch(operand: &Shape, result: &Shape) -> Option<usize> {
    let trailing = operand.iter().rev().take_while(|&&size| size == 1).count();
    let own = &operand[..operand.rank() - trailing];
    let own = &own[own.iter().take_while(|&&size| size == 1).count()..];
    let (outer, inner) = result.split_at(result.rank() - trailing);
    outer.ends_with(own).then(|| inner.iter().product())
}
