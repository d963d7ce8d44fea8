//! Builds the firmware of `docs/embedded.md` from the page's own blocks, and runs it.

use crate::board::CORTEX_M4;
use crate::setup;
use crate::shell::{self, cargo, root, target};
use anyhow::{Context, Result, ensure};
use keepdim::Tensor;
use keepdim::tflite::Model;
use std::fs;
use std::path::Path;

const FILES: [&str; 5] =
    ["Cargo.toml", "build.rs", "src/main.rs", "memory.x", ".cargo/config.toml"];

pub fn run() -> Result<()> {
    let page = fs::read_to_string(root().join("docs/embedded.md"))?;
    let block_after = |words: &str| {
        let block = || page.split_once(words)?.1.split("```").nth(1)?.split_once('\n');
        let text =
            block().with_context(|| format!("docs/embedded.md has no block after {words}"))?.1;
        anyhow::Ok(text.replace("../keepdim", &root().to_string_lossy()))
    };
    let folder = target().join("tutorial");
    for name in FILES {
        let text = block_after(&format!("\n`{name}`"))?;
        fs::create_dir_all(folder.join(name).with_file_name(""))?;
        fs::write(
            folder.join(name),
            if name == "Cargo.toml" { text + "[workspace]\n" } else { text },
        )?;
    }
    check(&folder, "models/dense_int8.tflite", once)?;
    fs::write(folder.join("src/main.rs"), block_after("## A streaming model")?)?;
    check(&folder, "operators/wake_word.tflite", streaming)
}

/// Runs the firmware with a model. It must print what `expected` makes of that model on the host.
fn check(folder: &Path, model: &str, expected: fn(&Model) -> Result<String>) -> Result<()> {
    let model = root().join("tensor/tests/data").join(model);
    fs::write(folder.join("model.tflite"), fs::read(&model)?)?;
    let mut run = cargo("run --quiet --release");
    run.current_dir(folder).env("CARGO_TARGET_DIR", target().join("firmware"));
    let printed = shell::output(setup::for_target(&mut run, CORTEX_M4.triple)?)?;
    let expected = expected(&Model::load(model)?)?;
    ensure!(
        printed.trim() == expected.trim(),
        "the tutorial's firmware printed {printed}, not {expected}"
    );
    Ok(())
}

/// The scores for the page's readings at `time`.
fn scores(model: &Model, state: &mut [Tensor], time: usize) -> Result<Vec<f32>> {
    let (input, output) = (&model.inputs()[0], &model.outputs()[0]);
    let readings = Tensor::from_fn(input.ty().shape(), |k| ((time + k) % 7) as f32 / 4.0);
    Ok(output.dequantize(&model.step(state, &[input.quantize(&readings)])[0]).to_vec()?)
}

fn once(model: &Model) -> Result<String> {
    Ok(format!("{:?}", scores(model, &mut [], 0)?))
}

fn streaming(model: &Model) -> Result<String> {
    let (mut state, mut printed, mut resets) = (model.first_state(), String::new(), 0);
    for time in 0..12 {
        let score = scores(model, &mut state, time)?[0];
        printed += &format!("{score:?}\n");
        if score > 0.42 {
            (state, resets) = (model.first_state(), resets + 1);
        }
    }
    ensure!(
        (1..7).contains(&resets),
        "the page's frames must reset the model now and then: {printed}"
    );
    Ok(printed)
}
