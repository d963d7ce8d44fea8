//! `cargo xtask api`: compares the public API with its listing in `xtask/promises/api`.

use crate::libraries::{self, Library};
use crate::shell::{self, cargo, root, target};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::fs;

/// The version of rustdoc's unstable JSON that `public-api` reads, which Rust 1.95 writes.
const FORMAT: u64 = 57;

/// Traits that the compiler gives to nearly every type, and that say little.
const NOISE: &[&str] = &["Freeze for", "Unpin for", "UnwindSafe for", "StructuralPartialEq for"];

/// Methods whose trait's own line says as much.
const IMPLIED: &[&str] = &["::clone(", "::fmt(", "::eq(&self, &", "::hash<"];

#[derive(clap::Args, Default)]
pub struct Options {
    /// Write the listing anew. Lines may be added; one that goes breaks a promise.
    #[arg(long)]
    update: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut changes = String::new();
    let mut rustdoc = cargo("doc --quiet --locked --workspace --all-features --no-deps");
    shell::run(rustdoc.env("RUSTDOC", root().join("xtask/promises/rustdoc-json")))?;
    for library in libraries::all()? {
        let Some(lines) = listing(&library)? else {
            ensure!(!options.update, "this Rust's rustdoc has another format: use Rust 1.95");
            eprintln!(
                "the public API was not compared: this Rust's rustdoc has another format than 1.95's"
            );
            return Ok(());
        };
        let path = root().join(format!("xtask/promises/api/{}.txt", library.name));
        if options.update {
            fs::write(&path, String::from_iter(lines.iter().map(|line| format!("{line}\n"))))?;
        }
        let text = fs::read_to_string(&path)
            .with_context(|| format!("could not read {}", path.display()))?;
        let listed: BTreeSet<_> = text.lines().map(String::from).collect();
        changes.extend(listed.difference(&lines).map(|line| format!("- {line}\n")));
        changes.extend(lines.difference(&listed).map(|line| format!("+ {line}\n")));
    }
    ensure!(
        changes.is_empty(),
        "the public API has changed:\n{changes}If nothing breaks, run `cargo xtask api --update`."
    );
    Ok(())
}

/// Its features and its items, or `None` if rustdoc's format is unknown.
fn listing(Library { name, features }: &Library) -> Result<Option<BTreeSet<String>>> {
    let name = name.replace('-', "_");
    let path = target().join(format!("doc/{name}.json"));
    if serde_json::from_slice::<serde_json::Value>(&fs::read(&path)?)?["format_version"] != FORMAT {
        return Ok(None);
    }
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let items = api.items().map(|item| shorten(&item.to_string(), &name)).filter(|line| {
        let is_implied = line.starts_with("pub fn")
            && IMPLIED.iter().any(|part| line.contains(part))
            && !line.contains("Array<");
        !is_implied && !NOISE.iter().any(|part| line.contains(part))
    });
    let features =
        features.iter().map(|(feature, implied)| format!("feature {feature} {implied:?}"));
    Ok(Some(features.chain(items).collect()))
}

/// Leaves out the modules of other crates' items. They are mostly private, and so free to change.
fn shorten(line: &str, own: &str) -> String {
    let is_outside = |c: char| !(c.is_alphanumeric() || c == '_' || c == ':');
    let short = |path: &str| {
        let is_module = |segment: &&str| segment.starts_with(char::is_lowercase);
        let segments: Vec<_> = path.split("::").collect();
        let modules = segments.iter().copied().take_while(is_module).count();
        let is_foreign =
            segments[0] != own && modules < segments.len() && !line.starts_with("pub use");
        segments[if is_foreign && modules > 1 { modules } else { 0 }..].join("::")
    };
    line.split_inclusive(is_outside).map(short).collect()
}
