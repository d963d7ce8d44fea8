//! ONNX models, against PyTorch and ONNX Runtime. `cargo xtask onnx` has the tests of single operators.

mod models;
mod refusals;

use std::path::{Path, PathBuf};

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/onnx").join(name)
}
