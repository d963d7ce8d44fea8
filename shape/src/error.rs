//! What can be wrong with a shape, an axis or a layout.

use crate::{Compact, MAX_RANK};
use core::fmt;

/// The result of a check on shapes.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// A condition on a size or a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need {
    /// This number and no other.
    Exactly(usize),
    /// This number or a greater one.
    AtLeast(usize),
    /// A multiple of this number. Nothing is a multiple of 0.
    MultipleOf(usize),
}

impl Need {
    pub(crate) fn is_met_by(self, value: usize) -> bool {
        match self {
            Self::Exactly(n) => value == n,
            Self::AtLeast(n) => value >= n,
            Self::MultipleOf(n) => value.checked_rem(n) == Some(0),
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(n) => write!(f, "{n}"),
            Self::AtLeast(n) => write!(f, "at least {n}"),
            Self::MultipleOf(n) => write!(f, "a multiple of {n}"),
        }
    }
}

/// Why shapes, axes or a layout were refused. Axes appear as the caller gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's sentence names its fields")]
pub enum Error {
    /// `rank` is above [`MAX_RANK`].
    TooManyAxes { rank: usize },
    /// One of `sizes` is negative, or their product overflows.
    Sizes { sizes: Compact },
    /// `shape` has no such `axis`.
    Axis { axis: isize, shape: Compact },
    /// `axis` of `shape` was named twice.
    RepeatedAxis { axis: isize, shape: Compact },
    /// `list` does not have one entry for each axis of `shape`.
    ListLength { list: Compact, shape: Compact },
    /// The rank of `shape` does not meet `need`.
    Rank { shape: Compact, need: Need },
    /// `left` and `right` must have the same rank.
    Ranks { left: Compact, right: Compact },
    /// The size of `axis` in `shape` does not meet `need`.
    Size { shape: Compact, axis: isize, need: Need },
    /// `left_axis` of `left` and `right_axis` of `right` must have the same size.
    Mismatch { left: Compact, left_axis: isize, right: Compact, right_axis: isize },
    /// `left` and `right` have different sizes, neither 1, on `axis`, counted from the end.
    Broadcast { left: Compact, right: Compact, axis: isize },
    /// `from` cannot be stretched to `to`.
    BroadcastTo { from: Compact, to: Compact },
    /// `to` does not give one shape with as many elements as `from`.
    Reshape { from: Compact, to: Compact },
    /// `index` is outside `axis` of `shape`.
    Index { index: i64, axis: usize, shape: Compact },
    /// A layout of `shape` does not fit a buffer of `len` elements.
    Buffer { shape: Compact, len: usize },
    /// A window spans `reach` cells of an axis that has only `padded`, padding included.
    Window { reach: usize, padded: usize },
    /// An einsum `label` has this `problem`.
    Label { label: char, problem: &'static str },
    /// An argument is wrong whatever the shapes, for the reason given.
    Argument(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooManyAxes { rank } => write!(f, "{rank} axes are over the limit of {MAX_RANK}"),
            Self::Sizes { sizes } if sizes.iter().any(|size| size < 0) => {
                write!(f, "{sizes} has a negative size")
            }
            Self::Sizes { sizes } => write!(f, "{sizes} has too many elements to address"),
            Self::Axis { axis, shape } => write!(f, "axis {axis} is out of range for {shape}"),
            Self::RepeatedAxis { axis, shape } => write!(f, "axis {axis} of {shape} is repeated"),
            Self::ListLength { list, shape } => {
                write!(f, "{list} needs one entry for each axis of {shape}")
            }
            Self::Rank { shape, need } => write!(f, "the rank of {shape} must be {need}"),
            Self::Ranks { left, right } => write!(f, "{left} and {right} must have the same rank"),
            Self::Size { shape, axis, need } => {
                write!(f, "the size of axis {axis} of {shape} must be {need}")
            }
            Self::Mismatch { left, left_axis, right, right_axis } => write!(
                f,
                "axis {left_axis} of {left} and axis {right_axis} of {right} must have the same size"
            ),
            Self::Broadcast { left, right, axis } => {
                write!(f, "{left} and {right} do not broadcast: they differ on axis {axis}")?;
                if looks_reduced(left, right) || looks_reduced(right, left) {
                    f.write_str("; if an axis was reduced away, keep it, as in `mean(keep(-1))`")?;
                }
                Ok(())
            }
            Self::BroadcastTo { from, to } => write!(f, "{from} does not broadcast to {to}"),
            Self::Reshape { from, to } => {
                let count = from.iter().fold(1, isize::saturating_mul);
                write!(f, "cannot reshape {from}, of {count} elements, to {to}")
            }
            Self::Index { index, axis, shape } => {
                write!(f, "index {index} is out of range for axis {axis} of {shape}")
            }
            Self::Buffer { shape, len } => {
                write!(f, "the layout of {shape} does not fit a buffer of {len} elements")
            }
            Self::Window { reach, padded } => {
                write!(f, "a window spanning {reach} does not fit an axis of {padded} with padding")
            }
            Self::Label { label, problem } => write!(f, "label {label:?} {problem}"),
            Self::Argument(reason) => f.write_str(reason),
        }
    }
}

/// Whether `small` is `large` with some axes dropped.
fn looks_reduced(small: &Compact, large: &Compact) -> bool {
    let mut rest = large.iter();
    small.iter().count() < large.iter().count()
        && small.iter().all(|size| rest.any(|other| other == size))
}

impl core::error::Error for Error {}
