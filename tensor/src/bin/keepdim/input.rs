//! The arguments that choose a file of arrays, and which of them to read.

use keepdim::Tensor;
use keepdim::export::Port;
use keepdim::files::{Reader, Result};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Input {
    /// A .safetensors, .npy or .npz file. `inspect` also takes a .tflite or .onnx model.
    pub file: PathBuf,
    /// Takes only the array of this name. It can be repeated.
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// The most bytes to unpack [default: 1 GiB, or 100 times the file's size if that is more].
    #[arg(long, value_name = "BYTES")]
    limit: Option<u64>,
}

impl Input {
    pub fn has_options(&self) -> bool {
        !self.only.is_empty() || self.limit.is_some()
    }

    pub fn open(&self) -> Result<Reader> {
        let reader = open(&self.file, self.limit)?;
        if self.only.is_empty() { Ok(reader) } else { reader.only(&self.only) }
    }
}

pub fn open(path: &Path, limit: Option<u64>) -> Result<Reader> {
    Ok(limit.into_iter().fold(Reader::open(path)?, Reader::with_limit))
}

/// Real `values` of any dtype, as the input `port` of a .tflite model takes them.
pub fn admit_real(values: &Tensor, port: &Port) -> Tensor {
    port.quantize(values).cast(port.ty().dtype())
}
