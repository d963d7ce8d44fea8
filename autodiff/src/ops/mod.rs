//! The operations, by family. Each file holds its primitives' evaluation and rules, then the
//! public methods, most of which are composites with no rule of their own.

mod activation;
mod attend;
mod attention;
mod binary;
mod compare;
mod contract;
mod cross_entropy;
mod distance;
mod einsum;
mod fft;
mod index;
mod join;
mod layer_norm;
mod linalg;
mod loss;
mod norm;
mod normalize;
mod operators;
mod random;
mod rearrange;
mod reduce;
mod resize;
mod search;
mod signal;
mod sort;
mod special;
mod statistics;
mod unary;
mod update;
mod view;
mod window;

pub use attend::Scoring;
pub use attention::Attention;
pub use cross_entropy::CrossEntropy;
pub use distance::Metric;
pub use join::Pieces;
pub use linalg::Triangle;
pub use rearrange::{Blocks, Channels};
pub use resize::{Edges, Interpolation};
pub use search::Side;
pub use signal::MelBank;
pub use sort::Order;
pub(crate) use view::span_of;

/// What every family uses.
mod prelude {
    pub(super) use crate::backend::{Call, Primitive, Rule, Saves, primitives as p};
    pub(super) use crate::dtype::Takes;
    pub(super) use crate::{
        Array, Backend, Caller, DType, ErrorKind, Operand, Result, Saved, Type,
    };
    pub(super) use keepdim_kernels::{self as kernels, op};
    pub(super) use keepdim_shape::{Axes, AxisSet, Integer, IntoIntegers, Need, Shape, keep};
}
