//! Where elements are kept: buffers, the pool that reuses them, and arrays over them.

mod buffer;
mod dense;
mod pool;

pub(crate) use buffer::Buffer;
#[cfg(feature = "onnx")]
pub(crate) use buffer::with_buffer_limit;
pub(crate) use dense::Dense;
pub use pool::set_pool_limit;

/// Where a [`Tensor`](crate::Tensor) lives. There is one so far, which is the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu;
