//! Grouped 2-D cross-correlation and its two adjoints.
//!
//! All three are the same sum of `input * weight * output` over every tap, with one of the three
//! left out. With scratch it goes as matrix products, by `winograd`, `pointwise` or `bands`, or by `planes` if it is
//! depthwise. Without, or when a group is too thin to fill a tile, the loops here run directly, or those of
//! `long` if the sums are long.

mod bands;
mod long;
pub(crate) mod patches;
pub(crate) mod planes;
mod pointwise;
mod unfold;
mod winograd;

use crate::reduce::sums::PLAIN_TERMS;
use crate::simd::dispatch;
use crate::view::{Line, step};
use crate::{Error, Float, ROOMY, Result, View};
use bands::Bands;
use core::ops::Range;
use keepdim_shape::{AxisSet, Convolution, Layout, Need, Shape};
use planes::Depthwise;
use pointwise::Pointwise;
use winograd::Winograd;

/// The number of scratch elements with which the three convolution kernels are fastest. With
/// fewer, even none, they use plain loops.
pub fn convolution_scratch(plan: &Convolution) -> usize {
    let bands = bands::scratch(plan).map_or(0, |lengths| lengths.iter().sum());
    let bands = pointwise::scratch(plan).unwrap_or(0).max(bands);
    let winograd = winograd::scratch(plan).map_or(0, |lengths| lengths.iter().sum());
    if ROOMY { planes::convolution_scratch(plan).unwrap_or(winograd.max(bands)) } else { 0 }
}

/// Cross-correlates `input` with `weight`, with zeros as padding.
///
/// Here and in the adjoints, an operand has the shape that the plan gives, or for one spatial axis,
/// that without its height.
pub fn convolve<T: Float>(
    plan: &Convolution,
    input: View<'_, T>,
    weight: View<'_, T>,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    let sum = Sum::new(plan, [Some(&input), Some(&weight), None], out)?;
    if !ROOMY {
        let (input, weight) = (
            View { layout: sum.layouts[INPUT], ..input },
            View { layout: sum.layouts[WEIGHT], ..weight },
        );
        return patches::convolve(plan, [&input, &weight], out);
    }
    if let Some(depthwise) = Depthwise::new(&sum, scratch) {
        depthwise.correlate(INPUT, input.data, weight.data, out);
        return Ok(());
    }
    if let Some(pointwise) = Pointwise::new(&sum) {
        pointwise.correlate(INPUT, input.data, weight.data, out, scratch);
        return Ok(());
    }
    let fast = Winograd::new(&sum, scratch)
        .map(|fast| fast.correlate(INPUT, input.data, weight.data, out));
    let fast = fast.transpose()?;
    sum.for_each_left(fast, OUTPUT, out, |sum, out| match Bands::new(sum, scratch) {
        Some(bands) => bands.convolve(input.data, weight.data, out),
        None if sum.terms(OUTPUT) > PLAIN_TERMS => sum.convolve_long(input.data, weight.data, out),
        None => {
            out.fill(T::NOUGHT);
            sum.for_each_row(|x, w, y| add_scaled(weight.data[w], input.data, x, out, y));
        }
    })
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
    if ROOMY && let Some(depthwise) = Depthwise::new(&sum, scratch) {
        depthwise.correlate(OUTPUT, output.data, weight.data, out);
        return Ok(());
    }
    if ROOMY && let Some(pointwise) = Pointwise::new(&sum) {
        pointwise.correlate(OUTPUT, output.data, weight.data, out, scratch);
        return Ok(());
    }
    let fast = Winograd::new(&sum, scratch)
        .map(|fast| fast.correlate(OUTPUT, output.data, weight.data, out));
    let fast = if ROOMY { fast.transpose()? } else { None };
    sum.for_each_left(fast, INPUT, out, |sum, out| match Bands::new(sum, scratch) {
        // Bands add up a window's taps in the plain way.
        Some(bands) if sum.overlap() <= 4 * PLAIN_TERMS => {
            bands.input_adjoint(output.data, weight.data, out);
        }
        _ if ROOMY && sum.terms(INPUT) > PLAIN_TERMS => {
            sum.input_adjoint_long(output.data, weight.data, out);
        }
        _ => {
            out.fill(T::NOUGHT);
            sum.for_each_row(|x, w, y| add_scaled(weight.data[w], output.data, y, out, x));
        }
    })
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
    if ROOMY && let Some(depthwise) = Depthwise::new(&sum, scratch) {
        depthwise.weight_adjoint(input.data, output.data, out);
        return Ok(());
    }
    let fast =
        Winograd::new(&sum, scratch).map(|fast| fast.weight_adjoint(input.data, output.data, out));
    if fast.is_some() && is_finite(out) {
        return Ok(());
    }
    out.fill(T::NOUGHT);
    match Bands::new(&sum, scratch) {
        Some(bands) => bands.weight_adjoint(input.data, output.data, out),
        None if ROOMY && sum.terms(WEIGHT) > PLAIN_TERMS => {
            sum.weight_adjoint_long(input.data, output.data, out);
        }
        None => sum.for_each_row(|(x, x_line), w, (y, y_line)| {
            let term = |k| input.data[x_line.at(x, k)] * output.data[y_line.at(y, k)];
            out[w] = out[w] + (0..x_line.len).fold(T::NOUGHT, |sum, k| sum + term(k));
        }),
    }
    Ok(())
}

/// `layout`, which must have `shape`, or that without a height of 1.
fn as_planned(layout: &Layout, shape: &Shape) -> Result<Layout> {
    let (found, has_height) = (layout.shape(), shape[2] != 1 || layout.shape().rank() != 3);
    let expected = if has_height { *shape } else { shape.select(!AxisSet::single(2)) };
    found.require_rank(Need::Exactly(expected.rank()))?;
    (0..found.rank()).try_for_each(|axis| found.require_match(axis, &expected, axis).map(drop))?;
    Ok(layout.reshape(shape).unwrap_or(*layout))
}

/// Whether every value is finite. It does not stop at the first that is not, so that it vectorises.
fn is_finite<T: Float>(values: &[T]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}

/// How many bands of a weight adjoint are added up before they join the result. Two levels of plain
/// sums, each as long as the square root of their count, keep the rounding error small.
fn bands_per_part(bands: usize) -> usize {
    bands.isqrt().max(64)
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

const INPUT: usize = 0;
const WEIGHT: usize = 1;
const OUTPUT: usize = 2;

/// The layouts of the input, the weight and the output.
struct Sum<'a> {
    plan: &'a Convolution,
    layouts: [Layout; 3],
}

impl<'a> Sum<'a> {
    /// Checks the two operands and `out`, which stands for the third.
    fn new<T: Float>(
        plan: &'a Convolution,
        operands: [Option<&View<'_, T>>; 3],
        out: &[T],
    ) -> Result<Self> {
        let mut layouts = [plan.input(), plan.weight(), plan.output()].map(Layout::contiguous);
        for (layout, operand) in layouts.iter_mut().zip(operands) {
            match operand {
                Some(view) => *layout = as_planned(&view.layout, layout.shape())?,
                None => Error::check_length(layout.shape().count(), out.len())?,
            }
        }
        Ok(Self { plan, layouts })
    }

    /// Runs the fallback `f` on every image of `out`, or only on those where Winograd gave a value that
    /// is not finite. `fast` is `None` if Winograd did not run, and otherwise whether all were finite.
    /// `array` says whether `out` is the input or the output.
    #[inline(always)]
    fn for_each_left<T: Float>(
        &self,
        fast: Option<bool>,
        array: usize,
        out: &mut [T],
        mut f: impl FnMut(&Self, &mut [T]),
    ) -> Result {
        if fast == Some(true) {
            return Ok(());
        }
        let is_written = fast.is_some();
        let images = if is_written { self.layouts[array].shape()[0] } else { 1 };
        for (image, out) in out.chunks_mut((out.len() / images).max(1)).enumerate() {
            let mut part = Self { ..*self };
            if is_written {
                if is_finite(out) {
                    continue;
                }
                for other in [INPUT, OUTPUT] {
                    let first = if other == array { 0 } else { image };
                    part.layouts[other] = self.layouts[other].span((first..first + 1).into(), 0)?;
                }
            }
            f(&part, out);
        }
        Ok(())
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
        let ([down, across], strides) = (self.plan.slides(), self.layouts[INPUT].strides());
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
        let (weight, output) = (self.layouts[WEIGHT].shape(), self.layouts[OUTPUT].shape());
        let stride = self.layouts[OUTPUT].strides()[3];
        for image in 0..output[0] {
            for filter in 0..weight[0] {
                let group = filter / (weight[0] / self.plan.groups());
                for channel in 0..weight[1] {
                    let plane = self.position(INPUT, &[image, group * weight[1] + channel]);
                    self.for_each_tap_row(
                        plane,
                        &(0..output[2]),
                        |[down, across, row, column], x| {
                            let y = (
                                self.position(OUTPUT, &[image, filter, row, column]),
                                Line { stride, ..x.1 },
                            );
                            f(x, self.position(WEIGHT, &[filter, channel, down, across]), y);
                        },
                    );
                }
            }
        }
    }
}
