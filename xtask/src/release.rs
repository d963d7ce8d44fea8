//! `cargo xtask release`: the slow checks that come before publishing. It publishes nothing.

use crate::libraries::{self, Library};
use crate::shell::{self, cargo, root, target};
use crate::{apart, conformance, measure, onnx, setup};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;
use std::process::Command;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const KERNELS: &str = "keepdim-kernels --all-features --test suite";
const TENSOR: &str = "keepdim --test suite";

pub fn run() -> Result<()> {
    setup::run()?;
    let (libraries, folder) = (libraries::all()?, std::env::temp_dir().join("keepdim-release"));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(folder.join("project/src"))?;
    libraries.iter().try_for_each(|library| library.lint(library.combinations()))?;
    apart::lint(true)?;
    for features in ["", "--features gpu"] {
        shell::run(&mut apart::command(apart::MINILM, &format!("test --locked {features}")))?;
    }
    onnx::published()?;
    conformance::without_dsp()?;
    // `--workspace` would also take the packages that are never published.
    let packages = libraries.iter().flat_map(|library| ["--package", &library.name]);
    shell::run(cargo("package --locked").args(packages))?;

    let mut patches = String::from("[patch.crates-io]\n");
    for Library { name, .. } in &libraries {
        let package = target().join(format!("package/{name}-{VERSION}.crate"));
        shell::run(Command::new("tar").arg("xzf").arg(package).current_dir(&folder))?;
        let path = folder.join(format!("{name}-{VERSION}"));
        patches += &format!("{name} = {{ path = {path:?} }}\n");
    }
    fs::write(folder.join("patches.toml"), patches)?;
    let unpacked = format!("--config ../patches.toml --path ../keepdim-{VERSION}");
    try_outside(&folder, &format!("\"={VERSION}\""), "--config ../patches.toml", &unpacked)?;
    let url = format!("file://{}", root().display());
    try_outside(&folder, &format!("{{ git = {url:?} }}"), "", &format!("--git {url} keepdim"))?;
    for tests in [KERNELS, TENSOR] {
        shell::run(&mut cargo(&format!("test --release --package {tests}")))?;
    }
    valgrind()
}

/// Trains a model in a project that has this `dependency`, and compiles and measures others with an installed command.
fn try_outside(folder: &Path, dependency: &str, configuration: &str, source: &str) -> Result<()> {
    let project = folder.join("project");
    let outside = |arguments: &str| {
        shell::run(
            cargo(arguments).current_dir(&project).env("CARGO_TARGET_DIR", folder.join("target")),
        )
    };
    let readme = fs::read_to_string(root().join("tensor/README.md"))?;
    let example = readme.split("```").nth(1).and_then(|block| block.strip_prefix("rust"));
    let example = example.context("the README has no example")?.replace("\n# ", "\n");
    fs::write(
        project.join("src/main.rs"),
        format!("fn main() -> keepdim::Result<()> {{{example}}}"),
    )?;
    let package = "[package]\nname = \"outside\"\nedition = \"2024\"\n";
    fs::write(
        project.join("Cargo.toml"),
        format!("{package}[dependencies]\nkeepdim = {dependency}\n"),
    )?;
    outside(&format!("run --quiet {configuration}"))?;

    outside(&format!("install --quiet --force --root .. --features cli {source}"))?;
    let (model, module) =
        (root().join("tensor/tests/data/models/dense_int8.tflite"), project.join("model.rs"));
    shell::run(
        Command::new(folder.join("bin/keepdim"))
            .arg("compile")
            .arg(model)
            .arg("--output")
            .arg(&module),
    )?;
    ensure!(
        fs::read_to_string(&module)?.contains("pub struct Model"),
        "the command wrote no module"
    );
    fs::remove_file(module)?;
    let program = folder.join("bin/keepdim");
    measure::check(&program).and_then(|()| conformance::fitting::c::check(&program))
}

/// The tests of the one library that has `unsafe`, and of the fuser, which drives its streaming stores.
fn valgrind() -> Result<()> {
    let runner = "target.'cfg(all())'.runner = 'valgrind --quiet --error-exitcode=1'";
    // valgrind's `vfnmadd` gives -0 where a processor gives 0, and these two check the sign of a zero.
    let kernels = format!("{KERNELS} -- --skip math::erf --skip math::tanh");
    for tests in [kernels, format!("{TENSOR} fusion")] {
        shell::run(
            cargo("--config")
                .arg(runner)
                .args(format!("test --release --package {tests}").split(' ')),
        )?;
    }
    Ok(())
}
