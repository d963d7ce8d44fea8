//! What a failed array carries.

use crate::parameters::ShortName;
use crate::{DType, Scalar};
use core::{fmt, panic::Location, ptr};
use keepdim_shape::Compact;

/// The result of reading an array, or of another step that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// The first thing that went wrong, the operation that the user called, and where they called it.
///
/// `Debug` prints the same message as `Display`, so `?` in `main` and `unwrap` read well.
#[derive(Clone, Copy, PartialEq)]
pub struct Error {
    kind: ErrorKind,
    call: Option<Caller>,
}

/// An operation's name, and the place in the user's code that called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    operation: &'static str,
    location: &'static Location<'static>,
}

impl Caller {
    /// `operation`, called from the nearest function that is not `#[track_caller]`.
    #[track_caller]
    pub const fn of(operation: &'static str) -> Self {
        Self { operation, location: Location::caller() }
    }

    /// The name of the operation.
    pub fn operation(&self) -> &'static str {
        self.operation
    }

    /// Whether one operation called this one, and so will take the blame for it.
    #[doc(hidden)]
    pub fn is_internal(&self) -> bool {
        self.location.file().starts_with(file!().trim_end_matches("error.rs"))
    }

    /// The file and line of the call.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> &ErrorKind {
        &self.kind
    }

    /// The call that failed, if it was one of the user's.
    pub fn caller(&self) -> Option<Caller> {
        self.call
    }

    /// As [`blamed_on`](Self::blamed_on), unless it has a caller.
    #[must_use]
    pub fn or_blamed_on(self, caller: Caller) -> Self {
        if self.call.is_some() { self } else { self.blamed_on(caller) }
    }

    /// Whether its caller is a copy of `caller`.
    pub(crate) fn is_blamed_on(&self, caller: Caller) -> bool {
        self.call.is_some_and(|own| {
            ptr::eq(own.location, caller.location) && ptr::eq(own.operation, caller.operation)
        })
    }

    /// This error as the failure of `caller`.
    #[must_use]
    pub fn blamed_on(self, caller: Caller) -> Self {
        Self { call: Some(caller), ..self }
    }
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's sentence names its fields")]
pub enum ErrorKind {
    /// A shape, an axis, an index or a window is wrong.
    Shape(keepdim_shape::Error),
    /// Some other argument is wrong, for the reason given.
    Argument(&'static str),
    /// An array's shape is `found`, and must be exactly `expected`.
    Shapes { expected: Compact, found: Compact },
    /// The shape has `expected` elements, and `found` values were given or asked for.
    Length { expected: usize, found: usize },
    /// The operation takes `expected`, and `found` is not among them.
    DType { expected: &'static str, found: DType },
    /// `left` and `right` must be the same dtype.
    DTypes { left: DType, right: DType },
    /// An array of `found` was read as `asked`.
    Read { asked: DType, found: DType },
    /// `dtype` cannot hold `value`.
    Scalar { value: Scalar, dtype: DType },
    /// An integer was divided by zero.
    DivisionByZero,
    /// The matrix at `position` in its batch, in row-major order, has this `problem`, such as "is singular".
    #[non_exhaustive]
    Matrix { position: usize, problem: &'static str },
    /// The system refused to allocate `bytes`.
    OutOfMemory { bytes: usize },
    /// An arena or a GPU has `available` of `resource`, and the operation took its need to `needed`.
    Exhausted { resource: Resource, needed: usize, available: usize },
    /// The back end cannot do `what`.
    Unsupported { what: &'static str },
    /// A gradient was asked of a result that has `shape`, and not just one element.
    #[non_exhaustive]
    NotScalar { shape: Compact },
    /// A derivative cannot be taken, for the reason given.
    Derivative(&'static str),
    /// After `iterations`, a solve's `residual` is still above its `tolerance`.
    #[non_exhaustive]
    NotConverged { iterations: usize, residual: f64, tolerance: f64 },
    /// The elements of an array that stands for the argument of a traced function were needed.
    Traced,
    /// This stands in for an array that is [absent](crate::Array::is_absent).
    NoGradient,
    /// The array called `name` in a structure has this `problem`.
    #[non_exhaustive]
    Parameter { name: ShortName, problem: Problem },
    /// A buffer has `available` bytes, and `needed` are to be written.
    Buffer { needed: usize, available: usize },
    /// Saved state was refused, for the reason given.
    State(&'static str),
    /// A GPU cannot be opened or cannot do something, or arrays are on different devices, for the reason given.
    Device(&'static str),
}

/// What an arena or a GPU can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Resource {
    /// Room for elements.
    Bytes,
    /// Live arrays.
    Slots,
    /// Recorded operations.
    Tape,
    /// The bytes of a GPU's memory.
    GpuMemory,
    /// The bytes in one array on a GPU.
    GpuBuffer,
}

/// What is wrong with one array of a structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Problem {
    /// The loss does not depend on it through any differentiable operation.
    Unreached,
    /// It was not [`tracked`](crate::Parameters::tracked).
    Untracked,
    /// The structure that it is paired with lacks it, or has another dtype or shape there.
    Mismatched,
    /// No array has this name.
    Missing,
}

impl ErrorKind {
    // These are out of line, or firmware would hold a whole constant error for each use.

    #[cold]
    #[inline(never)]
    pub(crate) const fn argument(reason: &'static str) -> Self {
        Self::Argument(reason)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn derivative(reason: &'static str) -> Self {
        Self::Derivative(reason)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn exhausted(resource: Resource, needed: usize, available: usize) -> Self {
        Self::Exhausted { resource, needed, available }
    }

    pub(crate) fn check_length(expected: usize, found: usize) -> Result<(), Self> {
        if expected == found { Ok(()) } else { Err(Self::Length { expected, found }) }
    }
}

impl From<keepdim_shape::Error> for ErrorKind {
    fn from(error: keepdim_shape::Error) -> Self {
        Self::Shape(error)
    }
}

/// This lets `result.as_ref()?` use a shape where it lies, which saves firmware two copies.
impl From<&keepdim_shape::Error> for ErrorKind {
    fn from(error: &keepdim_shape::Error) -> Self {
        Self::Shape(*error)
    }
}

impl From<keepdim_kernels::Error> for ErrorKind {
    fn from(error: keepdim_kernels::Error) -> Self {
        match error {
            keepdim_kernels::Error::Shape(error) => Self::Shape(error),
            keepdim_kernels::Error::Length { expected, found } => Self::Length { expected, found },
            keepdim_kernels::Error::DivisionByZero => Self::DivisionByZero,
            keepdim_kernels::Error::Matrix { position, problem } => {
                Self::Matrix { position, problem }
            }
            keepdim_kernels::Error::Argument(reason) => Self::Argument(reason),
            keepdim_kernels::Error::Scratch { needed, found } => {
                Self::Buffer { needed, available: found }
            }
            _ => Self::Unsupported { what: "that instruction set" },
        }
    }
}

impl<E: Into<ErrorKind>> From<E> for Error {
    fn from(error: E) -> Self {
        Self { kind: error.into(), call: None }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shape(error) => error.fmt(f),
            Self::Shapes { expected, found } => write!(f, "expected shape {expected}, not {found}"),
            Self::Length { expected, found } => {
                write!(f, "the shape has {expected} elements, not {found}")
            }
            Self::DType { expected, found } => {
                write!(f, "expected {expected}, not {found}; convert with `cast`")
            }
            Self::DTypes { left, right } => {
                write!(f, "dtypes {left} and {right} differ; convert one with `cast`")
            }
            // Printing a float would link float formatting, which is large, into firmware.
            #[cfg(not(target_os = "none"))]
            Self::Scalar { value, dtype } => write!(f, "{value} does not fit {dtype}"),
            #[cfg(target_os = "none")]
            Self::Scalar { dtype, .. } => write!(f, "the scalar does not fit {dtype}"),
            Self::Read { asked, found } => write!(
                f,
                "the elements are {found}, not {asked}: read them as that, or `cast` first"
            ),
            Self::DivisionByZero => f.write_str("integer division by zero"),
            Self::Matrix { position, problem } => write!(f, "matrix {position} of the batch {problem}"),
            Self::OutOfMemory { bytes: usize::MAX } => {
                f.write_str("the result is too large for any memory")
            }
            Self::OutOfMemory { bytes } => write!(f, "could not allocate {bytes} bytes"),
            #[cfg(not(target_os = "none"))]
            Self::Exhausted { resource: Resource::GpuMemory, needed, available } => {
                write!(f, "the GPU is out of memory: this needs {needed} bytes in all, and could get {available}")
            }
            #[cfg(not(target_os = "none"))]
            Self::Exhausted { resource: Resource::GpuBuffer, needed, available } => write!(
                f,
                "an array needs {needed} bytes, and this GPU allows {available} in one: work on it in parts"
            ),
            Self::Exhausted { resource, needed, available } => {
                let unit = match resource {
                    Resource::Bytes | Resource::GpuMemory | Resource::GpuBuffer => "bytes",
                    Resource::Slots => "slots",
                    Resource::Tape => "tape entries",
                };
                write!(f, "the arena needs at least {needed} {unit}, and has {available}")
            }
            Self::Unsupported { what } => write!(f, "this back end does not support {what}"),
            Self::NotScalar { shape } => write!(
                f,
                "the result has shape {shape}, not one element: sum it, or use `vjp` or `jacobian`"
            ),
            Self::Buffer { needed, available } => {
                write!(f, "the buffer needs {needed} bytes, and has {available}")
            }
            Self::Argument(reason)
            | Self::Derivative(reason)
            | Self::State(reason)
            | Self::Device(reason) => f.write_str(reason),
            #[cfg(not(target_os = "none"))]
            Self::NotConverged { iterations, residual, tolerance } => write!(
                f,
                "no convergence: after {iterations} iterations the residual is {residual:.1e}, and the tolerance {tolerance:.1e}"
            ),
            #[cfg(target_os = "none")]
            Self::NotConverged { iterations, .. } => {
                write!(f, "no convergence after {iterations} iterations")
            }
            Self::Traced => f.write_str(
                "an array has no elements while its function is traced: return it and read the result, or branch with `select`",
            ),
            Self::NoGradient => {
                f.write_str("the array is absent: it is a tied copy, or the gradient of one that is frozen, unreached or not a float")
            }
            Self::Parameter { name, problem } => match problem {
                Problem::Unreached => write!(
                    f,
                    "no gradient reaches {name}: use it in the loss, freeze it, or call `partial_value_and_grad`"
                ),
                Problem::Untracked => {
                    write!(
                        f,
                        "{name} is not tracked: call `tracked` before the loss, and again after each update"
                    )
                }
                Problem::Missing => write!(f, "no array is named {name}"),
                Problem::Mismatched => {
                    write!(f, "{name} has no counterpart of the same dtype and shape")
                }
            },
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.call {
            Some(Caller { operation, location }) => {
                write!(f, "`{operation}` at {}:{}: {}", location.file(), location.line(), self.kind)
            }
            None => self.kind.fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Error {}
