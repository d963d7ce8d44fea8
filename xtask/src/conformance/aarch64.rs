//! The kernels' tests with NEON, under emulation unless the host has it.

use super::Report;
use crate::board::firmware_target;
use crate::setup::{self, AARCH64};
use crate::shell::{self, cargo};
use anyhow::{Context, Result};

pub fn run(report: &mut Report) -> Result<()> {
    let mut command = cargo("test --quiet --package keepdim-kernels --all-features --test suite");
    if !cfg!(target_arch = "aarch64") {
        setup::for_target(command.args(["--target", AARCH64]), AARCH64)?;
        command.env("CARGO_TARGET_DIR", firmware_target());
        command.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
        command.env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
            "qemu-aarch64 -L /usr/aarch64-linux-gnu",
        );
    }
    eprintln!("$ {}", shell::describe(command.args(["--", "--format=pretty"])));
    let output = command.output().context("could not start Cargo")?;
    let (text, cell) =
        (String::from_utf8_lossy(&output.stdout), report.cell("kernels alone", AARCH64));
    for (name, outcome) in
        text.lines().filter_map(|line| line.strip_prefix("test ")?.split_once(" ... "))
    {
        if outcome == "ok" { cell.tally.passed += 1 } else { cell.fail(name, outcome) }
    }
    if !output.status.success() {
        cell.fail("cargo test", &format!("{text}{}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(())
}
