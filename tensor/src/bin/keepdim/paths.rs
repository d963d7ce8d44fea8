//! What a file's name says, and how a message shows it.

use crate::{Result, output};
use std::path::Path;

/// Whether it ends in one of these `extensions`, in upper or lower case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

/// Checks a file that is to be written. A slip of the shell's completion would otherwise destroy the model.
pub fn require_extension(path: &Path, allowed: &[&str]) -> Result {
    match path.extension() {
        Some(own) if allowed.iter().any(|it| own == *it) => Ok(()),
        _ => {
            Err(format!("{}: the name must end in .{}", shown(path), allowed.join(" or .")).into())
        }
    }
}

/// `path`, safe to print.
pub fn shown(path: &Path) -> String {
    output::escape(&path.to_string_lossy())
}
