//! Operators whose every result reads several elements along some axes: pools, reductions, and softmax and its kin.

use super::{Entry, Lowered, Site, activate, channels_first, entry, prepare, product};
use crate::ir::layer::{Layer, Operation, Pool};
use crate::model::error::Classify;
use crate::model::tflite::{Result, limits};
use crate::{DType, Tensor};
use keepdim_kernels::int8::Activation;
use keepdim_shape::{AxisSet, Permutation, Shape, keep};

pub(super) const OPERATORS: &[Entry] = &[
    entry("AVERAGE_POOL_2D", (5, 6), 1..=1, |site| pool(site, Pooling::Average)),
    entry("MAX_POOL_2D", (5, 6), 1..=1, |site| pool(site, Pooling::Max)),
    entry("L2_POOL_2D", (5, 6), 1..=1, |site| pool(site, Pooling::RootMeanSquare)),
    entry("MEAN", (27, 1), 2..=2, |site| sum(site, true)),
    entry("SUM", (27, 1), 2..=2, |site| sum(site, false)),
    entry("REDUCE_MAX", (27, 1), 2..=2, |site| site.moving(reduce(site, |x, axes| x.max(axes))?)),
    entry("REDUCE_MIN", (27, 1), 2..=2, |site| site.moving(reduce(site, |x, axes| x.min(axes))?)),
    entry("REDUCE_PROD", (27, 1), 2..=2, |site| {
        site.require(1, &[DType::F32, DType::I32, DType::I64])
            .and_then(|()| reduce(site, |x, axes| x.prod(axes)))
    }),
    entry("REDUCE_ALL", (27, 1), 2..=2, |site| reduce(site, |x, axes| x.all(axes))),
    entry("REDUCE_ANY", (27, 1), 2..=2, |site| reduce(site, |x, axes| x.any(axes))),
    // Their one option repeats the type of the output.
    entry("ARG_MAX", (40, 1), 2..=2, |site| position(site, |x, axis| x.argmax(axis))),
    entry("ARG_MIN", (57, 1), 2..=2, |site| position(site, |x, axis| x.argmin(axis))),
    entry("CUMSUM", (102, 2), 2..=2, cumsum),
    entry("SOFTMAX", (9, 1), 1..=1, softmax),
    entry("LOG_SOFTMAX", (36, 0), 1..=1, |site| {
        by_rows(site, Operation::LogSoftmax, |x| x.log_softmax(-1))
    }),
    entry("L2_NORMALIZATION", (12, 1), 1..=1, |site| {
        site.refuse(site.options.flag(0)?, "a fused activation");
        by_rows(site, Operation::Normalize, |x| x / x.square().sum(keep(-1)).maximum(1e-12).sqrt())
    }),
];

#[derive(Clone, Copy, PartialEq)]
enum Pooling {
    Average,
    Max,
    RootMeanSquare,
}

fn pool(site: &Site<'_>, pooling: Pooling) -> Result<Lowered> {
    let (taps, sliding) = (site.sizes("window", 3, 0)?, site.sliding(5, None)?);
    let (is_quantized, input @ [_, height, width, channels]) =
        (site.is_quantized([0])?, site.inputs[0].sizes()?);
    let (spacing, shape) = sliding.place(input, taps, channels)?;
    let cells = taps[0].min(height) * taps[1].min(width);
    limits::check("cells in a window", cells, site.most_terms())?;
    let lowered = if !is_quantized {
        let window = sliding.window();
        let pool = move |x: Tensor| match pooling {
            Pooling::Average => x.avg_pool2d(taps, window),
            Pooling::Max => x.max_pool2d(taps, window),
            Pooling::RootMeanSquare => x.square().avg_pool2d(taps, window).sqrt(),
        };
        Lowered::unary(move |x| channels_first(x, |x| activate(pool(x), sliding.activation)))
    } else if pooling == Pooling::RootMeanSquare {
        return site.refuse_types();
    } else {
        let kept = site.inputs[0].encoding().or_else(|_| site.output.encoding())?;
        let pool =
            Operation::Pool(Pool { spacing, taps, is_max: pooling == Pooling::Max, fill: None });
        let layer = Layer { activation: sliding.activation, ..Layer::new(pool, &[kept], kept) };
        let lowered = Lowered::layer(1, prepare(layer, &[*site.inputs[0].shape()], shape)?);
        match site.rescaler(0, &Shape::new(shape).or_malformed()?)? {
            Some(layer) => lowered.then(move |y| layer.apply(std::slice::from_ref(y))),
            None => lowered,
        }
    };
    Ok(Lowered { visits: product(shape.into_iter().chain([cells])), ..lowered })
}

impl Site<'_> {
    /// How many elements of the output's type can be summed in 32 bits.
    fn most_terms(&self) -> u64 {
        if self.output.dtype() == DType::I16 { limits::POOLED_INT16 } else { limits::POOLED }
    }

    /// The axes that the second input lists, perhaps twice, and the shape that is left.
    fn reduced(&self) -> Result<(AxisSet, Shape)> {
        let input = self.inputs[0].shape();
        let axes = self.inputs[1].integers("axes")?.into_iter().map(|axis| input.axis(axis));
        let axes = axes.collect::<Result<AxisSet, _>>().or_malformed()?;
        Ok((axes, if self.options.flag(0)? { input.reduced(axes) } else { input.select(!axes) }))
    }
}

fn reduce(site: &Site<'_>, f: fn(&Tensor, AxisSet) -> Tensor) -> Result<Lowered> {
    site.dtype([0])?;
    let (axes, shape) = site.reduced()?;
    Ok(Lowered::unary(move |x| f(x, axes).reshape(shape)))
}

fn sum(site: &Site<'_>, is_mean: bool) -> Result<Lowered> {
    if is_mean && !site.is_quantized([0])? {
        return reduce(site, |x, axes| x.mean(axes));
    } else if !is_mean && site.is_plain(1)? {
        return reduce(site, |x, axes| x.sum(axes));
    }
    let (input, (axes, shape)) = (*site.inputs[0].shape(), site.reduced()?);
    let count = input.select(axes).count();
    limits::check("terms in a sum", count, site.most_terms())?;
    let sum = |inner| site.layer(Operation::Sum { count, inner, is_mean }, Activation::None, shape);
    let span = axes.iter().next().unwrap_or(0)..axes.iter().next_back().map_or(0, |last| last + 1);
    if input[span.clone()].iter().product::<usize>() == count {
        return sum(input[span.end..].iter().product());
    }
    // The kernel needs the axes together, and the order of the terms does not matter.
    let order = Permutation::move_last(axes, &input);
    Ok(sum(1)?.before(0, move |x| x.permute(order)))
}

/// The first of several equal extremes wins.
fn position(site: &Site<'_>, f: fn(&Tensor, usize) -> Tensor) -> Result<Lowered> {
    let (axis, dtype) = (site.inputs[1].axis_of(site.inputs[0].shape())?, site.output.dtype());
    if !matches!(dtype, DType::I32 | DType::I64)
        || site.inputs[0].source.is("UINT32")
        || site.inputs[0].source.is("UINT64")
    {
        return site.refuse_types();
    }
    Ok(Lowered::unary(move |x| f(x, axis).cast(dtype)))
}

fn cumsum(site: &Site<'_>) -> Result<Lowered> {
    site.require(1, &[DType::F32, DType::I32, DType::I64])?;
    let (shape, is_exclusive, is_reversed) =
        (*site.inputs[0].shape(), site.options.flag(0)?, site.options.flag(1)?);
    let axis = site.inputs[1].axis_of(&shape)?;
    let pads = Vec::from_iter((0..shape.rank()).map(|k| (usize::from(k == axis), 0)));
    Ok(Lowered::unary(move |x| {
        let turn = |x: &Tensor| if is_reversed { x.flip(axis) } else { x.clone() };
        let terms = if is_exclusive {
            turn(x).slice(..shape[axis] - 1, axis).pad(&pads, 0)
        } else {
            turn(x)
        };
        turn(&terms.cumsum(axis))
    }))
}

/// An int8 input may have an int16 output.
fn softmax(site: &Site<'_>) -> Result<Lowered> {
    let beta: f32 = site.options.number(0)?;
    site.describe(beta != 1.0, format_args!("beta {beta}"));
    site.inputs[0].shape().size(-1).or_malformed()?;
    if (site.inputs[0].dtype(), site.output.dtype()) == (DType::I8, DType::I16)
        || site.is_quantized([0])?
    {
        return site.each(Operation::Softmax { beta });
    }
    Ok(Lowered::unary(move |x| if beta == 1.0 { x.softmax(-1) } else { (x * beta).softmax(-1) }))
}

/// A function of the last axis, of int8 or of floats.
fn by_rows(site: &Site<'_>, quantized: Operation, f: fn(&Tensor) -> Tensor) -> Result<Lowered> {
    site.require(1, &[DType::F32, DType::I8])?;
    site.inputs[0].shape().size(-1).or_malformed()?;
    if site.is_quantized([0])? { site.each(quantized) } else { Ok(Lowered::unary(f)) }
}
