//! What a [`Tensor`] is at run time: an array in memory, a lazy formula, the samples of a `vmap`, or an error.
//! Tracing and `jit` are built on the lazy kind.

mod backend;
mod cache;
mod capture;
mod fast_paths;
mod jit;
#[cfg(feature = "export")]
mod layer;
mod lazy;
mod plan;
mod scan;
mod signature;
mod tables;
mod trace;
mod vmap;

pub use backend::{Dyn, Value};
pub use jit::{Jit, jit};
#[cfg(feature = "export")]
pub(crate) use layer::PreparedLayer;
pub use plan::Plan;
#[cfg(feature = "quantize")]
pub(crate) use trace::tensor_of;
pub use vmap::vmap;
#[cfg(feature = "export")]
pub(crate) use {lazy::Purpose, trace::Trace};
#[cfg(any(feature = "onnx", feature = "tflite"))]
pub(crate) use {
    lazy::next_serial, trace::is_being_quantized, trace::is_exported, trace::placeholder,
};
#[cfg(feature = "onnx")]
pub(crate) use {lazy::traced_values, trace::is_traced};

/// An array on the heap. It is owned, cheap to clone, and `Send + Sync + 'static`.
pub type Tensor = crate::Array<Dyn>;
