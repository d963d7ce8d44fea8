//! Grouped 2-D cross-correlation and its two adjoints.
//!
//! All three are the same sum of `input * weight * output` over every tap, with one of the three
//! left out. With scratch, a band of output rows at a time is unfolded into a matrix that stays in
//! the cache, and the sum is a matrix product. Without, or when a group is too thin to fill a
//! tile, the loops run directly.

use crate::copy::{Axis, copy_line};
use crate::matmul::{Matrix, Product, scratch_for};
use crate::simd::dispatch;
use crate::view::{Line, step};
use crate::{Error, Float, ROOMY, Result, View};
use core::ops::Range;
use keepdim_shape::{Convolution, Layout, Shape};

/// The elements in an unfolded band, unless one output row needs more.
const BAND: usize = 64 * 1024;

/// The number of scratch elements with which the three convolution kernels are fastest. With
/// fewer, even none, they use plain loops.
pub fn convolution_scratch(plan: &Convolution) -> usize {
    Bands::new(plan).map_or(0, |bands| bands.unfolded + bands.packed)
}

/// Cross-correlates `input` with `weight`, with zeros as padding.
pub fn convolve<T: Float>(
    plan: &Convolution,
    input: View<'_, T>,
    weight: View<'_, T>,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    let sum = Sum::new(plan, [Some(&input), Some(&weight), None], out)?;
    if !sum.for_each_band(scratch, |band, unfolded, packed| {
        sum.unfold(band, input.data, unfolded);
        let (a, b) = (band.weight.over(weight.data), Matrix::dense(unfolded, band.unfolded));
        let (out, out_stride) = band.output.target(out);
        Product { a, b, out, out_stride, accumulates: false }.run(packed);
    }) {
        sum.for_each_row(|x, w, y| add_scaled(weight.data[w], input.data, x, out, y));
    }
    Ok(())
}

/// The adjoint of [`convolve`] in its input, which is also the transposed convolution.
pub fn convolve_input_adjoint<T: Float>(
    plan: &Convolution,
    output: View<'_, T>,
    weight: View<'_, T>,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    let sum = Sum::new(plan, [None, Some(&weight), Some(&output)], out)?;
    if !sum.for_each_band(scratch, |band, unfolded, packed| {
        let (a, b) = (band.weight.over(weight.data).transposed(), band.output.over(output.data));
        Product { a, b, out: unfolded, out_stride: band.unfolded[1], accumulates: false }
            .run(packed);
        sum.for_each_patch_row(band, |x, at| {
            add_scaled(T::UNIT, unfolded, (at, Line { stride: 1, ..x.1 }), out, x);
        });
    }) {
        sum.for_each_row(|x, w, y| add_scaled(weight.data[w], output.data, y, out, x));
    }
    Ok(())
}

/// The adjoint of [`convolve`] in its weight.
pub fn convolve_weight_adjoint<T: Float>(
    plan: &Convolution,
    input: View<'_, T>,
    output: View<'_, T>,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    let sum = Sum::new(plan, [Some(&input), None, Some(&output)], out)?;
    if !sum.for_each_band(scratch, |band, unfolded, packed| {
        sum.unfold(band, input.data, unfolded);
        let (a, b) =
            (band.output.over(output.data), Matrix::dense(unfolded, band.unfolded).transposed());
        let (out, out_stride) = band.weight.target(out);
        Product { a, b, out, out_stride, accumulates: true }.run(packed);
    }) {
        sum.for_each_row(|(x, x_line), w, (y, y_line)| {
            let term = |k| input.data[x_line.at(x, k)] * output.data[y_line.at(y, k)];
            out[w] = out[w] + (0..x_line.len).fold(T::NOUGHT, |sum, k| sum + term(k));
        });
    }
    Ok(())
}

/// A start and the line from it.
type Row = (usize, Line);

#[inline]
fn add_scaled<T: Float>(scale: T, x: &[T], (from, source): Row, out: &mut [T], (to, target): Row) {
    if ROOMY && source.stride == 1 && target.stride == 1 {
        let (x, out) = (&x[from..][..source.len], &mut out[to..][..source.len]);
        return dispatch!(_isa => out.iter_mut().zip(x).for_each(|(out, &x)| *out = *out + scale * x));
    }
    for k in 0..source.len {
        let out = &mut out[target.at(to, k)];
        *out = *out + scale * x[source.at(from, k)];
    }
}

/// How scratch is shared out.
struct Bands {
    rows: usize,
    unfolded: usize,
    packed: usize,
}

impl Bands {
    fn new(plan: &Convolution) -> Option<Self> {
        let (weight, output) = (plan.weight(), plan.output());
        let (filters, taps) = (weight[0] / plan.groups(), weight[1..].iter().product::<usize>());
        let per_row =
            taps.checked_mul(output[3]).filter(|&n| ROOMY && filters >= 4 && n <= 256 * BAND)?;
        let rows = BAND.checked_div(per_row)?.clamp(1, output[2]);
        let longest = taps.max(filters).max(rows * output[3]);
        Some(Self { rows, unfolded: rows * per_row, packed: scratch_for(longest, longest) })
    }
}

/// Some output rows of one group of one image.
struct Band {
    rows: Range<usize>,
    /// The position of the group's first input.
    input: usize,
    /// Filters by taps.
    weight: Matrix<'static, ()>,
    /// Filters by places.
    output: Matrix<'static, ()>,
    /// Taps by places.
    unfolded: [usize; 2],
}

impl Matrix<'static, ()> {
    fn over<'a, T>(&self, data: &'a [T]) -> Matrix<'a, T> {
        Matrix { data, offset: self.offset, sizes: self.sizes, strides: self.strides }
    }

    fn target<'a, T>(&self, out: &'a mut [T]) -> (&'a mut [T], usize) {
        (&mut out[self.offset..], self.strides[0].unsigned_abs())
    }
}

/// The layouts of the input, the weight and the output.
struct Sum<'a> {
    plan: &'a Convolution,
    layouts: [Layout; 3],
}

impl<'a> Sum<'a> {
    /// Checks the two operands, and clears `out`, which stands for the third.
    fn new<T: Float>(
        plan: &'a Convolution,
        operands: [Option<&View<'_, T>>; 3],
        out: &mut [T],
    ) -> Result<Self> {
        let mut layouts = [plan.input(), plan.weight(), plan.output()].map(Layout::contiguous);
        for (layout, operand) in layouts.iter_mut().zip(operands) {
            match operand {
                Some(view) => *layout = view.layout.broadcast_to(layout.shape())?,
                None => Error::check_length(layout.shape().count(), out.len())?,
            }
        }
        out.fill(T::NOUGHT);
        Ok(Self { plan, layouts })
    }

    fn is_empty(&self) -> bool {
        self.layouts.iter().any(|layout| layout.shape().count() == 0)
    }

    /// The position in the input, the weight or the output of these leading indices.
    #[inline(always)]
    fn position(&self, array: usize, indices: &[usize]) -> usize {
        let layout = &self.layouts[array];
        indices
            .iter()
            .zip(layout.strides())
            .fold(layout.offset(), |at, (&k, &stride)| step(at, k, stride))
    }

    /// For each tap and each of `rows` where it reads elements: the tap, the output row, the first
    /// output column, and the inputs, in the plane that starts at `plane`.
    #[inline(always)]
    fn for_each_tap_row(
        &self,
        plane: usize,
        rows: &Range<usize>,
        mut f: impl FnMut([usize; 4], Row),
    ) {
        let ([down, across], strides) = (self.plan.slides(), self.layouts[0].strides());
        for tap_column in across.useful_taps() {
            let columns = across.outputs_reading(tap_column);
            let Some(first) =
                across.source(columns.start, tap_column).filter(|_| !columns.is_empty())
            else {
                continue;
            };
            let line = Line {
                len: columns.len(),
                stride: strides[3].wrapping_mul(across.stride() as isize),
            };
            for row in rows.clone() {
                for tap_row in down.taps_reading(row) {
                    if let Some(source) = down.source(row, tap_row) {
                        let start = step(step(plane, source, strides[2]), first, strides[3]);
                        f([tap_row, tap_column, row, columns.start], (start, line));
                    }
                }
            }
        }
    }

    /// Visits the whole sum: a row of inputs, a weight, and a row of outputs.
    fn for_each_row(&self, mut f: impl FnMut(Row, usize, Row)) {
        if self.is_empty() {
            return;
        }
        let (weight, output) = (self.plan.weight(), self.plan.output());
        let stride = self.layouts[2].strides()[3];
        for image in 0..output[0] {
            for filter in 0..weight[0] {
                let group = filter / (weight[0] / self.plan.groups());
                for channel in 0..weight[1] {
                    let plane = self.position(0, &[image, group * weight[1] + channel]);
                    self.for_each_tap_row(
                        plane,
                        &(0..output[2]),
                        |[down, across, row, column], x| {
                            let y = (
                                self.position(2, &[image, filter, row, column]),
                                Line { stride, ..x.1 },
                            );
                            f(x, self.position(1, &[filter, channel, down, across]), y);
                        },
                    );
                }
            }
        }
    }

    /// Visits each band with its unfolded matrix and packing space, or returns false if the scratch
    /// or the layouts do not allow it.
    fn for_each_band<T>(
        &self,
        scratch: &mut [T],
        mut f: impl FnMut(&Band, &mut [T], &mut [T]),
    ) -> bool {
        let Some(bands) = Bands::new(self.plan).filter(|_| ROOMY && !self.is_empty()) else {
            return false;
        };
        let flatten = |layout: &Layout, first| {
            layout.reshape(&Shape::flatten(layout.shape(), first, -1).ok()?)
        };
        let (Some(weight), Some(output), Some((unfolded, packed))) = (
            flatten(&self.layouts[1], 1),
            flatten(&self.layouts[2], 2),
            scratch.split_at_mut_checked(bands.unfolded),
        ) else {
            return false;
        };
        let (filters, taps) = (weight.shape()[0] / self.plan.groups(), weight.shape()[1]);
        let [height, width] = self.plan.slides().map(|slide| slide.outputs());
        let matrix = |layout: &Layout, offset, sizes| Matrix {
            data: &[],
            offset,
            sizes,
            strides: layout.strides().last_chunk().copied().unwrap_or_default(),
        };
        for image in 0..output.shape()[0] {
            for group in 0..self.plan.groups() {
                for row in (0..height).step_by(bands.rows) {
                    let rows = row..height.min(row + bands.rows);
                    let places = rows.len() * width;
                    let band = Band {
                        rows,
                        input: self.position(0, &[image, group * self.layouts[1].shape()[1]]),
                        weight: matrix(
                            &weight,
                            self.position(1, &[group * filters]),
                            [filters, taps],
                        ),
                        output: matrix(
                            &output,
                            self.position(2, &[image, group * filters, row]),
                            [filters, places],
                        ),
                        unfolded: [taps, places],
                    };
                    f(&band, &mut unfolded[..taps * places], packed);
                }
            }
        }
        true
    }

    /// Visits each row of inputs behind `band`, with its position in the unfolded matrix.
    #[inline(always)]
    fn for_each_patch_row(&self, band: &Band, mut f: impl FnMut(Row, usize)) {
        let [down, across] = self.plan.slides();
        for channel in 0..self.layouts[1].shape()[1] {
            let plane = step(band.input, channel, self.layouts[0].strides()[1]);
            self.for_each_tap_row(plane, &band.rows, |[tap_row, tap_column, row, column], x| {
                let tap = (channel * down.taps() + tap_row) * across.taps() + tap_column;
                f(x, tap * band.unfolded[1] + (row - band.rows.start) * across.outputs() + column);
            });
        }
    }

    fn unfold<T: Float>(&self, band: &Band, input: &[T], unfolded: &mut [T]) {
        unfolded.fill(T::NOUGHT);
        self.for_each_patch_row(band, |(from, line), to| {
            copy_line(input, from, unfolded, to, Axis { size: line.len, from: line.stride, to: 1 });
        });
    }
}
