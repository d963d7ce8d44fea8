//! `cargo xtask ci`.
//!
//! Much of the work keeps only one core busy, so it runs as two halves at once. Each half has a build
//! folder of its own, since Cargo locks that: the host's is `target`, and the boards' is `target/firmware`.

use crate::board::{
    self, BOARDS, CORTEX_M4, HELIUM, KERNELS_EXAMPLE, STOCK_CORTEX_M0, firmware_cargo,
    firmware_target,
};
use crate::model::Firmware;
use crate::shell::{self, cargo, root, run as check, target};
use crate::{apart, api, conformance, layers, libraries, measure, onnx, python, setup, tutorial};
use anyhow::Result;
use std::process::Command;

pub fn run() -> Result<()> {
    setup::run()?;
    check(&mut cargo("fmt --all --check"))?;
    layers::run()?;
    let boards = || {
        python::lint()?;
        apart::lint(false)?;
        lint_other_targets()?;
        tutorial::embedded()
    };
    conformance::everything(|| lint().and_then(|()| test()), boards)?;
    // It includes the model that the conformance run has just trained.
    clippy(Some("adapt"), "--bin board", STOCK_CORTEX_M0.triple)
}

fn lint() -> Result<()> {
    check(&mut cargo("clippy --locked --workspace --all-targets --all-features -- -D warnings"))?;
    for library in libraries::all()? {
        library.lint(library.single_features())?;
    }
    api::run(&api::Options::default())?;
    // Alone, it gets none of the features that the rest of the workspace turns on.
    check(&mut cargo("clippy --package naive-backend -- -D warnings"))?;
    check(cargo("doc --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
}

fn test() -> Result<()> {
    check(&mut cargo("test --workspace --all-features"))?;
    let program = target().join("debug/keepdim");
    python::check_files(&program)?;
    tutorial::quantize(&program)?;
    measure::check(&program)?;
    onnx::run(&onnx::Options::default())?;
    check(&mut cargo("test --package keepdim-kernels --test allocation"))?;
    ["infer", "curve_fit", "fine_tune", "gaussian_process", "kernels"]
        .into_iter()
        .try_for_each(|name| check(&mut shell::example(name)))
}

/// The firmware, and the libraries' code that the host does not compile.
fn lint_other_targets() -> Result<()> {
    for package in ["checks", "adapt", "exported", KERNELS_EXAMPLE] {
        check(&mut firmware_cargo(package, "fmt --check"))?;
    }
    // The harness is no package. Its `main.rs` leads rustfmt to its modules, and the conformance run lints it for Arm.
    let harness = ["main.rs", "build.rs"].map(|name| root().join("tensor/harness").join(name));
    check(Command::new("rustfmt").args(["--check", "--edition", "2024"]).args(harness))?;
    Firmware::empty()?.lint(BOARDS[3])?;
    clippy(None, "--package keepdim-conformance --no-default-features", STOCK_CORTEX_M0.triple)?;
    clippy(None, "--package keepdim-autodiff --features alloc", STOCK_CORTEX_M0.triple)?;
    clippy(None, "--package keepdim-kernels", setup::AARCH64)?;
    clippy(None, "--package keepdim-kernels", CORTEX_M4.triple)?;
    let helium = format!(
        "clippy --locked --target {} --package keepdim-kernels -- -D warnings",
        HELIUM.triple
    );
    check(board::configure(HELIUM, &mut cargo(&helium))?)?;
    clippy(Some("checks"), "--all-features", CORTEX_M4.triple)?;
    clippy(Some("exported"), "--features training --bin training", CORTEX_M4.triple)?;
    clippy(Some(KERNELS_EXAMPLE), "", STOCK_CORTEX_M0.triple)?;
    clippy(Some("checks"), "--lib", BOARDS[3].triple)?;
    check(&mut firmware_cargo(
        "adapt",
        "clippy --release --locked --features host --bin host -- -D warnings",
    ))
}

/// Clippy for `triple`, on a firmware package or on the workspace.
fn clippy(package: Option<&str>, arguments: &str, triple: &str) -> Result<()> {
    let arguments = format!("--locked --target {triple} {arguments} -- -D warnings");
    let mut command = match package {
        // In the profile that it is built with, so that its macros and build script are shared.
        Some(package) => firmware_cargo(package, &format!("clippy --release {arguments}")),
        None => cargo(&format!("clippy {arguments}")),
    };
    check(setup::for_target(command.env("CARGO_TARGET_DIR", firmware_target()), triple)?)
}
