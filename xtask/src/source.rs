//! The models that the checks load from files.

use anyhow::Result;
use keepdim::export::Options;
use keepdim::firmware::Model;
use keepdim::{onnx, tflite};
use std::path::Path;

/// A .tflite or .onnx file.
pub fn load(path: &Path) -> Result<Model> {
    Ok(if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("onnx")) {
        Model::Onnx(onnx::Model::load(path)?)
    } else {
        Model::Tflite(tflite::Model::load(path)?)
    })
}

/// The least bound on the arena of `model`.
pub fn least_ram(model: &Model) -> Result<usize> {
    let Err(error) = model.export_with(&Options::new().with_max_ram(0)) else { return Ok(0) };
    Ok(error.least_ram().ok_or(error)?)
}
