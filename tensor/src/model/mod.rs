//! Imported models. A format's reader turns each operator into a function of tensors, and one
//! `interpreter` runs those. So every model has gradients, `jit` and export with no code of its own.

pub(crate) mod error;
pub(crate) mod interpreter;
pub(crate) mod limits;
#[cfg(feature = "onnx")]
pub mod onnx;
mod operator;
pub(crate) mod samples;
#[cfg(feature = "tflite")]
pub mod tflite;
