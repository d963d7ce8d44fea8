//! The arguments that choose a file of arrays, and which of them to read.

use crate::output;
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

/// The name of the array for `port`. A model's file may leave its own empty.
pub fn name(port: &Port) -> &str {
    if port.name().is_empty() { port.field() } else { port.name() }
}

/// The first of the arrays of these `names` that is in `reader`, which reads `path`.
pub fn read_named(reader: &mut Reader, path: &Path, names: &[&str]) -> crate::Result<Tensor> {
    let held = Vec::from_iter(reader.entries().iter().map(|entry| entry.name()));
    if let Some(name) = names.iter().find(|name| held.contains(name)) {
        return Ok(reader.read(name)?);
    }
    let (wanted, more) = (names.join("` or `"), if held.len() > 8 { " and more" } else { "" });
    let (path, held) = (path.display(), held[..held.len().min(8)].join("`, `"));
    Err(output::escape(&format!("{path}: no array is named `{wanted}`; it has `{held}`{more}"))
        .into())
}

/// The only array in a file, or of several, the first that has one of these `names`.
pub fn read_one(path: &Path, names: &[&str]) -> crate::Result<Tensor> {
    let mut reader = open(path, None)?;
    if reader.entries().len() > 1 {
        read_named(&mut reader, path, names)
    } else {
        Ok(reader.read_sole()?)
    }
}

/// Whether it is named as a file of arrays by name is.
pub fn has_names(path: &Path) -> bool {
    let is = |name: &&str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(name));
    ["npz", "safetensors"].iter().any(is)
}

/// Real `values` of any dtype, as the input `port` of a .tflite model takes them.
pub fn admit_real(values: &Tensor, port: &Port) -> Tensor {
    port.quantize(values).cast(port.ty().dtype())
}
