//! The user's rustc and Cargo, and what they are told.

use anyhow::{Context, Result, ensure};
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// What code is built for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// Rust's name for it.
    pub triple: &'a str,
    /// rustc's `-C target-cpu`. Without one, the code suits any processor of the target.
    pub cpu: Option<&'a str>,
}

impl Target<'_> {
    /// Checks that rustc knows both names. Of a CPU that it does not know, it would only warn.
    pub fn check(&self) -> Result<()> {
        let Self { triple, cpu } = self;
        let lists = |arguments: &[&str], name: &str| {
            let listing = run(tool("rustc").arg("--print").args(arguments))?.stdout;
            let listing = String::from_utf8_lossy(&listing);
            anyhow::Ok(listing.lines().any(|line| line.split_whitespace().next() == Some(name)))
        };
        ensure!(
            lists(&["target-list"], triple)?,
            "Rust has no target {triple:?}: a Cortex-M4F, for one, is thumbv7em-none-eabihf"
        );
        if let Some(cpu) = cpu {
            ensure!(
                lists(&["target-cpus", "--target", triple], cpu)?,
                "rustc has no CPU {cpu:?} for {triple}"
            );
        }
        Ok(())
    }

    pub(super) fn how_to_install(&self) -> String {
        format!("the target {0} is not installed: run `rustup target add {0}`", self.triple)
    }
}

/// How Cargo builds a [`Project`](super::Project).
pub struct Build<'a> {
    pub target: Target<'a>,
    /// A profile of the project's manifest.
    pub profile: &'a str,
    /// rustc's flags, apart from the target's CPU.
    pub flags: Vec<String>,
    /// Environment variables, such as `KEEPDIM_DSP`.
    pub variables: Vec<(&'a str, &'a str)>,
    /// Cargo's target directory. A relative path starts at the project.
    pub folder: PathBuf,
}

impl<'a> Build<'a> {
    /// The release profile, with the user's `RUSTFLAGS`.
    pub fn new(target: Target<'a>) -> Self {
        let flags = match env::var("CARGO_ENCODED_RUSTFLAGS") {
            Ok(all) => all.split_terminator('\x1f').map(String::from).collect(),
            Err(_) => env::var("RUSTFLAGS")
                .unwrap_or_default()
                .split_whitespace()
                .map(String::from)
                .collect(),
        };
        Self { target, profile: "release", flags, variables: Vec::new(), folder: "target".into() }
    }

    /// Checks that the target's standard library is installed, or is in a sysroot that the flags name.
    pub fn check_installed(&self) -> Result<()> {
        let asked = ["--print", "target-libdir", "--target", self.target.triple];
        let Output { status, stdout, stderr } = run(tool("rustc").args(asked).args(&self.flags))?;
        ensure!(status.success(), "rustc failed: {}", String::from_utf8_lossy(&stderr).trim_end());
        let folder = String::from_utf8_lossy(&stdout);
        ensure!(Path::new(folder.trim_end()).exists(), self.target.how_to_install());
        Ok(())
    }

    pub(super) fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = tool("cargo");
        cargo.args([
            subcommand,
            "--quiet",
            "--profile",
            self.profile,
            "--target",
            self.target.triple,
        ]);
        cargo.arg("--target-dir").arg(&self.folder).envs(self.variables.iter().copied());
        let cpu = self.target.cpu.map(|cpu| format!("-Ctarget-cpu={cpu}"));
        let flags = Vec::from_iter(self.flags.iter().cloned().chain(cpu));
        // With none, those of Cargo's configuration apply.
        if !flags.is_empty() {
            cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        }
        cargo
    }
}

/// The program of this `name`, unless `RUSTC` or `CARGO` names another.
fn tool(name: &str) -> Command {
    Command::new(env::var_os(name.to_ascii_uppercase()).unwrap_or(name.into()))
}

pub(super) fn run(command: &mut Command) -> Result<Output> {
    let program = command.get_program().display().to_string();
    command.output().with_context(|| format!("could not start {program}: install Rust with rustup"))
}
