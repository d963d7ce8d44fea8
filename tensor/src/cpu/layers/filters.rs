//! Convolutions, fully connected layers and products of matrices.

use super::constant::{Constant, Describe, Lend, number};
use super::{Callee, Kernel, Placed, multiplier};
use crate::DType;
use crate::ir::layer::{Encoding, Weights};
use keepdim_kernels::int8::{self, Filters, FrameFilters, Geometry, Multiplier, Output, Scratch};
use keepdim_kernels::quantized::{self, Accumulator};
use keepdim_kernels::{Error, Result};
use keepdim_shape::Spacing;
use std::sync::Arc;

/// The filters of a layer in any order of storage, and what takes their sums to the output's scale.
pub(super) struct Bank<'a> {
    /// Weight `k` of a filter.
    pub weight: &'a dyn Fn(usize, usize) -> i8,
    pub depth: usize,
    pub bias: &'a [i64],
    pub multipliers: Vec<Multiplier>,
}

/// What [`Filters`] borrows.
pub(super) struct Packed {
    words: Vec<u32>,
    depth: usize,
    multipliers: Vec<Multiplier>,
    input_zero_point: i8,
    output: Output,
}

/// What [`FrameFilters`] borrows.
struct Frames(Packed);

/// What [`quantized::Weights`] borrows.
pub(super) struct Blocked<S> {
    packed: Vec<i8>,
    depth: usize,
    bias: Vec<S>,
    multipliers: Vec<Multiplier>,
}

impl Bank<'_> {
    /// For the kernels of `int8`.
    pub fn pack(self, input: Encoding, output: Output) -> Result<Packed> {
        let (Self { weight, depth, bias, multipliers }, input_zero_point) =
            (self, input.zero_point() as i8);
        let values = Vec::from_iter(
            (0..bias.len()).flat_map(|filter| (0..depth).map(move |k| weight(filter, k))),
        );
        let (bias, mut words) = (
            Vec::from_iter(bias.iter().map(|&bias| bias as i32)),
            vec![0; Filters::packed_len(bias.len(), depth)],
        );
        Filters::pack(&values, &bias, input_zero_point, &mut words)?;
        Ok(Packed { words, depth, multipliers, input_zero_point, output })
    }

    /// For the kernels of `quantized`. `convert` gives a bias the type of the sums.
    pub fn block<S: Accumulator>(self, groups: usize, convert: fn(i64) -> S) -> Blocked<S> {
        let Self { weight, depth, bias, multipliers } = self;
        let packed =
            quantized::Weights::<S>::pack([groups, bias.len() / groups, depth], weight).collect();
        Blocked { packed, depth, bias: bias.iter().copied().map(convert).collect(), multipliers }
    }
}

impl Packed {
    fn describe_words(&self) -> Constant {
        let word = |word: &u32| number(word, format!("{word:#010x}"));
        Constant::array(self.words.iter().map(word), size_of::<u32>(), true)
    }
}

impl Lend for Frames {
    type Lent<'a> = FrameFilters<'a>;

    fn lend(&self) -> FrameFilters<'_> {
        FrameFilters::new(&self.0.words, self.0.depth, &self.0.multipliers, self.0.output)
    }
}

impl Describe for Frames {
    fn describe(&self) -> Constant {
        let Packed { depth, multipliers, output, .. } = &self.0;
        let fields =
            [self.0.describe_words(), depth.describe(), multipliers.describe(), output.describe()];
        Constant::new("keepdim_kernels::int8::FrameFilters<'_>", fields)
    }
}

impl Lend for Packed {
    type Lent<'a> = Filters<'a>;

    fn lend(&self) -> Filters<'_> {
        Filters::new(&self.words, self.depth, &self.multipliers, self.input_zero_point, self.output)
    }
}

impl Describe for Packed {
    fn describe(&self) -> Constant {
        let words = self.describe_words();
        let Self { depth, multipliers, input_zero_point: zero, output, .. } = self;
        Constant::new(
            "Filters<'_>",
            [words, depth.describe(), multipliers.describe(), zero.describe(), output.describe()],
        )
    }
}

impl<S: Accumulator> Lend for Blocked<S> {
    type Lent<'a> = quantized::Weights<'a, S>;

    fn lend(&self) -> Self::Lent<'_> {
        quantized::Weights::new(&self.packed, self.depth, &self.bias, &self.multipliers)
    }
}

impl<S: Accumulator + Describe + Lend> Describe for Blocked<S> {
    fn describe(&self) -> Constant {
        let Self { packed, depth, bias, multipliers } = self;
        let ty = format!("keepdim_kernels::quantized::Weights<'_, {}>", std::any::type_name::<S>());
        Constant::new(
            ty,
            [packed.describe(), depth.describe(), bias.describe(), multipliers.describe()],
        )
    }
}

/// A multiplier for each of the weights' scales.
fn multipliers(placed: &Placed<'_>, weights: &Weights) -> Result<Vec<Multiplier>> {
    let (from, to) = placed.ends();
    weights
        .scales
        .iter()
        .map(|&scale| Multiplier::of_product(from.scale(), scale, to.scale()))
        .collect()
}

/// The multiplier of a product of matrices that have one scale each.
pub(super) fn product_multiplier(a: f32, b: f32, output: f32) -> Result<Multiplier> {
    Multiplier::of_product(a, b, output)?;
    multiplier(f64::from(a * b) / f64::from(output))
}

pub(super) fn convolve(
    placed: &Placed<'_>,
    spacing: &Spacing,
    weights: &Weights,
) -> Result<Kernel> {
    let (geometry, depth) = (
        placed.geometry(spacing, [weights.shape[1], weights.shape[2]]),
        weights.shape.count() / weights.shape[0],
    );
    let weight = &|filter, k| weights.values[filter * depth + k];
    let bank =
        Bank { weight, depth, bias: &weights.bias, multipliers: multipliers(placed, weights)? };
    general(placed, geometry, bank, weights.has_wide_sums)
}

pub(super) fn fully_connected(placed: &Placed<'_>, weights: &Weights) -> Result<Kernel> {
    let ((from, to), depth) = (placed.ends(), weights.shape[1]);
    let multipliers = match *weights.scales {
        [scale] => vec![product_multiplier(from.scale(), scale, to.scale())?],
        _ => multipliers(placed, weights)?,
    };
    let weight = &|filter, k| weights.values[filter * depth + k];
    let rows = Geometry::new([placed.shapes[0].count() / depth, 1, 1, depth], [1, 1], [1, 1]);
    general(
        placed,
        rows,
        Bank { weight, depth, bias: &weights.bias, multipliers },
        weights.has_wide_sums,
    )
}

pub(super) fn depthwise(
    placed: &Placed<'_>,
    spacing: &Spacing,
    weights: &Weights,
) -> Result<Kernel> {
    let (geometry, count) =
        (placed.geometry(spacing, [weights.shape[1], weights.shape[2]]), weights.shape[3]);
    let (weight, depth) =
        (&|filter, k| weights.values[k * count + filter], weights.shape.count() / count);
    let bank =
        Bank { weight, depth, bias: &weights.bias, multipliers: multipliers(placed, weights)? };
    let ([batch, .., channels], from, bounds) =
        (geometry.input(), placed.layer.inputs[0], placed.bounds()?);
    Ok(match (from.dtype, channels == count) {
        // With one channel it is a plain convolution, whose kernel is the faster for that.
        _ if channels == 1 => return general(placed, geometry, bank, weights.has_wide_sums),
        (DType::I16, false) => return general(placed, geometry, bank, weights.has_wide_sums),
        (DType::I16, true) => {
            let weights = bank.block(1, |bias| bias);
            function!(quantized::convolve_depthwise(; geometry, weights, bounds), [i16] => i16)
        }
        (_, true) if batch == 1 && covers_image(&geometry) && channels % 4 == 0 => {
            let mut packed = bank.pack(from, placed.output()?)?;
            let bias = Vec::from_iter(weights.bias.iter().map(|&bias| bias as i32));
            FrameFilters::pack(&weights.values, &bias, packed.input_zero_point, &mut packed.words)?;
            let run = move |filters: &Frames, x: &[&[i8]], out: &mut [i8]| {
                filters.lend().run(x[0], channels, out)
            };
            Kernel {
                takes_spaced_rows: true,
                ..Kernel::method(("filter_frames_int8", None), Frames(packed), run)
            }
        }
        _ => {
            let packed = bank.pack(from, placed.output()?)?;
            let scratch = Scratch::convolve_depthwise(&geometry, &packed.lend())?;
            with_windows(
                "convolve_depthwise_int8",
                int8::convolve_depthwise,
                geometry,
                packed,
                scratch,
            )
        }
    })
}

/// Whether there is one window, which is exactly the image. Most layers of a streaming model are like that.
fn covers_image(geometry: &Geometry) -> bool {
    let [_, height, width, _] = geometry.input();
    (geometry.outputs(), geometry.before(), geometry.dilation(), geometry.taps())
        == ([1; 2], [0; 2], [1; 2], [height, width])
}

/// A convolution with any number of groups.
fn general(
    placed: &Placed<'_>,
    geometry: Geometry,
    bank: Bank<'_>,
    has_wide_sums: bool,
) -> Result<Kernel> {
    let (from, [height, width], [.., channels]) =
        (placed.layer.inputs[0], geometry.taps(), geometry.input());
    if from.dtype == DType::I16 {
        let (groups, bounds) = (channels / (bank.depth / height / width), placed.bounds()?);
        return Ok(if has_wide_sums {
            let weights = bank.block(groups, |bias| bias);
            function!(quantized::convolve(; geometry, weights, bounds), [i16] => i16)
        } else {
            let weights = bank.block(groups, |bias| bias as i32);
            function!(quantized::convolve(; geometry, weights, bounds), [i16] => i16)
        });
    }
    let is_one_row = covers_image(&geometry) && bank.depth == placed.shapes[0].count();
    let packed = bank.pack(from, placed.output()?)?;
    if !is_one_row {
        let scratch = Scratch::convolve(&geometry, &packed.lend())?;
        return Ok(with_windows("convolve_int8", int8::convolve, geometry, packed, scratch));
    }
    let (scratch, packed) = (Some(Scratch::dense(&packed.lend(), 1)?), Arc::new(packed));
    let (callee, arguments) = (Callee::Method { name: "dense_int8", size: None }, packed.clone());
    let kernel = Kernel::with(callee, vec![arguments], move |x, out, scratch| {
        int8::dense(&packed.lend(), x[0], out, scratch)
    });
    Ok(Kernel { scratch, ..kernel })
}

type Convolve = fn(&Geometry, &Filters<'_>, &[i8], &mut [i8], &mut [i8]) -> Result;

fn with_windows(
    name: &'static str,
    run: Convolve,
    geometry: Geometry,
    packed: Packed,
    scratch: Scratch,
) -> Kernel {
    let (callee, packed) = (Callee::Method { name, size: None }, Arc::new(packed));
    let kernel =
        Kernel::with(callee, vec![Arc::new(geometry), packed.clone()], move |x, out, scratch| {
            run(&geometry, &packed.lend(), x[0], out, scratch)
        });
    Kernel { scratch: Some(scratch), ..kernel }
}

pub(super) fn matmul(placed: &Placed<'_>) -> Result<Kernel> {
    let ((a, to), b, result) = (placed.ends(), placed.layer.inputs[1], placed.result);
    let sizes = [result.size(-2)?, placed.shapes[0].size(-1)?, result.size(-1)?];
    let (zero_points, bounds) = ([a.zero_point(), b.zero_point()], placed.bounds()?);
    let by = product_multiplier(a.scale(), b.scale(), to.scale())?;
    Ok(
        activations!(to.dtype, T => function!(quantized::matmul(; sizes, zero_points, by, bounds), [T, T] => T)),
    )
}
