//! A borrowed, strided array.

use crate::{Error, Result};
use keepdim_shape::{self as shape, AxisSet, IntoIntegers, Layout, Shape};

/// A slice read through a layout that is known to fit it.
#[derive(Debug)]
pub struct View<'a, T> {
    pub(crate) data: &'a [T],
    pub(crate) layout: Layout,
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<'a, T> View<'a, T> {
    /// All of `data`, in row-major order.
    pub fn new(data: &'a [T], shape: impl IntoIntegers) -> Result<Self> {
        let shape = Shape::new(shape)?;
        Error::check_length(shape.count(), data.len())?;
        Ok(Self { data, layout: Layout::contiguous(shape) })
    }

    /// The elements of `data` that `layout` picks.
    pub fn strided(data: &'a [T], layout: Layout) -> Result<Self> {
        check_fit(&layout, data.len())?;
        Ok(Self { data, layout })
    }

    /// As [`strided`](Self::strided), but with no elements if `layout` does not fit. It is for a
    /// caller that has checked, and takes much less code than a view inside a `Result`.
    #[doc(hidden)]
    pub fn strided_or_empty(data: &'a [T], layout: &Layout) -> Self {
        Self {
            data,
            layout: *if layout.buffer_len() <= data.len() { layout } else { &Layout::EMPTY },
        }
    }

    /// One value, with rank 0.
    pub fn scalar(value: &'a T) -> Self {
        Self { data: core::slice::from_ref(value), layout: Layout::SCALAR }
    }

    /// The same slice through another layout.
    ///
    /// ```
    /// # use keepdim_kernels::View;
    /// let transposed = View::new(&[1, 2, 3, 4, 5, 6], [2, 3])?.arrange(|x| x.permute([1, 0]))?;
    /// assert!(transposed.iter().eq(&[1, 4, 2, 5, 3, 6]));
    /// # Ok::<(), keepdim_kernels::Error>(())
    /// ```
    pub fn arrange(self, change: impl FnOnce(&Layout) -> shape::Result<Layout>) -> Result<Self> {
        Self::strided(self.data, change(&self.layout)?)
    }

    /// The whole borrowed slice.
    pub fn data(&self) -> &'a [T] {
        self.data
    }

    /// The layout.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The shape.
    pub fn shape(&self) -> &Shape {
        self.layout.shape()
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a T> {
        self.layout.offsets().map(|offset| &self.data[offset])
    }
}

impl<'a, T> From<&'a [T]> for View<'a, T> {
    /// All of `data`, with rank 1.
    fn from(data: &'a [T]) -> Self {
        // Only a slice of zero-sized values can be too long for a shape.
        let longest = data.len().min(isize::MAX as usize - 1);
        Self { data, layout: Layout::contiguous(Shape::new([longest]).unwrap_or_default()) }
    }
}

impl<'a, T, const N: usize> From<&'a [T; N]> for View<'a, T> {
    /// All of `data`, with rank 1.
    fn from(data: &'a [T; N]) -> Self {
        data.as_slice().into()
    }
}

pub(crate) fn check_fit(layout: &Layout, len: usize) -> Result {
    if layout.buffer_len() <= len {
        return Ok(());
    }
    Err(shape::Error::Buffer { shape: layout.shape().into(), len }.into())
}

/// For kernels that need the elements along the last axis to be adjacent.
pub(crate) fn require_dense_rows<T>(x: &View<'_, T>) -> Result {
    match x.layout.axes().next_back() {
        Some((2.., stride)) if stride != 1 && x.shape().count() > 0 => {
            Err(Error::argument("the last axis must be dense in memory"))
        }
        _ => Ok(()),
    }
}

/// Evenly spaced positions in a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    pub len: usize,
    pub stride: isize,
}

impl Line {
    /// Splits a layout that has elements into the starts of its rows, and its last axis.
    pub fn split_last(layout: &Layout) -> (Layout, Self) {
        let (len, stride) = layout.axes().next_back().unwrap_or((1, 0));
        let outer = layout.select(AxisSet::all(layout.shape().rank().saturating_sub(1)));
        (outer.unwrap_or(*layout), Self { len, stride })
    }

    /// The position `steps` along the line from `start`.
    #[inline(always)]
    pub fn at(self, start: usize, steps: usize) -> usize {
        step(start, steps, self.stride)
    }
}

/// The position `steps` strides from `start`. Layouts are checked, so this cannot really wrap.
#[inline(always)]
pub(crate) fn step(start: usize, steps: usize, stride: isize) -> usize {
    start.wrapping_add_signed(stride.wrapping_mul(steps as isize))
}
