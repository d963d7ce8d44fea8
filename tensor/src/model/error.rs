//! Why a model cannot be read, or cannot run on some samples.

use crate::printable::Printable;
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The result of reading a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with the file that it concerns.
///
/// Its message is safe to print, since names from the file are escaped. `Debug` prints the same as
/// `Display`.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    path: Option<PathBuf>,
    problems: Vec<String>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The system refused to read the file.
    Io(io::ErrorKind),
    /// The file is not a model, is damaged, or contradicts itself.
    Malformed,
    /// The model has operators, options or types that keepdim lacks.
    Unsupported,
    /// A size limit was passed.
    TooLarge,
    /// The samples or the shapes are not what the model takes.
    Mismatch,
    /// A tensor carried an error, or could not be allocated.
    Tensor,
    /// An input leaves a size open, and the model cannot do without it. Give its shape to
    /// `Model::load_with_shapes`.
    OpenSize,
    /// The samples, or the options, give the quantiser nothing to go by.
    Calibration,
    /// A quantised model has an operation that a `.tflite` file cannot hold. It can still be run and exported.
    Unwritable,
}

impl ErrorKind {
    pub(crate) fn because(self, cause: impl fmt::Display) -> Error {
        self.listing(vec![cause.to_string()])
    }

    pub(crate) fn listing(self, problems: Vec<String>) -> Error {
        Error { kind: self, path: None, problems }
    }
}

pub(super) fn malformed<T>(cause: impl fmt::Display) -> Result<T> {
    Err(ErrorKind::Malformed.because(cause))
}

#[cfg(feature = "tflite")]
pub(super) fn unsupported<T>(what: impl fmt::Display) -> Result<T> {
    Err(ErrorKind::Unsupported.because(what))
}

/// Refuses a file that starts as no model of any format does.
pub(super) fn check_is_content(start: &[u8]) -> Result<()> {
    if start.is_empty() {
        malformed("the file is empty")
    } else if start.starts_with(b"version https://git-lfs") {
        malformed("the file is a Git LFS pointer, not the model: run `git lfs pull` to fetch that")
    } else {
        Ok(())
    }
}

/// A name from a file, short and safe to print.
pub(crate) fn quoted(name: &str) -> String {
    format!("{:?}", String::from_iter(name.chars().take(80)))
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

    /// The cause. For [`ErrorKind::Unsupported`], there is an item for each thing that is lacking.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    pub(super) fn in_file(self, path: &Path) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Says which part of the model is at fault.
    pub(crate) fn at(mut self, part: impl fmt::Display) -> Self {
        self.problems.iter_mut().for_each(|problem| *problem = format!("{part}: {problem}"));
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
        if self.kind != ErrorKind::Unsupported {
            return f.write_str(&self.problems.join("; "));
        }
        f.write_str("the model needs what keepdim does not support:")?;
        self.problems.iter().try_for_each(|problem| write!(f, "\n  {problem}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Gives the error of a shape, a tensor or a kernel a class of ours.
pub(crate) trait Classify<T> {
    fn or_kind(self, kind: ErrorKind) -> Result<T>;

    fn or_malformed(self) -> Result<T>
    where
        Self: Sized,
    {
        self.or_kind(ErrorKind::Malformed)
    }
}

impl<T, E: fmt::Display> Classify<T> for Result<T, E> {
    fn or_kind(self, kind: ErrorKind) -> Result<T> {
        self.map_err(|error| kind.because(error))
    }
}
