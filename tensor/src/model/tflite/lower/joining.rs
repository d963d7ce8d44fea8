//! Operators that join arrays, split them, or add borders.

use super::{Entry, Lowered, Site, entry};
use crate::Tensor;
use crate::model::error::{Classify, malformed};
use crate::model::tflite::Result;
use crate::model::tflite::operand::Operand;

pub(super) const OPERATORS: &[Entry] = &[
    entry("CONCATENATION", (10, 2), 1..=usize::MAX, concatenate).or_empty(),
    entry("PACK", (59, 2), 1..=usize::MAX, pack),
    entry("UNPACK", (64, 2), 1..=1, unpack),
    // The option of these two repeats the number of outputs.
    entry("SPLIT", (35, 1), 2..=2, split),
    entry("SPLIT_V", (79, 1), 3..=3, split_unevenly).or_empty(),
    entry("PAD", (22, 0), 2..=3, pad),
    entry("PADV2", (43, 0), 2..=3, pad),
    entry("MIRROR_PAD", (77, 1), 2..=2, mirror_pad),
];

fn concatenate(site: &Site<'_>) -> Result<Lowered> {
    site.refuse(site.options.flag(1)?, "a fused activation");
    let axis: i32 = site.options.number(0)?;
    site.moving(Lowered::new(0..site.inputs.len(), move |x| Tensor::concat(x, axis)))
}

fn pack(site: &Site<'_>) -> Result<Lowered> {
    let (count, axis): (i32, i32) = (site.options.number(0)?, site.options.number(1)?);
    if usize::try_from(count) != Ok(site.inputs.len()) {
        return malformed(format!("it has {} inputs, and claims {count}", site.inputs.len()));
    }
    site.moving(Lowered::new(0..site.inputs.len(), move |x| Tensor::stack(x, axis)))
}

/// Cuts input `k` along `axis` into parts of `sizes`, and applies `finish` to each.
fn parts(
    site: &Site<'_>,
    k: usize,
    axis: usize,
    sizes: Vec<usize>,
    finish: fn(Tensor, usize) -> Tensor,
) -> Result<Lowered> {
    let whole = site.inputs[k].shape()[axis];
    if sizes.len() != site.outputs.len() || sizes.iter().sum::<usize>() != whole {
        return malformed(format!(
            "a size of {whole} does not split into its {} outputs",
            site.outputs.len()
        ));
    }
    let differs = |output: &Operand<'_>| output.scaling().ok() != site.output.scaling().ok();
    site.refuse(site.outputs.iter().any(differs), "outputs whose quantisations differ");
    site.moving(Lowered::several([k], move |x| {
        x[0].split(&sizes, axis).map(|part| finish(part, axis)).collect()
    }))
}

fn unpack(site: &Site<'_>) -> Result<Lowered> {
    let axis = site.inputs[0].shape().axis(site.options.number::<i32>(1)?).or_malformed()?;
    parts(site, 0, axis, vec![1; site.outputs.len()], |part, axis| part.squeeze(axis))
}

/// The axis comes before the array.
fn split(site: &Site<'_>) -> Result<Lowered> {
    let (shape, count) = (site.inputs[1].shape(), site.outputs.len());
    let axis = site.inputs[0].axis_of(shape)?;
    parts(site, 1, axis, vec![shape[axis] / count; count], |part, _| part)
}

/// A size of -1 takes what the others leave.
fn split_unevenly(site: &Site<'_>) -> Result<Lowered> {
    let (shape, sizes) = (site.inputs[0].shape(), site.inputs[1].integers("sizes")?);
    let axis = site.inputs[2].axis_of(shape)?;
    let rest = shape[axis]
        .saturating_sub(sizes.iter().filter_map(|&size| usize::try_from(size).ok()).sum());
    parts(
        site,
        0,
        axis,
        sizes.iter().map(|&size| usize::try_from(size).unwrap_or(rest)).collect(),
        |part, _| part,
    )
}

/// The cells before and after each of `count` axes, which `operand` lists.
pub(in super::super) fn pairs(operand: &Operand<'_>, count: usize) -> Result<Vec<(usize, usize)>> {
    Ok(operand.naturals("paddings", 2 * count)?.chunks(2).map(|pair| (pair[0], pair[1])).collect())
}

/// The padding is the third input, or else stands for 0.
fn pad(site: &Site<'_>) -> Result<Lowered> {
    let pads = pairs(&site.inputs[1], site.inputs[0].shape().rank())?;
    let mut fill = site.zero().into();
    if let Some(given) = site.inputs.get(2) {
        site.dtype([0, 2])?;
        let mut value = given.constant("paddings")?.clone();
        if let Some(layer) = site.rescaler(2, given.shape())? {
            value = layer.apply(&[value]);
        }
        fill = value.nth(0).map_err(|error| *error.kind()).or_malformed()?;
    }
    site.view(move |x| x.pad(&pads, fill))
}

/// Mode 0 reflects about the first and last cells, and mode 1 repeats them.
fn mirror_pad(site: &Site<'_>) -> Result<Lowered> {
    let (shape, skip) = (*site.inputs[0].shape(), usize::from(!site.options.flag(0)?));
    site.describe(true, if skip == 1 { "REFLECT" } else { "SYMMETRIC" });
    let pads = pairs(&site.inputs[1], shape.rank())?;
    if pads.iter().zip(&*shape).any(|(&(before, after), &size)| before.max(after) + skip > size) {
        return malformed(format!("{shape} is too small to mirror by {pads:?}"));
    }
    site.view(move |x| {
        let padded = pads.iter().enumerate().filter(|&(_, &pad)| pad != (0, 0));
        padded.fold(x.clone(), |x, (axis, &(before, after))| {
            let mirrored = |range: std::ops::Range<usize>| x.slice(range, axis).flip(axis);
            let end = shape[axis] - skip;
            Tensor::concat(&[&mirrored(skip..skip + before), &x, &mirrored(end - after..end)], axis)
        })
    })
}
