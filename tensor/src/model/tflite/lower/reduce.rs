//! Pools, means and softmax.

use super::{Lowered, Site, activate, channels_first};
use crate::Tensor;
use crate::ir::layer::{Layer, Operation, Pool};
use crate::model::tflite::error::Classify;
use crate::model::tflite::operation::Sliding;
use crate::model::tflite::{Result, limits};
use keepdim_kernels::int8::Activation;
use keepdim_shape::{AxisSet, Permutation};

pub(super) fn pool(
    site: &Site<'_>,
    sliding: Sliding,
    taps: [usize; 2],
    is_max: bool,
) -> Result<Lowered> {
    let (is_int8, [_, height, width, channels]) = (site.is_int8(1)?, site.inputs[0].sizes()?);
    let (spacing, shape) = site.place(&sliding, taps, channels)?;
    let cells = taps[0].min(height) * taps[1].min(width);
    limits::check("cells in a window", cells, limits::POOLED)?;
    let lowered = if is_int8 {
        let kept = site.kept_quantization()?.map_or_else(|| site.output.quantization(), Ok)?;
        let pool = Operation::Pool(Pool { spacing, taps, is_max, fill: None });
        let layer = Layer { activation: sliding.activation, ..Layer::new(pool, &[kept], kept) };
        Lowered::layer(layer, &[*site.inputs[0].shape()], shape)?
    } else {
        let pool = if is_max { Tensor::max_pool2d } else { Tensor::avg_pool2d };
        Lowered::unary(move |x| {
            channels_first(x, |x| activate(pool(&x, taps, sliding.window()), sliding.activation))
        })
    };
    Ok(Lowered { visits: site.output.shape().count() as u64 * cells as u64, ..lowered })
}

/// An axis may be listed twice.
pub(super) fn mean(site: &Site<'_>, keeps_axes: bool) -> Result<Lowered> {
    let (is_int8, input) = (site.is_int8(1)?, *site.inputs[0].shape());
    let axes = site.inputs[1].integers("axes")?.into_iter().map(|axis| input.axis(axis));
    let axes = axes.collect::<Result<AxisSet, _>>().or_malformed()?;
    let shape = if keeps_axes { input.reduced(axes) } else { input.select(!axes) };
    if !is_int8 {
        return Ok(Lowered::unary(move |x| x.mean(axes).reshape(shape)));
    }
    let count = input.select(axes).count();
    limits::check("terms in a mean", count, limits::POOLED)?;
    let mean = |inner| site.layer(Operation::Mean { count, inner }, Activation::None, 1, shape);
    let span = axes.iter().next().unwrap_or(0)..axes.iter().next_back().map_or(0, |last| last + 1);
    if input[span.clone()].iter().product::<usize>() == count {
        return mean(input[span.end..].iter().product());
    }
    // The kernel needs the axes together, and the order of the terms does not matter.
    let rows = mean(1)?.function;
    let order = Permutation::move_last(axes, &input);
    Ok(Lowered::unary(move |x| rows(&[x.permute(order)])))
}

pub(super) fn softmax(site: &Site<'_>, beta: f32) -> Result<Lowered> {
    let shape = site.inputs[0].shape();
    shape.size(-1).or_malformed()?;
    if site.is_int8(1)? {
        return site.layer(Operation::Softmax { beta }, Activation::None, 1, shape);
    }
    Ok(Lowered::unary(move |x| if beta == 1.0 { x.softmax(-1) } else { (x * beta).softmax(-1) }))
}
