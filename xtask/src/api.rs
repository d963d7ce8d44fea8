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

/// Items that have a second path, and the path under which they were first listed. `public-api` would use the shorter.
const ALIASES: &[(&str, &str)] = &[
    ("keepdim::Place", "keepdim::Cpu"),
    ("keepdim::onnx::Error", "keepdim::tflite::Error"),
    ("keepdim::onnx::Operator", "keepdim::tflite::Operator"),
    ("keepdim::onnx::Result", "keepdim::tflite::Result"),
    ("keepdim::quantize::Error", "keepdim::tflite::Error"),
    ("keepdim::quantize::Result", "keepdim::tflite::Result"),
];

#[derive(clap::Args, Default)]
pub struct Options {
    /// Add the new items to the listing. No item may go, since that would break a promise.
    #[arg(long)]
    update: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut rustdoc = cargo("doc --quiet --locked --workspace --all-features --no-deps");
    shell::run(rustdoc.env("RUSTDOC", root().join("xtask/promises/rustdoc-json")))?;
    for library in libraries::all()? {
        let (mut lines, path) =
            (listing(&library)?, root().join(format!("xtask/promises/api/{}.txt", library.name)));
        let listed = fs::read_to_string(&path)
            .with_context(|| format!("could not read {}", path.display()))?;
        lines.extend(
            listed.lines().filter(|line| is_kept_feature(line, &library)).map(String::from),
        );
        compare(&listed, &lines, options.update)
            .with_context(|| format!("the API of {}", library.name))?;
        if options.update {
            fs::write(&path, String::from_iter(lines.iter().map(|line| format!("{line}\n"))))?;
        }
    }
    Ok(())
}

/// Whether `line` lists a feature that still turns on all that it did. It may have come to turn on more.
fn is_kept_feature(line: &str, library: &Library) -> bool {
    library.features.iter().any(|(feature, implied)| {
        let listed = line
            .strip_prefix(&format!("feature {feature} "))
            .map(serde_json::from_str::<Vec<String>>);
        listed.is_some_and(|listed| {
            listed.is_ok_and(|listed| listed.iter().all(|it| implied.contains(it)))
        })
    })
}

/// Fails if an item that is `listed` is not `found`, or if there is a new one and not `allows_additions`.
fn compare(listed: &str, found: &BTreeSet<String>, allows_additions: bool) -> Result<()> {
    let listed = BTreeSet::from_iter(listed.lines().map(String::from));
    let gone = String::from_iter(listed.difference(found).map(|line| format!("\n- {line}")));
    ensure!(gone.is_empty(), "these items are promised, and have gone or changed:{gone}");
    let new = String::from_iter(found.difference(&listed).map(|line| format!("\n+ {line}")));
    ensure!(
        allows_additions || new.is_empty(),
        "these items are new. If users need them, run `cargo xtask api --update`:{new}"
    );
    Ok(())
}

fn check_format(json: &[u8]) -> Result<()> {
    let found = &serde_json::from_slice::<serde_json::Value>(json)?["format_version"];
    ensure!(
        *found == FORMAT,
        "the public API cannot be compared: this rustdoc writes JSON of format {found}, and not {FORMAT}. Use Rust 1.95."
    );
    Ok(())
}

/// Its features and its items.
fn listing(Library { name, features }: &Library) -> Result<BTreeSet<String>> {
    let name = name.replace('-', "_");
    let path = target().join(format!("doc/{name}.json"));
    check_format(&fs::read(&path)?)?;
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let items = api.items().map(|item| unalias(shorten(&item.to_string(), &name))).filter(|line| {
        let is_implied = line.starts_with("pub fn")
            && IMPLIED.iter().any(|part| line.contains(part))
            && !line.contains("Array<");
        !is_implied && !NOISE.iter().any(|part| line.contains(part))
    });
    let features =
        features.iter().map(|(feature, implied)| format!("feature {feature} {implied:?}"));
    Ok(features.chain(items).collect())
}

/// Uses each item's first path, except where a type is declared, so that its second is promised too.
fn unalias(line: String) -> String {
    let declares = |path: &&str| {
        let after = |kind: &&str| line.split_once(&format!("{kind} {path}")).map(|it| it.1);
        let rest = ["pub struct", "pub enum", "pub type"].iter().find_map(after);
        rest.is_some_and(|rest| !rest.starts_with(':'))
    };
    if ["keepdim::onnx::", "keepdim::Place"].iter().any(declares) {
        return line;
    }
    ALIASES.iter().fold(line, |line, (second, first)| line.replace(second, first))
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

#[test]
fn a_removal_never_passes_and_nor_does_another_format() {
    let found = BTreeSet::from(["a", "b"].map(String::from));
    let passes = |listed| [false, true].map(|update| compare(listed, &found, update).is_ok());
    assert_eq!(
        ["a\nb\n", "a\n", "a\nb\nc\n"].map(passes),
        [[true, true], [false, true], [false, false]]
    );
    let check = |format: u64| check_format(format!(r#"{{"format_version": {format}}}"#).as_bytes());
    assert!(check(FORMAT).is_ok() && check(FORMAT + 1).is_err());
}
