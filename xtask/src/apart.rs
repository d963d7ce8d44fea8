//! The packages that are workspaces of their own, so that their large dependencies stay out of ours: the
//! benchmark's Rust peers, and the MiniLM example.
//!
//! Checking those dependencies takes minutes. So `xtask/linted.txt` records a fingerprint of each package as
//! clippy last passed it, and CI runs clippy only on one that has changed since.

use crate::shell::{self, cargo, root, target};
use anyhow::Result;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

pub const MINILM: &str = "tensor/examples/minilm";

/// Each folder, and the files outside it that it includes. MiniLM uses keepdim too, but only its promised
/// API, and the benchmark builds its `model.rs` in every run.
const PACKAGES: [(&str, &[&str]); 2] = [
    (MINILM, &[]),
    (
        "xtask/bench/peers",
        &["xtask/bench/src/onnx.rs", "xtask/bench/src/protocol.rs", "xtask/bench/src/table.rs"],
    ),
];

const RECORD: &str = "xtask/linted.txt";

pub fn command(folder: &str, arguments: &str) -> Command {
    let mut command = cargo(arguments);
    command.current_dir(root().join(folder)).env("CARGO_TARGET_DIR", target().join("apart"));
    command
}

/// Lints what has changed, or with `is_forced` everything, and updates the record.
pub fn lint(is_forced: bool) -> Result<()> {
    let (record, mut lines) =
        (fs::read_to_string(root().join(RECORD)).unwrap_or_default(), String::new());
    for (folder, included) in PACKAGES {
        shell::run(&mut command(folder, "fmt --check"))?;
        // It also fails if a change to keepdim's own dependencies has left the lock file behind.
        shell::output(&mut command(folder, "metadata --locked --format-version 1"))?;
        let line = format!("{folder} {:016x}\n", fingerprint(folder, included)?);
        if is_forced || !record.contains(&line) {
            shell::run(&mut command(
                folder,
                "clippy --locked --all-targets --all-features -- -D warnings",
            ))?;
        }
        lines += &line;
    }
    if lines != record {
        fs::write(root().join(RECORD), lines)?;
        eprintln!("commit {RECORD}, so that later runs need not lint these packages again");
    }
    Ok(())
}

/// A hash of clippy's version, and of all that it reads.
fn fingerprint(folder: &str, included: &[&str]) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    shell::output(&mut cargo("clippy --version"))?.hash(&mut hasher);
    let own = ["Cargo.toml", "Cargo.lock", "src"].map(|name| root().join(folder).join(name));
    let mut waiting = Vec::from_iter(included.iter().map(|path| root().join(path)).chain(own));
    while let Some(path) = waiting.pop() {
        if path.is_dir() {
            waiting.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
            waiting.sort();
        } else {
            fs::read(path)?.hash(&mut hasher);
        }
    }
    Ok(hasher.finish())
}
