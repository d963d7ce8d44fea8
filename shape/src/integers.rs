//! Integers as callers write them, before anything has checked them.

use crate::{Error, MAX_RANK, Result, Shape};
use core::{fmt, ops::Deref};

mod sealed {
    pub trait Sealed {}
}

/// An integer type that can give an axis, an index or a size.
pub trait Integer: Copy + sealed::Sealed {
    /// The nearest `isize`. No axis or size reaches either limit, so a value that saturates is
    /// still refused later.
    fn saturate(self) -> isize;
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl sealed::Sealed for $int {}
        impl Integer for $int {
            #[inline]
            fn saturate(self) -> isize {
                isize::try_from(self).unwrap_or(if self > 0 { isize::MAX } else { isize::MIN })
            }
        }
    )*};
}
integers!(i32, i64, isize, u32, u64, usize);

/// An unchecked list with one integer for each axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Integers {
    /// May pass `MAX_RANK`, which is reported when the list is used.
    len: usize,
    values: [isize; MAX_RANK],
}

impl Integers {
    pub(crate) const EMPTY: Self = Self { len: 0, values: [0; MAX_RANK] };

    /// The integers, or an error if there are more than [`MAX_RANK`].
    pub fn as_slice(&self) -> Result<&[isize]> {
        self.values.get(..self.len).ok_or(Error::TooManyAxes { rank: self.len })
    }
}

impl<I: Integer> FromIterator<I> for Integers {
    fn from_iter<T: IntoIterator<Item = I>>(items: T) -> Self {
        let mut list = Self::EMPTY;
        for item in items {
            if let Some(slot) = list.values.get_mut(list.len) {
                *slot = item.saturate();
            }
            list.len += 1;
        }
        list
    }
}

impl fmt::Debug for Integers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_list(f, self.values.iter().take(self.len))
    }
}

/// Writes `[1, 2]` on one line, whatever the formatter's flags.
pub(crate) fn write_list(
    f: &mut fmt::Formatter<'_>,
    items: impl Iterator<Item = impl fmt::Display>,
) -> fmt::Result {
    f.write_str("[")?;
    for (position, item) in items.enumerate() {
        write!(f, "{}{item}", if position == 0 { "" } else { ", " })?;
    }
    f.write_str("]")
}

/// A way to write sizes or axes: `[2, 3]`, a slice, a `&Vec`, a [`Shape`], `()` for none, or a tuple such
/// as `(rows, -1)`, which may mix integer types.
pub trait IntoIntegers {
    /// The integers, in order.
    fn into_integers(self) -> Integers;
}

impl IntoIntegers for Integers {
    fn into_integers(self) -> Integers {
        self
    }
}

impl IntoIntegers for () {
    fn into_integers(self) -> Integers {
        Integers::EMPTY
    }
}

impl<I: Integer> IntoIntegers for &[I] {
    fn into_integers(self) -> Integers {
        self.iter().copied().collect()
    }
}

impl<I: Integer, const N: usize> IntoIntegers for [I; N] {
    fn into_integers(self) -> Integers {
        self.as_slice().into_integers()
    }
}

impl<I: Integer, T: Deref<Target = [I]>> IntoIntegers for &T {
    fn into_integers(self) -> Integers {
        (&**self).into_integers()
    }
}

impl IntoIntegers for Shape {
    fn into_integers(self) -> Integers {
        self.sizes().into_integers()
    }
}

/// Calls `$each` with the type parameters and fields of each tuple of 1 to 8 items.
macro_rules! for_tuples {
    ($each:ident) => {
        $each!(A 0);
        $each!(A 0, B 1);
        $each!(A 0, B 1, C 2);
        $each!(A 0, B 1, C 2, D 3);
        $each!(A 0, B 1, C 2, D 3, E 4);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
    };
}
pub(crate) use for_tuples;

macro_rules! tuple {
    ($($int:ident $field:tt),+) => {
        impl<$($int: Integer),+> IntoIntegers for ($($int,)+) {
            fn into_integers(self) -> Integers {
                [$(self.$field.saturate()),+].into_integers()
            }
        }
    };
}
for_tuples!(tuple);
