//! The harness of `keepdim measure`, as the checks use it: with xtask's sysroot, and built beside the other firmware.

use crate::board::{self, Board, firmware_target};
use crate::setup;
use anyhow::Result;
use keepdim::firmware::{Build, Harness, Project};
pub use keepdim::firmware::{Job, Outcome};

/// The flash that a program takes around a module that does nothing.
pub fn harness_flash(board: Board, profile: &str) -> Result<u64> {
    Firmware::empty()?.flash(board, profile)
}

/// One program that holds the modules of some jobs. Only one exists at a time, since all are built
/// in one place.
pub struct Firmware(Harness);

impl Firmware {
    /// Its module does nothing.
    pub fn empty() -> Result<Self> {
        Harness::new(Project::at(&firmware_target().join("model"))?).map(Self)
    }

    pub fn write(jobs: &[Job]) -> Result<Self> {
        let mut firmware = Self::empty()?;
        firmware.0.hold(jobs).map(|()| firmware)
    }

    pub fn lint(&self, board: Board) -> Result<()> {
        eprintln!("linting exported modules for {}", board.name());
        self.0.lint(&settings(board, "release")?)
    }

    pub fn flash(&self, board: Board, profile: &str) -> Result<u64> {
        self.0.flash(&settings(board, profile)?)
    }

    pub fn run(&self, board: Board, profile: &str) -> Result<(Vec<Outcome>, Vec<u64>)> {
        eprintln!("running exported modules on {}", board.name());
        self.0.run(board, &settings(board, profile)?, &|_| {})
    }
}

fn settings(board: Board, profile: &str) -> Result<Build<'_>> {
    let (flags, folder) = (setup::flags(board.triple)?, board::folder(board));
    Ok(Build { flags, folder, ..board.settings(profile) })
}
