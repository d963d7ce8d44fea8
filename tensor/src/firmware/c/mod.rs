//! A module as a static library with a C header.

mod header;
mod wrapper;

use super::{Project, Target};
use crate::export::{Export, Port};
use crate::files::atomic::write;
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;

/// Each status that a function gives, after `KEEPDIM_`, and what it means. Its number is its position, and never changes.
const STATUSES: [(&str, &str); 10] = [
    ("OK", "All is well."),
    ("BAD_ARENA", "The arena is missing, too small, or not at a multiple of 8 bytes."),
    (
        "FAILED",
        "An index was out of range, an integer was divided by 0, or a matrix has no factors.",
    ),
    ("NO_WEIGHTS", "The model has not been given weights."),
    ("WEIGHTS_MISALIGNED", "The file is not at a multiple of 8 bytes."),
    ("WEIGHTS_NOT_FOUND", "No file of weights starts there."),
    ("WEIGHTS_VERSION", "The file has the format of a later release."),
    ("WEIGHTS_TRUNCATED", "The file is cut short."),
    ("WEIGHTS_DAMAGED", "The file does not match its checksum."),
    ("WEIGHTS_OTHER_MODEL", "The file is for another model, or was compiled in another way."),
];

/// The words of a model's struct apart from its state. That is room for its pointers on any target.
const OWN_WORDS: usize = 8;

const MANIFEST: &str = r#"[package]
name = "model"
edition = "2024"

[lib]
crate-type = ["staticlib"]

[dependencies]
keepdim-kernels = { path = "kernels" }

[workspace]

# With LTO, only the functions of the header are global. So the libraries of several models can be linked together.
[profile.release]
lto = true
codegen-units = 1
panic = "abort"
"#;

/// A module that was exported with a shared arena.
pub struct Library<'a> {
    export: &'a Export,
    /// What each identifier starts with.
    prefix: String,
    has_hook: bool,
    has_own_arena: bool,
}

impl<'a> Library<'a> {
    /// Its identifiers start with the letters and digits of `name`.
    pub fn new(export: &'a Export, name: &str) -> Self {
        let words = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let mut words = Vec::from_iter(words);
        if !words.first().is_some_and(|word| word.starts_with(|it: char| it.is_ascii_alphabetic()))
        {
            words.insert(0, "model");
        }
        let (prefix, options) = (words.join("_").to_ascii_lowercase(), &export.options);
        Self {
            export,
            prefix,
            has_hook: options.has_hook,
            has_own_arena: options.arena_section.is_some(),
        }
    }

    /// What its functions' names start with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The text of its header, for the target of this `triple`.
    pub fn header(&self, triple: &str) -> String {
        header::write(self, triple)
    }

    /// Builds it, with Cargo's `opt_level`, and only then writes or replaces the two files.
    pub fn save(
        &self,
        target: Target<'_>,
        opt_level: &str,
        library: &Path,
        header: &Path,
    ) -> Result<()> {
        let project = Project::temporary()?;
        project.write("Cargo.toml", format!("{MANIFEST}opt-level = {opt_level}\n"))?;
        project.write("src/model.rs", self.export.source())?;
        project.write("src/lib.rs", wrapper::write(self))?;
        let built = fs::read(project.build(target)?.join("libmodel.a"));
        write(library, &built.context("this target's libraries are not .a files")?)?;
        Ok(write(header, self.header(target.triple).as_bytes())?)
    }

    fn has_weights_file(&self) -> bool {
        self.export.weights_file().is_some()
    }

    /// The size of a model's struct.
    fn words(&self) -> usize {
        let state = self.export.state().iter().map(|port| port.ty().bytes().div_ceil(8));
        OWN_WORDS + state.sum::<usize>()
    }

    /// Each input and then each output, with its side and its position there. A model's own names might clash in C.
    fn ports(&self) -> impl Iterator<Item = (&'static str, usize, &'a Port)> {
        let side = |side, ports: &'a [Port]| {
            ports.iter().enumerate().map(move |(k, port)| (side, k, port))
        };
        side("input", self.export.inputs()).chain(side("output", self.export.outputs()))
    }
}
