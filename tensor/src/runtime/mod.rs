//! What a [`Tensor`] is at run time: an array in memory, a lazy formula, a value on a GPU, the samples of a `vmap`, or an error.
//! Tracing and `jit` are built on the lazy kind.

mod backend;
mod cache;
mod capture;
mod executable;
mod fast_paths;
#[cfg(feature = "gpu")]
mod gpu;
mod jit;
#[cfg(feature = "export")]
mod layer;
mod lazy;
mod placement;
mod plan;
mod scan;
mod signature;
mod tables;
mod trace;
mod vmap;

pub use backend::{Dyn, Value};
#[cfg(feature = "gpu")]
pub use gpu::{Gpu, GpuOptions, GpuUsage};
pub use jit::{Jit, jit};
#[cfg(feature = "export")]
pub(crate) use layer::PreparedLayer;
pub use placement::ToDevice;
pub use plan::Plan;
#[cfg(feature = "quantize")]
pub(crate) use trace::tensor_of;
pub use vmap::vmap;
#[cfg(feature = "export")]
pub(crate) use {lazy::Purpose, trace::Trace};
#[cfg(any(feature = "onnx", feature = "tflite"))]
pub(crate) use {
    lazy::next_serial, placement::require_one_device, placement::with_host_constants,
    trace::is_being_quantized, trace::is_exported, trace::placeholder,
};
#[cfg(feature = "onnx")]
pub(crate) use {lazy::traced_values, trace::is_traced};

/// An array on the heap, or on a GPU. It is owned, cheap to clone, and `Send + Sync + 'static`.
pub type Tensor = crate::Array<Dyn>;
