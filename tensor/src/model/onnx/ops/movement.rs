//! Operators that move elements, and compute nothing.

use super::general;
use super::prelude::*;
use crate::{Blocks, Channels, Scalar};

pub(super) const ENTRIES: &[Entry] = &[
    entry("Identity", 1, 1..=1, |_| general(1, |values, _| Ok(values))),
    entry("Dropout", 7, 1..=3, dropout),
    entry("Reshape", 5, 2..=2, reshape),
    entry("Flatten", 1, 1..=1, flatten),
    entry("Squeeze", 1, 1..=2, squeeze),
    entry("Unsqueeze", 1, 1..=2, unsqueeze),
    entry("Transpose", 1, 1..=1, transpose),
    entry("Expand", 8, 2..=2, |_| {
        one(|x| Ok(x[0].broadcast_to(x[0].shape()?.broadcast(&Shape::new(&x.ints(1)?)?)?)))
    }),
    entry("Tile", 6, 2..=2, |_| one(tile)),
    entry("Concat", 4, 1..=ANY, concat),
    entry("Split", 2, 1..=2, split),
    entry("Slice", 10, 3..=5, |_| one(slice)),
    entry("Pad", 11, 2..=4, pad),
    entry("CenterCropPad", 18, 2..=2, center),
    entry("Trilu", 14, 1..=2, triangle),
    entry("DepthToSpace", 1, 1..=1, |site| blocks(site, Tensor::depth_to_space)),
    entry("SpaceToDepth", 1, 1..=1, |site| blocks(site, Tensor::space_to_depth)),
];

/// Outside training it changes nothing, whatever its ratio and its seed.
fn dropout(site: &mut Site<'_>) -> Lowered {
    site.fix(1..3);
    let _ = (site.float("ratio"), site.int("seed"));
    several(2, |x| {
        let is_training =
            x.optional(2, Inputs::int)? == Some(1) && x.optional(1, Inputs::float)? != Some(0.0);
        ensure(
            !is_training,
            "it is in training mode, and would draw random numbers: export the model after `eval()`",
        )?;
        Ok(vec![x[0].clone(), Tensor::full(x[0].shape()?, true, Bool)])
    })
}

fn reshape(site: &mut Site<'_>) -> Lowered {
    let allows_zero = site.flag("allowzero", false);
    one(move |x| {
        let (shape, mut sizes) = (x[0].shape()?, x.ints(1)?);
        for (axis, size) in
            sizes.iter_mut().enumerate().filter(|(_, size)| **size == 0 && !allows_zero)
        {
            *size = shape.size(axis)? as i64;
        }
        Ok(x[0].reshape(&sizes))
    })
}

/// `x` as a matrix, whose columns are its axes from `axis` on.
pub(super) fn as_matrix(x: &Tensor, axis: i64) -> Result<Tensor> {
    let shape = x.shape()?;
    let axis = if axis == shape.rank() as i64 { shape.rank() } else { shape.axis(axis)? };
    Ok(x.reshape([&shape[..axis], &shape[axis..]].map(|sizes| sizes.iter().product::<usize>())))
}

fn flatten(site: &mut Site<'_>) -> Lowered {
    let axis = site.axis(1);
    one(move |x| as_matrix(&x[0], axis))
}

fn squeeze(site: &mut Site<'_>) -> Lowered {
    let axes = site.ints("axes");
    one(move |x| {
        let shape = x[0].shape()?;
        let dropped = match x.ints_or(1, &axes)?.filter(|axes| !axes.is_empty()) {
            Some(axes) => Axes::from(&axes[..]).resolve(&shape)?,
            None => (0..shape.rank()).filter(|&axis| shape[axis] == 1).collect(),
        };
        Ok(dropped.iter().rev().fold(x[0].clone(), |y, axis| y.squeeze(axis)))
    })
}

fn unsqueeze(site: &mut Site<'_>) -> Lowered {
    let axes = site.ints("axes");
    one(move |x| {
        let Some(axes) = x.ints_or(1, &axes)? else { return invalid("it has no axes") };
        let added =
            Axes::from(&axes[..]).resolve(&Shape::new(&vec![1; rank(&x[0])? + axes.len()])?)?;
        Ok(added.iter().fold(x[0].clone(), |y, axis| y.unsqueeze(axis)))
    })
}

fn transpose(site: &mut Site<'_>) -> Lowered {
    let order = site.ints("perm");
    one(move |x| match &order {
        Some(order) => Ok(x[0].permute(order)),
        None => Ok(x[0].permute(&Vec::from_iter((0..rank(&x[0])?).rev()))),
    })
}

fn tile(x: &Inputs<'_>) -> Result<Tensor> {
    let repeats = x.sizes(1)?;
    ensure(repeats.len() == rank(&x[0])?, "it needs a number of repeats for each axis")?;
    Ok(x[0].tile(&repeats))
}

fn concat(site: &mut Site<'_>) -> Lowered {
    let axis = site.required("axis", Site::int).unwrap_or(0);
    one(move |x| Ok(Tensor::concat(&Vec::from_iter(x.all()), axis)))
}

/// The lengths of `count` parts of `size`, of which all but the last have `each`.
pub(super) fn parts(size: usize, each: usize, count: usize) -> Vec<usize> {
    (0..count).map(|k| size.saturating_sub(k * each).min(each)).collect()
}

fn split(site: &mut Site<'_>) -> Lowered {
    let (axis, lengths, count) = (site.axis(0), site.ints("split"), site.outputs());
    let may_be_uneven = site.opset >= 18;
    if site.count("num_outputs").unwrap_or(count) != count || count == 0 {
        site.fault("it has the wrong number of outputs");
    }
    several(count, move |x| {
        let total = x[0].shape()?.size(axis)?;
        let lengths = match x.ints_or(1, &lengths)?.filter(|lengths| !lengths.is_empty()) {
            Some(lengths) => lengths.into_iter().map(size).collect::<Result<_>>()?,
            None if may_be_uneven || total % count == 0 => {
                parts(total, total.div_ceil(count), count)
            }
            None => return invalid("the axis does not divide among its outputs"),
        };
        ensure(lengths.len() == count, "it needs a length for each output")?;
        Ok(x[0].split(&lengths, axis).collect())
    })
}

/// The axes of `shape` that are `listed`, each once, or else the first `count`.
pub(super) fn listed_axes(
    listed: Option<&[i64]>,
    shape: &Shape,
    count: usize,
) -> Result<Vec<usize>> {
    let axes = listed.map_or_else(|| (0..count as i64).collect(), <[i64]>::to_vec);
    Axes::from(&axes[..]).resolve(shape)?;
    axes.into_iter().map(|axis| Ok(shape.axis(axis)?)).collect()
}

fn slice(x: &Inputs<'_>) -> Result<Tensor> {
    let (starts, ends, shape) = (x.ints(1)?, x.ints(2)?, x[0].shape()?);
    let axes = listed_axes(x.optional(3, Inputs::ints)?.as_deref(), &shape, starts.len())?;
    let steps = x.optional(4, Inputs::ints)?.unwrap_or_else(|| vec![1; axes.len()]);
    ensure(
        [starts.len(), ends.len(), steps.len()] == [axes.len(); 3],
        "its lists differ in length",
    )?;
    Ok(axes.iter().enumerate().fold(x[0].clone(), |y, (k, &axis)| {
        // Unlike in Python, a start before the first element is moved to it even when going backward.
        let start = starts[k].max(-(shape[axis] as i64));
        y.slice(step(start..ends[k], steps[k]), axis)
    }))
}

/// `x` with elements added before and after each axis, or removed where the amount is negative.
pub(super) fn pad_or_crop(x: &Tensor, amounts: &[[i64; 2]], value: Scalar) -> Result<Tensor> {
    let (mut y, mut added) = (x.clone(), Vec::new());
    for (axis, &[before, after]) in amounts.iter().enumerate() {
        let (length, magnitude) =
            (y.shape()?.size(axis)? as i64, |amount: i64| size(amount.saturating_abs()));
        magnitude(before).and(magnitude(after))?;
        // One end may remove more than the axis has, and so eat into what the other adds.
        let (total, [first, last]) =
            (length + before + after, [-before, length + after].map(|it| it.clamp(0, length)));
        ensure(total >= 0, "it removes more than the axis has")?;
        let ahead = before.clamp(0, total);
        y = y.slice(first..last, axis);
        added.push((size(ahead)?, size(total - ahead - (last - first))?));
    }
    Ok(y.pad(&added, value))
}

fn pad(site: &mut Site<'_>) -> Lowered {
    // The element of an axis of `n` that stands at a position outside it.
    type Source = fn(i64, i64) -> i64;
    let reflect: Source = |k, n| n - 1 - (k.rem_euclid((2 * n - 2).max(1)) - (n - 1)).abs();
    let (edge, wrap): (Source, Source) = (|k, n| k.clamp(0, n - 1), i64::rem_euclid);
    let modes = [
        ("constant", None),
        ("reflect", Some(reflect)),
        ("edge", Some(edge)),
        ("wrap", Some(wrap)),
    ];
    let source = site.choice("mode", &modes);
    site.fix([2]);
    one(move |x| {
        let (shape, pads) = (x[0].shape()?, x.ints(1)?);
        let axes = listed_axes(x.optional(3, Inputs::ints)?.as_deref(), &shape, shape.rank())?;
        ensure(pads.len() == 2 * axes.len(), "it needs two pads for each axis")?;
        let mut amounts = vec![[0; 2]; shape.rank()];
        axes.iter()
            .enumerate()
            .for_each(|(k, &axis)| amounts[axis] = [pads[k], pads[axes.len() + k]]);
        let Some(source) = source else { return pad_with(&x[0], &amounts, x.get(2)) };
        let crops = Vec::from_iter(amounts.iter().map(|ends| ends.map(|amount| amount.min(0))));
        let mut y = pad_or_crop(&x[0], &crops, 0.into())?;
        for (axis, ends) in
            amounts.iter().enumerate().filter(|(_, ends)| ends[0] > 0 || ends[1] > 0)
        {
            let (length, before, after) =
                (y.shape()?[axis], size(ends[0].max(0))?, size(ends[1].max(0))?);
            ensure(length > 0, "an empty axis has no edge to repeat")?;
            let picks = Tensor::from_fn([before + length + after], |k| {
                source(k as i64 - before as i64, length as i64)
            });
            y = y.take(&picks, axis);
        }
        Ok(y)
    })
}

fn pad_with(x: &Tensor, amounts: &[[i64; 2]], value: Option<&Tensor>) -> Result<Tensor> {
    let Some(value) = value.filter(|it| it.shape().is_ok_and(|shape| shape.count() > 0)) else {
        return pad_or_crop(x, amounts, 0.into());
    };
    if let Some(value) = known(value) {
        return pad_or_crop(x, amounts, value);
    }
    let is_inside = pad_or_crop(&Tensor::full(x.shape()?, true, Bool), amounts, false.into())?;
    Ok(is_inside.select(pad_or_crop(x, amounts, 0.into())?, value.reshape(())))
}

fn center(site: &mut Site<'_>) -> Lowered {
    let axes = site.ints("axes");
    one(move |x| {
        let (shape, sizes) = (x[0].shape()?, x.sizes(1)?);
        let (axes, mut amounts) =
            (listed_axes(axes.as_deref(), &shape, shape.rank())?, vec![[0; 2]; shape.rank()]);
        ensure(sizes.len() == axes.len(), "it needs a size for each axis")?;
        for (axis, size) in axes.into_iter().zip(sizes) {
            let change = size as i64 - shape[axis] as i64;
            amounts[axis] = [change / 2, change - change / 2];
        }
        pad_or_crop(&x[0], &amounts, 0.into())
    })
}

fn triangle(site: &mut Site<'_>) -> Lowered {
    let is_upper = site.flag("upper", true);
    one(move |x| {
        let diagonals = super::create::diagonals(&x[0].shape()?)?;
        let offset = x.get(1).map_or(Tensor::new(0_i64), |offset| offset.reshape(()));
        Ok(if is_upper { diagonals.ge(offset) } else { diagonals.le(offset) }.select(&x[0], 0))
    })
}

fn blocks(site: &mut Site<'_>, f: fn(&Tensor, usize, Channels, Blocks) -> Tensor) -> Lowered {
    let block = site.required("blocksize", Site::count).unwrap_or(1);
    let order = site.choice("mode", &[("DCR", Blocks::BlockMajor), ("CRD", Blocks::ChannelMajor)]);
    map(move |x| f(x, block, Channels::First, order))
}
