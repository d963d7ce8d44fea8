//! `keepdim compile`.

use crate::calibration::{Calibration, describe};
use crate::model::{HINT, Model, Shapes, hint_if_open};
use crate::options::Options;
use crate::{Result, output};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// A .tflite or .onnx file.
    model: PathBuf,
    /// The .rs file to write, or to replace.
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    shapes: Shapes,
    #[command(flatten)]
    calibration: Calibration,
    #[command(flatten)]
    options: Options,
}

pub fn run(Arguments { model, output: path, shapes, calibration, options }: &Arguments) -> Result {
    let name = output::escape(&path.to_string_lossy());
    // A slip of the shell's completion would otherwise destroy the model.
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Err(format!("{name}: the name must end in .rs").into());
    }
    let (model, report) = calibration.apply(shapes.load(model)?)?;
    let module = match model {
        Model::Tflite(model) => match model.open_axes().first() {
            Some(open) => return Err(format!("{open}; {HINT}").into()),
            None => model.export_with(&options.to_export())?,
        },
        Model::Onnx(model) => {
            model.fixed_inputs().map_err(hint_if_open)?;
            model.export_with(&options.to_export())?
        }
    };
    module.save(path)?;
    let layers = report.as_ref().map(describe).unwrap_or_default();
    let (constants, arena) = (module.constant_bytes(), module.arena_bytes());
    Ok(output::print(format_args!(
        "{layers}{name}: {constants} bytes of constants, and an arena of {arena} bytes\n"
    ))?)
}
