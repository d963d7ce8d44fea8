//! `cargo xtask onnx`: ONNX's own operator tests, through the `keepdim` command.

use crate::python::{self, Environment};
use crate::shell::{self, cargo, root, target};
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Take the tests that now pass off the list of those refused. None may be added.
    #[arg(long)]
    update: bool,
    /// Instead, compare with ONNX Runtime on full-size models. It downloads those, and installs PyTorch.
    #[arg(long, conflicts_with = "update")]
    published: bool,
}

/// The command, built with the features of the tests, so that nothing is built twice.
fn command() -> Result<PathBuf> {
    shell::run(&mut cargo("build --quiet --workspace --all-features --bin keepdim"))?;
    Ok(target().join("debug/keepdim"))
}

pub fn run(options: &Options) -> Result<()> {
    if options.published {
        return published();
    }
    let mut tests =
        Environment::with("onnx", &[python::ONNX, python::NUMPY])?.module("onnx_checks.nodes");
    tests.arg(command()?).arg(root().join("xtask/conformance/onnx-refused.txt"));
    shell::run(tests.args(options.update.then_some("--update")))
}

pub fn published() -> Result<()> {
    let peers = Environment::with(
        "peers",
        &[python::TORCH, python::ONNX_PEERS, &["torchvision", "huggingface_hub"]].concat(),
    )?;
    shell::run(peers.module("onnx_checks.published").arg(command()?).arg(target().join("onnx")))
}
