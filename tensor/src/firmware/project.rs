//! A Cargo project around a module, with its own copy of the kernels.

use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};
use tempfile::TempDir;

/// The path and the text of each source file of `keepdim-shape` and `keepdim-kernels`.
const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// The folder of each of those crates, and what it needs when it has no features.
const CRATES: [(&str, &str); 2] = [
    ("shape", "heapless = \"0.9\""),
    (
        "kernels",
        r#"bytemuck = "1.21"
keepdim-shape = { path = "../shape" }
libm = "0.2.15"
num-traits = { version = "0.2.19", default-features = false, features = ["libm"] }

[target.'cfg(all(target_arch = "aarch64", target_feature = "neon"))'.dependencies]
fearless_simd = { version = "1.3", default-features = false, features = ["libm"] }

[target.'cfg(all(target_arch = "x86_64", target_feature = "sse2"))'.dependencies]
cpufeatures = "0.3.2""#,
    ),
];

/// What code is built for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// Rust's name for it.
    pub triple: &'a str,
    /// rustc's `-C target-cpu`. Without one, the code suits any processor of the target.
    pub cpu: Option<&'a str>,
}

impl Target<'_> {
    /// Checks that rustc knows both names. Of a CPU that it does not know, it would only warn.
    pub fn check(&self) -> Result<()> {
        let (Self { triple, cpu }, rustc) = (self, env::var_os("RUSTC").unwrap_or("rustc".into()));
        let lists = |arguments: &[&str], name: &str| {
            let listing = run(Command::new(&rustc).arg("--print").args(arguments))?.stdout;
            let listing = String::from_utf8_lossy(&listing);
            anyhow::Ok(listing.lines().any(|line| line.split_whitespace().next() == Some(name)))
        };
        ensure!(
            lists(&["target-list"], triple)?,
            "Rust has no target {triple:?}: a Cortex-M4F, for one, is thumbv7em-none-eabihf"
        );
        if let Some(cpu) = cpu {
            ensure!(
                lists(&["target-cpus", "--target", triple], cpu)?,
                "rustc has no CPU {cpu:?} for {triple}"
            );
        }
        Ok(())
    }
}

/// Its folder holds `shape` and `kernels`, and whatever is [written](Self::write) there.
pub struct Project {
    folder: PathBuf,
    _temporary: Option<TempDir>,
}

impl Project {
    /// In a new folder, which goes when this does.
    pub fn temporary() -> Result<Self> {
        let temporary =
            TempDir::with_prefix("keepdim-").context("could not make a folder to build in")?;
        let folder = Self::at(temporary.path())?.folder;
        Ok(Self { folder, _temporary: Some(temporary) })
    }

    /// In a `folder` that stays, so that later builds are quicker.
    pub fn at(folder: &Path) -> Result<Self> {
        ensure!(
            !SOURCES.is_empty(),
            "this command was built without the source of its kernels: install it from a checkout or by git URL"
        );
        let project = Self { folder: folder.into(), _temporary: None };
        SOURCES.iter().try_for_each(|(path, text)| project.write(path, text))?;
        for (name, dependencies) in CRATES {
            let package = format!("[package]\nname = \"keepdim-{name}\"\nedition = \"2024\"");
            project.write(
                &format!("{name}/Cargo.toml"),
                format!("{package}\n\n[dependencies]\n{dependencies}\n"),
            )?;
        }
        Ok(project)
    }

    /// Writes a file, unless it holds those `bytes` already. Cargo goes by the time of each.
    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        let (path, bytes) = (self.folder.join(path), bytes.as_ref());
        if fs::read(&path).is_ok_and(|old| old == bytes) {
            return Ok(());
        }
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| fs::write(&path, bytes))
            .with_context(|| format!("could not write {}", path.display()))
    }

    /// Builds the release profile, and gives the folder of the results. The user's `RUSTFLAGS` apply.
    pub fn build(&self, target: Target<'_>) -> Result<PathBuf> {
        target.check()?;
        let (triple, mut cargo) =
            (target.triple, Command::new(env::var_os("CARGO").unwrap_or("cargo".into())));
        cargo.args(["build", "--quiet", "--release", "--target-dir", "target", "--target", triple]);
        if let Some(cpu) = target.cpu {
            let plain = |_| {
                env::var("RUSTFLAGS").map(|it| Vec::from_iter(it.split_whitespace()).join("\x1f"))
            };
            let flags = env::var("CARGO_ENCODED_RUSTFLAGS").or_else(plain).unwrap_or_default();
            let flags = format!("{flags}\x1f-Ctarget-cpu={cpu}");
            cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.trim_start_matches('\x1f'));
        }
        let Output { status, stderr, .. } = run(cargo.current_dir(&self.folder))?;
        let printed = String::from_utf8_lossy(&stderr);
        if printed.contains("can't find crate for `core`") {
            bail!("the target {triple} is not installed: run `rustup target add {triple}`");
        }
        ensure!(status.success(), "Cargo could not build the module:\n{}", printed.trim_end());
        Ok(self.folder.join("target").join(triple).join("release"))
    }
}

fn run(command: &mut Command) -> Result<Output> {
    let program = command.get_program().display().to_string();
    command.output().with_context(|| format!("could not start {program}: install Rust with rustup"))
}
