//! `cargo xtask board`.

use crate::board::{Board, CORTEX_M4, Choice};
use crate::model::{Firmware, Job, harness_flash};
use crate::source::Source;
use crate::vectors::{Vectors, Verdict};
use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use std::path::PathBuf;

/// How the comment above each of a model's operators starts, and the line after the last.
const HEADING: &str = "        // ";
const END: &str = "        memory.finish()";

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// A .npy file with samples along its first axis. Give one for each input, or one .npz file with
    /// the inputs' names, or with `input0`, `input1` and so on.
    #[arg(long, value_name = "FILE", required = true)]
    input: Vec<PathBuf>,
    /// A .npy file with the results. Give one for each output, or one .npz file likewise
    /// [default: the host's results].
    #[arg(long, value_name = "FILE")]
    expect: Vec<PathBuf>,
    /// Starts each sample from the model's first state. Without this, state carries over from one to the next.
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    board: Choice,
    /// Cargo's opt-level for the firmware, which is built with LTO.
    #[arg(long, value_name = "LEVEL", default_value = "3")]
    opt_level: Level,
    /// Also count the instructions of each operator, on the first sample.
    #[arg(long)]
    layers: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    #[value(name = "3")]
    Speed,
    #[value(name = "z")]
    Size,
}

pub fn run(options: &Options) -> Result<()> {
    let board = options.board.board()?.unwrap_or(CORTEX_M4);
    let profile = if let Level::Speed = options.opt_level { "speed" } else { "release" };
    let vectors = Vectors::load(&options.source, &options.input, &options.expect, options.reset)?;
    if options.layers {
        print_layers(vectors.job()?, board, profile)?;
    }

    let harness = harness_flash(board, profile)?;
    let jobs = [vectors.job()?];
    let firmware = Firmware::write(&jobs)?;
    let flash = firmware.flash(board, profile)?.saturating_sub(harness);
    let outcome = firmware.run(board, profile)?.0.remove(0);

    let Verdict { matched, mismatch, gap } = vectors.judge(&outcome.bytes)?;
    let (samples, instructions) = (vectors.samples, outcome.instructions);
    let (arena, stack) = (vectors.export.arena_bytes(), outcome.stack);
    if let Some(mismatch) = &mismatch {
        // Before the figures, so that those are last even when the two streams are joined.
        eprintln!("error: {mismatch}");
    }
    println!("arena {arena} bytes, stack {stack} bytes, largest difference {gap:.1e}");
    println!(
        r#"{{"samples": {samples}, "matched": {matched}, "instructions": {instructions}, "flash": {flash}, "ram": {}}}"#,
        arena + stack
    );
    if mismatch.is_some() {
        std::process::exit(1);
    }
    Ok(())
}

/// Runs a copy of the module that reads the counter between its operators.
fn print_layers(job: Job, board: Board, profile: &str) -> Result<()> {
    let headings = Vec::from_iter(job.source.lines().filter_map(|it| it.strip_prefix(HEADING)));
    let marked = |source: String, start| source.replace(start, &format!("crate::mark();\n{start}"));
    let source = [HEADING, END].into_iter().fold(job.source.clone(), marked);
    let jobs = [Job { source, samples: 1, ..job.clone() }];
    let (_, marks) = Firmware::write(&jobs)?.run(board, profile)?;
    let Some(counts) = marks.get(1..).filter(|counts| counts.len() == headings.len()) else {
        bail!("the board gave {} counts for {} operators", marks.len(), headings.len());
    };
    let total = counts.iter().sum::<u64>() as f64;
    println!("{:>12}  share  operator", "instructions");
    for (&count, heading) in counts.iter().zip(headings) {
        println!("{count:>12} {:>5.1}%  {heading}", 100.0 * count as f64 / total);
    }
    Ok(())
}
