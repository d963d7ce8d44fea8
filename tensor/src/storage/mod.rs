//! Where elements are kept: buffers, the pool that reuses them, arrays over them, and GPUs.

mod buffer;
mod dense;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
mod place;
mod pool;

pub(crate) use buffer::Buffer;
#[cfg(feature = "onnx")]
pub(crate) use buffer::with_buffer_limit;
pub(crate) use dense::Dense;
pub use place::Place;
pub use pool::set_pool_limit;
