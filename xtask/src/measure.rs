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
/// The first and the last line of a loop over strips of rows.
const LOOP: [&str; 2] = ["        for turn in 0..", "        }"];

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
    let (headings, passes) = headings(&job.source)?;
    let marked = |source: String, start| source.replace(start, &format!("crate::mark();\n{start}"));
    let source = [HEADING, END].into_iter().fold(job.source.clone(), marked);
    let jobs = [Job { source, samples: 1, ..job.clone() }];
    let (_, marks) = Firmware::write(&jobs)?.run(board, profile)?;
    let Some(counts) = marks.get(1..).filter(|counts| counts.len() == passes.len()) else {
        bail!("the board gave {} counts for {} operators", marks.len(), passes.len());
    };
    let mut totals = vec![0; headings.len()];
    passes.into_iter().zip(counts).for_each(|(heading, count)| totals[heading] += count);
    let total = totals.iter().sum::<u64>() as f64;
    println!("{:>12}  share  operator", "instructions");
    for (&count, heading) in totals.iter().zip(headings) {
        println!("{count:>12} {:>5.1}%  {heading}", 100.0 * count as f64 / total);
    }
    Ok(())
}

/// The headings of a module, and the number of each that a run passes, in order.
fn headings(source: &str) -> Result<(Vec<&str>, Vec<usize>)> {
    let (mut headings, mut passes, mut open) = (Vec::new(), Vec::new(), None);
    for line in source.lines() {
        if let Some((_, heading)) = line.split_once(HEADING) {
            passes.push(headings.len());
            headings.push(heading);
        } else if let Some(turns) = line.strip_prefix(LOOP[0]) {
            open = Some((passes.len(), turns.trim_end_matches([' ', '{']).parse::<usize>()?));
        } else if let Some((start, turns)) = open.take_if(|_| line == LOOP[1]) {
            let turn = passes.split_off(start);
            passes.extend(turn.repeat(turns));
        }
    }
    Ok((headings, passes))
}
