//! Python environments under `target/`, and the helpers that run in them.

use crate::shell::{self, root, target};
use crate::tutorial::Page;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The versions that made the committed cases and figures.
pub const TORCH: &[&str] = &["torch==2.16.*", NUMPY];
pub const NUMPY: &str = "numpy==2.4.*";
pub const ONNX: &str = "onnx==1.24.*";
pub const ONNX_PEERS: &[&str] = &[ONNX, "onnxruntime==1.32.*", "onnxscript"];
const MICRO: &str = "tflite-micro==0.dev20261023182759";
const TFLITE: &[&str] = &["tensorflow-cpu==2.21.*", "keras==3.16.*", MICRO, "numpy==1.26.*"];
const LINTERS: &[&str] = &["ruff==0.17.*", "mypy==2.5.*", NUMPY];

pub struct Environment(PathBuf);

impl Environment {
    /// The environment `name`, with `packages`, which are installed unless they have been.
    pub fn with(name: &str, packages: &[&str]) -> Result<Self> {
        let environment = Self(target().join("python").join(name));
        let record = environment.0.join("installed.txt");
        let installed = std::fs::read_to_string(&record).unwrap_or_default();
        if installed.is_empty() {
            shell::run(Command::new("python3").args(["-m", "venv"]).arg(&environment.0))
                .context("this needs Python 3.11 or later, with venv (on Debian: apt-get install python3-venv)")?;
        }
        if !packages.iter().all(|package| installed.lines().any(|line| line == *package)) {
            shell::run(
                environment
                    .module("pip")
                    .args(["install", "--quiet"])
                    .args(packages)
                    .stdout(std::io::stderr()),
            )?;
            std::fs::write(record, installed + &packages.join("\n") + "\n")?;
        }
        Ok(environment)
    }

    fn python(&self) -> Command {
        Command::new(self.0.join(if cfg!(windows) { "Scripts/python" } else { "bin/python" }))
    }

    /// `python -m module`, in the folder of the helpers.
    pub fn module(&self, module: &str) -> Command {
        let mut command = self.python();
        command.current_dir(root().join("xtask/python")).args(["-B", "-m", module]);
        command
    }
}

pub fn lint() -> Result<()> {
    let linters = Environment::with("lint", LINTERS)?;
    shell::run(linters.module("ruff").args(["format", "--check", "--no-cache"]))?;
    shell::run(linters.module("ruff").args(["check", "--no-cache"]))?;
    shell::run(linters.module("mypy").arg(".").arg("--cache-dir").arg(target().join("python/mypy")))
}

/// Has Python read back what the `keepdim` command at `program` converts.
pub fn check_files(program: &Path) -> Result<()> {
    let readers = Environment::with("files", &[NUMPY, "safetensors==0.8.*"])?;
    shell::run(readers.module("file_check").arg(program).arg(root().join("tensor/tests/data")))
}

/// Has TensorFlow Lite Micro run the models in `folder`, as `xtask/python/micro.py` describes.
pub fn run_micro(folder: &Path) -> Result<()> {
    shell::run(Environment::with("micro", &[MICRO, NUMPY])?.module("micro").arg(folder))
}

/// Takes PyTorch's stack traces, which name the files of one machine, out of `model.onnx`.
const WITHOUT_TRACES: &str = "
import onnx
proto = onnx.load('model.onnx')
for node in proto.graph.node:
    del node.metadata_props[:]
onnx.save(proto, 'model.onnx')
";

pub fn regenerate_cases() -> Result<()> {
    let torch = Environment::with("peers", &[TORCH, ONNX_PEERS].concat())?;
    shell::run(torch.module("onnx_checks.fixtures").arg(root().join("tensor/tests/data/onnx")))?;
    let script = Page::read("quantize")?.block_after("**1.")? + WITHOUT_TRACES;
    let folder = root().join("tensor/tests/data/quantize");
    shell::run(torch.python().current_dir(folder).args(["-c", &script]))?;
    shell::run(torch.module("cases").arg(root().join("xtask/conformance/cases")))?;
    shell::run(torch.module("layers").arg(root().join("autodiff/tests/data/layers.json")))?;
    let tflite = Environment::with("tflite", TFLITE)?;
    shell::run(tflite.module("models").arg(root().join("tensor/tests/data/models")))?;
    shell::run(tflite.module("operators").arg(root().join("tensor/tests/data/operators")))?;
    shell::run(tflite.module("int8_cases").arg(root().join("kernels/tests/suite/int8/oracle.txt")))
}
