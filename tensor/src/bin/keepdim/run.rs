//! `keepdim run`.

use crate::Result;
use crate::model::{Shapes, hint_if};
use keepdim::export::Port;
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// A .tflite file.
    model: PathBuf,
    /// A .npy file with samples along its first axis. Give one for each input, in the order that
    /// `keepdim inspect` lists them.
    #[arg(long, short, value_name = "FILE", required = true)]
    input: Vec<PathBuf>,
    /// The .npy file to write, or to replace. Give one for each output.
    #[arg(long, short, value_name = "FILE", required = true)]
    output: Vec<PathBuf>,
    /// Takes real values of any dtype and quantises them, and dequantises the results.
    #[arg(long)]
    real: bool,
    /// Starts each sample from the model's first state. Without this, state carries over from one to the next.
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    shapes: Shapes,
    /// The most bytes to unpack from an input [default: 1 GiB, or 100 times its size if that is more].
    #[arg(long, value_name = "BYTES")]
    limit: Option<u64>,
}

pub fn run(arguments: &Arguments) -> Result {
    let model = arguments.shapes.load(&arguments.model)?;
    for (flag, paths, ports) in [
        ("input", &arguments.input, model.inputs()),
        ("output", &arguments.output, model.outputs()),
    ] {
        if paths.len() != ports.len() {
            let (needed, given) = (ports.len(), paths.len());
            return Err(format!("the model needs {needed} of --{flag}, and got {given}").into());
        }
    }
    let load = |(path, port): (&PathBuf, &Port)| -> Result<Tensor> {
        let samples = crate::input::open(path, arguments.limit)?.read_sole()?;
        if arguments.real {
            return Ok(port.quantize(&samples.cast(F32)).check()?);
        }
        let (found, taken) = (samples.dtype()?, port.ty().dtype());
        // A file of `i16` loads as `i32`.
        if found != taken && (found, taken) != (I32, keepdim::DType::I16) {
            let name = crate::output::escape(&path.to_string_lossy());
            let hint = "if these are real values, add --real";
            return Err(format!("{name}: the model takes {taken}, not {found}; {hint}").into());
        }
        Ok(samples)
    };
    let inputs =
        arguments.input.iter().zip(model.inputs()).map(load).collect::<Result<Vec<_>>>()?;
    let results = if arguments.reset {
        model.run_samples_with_reset(&inputs)
    } else {
        model.run_samples(&inputs)
    };
    let results = results.map_err(|error| hint_if(!model.open_axes().is_empty(), error))?;
    for ((result, port), path) in results.into_iter().zip(model.outputs()).zip(&arguments.output) {
        let result = if arguments.real { port.dequantize(&result) } else { result };
        result.save(path)?;
    }
    Ok(())
}
