//! How a case ends.

use core::fmt::{self, Write};
use keepdim_autodiff::{Error, ErrorKind, shape};

/// Why a case failed. A long one is cut short.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(heapless::String<{ if cfg!(target_os = "none") { 200 } else { 400 } }>);

impl Message {
    /// Formats a message: `Message::new(format_args!(...))`.
    pub fn new(text: fmt::Arguments<'_>) -> Self {
        let mut message = Self::default();
        let _ = message.0.write_fmt(text);
        message
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "there is no allocator to box the message")]
#[non_exhaustive]
pub enum Outcome {
    /// Every expected array matched, or the expected error came.
    Passed,
    /// Something differed.
    Failed(Message),
    /// It needs this, which the back end says that it does not support.
    Unsupported(&'static str),
    /// It does not fit a board, for the reason given. A host skips nothing.
    Skipped(&'static str),
}

/// Counts outcomes. It prints as `N passed, N failed, N skipped`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The number that passed.
    pub passed: usize,
    /// The number that failed.
    pub failed: usize,
    /// The number that were skipped.
    pub skipped: usize,
}

impl Tally {
    /// Adds one outcome. An unsupported case counts as failed.
    pub fn count(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Passed => &mut self.passed,
            Outcome::Failed(_) | Outcome::Unsupported(_) => &mut self.failed,
            Outcome::Skipped(_) => &mut self.skipped,
        } += 1;
    }

    /// Whether none failed and at least one passed.
    pub fn is_success(&self) -> bool {
        self.failed == 0 && self.passed > 0
    }
}

impl core::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

/// Whether `error` says what cannot be done, and nothing of the arguments.
pub(crate) fn is_limit(error: &ErrorKind) -> bool {
    use ErrorKind::{Exhausted, OutOfMemory, Unsupported};
    matches!(error, OutOfMemory { .. } | Exhausted { .. } | Unsupported { .. })
}

pub(crate) type Checked<T = ()> = Result<T, Stop>;

/// Why a case stopped early. It is small, since it passes through every frame of a small stack.
pub(crate) enum Stop {
    /// The case lacks something, named by the first bytes here.
    Malformed(heapless::String<24, u8>),
    /// The case does not fit a board. On a host that is a failure.
    Unfit(&'static str),
    Unsupported(&'static str),
    Error(Error),
    /// The message has been written.
    Reported,
}

impl Stop {
    pub const TOO_WIDE: Self = Self::Unfit("it needs a size of more than 32 bits");

    pub fn malformed(what: &str) -> Self {
        Self::Malformed(what.try_into().unwrap_or_default())
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Exhausted { .. } if crate::case::IS_BOARD => {
                Self::Unfit("it needs more memory than the board has")
            }
            ErrorKind::Shape(shape::Error::Sizes { .. }) if usize::BITS < 64 => Self::TOO_WIDE,
            ErrorKind::Unsupported { what } => Self::Unsupported(what),
            _ => Self::Error(error),
        }
    }
}
