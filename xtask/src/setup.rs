//! `cargo xtask setup`: installs what the checks need, and says what it does.

use crate::board;
use crate::shell::{self, cargo, target};
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where the NEON kernels are tested.
pub const AARCH64: &str = "aarch64-unknown-linux-gnu";

pub fn run() -> Result<()> {
    for (component, probe) in [("rustfmt", "fmt --version"), ("clippy", "clippy --version")] {
        if shell::output(&mut cargo(probe)).is_err() {
            shell::run(Command::new("rustup").args(["component", "add", component]))?;
        }
    }
    install_packages()?;
    let cross = (!cfg!(target_arch = "aarch64")).then_some(AARCH64);
    for triple in board::TARGETS.iter().map(|board| board.triple).chain(cross) {
        if !has_target(triple)?
            && !has_built_target(triple)?
            && shell::run(Command::new("rustup").args(["target", "add", triple])).is_err()
        {
            eprintln!(
                "rustup could not add {triple}, so its standard library will be built from source"
            );
            build_target(triple)
                .with_context(|| format!("install it with `rustup target add {triple}`"))?;
        }
    }
    eprintln!("every tool is installed");
    Ok(())
}

fn install_packages() -> Result<()> {
    let lacks = |program: &str, arguments: &[&str]| {
        shell::output(Command::new(program).args(arguments)).is_err()
    };
    let mut tools = vec![
        ("qemu-system-arm", "qemu-system-arm"),
        ("qemu-system-riscv32", "qemu-system-misc"),
        ("arm-none-eabi-gcc", "gcc-arm-none-eabi"),
        ("cmake", "cmake"),
        ("make", "make"),
    ];
    if !cfg!(target_arch = "aarch64") {
        tools.extend([
            ("qemu-aarch64", "qemu-user"),
            ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
        ]);
    }
    let mut packages: Vec<_> = tools
        .iter()
        .filter(|(tool, _)| lacks(tool, &["--version"]))
        .map(|&(_, package)| package)
        .collect();
    if !cfg!(target_arch = "aarch64") && !Path::new("/usr/aarch64-linux-gnu/lib/libc.so").exists() {
        packages.push("libc6-dev-arm64-cross");
    }
    if lacks("python3", &["-c", "import ensurepip"]) {
        packages.push("python3-venv");
    }
    // Mesa's lavapipe runs the GPU's tests on a machine that has none.
    if keepdim::Gpu::open().is_err() {
        packages.extend(["libvulkan1", "mesa-vulkan-drivers"]);
    }
    if packages.is_empty() {
        return Ok(());
    }
    let list = packages.join(" ");
    ensure!(
        !lacks("apt-get", &["--version"]),
        "install this system's equivalents of these Debian packages: {list}"
    );
    let is_root = shell::output(Command::new("id").arg("-u")).is_ok_and(|id| id.trim() == "0");
    if !is_root && lacks("sudo", &["-n", "true"]) {
        bail!(
            "installing needs root. Run:\n    sudo apt-get update && sudo apt-get install --no-install-recommends {list}"
        );
    }
    for arguments in
        ["update -qq".to_owned(), format!("install -qq --yes --no-install-recommends {list}")]
    {
        let line = format!(
            "{}env DEBIAN_FRONTEND=noninteractive apt-get {arguments}",
            if is_root { "" } else { "sudo -n " }
        );
        let words: Vec<_> = line.split(' ').collect();
        shell::run(Command::new(words[0]).args(&words[1..]))?;
    }
    Ok(())
}

fn rustc(arguments: &[&str]) -> Result<String> {
    Ok(shell::output(Command::new("rustc").args(arguments))?.trim().to_owned())
}

fn has_target(triple: &str) -> Result<bool> {
    Ok(Path::new(&rustc(&["--print", "target-libdir", "--target", triple])?).exists())
}

fn version() -> Result<String> {
    Ok(rustc(&["--version"])?.split(' ').nth(1).context("rustc gave no version")?.to_owned())
}

/// Where targets that rustup could not download are built, for this compiler.
fn sysroot() -> Result<PathBuf> {
    Ok(target().join("sysroot").join(version()?))
}

fn has_built_target(triple: &str) -> Result<bool> {
    Ok(sysroot()?.join("lib/rustlib").join(triple).exists())
}

/// Readies a Cargo command to build for `triple`.
pub fn for_target<'a>(command: &'a mut Command, triple: &str) -> Result<&'a mut Command> {
    for_cpu(command, triple, None)
}

/// Like [`for_target`], and for one `cpu` if that is given.
pub fn for_cpu<'a>(
    command: &'a mut Command,
    triple: &str,
    cpu: Option<&str>,
) -> Result<&'a mut Command> {
    let mut flags = flags(triple)?;
    flags.extend(cpu.map(|cpu| format!("-Ctarget-cpu={cpu}")));
    // With `--target`, these flags do not reach build scripts or macros.
    Ok(command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

/// What rustc needs to build for `triple`.
pub fn flags(triple: &str) -> Result<Vec<String>> {
    // Firmware holds the paths of some source files, and its size must not depend on where the checkout is.
    let mut flags = vec![format!("--remap-path-prefix={}=../keepdim", shell::root().display())];
    if !has_target(triple)? {
        ensure!(
            has_built_target(triple)?,
            "the target {triple} is not installed: run `cargo xtask setup`"
        );
        flags.push(format!("--sysroot={}", sysroot()?.display()));
    }
    Ok(flags)
}

/// Builds the standard library for `triple` once, so that the project itself is still built by plain
/// stable Cargo. This leans on a variable that is internal to Cargo.
fn build_target(triple: &str) -> Result<()> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let (sysroot, toolchain) = (sysroot()?, PathBuf::from(rustc(&["--print", "sysroot"])?));
    let (empty, fetched) = (sysroot.join("empty"), sysroot.join("source"));
    let source = || {
        [&toolchain, &fetched]
            .into_iter()
            .map(|prefix| prefix.join(LIBRARY))
            .find(|library| library.exists())
    };
    if source().is_none()
        && shell::run(Command::new("rustup").args(["component", "add", "rust-src"])).is_err()
    {
        let package = format!("rust-src={}", version()?);
        shell::run(
            Command::new("micromamba")
                .args(["create", "--yes", "--quiet", "-c", "conda-forge", &package, "-p"])
                .arg(&fetched),
        )?;
    }
    fs::create_dir_all(empty.join("src"))?;
    fs::write(
        empty.join("Cargo.toml"),
        "[package]\nname = \"empty\"\nedition = \"2024\"\n[workspace]\n",
    )?;
    fs::write(empty.join("src/lib.rs"), "#![no_std]\n")?;
    let crates = if triple == AARCH64 { "std,panic_unwind,test" } else { "core,alloc" };
    let mut build = cargo(&format!(
        "build --quiet --release --target {triple} --target-dir target -Zbuild-std={crates}"
    ));
    build
        .current_dir(&empty)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", "-Cembed-bitcode=yes -Zforce-unstable-if-unmarked");
    shell::run(
        build.env(
            "__CARGO_TESTS_ONLY_SRC_ROOT",
            source().context("the library's source is missing")?,
        ),
    )?;

    let installed = sysroot.join("lib/rustlib").join(triple);
    fs::create_dir_all(&installed)?;
    Ok(fs::rename(empty.join("target").join(triple).join("release/deps"), installed.join("lib"))?)
}
