//! `cargo xtask board`, which is `keepdim measure` with xtask's sysroot and a build folder that stays.

use crate::board::{CORTEX_M4, Choice, firmware_target};
use crate::setup;
use crate::shell::{self, cargo, root, target};
use anyhow::{Result, ensure};
use keepdim::files::prelude::*;
use keepdim::{Tensor, tflite};
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// Those of `keepdim measure`.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(Options { arguments }: &Options) -> Result<()> {
    // With xtask among the packages, the library has the features that it has just been built with.
    shell::run(&mut cargo("build --quiet --package xtask --package keepdim --bin keepdim"))?;
    let choice = Choice { target: value("--target", arguments), cpu: value("--cpu", arguments) };
    let triple = choice.board()?.unwrap_or(CORTEX_M4).triple;
    let mut command = Command::new(target().join("debug/keepdim"));
    command.arg("measure");
    if value("--build-dir", arguments).is_none() {
        command.arg("--build-dir").arg(firmware_target());
    }
    let status = setup::for_target(command.args(arguments), triple)?.status()?;
    // It has reported any error, and its figures must stay the last line.
    std::process::exit(status.code().unwrap_or(1))
}

/// What `arguments` give for `flag`.
fn value(flag: &str, arguments: &[OsString]) -> Option<String> {
    let mut words = arguments.iter().flat_map(|it| it.to_str().unwrap_or_default().splitn(2, '='));
    words.find(|&word| word == flag).and(words.next()).map(String::from)
}

/// Runs the command at `program` as a user would: outside the checkout, and with nothing built before.
pub fn check(program: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    for end in ["tflite", "in.npy", "out.npy"] {
        let source = root().join(format!("tensor/tests/data/models/dense_int8.{end}"));
        std::fs::copy(source, folder.path().join(format!("model.{end}")))?;
    }
    // --real must recover the integers from what they stand for, or the samples will not match.
    let model = tflite::Model::load(folder.path().join("model.tflite"))?;
    for (side, port) in [("in", &model.inputs()[0]), ("out", &model.outputs()[0])] {
        let path = folder.path().join(format!("model.{side}.npy"));
        port.dequantize(&Tensor::load(&path)?).save(&path)?;
    }
    let mut command = Command::new(program);
    let arguments =
        "measure model.tflite --real --input model.in.npy --expect model.out.npy --layers";
    command.current_dir(&folder).args(arguments.split(' '));
    eprintln!("$ keepdim {arguments}");
    let printed = shell::output(setup::for_target(&mut command, CORTEX_M4.triple)?)?;

    let last: serde_json::Value = serde_json::from_str(printed.lines().last().unwrap_or_default())?;
    let figure = |key: &str| last[key].as_u64().unwrap_or(0);
    let counts =
        printed.lines().filter_map(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    let (in_layers, instructions) = (counts.sum::<u64>(), figure("instructions"));
    ensure!(
        (figure("samples"), figure("matched")) == (4, 4)
            && ["instructions", "flash", "ram"]
                .iter()
                .all(|key| (500..50_000).contains(&figure(key)))
            && in_layers.abs_diff(instructions) < instructions / 20
            && !printed.contains("strict"),
        "`keepdim measure` printed:\n{printed}"
    );
    Ok(())
}
