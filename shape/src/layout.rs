//! Where the elements of a shape lie in a buffer.

use crate::{Axes, AxisSet, Error, Integer, IntoIntegers, MAX_RANK};
use crate::{Permutation, Result, Shape, Slice, Span};
use core::fmt;

/// A shape, with a signed stride for each axis and the offset of the first element, in elements.
///
/// Every element lies in `0..buffer_len()`, and a layout derived from another reaches only
/// elements that the other does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(crate) shape: Shape,
    /// 0 past the rank and on axes of size 1; all 0, like `offset`, if there is no element.
    pub(crate) strides: [isize; MAX_RANK],
    pub(crate) offset: usize,
}

impl Layout {
    /// The layout of a single element.
    pub const SCALAR: Self = Self { shape: Shape::SCALAR, strides: [0; MAX_RANK], offset: 0 };

    /// The layout of one axis of size 0.
    pub const EMPTY: Self = Self { shape: Shape::EMPTY, ..Self::SCALAR };

    /// Strides of 0, for the caller to fill in.
    #[inline(always)]
    fn stationary(shape: Shape, offset: usize) -> Self {
        Self { shape, strides: [0; MAX_RANK], offset }
    }

    /// The row-major layout from the start of a buffer.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn contiguous(shape: Shape) -> Self {
        let mut layout = Self::stationary(shape, 0);
        let mut stride = 1;
        for axis in (0..shape.rank()).rev() {
            layout.strides[axis] = stride;
            stride *= shape[axis] as isize;
        }
        layout.normalise();
        layout
    }

    /// Checks that every element lies in a buffer of `len` elements.
    pub fn new(
        shape: Shape,
        strides: impl IntoIntegers,
        offset: usize,
        len: usize,
    ) -> Result<Self> {
        let list = strides.into_integers();
        let strides = list.as_slice()?;
        if strides.len() != shape.rank() {
            return Err(Error::ListLength { list: (&list).into(), shape: (&shape).into() });
        }
        let mut layout = Self::stationary(shape, offset);
        layout.strides[..strides.len()].copy_from_slice(strides);
        layout.normalise();
        let (mut lowest, mut highest) = (layout.offset.saturate(), layout.offset.saturate());
        for (size, stride) in layout.axes() {
            let reach = stride.saturating_mul(size as isize - 1);
            lowest = lowest.saturating_add(reach.min(0));
            highest = highest.saturating_add(reach.max(0));
        }
        if shape.count() > 0 && (lowest < 0 || highest >= len.saturate()) {
            return Err(Error::Buffer { shape: (&shape).into(), len });
        }
        Ok(layout)
    }

    /// Zeroes what no element depends on, so that equal layouts compare equal and later
    /// arithmetic on strides stays within the buffer.
    pub(crate) fn normalise(&mut self) {
        let empty = self.shape.count() == 0;
        for axis in 0..self.shape.rank() {
            if empty || self.shape[axis] == 1 {
                self.strides[axis] = 0;
            }
        }
        if empty {
            self.offset = 0;
        }
    }

    /// The shape.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The stride of each axis. It is 0 on an axis of size 1.
    #[inline(always)]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.shape.rank()]
    }

    /// The size and stride of each axis.
    #[inline(always)]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
        (0..self.shape.rank()).map(|axis| (self.shape[axis], self.strides[axis]))
    }

    /// The position of the element whose indices are all 0.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The length of the shortest buffer that holds every element.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn buffer_len(&self) -> usize {
        if self.shape.count() == 0 {
            return 0;
        }
        let reach = |(size, stride): (usize, isize)| (size - 1) * stride.max(0).unsigned_abs();
        self.offset + self.axes().map(reach).sum::<usize>() + 1
    }

    /// Whether the elements follow one another in row-major order, from any offset.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn is_contiguous(&self) -> bool {
        let mut next = 1;
        for axis in (0..self.shape.rank()).rev() {
            let size = self.shape[axis];
            if size != 1 && self.strides[axis] != next {
                return self.shape.count() == 0;
            }
            next *= size as isize;
        }
        true
    }

    /// The position of the element that is `nth` in row-major order, if there are that many.
    pub fn nth_offset(&self, mut nth: usize) -> Option<usize> {
        let mut offset = self.offset;
        for axis in (0..self.shape.rank()).rev() {
            let size = self.shape[axis];
            offset =
                offset.wrapping_add_signed(nth.checked_rem(size)? as isize * self.strides[axis]);
            nth /= size;
        }
        (nth == 0).then_some(offset)
    }

    /// The position of each element, in row-major order.
    pub fn offsets(&self) -> Offsets<'_> {
        Offsets { layout: self, index: [0; MAX_RANK], next: self.offset, left: self.shape.count() }
    }

    /// Reorders the axes: new axis `k` is old axis `order[k]`.
    pub fn permute(&self, order: impl IntoIntegers) -> Result<Self> {
        self.permute_by(&Permutation::new(order, &self.shape)?)
    }

    /// As [`permute`](Self::permute), with an order that is already checked.
    pub fn permute_by(&self, order: &Permutation) -> Result<Self> {
        let mut permuted = Self { shape: order.apply(&self.shape)?, ..*self };
        for (stride, &old) in permuted.strides.iter_mut().zip(order.iter()) {
            *stride = self.strides[usize::from(old) % MAX_RANK];
        }
        Ok(permuted)
    }

    /// The last two axes swapped, or `None` below rank 2.
    pub fn transposed(&self) -> Option<Self> {
        let row = self.shape.rank().checked_sub(2)?;
        let mut swapped = Self { shape: self.shape.transposed(), ..*self };
        swapped.strides.swap(row, row + 1);
        Some(swapped)
    }

    /// Picks no more than the first position of `axis`, if there is such an axis.
    #[must_use]
    #[doc(hidden)]
    pub fn first(&self, axis: usize) -> Self {
        let mut first = *self;
        if let Some(size) = first.shape.sizes_mut().get_mut(axis) {
            (*size, first.strides[axis]) = (1.min(*size), 0);
        }
        first
    }

    /// Picks part of one axis.
    pub fn slice(&self, slice: impl Into<Slice>, axis: impl Integer) -> Result<Self> {
        let axis = self.shape.axis(axis)?;
        self.span(slice.into().resolve(self.shape[axis])?, axis)
    }

    /// Picks positions of one axis. Unlike a [`slice`](Self::slice), they must all exist.
    pub fn span(&self, span: Span, axis: usize) -> Result<Self> {
        let size = self.shape.size(axis)?;
        if let Some(index) = span.highest().filter(|&highest| highest >= size) {
            return Err(Error::Index {
                index: index.saturate() as i64,
                axis,
                shape: self.shape().into(),
            });
        }
        let mut part = *self;
        part.shape.sizes_mut()[axis] = span.len();
        part.offset = self.offset.wrapping_add_signed(span.start() as isize * self.strides[axis]);
        part.strides[axis] *= span.step();
        part.normalise();
        Ok(part)
    }

    /// Reverses `axes`.
    pub fn flip(&self, axes: impl Into<Axes>) -> Result<Self> {
        let mut axes = axes.into().resolve(&self.shape)?.iter();
        axes.try_fold(*self, |layout, axis| layout.slice(Slice::new(None, None, -1), axis))
    }

    /// Stretches to `shape` with strides of 0.
    pub fn broadcast_to(&self, shape: &Shape) -> Result<Self> {
        self.shape.require_broadcast_to(shape)?;
        let mut stretched = Self::stationary(*shape, self.offset);
        let added = shape.rank() - self.shape.rank();
        for axis in added..shape.rank() {
            stretched.strides[axis] = self.strides[axis - added];
        }
        stretched.normalise();
        Ok(stretched)
    }

    /// The same elements in the same order under another shape, or `None` if that needs a copy or
    /// the counts differ.
    pub fn reshape(&self, shape: &Shape) -> Option<Self> {
        if shape.count() != self.shape.count() {
            return None;
        }
        let mut reshaped = Self::stationary(*shape, self.offset);
        if shape.count() == 0 {
            return Some(reshaped);
        }
        // From the inside out, each new axis takes its size from a run of evenly spaced elements.
        let mut old = (0..self.shape.rank()).rev().filter(|&axis| self.shape[axis] != 1);
        let (mut run, mut stride) = (1, 0_isize);
        for axis in (0..shape.rank()).rev() {
            let size = shape[axis];
            while run % size != 0 {
                let outer = old.next()?;
                let (outer_size, outer_stride) = (self.shape[outer], self.strides[outer]);
                if run == 1 {
                    stride = outer_stride;
                } else if stride.checked_mul(run as isize) != Some(outer_stride) {
                    return None;
                }
                run *= outer_size;
            }
            reshaped.strides[axis] = stride;
            run /= size;
            stride = stride.wrapping_mul(size as isize);
        }
        reshaped.normalise();
        Some(reshaped)
    }

    /// The layout of just `axes`, at index 0 of the others. `None` if another axis is empty.
    pub fn select(&self, axes: AxisSet) -> Option<Self> {
        let mut selected = Self { offset: self.offset, ..Self::SCALAR };
        for (axis, (size, stride)) in self.axes().enumerate() {
            if axes.contains(axis) {
                selected.push(size, stride);
            } else if size == 0 {
                return None;
            }
        }
        Some(selected)
    }

    /// Appends an axis taken from a valid layout.
    pub(crate) fn push(&mut self, size: usize, stride: isize) {
        self.strides[self.shape.rank() % MAX_RANK] = stride;
        self.shape.push(size);
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Layout");
        fields.field("shape", &self.shape).field("strides", &self.strides());
        fields.field("offset", &self.offset).finish()
    }
}

/// The positions of a layout's elements, from [`Layout::offsets`].
#[derive(Clone, Debug)]
pub struct Offsets<'a> {
    layout: &'a Layout,
    index: [usize; MAX_RANK],
    next: usize,
    left: usize,
}

impl Iterator for Offsets<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.next;
        for (index, (size, stride)) in self.index.iter_mut().zip(self.layout.axes()).rev() {
            if *index + 1 < size {
                *index += 1;
                self.next = self.next.wrapping_add_signed(stride);
                break;
            }
            self.next = self.next.wrapping_add_signed(-stride * *index as isize);
            *index = 0;
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Offsets<'_> {}
