//! Runs [inference layers](InferenceLayer): chooses each one's kernel, packs its weights, and shares it among threads.

mod part;
mod weights;

use super::eager;
use super::threads::{self, Cut, Output};
use crate::ir::inference::{Combine, InferenceLayer};
use crate::storage::{Buffer, Dense};
use crate::{ErrorKind, Result, Type};
use bytemuck::cast_slice_mut;
use keepdim_kernels::packed::PANEL;
use keepdim_shape::{Shape, Spacing};
use part::{Operands, Part};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use weights::{Format, Packed};

/// The fewest multiply-adds that are worth a thread.
const GRAIN: usize = 1 << 18;
/// A thread with fewer pixels than this would wait for the weights, if it read them all. It takes some filters instead.
const FEWEST_PIXELS: usize = 48;
/// About the most elements in the input of one part. Its padded copy then stays in the cache.
const MOST_PADDED: usize = 1 << 16;

pub(crate) struct Kernel {
    layer: Arc<InferenceLayer>,
    geometry: Geometry,
    method: Method,
    /// The epilogue's scale and bias, each with a spare panel.
    affine: [Vec<f32>; 2],
}

enum Method {
    /// The windows are the rows of a product, for each of so many groups.
    Direct(Arc<Packed>, usize),
    Winograd(Arc<Packed>),
    Depthwise(Arc<Packed>),
    /// With a weight of 1 for each tap and channel.
    Mean(Vec<f32>),
    Max,
}

/// The windows of a layer, in the form that is easiest to cut. A product is one image that is one pixel wide.
#[derive(Clone, Copy)]
struct Geometry {
    /// The images, the height, the width and the channels.
    input: [usize; 4],
    output: [usize; 4],
    spacing: Spacing,
    taps: [usize; 2],
}

impl Geometry {
    fn new(layer: &InferenceLayer, input: &Shape, output: &Shape, is_product: bool) -> Self {
        let sizes =
            |shape: &Shape| shape.with_rank_at_least(4).last_chunk().copied().unwrap_or_default();
        let own @ Self { input, output, spacing, taps } = Self {
            input: sizes(input),
            output: sizes(output),
            spacing: layer.spacing,
            taps: layer.taps,
        };
        let is_pointwise = (taps, spacing.stride(), spacing.before()) == ([1; 2], [1; 2], [0; 2])
            && input[..3] == output[..3];
        let is_one_row = [input[1], output[1], taps[0]] == [1; 3] && spacing.before()[0] == 0;
        if is_product && is_pointwise {
            let [input, output] = [input, output].map(|[n, h, w, c]| [1, n * h * w, 1, c]);
            Self { input, output, ..own }
        } else if is_product && is_one_row {
            let [input, output] = [input, output].map(|[n, _, w, c]| [n, w, 1, c]);
            let turned = |[down, across]: [usize; 2]| [across, down];
            let spacing = Spacing::new(
                turned(spacing.stride()),
                turned(spacing.dilation()),
                turned(spacing.before()),
            );
            Self { input, output, spacing, taps: turned(taps) }
        } else {
            own
        }
    }

    /// Winograd takes 16 products for each 2×2 tile, where the plain sum takes 9 for each pixel. Few channels do not
    /// repay its work on the images, nor few pixels its larger weights. The batch has no say, so an image's result does
    /// not depend on that.
    fn suits_winograd(&self) -> bool {
        let ([_, height, width, filters], spacing) = (self.output, self.spacing);
        (self.taps, spacing.stride(), spacing.dilation()) == ([3; 2], [1; 2], [1; 2])
            && self.input[3].min(filters) >= 16
            && height.min(width) >= 3
            && height * width >= 36
    }
}

impl Kernel {
    pub fn new(
        layer: &Arc<InferenceLayer>,
        input: &Shape,
        output: &Shape,
    ) -> Result<Self, ErrorKind> {
        let channels = input.last().copied().unwrap_or(1);
        let is_product = matches!(&layer.combine, Combine::Filters { groups, weights }
            if [*groups, weights.layout().shape()[0]] != [channels; 2]);
        let geometry = Geometry::new(layer, input, output, is_product);
        let method = match &layer.combine {
            Combine::Max => Method::Max,
            Combine::Mean(_) => Method::Mean(vec![1.0; layer.taps[0] * layer.taps[1] * channels]),
            Combine::Filters { weights, .. } if !is_product => {
                Method::Depthwise(Packed::of(weights, Format::Taps)?)
            }
            Combine::Filters { weights, groups: 1 } if geometry.suits_winograd() => {
                Method::Winograd(Packed::of(weights, Format::Winograd)?)
            }
            &Combine::Filters { ref weights, groups } => {
                Method::Direct(Packed::of(weights, Format::Panels(groups))?, groups)
            }
        };
        let affine = [&layer.epilogue.scale, &layer.epilogue.bias]
            .map(|it| [it, &[0.0; PANEL][..]].concat());
        Ok(Self { layer: layer.clone(), geometry, method, affine })
    }

    /// For a plan's text.
    pub fn describe(&self, has_residual: bool) -> String {
        let epilogue = &self.layer.epilogue;
        let steps = [
            (epilogue.scale.iter().any(|&it| it != 1.0), " + scale"),
            (epilogue.bias.iter().any(|&it| it != 0.0), " + bias"),
            (has_residual, " + residual"),
            (epilogue.range.iter().any(|it| it.is_finite()), " + clamp"),
            (epilogue.activation.is_some(), " + activation"),
        ];
        let name = match self.method {
            Method::Direct(..) if self.geometry.taps == [1; 2] => "packed product",
            Method::Direct(..) => "packed convolution",
            Method::Winograd(_) => "Winograd convolution",
            Method::Depthwise(_) => "depthwise convolution",
            Method::Mean(_) => "average pool",
            Method::Max => "max pool",
        };
        steps.into_iter().filter(|step| step.0).fold(name.into(), |text, step| text + step.1)
    }

    /// Writes the result, which has type `ty`, to a buffer that has room for `capacity` bytes.
    pub fn evaluate(
        &self,
        inputs: &[Arc<Dense>],
        ty: &Type,
        capacity: usize,
    ) -> Result<Arc<Dense>> {
        let inputs = inputs.iter().map(eager::dense).collect::<Result<Vec<_>, _>>()?;
        let mut out = Buffer::with_capacity(ty.bytes(), capacity)?;
        let operands = Operands::new(self, &inputs);
        if !self.share(&self.method, &operands, &mut out)?
            && let Method::Winograd(packed) = &self.method
        {
            // Winograd can turn an infinity into NaN, and spread either to a neighbouring window.
            let direct = Method::Direct(Packed::of(&packed.source, Format::Panels(1))?, 1);
            self.share(&direct, &operands, &mut out)?;
        }
        Ok(Dense::holding(ty, out))
    }

    /// Cuts the layer into parts, and runs them. It says whether they could all trust their results.
    fn share(&self, method: &Method, operands: &Operands<'_>, out: &mut [u8]) -> Result<bool> {
        let Geometry { input, output: [images, height, width, filters], taps, .. } = self.geometry;
        // A depthwise tap loads both its operands, and so costs as much as several of a product.
        let (depth, tiled, whole_rows) = match *method {
            Method::Direct(_, groups) => (input[3] / groups, 1, if width == 1 { 6 } else { 1 }),
            Method::Winograd(_) => (input[3], 4, 2),
            _ => (4, 1, 1),
        };
        let (pixels, weights) = (images * height * width, taps[0] * taps[1] * depth * filters);
        // Reading a weight takes about as long as this many pixels' use of it.
        let threads = threads::count().min(weights.saturating_mul(pixels.max(8)) / GRAIN).max(1);
        let is_trusted = AtomicBool::new(true);
        let run = |part: Part, out: &mut [u8]| {
            let is_finite = operands.run(method, &part, cast_slice_mut(out))?;
            is_trusted.fetch_and(is_finite, Relaxed);
            Ok(())
        };
        let whole = || Part { images: 0..images, rows: 0..height, columns: 0..filters };

        let has_columns = matches!(method, Method::Direct(_, 1) | Method::Winograd(_));
        if threads > 1
            && has_columns
            && pixels / tiled < threads * FEWEST_PIXELS
            && filters >= 2 * PANEL * threads
        {
            let (cut, out) = (Cut::into_parts(3, filters, threads, PANEL), Mutex::new(out));
            threads::share(cut.parts(), &mut [], &|number, _| {
                let columns = cut.range(number);
                let [start, len, row] =
                    [columns.start, columns.len(), filters].map(|n| n * size_of::<f32>());
                let mut own = Buffer::new(pixels * len)?;
                run(Part { columns, ..whole() }, &mut own)?;
                let mut out = out.lock().unwrap_or_else(PoisonError::into_inner);
                for (out, own) in out.chunks_mut(row).zip(own.chunks(len)) {
                    out[start..][..len].copy_from_slice(own);
                }
                Ok(())
            })?;
        } else {
            // Each part reads all the weights, so more than one for each thread must have many pixels.
            let by_cache = input.iter().product::<usize>() / MOST_PADDED;
            let each =
                (by_cache / threads).min(pixels / tiled / (4 * FEWEST_PIXELS * threads)).max(1);
            let cut = match images {
                1 => Cut::into_parts(1, height, threads * each, whole_rows),
                _ => Cut::into_parts(0, images, threads * each, 1),
            };
            let bytes = out.len() / cut.size * cut.step;
            threads::share(cut.parts(), &mut [Output::Runs(out, bytes)], &|number, outputs| {
                let part = match cut.axis {
                    0 => Part { images: cut.range(number), ..whole() },
                    _ => Part { rows: cut.range(number), ..whole() },
                };
                run(part, outputs[0])
            })?;
        }
        Ok(is_trusted.into_inner())
    }
}
