//! The operations, by family. Each file holds its primitives' evaluation and rules, then the
//! public methods, most of which are composites with no rule of their own.

mod activation;
mod attention;
mod binary;
mod compare;
mod contract;
mod distance;
mod einsum;
mod index;
mod join;
mod loss;
mod norm;
mod normalize;
mod operators;
mod rearrange;
mod reduce;
mod sort;
mod statistics;
mod unary;
mod view;
mod window;

pub use distance::Metric;
pub use join::Pieces;
pub use rearrange::{Blocks, Channels};
pub use sort::Order;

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
