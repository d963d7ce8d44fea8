#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

mod axes;
mod broadcast;
mod compact;
mod contract;
mod convolution;
mod einsum;
mod error;
mod index;
mod integers;
mod layout;
mod merge;
mod reduce;
mod shape;
mod slice;
mod window;

pub use axes::{Axes, AxisSet, Permutation, keep};
pub use broadcast::Broadcast;
pub use compact::Compact;
pub use contract::{Matmul, Tensordot};
pub use convolution::Convolution;
pub use einsum::{Einsum, Label, Labels, MAX_EINSUM_OPERANDS};
pub use error::{Error, Need, Result};
pub use index::{Index, Indexing, IntoIndices};
pub use integers::{Integer, Integers, IntoIntegers};
pub use layout::{Layout, Offsets};
pub use merge::merge_axes;
pub use reduce::Reduction;
pub use shape::Shape;
pub use slice::{Slice, Span, step};
pub use window::{Padding, Slide, Spacing, Window};

/// The most axes that a [`Shape`] can have.
pub const MAX_RANK: usize = 8;
