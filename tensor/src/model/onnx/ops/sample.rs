//! Reading an image at coordinates that a tensor gives. The coordinates have gradients too.

use super::prelude::*;
use super::window::{Geometry, biased, spatial};

pub(super) const ENTRIES: &[Entry] = &[
    entry("GridSample", 16, 2..=2, grid_sample),
    entry("AffineGrid", 20, 2..=2, affine_grid),
    entry("DeformConv", 19, 3..=5, deformable),
];

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// What lies beyond the image.
#[derive(Clone, Copy)]
pub(super) enum Outside {
    Zeros,
    Border,
    /// It is mirrored this far beyond the centres of its outermost pixels.
    Reflection(f64),
}

/// The pixels of an axis of `size` that each of `coordinates` reads, each with its weight.
fn taps(coordinates: &Tensor, size: usize, mode: Mode, outside: Outside) -> Vec<(Tensor, Tensor)> {
    const A: f64 = -0.75;
    let (floor, last) = (coordinates.floor(), size as f64 - 1.0);
    let (t, rest) = (coordinates - &floor, 1.0 - (coordinates - &floor));
    let near = |d: &Tensor| (d * (A + 2.0) - (A + 3.0)) * d.square() + 1;
    let far = |d: Tensor| (((&d - 5) * &d + 8) * &d - 4) * A;
    let taps = match mode {
        Mode::Nearest => vec![(coordinates.round(), coordinates.full_like(1))],
        Mode::Linear => vec![(floor.clone(), rest), (floor + 1, t)],
        Mode::Cubic => {
            vec![
                (&floor - 1, far(&t + 1)),
                (&floor + 1, near(&rest)),
                (&floor + 2, far(rest + 1)),
                (floor, near(&t)),
            ]
        }
    };
    let place = |(at, weight): (Tensor, Tensor)| {
        let (at, weight) = match outside {
            Outside::Zeros => (at.clone(), (at.ge(0) & at.le(last)).select(weight, 0)),
            Outside::Reflection(margin) if size > 1 => {
                let span = last + 2.0 * margin;
                (span - margin - ((at + margin) % (2.0 * span) - span).abs(), weight)
            }
            _ => (at, weight),
        };
        (at.clamp(0, last).cast(I64), weight)
    };
    taps.into_iter().map(place).collect()
}

/// The weighted pixels whose sum is the value of `images` at each point, as `[batch, channels, points]`. There are
/// `coordinates` of `[batch, points]` for each spatial axis.
pub(super) fn terms(
    images: &Tensor,
    coordinates: &[Tensor],
    mode: Mode,
    outside: Outside,
) -> Result<impl Iterator<Item = Tensor> + use<>> {
    let sizes = spatial(images)?;
    ensure(
        sizes.len() == coordinates.len() && sizes.len() <= 3,
        "it needs a coordinate for each of up to 3 spatial axes",
    )?;
    let mut corners = vec![(Tensor::new(0_i64), Tensor::ones((), images.dtype()?))];
    for (coordinates, size) in coordinates.iter().zip(sizes) {
        let taps = taps(coordinates, size, mode, outside);
        let extended = corners.iter().flat_map(|(cell, weight)| {
            taps.iter().map(move |tap| (cell * size + &tap.0, weight * &tap.1))
        });
        corners = extended.collect();
    }
    let pixels = images.flatten(2, -1);
    Ok(corners
        .into_iter()
        .map(move |(cell, weight)| pixels.gather(&cell.unsqueeze(1), 2) * weight.unsqueeze(1)))
}

fn grid_sample(site: &mut Site<'_>) -> Lowered {
    use Mode::*;
    let modes = [
        ("linear", Linear),
        ("bilinear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bicubic", Cubic),
    ];
    let (mode, margin) =
        (site.choice("mode", &modes), if site.flag("align_corners", false) { 0.0 } else { 0.5 });
    let paddings = [
        ("zeros", Outside::Zeros),
        ("border", Outside::Border),
        ("reflection", Outside::Reflection(margin)),
    ];
    let outside = site.choice("padding_mode", &paddings);
    one(move |x| {
        let (shape, grid, sizes) = (x[0].shape()?, x[1].shape()?, spatial(&x[0])?);
        ensure(
            grid.rank() == shape.rank() && grid[grid.rank() - 1] == sizes.len(),
            "its grid does not fit its input",
        )?;
        // The grid runs from -1 to 1, and has the last axis first.
        let points = x[1].cast(x[0].dtype()?).flatten(1, -2).flip(2);
        let in_pixels = |(unit, &size): (Tensor, &usize)| {
            (unit + 1) / 2 * (size as f64 - 1.0 + 2.0 * margin) - margin
        };
        let coordinates = Vec::from_iter(points.unbind(2).zip(&sizes).map(in_pixels));
        let values: Tensor = terms(&x[0], &coordinates, mode, outside)?.sum();
        Ok(values.reshape(shape.splice(2..shape.rank(), &grid[1..grid.rank() - 1])?))
    })
}

fn affine_grid(site: &mut Site<'_>) -> Lowered {
    let margin = if site.flag("align_corners", false) { 0.0 } else { 0.5 };
    one(move |x| {
        let ([batch, count, _], sizes) = (sizes_of(&x[0])?, x.sizes(1)?);
        ensure(sizes.len() == count + 2, "its sizes do not fit its matrices")?;
        let (image, dtype) = (Shape::new(&sizes[2..])?, x[0].dtype()?);
        let unit = |axis: usize| {
            let span = (image[axis] as f64 - 1.0 + 2.0 * margin).max(1.0);
            ((positions(&image, axis).cast(dtype) + margin) * (2.0 / span) - 1).broadcast_to(image)
        };
        let points = Vec::from_iter((0..count).rev().map(unit).chain([Tensor::ones(image, dtype)]));
        let mapped = Tensor::stack(&points, -1)
            .reshape([image.count(), count + 1])
            .matmul(&x[0].transpose(1, 2));
        Ok(mapped.reshape(Shape::new([batch, count])?.splice(1..1, &image)?))
    })
}

fn deformable(site: &mut Site<'_>) -> Lowered {
    let geometry = Geometry::of(site);
    let [groups, offset_groups] =
        ["group", "offset_group"].map(|name| site.count(name).unwrap_or(1));
    one(move |x| {
        let (shape, filters, dtype) = (x[0].shape()?, x[1].shape()?, x[0].dtype()?);
        let axes = geometry.place(&spatial(&x[0])?, &spatial(&x[1])?)?;
        let (kernel, output) = (
            Shape::new(&filters[2..])?,
            Shape::new(&Vec::from_iter(axes.iter().map(|it| it.outputs)))?,
        );
        // Each group of offsets is an image of its own.
        let (images, [taps, windows]) =
            (shape[0] * offset_groups, [kernel.count(), output.count()]);
        let offsets = x[2].reshape([images, taps, axes.len(), windows]);
        let line =
            |shape: &Shape, k| positions(shape, k).broadcast_to(shape).reshape([shape.count()]);
        let coordinates = axes.iter().enumerate().map(|(k, axis)| {
            let regular = (line(&kernel, k) * axis.dilation).unsqueeze(1)
                + line(&output, k) * axis.stride
                - axis.before;
            (offsets.index((.., .., k)) + regular.cast(dtype)).flatten(1, 2)
        });
        let grouped = x[0].reshape(shape.splice(0..2, &[images, shape[1] / offset_groups])?);
        let mut columns: Tensor =
            terms(&grouped, &Vec::from_iter(coordinates), Mode::Linear, Outside::Zeros)?.sum();
        if let Some(mask) = x.get(4) {
            columns = &columns * mask.reshape([images, 1, columns.shape()?[2]]);
        }
        let rows = filters[1..].iter().product();
        let y = x[1]
            .reshape([groups, filters[0] / groups, rows])
            .matmul(&columns.reshape([shape[0], groups, rows, windows]));
        biased(y.reshape(output.splice(0..0, &[shape[0], filters[0]])?), x.get(3))
    })
}
