//! `cargo xtask ci`.

use crate::board::{BOARDS, CORTEX_M4, KERNELS_EXAMPLE, STOCK_CORTEX_M0, firmware_cargo};
use crate::shell::{self, cargo, root, run as check, target};
use crate::{api, conformance, libraries, python, setup, tutorial};
use anyhow::Result;
use std::process::Command;

pub fn run() -> Result<()> {
    setup::run()?;
    check(&mut cargo("fmt --all --check"))?;
    // Much of each half keeps only one core busy.
    std::thread::scope(|scope| {
        let host = scope.spawn(|| lint().and_then(|()| test()));
        // This half has the main thread's larger stack, for the tables of an arena.
        let boards = boards();
        host.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(boards)
    })
}

fn boards() -> Result<()> {
    lint_other_targets()?;
    tutorial::run()?;
    conformance::run(&conformance::Options::default())?;
    // It includes the model that has just been trained.
    clippy(Some("adapt"), "--bin board", STOCK_CORTEX_M0.triple)
}

fn lint() -> Result<()> {
    python::lint()?;
    check(&mut cargo("clippy --locked --workspace --all-targets --all-features -- -D warnings"))?;
    for library in libraries::all()? {
        library.lint(library.single_features())?;
    }
    api::run(&api::Options::default())?;
    // Alone, it gets none of the features that the rest of the workspace turns on.
    check(&mut cargo("clippy --package naive-backend -- -D warnings"))?;
    check(cargo("doc --workspace --all-features --no-deps").env("RUSTDOCFLAGS", "-D warnings"))?;
    let (minilm, peers) = ("tensor/examples/minilm", "xtask/bench/peers");
    for folder in [minilm, peers] {
        check(&mut apart(folder, "fmt --check"))?;
    }
    check(&mut apart(minilm, "clippy --locked --all-targets -- -D warnings"))?;
    check(&mut apart(peers, "clippy --locked --all-features -- -D warnings"))
}

fn test() -> Result<()> {
    check(&mut cargo("test --workspace --all-features"))?;
    python::check_files(&target().join("debug/keepdim"))?;
    check(&mut cargo("test --package keepdim-kernels --test allocation"))?;
    for name in ["infer", "curve_fit", "kernels"] {
        check(&mut shell::example(name))?;
    }
    check(&mut apart("tensor/examples/minilm", "test --locked"))
}

/// Cargo on a package that is a workspace of its own, so that its dependencies stay out of ours.
fn apart(folder: &str, arguments: &str) -> Command {
    let mut command = cargo(arguments);
    command.current_dir(root().join(folder)).env("CARGO_TARGET_DIR", target().join("apart"));
    command
}

/// The firmware, and the libraries' code that the host does not compile.
fn lint_other_targets() -> Result<()> {
    for package in ["checks", "adapt", "exported", KERNELS_EXAMPLE] {
        check(&mut firmware_cargo(package, "fmt --check"))?;
    }
    clippy(None, "--package keepdim-conformance --no-default-features", STOCK_CORTEX_M0.triple)?;
    clippy(None, "--package keepdim-autodiff --features alloc", STOCK_CORTEX_M0.triple)?;
    clippy(None, "--package keepdim-kernels", setup::AARCH64)?;
    clippy(None, "--package keepdim-kernels", CORTEX_M4.triple)?;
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
    check(setup::for_target(&mut command, triple)?)
}
