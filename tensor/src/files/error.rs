//! What goes wrong with a file, and how it is told.

use crate::printable::Printable;
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The result of reading or writing a file. `?` turns a failed tensor's error into this one.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with the file and the array that it concerns.
///
/// Its message is safe to print, since control characters from a file are escaped. `Debug` prints
/// the same as `Display`.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    path: Option<PathBuf>,
    array: Option<String>,
    /// The cause, and then any list that goes with it.
    lines: Vec<String>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The system refused to read or write.
    Io(io::ErrorKind),
    /// A tensor carried an error, or could not be allocated.
    Tensor,
    /// The file holds less than it claims.
    Truncated,
    /// The file breaks the rules of its format.
    Malformed,
    /// The file is a Git LFS pointer, in place of the content.
    LfsPointer,
    /// The file or the array is a Python pickle.
    Pickle,
    /// A format, version, dtype, value or name cannot be read, or cannot be written as asked.
    Unsupported,
    /// A size limit was passed.
    TooLarge,
    /// The arrays are not those that were asked for.
    Mismatch,
}

impl ErrorKind {
    pub(super) fn because(self, cause: impl fmt::Display) -> Error {
        Error { kind: self, path: None, array: None, lines: vec![cause.to_string()] }
    }
}

impl Error {
    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The file, if one was involved.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(super) fn truncated(what: &str, needed: u64, available: u64) -> Self {
        ErrorKind::Truncated.because(format_args!(
            "the file is truncated: {what} should take {needed} bytes, and only {available} are there"
        ))
    }

    /// Names the file, unless the error already names one.
    pub(super) fn in_file(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.into());
        self
    }

    pub(super) fn in_array(self, name: &str) -> Self {
        Self { array: Some(name.into()), ..self }
    }

    pub(super) fn listing(mut self, items: impl IntoIterator<Item = String>) -> Self {
        self.lines.extend(items);
        self
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        ErrorKind::Io(error.kind()).because(error)
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        ErrorKind::Tensor.because(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", Printable(&path.to_string_lossy()))?;
        }
        if let Some(array) = &self.array {
            write!(f, "array `{}`: ", Printable(array))?;
        }
        self.lines.iter().enumerate().try_for_each(|(position, line)| {
            write!(f, "{}{}", if position == 0 { "" } else { "\n  " }, Printable(line))
        })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
