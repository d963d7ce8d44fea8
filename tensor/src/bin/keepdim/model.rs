//! The options of every command that reads a model.

use crate::Result;
use keepdim::prelude::Shape;
use keepdim::tflite::{self, ErrorKind, Model};
use std::path::Path;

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
        Model::load_with_shapes(path, &self.shape)
            .map_err(|error| hint_if(error.kind() == ErrorKind::OpenSize, error))
    }
}

pub fn hint_if(is_open: bool, error: tflite::Error) -> Box<dyn std::error::Error> {
    if is_open { format!("{error}; {HINT}").into() } else { error.into() }
}
