//! A Cargo project around a module, with its own copy of the kernels.

use super::toolchain::{Build, Target, run};
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Output;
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

/// Its folder holds `shape` and `kernels`, and whatever is [written](Self::write) there.
pub struct Project {
    folder: PathBuf,
    _lock: File,
    _temporary: Option<TempDir>,
}

impl Project {
    /// In a new folder, which goes when this does.
    pub fn temporary() -> Result<Self> {
        let temporary =
            TempDir::with_prefix("keepdim-").context("could not make a folder to build in")?;
        let project = Self::at(temporary.path())?;
        Ok(Self { _temporary: Some(temporary), ..project })
    }

    /// In a `folder` that stays, so that later builds are quicker. It waits until no other project is there.
    pub fn at(folder: &Path) -> Result<Self> {
        ensure!(
            !SOURCES.is_empty(),
            "this command was built without the source of its kernels: install it from a checkout or by git URL"
        );
        let claim = || {
            fs::create_dir_all(folder)?;
            let lock = File::create(folder.join("lock"))?;
            lock.lock()?;
            anyhow::Ok(Self { folder: std::path::absolute(folder)?, _lock: lock, _temporary: None })
        };
        let project =
            claim().with_context(|| format!("could not build in {}", folder.display()))?;
        // Another version of the command may have left files that this one lacks, and that would clash with its own.
        let listing = String::from_iter(SOURCES.iter().flat_map(|(path, _)| [path, "\n"]));
        if fs::read_to_string(folder.join("sources.txt")).ok().as_ref() != Some(&listing) {
            for old in CRATES.map(|(name, _)| folder.join(name)).iter().filter(|old| old.exists()) {
                fs::remove_dir_all(old)
                    .with_context(|| format!("could not remove {}", old.display()))?;
            }
            project.write("sources.txt", listing)?;
        }
        SOURCES.iter().try_for_each(|(path, text)| project.write(path, text))?;
        for (name, dependencies) in CRATES {
            let package = format!(
                "[package]\nname = \"keepdim-{name}\"\nedition = \"2024\"\n\n[lints.rust]\nunexpected_cfgs = \"allow\""
            );
            project.write(
                &format!("{name}/Cargo.toml"),
                format!("{package}\n\n[dependencies]\n{dependencies}\n"),
            )?;
        }
        Ok(project)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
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
        self.build_with(&Build::new(target))
    }

    /// Gives the folder of the results.
    pub fn build_with(&self, build: &Build<'_>) -> Result<PathBuf> {
        self.cargo("build", &[], build)?;
        Ok(self.folder.join(&build.folder).join(build.target.triple).join(build.profile))
    }

    /// Fails if clippy has any warning about what was written.
    pub fn lint(&self, build: &Build<'_>) -> Result<()> {
        self.cargo("clippy", &["--no-deps", "--", "-D", "warnings"], build)
    }

    fn cargo(&self, subcommand: &str, arguments: &[&str], build: &Build<'_>) -> Result<()> {
        let Output { status, stderr, .. } =
            run(build.cargo(subcommand).args(arguments).current_dir(&self.folder))?;
        let printed = String::from_utf8_lossy(&stderr);
        ensure!(!printed.contains("can't find crate for `core`"), build.target.how_to_install());
        ensure!(status.success(), "Cargo could not build the module:\n{}", printed.trim_end());
        Ok(())
    }
}
