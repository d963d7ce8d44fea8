//! The model that a board runs, and how it is made ready.

use crate::vectors::read;
use anyhow::{Context, Result};
use clap::Args;
use keepdim::export::{Export, Options};
use keepdim::prelude::*;
use keepdim::quantize::Quantizer;
use keepdim::{onnx, tflite};
use std::path::PathBuf;

#[derive(Args, Default)]
pub struct Source {
    /// A .tflite or .onnx file.
    model: PathBuf,
    /// The shape of an input, such as 1,49,10, for a model that leaves sizes open. Give one for each input.
    #[arg(long, value_name = "SIZES")]
    shape: Vec<String>,
    /// Real inputs, given as for --input, by which a float model is quantised between inputs and outputs that stay floats.
    #[arg(long, value_name = "FILE")]
    calibration: Vec<PathBuf>,
    /// The most bytes that the arena may take. The fastest plan that fits is chosen.
    #[arg(long, value_name = "BYTES")]
    max_ram: Option<usize>,
    /// Choose size over speed for floats.
    #[arg(long)]
    small_code: bool,
}

pub enum Model {
    Onnx(onnx::Model),
    Tflite(tflite::Model),
}

impl Source {
    /// The model at `path`, with no options.
    pub fn at(model: PathBuf) -> Self {
        Self { model, ..Self::default() }
    }

    /// The same model, with this bound on its arena.
    pub fn within(self, bytes: usize) -> Self {
        Self { max_ram: Some(bytes), ..self }
    }

    /// The least bound on its arena.
    pub fn least_ram(self) -> Result<usize> {
        let Err(error) = self.within(0).load() else { return Ok(0) };
        error.downcast_ref().and_then(keepdim::export::Error::least_ram).ok_or(error)
    }

    pub fn is_calibrated(&self) -> bool {
        !self.calibration.is_empty()
    }

    pub fn load(&self) -> Result<(Model, Export)> {
        let model = self.quantized(self.read()?)?;
        let export = match &model {
            Model::Onnx(model) => model.export_with(&self.options())?,
            Model::Tflite(model) => model.export_with(&self.options())?,
        };
        Ok((model, export))
    }

    fn options(&self) -> Options {
        let options =
            if self.small_code { Options::new().with_small_code() } else { Options::new() };
        self.max_ram.into_iter().fold(options, Options::with_max_ram)
    }

    fn read(&self) -> Result<Model> {
        let parse = |text: &String| {
            let sizes = text.split(',').map(|size| size.trim().parse());
            let sizes = sizes.collect::<Result<Vec<usize>, _>>();
            Ok(Shape::new(&sizes.context("--shape takes sizes, such as 1,49,10")?[..])?)
        };
        let shapes = self.shape.iter().map(parse).collect::<Result<Vec<_>>>()?;
        if self.model.extension().is_none_or(|it| !it.eq_ignore_ascii_case("onnx")) {
            return Ok(Model::Tflite(tflite::Model::load_with_shapes(&self.model, &shapes)?));
        }
        let model = onnx::Model::load_with_shapes(&self.model, &shapes)?;
        model.fixed_inputs().context("give each input's shape with --shape")?;
        Ok(Model::Onnx(model))
    }

    fn quantized(&self, model: Model) -> Result<Model> {
        let quantizer = match &model {
            _ if !self.is_calibrated() => return Ok(model),
            Model::Onnx(model) => Quantizer::from_onnx(model)?,
            Model::Tflite(model) => Quantizer::from_tflite(model)?,
        };
        let samples = read(&self.calibration, "input", quantizer.inputs())?;
        Ok(Model::Tflite(quantizer.with_float_ends().calibrate(&samples)?.model()?))
    }
}
