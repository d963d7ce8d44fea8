//! Builds the project's own firmware for the emulated boards.

use crate::setup;
use crate::shell::{self, cargo, root, target};
use anyhow::Result;
pub use keepdim::firmware::board::*;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The example of `keepdim-kernels`, as a package for [`firmware_cargo`].
pub const KERNELS_EXAMPLE: &str = "../../kernels/examples/firmware";

/// Where everything for another processor is built.
pub fn firmware_target() -> PathBuf {
    target().join("firmware")
}

/// Cargo on a package whose path is relative to `xtask/firmware`. Each is a workspace of its own.
pub fn firmware_cargo(package: &str, arguments: &str) -> Command {
    let mut command = cargo(arguments);
    command
        .current_dir(root().join("xtask/firmware").join(package))
        .env("CARGO_TARGET_DIR", firmware_target());
    command
}

/// Where the firmware of `board` is built. A CPU has a folder of its own, since a change of flags would
/// rebuild everything.
pub fn folder(board: Board) -> PathBuf {
    board.cpu.map_or_else(firmware_target, |cpu| firmware_target().join(cpu))
}

/// Readies a Cargo command to build for `board`.
pub fn configure(board: Board, command: &mut Command) -> Result<&mut Command> {
    setup::for_cpu(command.env("CARGO_TARGET_DIR", folder(board)), board.triple, board.cpu)
}

/// What a board does with the packages under `xtask/firmware`.
pub trait Packages {
    /// Builds one program of a firmware package, and gives its path.
    fn build(
        &self,
        package: &str,
        profile: &str,
        program: &str,
        features: &str,
    ) -> Result<PathBuf> {
        self.build_with(&[], package, profile, program, features)
    }

    /// Like [`build`](Self::build), with environment variables.
    fn build_with(
        &self,
        variables: &[(&str, &str)],
        package: &str,
        profile: &str,
        program: &str,
        features: &str,
    ) -> Result<PathBuf>;

    /// All that `firmware` prints. It must exit with success.
    fn output(&self, firmware: &Path) -> Result<String>;
}

impl Packages for Board {
    fn build_with(
        &self,
        variables: &[(&str, &str)],
        package: &str,
        profile: &str,
        program: &str,
        features: &str,
    ) -> Result<PathBuf> {
        let arguments = format!(
            "build --quiet --locked --target {} --profile {profile} --bin {program} --features={features}",
            self.triple
        );
        let mut command = firmware_cargo(package, &arguments);
        command.envs(self.settings(profile).variables).envs(variables.iter().copied());
        shell::run(configure(*self, &mut command)?)?;
        Ok(folder(*self).join(self.triple).join(profile).join(program))
    }

    fn output(&self, firmware: &Path) -> Result<String> {
        self.output_in(firmware, root())
    }
}
