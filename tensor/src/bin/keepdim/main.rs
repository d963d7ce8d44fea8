//! The `keepdim` command. Each subcommand is a module with its `Arguments` and its `run`.

#![forbid(unsafe_code)]

mod calibration;
mod compile;
mod convert;
mod device;
mod input;
mod inspect;
mod layers;
mod measure;
mod model;
mod options;
mod output;
mod paths;
mod progress;
mod quantize;
mod run;

use clap::Parser;
use std::process::ExitCode;

/// What stopped a command. Its message must be safe to print.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs, quantises, compiles and measures .tflite and .onnx models, and converts files of arrays: .safetensors, .npy and .npz.
///
/// For a PyTorch model, first write it as ONNX: `torch.onnx.export(model.eval(), (example_input,), "model.onnx")`.
#[derive(Parser)]
#[command(name = "keepdim", version)]
enum Command {
    /// Lists a file's arrays and metadata, or a model's layers and the memory that it needs.
    Inspect(inspect::Arguments),
    /// Saves a file's arrays in another format.
    Convert(convert::Arguments),
    /// Runs a model on each sample of a file, or once on arrays by name.
    Run(run::Arguments),
    /// Turns a float model into an int8 .tflite file.
    Quantize(quantize::Arguments),
    /// Writes a model as a no_std Rust module, or as a C library.
    Compile(compile::Arguments),
    /// Runs a model on an emulated board, by default a Cortex-M4, and measures its instructions, flash and RAM.
    ///
    /// It needs QEMU, Cargo, and the board's Rust target.
    Measure(measure::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Quantize(arguments) => quantize::run(&arguments),
        Command::Compile(arguments) => compile::run(&arguments),
        Command::Measure(arguments) => match measure::run(&arguments) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::tell("error", error);
            ExitCode::FAILURE
        }
    }
}
