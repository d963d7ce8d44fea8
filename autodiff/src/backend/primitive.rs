//! The list of primitives. Each one's evaluation and rule stand with its family, under `ops`.

use super::{Backend, Call, ScalarKernel, Source};
use crate::{Array, DType, ErrorKind, Saved};
use keepdim_shape::{AxisSet, Layout, Permutation, Shape, Spacing, Span};

/// The most inputs that a primitive has.
pub const MAX_INPUTS: usize = 9;

mod sealed {
    pub trait Sealed {}
}

/// One step that a back end evaluates.
///
/// Each primitive is a type of its own, so firmware links only the kernels that it uses. [`Op`]
/// is a primitive too, and stands for any of them.
pub trait Primitive: Copy + Into<Op> + sealed::Sealed {
    /// What it is, for a back end to match on.
    fn descriptor(&self) -> Op {
        (*self).into()
    }

    /// The result as a layout over the memory of its only input, if it needs no memory of its own.
    fn view(&self, _input: &Layout, _output: &Shape) -> Option<Layout> {
        None
    }

    /// The elements of scratch with which [`evaluate`](Self::evaluate) is fastest. It works with none,
    /// except for attention.
    fn scratch(&self, _inputs: &[Source<'_>], _output: &Shape) -> usize {
        0
    }

    /// Computes the result in host memory, with the kernels for the dtypes of `B`.
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind>;
}

/// A set of a primitive's inputs, and perhaps its output.
#[derive(Clone, Copy, Default)]
pub struct Saves(u16);

impl Saves {
    pub(crate) const NOTHING: Self = Self(0);
    pub(crate) const OUTPUT: Self = Self::input(MAX_INPUTS);
    pub(crate) const INPUTS: Self = Self(Self::OUTPUT.0 - 1);

    pub(crate) const fn input(position: usize) -> Self {
        Self(1 << position)
    }

    pub(crate) const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether it has this input. The output is at position [`MAX_INPUTS`].
    pub(crate) fn contains(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }
}

/// The way back from a primitive's own descriptor.
pub(crate) trait FromOp {
    fn from_op(op: &Op) -> Self;
}

/// The derivative of a primitive.
pub(crate) trait Rule: Primitive + FromOp {
    /// What [`rule`](Self::rule) reads to give the gradient of input `wrt`.
    fn saves(_wrt: usize) -> Saves {
        Saves::NOTHING
    }

    /// Whether the rule for input `wrt` gives the gradient unchanged.
    fn is_identity(_wrt: usize) -> bool {
        false
    }

    /// The gradient of input `at.wrt()`, given the gradient `g` of the output. It is written in
    /// array operations that are linear in `g`, so that it can be differentiated and transposed.
    // The operations of every rule then share one location, where firmware would hold one for each.
    #[track_caller]
    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B>;
}

macro_rules! primitive_type {
    ($name:ident) => {
        #[derive(Clone, Copy)]
        pub struct $name;

        impl FromOp for $name {
            fn from_op(_: &Op) -> Self {
                Self
            }
        }
    };
    ($name:ident $($field:ident: $type:ty),+) => {
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $type),+ }

        impl FromOp for $name {
            fn from_op(op: &Op) -> Self {
                let Op::$name { $($field),+ } = *op else { unreachable!("a rule has its own primitive") };
                Self { $($field),+ }
            }
        }
    };
}

macro_rules! declare {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? })*) => {
        /// The description of a primitive. The type of its result is given beside it.
        ///
        /// No primitive broadcasts or drops an axis: elementwise inputs all have the result's shape,
        /// and a reduction leaves size 1 on its axes. Edge cases are as for the [`Array`] method of
        /// the same name. Match a variant as `Op::Exp { .. }`, since any may gain a field.
        ///
        /// An operation that works on a back end keeps working there: a later release gives it a new
        /// primitive only as a [fast path](Backend::takes_fast_path).
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$doc])* #[non_exhaustive] $name { $($(#[$field_doc])* $field: $type),* },)*
        }

        /// The primitives as types. `keepdim`'s passes build an [`Op`] from one, with `into`.
        #[doc(hidden)]
        pub mod primitives {
            use super::*;
            $(
                primitive_type!($name $($field: $type),*);

                impl sealed::Sealed for $name {}

                impl From<$name> for Op {
                    fn from($name { $($field),* }: $name) -> Self {
                        Self::$name { $($field),* }
                    }
                }
            )*
        }

        impl Op {
            /// The [`name`](Self::name) of every primitive.
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// The name of the variant.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => stringify!($name),)*
                }
            }
        }

        impl sealed::Sealed for Op {}

        impl Primitive for Op {
            fn view(&self, input: &Layout, output: &Shape) -> Option<Layout> {
                match *self {
                    $(Self::$name { $($field),* } => primitives::$name { $($field),* }.view(input, output),)*
                }
            }

            fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
                match *self {
                    $(Self::$name { $($field),* } => primitives::$name { $($field),* }.scratch(inputs, output),)*
                }
            }

            fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
                match *self {
                    $(Self::$name { $($field),* } => primitives::$name { $($field),* }.evaluate::<B>(call),)*
                }
            }
        }
    };
}

declare! {
    /// `-x`.
    Neg {}
    /// `|x|`.
    Abs {}
    /// -1, 0 or 1.
    Sign {}
    /// `x * x`.
    Square {}
    /// `max(x, 0)`.
    Relu {}
    /// The square root.
    Sqrt {}
    /// `e^x`.
    Exp {}
    /// `e^x - 1`.
    Expm1 {}
    /// The natural logarithm.
    Log {}
    /// `log(1 + x)`.
    Log1p {}
    /// The sine.
    Sin {}
    /// The cosine.
    Cos {}
    /// The hyperbolic tangent.
    Tanh {}
    /// The error function.
    Erf {}
    /// `1 / (1 + e^-x)`.
    Sigmoid {}
    /// The logarithm of the magnitude of the gamma function.
    Lgamma {}
    /// Rounds down.
    Floor {}
    /// Rounds up.
    Ceil {}
    /// Rounds to the nearest, and a half to the even.
    Round {}
    /// Converts to the result's dtype, as `as` does. Anything but 0 becomes `true`.
    Cast {
        /// The input's dtype.
        from: DType,
    }

    /// `a + b`.
    Add {}
    /// `a - b`.
    Sub {}
    /// `a * b`.
    Mul {}
    /// `a / b`. An integer divisor of 0 is an error.
    Div {}
    /// What is left of the float `a` after a whole number of `b`. It has the sign of `b`.
    Remainder {}
    /// `a^b`.
    Pow {}
    /// The angle of the point `(b, a)`.
    Atan2 {}
    /// The greater of two, or NaN if either is. For `bool` it is *or*.
    Maximum {}
    /// The lesser of two, or NaN if either is. For `bool` it is *and*.
    Minimum {}
    /// 0 where `b <= 0`, and `a` elsewhere.
    Gate {}
    /// `a == b`.
    Equal {}
    /// `a != b`.
    NotEqual {}
    /// `a < b`.
    Less {}
    /// `a <= b`.
    LessEqual {}
    /// The second input where the first is true, and the third elsewhere.
    Select {}
    /// A user's scalar function of the first [`arity`](ScalarKernel::arity) inputs. If it has
    /// constants, their bytes are one more input, of dtype `u8` and rank 1.
    Map {
        /// The function, or one of its partial derivatives.
        kernel: ScalarKernel,
    }

    /// Sums over axes.
    Sum {
        /// The axes.
        axes: AxisSet,
        /// The input's shape.
        from: Shape,
    }
    /// The greatest element over axes.
    Max {
        /// The axes.
        axes: AxisSet,
    }
    /// The least element over axes.
    Min {
        /// The axes.
        axes: AxisSet,
    }
    /// The `i64` position of the greatest element.
    ArgMax {
        /// The axis.
        axis: usize,
    }
    /// The `i64` position of the least element.
    ArgMin {
        /// The axis.
        axis: usize,
    }
    /// The `i64` positions of the best along the last axis, as many as the result holds.
    ArgTopK {
        /// Whether the greatest is the best.
        largest: bool,
    }
    /// The running sum.
    CumSum {
        /// The axis.
        axis: usize,
    }

    /// The same elements in row-major order.
    Reshape {
        /// The input's shape.
        from: Shape,
    }
    /// Stretches axes of size 1. The rank stays.
    Broadcast {
        /// The axes that stretch.
        axes: AxisSet,
    }
    /// Reorders axes.
    Permute {
        /// Result axis `k` is input axis `order[k]`.
        order: Permutation,
    }
    /// Picks positions along an axis.
    Slice {
        /// The axis.
        axis: usize,
        /// The positions.
        span: Span,
        /// The input's size on the axis.
        size: usize,
    }
    /// The adjoint of `Slice`: zeros, with the input at some positions.
    Unslice {
        /// The axis.
        axis: usize,
        /// The positions.
        span: Span,
    }
    /// The second input, with the first in place of some positions along an axis.
    SetSlice {
        /// The axis.
        axis: usize,
        /// The positions.
        span: Span,
    }
    /// The same array, dense in memory.
    Contiguous {}
    /// Joins up to 8 inputs.
    Concat {
        /// The axis.
        axis: usize,
        /// Where each input ends on it. Entries past the last input are 0.
        ends: [usize; 8],
    }
    /// NumPy's `take_along_axis` of `(x, indices)`. The `i64` indices have the result's shape. One
    /// that is negative or past the end is a [`shape::Error::Index`](keepdim_shape::Error::Index).
    Gather {
        /// The axis.
        axis: usize,
        /// The size of `x` on it.
        size: usize,
    }
    /// The adjoint of `Gather`: adds `(values, indices)`, which have one shape, into zeros. It
    /// refuses the same indices.
    ScatterAdd {
        /// The axis.
        axis: usize,
    }
    /// As `ScatterAdd`, but each element is the greatest that is sent to it, or else its dtype's lowest value.
    ScatterMax {
        /// The axis.
        axis: usize,
    }

    /// Multiplies two stacks of matrices that have the same batch axes.
    Matmul {
        /// Whether each input's last two axes are swapped first.
        transposes: [bool; 2],
    }
    /// Cross-correlates `(input, weight)`.
    Convolve {
        /// Where the taps fall. `Convolution::between` makes a plan of it and the three shapes.
        spacing: Spacing,
        /// The number of groups.
        groups: usize,
    }
    /// The adjoint of `Convolve` in its input, from `(output, weight)`.
    ConvolveInputAdjoint {
        /// Where the taps fall. `Convolution::between` makes a plan of it and the three shapes.
        spacing: Spacing,
        /// The number of groups.
        groups: usize,
    }
    /// The adjoint of `Convolve` in its weight, from `(input, output)`.
    ConvolveWeightAdjoint {
        /// Where the taps fall. `Convolution::between` makes a plan of it and the three shapes.
        spacing: Spacing,
        /// The number of groups.
        groups: usize,
    }
    /// The `i64` place, `row * width + column`, of each window's greatest element.
    WindowArgMax {
        /// Where the taps fall on the last two axes.
        spacing: Spacing,
        /// The size of the window.
        taps: [usize; 2],
    }

    /// The upper factor, as [`linalg::cholesky`](keepdim_kernels::linalg::cholesky) gives it.
    Cholesky {}
    /// The blocks of [`linalg::lu`](keepdim_kernels::linalg::lu).
    Lu {}
    /// The blocks of [`linalg::qr`](keepdim_kernels::linalg::qr).
    Qr {}
    /// The blocks of [`linalg::eigh`](keepdim_kernels::linalg::eigh).
    Eigh {
        /// Whether the eigenvectors are needed.
        has_vectors: bool,
    }
    /// The blocks of [`linalg::svd`](keepdim_kernels::linalg::svd).
    Svd {
        /// Whether the singular vectors are needed.
        has_vectors: bool,
    }
    /// Solves with `(triangular matrices, right-hand sides)`, which have the same batch axes.
    TriangularSolve {
        /// Whether it reads the lower triangle.
        is_lower: bool,
    }
    /// Solves with `(the result of Lu, right-hand sides)`, which have the same batch axes.
    LuSolve {
        /// Whether it solves with the transposes of the matrices.
        is_transposed: bool,
    }
    /// The determinants, from the result of `Lu`.
    Determinant {
        /// Whether it gives the logarithm of the magnitude.
        is_logarithm: bool,
    }
    /// Transforms the rows of the first input, which is dense. The second is the table of its
    /// [`Fft`](keepdim_kernels::fft::Fft).
    Fft {
        /// The number of samples in a row.
        length: usize,
        /// Whether the samples are real.
        is_real: bool,
        /// Whether it goes from frequencies to samples.
        is_inverse: bool,
    }

    /// A fast path: the variance over axes.
    Variance {
        /// The axes.
        axes: AxisSet,
        /// What is taken from the count.
        correction: usize,
    }
    /// A fast path that leaves two elements on an axis: the greatest, held to finite numbers, and then the
    /// sum of `exp(x - greatest)`. It is a constant.
    ExpSum {
        /// The axis.
        axis: usize,
    }
    /// A fast path: the Euclidean distances from the rows of `[..., n, d]` to those of `[..., m, d]`, which
    /// have the same batch axes. It is a constant.
    Distances {}
    /// A fast path: GELU in its exact form.
    Gelu {}
    /// A fast path: the derivative of `Gelu`. It goes to any back end that takes that.
    GeluSlope {}
    /// A fast path: layer norm or RMS norm over the last axis, of `(x, weight)` or `(x, weight, bias)`. The
    /// weight and the bias have rank 1.
    Normalize {
        /// What is added to the mean square.
        epsilon: f64,
        /// Whether the mean is subtracted first, as in layer norm.
        is_centred: bool,
    }
    /// A fast path: the gradient of the `x` of `Normalize`, from `(the gradient of the result, x, weight)`.
    NormalizeAdjoint {
        /// What is added to the mean square.
        epsilon: f64,
        /// Whether the mean is subtracted first.
        is_centred: bool,
    }
    /// A fast path: softmax over the last axis.
    Softmax {}
    /// A fast path: log-softmax over the last axis.
    LogSoftmax {}
    /// A fast path: `(x - mean) / sqrt(variance + epsilon)` over the last axis.
    Standardize {
        /// What is added to the variance.
        epsilon: f64,
    }
    /// A fast path: the attention of `(query, key, value)`, which a `bool` mask, a float mask or both may follow. All
    /// have the same batch axes. If the result has two more columns than the value, they are each query's greatest
    /// score, and the reciprocal of its sum of powers. [`evaluate`](Primitive::evaluate) needs its scratch.
    Attend {
        /// What the products of queries and keys are multiplied by.
        scale: f64,
        /// The score where the `bool` mask is false. The float mask is added afterwards.
        fill: f64,
        /// Query `i` sees only the keys up to `i` plus this.
        reach: Option<usize>,
    }
    /// Sent only where `Attend` was. From `(query, key, value, the result's gradient, statistics)` and the masks, it gives
    /// the first three's gradients, flattened and joined along a last axis. The statistics are those two columns, and each
    /// query's dot product of its result and its gradient.
    AttendAdjoint {
        /// As for `Attend`.
        scale: f64,
        /// As for `Attend`.
        fill: f64,
        /// As for `Attend`.
        reach: Option<usize>,
    }
}

impl Op {
    /// `Contiguous`, for a back end that needs a dense copy of its own accord.
    pub const COPY: Self = Self::Contiguous {};

    /// For `Sum`, `Max` and `Min`: the elementwise primitive that combines two of their elements.
    #[doc(hidden)]
    pub fn combiner(&self) -> Option<Self> {
        match self {
            Self::Sum { .. } => Some(Self::Add {}),
            Self::Max { .. } => Some(Self::Maximum {}),
            Self::Min { .. } => Some(Self::Minimum {}),
            _ => None,
        }
    }

    /// For an elementwise primitive with `inputs` inputs: how many have the shape of its result. The
    /// constants of a `Map` do not.
    #[doc(hidden)]
    pub fn elementwise_inputs(&self, inputs: usize) -> usize {
        if let Self::Map { kernel } = self { kernel.arity() } else { inputs }
    }

    /// Whether [`Primitive::evaluate`] needs the last axis of each input to be dense in memory.
    #[inline]
    pub fn needs_dense_rows(&self) -> bool {
        matches!(
            self,
            Self::Distances { .. } | Self::Normalize { .. } | Self::NormalizeAdjoint { .. }
        )
    }

    /// Whether it only changes how elements are addressed.
    pub fn is_view(&self) -> bool {
        matches!(
            self,
            Self::Reshape { .. }
                | Self::Broadcast { .. }
                | Self::Permute { .. }
                | Self::Slice { .. }
        )
    }

    /// Whether each element of the result depends only on the inputs' elements at its own place.
    pub fn is_elementwise(&self) -> bool {
        macro_rules! is_among {
            ($($name:ident)*) => { matches!(self, $(Self::$name { .. })|*) };
        }
        is_among! {
            Neg Abs Sign Square Relu Sqrt Exp Expm1 Log Log1p Sin Cos Tanh Erf Sigmoid Floor Ceil Round
            Cast Add Sub Mul Div Pow Atan2 Maximum Minimum Gate Equal NotEqual Less LessEqual Select Map
            Lgamma Remainder Gelu GeluSlope
        }
    }
}
