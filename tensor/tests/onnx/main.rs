//! ONNX models, against PyTorch and ONNX Runtime. `cargo xtask onnx` has the tests of single operators.

mod integers;
mod models;
mod refusals;

use std::path::{Path, PathBuf};

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/onnx").join(name)
}

/// A protobuf field that holds `content`.
fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
    [bytes, content.into()].concat()
}
