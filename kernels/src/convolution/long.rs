//! The direct loops for sums with many terms, as in a large pool. They finish one run of results at a
//! time, so that its sums can be compensated with no scratch.

use super::{INPUT, OUTPUT, Row, Sum, WEIGHT, add_scaled};
use crate::reduce::fold::Total;
use crate::reduce::sums::{PLAIN_TERMS, Sums};
use crate::view::{Line, step};
use crate::{Float, TILE, op};
use core::ops::Range;

/// Some adjacent results in one row.
struct Run<T> {
    columns: Range<usize>,
    sums: Sums<T, TILE>,
    terms: usize,
}

impl<T: Float> Run<T> {
    /// Fills `out`, whose rows have `width`. `add_terms` gets the number of a row, and a run of it.
    fn fill(out: &mut [T], width: usize, mut add_terms: impl FnMut(usize, &mut Self)) {
        let mut run = Self { columns: 0..0, sums: Sums::new(), terms: 0 };
        for (row, out) in out.chunks_mut(width.max(1)).enumerate() {
            for (first, out) in (0..).step_by(TILE).zip(out.chunks_mut(TILE)) {
                (run.columns, run.terms) = (first..first + out.len(), 0);
                add_terms(row, &mut run);
                out.iter_mut().enumerate().for_each(|(k, out)| *out = run.sums.take(k));
            }
        }
    }

    /// Adds `scale` times a line of `x` to the columns `first`, `first + stride` and so on.
    fn add(&mut self, scale: T, x: &[T], (from, source): Row, first: usize, stride: usize) {
        let reaching =
            |column: usize| column.saturating_sub(first).div_ceil(stride).min(source.len);
        let (start, end) = (reaching(self.columns.start), reaching(self.columns.end));
        if start == end {
            return;
        }
        let line = |stride| Line { len: end - start, stride };
        let target = (first + start * stride - self.columns.start, line(stride as isize));
        add_scaled(
            scale,
            x,
            (source.at(from, start), line(source.stride)),
            &mut self.sums.parts,
            target,
        );
        self.terms += 1;
        if self.terms.is_multiple_of(PLAIN_TERMS / 4) {
            self.sums.flush(self.columns.len());
        }
    }
}

impl Sum<'_> {
    /// The most windows of one filter that read one element.
    pub(super) fn overlap(&self) -> usize {
        self.plan.slides().iter().map(|slide| slide.taps().min(slide.outputs())).product()
    }

    /// The most terms in one element of the input, the weight or the output.
    pub(super) fn terms(&self, array: usize) -> usize {
        let (weight, output) = (self.plan.weight(), self.plan.output());
        match array {
            _ if self.is_empty() => 0,
            INPUT => self.overlap() * (weight[0] / self.plan.groups()),
            WEIGHT => output.count() / weight[0],
            _ => weight.count() / weight[0],
        }
    }

    /// The channel of the input that channel `channel` of `filter` reads.
    fn source_channel(&self, filter: usize, channel: usize) -> usize {
        let weight = self.plan.weight();
        filter / (weight[0] / self.plan.groups()) * weight[1] + channel
    }

    /// The outputs of one row at which `tap_column` reads the input, and the first column that it reads.
    fn output_line(
        &self,
        [image, filter, row]: [usize; 3],
        tap_column: usize,
    ) -> Option<(Row, usize)> {
        let across = &self.plan.slides()[1];
        let columns = Some(across.outputs_reading(tap_column)).filter(|range| !range.is_empty())?;
        let line = Line { len: columns.len(), stride: self.layouts[OUTPUT].strides()[3] };
        let start = self.position(OUTPUT, &[image, filter, row, columns.start]);
        Some(((start, line), across.source(columns.start, tap_column)?))
    }

    #[inline(never)]
    pub(super) fn convolve_long<T: Float>(&self, input: &[T], weight: &[T], out: &mut [T]) {
        let (channels, shape) = (self.plan.weight()[1], self.plan.output());
        Run::fill(out, shape[3], |row, run| {
            let (plane, row) = (row / shape[2], row % shape[2]);
            let (image, filter) = (plane / shape[1], plane % shape[1]);
            for channel in 0..channels {
                let plane = self.position(INPUT, &[image, self.source_channel(filter, channel)]);
                self.for_each_tap_row(plane, &(row..row + 1), |[down, across, _, column], x| {
                    let scale = weight[self.position(WEIGHT, &[filter, channel, down, across])];
                    run.add(scale, input, x, column, 1);
                });
            }
        });
    }

    #[inline(never)]
    pub(super) fn input_adjoint_long<T: Float>(&self, output: &[T], weight: &[T], out: &mut [T]) {
        let ([down, across], shape) = (self.plan.slides(), self.plan.input());
        let (channels, filters) =
            (self.plan.weight()[1], self.plan.weight()[0] / self.plan.groups());
        Run::fill(out, shape[3], |row, run| {
            let (plane, row) = (row / shape[2], row % shape[2]);
            let (image, group, channel) =
                (plane / shape[1], plane % shape[1] / channels, plane % channels);
            for tap_row in down.useful_taps() {
                // The output row whose window has this tap on `row`, if there is one.
                let top = (row + down.before()).checked_sub(tap_row * down.dilation());
                let Some(from) = top.map(|top| top / down.stride()) else { continue };
                if from >= down.outputs() || down.source(from, tap_row) != Some(row) {
                    continue;
                }
                for filter in group * filters..(group + 1) * filters {
                    for tap in across.useful_taps() {
                        if let Some((y, first)) = self.output_line([image, filter, from], tap) {
                            let scale =
                                weight[self.position(WEIGHT, &[filter, channel, tap_row, tap])];
                            run.add(scale, output, y, first, across.stride());
                        }
                    }
                }
            }
        });
    }

    #[inline(never)]
    pub(super) fn weight_adjoint_long<T: Float>(&self, input: &[T], output: &[T], out: &mut [T]) {
        let ([down, across], shape) = (self.plan.slides(), self.plan.weight());
        let x_stride = self.layouts[INPUT].strides()[3].wrapping_mul(across.stride() as isize);
        let y_stride = self.layouts[OUTPUT].strides()[3];
        for (position, out) in out.iter_mut().enumerate() {
            let (plane, tap) = (position / (shape[2] * shape[3]), position % (shape[2] * shape[3]));
            let (filter, tap_row, tap_column) = (plane / shape[1], tap / shape[3], tap % shape[3]);
            let (channel, mut total) =
                (self.source_channel(filter, plane % shape[1]), Total::new::<op::Sum>());
            let columns = across.outputs_reading(tap_column);
            let Some(first) =
                across.source(columns.start, tap_column).filter(|_| !columns.is_empty())
            else {
                continue;
            };
            for image in 0..self.layouts[OUTPUT].shape()[0] {
                for row in down.outputs_reading(tap_row) {
                    let Some(source) = down.source(row, tap_row) else { continue };
                    let x = self.position(INPUT, &[image, channel, source, first]);
                    let y = self.position(OUTPUT, &[image, filter, row, columns.start]);
                    let term = |k| input[step(x, k, x_stride)] * output[step(y, k, y_stride)];
                    for start in (0..columns.len()).step_by(PLAIN_TERMS / 4) {
                        let part = (start..columns.len()).take(PLAIN_TERMS / 4).map(term);
                        total = total.with::<op::Sum>(part.fold(T::NOUGHT, |sum, term| sum + term));
                    }
                }
            }
            *out = total.get::<op::Sum>();
        }
    }
}
