//! Suites that run on emulated boards. `xtask/firmware/checks/src/lib.rs` describes what they print.

use super::Suite;
use super::report::{Cell, Report};
use crate::board::{Board, Packages};
use crate::shell::target;
use anyhow::{Result, anyhow, bail, ensure};
use keepdim_conformance::Cases;
use std::fs;
use std::path::Path;
use std::time::Duration;

/// How long one check may take before it counts as a hang.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn cases<'a>(
    board: Board,
    suites: impl Iterator<Item = &'a Suite>,
    report: &mut Report,
) -> Result<()> {
    let firmware = board.build("checks", "checked", "cases", "cases")?;
    for suite in suites {
        let may_skip = |name: &str, why: &str| suite.allows_skip(name, why);
        let ran = run(
            board,
            &firmware,
            &suite.stream,
            &may_skip,
            PATIENCE,
            report.cell(&suite.name, board.name()),
        )?;
        ensure!(
            ran == Cases::new(&suite.stream).count(),
            "{} ran only {ran} cases of {}",
            board.name(),
            suite.name
        );
    }
    Ok(())
}

impl Suite {
    /// The host judges a board's reason, so that a broken board cannot pass by skipping its cases.
    fn allows_skip(&self, name: &str, why: &str) -> bool {
        if why.contains("f64") { self.with_f64.contains(name) } else { !self.fits_boards }
    }
}

pub fn crates_alone(board: Board, report: &mut Report) -> Result<()> {
    for name in ["shape", "kernels"] {
        let firmware = board.build("checks", "checked", name, name)?;
        run(
            board,
            &firmware,
            &[],
            NO_SKIPS,
            PATIENCE,
            report.cell(&format!("{name} alone"), board.name()),
        )?;
    }
    layers(board, &[], report)
}

/// The suite of int8 and float layers, built with some environment `variables`.
pub fn layers(board: Board, variables: &[(&str, &str)], report: &mut Report) -> Result<()> {
    let firmware = board.build_with(variables, "checks", "checked", "layers", "kernels")?;
    run(board, &firmware, &[], NO_SKIPS, PATIENCE, report.cell("layers", board.name())).map(drop)
}

/// Checks the runner itself: a panic, a fault, a hang and a skip must each fail one check.
pub fn faults(board: Board, report: &mut Report) -> Result<()> {
    let (firmware, mut cell) =
        (board.build("checks", "checked", "faults", "kernels")?, Cell::silent());
    run(board, &firmware, &[], NO_SKIPS, Duration::from_secs(3), &mut cell)?;
    let tally = cell.tally.to_string();
    let outcome =
        if tally == "1 passed, 4 failed, 0 skipped" { Ok(()) } else { Err(anyhow!(tally)) };
    report.cell("faults are caught", board.name()).check("faults", outcome);
    Ok(())
}

/// Whether a board may skip the check of this name, for this reason.
type MaySkip<'a> = &'a dyn Fn(&str, &str) -> bool;
const NO_SKIPS: MaySkip<'_> = &|_, _| false;

/// Runs a suite to its end, starting the board again after each check that stops it. Gives the
/// number of checks.
fn run(
    board: Board,
    firmware: &Path,
    cases: &[u8],
    may_skip: MaySkip<'_>,
    patience: Duration,
    cell: &mut Cell,
) -> Result<usize> {
    let folder =
        target().join("firmware/runs").join(format!("{}-{}", board.name(), std::process::id()));
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("cases"), cases)?;
    let mut started = 0_u32;
    loop {
        fs::write(folder.join("skip"), started.to_le_bytes())?;
        let (mut running, mut current, mut said) =
            (board.start(firmware, &folder)?, None, String::new());
        let silence = loop {
            let line = match running.line_within(patience) {
                Ok(line) => line,
                Err(silence) => break silence,
            };
            match (line.split_once(' ').unwrap_or((&line, "")), current.take()) {
                (("done", ""), None) => {
                    return Ok(fs::remove_dir_all(folder).map(|()| started as usize)?);
                }
                ((">", name), None) => (current, started) = (Some(name.to_owned()), started + 1),
                (("passed", ""), Some(_)) => cell.tally.passed += 1,
                (("failed", why), Some(name)) => cell.fail(&name, why),
                (("skipped", why), Some(name)) if may_skip(&name, why) => cell.skip(&name, why),
                (("skipped", why), Some(name)) => {
                    cell.fail(&name, &format!("it must run, but was skipped: {why}"))
                }
                (_, name) => (current, said) = (name, format!("{said} {line}")),
            }
        };
        let Some(name) = current else {
            bail!("on {}, {silence} outside any check:{said}", board.name())
        };
        cell.fail(&name, &format!("{silence}{said}"));
    }
}

#[test]
fn a_skip_needs_a_true_reason() {
    let mut suite = Suite {
        name: "own".into(),
        stream: Vec::new(),
        with_f64: ["wide".into()].into(),
        fits_boards: true,
    };
    let (f64, memory) = ("it uses f64", "it needs more memory than the board has");
    assert!(suite.allows_skip("wide", f64));
    assert!(!suite.allows_skip("narrow", f64) && !suite.allows_skip("narrow", memory));
    suite.fits_boards = false;
    assert!(!suite.allows_skip("narrow", f64) && suite.allows_skip("narrow", memory));
}
