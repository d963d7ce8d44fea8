//! `cargo xtask conformance`.

mod aarch64;
mod boards;
pub mod digits;
mod export;
mod firmware;
mod host;
mod modules;
mod report;
mod tflite;

use crate::board::{self, BOARDS, Board, M33_WITHOUT_DSP};
use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use keepdim_conformance::{Cases, SUITES, encode};
use report::Report;
use std::path::PathBuf;

#[derive(Args, Default, PartialEq)]
pub struct Options {
    /// A file with one case a line, in place of the project's own cases.
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// How the programs run [default: eager].
    #[arg(long)]
    mode: Option<Mode>,
    /// Run the arena mode on this emulated board.
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Keep only the cases whose name contains this.
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Eager,
    Fused,
    Arena,
    /// Exported as Rust, compiled, and run.
    Export,
    /// Not the cases, but the project's TFLite models, on the host and on boards.
    Tflite,
}

/// Encoded cases, and the name of their file.
struct Suite {
    name: String,
    stream: Vec<u8>,
}

pub fn run(options: &Options) -> Result<()> {
    let (suites, mut report) = (suites(options)?, Report::default());
    match (options.mode, &options.target) {
        _ if *options == Options::default() => everything(&suites, &mut report)?,
        (Some(Mode::Tflite), _) if options.cases.is_some() || options.only.is_some() => {
            bail!("--cases and --only choose cases, and not models")
        }
        (Some(Mode::Tflite), Some(triple)) => tflite::run(&[Board::named(triple)?], &mut report)?,
        (Some(Mode::Tflite), None) => tflite::run(&board::ALL, &mut report)?,
        (Some(Mode::Eager | Mode::Fused | Mode::Export), Some(_)) => {
            bail!("a board runs only the arena mode")
        }
        (_, Some(triple)) => boards::cases(Board::named(triple)?, suites.iter(), &mut report)?,
        (Some(Mode::Fused), None) => host::fused(&suites, &mut report),
        (Some(Mode::Export), None) => {
            export::run(&suites, &mut report)?;
            if options.cases.is_none() {
                modules::run(&mut report);
            }
        }
        (Some(Mode::Arena), None) => host::arena(&suites, &mut report),
        (Some(Mode::Eager) | None, None) => host::eager(&suites, &mut report),
    }
    report.finish()
}

fn everything(suites: &[Suite], report: &mut Report) -> Result<()> {
    host::eager(suites, report);
    host::fused(suites, report);
    host::arena(suites, report);
    export::run(suites, report)?;
    modules::run(report);
    for board in BOARDS {
        // The large cases are for the host's vectors and threads, and few fit a board.
        boards::cases(board, suites.iter().filter(|suite| suite.name != "large"), report)?;
        boards::crates_alone(board, report)?;
    }
    boards::int8(M33_WITHOUT_DSP, report)?;
    firmware::run(report)?;
    digits::run(report)?;
    tflite::run(&board::ALL, report)?;
    aarch64::run(report)?;
    report.print_table();
    Ok(())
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
        Ok(Suite { name: name.into(), stream })
    };
    let Some(path) = &options.cases else {
        return SUITES.iter().map(|own| suite(own.name, own.lines)).collect();
    };
    let lines = std::fs::read_to_string(path)
        .with_context(|| format!("could not read {}", path.display()))?;
    Ok(vec![suite(&path.display().to_string(), &lines)?])
}
