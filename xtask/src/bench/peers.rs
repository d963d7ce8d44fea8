//! The peers: how each is installed, and started with its best settings.

use crate::python::{Environment, NUMPY, ONNX_PEERS, TORCH};
use crate::shell::{self, cargo, root, target};
use anyhow::Result;
use std::path::PathBuf;
use std::process::Command;

/// A name, and the Python packages, or none for a program of `xtask/bench/peers`.
pub type Peer = (&'static str, &'static [&'static str]);

pub const EAGER: &[Peer] =
    &[("torch", TORCH), ("numpy", &[NUMPY]), ("candle", &[]), ("burn", &[]), ("ndarray", &[])];
pub const TORCH_ALONE: &[Peer] = &[EAGER[0]];
pub const COMPILED: &[Peer] = &[
    ("torch-compile", TORCH),
    ("jax", &["jax==0.10.*", NUMPY]),
    ("keops", &["pykeops==2.3", TORCH[0], NUMPY]),
];

pub const ON_GPU: &[Peer] = &[EAGER[0], COMPILED[0], COMPILED[2]];

/// The first is the one to beat.
pub const RUNTIMES: &[Peer] =
    &[("onnxruntime", ONNX_PEERS), ("torch", ARCHITECTURES), ("tract", &[]), ("rten", &[])];
const ARCHITECTURES: &[&str] = &[TORCH[0], NUMPY, "torchvision", "transformers==5.27.*"];

/// The folder of the ONNX files.
pub fn models() -> PathBuf {
    target().join("bench/models")
}

/// Has PyTorch export the model `name`, unless an earlier run has.
pub fn export(name: &str) -> Result<()> {
    let path = models().join(format!("{name}.onnx"));
    if path.exists() {
        return Ok(());
    }
    std::fs::create_dir_all(models())?;
    let environment = Environment::with("peers", &[ARCHITECTURES, ONNX_PEERS].concat())?;
    shell::run(environment.module("bench.models").arg(name).arg(path).stdout(std::io::stderr()))
}

pub type Launcher = Box<dyn Fn() -> Command>;

pub fn install(&(name, packages): &Peer) -> Result<Launcher> {
    let plain: Launcher = if packages.is_empty() {
        let folder = target().join("peers");
        let mut build = cargo(&format!("build --release --locked --features {name} --bin {name}"));
        build.current_dir(root().join("xtask/bench/peers")).env("CARGO_TARGET_DIR", &folder);
        shell::run(build.env("RUSTFLAGS", "-Ctarget-cpu=native"))?;
        Box::new(move || Command::new(folder.join("release").join(name)))
    } else {
        let environment = Environment::with("peers", packages)?;
        Box::new(move || environment.module("bench"))
    };
    Ok(Box::new(move || {
        // OpenBLAS picks its own kernels, and freed pages stay mapped.
        let mut command = plain();
        command.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
        command.env("MALLOC_MMAP_MAX_", "0").env("MALLOC_TRIM_THRESHOLD_", "4000000000");
        for (variable, folder) in
            [("TORCHINDUCTOR_CACHE_DIR", "inductor"), ("KEOPS_CACHE_FOLDER", "keops")]
        {
            command.env(variable, target().join("python").join(folder));
        }
        command
    }))
}
