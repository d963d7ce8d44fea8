//! Suites that run on emulated boards. `xtask/firmware/checks/src/lib.rs` describes what they print.

use super::Suite;
use super::report::{Cell, Report};
use crate::board::{Board, CORTEX_M4};
use crate::shell::target;
use anyhow::{Result, bail, ensure};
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
        let ran =
            run(board, &firmware, &suite.stream, PATIENCE, report.cell(&suite.name, board.triple))?;
        ensure!(
            ran == Cases::new(&suite.stream).count(),
            "{} ran only {ran} cases of {}",
            board.triple,
            suite.name
        );
    }
    Ok(())
}

pub fn crates_alone(board: Board, report: &mut Report) -> Result<()> {
    for name in ["shape", "kernels"] {
        let firmware = board.build("checks", "checked", name, name)?;
        run(board, &firmware, &[], PATIENCE, report.cell(&format!("{name} alone"), board.triple))?;
    }
    int8(board, report)?;
    if board == CORTEX_M4 {
        let firmware =
            board.build_with(&[("KEEPDIM_DSP", "0")], "checks", "checked", "int8", "kernels")?;
        run(board, &firmware, &[], PATIENCE, report.cell("int8 without DSP", board.triple))?;
    }
    Ok(())
}

pub fn int8(board: Board, report: &mut Report) -> Result<()> {
    let firmware = board.build("checks", "checked", "int8", "kernels")?;
    run(board, &firmware, &[], PATIENCE, report.cell("int8", board.triple)).map(drop)
}

/// Runs a suite to its end, starting the board again after each check that stops it. Gives the
/// number of checks.
fn run(
    board: Board,
    firmware: &Path,
    cases: &[u8],
    patience: Duration,
    cell: &mut Cell,
) -> Result<usize> {
    let folder =
        target().join("firmware/runs").join(format!("{}-{}", board.triple, std::process::id()));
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
                (("skipped", why), Some(name)) => cell.skip(&name, why),
                (_, name) => (current, said) = (name, format!("{said} {line}")),
            }
        };
        let Some(name) = current else {
            bail!("on {}, {silence} outside any check:{said}", board.triple)
        };
        cell.fail(&name, &format!("{silence}{said}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_a_fault_and_a_hang_each_fail_one_check() {
        for board in crate::board::BOARDS {
            let (firmware, mut report) =
                (board.build("checks", "checked", "faults", "").unwrap(), Report::default());
            let cell = report.cell("faults", board.triple);
            assert_eq!(run(board, &firmware, &[], Duration::from_secs(3), cell).unwrap(), 4);
            assert_eq!(cell.tally.to_string(), "1 passed, 3 failed, 0 skipped");
        }
    }
}
