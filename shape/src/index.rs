//! NumPy's basic indexing over several axes.

use crate::integers::for_tuples;
use crate::shape::from_end;
use crate::{Error, Integer, Integers, MAX_RANK, Need, Result, Shape, Slice, Span};
use core::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// One item of a multi-axis index. Integers, ranges and [`Slice`]s convert to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Index {
    /// Picks one position, from the end if negative, and drops the axis.
    At(isize),
    /// Picks part of an axis.
    Slice(Slice),
    /// Inserts an axis of size 1.
    NewAxis,
    /// Stands for all the axes that the other items leave out.
    Ellipsis,
}

impl<I: Integer> From<I> for Index {
    fn from(position: I) -> Self {
        Self::At(position.saturate())
    }
}

macro_rules! slices {
    ($($(<$int:ident>)? for $range:ty),*) => {$(
        impl$(<$int: Integer>)? From<$range> for Index {
            fn from(range: $range) -> Self {
                Self::Slice(range.into())
            }
        }
    )*};
}
slices!(
    for Slice, for RangeFull, <I> for Range<I>, <I> for RangeFrom<I>, <I> for RangeTo<I>,
    <I> for RangeInclusive<I>, <I> for RangeToInclusive<I>
);

/// A multi-axis index: one item, a tuple such as `(0, .., 2..5)`, or a slice of [`Index`].
pub trait IntoIndices {
    /// The items, in order.
    fn into_indices(self) -> impl AsRef<[Index]>;
}

impl<T: Into<Index>> IntoIndices for T {
    fn into_indices(self) -> impl AsRef<[Index]> {
        [self.into()]
    }
}

impl IntoIndices for &[Index] {
    fn into_indices(self) -> impl AsRef<[Index]> {
        self
    }
}

macro_rules! tuple {
    ($($item:ident $field:tt),+) => {
        impl<$($item: Into<Index>),+> IntoIndices for ($($item,)+) {
            fn into_indices(self) -> impl AsRef<[Index]> {
                [$(self.$field.into()),+]
            }
        }
    };
}
for_tuples!(tuple);

/// The plan of a multi-axis index: slice each axis, then reshape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indexing {
    spans: heapless::Vec<Span, MAX_RANK>,
    output: Shape,
}

impl Indexing {
    /// Plans `shape[indices]`. Axes after the last item are taken whole.
    pub fn new(shape: &Shape, indices: impl IntoIndices) -> Result<Self> {
        Self::plan(shape, indices.into_indices().as_ref())
    }

    fn plan(shape: &Shape, items: &[Index]) -> Result<Self> {
        let named = items.iter().filter(|i| matches!(i, Index::At(_) | Index::Slice(_))).count();
        shape.require_rank(Need::AtLeast(named))?;
        let implied = match items.iter().filter(|&&item| item == Index::Ellipsis).count() {
            0 => Some(&Index::Ellipsis),
            1 => None,
            _ => return Err(Error::Argument("an index can hold only one ellipsis")),
        };
        let mut spans: heapless::Vec<_, MAX_RANK> = shape.iter().map(|&n| (0..n).into()).collect();
        let (mut output, mut axis) = (Shape::SCALAR, 0);
        let mut append = |sizes: &[usize]| {
            let longer: Integers = output.iter().chain(sizes).copied().collect();
            Shape::new(longer).map(|longer| output = longer)
        };
        for item in items.iter().chain(implied) {
            match *item {
                Index::At(index) => {
                    let outside =
                        || Error::Index { index: index as i64, axis, shape: shape.into() };
                    let position = from_end(index, shape[axis]).ok_or_else(outside)?;
                    spans[axis] = Span::from(position..position + 1);
                    axis += 1;
                }
                Index::Slice(slice) => {
                    spans[axis] = slice.resolve(shape[axis])?;
                    append(&[spans[axis].len()])?;
                    axis += 1;
                }
                Index::NewAxis => append(&[1])?,
                Index::Ellipsis => {
                    let whole = shape.rank() - named;
                    append(&shape[axis..axis + whole])?;
                    axis += whole;
                }
            }
        }
        Ok(Self { spans, output })
    }

    /// The positions picked on each axis of the input.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The shape of the result.
    pub fn output(&self) -> &Shape {
        &self.output
    }
}
