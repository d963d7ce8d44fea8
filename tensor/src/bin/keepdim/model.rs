//! Reads a model of either format, with the options of every command that does so.

use crate::Result;
use crate::paths::has_extension;
pub use keepdim::firmware::Model;
use keepdim::prelude::Shape;
use keepdim::tflite::{Error, ErrorKind};
use keepdim::{onnx, tflite};
use std::{fs::File, io::Read, path::Path};

/// Whether the file's name or its first bytes say so.
fn is_tflite(path: &Path) -> bool {
    let mut start = [0; 8];
    has_extension(path, &["tflite"])
        || path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start.ends_with(b"TFL3")
}

/// ONNX has no first bytes of its own. Its reader also says what to do with a file of PyTorch's.
fn is_for_onnx(path: &Path) -> bool {
    has_extension(path, &["onnx", "pt", "pt2", "pth"]) && !is_tflite(path)
}

pub fn is_model(path: &Path) -> bool {
    is_tflite(path) || is_for_onnx(path)
}

#[derive(clap::Args)]
pub struct Shapes {
    /// The shape of an input, such as 1,49,10, for a model that leaves sizes open. Give one for each input.
    #[arg(long, value_name = "SIZES", value_parser = parse)]
    shape: Vec<Shape>,
}

/// What to do about an open size.
pub const HINT: &str = "give the input's shape with --shape";

fn parse(text: &str) -> std::result::Result<Shape, String> {
    let sizes =
        text.trim_matches(['[', ']']).split([',', 'x']).map(|size| size.trim().parse::<usize>());
    let sizes = sizes
        .collect::<std::result::Result<Vec<_>, _>>()
        .map_err(|_| "it must be sizes, such as 1,49,10")?;
    Shape::new(&sizes[..]).map_err(|error| error.to_string())
}

impl Shapes {
    pub fn are_given(&self) -> bool {
        !self.shape.is_empty()
    }

    pub fn load(&self, path: &Path) -> Result<Model> {
        let model = if is_for_onnx(path) {
            onnx::Model::load_with_shapes(path, &self.shape).map(Model::Onnx)
        } else {
            tflite::Model::load_with_shapes(path, &self.shape).map(Model::Tflite)
        };
        model.map_err(hint_if_open)
    }
}

pub fn hint_if_open(error: Error) -> Box<dyn std::error::Error> {
    hint_if(error.kind() == ErrorKind::OpenSize, error)
}

pub fn hint_if(is_open: bool, error: Error) -> Box<dyn std::error::Error> {
    if is_open { format!("{error}; {HINT}").into() } else { error.into() }
}
