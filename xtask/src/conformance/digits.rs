//! The model that the digits example exports, on each board.

use super::Report;
use crate::board::BOARDS;
use crate::model::{Firmware, Job};
use crate::shell::{self, target};
use anyhow::{Context, Result, ensure};
use keepdim::files::prelude::*;
use keepdim::prelude::*;

/// Runs the example, and gives the module that it wrote.
pub fn export() -> Result<String> {
    let folder = target().join("digits");
    shell::run(shell::example("digits").arg(&folder).stdout(std::io::stderr()))?;
    Ok(std::fs::read_to_string(folder.join("model.rs"))?)
}

/// The example must learn as well on the GPU as on the CPU. Rounding differs, so a few of the 360 test images may go another way.
pub fn train_on_gpu(report: &mut Report) {
    let accuracy = |flags: &[&str]| {
        let output =
            shell::output(shell::example("digits").args(flags).arg(target().join("digits-gpu")))?;
        let last = output.rsplit_once("test accuracy: ").context("the example gave no accuracy")?.1;
        anyhow::Ok(last.trim().trim_end_matches('%').parse::<f64>()?)
    };
    let check = || {
        let (here, there) = (accuracy(&[])?, accuracy(&["--gpu"])?);
        println!("the digits example reaches {here}% on the CPU, and {there}% on the GPU");
        ensure!((here - there).abs() < 0.6, "the accuracies differ");
        Ok(())
    };
    report.cell("digits example", "gpu").check("digits", check());
}

pub fn run(report: &mut Report) -> Result<()> {
    let source = export()?;
    let load = |name: &str| Tensor::load(target().join("digits").join(name));
    let (images, expected) =
        (load("images.npy")?.to_vec::<f32>()?, load("predictions.npy")?.to_vec::<i64>()?);
    let bytes = images.into_iter().flat_map(f32::to_le_bytes).collect();
    let (inputs, outputs) = (vec!["input".into()], vec!["output".into()]);
    let jobs = [Job { source, inputs, outputs, samples: expected.len(), resets: false, bytes }];
    let firmware = Firmware::write(&jobs)?;
    for board in BOARDS {
        let check = || {
            let bytes = firmware.run(board, "release")?.0.remove(0).bytes;
            let found: Vec<_> =
                bytes.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect();
            ensure!(
                !found.is_empty() && found == expected,
                "the board predicts {found:?}, and the host {expected:?}"
            );
            Ok(())
        };
        report.cell("exported digits", board.triple).check("digits", check());
    }
    Ok(())
}
