//! `cargo xtask conformance`.

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use keepdim_conformance::{Cases, Outcome, SUITES, Tally, encode};
use std::path::PathBuf;

#[derive(Args, Default)]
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
}

pub fn run(options: &Options) -> Result<()> {
    if options.target.is_some() || options.mode.is_some_and(|mode| mode != Mode::Eager) {
        bail!("only the eager mode is built");
    }
    let mut tally = Tally::default();
    for stream in streams(options)? {
        for case in Cases::new(&stream)
            .filter(|case| case.name().as_str().contains(options.only.as_deref().unwrap_or("")))
        {
            let outcome = case.run::<keepdim::Dyn>(&Default::default());
            if let Outcome::Failed(message) = &outcome {
                println!("FAILED {}: {message}", case.name());
            }
            tally.count(&outcome);
        }
    }
    println!("{tally}");
    ensure!(
        tally.is_success(),
        if tally.failed > 0 { "some cases failed" } else { "no case passed" }
    );
    Ok(())
}

fn streams(options: &Options) -> Result<Vec<Vec<u8>>> {
    let Some(path) = &options.cases else {
        return SUITES.iter().map(|(name, lines)| encode(lines).context(*name)).collect();
    };
    let lines = std::fs::read_to_string(path)
        .with_context(|| format!("could not read {}", path.display()))?;
    Ok(vec![encode(&lines).with_context(|| path.display().to_string())?])
}
