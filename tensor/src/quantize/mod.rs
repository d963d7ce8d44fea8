//! Turns a float model into one that computes in int8, and in int16 or floats where int8 would ruin it. It needs the
//! feature `quantize`.
//!
//! ```
//! use keepdim::prelude::*;
//! use keepdim::quantize::{Precision, Quantizer};
//!
//! let (hidden, last) = (Linear::new(8, 16, &mut Init::new(0)), Linear::new(16, 3, &mut Init::new(1)));
//! let network = |x: &Tensor| Ok(last.forward(&hidden.forward(x).relu()));
//! let samples = Tensor::normal([100, 8], F32, &mut Rng::new(0));
//!
//! let quantized = Quantizer::new(network, &Tensor::zeros([1, 8], F32))?.calibrate(&[samples])?;
//! assert!(quantized.report().snr() > Some(25.0));
//! assert!(quantized.report().layers().iter().all(|layer| layer.precision() == Precision::Int8));
//!
//! let file: Vec<u8> = quantized.to_bytes()?;
//! let module = quantized.export()?;
//! assert!(module.source().contains("pub input: &'a mut [i8; 8]"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// The stages, in order:
//
// | files | stage |
// |---|---|
// | `network`, `fold`, `evaluate` | Recover the layers of a trace, fold what can be, and run them in real numbers |
// | `role`, `groups` | Say what each value can be, and which are decided together |
// | `runs`, `ranges`, `weights` | Calibrate |
// | `plan`, `search`, `sensitivity`, `noise` | Choose each precision |
// | `lower` | Write the file, and read it back |
mod evaluate;
mod fold;
mod groups;
mod lower;
mod network;
mod noise;
mod plan;
mod quantized;
mod quantizer;
mod ranges;
mod report;
mod role;
mod runs;
mod search;
mod sensitivity;
mod weights;

pub use crate::model::error::{Error, ErrorKind, Result};
pub use quantized::Quantized;
pub use quantizer::{Layers, Quantizer};
pub use report::{Layer, Report};

use crate::DType;
use std::fmt;

/// What a layer computes in. They are in order, from the fastest to the most exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Activations and weights have 8 bits.
    Int8,
    /// Activations have 16 bits, and weights 8.
    Int16,
    /// Both are `f32`.
    Float,
}

impl Precision {
    fn dtype(self) -> DType {
        match self {
            Self::Int8 => DType::I8,
            Self::Int16 => DType::I16,
            Self::Float => DType::F32,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Float => "float",
        })
    }
}
