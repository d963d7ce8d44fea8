//! `Resize`, one axis at a time. Each output is a weighted sum of a few inputs, by tables that the shapes decide.

use super::movement::listed_axes;
use super::prelude::*;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Resize", 11, 1..=4, resize),
    entry("Upsample", 9, 2..=2, |site| {
        site.fix([1]);
        let sampling =
            Sampling { mapping: Mapping::Asymmetric, round: f64::floor, ..Sampling::of(site) };
        one(move |x| {
            let lines = scaled(&x[0].shape()?, None, &x.floats(1)?)?;
            sampling.apply(x, &lines)
        })
    }),
];

#[derive(Clone, Copy)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// How a position in the output maps to one in the input.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    HalfPixelForNearest,
    AlignCorners,
    Asymmetric,
    CropAndResize,
}

struct Sampling {
    mode: Mode,
    mapping: Mapping,
    round: fn(f64) -> f64,
    cubic_coefficient: f64,
    antialiases: bool,
    excludes_outside: bool,
    extrapolated: f64,
}

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Line {
    axis: usize,
    input: usize,
    output: usize,
    /// The scale as a fraction, so that a ratio of sizes maps whole positions exactly.
    scale: [f64; 2],
    /// The part of the input that `CropAndResize` takes, from 0 to 1.
    region: [f64; 2],
}

/// Keys's cubic kernel, at a `distance` that is not negative.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
        _ => 0.0,
    }
}

/// The nearest multiple of a half, if `position` misses that only as a scale's rounding to `f32` would make it.
/// With a scale of 1.2, output 6 must read input 5, and not 4.
fn snapped(position: f64) -> f64 {
    let nearest = (2.0 * position).round() / 2.0;
    let slack = (position.abs() + 0.5) * f64::from(f32::EPSILON) / 2.0;
    if (position - nearest).abs() <= slack.min(0.01) { nearest } else { position }
}

impl Sampling {
    fn of(site: &mut Site<'_>) -> Self {
        use Mapping::*;
        let mappings = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("tf_half_pixel_for_nn", HalfPixelForNearest),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_crop_and_resize", CropAndResize),
        ];
        let half_down: fn(f64) -> f64 = |x| (x - 0.5).ceil();
        let roundings = [
            ("round_prefer_floor", half_down),
            ("round_prefer_ceil", |x| (x + 0.5).floor()),
            ("floor", f64::floor),
            ("ceil", f64::ceil),
        ];
        Self {
            mode: site.choice(
                "mode",
                &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("cubic", Mode::Cubic)],
            ),
            mapping: site.choice("coordinate_transformation_mode", &mappings),
            round: site.choice("nearest_mode", &roundings),
            cubic_coefficient: site.float("cubic_coeff_a").unwrap_or(-0.75),
            antialiases: site.flag("antialias", false),
            excludes_outside: site.flag("exclude_outside", false),
            extrapolated: site.float("extrapolation_value").unwrap_or(0.0),
        }
    }

    /// The position in the input of an output's `position`.
    fn source(&self, line: &Line, position: usize) -> f64 {
        let (x, input, output) = (position as f64, line.input as f64, line.output as f64);
        let (unscaled, [start, end]) = (|x: f64| x * line.scale[1] / line.scale[0], line.region);
        match self.mapping {
            Mapping::PytorchHalfPixel | Mapping::AlignCorners if line.output == 1 => 0.0,
            Mapping::HalfPixel | Mapping::PytorchHalfPixel => unscaled(x + 0.5) - 0.5,
            Mapping::HalfPixelSymmetric => {
                (input - unscaled(output)) / 2.0 + unscaled(x + 0.5) - 0.5
            }
            Mapping::HalfPixelForNearest => unscaled(x + 0.5),
            Mapping::AlignCorners => x * (input - 1.0) / (output - 1.0),
            Mapping::Asymmetric => unscaled(x),
            Mapping::CropAndResize if line.output == 1 => (start + end) / 2.0 * (input - 1.0),
            Mapping::CropAndResize => {
                start * (input - 1.0) + x * (end - start) * (input - 1.0) / (output - 1.0)
            }
        }
    }

    fn along(&self, x: &Tensor, line: &Line) -> Result<Tensor> {
        let Line { axis, output, .. } = *line;
        let (last, dtype, rank) = (line.input as f64 - 1.0, x.dtype()?, rank(x)?);
        ensure(last >= 0.0 || output == 0, "an empty axis cannot grow")?;
        let clamped = |position: f64| position.min(last).max(0.0) as i64;
        let radius = match self.mode {
            Mode::Nearest => {
                return Ok(x.take(
                    &Tensor::from_fn([output], |k| {
                        clamped((self.round)(snapped(self.source(line, k))))
                    }),
                    axis,
                ));
            }
            Mode::Linear => 1.0,
            Mode::Cubic => 2.0,
        };
        // Against aliasing, the kernel widens as the axis shrinks.
        let width = if self.antialiases { (line.scale[1] / line.scale[0]).max(1.0) } else { 1.0 };
        let half = size((radius * width).ceil() as i64)?;
        let tap = |k: usize| {
            let source = self.source(line, k % output);
            (source, source.floor() + 1.0 + (k / output) as f64 - half as f64)
        };
        let weights = Tensor::from_fn([2 * half, output], |k| {
            let (source, position) = tap(k);
            let distance = (position - source).abs() / width;
            match self.mode {
                _ if self.excludes_outside && !(0.0..=last).contains(&position) => 0.0,
                Mode::Cubic => cubic(distance, self.cubic_coefficient),
                _ => (1.0 - distance).max(0.0),
            }
        });
        let totals = weights.sum(0);
        let weights = (weights / totals.eq(0).select(1, &totals)).cast(dtype);
        let weights = (axis + 1..rank).fold(weights, |weights, _| weights.unsqueeze(-1));
        Ok((x.take(&Tensor::from_fn([2 * half, output], |k| clamped(tap(k).1)), axis) * weights)
            .sum(axis))
    }

    fn apply(&self, x: &Inputs<'_>, lines: &[Line]) -> Result<Tensor> {
        let dtype = x[0].dtype()?;
        let is_exact = dtype.is_float() || matches!(self.mode, Mode::Nearest);
        let (mut y, mut is_outside) = (if is_exact { x[0].clone() } else { x[0].cast(F64) }, None);
        for line in lines {
            x.run.check_size(line.output, 8)?;
            if line.output == line.input
                && (0..line.output).all(|k| self.source(line, k) == k as f64)
            {
                continue;
            }
            y = self.along(&y, line)?.check()?;
            if self.mapping == Mapping::CropAndResize {
                let inside = 0.0..=line.input as f64 - 1.0;
                let own = Tensor::from_fn(positions(&y.shape()?, line.axis).shape()?, |k| {
                    !inside.contains(&self.source(line, k))
                });
                is_outside = Some(is_outside.into_iter().fold(own, |a, b: Tensor| a | b));
            }
        }
        let y = if is_exact { y } else { y.round().cast(dtype) };
        Ok(is_outside
            .into_iter()
            .fold(y, |y, mask| mask.select(Tensor::new(self.extrapolated).cast(dtype), y)))
    }
}

/// The lines for a scale on each of the `listed` axes.
fn scaled(shape: &Shape, listed: Option<&[i64]>, scales: &[f64]) -> Result<Vec<Line>> {
    let axes = listed_axes(listed, shape, shape.rank())?;
    ensure(
        axes.len() == scales.len() && scales.iter().all(|&it| it > 0.0),
        "it needs a positive scale for each axis",
    )?;
    let line = |(axis, &scale): (usize, &f64)| {
        // In `f32`, as the scale is, 10 times 0.7 is 7 and not just under.
        let output = size((shape[axis] as f32 * scale as f32) as i64)?;
        Ok(Line { axis, input: shape[axis], output, scale: [scale, 1.0], region: [0.0, 1.0] })
    };
    axes.into_iter().zip(scales).map(line).collect()
}

/// The lines for a size on each. To keep the aspect ratio, `prefers` says which of two scales all of them take.
fn sized(
    shape: &Shape,
    listed: Option<&[i64]>,
    sizes: &[usize],
    prefers: Option<fn(&f64, &f64) -> bool>,
) -> Result<Vec<Line>> {
    let axes = listed_axes(listed, shape, shape.rank())?;
    ensure(axes.len() == sizes.len(), "it needs a size for each axis")?;
    let line = |(axis, &output): (usize, &usize)| Line {
        axis,
        input: shape[axis],
        output,
        scale: [output as f64, shape[axis] as f64],
        region: [0.0, 1.0],
    };
    let mut lines = Vec::from_iter(axes.into_iter().zip(sizes).map(line));
    let best = |prefers: fn(&f64, &f64) -> bool| {
        lines
            .iter()
            .map(|it| it.scale)
            .reduce(|a, b| if prefers(&(b[0] / b[1]), &(a[0] / a[1])) { b } else { a })
    };
    if let Some(scale) = prefers.and_then(best) {
        for line in &mut lines {
            (line.scale, line.output) =
                (scale, size((line.input as f64 * scale[0] / scale[1]).round() as i64)?);
        }
    }
    Ok(lines)
}

fn resize(site: &mut Site<'_>) -> Lowered {
    site.fix(1..3);
    let (sampling, listed) = (Sampling::of(site), site.ints("axes"));
    let less: fn(&f64, &f64) -> bool = f64::lt;
    let prefers = site.choice(
        "keep_aspect_ratio_policy",
        &[("stretch", None), ("not_larger", Some(less)), ("not_smaller", Some(f64::gt))],
    );
    one(move |x| {
        let (shape, listed) = (x[0].shape()?, listed.as_deref());
        let mut lines = match x.optional(3, Inputs::sizes)?.filter(|sizes| !sizes.is_empty()) {
            Some(sizes) => sized(&shape, listed, &sizes, prefers)?,
            None => scaled(&shape, listed, &x.floats(2)?)?,
        };
        if sampling.mapping == Mapping::CropAndResize {
            let (region, count) = (x.floats(1)?, lines.len());
            ensure(region.len() == 2 * count, "its region needs a start and an end for each axis")?;
            lines
                .iter_mut()
                .enumerate()
                .for_each(|(k, line)| line.region = [region[k], region[count + k]]);
        }
        sampling.apply(x, &lines)
    })
}
