//! The project's own commands, one to a module.

mod apart;
mod api;
mod bench;
mod board;
mod check;
mod ci;
mod conformance;
mod layers;
mod libraries;
mod measure;
mod model;
mod onnx;
mod python;
mod ram;
mod release;
mod setup;
mod shell;
mod source;
mod svg;
mod tutorial;

use clap::Parser;
use std::process::ExitCode;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// The quick checks for everyday work on `tensor`.
    Check,
    /// Run every check that a change must pass.
    Ci,
    /// Install the Rust targets, emulators, linkers and software GPU that the checks need.
    Setup,
    /// Check results and derivatives against PyTorch's. With no flags, on the host, the GPU and every board.
    Conformance(conformance::Options),
    /// Run `keepdim measure` from this checkout, with the targets that `setup` installed.
    Board(measure::Options),
    /// Measure models on the emulated Cortex-M4 under a range of bounds on RAM, and draw a chart.
    Ram(ram::Options),
    /// Run ONNX's own operator tests, from its Python package.
    Onnx(onnx::Options),
    /// Time keepdim beside its peers, which are installed under target/.
    Bench(bench::Options),
    /// Regenerate the project's cases with PyTorch, which is installed under target/.
    Cases,
    /// Compare the public API with its listing.
    Api(api::Options),
    /// The slow checks before publishing: the packages, valgrind, and published models.
    Release,
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Setup => setup::run(),
        Command::Check => check::run(),
        Command::Ci => ci::run(),
        Command::Conformance(options) => conformance::run(&options),
        Command::Board(options) => measure::run(&options),
        Command::Ram(options) => ram::run(&options),
        Command::Onnx(options) => onnx::run(&options),
        Command::Bench(options) => bench::run(&options),
        Command::Api(options) => api::run(&options),
        Command::Release => release::run(),
        Command::Cases => python::regenerate_cases(),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
