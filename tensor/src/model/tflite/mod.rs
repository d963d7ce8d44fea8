//! TensorFlow Lite models, quantised or float, as functions of tensors and as firmware. It needs the
//! feature `tflite`.
//!
//! ```
//! use keepdim::prelude::*;
//! use keepdim::tflite::Model;
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/models/dense_int8.tflite");
//!
//! let model = Model::load(path)?;
//! let scores = model.forward(&Tensor::zeros([1, 6, 13], I8));
//! assert_eq!(scores.to_vec::<i8>()?.len(), 5);
//!
//! let module = model.export()?;
//! assert!(module.source().contains("pub input: &'a mut [i8; 78]"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A quantised model gives TensorFlow Lite Micro's results bit for bit, on the host and on a board, except
//! where that runtime [ignores a scale](Operator::differs_from_micro). A float model is made of ordinary operations, so it has derivatives, in its weights too.
//!
//! # The exported module
//!
//! It has the items of any [export](crate::export). A model's only input is the field `input`, and
//! its only output `output`. Where there are several, each field is named after the array's key in
//! the model's signature, or else after its tensor. A quantised field `x` also has:
//!
//! | item | what it is |
//! |---|---|
//! | `inputs.quantize_x(&values)` | Writes the integers nearest to an array of `f32`. |
//! | `outputs.dequantize_x()` | Gives the array of `f32` that the integers stand for. |
//! | `Inputs::X_QUANTIZATION`, `Outputs::X_QUANTIZATION` | Its [`Quantization`], or its [`Scaling`] if it is not `i8`, to convert a part at a time. |
//!
//! A model that has [state](Model::step) keeps it in the module from run to run, until `model.reset()`.

mod flatbuffer;
mod flexbuffer;
mod import;
mod limits;
mod lower;
mod model;
mod names;
mod operand;
mod runner;
mod schema;
#[cfg(feature = "quantize")]
pub(crate) mod write;

pub use super::error::{Error, ErrorKind, Result};
pub use super::operator::Operator;
pub use keepdim_kernels::int8::Quantization;
pub use keepdim_kernels::quantized::Scaling;
pub use model::{Model, OpenAxis};
#[cfg(feature = "quantize")]
pub(crate) use {
    import::Supplied,
    limits::{FILE_BYTES, OPERATORS, POOLED_INT16},
    lower::activate,
};
