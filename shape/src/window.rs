//! Windows that slide along axes: the geometry of convolution and pooling.

use crate::{Error, Integer, Result, Shape};
use core::ops::Range;

/// The cells added around one axis. A number converts to that many on both sides, and a pair to
/// `(before, after)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// This many before the first element, and this many after the last.
    Explicit(usize, usize),
    /// Enough for `ceil(size / stride)` outputs, with the odd cell last, as in TensorFlow.
    Same,
}

impl From<usize> for Padding {
    fn from(cells: usize) -> Self {
        Self::Explicit(cells, cells)
    }
}

impl From<(usize, usize)> for Padding {
    fn from((before, after): (usize, usize)) -> Self {
        Self::Explicit(before, after)
    }
}

/// How a window moves along `N` axes. It starts with stride 1, no padding and no dilation.
///
/// ```
/// # use keepdim_shape::{Padding, Window};
/// let window = Window::new().with_stride([2, 1]).with_padding([Padding::Same; 2]);
/// assert_eq!(window.slides([7, 7], [3, 3])?.map(|slide| slide.outputs()), [4, 7]);
/// # Ok::<(), keepdim_shape::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Window<const N: usize> {
    stride: [usize; N],
    dilation: [usize; N],
    padding: [Padding; N],
    rounds_up: bool,
}

impl<const N: usize> Default for Window<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Window<N> {
    /// Stride 1, no padding and no dilation.
    pub const fn new() -> Self {
        Self {
            stride: [1; N],
            dilation: [1; N],
            padding: [Padding::Explicit(0, 0); N],
            rounds_up: false,
        }
    }

    /// Sets the distance from one window to the next.
    pub const fn with_stride(self, stride: [usize; N]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the distance between the taps of one window.
    pub const fn with_dilation(self, dilation: [usize; N]) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the padding of each axis.
    pub fn with_padding(self, padding: [impl Into<Padding>; N]) -> Self {
        Self { padding: padding.map(Into::into), ..self }
    }

    /// Rounds output sizes up, as PyTorch's `ceil_mode` does: a last window may reach past the padding, if it starts
    /// before the input ends.
    pub const fn with_ceil_mode(self) -> Self {
        Self { rounds_up: true, ..self }
    }

    /// Places a window of `taps` on axes of `sizes`. Output sizes round down, unless they are set to round up.
    pub fn slides(&self, sizes: [usize; N], taps: [usize; N]) -> Result<[Slide; N]> {
        let mut slides = [Slide::UNIT; N];
        for (axis, slide) in slides.iter_mut().enumerate() {
            *slide = self.slide(axis, sizes[axis], taps[axis])?;
        }
        Ok(slides)
    }

    /// The slides that have `outputs` as their outputs, for a transposed convolution. Several
    /// input sizes give the same outputs: `extra`, below the stride or the dilation, picks one.
    pub fn transposed_slides(
        &self,
        outputs: [usize; N],
        taps: [usize; N],
        extra: [usize; N],
    ) -> Result<[Slide; N]> {
        let mut slides = [Slide::UNIT; N];
        for (axis, slide) in slides.iter_mut().enumerate() {
            let (stride, reach) = (self.stride[axis], self.reach(axis, taps[axis])?);
            if extra[axis] >= stride.max(self.dilation[axis]) {
                return Err(Error::Argument("output padding must be below the stride or dilation"));
            }
            let steps = outputs[axis].checked_sub(1).ok_or(TOO_SMALL)?;
            let size = match self.padding[axis] {
                Padding::Same if extra[axis] > 0 => {
                    return Err(Error::Argument("SAME padding leaves no room for output padding"));
                }
                Padding::Same => outputs[axis].saturating_mul(stride),
                Padding::Explicit(before, after) => {
                    let padded = sum([steps.saturating_mul(stride), reach, extra[axis]])?;
                    padded.checked_sub(before.saturating_add(after)).ok_or(TOO_SMALL)?
                }
            };
            *slide = Slide { outputs: outputs[axis], ..self.slide(axis, size, taps[axis])? };
        }
        Ok(slides)
    }

    /// The number of cells from a window's first tap to its last.
    fn reach(&self, axis: usize, taps: usize) -> Result<usize> {
        if taps == 0 || self.stride[axis] == 0 || self.dilation[axis] == 0 {
            return Err(Error::Argument("a window's size, stride and dilation must be at least 1"));
        }
        sum([(taps - 1).saturating_mul(self.dilation[axis]), 1])
    }

    fn slide(&self, axis: usize, size: usize, taps: usize) -> Result<Slide> {
        let (stride, reach) = (self.stride[axis], self.reach(axis, taps)?);
        let (before, after) = match self.padding[axis] {
            Padding::Explicit(before, after) => (before, after),
            Padding::Same => {
                let last_start = size.saturating_sub(1) / stride * stride;
                let cells = sum([last_start, reach])?.saturating_sub(size);
                (cells / 2, cells - cells / 2)
            }
        };
        let mut padded = sum([before, size, after])?;
        if self.rounds_up {
            let last_start = padded.saturating_sub(reach).div_ceil(stride).saturating_mul(stride);
            if last_start < before + size && reach < padded.saturating_add(stride) {
                padded = sum([last_start, reach])?;
            }
        }
        let Some(room) = padded.checked_sub(reach) else {
            return Err(Error::Window { reach, padded });
        };
        // A stride or dilation that is never stepped by may be as large as the caller likes.
        let (stride, dilation) = (stride.min(padded), self.dilation[axis].min(padded));
        Ok(Slide { size, taps, stride, dilation, before, outputs: room / stride + 1 })
    }
}

const TOO_SMALL: Error = Error::Argument("the window leaves no output");

fn sum<const N: usize>(sizes: [usize; N]) -> Result<usize> {
    let total = sizes.into_iter().fold(0, usize::saturating_add);
    if total.saturate() < isize::MAX {
        Ok(total)
    } else {
        Err(Error::Argument("a window's size overflows"))
    }
}

/// Where a 2-D window's taps fall, apart from any size. With the shapes of the arrays it gives a
/// plan again, so it is all that a record of the operation needs to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spacing {
    stride: [usize; 2],
    dilation: [usize; 2],
    before: [usize; 2],
}

impl Spacing {
    /// For each of two axes, the stride, the dilation, and the padding before the first cell.
    pub const fn new(stride: [usize; 2], dilation: [usize; 2], before: [usize; 2]) -> Self {
        Self { stride, dilation, before }
    }

    /// From one window to the next, on each axis.
    pub const fn stride(&self) -> [usize; 2] {
        self.stride
    }

    /// From one tap to the next.
    pub const fn dilation(&self) -> [usize; 2] {
        self.dilation
    }

    /// The padding before the first cell.
    pub const fn before(&self) -> [usize; 2] {
        self.before
    }

    /// The spacing of these slides.
    pub fn of(slides: &[Slide; 2]) -> Self {
        let each = |get: fn(&Slide) -> usize| slides.each_ref().map(get);
        Self {
            stride: each(Slide::stride),
            dilation: each(Slide::dilation),
            before: each(Slide::before),
        }
    }

    /// The slides of a window of `taps` between the last two axes of `input` and of `output`.
    pub fn slides(&self, input: &Shape, taps: [usize; 2], output: &Shape) -> Result<[Slide; 2]> {
        let slide = |axis: usize| {
            let (size, outputs) = (input.size(axis as isize - 2)?, output.size(axis as isize - 2)?);
            let (stride, dilation, before) =
                (self.stride[axis], self.dilation[axis], self.before[axis]);
            if outputs == 0 {
                return Err(TOO_SMALL);
            } else if stride == 0 || dilation == 0 || taps[axis] == 0 {
                return Err(Error::Argument(
                    "a window's size, stride and dilation must be above 0",
                ));
            }
            let ends =
                [(outputs - 1).saturating_mul(stride), (taps[axis] - 1).saturating_mul(dilation)];
            sum(ends).and(sum([before, size])).map(|_| Slide {
                size,
                taps: taps[axis],
                stride,
                dilation,
                before,
                outputs,
            })
        };
        Ok([slide(0)?, slide(1)?])
    }
}

/// A window placed on one axis: tap `t` of output `o` reads `o * stride + t * dilation - before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slide {
    size: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    outputs: usize,
}

impl Slide {
    /// One tap on an axis of size 1, which makes a 2-D window out of a 1-D one.
    pub const UNIT: Self = Self { size: 1, taps: 1, stride: 1, dilation: 1, before: 0, outputs: 1 };

    /// The size of the input axis, without padding.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The number of cells that one window reads.
    pub fn taps(&self) -> usize {
        self.taps
    }

    /// The distance from one window to the next.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The distance between the taps of one window.
    pub fn dilation(&self) -> usize {
        self.dilation
    }

    /// The padding before the first element.
    pub fn before(&self) -> usize {
        self.before
    }

    /// The size of the output axis.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// The element that `tap` of `output` reads, or `None` in the padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let cell = output.checked_mul(self.stride)?.checked_add(tap.checked_mul(self.dilation)?)?;
        cell.checked_sub(self.before).filter(|&position| position < self.size)
    }

    /// The outputs whose `tap` reads an element and not padding.
    pub fn outputs_reading(&self, tap: usize) -> Range<usize> {
        self.inside(tap.saturating_mul(self.dilation), self.stride, self.outputs)
    }

    /// The taps that read an element for some output. A window may be far longer than its axis, so
    /// this leaps over the others.
    pub fn useful_taps(&self) -> impl Iterator<Item = usize> + Clone {
        let from = |mut tap: usize| loop {
            let outputs = (tap < self.taps).then(|| self.outputs_reading(tap))?;
            if !outputs.is_empty() {
                return Some(tap);
            }
            // The next output to reach the elements is the last that still falls short of them.
            tap = self.taps_reading(outputs.start.checked_sub(1)?).start.max(tap + 1);
        };
        core::iter::successors(from(0), move |&tap| from(tap + 1))
    }

    /// The taps of `output` that read an element and not padding.
    pub fn taps_reading(&self, output: usize) -> Range<usize> {
        self.inside(output.saturating_mul(self.stride), self.dilation, self.taps)
    }

    /// Those `k` below `count` for which cell `first + k * step` is not padding.
    fn inside(&self, first: usize, step: usize, count: usize) -> Range<usize> {
        let reaching = |cell: usize| cell.saturating_sub(first).div_ceil(step).min(count);
        reaching(self.before)..reaching(self.before + self.size)
    }
}
