//! Why a kernel refused its arguments.

use crate::Level;
use core::fmt;

/// The result of a kernel.
pub type Result<T = (), E = Error> = core::result::Result<T, E>;

/// Why a kernel refused its arguments. What its output then holds is unspecified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A shape, an axis or an index is wrong.
    Shape(keepdim_shape::Error),
    /// A slice does not have one element for each element of its shape.
    Length {
        /// The number of elements in the shape.
        expected: usize,
        /// The length of the slice.
        found: usize,
    },
    /// The scratch is too short for the kernel to run at all.
    Scratch {
        /// The fewest elements that would do.
        needed: usize,
        /// The length of the slice.
        found: usize,
    },
    /// Some other argument is wrong, for the reason given.
    Argument(&'static str),
    /// An integer was divided by zero.
    DivisionByZero,
    /// One matrix of a batch cannot be factorised, or solved with.
    Matrix {
        /// Its place in the batch, in row-major order.
        position: usize,
        /// What is wrong, such as "is singular".
        problem: &'static str,
    },
    /// This processor lacks that instruction set.
    Unavailable(Level),
}

impl Error {
    pub(crate) fn check_length(expected: usize, found: usize) -> Result {
        if expected == found { Ok(()) } else { Err(Self::Length { expected, found }) }
    }

    pub(crate) const fn argument(reason: &'static str) -> Self {
        Self::Argument(reason)
    }
}

impl From<keepdim_shape::Error> for Error {
    fn from(error: keepdim_shape::Error) -> Self {
        Self::Shape(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shape(error) => error.fmt(f),
            Self::Length { expected, found } => {
                write!(f, "the shape has {expected} elements, but the slice has {found}")
            }
            Self::Scratch { needed, found } => {
                write!(f, "the scratch needs {needed} elements, but has {found}")
            }
            Self::Argument(reason) => f.write_str(reason),
            Self::DivisionByZero => f.write_str("integer division by zero"),
            Self::Matrix { position, problem } => {
                write!(f, "matrix {position} of the batch {problem}")
            }
            Self::Unavailable(level) => write!(f, "this processor does not have {level:?}"),
        }
    }
}

impl core::error::Error for Error {}
