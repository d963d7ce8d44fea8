//! One part of a layer, on one thread.

use super::{Geometry, Kernel, Method};
use crate::Result;
use crate::ir::inference::Combine;
use crate::storage::{Buffer, Dense};
use bytemuck::{cast_slice, cast_slice_mut};
use keepdim_kernels::packed::winograd::{self, Grid, Images};
use keepdim_kernels::packed::{Along, Epilogue, Panels, Rows, Steps, Sweep, Target, multiply};
use keepdim_shape::Shape;
use std::ops::Range;
use std::sync::Arc;

/// Some results. It has either one image or all the rows, so that its pixels follow each other.
pub(super) struct Part {
    pub images: Range<usize>,
    pub rows: Range<usize>,
    /// The filters.
    pub columns: Range<usize>,
}

/// What all the parts read.
pub(super) struct Operands<'a> {
    kernel: &'a Kernel,
    input: &'a [f32],
    epilogue: Epilogue<'a, f32>,
}

impl<'a> Operands<'a> {
    /// The `inputs` must be contiguous.
    pub fn new(kernel: &'a Kernel, inputs: &'a [Arc<Dense>]) -> Self {
        let elements =
            |dense: &'a Arc<Dense>| &cast_slice(dense.bytes())[dense.layout().offset()..];
        let ([scale, bias], range) = (&kernel.affine, kernel.layer.epilogue.range);
        let residual =
            inputs.get(1).map(|residual| (elements(residual), kernel.geometry.output[3]));
        Self {
            kernel,
            input: elements(&inputs[0]),
            epilogue: Epilogue { scale, bias, residual, range },
        }
    }

    /// Writes `part` to `out`, densely. It says whether the result can be trusted, which only Winograd's may not be.
    pub fn run(&self, method: &Method, part: &Part, out: &mut [f32]) -> Result<bool> {
        let Geometry { input, output: [_, height, width, filters], spacing, .. } =
            self.kernel.geometry;
        let first = (part.images.start * height + part.rows.start) * width;
        let (epilogue, mut is_trusted) =
            (self.epilogue.starting_at(first, part.columns.start), true);
        match method {
            Method::Direct(weights, groups) => {
                self.multiply(weights.elements(), *groups, part, epilogue, out)?
            }
            Method::Winograd(weights) => {
                let ([top, left], columns) =
                    (spacing.before().map(|cells| cells as isize), part.columns.clone());
                let images = Images {
                    data: &self.input[part.images.start * input[1] * input[2] * input[3]..],
                    sizes: [input[1], input[2]],
                    corner: [part.rows.start as isize - top, -left],
                    channels: input[3],
                    pitch: input[3],
                };
                let mut scratch =
                    Buffer::new(winograd::scratch([input[3], columns.len()]) * size_of::<f32>())?;
                let target = &mut Target {
                    stride: columns.len(),
                    columns,
                    out,
                    accumulates: false,
                    epilogue: Some(epilogue),
                };
                let grid = Grid([part.images.len(), part.rows.len(), width]);
                is_trusted = images.convolve(
                    grid,
                    (weights.elements(), filters),
                    target,
                    cast_slice_mut(&mut scratch),
                );
            }
            Method::Depthwise(weights) => {
                self.sweep(part, out, &|sweep, out| {
                    sweep.sums(weights.elements(), Some(&epilogue), out)
                })?;
            }
            Method::Max => self.sweep(part, out, &|sweep, out| sweep.maxima(out))?,
            Method::Mean(ones) => self.sweep(part, out, &|sweep, out| {
                sweep.sums(ones, None, out);
                if let Combine::Mean(counts) = &self.kernel.layer.combine {
                    for (pixel, count) in
                        out.chunks_mut(input[3]).zip(&counts[part.rows.start * width..])
                    {
                        pixel.iter_mut().for_each(|sum| *sum /= count);
                    }
                }
            })?,
        }
        self.kernel.layer.epilogue.activation.inspect(|activation| activation.apply(out));
        Ok(is_trusted)
    }

    /// Gives `f` each image of `part`, and the room for its results.
    fn sweep(
        &self,
        part: &Part,
        out: &mut [f32],
        f: &dyn Fn(&Sweep<'_, f32>, &mut [f32]),
    ) -> Result<()> {
        let Geometry { input, output, spacing, taps } = self.kernel.geometry;
        let slides =
            spacing.slides(&Shape::new(&input[1..3])?, taps, &Shape::new(&output[1..3])?)?;
        for (number, out) in part.images.clone().zip(out.chunks_mut(out.len() / part.images.len()))
        {
            let image = &self.input[number * input[1] * input[2] * input[3]..];
            let (axes, rows) = (slides.map(Along::forward), part.rows.clone());
            f(&Sweep { image, first_row: 0, channels: input[3], axes, rows }, out);
        }
        Ok(())
    }

    fn multiply(
        &self,
        weights: &[f32],
        groups: usize,
        part: &Part,
        epilogue: Epilogue<'_, f32>,
        out: &mut [f32],
    ) -> Result<()> {
        let Geometry { input: [_, height, width, channels], output, spacing, taps } =
            self.kernel.geometry;
        let (stride, dilation, counts) =
            (spacing.stride(), spacing.dilation(), [part.rows.len(), output[2]]);
        let extent = [0, 1].map(|k| (counts[k] - 1) * stride[k] + (taps[k] - 1) * dilation[k] + 1);
        let top = (part.rows.start * stride[0]).checked_sub(spacing.before()[0]);
        let inside = top.filter(|top| {
            top + extent[0] <= height && spacing.before()[1] == 0 && extent[1] <= width
        });
        let padded;
        let (data, [height, width]) = match inside {
            Some(top) => (
                &self.input[(part.images.start * height + top) * width * channels..],
                [height, width],
            ),
            None => {
                padded = self.padded(part, extent)?;
                (cast_slice(&padded), extent)
            }
        };
        let (steps, line, depth) =
            (|count, stride| Steps { count, stride }, width * channels, channels / groups);
        let rows = [
            steps(part.images.len(), height * line),
            steps(counts[0], stride[0] * line),
            steps(counts[1], stride[1] * channels),
        ];
        // The terms of a window come in runs, which are fastest when they are long.
        let (down, across) =
            (steps(taps[0], dilation[0] * line), steps(taps[1], dilation[1] * channels));
        let terms = match across.stride == depth {
            true if down.stride == taps[1] * depth => {
                [Steps::ONE, Steps::ONE, steps(taps[0] * taps[1] * depth, 1)]
            }
            true => [Steps::ONE, down, steps(taps[1] * depth, 1)],
            false => [down, across, steps(depth, 1)],
        };
        let sizes = [taps[0] * taps[1] * depth, output[3] / groups];
        for (group, weights) in weights.chunks(Panels::<f32>::packed_len(sizes)).enumerate() {
            let target = &mut Target {
                columns: if groups == 1 { part.columns.clone() } else { 0..sizes[1] },
                out: &mut out[group * sizes[1]..],
                stride: part.columns.len(),
                accumulates: false,
                epilogue: Some(epilogue.starting_at(0, group * sizes[1])),
            };
            multiply(
                &Rows { data: &data[group * depth..], rows, terms },
                Panels::new(weights, sizes),
                target,
            );
        }
        Ok(())
    }

    /// So many rows and columns of each image of `part`, from the corner of its first window on, with zeros as padding.
    fn padded(&self, part: &Part, [rows, columns]: [usize; 2]) -> Result<Buffer> {
        let Geometry { input: [_, height, width, channels], spacing, .. } = self.kernel.geometry;
        let (line, left) = (columns * channels, spacing.before()[1].min(columns) * channels);
        let mut padded = Buffer::new(part.images.len() * rows * line * size_of::<f32>())?;
        let mut lines = cast_slice_mut::<u8, f32>(&mut padded).chunks_mut(line);
        for image in part.images.clone() {
            for (cell, out) in (part.rows.start * spacing.stride()[0]..).take(rows).zip(&mut lines)
            {
                let row = cell.checked_sub(spacing.before()[0]).filter(|&row| row < height);
                let start = (image * height + row.unwrap_or(0)) * width * channels;
                let len = row.map_or(0, |_| (width * channels).min(line - left));
                out[..left].fill(0.0);
                out[left..][..len].copy_from_slice(&self.input[start..][..len]);
                out[left + len..].fill(0.0);
            }
        }
        Ok(padded)
    }
}
