//! [`Shape`], and the ways to get one shape from another.

use crate::integers::write_list;
use crate::{AxisSet, Error, Integer, Integers, IntoIntegers, MAX_RANK, Need, Result};
use core::hash::{Hash, Hasher};
use core::{fmt, ops::Deref};

/// The sizes of 0 to [`MAX_RANK`] axes. It dereferences to a slice of them.
///
/// The product of the sizes other than 0 is below `isize::MAX`, so no product of some of them,
/// and no stride, can overflow.
#[derive(Clone, Copy, Default, Eq)]
pub struct Shape {
    rank: Rank,
    sizes: [usize; MAX_RANK],
}

/// 0 to [`MAX_RANK`]. The compiler knows the range of an enum, so indexing below a rank needs no
/// check, and an `Option` of a shape or a layout needs no tag.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(usize)]
enum Rank {
    #[default]
    Zero,
    One,
    Two,
    Three,
    Four,
    Five,
    Six,
    Seven,
    Eight,
}

impl Rank {
    fn next(self) -> Option<Self> {
        Some(match self {
            Self::Zero => Self::One,
            Self::One => Self::Two,
            Self::Two => Self::Three,
            Self::Three => Self::Four,
            Self::Four => Self::Five,
            Self::Five => Self::Six,
            Self::Six => Self::Seven,
            Self::Seven => Self::Eight,
            Self::Eight => return None,
        })
    }
}

impl Shape {
    /// The shape with no axes, which holds one element.
    pub const SCALAR: Self = Self { rank: Rank::Zero, sizes: [0; MAX_RANK] };

    pub(crate) const EMPTY: Self = Self { rank: Rank::One, ..Self::SCALAR };

    /// Checks `sizes`.
    ///
    /// ```
    /// # use keepdim_shape::Shape;
    /// assert_eq!(Shape::new([2, 3])?.count(), 6);
    /// assert!(Shape::new([usize::MAX, 2]).is_err());
    /// # Ok::<(), keepdim_shape::Error>(())
    /// ```
    pub fn new(sizes: impl IntoIntegers) -> Result<Self> {
        Self::from_integers(&sizes.into_integers())
    }

    fn from_integers(given: &Integers) -> Result<Self> {
        let mut shape = Self::SCALAR;
        // A negative size becomes one that is too large.
        given.as_slice()?.iter().for_each(|&size| shape.push(size as usize));
        if shape.is_addressable() { Ok(shape) } else { Err(Error::Sizes { sizes: given.into() }) }
    }

    fn is_addressable(&self) -> bool {
        let product = self.iter().fold(1, |product, &size| size.max(1).saturating_mul(product));
        product < isize::MAX as usize
    }

    /// A copy of a shape whose sizes have been changed, if their product still fits.
    pub(crate) fn checked(&self) -> Result<Self> {
        if self.is_addressable() { Ok(*self) } else { Err(Error::Sizes { sizes: self.into() }) }
    }

    /// Appends a size. The caller knows that there is room and that the product still fits.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn push(&mut self, size: usize) {
        if let Some(next) = self.rank.next() {
            self.sizes[self.rank()] = size;
            self.rank = next;
        }
    }

    /// The sizes, for a caller that knows that their product will still fit.
    pub(crate) fn sizes_mut(&mut self) -> &mut [usize] {
        &mut self.sizes[..self.rank as usize]
    }

    /// The size of each axis.
    #[inline(always)]
    pub fn sizes(&self) -> &[usize] {
        &self.sizes[..self.rank()]
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank as usize
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.iter().product()
    }

    /// Whether it has no element. A scalar has one, though its list of sizes is empty.
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// The position of `axis`, which counts from the end if negative.
    pub fn axis(&self, axis: impl Integer) -> Result<usize> {
        self.axis_among(axis.saturate(), self.rank())
    }

    /// As [`axis`](Self::axis), for an axis that is about to be inserted: −1 is after the last.
    pub fn new_axis(&self, axis: impl Integer) -> Result<usize> {
        self.axis_among(axis.saturate(), self.rank() + 1)
    }

    fn axis_among(&self, axis: isize, rank: usize) -> Result<usize> {
        from_end(axis, rank).ok_or_else(|| self.no_axis(axis))
    }

    #[inline(always)]
    pub(crate) fn no_axis(&self, axis: isize) -> Error {
        Error::Axis { axis, shape: self.into() }
    }

    /// The size of `axis`.
    pub fn size(&self, axis: impl Integer) -> Result<usize> {
        Ok(self[self.axis(axis)?])
    }

    /// The position of `axis`, if its size meets `need`.
    pub fn require_size(&self, axis: impl Integer, need: Need) -> Result<usize> {
        let position = self.axis(axis)?;
        if need.is_met_by(self[position]) {
            return Ok(position);
        }
        Err(Error::Size { shape: self.into(), axis: axis.saturate(), need })
    }

    /// Checks that the rank meets `need`.
    pub fn require_rank(&self, need: Need) -> Result<()> {
        if need.is_met_by(self.rank()) {
            Ok(())
        } else {
            Err(Error::Rank { shape: self.into(), need })
        }
    }

    /// Checks that `axis` has the same size as `other_axis` of `other`.
    pub fn require_match(
        &self,
        axis: impl Integer,
        other: &Self,
        other_axis: impl Integer,
    ) -> Result<()> {
        self.match_sizes(axis.saturate(), other, other_axis.saturate())
    }

    fn match_sizes(&self, left_axis: isize, other: &Self, right_axis: isize) -> Result<()> {
        let size = |shape: &Self, axis| Some(shape[from_end(axis, shape.rank())?]);
        Err(match (size(self, left_axis), size(other, right_axis)) {
            (None, _) => self.no_axis(left_axis),
            (_, None) => other.no_axis(right_axis),
            (left, right) if left == right => return Ok(()),
            _ => self.mismatch(left_axis, other, right_axis),
        })
    }

    #[cold]
    pub(crate) fn mismatch(&self, left_axis: isize, other: &Self, right_axis: isize) -> Error {
        Error::Mismatch { left: self.into(), left_axis, right: other.into(), right_axis }
    }

    /// This shape with another size on `axis`.
    pub fn with_size(&self, axis: impl Integer, size: usize) -> Result<Self> {
        self.resized(axis.saturate(), size)
    }

    fn resized(&self, axis: isize, size: usize) -> Result<Self> {
        let Some(position) = from_end(axis, self.rank()) else { return Err(self.no_axis(axis)) };
        let mut resized = *self;
        resized.sizes[position] = size;
        resized.checked()
    }

    /// This shape with `sizes` in place of the axes in `axes`.
    pub fn splice(&self, axes: core::ops::Range<usize>, sizes: &[usize]) -> Result<Self> {
        match (self.get(..axes.start), self.get(axes.end..)) {
            (Some(before), Some(after)) if axes.start <= axes.end => {
                Self::from_integers(&before.iter().chain(sizes).chain(after).copied().collect())
            }
            _ => Err(self.no_axis(axes.start.max(axes.end).saturate())),
        }
    }

    /// This shape with a new axis of size 1.
    pub fn unsqueeze(&self, axis: impl Integer) -> Result<Self> {
        let axis = self.new_axis(axis)?;
        self.splice(axis..axis, &[1])
    }

    /// This shape without `axis`, which must have size 1.
    pub fn squeeze(&self, axis: impl Integer) -> Result<Self> {
        let axis = self.require_size(axis, Need::Exactly(1))?;
        Ok(self.select(!AxisSet::single(axis)))
    }

    /// This shape with the axes from `first` to `last`, both included, as one. Rank 0 gives `[1]`.
    pub fn flatten(&self, first: impl Integer, last: impl Integer) -> Result<Self> {
        let shape = self.with_rank_at_least(1);
        let (first, last) = (shape.axis(first)?, shape.axis(last)?);
        match shape.get(first..=last) {
            Some(sizes @ [_, ..]) => shape.splice(first..last + 1, &[sizes.iter().product()]),
            _ => Err(Error::Argument("the first axis to flatten comes after the last")),
        }
    }

    /// This shape with its last two axes swapped, if it has two.
    #[must_use]
    pub fn transposed(&self) -> Self {
        let mut swapped = *self;
        if let [.., rows, columns] = swapped.sizes_mut() {
            core::mem::swap(rows, columns);
        }
        swapped
    }

    /// The shape of just these axes.
    pub fn select(&self, axes: AxisSet) -> Self {
        let mut selected = Self::SCALAR;
        for (axis, &size) in self.iter().enumerate() {
            if axes.contains(axis) {
                selected.push(size);
            }
        }
        selected
    }

    /// This shape with leading axes of size 1 up to `rank`, or to [`MAX_RANK`] if that is less.
    pub fn with_rank_at_least(&self, rank: usize) -> Self {
        let mut padded = Self::SCALAR;
        for back in (1..rank.clamp(self.rank(), MAX_RANK) + 1).rev() {
            padded.push(self.get(self.rank().wrapping_sub(back)).copied().unwrap_or(1));
        }
        padded
    }

    /// A shape with as many elements as this one. One of `sizes` may be −1, which is inferred.
    pub fn reshape(&self, sizes: impl IntoIntegers) -> Result<Self> {
        self.reshape_to(&sizes.into_integers())
    }

    fn reshape_to(&self, to: &Integers) -> Result<Self> {
        let sizes = to.as_slice()?;
        let unknown = sizes.iter().position(|&size| size == -1);
        let known = |(axis, &size)| if Some(axis) == unknown { 1 } else { size };
        if let Ok(mut shape) = Self::from_integers(&sizes.iter().enumerate().map(known).collect()) {
            let inferred = self.count().checked_div(shape.count());
            if let (Some(axis), Some(size)) = (unknown, inferred) {
                shape.sizes[axis] = size;
            }
            if shape.count() == self.count() && (unknown.is_none() || inferred.is_some()) {
                return Ok(shape);
            }
        }
        Err(Error::Reshape { from: self.into(), to: to.into() })
    }

    /// The shape of this one followed by `other` along `axis`. All other sizes must agree.
    pub fn concat(&self, other: &Self, axis: impl Integer) -> Result<Self> {
        let axis = self.require_match_except(other, axis)?;
        self.with_size(axis, self[axis] + other[axis])
    }

    /// The position of `axis`, if `other` has this rank, and these sizes on every other axis.
    pub fn require_match_except(&self, other: &Self, axis: impl Integer) -> Result<usize> {
        let axis = axis.saturate();
        let Some(axis) = from_end(axis, self.rank()) else { return Err(self.no_axis(axis)) };
        if other.rank != self.rank {
            return Err(Error::Ranks { left: self.into(), right: other.into() });
        }
        match (0..self.rank()).find(|&k| k != axis && self[k] != other[k]) {
            Some(k) => Err(self.mismatch(k as isize, other, k as isize)),
            None => Ok(axis),
        }
    }
}

/// `index` as a position below `len`, counting from the end if it is negative.
pub(crate) fn from_end(index: isize, len: usize) -> Option<usize> {
    let position = if index < 0 { len.wrapping_add_signed(index) } else { index.unsigned_abs() };
    (position < len).then_some(position)
}

impl Deref for Shape {
    type Target = [usize];

    #[inline(always)]
    fn deref(&self) -> &[usize] {
        self.sizes()
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

/// A loop, which for so few sizes is quicker than a call of `memcmp`, and smaller.
impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank && (0..self.rank()).all(|axis| self[axis] == other[axis])
    }
}

impl Hash for Shape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sizes().hash(state);
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, sizes: &[usize; N]) -> bool {
        self.sizes() == sizes
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_list(f, self.iter())
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
