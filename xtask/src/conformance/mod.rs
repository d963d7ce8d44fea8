//! `cargo xtask conformance`.

mod aarch64;
mod boards;
pub mod digits;
mod export;
mod firmware;
pub mod fitting;
mod gpu;
mod host;
mod modules;
mod networks;
mod numerics;
mod report;
mod strips;
mod tflite;
mod vmap;

use crate::board::{self, BOARDS, CORTEX_M4, Choice, HELIUM, M33_WITHOUT_DSP};
use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use keepdim_conformance::{Cases, NUMERICS, SUITES, encode};
use report::Report;
use std::collections::HashSet;
use std::path::PathBuf;

#[derive(Args, Default, PartialEq)]
pub struct Options {
    /// A file with one case a line, in place of the project's own cases.
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// A folder of .tflite or .onnx models to check on the host, and on the board of --target. Beside each is an .npz
    /// file with samples of `input0`, `output0` and so on.
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["cases", "mode"])]
    models: Option<PathBuf>,
    /// How the programs run [default: eager, or arena on a board].
    #[arg(long)]
    mode: Option<Mode>,
    #[command(flatten)]
    board: Choice,
    /// Keep only the cases or models whose name contains this.
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Eager,
    Fused,
    Arena,
    /// Under `vmap`, as the middle one of three samples.
    Vmap,
    /// With every input on the GPU.
    Gpu,
    /// Exported as Rust, compiled, and run.
    Export,
    /// Not the cases, but the project's TFLite models, on the host and on boards.
    Tflite,
    /// Not the cases, but random layers against naive loops, on boards.
    Layers,
    /// Not the cases, but random networks that are exported under random bounds on RAM.
    Strips,
    /// Not the cases, but whole programs on boards, with their budgets of flash, RAM and instructions.
    Firmware,
    /// Not the cases, but a C program around two libraries, and firmware that takes new weights.
    Fitting,
    /// Not the cases, but random networks: in floats on a board, and quantised under TensorFlow Lite Micro.
    Networks,
}

/// Encoded cases, and the name of their file.
struct Suite {
    name: String,
    stream: Vec<u8>,
    /// The names of the cases that mention `f64`, which boards lack.
    with_f64: HashSet<String>,
    /// Whether every case is known to be small enough for a board.
    fits_boards: bool,
}

const LARGE: &str = "large";

pub fn run(options: &Options) -> Result<()> {
    if *options == Options::default() {
        return everything(|| Ok(()), || Ok(()));
    }
    let (only, mut report) = (options.only.as_deref().unwrap_or_default(), Report::default());
    let board = options.board.board()?;
    let boards = if board.is_some() { board.as_slice() } else { &board::ALL };
    if let Some(folder) = &options.models {
        return tflite::run_folder(folder, board.as_slice(), only, &mut report)
            .and_then(|()| report.finish());
    }
    let suites = suites(options)?;
    match (options.mode, board) {
        (Some(Mode::Tflite | Mode::Layers), _) if options.cases.is_some() => {
            bail!("--cases chooses cases, and not models or layers")
        }
        (Some(Mode::Firmware), None) if options.cases.is_none() => {
            firmware::run(&mut report).and_then(|()| numerics::run(&mut report))?
        }
        (Some(Mode::Networks), None) if options.cases.is_none() => networks::run(&mut report)?,
        (Some(Mode::Strips), None) if options.cases.is_none() => strips::run(&mut report)?,
        (Some(Mode::Fitting), None) if options.cases.is_none() => fitting::run(&mut report)?,
        (Some(Mode::Firmware | Mode::Fitting | Mode::Networks | Mode::Strips), _) => {
            bail!("that mode has its own programs and boards")
        }
        (Some(Mode::Tflite), _) => tflite::run(boards, only, &mut report)?,
        (Some(Mode::Layers), _) => {
            boards.iter().try_for_each(|&board| boards::layers(board, &[], &mut report))?
        }
        (Some(Mode::Eager | Mode::Fused | Mode::Vmap | Mode::Gpu | Mode::Export), Some(_)) => {
            bail!("a board runs only the arena mode")
        }
        (_, Some(board)) => boards::cases(board, suites.iter(), &mut report)?,
        (Some(Mode::Fused), None) => host::fused(&suites, &mut report),
        (Some(Mode::Export), None) => {
            export::run(&suites, &mut report)?;
            if options.cases.is_none() {
                modules::run(&mut report);
            }
        }
        (Some(Mode::Vmap), None) => vmap::run(&suites, &mut report),
        (Some(Mode::Gpu), None) => gpu::run(&suites, &mut report)?,
        (Some(Mode::Arena), None) => host::arena(&suites, &mut report),
        (Some(Mode::Eager) | None, None) => host::eager(&suites, &mut report),
    }
    report.finish()
}

/// The project's cases, eagerly and fused.
pub fn quick() -> Result<()> {
    let (suites, mut report) = (suites(&Options::default())?, Report::default());
    host::eager(&suites, &mut report);
    host::fused(&suites, &mut report);
    report.finish()
}

/// The random layers on a Cortex-M4 that is built with `KEEPDIM_DSP=0`. The same loops run on a Cortex-M33
/// in every full run, so this only adds the setting.
pub fn without_dsp() -> Result<()> {
    let mut report = Report::default();
    boards::layers(CORTEX_M4, &[("KEEPDIM_DSP", "0")], &mut report)?;
    report.finish()
}

/// Every suite. The host's, the boards' and the GPU's run at the same time, the first two after some other work of their own.
pub fn everything(
    before_host: impl FnOnce() -> Result<()>,
    before_boards: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    let suites = &suites(&Options::default())?;
    let (host, others) = std::thread::scope(|scope| {
        let boards = scope.spawn(|| before_boards().and_then(|()| on_boards(suites)));
        let gpu = scope.spawn(|| {
            let mut report = Report::default();
            gpu::run(suites, &mut report).map(|()| report)
        });
        // The host has the main thread's larger stack, for the tables of an arena.
        (before_host().and_then(|()| on_host(suites)), [boards.join(), gpu.join()])
    });
    let mut report = host?;
    for other in others {
        report.append(other.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
    }
    report.print_table();
    report.finish()
}

fn on_host(suites: &[Suite]) -> Result<Report> {
    let mut report = Report::default();
    host::eager(suites, &mut report);
    host::fused(suites, &mut report);
    vmap::run(suites, &mut report);
    host::arena(suites, &mut report);
    export::run(suites, &mut report)?;
    modules::run(&mut report);
    strips::run(&mut report)?;
    Ok(report)
}

fn on_boards(suites: &[Suite]) -> Result<Report> {
    let mut report = Report::default();
    for board in BOARDS {
        // The large cases are for the host's vectors and threads, and few fit a board.
        boards::cases(board, suites.iter().filter(|suite| suite.name != LARGE), &mut report)?;
        boards::crates_alone(board, &mut report)?;
        boards::faults(board, &mut report)?;
    }
    for board in [HELIUM, M33_WITHOUT_DSP] {
        boards::layers(board, &[], &mut report)?;
    }
    firmware::run(&mut report)?;
    numerics::run(&mut report)?;
    networks::run(&mut report)?;
    tflite::run(&board::ALL, "", &mut report)?;
    aarch64::run(&mut report)?;
    // These come last, since they need the host's build folder for the example and for the command.
    digits::run(&mut report)?;
    digits::train_on_gpu(&mut report);
    fitting::run(&mut report)?;
    Ok(report)
}

fn suites(options: &Options) -> Result<Vec<Suite>> {
    let suite = |name: &str, lines: &str| {
        let mut stream = encode(lines).with_context(|| name.to_owned())?;
        if let Some(only) = &options.only {
            let each = lines.lines().flat_map(encode);
            stream = each
                .filter(|case| Cases::new(case).any(|case| case.name().as_str().contains(only)))
                .flatten()
                .collect();
        }
        let mut with_f64 = HashSet::new();
        for case in lines.lines().filter(|line| line.contains("\"f64\"")).flat_map(encode) {
            with_f64.extend(Cases::new(&case).map(|case| case.name().as_str().to_owned()));
        }
        Ok(Suite {
            name: name.into(),
            stream,
            with_f64,
            fits_boards: options.cases.is_none() && name != LARGE,
        })
    };
    let Some(path) = &options.cases else {
        return SUITES.iter().chain([&NUMERICS]).map(|own| suite(own.name, own.lines)).collect();
    };
    let lines = std::fs::read_to_string(path)
        .with_context(|| format!("could not read {}", path.display()))?;
    Ok(vec![suite(&path.display().to_string(), &lines)?])
}
