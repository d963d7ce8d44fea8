//! Shapes, axes and strided layouts: the bookkeeping of an array library, with no elements.
//!
//! Each function checks its arguments once and returns a value that is valid by construction, or
//! an [`Error`] that carries the shapes and the axis. Nothing here allocates or panics.
//!
//! ```
//! use keepdim_shape::{Layout, Reduction, Shape, keep};
//!
//! let x = Shape::new([2, 4, 8])?;
//! let mean = Reduction::new(&x, keep(-1))?;
//! assert_eq!(*mean.output(), [2, 4, 1]);
//! assert_eq!(x.broadcast(mean.output())?, x);
//!
//! // A mean that lost its axis does not broadcast back.
//! assert!(x.broadcast(Reduction::new(&x, -1)?.output()).is_err());
//!
//! let transposed = Layout::contiguous(x).permute([2, 0, 1])?;
//! assert_eq!(transposed.strides(), [1, 32, 8]);
//! # Ok::<(), keepdim_shape::Error>(())
//! ```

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
pub use einsum::{Einsum, Label, Labels, MAX_EINSUM_OPERANDS, Subscripts};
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
