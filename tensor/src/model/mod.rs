//! Imported models. A format's reader turns each operator into a function of tensors, and one
//! `interpreter` runs those. So every model has gradients, `jit` and export with no code of its own.

mod error;
mod interpreter;
mod limits;
#[cfg(feature = "onnx")]
pub mod onnx;
mod operator;
mod samples;
#[cfg(feature = "tflite")]
pub mod tflite;
