//! Operators that resize images. The second input is the new height and width.

use super::{Entry, Lowered, Site, entry};
use crate::ir::layer::{Alignment, Operation};
use crate::model::error::{Classify, malformed};
use crate::model::tflite::Result;
use crate::{DType, Tensor};
use keepdim_kernels::int8::Activation;
use keepdim_shape::Shape;

pub(super) const OPERATORS: &[Entry] = &[
    entry("RESIZE_NEAREST_NEIGHBOR", (74, 2), 2..=2, nearest),
    // Its first two options are no longer used.
    entry("RESIZE_BILINEAR", (15, 4), 2..=2, bilinear),
];

/// The shapes of the input and of the result, and the alignment, whose options start at `field`.
fn read(site: &Site<'_>, field: usize) -> Result<([usize; 4], [usize; 4], Alignment)> {
    let (input @ [batch, .., channels], sizes) =
        (site.inputs[0].sizes::<4>()?, site.inputs[1].naturals("sizes", 2)?);
    let alignment =
        Alignment { corners: site.options.flag(field)?, centres: site.options.flag(field + 1)? };
    site.describe(alignment.corners, "align corners");
    site.describe(alignment.centres, "half-pixel centres");
    if sizes.contains(&0) {
        return malformed("its result has no pixels");
    }
    // There is a position for each row and each column.
    site.allowance.spend(32 * (sizes[0] + sizes[1]))?;
    Ok((input, [batch, sizes[0], sizes[1], channels], alignment))
}

/// For each of `outputs`, the distance from the first pixel's start to its own start or centre, in pixels of the input.
fn distances(size: usize, outputs: usize, alignment: Alignment) -> impl Iterator<Item = f32> {
    let ends = usize::from(alignment.corners && outputs > 1);
    let (step, offset) =
        ((size - ends) as f32 / (outputs - ends) as f32, if alignment.centres { 0.5 } else { 0.0 });
    (0..outputs).map(move |k| (k as f32 + offset) * step)
}

fn nearest(site: &Site<'_>) -> Result<Lowered> {
    let (input, shape, alignment) = read(site, 0)?;
    let sources = [1, 2].map(|axis| {
        let round = if alignment.corners { f32::round } else { f32::floor };
        Vec::from_iter(
            distances(input[axis], shape[axis], alignment)
                .map(|at| (round(at) as usize).min(input[axis] - 1)),
        )
    });
    let ([batch, height, width, channels], [down, across]) =
        (input, [1, 2].map(|axis| shape[axis] / input[axis]));
    let repeats = |sources: &[usize], size: usize, times: usize| {
        sources.iter().copied().eq((0..size).flat_map(|pixel| std::iter::repeat_n(pixel, times)))
    };
    // A whole factor is a broadcast, which copies a pixel at a time and needs no indices.
    if repeats(&sources[0], height, down) && repeats(&sources[1], width, across) {
        let spread = [batch, height, down, width, across, channels];
        return site.view(move |x| {
            x.reshape([batch, height, 1, width, 1, channels]).broadcast_to(spread).reshape(shape)
        });
    }
    let [rows, columns] =
        sources.map(|sources| Tensor::from_fn([sources.len()], |k| sources[k] as i64));
    site.view(move |x| x.take(&rows, 1).take(&columns, 2))
}

fn bilinear(site: &Site<'_>) -> Result<Lowered> {
    let (input, shape, alignment) = read(site, 2)?;
    if alignment.corners && alignment.centres {
        return malformed("it aligns both corners and centres");
    }
    if site.is_quantized([0])? {
        let shape = Shape::new(shape).or_malformed()?;
        return site.moving(site.layer(
            Operation::ResizeBilinear(alignment),
            Activation::None,
            shape,
        )?);
    }
    // For each axis: the pixel on either side of each result, and the weight of the second.
    let axes = [(1, &[-1, 1, 1][..]), (2, &[-1, 1])].map(|(axis, along)| {
        let points = Vec::from_iter(distances(input[axis], shape[axis], alignment));
        let at = Tensor::from_fn([points.len()], |k| {
            points[k] - if alignment.centres { 0.5 } else { 0.0 }
        });
        let at = at.clamp(0, input[axis] - 1);
        (
            axis,
            [at.floor(), at.ceil()].map(|side| side.cast(DType::I64)),
            (&at - at.floor()).reshape(along),
        )
    });
    Ok(Lowered::unary(move |x| {
        axes.iter().fold(x.clone(), |x, (axis, [before, after], weight)| {
            let (first, weight) =
                (x.take(before, *axis), weight.cast(x.dtype().unwrap_or(DType::F32)));
            (x.take(after, *axis) - &first) * weight + first
        })
    }))
}
