//! ONNX models, as functions of tensors and as firmware. It needs the feature `onnx`.
//!
//! ```
//! use keepdim::onnx::Model;
//! use keepdim::prelude::*;
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/onnx/classifier.onnx");
//!
//! let model = Model::load(path)?;
//! let images = Tensor::ones([5, 1, 8, 8], F32);
//! assert_eq!(model.forward(&images).shape()?, [5, 4]);
//!
//! let saliency = grad(|x| model.forward(x).index((.., 2)).sum(..), &images);
//! assert_eq!(saliency.shape()?, [5, 1, 8, 8]);
//!
//! let module = model.export()?;
//! assert!(module.source().contains("pub input: &'a mut [f32; 64]"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A model is made of ordinary operations, so it works under `grad`, `vmap` and `jit`. Sizes that the file leaves open
//! are bound at each call.
//!
//! # The exported module
//!
//! It has the items of any [export](crate::export). A model's only input is the field `input`, and its only output
//! `output`. Where there are several, each field is named after its array.

// `decode` reads the messages in `proto`, and `stored` their tensors. `import` turns each node into a function
// from `ops`, and `run` calls those.
mod attention;
mod decode;
mod element;
mod import;
mod info;
mod limits;
mod model;
mod ops;
mod order;
mod proto;
mod run;
mod stored;
mod trace;
mod values;

pub use super::error::{Error, ErrorKind, Result};
pub use super::operator::Operator;
pub use info::{Size, ValueInfo};
pub use model::Model;
