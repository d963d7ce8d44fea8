//! Where the windows of a convolution or a pool fall on a batch of images.

use crate::planned::strips::positions;
use crate::{Error, Result};
use core::ops::Range;
use keepdim_shape::{Slide, Window};

/// A 2-D window placed on images of `[batch, height, width, channels]`.
///
/// Along each axis, tap `t` of output `o` reads `o * stride + t * dilation - before`, and whatever
/// lies outside the image is padding.
///
/// ```
/// # use keepdim_kernels::{int8::Geometry, shape::{Padding, Window}};
/// const PLACED: Geometry =
///     Geometry::new([1, 7, 8, 3], [3, 3], [4, 4]).with_stride([2, 2]).with_before([1, 0]);
/// let window = Window::new().with_stride([2, 2]).with_padding([Padding::Same; 2]);
/// assert_eq!(Geometry::prepare([1, 7, 8, 3], [3, 3], &window)?, PLACED);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Geometry {
    pub(super) batch: usize,
    pub(super) channels: usize,
    pub(super) down: Axis,
    pub(super) across: Axis,
}

/// Gives `Geometry` a getter and a setter for a pair of fields of its axes.
macro_rules! spacing {
    ($($field:ident, $setter:ident: $meaning:literal;)*) => {$(
        #[doc = concat!("The ", $meaning, ", down and across.")]
        pub const fn $field(&self) -> [usize; 2] {
            [self.down.$field, self.across.$field]
        }

        #[doc = concat!("Sets the ", $meaning, ".")]
        pub const fn $setter(mut self, $field: [usize; 2]) -> Self {
            [self.down.$field, self.across.$field] = $field;
            self
        }
    )*};
}

impl Geometry {
    /// A window of `taps` that takes `outputs` places down and across, with stride 1, no dilation,
    /// and no padding before the image.
    pub const fn new(input: [usize; 4], taps: [usize; 2], outputs: [usize; 2]) -> Self {
        let [batch, height, width, channels] = input;
        let down = Axis::new(height, taps[0], outputs[0]);
        Self { batch, channels, down, across: Axis::new(width, taps[1], outputs[1]) }
    }

    /// Works out the outputs and the padding of `window`.
    pub fn prepare(input: [usize; 4], taps: [usize; 2], window: &Window<2>) -> Result<Self> {
        let slides = window.slides([input[1], input[2]], taps)?;
        let both = |get: fn(&Slide) -> usize| slides.each_ref().map(get);
        let geometry = Self::new(input, taps, both(Slide::outputs))
            .with_stride(both(Slide::stride))
            .with_dilation(both(Slide::dilation))
            .with_before(both(Slide::before));
        geometry.check().map(|()| geometry)
    }

    /// `[batch, height, width, channels]`.
    pub const fn input(&self) -> [usize; 4] {
        [self.batch, self.down.size, self.across.size, self.channels]
    }

    /// The height and width of the window.
    pub const fn taps(&self) -> [usize; 2] {
        [self.down.taps, self.across.taps]
    }

    /// The height and width of the output.
    pub const fn outputs(&self) -> [usize; 2] {
        [self.down.outputs, self.across.outputs]
    }

    spacing! {
        stride, with_stride: "distance from one window to the next";
        dilation, with_dilation: "distance between the taps of one window";
        before, with_before: "padding before the image";
    }

    /// The windows from `first` to `last` on `axis`, placed on just the part of the input that they read. Axis 0 is
    /// the batch.
    #[inline(always)]
    pub(crate) fn part(mut self, axis: usize, first: usize, last: usize) -> Self {
        let outputs = last - first + 1;
        let axis = match axis {
            0 => return Self { batch: outputs, ..self },
            1 => &mut self.down,
            _ => &mut self.across,
        };
        let Axis { size, taps, stride, dilation, before, .. } = *axis;
        let span = taps.wrapping_sub(1).wrapping_mul(dilation).wrapping_add(1);
        let size = positions(first, last, [stride, before, span], size).len();
        let before = before.saturating_sub(first.wrapping_mul(stride));
        *axis = Axis { size, outputs, before, ..*axis };
        self
    }

    pub(super) fn check(&self) -> Result {
        if self.channels > 0 && self.down.is_valid() && self.across.is_valid() {
            return Ok(());
        }
        Err(Error::argument("a window's sizes and steps must be at least 1, and not overflow"))
    }

    /// Checks this, and the lengths of an input and of an output with `out_channels`.
    pub(crate) fn check_slices<T>(&self, input: &[T], out: &[T], out_channels: usize) -> Result {
        self.check()?;
        Error::check_length(product(&self.input()), input.len())?;
        let output = [self.batch, self.down.outputs, self.across.outputs, out_channels];
        Error::check_length(product(&output), out.len())
    }

    /// The distance in the input from one row of taps to the next. It wraps only if no window has
    /// two rows inside the image, and the same goes for the other steps.
    #[inline(always)]
    pub(crate) fn row_step(&self) -> usize {
        self.down.dilation.wrapping_mul(self.across.size).wrapping_mul(self.channels)
    }

    /// The distance in the input from one tap to the next across.
    #[inline(always)]
    pub(crate) fn tap_step(&self) -> usize {
        self.across.dilation.wrapping_mul(self.channels)
    }

    /// The distance in the input from one window to the next across.
    #[inline(always)]
    pub(super) fn window_step(&self) -> usize {
        self.across.stride.wrapping_mul(self.channels)
    }
}

/// Saturates, and so is the length of no slice, if it overflows.
#[inline(never)]
fn product(sizes: &[usize; 4]) -> usize {
    sizes.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// One axis of a [`Geometry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Axis {
    pub size: usize,
    pub taps: usize,
    pub outputs: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
}

impl Axis {
    const fn new(size: usize, taps: usize, outputs: usize) -> Self {
        Self { size, taps, outputs, stride: 1, dilation: 1, before: 0 }
    }

    #[inline(never)]
    fn is_valid(&self) -> bool {
        let starts = self.outputs.wrapping_sub(1).saturating_mul(self.stride);
        let reach = self.taps.wrapping_sub(1).saturating_mul(self.dilation);
        let extent = starts.saturating_add(reach).saturating_add(self.before);
        self.size > 0
            && self.stride > 0
            && self.dilation > 0
            && extent.saturating_add(self.size) < isize::MAX as usize
    }

    /// Whether each output reads just the element at its own position.
    pub fn is_pointwise(&self) -> bool {
        self.taps == 1 && self.stride == 1 && self.before == 0 && self.outputs == self.size
    }

    /// The outputs that read no padding.
    pub fn interior(&self) -> Range<usize> {
        let room = (self.before + self.size).saturating_sub((self.taps - 1) * self.dilation);
        self.before.div_ceil(self.stride)..room.div_ceil(self.stride).min(self.outputs)
    }

    /// The span of `output`, and the number of outputs from that on which read the image with the same taps.
    #[inline(never)]
    fn stretch(&self, output: usize) -> (Span, usize) {
        let (span, interior) = (self.span(output), self.interior());
        if interior.contains(&output) {
            return (span, interior.end - output);
        }
        let is_alike = |other: &Span| (other.first, other.count) == (span.first, span.count);
        (span, (output..self.outputs).map(|output| self.span(output)).take_while(is_alike).count())
    }

    /// The taps of `output` that read the image.
    #[inline(always)]
    fn span(&self, output: usize) -> Span {
        let (start, end) = (output * self.stride, self.before + self.size);
        let first =
            if start < self.before { (self.before - start - 1) / self.dilation + 1 } else { 0 };
        let last = if start + (self.taps - 1) * self.dilation < end {
            self.taps
        } else if start < end {
            (end - start - 1) / self.dilation + 1
        } else {
            0
        };
        if first >= last {
            return Span { first: 0, count: 0, position: 0 };
        }
        Span { first, count: last - first, position: start + first * self.dilation - self.before }
    }
}

/// The taps along one axis of a window that read the image and not padding.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub first: usize,
    pub count: usize,
    /// The element that the first reads.
    position: usize,
}

/// The part of one window that lies in the image.
#[derive(Clone, Copy)]
pub(crate) struct Patch {
    /// Where its first channel is in the input.
    pub start: usize,
    pub rows: Span,
    pub columns: Span,
}

/// A rectangle of an image's windows that all have the same taps inside it.
pub(crate) struct Region {
    /// The row and the column of its first window, among the outputs.
    pub first: [usize; 2],
    pub sizes: [usize; 2],
    /// Its first window.
    pub patch: Patch,
}

impl Geometry {
    /// Calls `f` on each of the regions that make up the windows of an image. The geometry must have been checked.
    #[inline(always)]
    pub(crate) fn each_region(&self, mut f: impl FnMut(&Region)) {
        let mut row = 0;
        while row < self.down.outputs {
            let ((rows, tall), mut column) = (self.down.stretch(row), 0);
            while column < self.across.outputs {
                let (columns, wide) = self.across.stretch(column);
                let start = (rows.position * self.across.size + columns.position) * self.channels;
                let patch = Patch { start, rows, columns };
                f(&Region { first: [row, column], sizes: [tall, wide], patch });
                column += wide;
            }
            row += tall;
        }
    }
}

/// Walks the windows of a checked geometry in the order of the output.
pub(crate) struct Cursor<'a> {
    geometry: &'a Geometry,
    interior: Range<usize>,
    image: usize,
    row: usize,
    column: usize,
    rows: Span,
}

impl<'a> Cursor<'a> {
    pub fn new(geometry: &'a Geometry) -> Self {
        let (interior, rows) = (geometry.across.interior(), geometry.down.span(0));
        Self { geometry, interior, image: 0, row: 0, column: 0, rows }
    }

    /// The current window.
    #[inline(always)]
    pub fn patch(&self) -> Patch {
        let Geometry { down, across, channels, .. } = self.geometry;
        let (rows, columns) = (self.rows, across.span(self.column));
        let row = self.image * down.size + rows.position;
        Patch { start: (row * across.size + columns.position) * channels, rows, columns }
    }

    /// The number of windows from this one on that are in its row and read no padding.
    #[inline(always)]
    pub fn clear_run(&self) -> usize {
        let is_clear = self.rows.count == self.geometry.down.taps
            && self.interior.start <= self.column
            && self.column < self.interior.end;
        if is_clear { self.interior.end - self.column } else { 0 }
    }

    /// Moves on by `count` windows, at most to the start of the next row.
    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.column += count;
        if self.column == self.geometry.across.outputs {
            self.next_row();
        }
    }

    /// Moves back by one window.
    #[cfg(not(helium))]
    #[inline(never)]
    pub fn retreat(&mut self) {
        let Geometry { down, across, .. } = self.geometry;
        let window = (self.image * down.outputs + self.row) * across.outputs + self.column - 1;
        let row = window / across.outputs;
        (self.image, self.row) = (row / down.outputs, row % down.outputs);
        (self.column, self.rows) = (window % across.outputs, down.span(self.row));
    }

    #[inline(never)]
    fn next_row(&mut self) {
        (self.row, self.column) = (self.row + 1, 0);
        if self.row == self.geometry.down.outputs {
            (self.image, self.row) = (self.image + 1, 0);
        }
        self.rows = self.geometry.down.span(self.row);
    }
}
