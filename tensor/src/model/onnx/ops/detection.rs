//! Operators on the boxes of a detector. They read those, and so do not trace.

use super::prelude::*;
use super::sample::{Mode, Outside, terms};

pub(super) const ENTRIES: &[Entry] =
    &[entry("NonMaxSuppression", 10, 2..=5, suppress), entry("RoiAlign", 10, 3..=3, align)];

/// The least and the greatest coordinate of a box, on each of two axes.
type Extent = [[f32; 2]; 2];

fn overlap(a: &Extent, b: &Extent) -> f32 {
    let area =
        |extent: &Extent| extent.iter().map(|[low, high]| (high - low).max(0.0)).product::<f32>();
    let shared = area(&[0, 1].map(|k| [a[k][0].max(b[k][0]), a[k][1].min(b[k][1])]));
    shared / (area(a) + area(b) - shared)
}

fn suppress(site: &mut Site<'_>) -> Lowered {
    site.fix(2..5);
    let is_centred = site.flag("center_point_box", false);
    one(move |x| {
        let [batch, classes, count] = sizes_of(&x[1])?;
        ensure(x[0].shape()? == [batch, count, 4], "its boxes do not fit its scores")?;
        let most = x.optional(2, Inputs::int)?.unwrap_or(0);
        let (most_overlap, least) =
            (x.optional(3, Inputs::float)?.unwrap_or(0.0) as f32, x.optional(4, Inputs::float)?);
        let extent = |numbers: &[f32]| {
            [0, 1].map(|k| match [numbers[k], numbers[k + 2]] {
                [centre, size] if is_centred => [centre - size / 2.0, centre + size / 2.0],
                [a, b] => [a.min(b), a.max(b)],
            })
        };
        let boxes = Vec::from_iter(x[0].to_vec::<f32>()?.chunks_exact(4).map(extent));
        let mut chosen = Vec::new();
        for (row, scores) in x[1].to_vec::<f32>()?.chunks_exact(count.max(1)).enumerate() {
            let (boxes, mut kept) = (&boxes[row / classes * count..], Vec::new());
            let mut order = Vec::from_iter(
                (0..count).filter(|&k| least.is_none_or(|least| f64::from(scores[k]) > least)),
            );
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            for k in order {
                if kept.len() as i64 >= most {
                    break;
                }
                x.run.spend(kept.len())?;
                if !kept.iter().any(|other| overlap(other, &boxes[k]) > most_overlap) {
                    kept.push(boxes[k]);
                    chosen.push([row / classes, row % classes, k].map(|it| it as i64));
                }
            }
            x.run.check_size(chosen.len(), 24)?;
        }
        Tensor::from_slice(chosen.as_flattened(), [chosen.len(), 3])
    })
}

fn align(site: &mut Site<'_>) -> Lowered {
    site.fix([1]);
    let mut shifts = [("half_pixel", 0.5), ("output_half_pixel", 0.0)];
    // The default changed when the attribute came.
    shifts.rotate_left(usize::from(site.opset < 16));
    let (shift, scale) = (
        site.choice("coordinate_transformation_mode", &shifts),
        site.float("spatial_scale").unwrap_or(1.0),
    );
    let bins = ["output_height", "output_width"].map(|name| site.count(name).unwrap_or(1));
    let (ratio, takes_max) = (
        site.size("sampling_ratio").unwrap_or(0),
        site.choice("mode", &[("avg", false), ("max", true)]),
    );
    one(move |x| {
        let ([_, channels, height, width], dtype) = (sizes_of(&x[0])?, x[0].dtype()?);
        let mut pooled = vec![Tensor::zeros([0, channels, bins[0], bins[1]], dtype)];
        let (corners, images) = (x.floats(1)?, x.ints(2)?);
        ensure(x[1].shape()? == [images.len(), 4], "it needs an image for each region")?;
        for (corners, image) in corners.chunks_exact(4).zip(images) {
            // The points along one axis, as `[bins, samples]`. A region has x before y.
            let points = |axis: usize| {
                let (start, end) =
                    (corners[1 - axis] * scale - shift, corners[3 - axis] * scale - shift);
                let bin = if shift == 0.0 { (end - start).max(1.0) } else { end - start }
                    / bins[axis] as f64;
                let samples = if ratio > 0 { ratio } else { size(bin.ceil().max(1.0) as i64)? };
                Tensor::from_fn([bins[axis], samples], |k| {
                    start + (k as f64 + 0.5) * bin / samples as f64
                })
                .cast(dtype)
                .check()
            };
            let (rows, columns) = (points(0)?.unsqueeze(2).unsqueeze(3), points(1)?);
            let is_near = |at: &Tensor, size: usize| at.ge(-1) & at.le(size);
            let counts = is_near(&rows, height) & is_near(&columns, width);
            let grid = counts.shape()?;
            x.run.spend(grid.count().saturating_mul(channels * 16).saturating_add(1 << 14))?;
            let coordinates = [(rows, height), (columns, width)].map(|(at, size)| {
                at.clamp(0, size as f64 - 1.0).broadcast_to(grid).reshape([1, grid.count()])
            });
            let terms = terms(
                &x[0].index(size(image)?).unsqueeze(0),
                &coordinates,
                Mode::Linear,
                Outside::Border,
            )?;
            // ONNX takes the greatest of the weighted pixels, and not of their sums.
            let values = terms
                .reduce(|a, b| if takes_max { a.maximum(b) } else { a + b })
                .unwrap_or(counts.clone());
            let values = counts.select(values.reshape(grid.splice(0..0, &[1, channels])?), 0);
            pooled.push(if takes_max { values.max([3, 5]) } else { values.mean([3, 5]) }.check()?);
        }
        Ok(Tensor::concat(&pooled, 0))
    })
}
