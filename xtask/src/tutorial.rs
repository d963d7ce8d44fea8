//! Builds the firmware of `docs/embedded.md` from the page's own blocks, and runs it.

use crate::board::CORTEX_M4;
use crate::setup;
use crate::shell::{self, cargo, root, target};
use anyhow::{Context, Result, ensure};
use keepdim::Tensor;
use keepdim::tflite::Model;
use std::fs;

const FILES: [&str; 5] =
    ["Cargo.toml", "build.rs", "src/main.rs", "memory.x", ".cargo/config.toml"];

pub fn run() -> Result<()> {
    let (page, folder) =
        (fs::read_to_string(root().join("docs/embedded.md"))?, target().join("tutorial"));
    for name in FILES {
        let block =
            || page.split_once(&format!("\n`{name}`"))?.1.split("```").nth(1)?.split_once('\n');
        let text = block().with_context(|| format!("docs/embedded.md has no block for {name}"))?.1;
        let text = text.replace("../keepdim", &root().to_string_lossy());
        fs::create_dir_all(folder.join(name).with_file_name(""))?;
        fs::write(
            folder.join(name),
            if name == "Cargo.toml" { text + "[workspace]\n" } else { text },
        )?;
    }
    let model = root().join("tensor/tests/data/models/dense_int8.tflite");
    fs::copy(&model, folder.join("model.tflite"))?;
    let mut run = cargo("run --quiet --release");
    run.current_dir(&folder).env("CARGO_TARGET_DIR", target().join("firmware"));
    let printed = shell::output(setup::for_target(&mut run, CORTEX_M4.triple)?)?;
    let expected = format!("{:?}", scores(&Model::load(model)?)?);
    ensure!(
        printed.trim() == expected,
        "the tutorial's firmware printed {printed}, not {expected}"
    );
    Ok(())
}

/// What the host makes of the page's readings.
fn scores(model: &Model) -> Result<Vec<f32>> {
    let (input, output) = (&model.inputs()[0], &model.outputs()[0]);
    let readings = Tensor::from_fn(input.ty().shape(), |k| (k % 7) as f32 / 4.0);
    Ok(output.dequantize(&model.forward(&input.quantize(&readings))).to_vec()?)
}
