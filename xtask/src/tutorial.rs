//! Builds the firmware of the manual's pages from their own blocks, and runs it.

use crate::board::CORTEX_M4;
use crate::setup;
use crate::shell::{self, cargo, root, target};
use anyhow::{Context, Result, ensure};
use keepdim::Tensor;
use keepdim::tflite::Model;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const FILES: [&str; 5] =
    ["Cargo.toml", "build.rs", "src/main.rs", "memory.x", ".cargo/config.toml"];

/// A page of `docs`.
pub struct Page {
    name: &'static str,
    text: String,
}

impl Page {
    pub fn read(name: &'static str) -> Result<Self> {
        Ok(Self { name, text: fs::read_to_string(root().join(format!("docs/{name}.md")))? })
    }

    /// The first block of code after `words`, with the path of this checkout in place of the page's.
    pub fn block_after(&self, words: &str) -> Result<String> {
        let block = || self.text.split_once(words)?.1.split("```").nth(1)?.split_once('\n');
        let (_, text) =
            block().with_context(|| format!("docs/{}.md has no block after {words}", self.name))?;
        Ok(text.replace("../keepdim", &root().to_string_lossy()))
    }

    /// Writes the files of its firmware project, and gives the folder.
    fn project(&self) -> Result<PathBuf> {
        let folder = target().join("tutorial").join(self.name);
        for name in FILES {
            let text = self.block_after(&format!("\n`{name}`"))?;
            fs::create_dir_all(folder.join(name).with_file_name(""))?;
            fs::write(
                folder.join(name),
                if name == "Cargo.toml" { text + "[workspace]\n" } else { text },
            )?;
        }
        Ok(folder)
    }
}

pub fn embedded() -> Result<()> {
    let page = Page::read("embedded")?;
    let folder = page.project()?;
    let use_model = |name: &str| {
        fs::write(
            folder.join("model.tflite"),
            fs::read(root().join("tensor/tests/data").join(name))?,
        )
    };
    use_model("models/dense_int8.tflite")?;
    check(&folder, once)?;
    fs::write(folder.join("src/main.rs"), page.block_after("## A streaming model")?)?;
    use_model("operators/wake_word.tflite")?;
    check(&folder, streaming)
}

/// Follows `docs/quantize.md` from its `.onnx` file on, with the `keepdim` command at `program`.
pub fn quantize(program: &Path) -> Result<()> {
    let page = Page::read("quantize")?;
    let folder = page.project()?;
    for file in fs::read_dir(root().join("tensor/tests/data/quantize"))? {
        let file = file?;
        fs::copy(file.path(), folder.join(file.file_name()))?;
    }
    let mut printed = String::new();
    for line in page.block_after("**2.")?.lines() {
        let arguments = line.strip_prefix("keepdim ").context("the page has another command")?;
        printed +=
            &shell::output(Command::new(program).current_dir(&folder).args(arguments.split(' ')))?;
    }
    // The figures may differ from one processor to another.
    let words = |text: &str| text.replace(|it: char| it.is_ascii_digit(), "");
    let shown = page.block_after("The first prints")?;
    ensure!(words(&printed).starts_with(&words(&shown)), "the page shows {shown}, not {printed}");
    check(&folder, once)
}

/// Runs the firmware in `folder`. It must print what `expected` makes of its model on the host.
fn check(folder: &Path, expected: fn(&Model) -> Result<String>) -> Result<()> {
    let mut run = cargo("run --quiet --release");
    run.current_dir(folder).env("CARGO_TARGET_DIR", target().join("firmware"));
    let printed = shell::output(setup::for_target(&mut run, CORTEX_M4.triple)?)?;
    let expected = expected(&Model::load(folder.join("model.tflite"))?)?;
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
