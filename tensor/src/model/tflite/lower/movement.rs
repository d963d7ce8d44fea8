//! Operators that rearrange or repeat the elements of one array, of any type, and those that work on shapes.

use super::joining::pairs;
use super::{Entry, Lowered, Site, entry, product};
use crate::model::error::{Classify, malformed};
use crate::model::tflite::{Result, limits};
use crate::{Blocks, Channels, DType, Tensor};
use keepdim_shape::{AxisSet, Shape};

pub(super) const OPERATORS: &[Entry] = &[
    entry("RESHAPE", (17, 1), 1..=2, reshape).or_empty(),
    entry("EXPAND_DIMS", (52, 0), 2..=2, expand_dims).or_empty(),
    entry("SQUEEZE", (30, 1), 1..=1, squeeze).or_empty(),
    entry("TRANSPOSE", (26, 0), 2..=2, |site| {
        let order = site.inputs[1].integers("axes")?;
        site.view(move |x| x.permute(&order[..]))
    }),
    entry("REVERSE_V2", (81, 0), 2..=2, |site| {
        let axes = site.inputs[1].integers("axes")?;
        site.view(move |x| x.flip(&axes[..]))
    }),
    entry("SPACE_TO_DEPTH", (19, 1), 1..=1, |site| blocks(site, Tensor::space_to_depth)),
    entry("DEPTH_TO_SPACE", (94, 1), 1..=1, |site| blocks(site, Tensor::depth_to_space)),
    entry("SPACE_TO_BATCH_ND", (25, 0), 3..=3, space_to_batch),
    entry("BATCH_TO_SPACE_ND", (24, 0), 3..=3, batch_to_space),
    entry("TILE", (51, 0), 2..=2, |site| {
        let repeats = site.inputs[1].naturals("repeats", site.inputs[0].shape().rank())?;
        site.view(move |x| x.tile(&repeats[..]))
    }),
    entry("BROADCAST_TO", (104, 0), 2..=2, |site| {
        let shape = site.shape(1)?;
        site.view(move |x| x.broadcast_to(shape))
    }),
    entry("FILL", (68, 0), 2..=2, |site| {
        let shape = site.shape(0)?;
        site.moving(Lowered::new([1], move |x| x[0].broadcast_to(shape)))
    })
    .or_empty(),
    entry("ZEROS_LIKE", (67, 0), 1..=1, |site| {
        let (shape, zero, dtype) = (*site.inputs[0].shape(), site.zero(), site.output.dtype());
        Ok(Lowered::new([], move |_| Tensor::full(shape, zero, dtype)))
    }),
    // Its one option repeats the type of its output.
    entry("SHAPE", (55, 1), 1..=1, |site| site.sizes_of(*site.inputs[0].shape())).or_empty(),
    entry("BROADCAST_ARGS", (0, 0), 2..=2, |site| {
        site.sizes_of(site.shape(0)?.broadcast(&site.shape(1)?).or_malformed()?)
    }),
    entry("RANGE", (73, 0), 3..=3, range),
];

impl Site<'_> {
    /// The shape that input `k` lists.
    fn shape(&self, k: usize) -> Result<Shape> {
        Shape::new(&self.inputs[k].integers("sizes")?[..]).or_malformed()
    }

    /// A constant that lists `shape`.
    fn sizes_of(&self, shape: Shape) -> Result<Lowered> {
        let dtype @ (DType::I32 | DType::I64) = self.output.dtype() else {
            return self.refuse_types();
        };
        Ok(Lowered::new([], move |_| {
            Tensor::from_fn([shape.rank()], |k| shape[k] as i64).cast(dtype)
        }))
    }
}

/// The sizes are the second input, or else the option, or else those of the output.
fn reshape(site: &Site<'_>) -> Result<Lowered> {
    let sizes = match (site.inputs.get(1), &site.options.vector::<i32>(0)?[..]) {
        (Some(sizes), _) => sizes.integers("sizes")?,
        // Old converters wrote `[0]` for a scalar.
        (None, [] | [0]) => site.output.shape().iter().map(|&size| size as isize).collect(),
        (None, sizes) => sizes.iter().map(|&size| size as isize).collect(),
    };
    let shape = site.inputs[0].shape().reshape(&sizes[..]).or_malformed()?;
    site.view(move |x| x.reshape(shape))
}

fn expand_dims(site: &Site<'_>) -> Result<Lowered> {
    match site.inputs[1].integers("axes")?[..] {
        [axis] => site.view(move |x| x.unsqueeze(axis)),
        _ => malformed("it needs one axis"),
    }
}

/// With no axes listed, every one of size 1 goes.
fn squeeze(site: &Site<'_>) -> Result<Lowered> {
    let (input, listed) = (site.inputs[0].shape(), site.options.vector::<i32>(0)?);
    let axes: AxisSet = if listed.is_empty() {
        (0..input.rank()).filter(|&axis| input[axis] == 1).collect()
    } else {
        listed.iter().map(|&axis| input.axis(axis)).collect::<Result<_, _>>().or_malformed()?
    };
    let shape = input.select(!axes);
    site.view(move |x| x.reshape(shape))
}

fn blocks(site: &Site<'_>, f: fn(&Tensor, usize, Channels, Blocks) -> Tensor) -> Result<Lowered> {
    let block = site.size("block", 0, 0)?;
    site.view(move |x| f(x, block, Channels::Last, Blocks::BlockMajor))
}

/// The input of a change between space and batch as `[batch, height, width, channels]`, the block, and the cells
/// before and after each of the two axes. An array of three axes has a width of 1.
type Blocking = ([usize; 4], [usize; 2], [(usize, usize); 2]);

fn blocking(site: &Site<'_>) -> Result<Blocking> {
    let (input, count) = match *site.inputs[0].shape().sizes() {
        [batch, height, channels] => ([batch, height, 1, channels], 1),
        _ => (site.inputs[0].sizes()?, 2),
    };
    let (block, borders) =
        (site.inputs[1].naturals("blocks", count)?, pairs(&site.inputs[2], count)?);
    if block.contains(&0) {
        return malformed("its block is empty");
    }
    limits::check("cells of a block", product(block.iter().copied()), limits::REACH)?;
    Ok((
        input,
        [block[0], *block.get(1).unwrap_or(&1)],
        [borders[0], *borders.get(1).unwrap_or(&(0, 0))],
    ))
}

fn space_to_batch(site: &Site<'_>) -> Result<Lowered> {
    let (input @ [batch, height, width, channels], [down, across], [above, beside]) =
        blocking(site)?;
    let [rows, columns] =
        [(height + above.0 + above.1) / down, (width + beside.0 + beside.1) / across];
    let (zero, is_flat) = (site.zero(), site.inputs[0].shape().rank() == 3);
    site.view(move |x| {
        let padded = x.reshape(input).pad(&[(0, 0), above, beside, (0, 0)], zero);
        let blocks = padded
            .reshape([batch, rows, down, columns, across, channels])
            .permute([2, 4, 0, 1, 3, 5]);
        let y = blocks.reshape([down * across * batch, rows, columns, channels]);
        if is_flat { y.squeeze(2) } else { y }
    })
}

fn batch_to_space(site: &Site<'_>) -> Result<Lowered> {
    let ([blocks, rows, columns, channels], [down, across], [above, beside]) = blocking(site)?;
    let (batch, is_flat) = (blocks / (down * across), site.inputs[0].shape().rank() == 3);
    let kept = |size: usize, (before, after): (usize, usize)| before..size.saturating_sub(after);
    site.view(move |x| {
        let whole =
            x.reshape([down, across, batch, rows, columns, channels]).permute([2, 3, 0, 4, 1, 5]);
        let whole = whole.reshape([batch, rows * down, columns * across, channels]);
        let y = whole.index((.., kept(rows * down, above), kept(columns * across, beside)));
        if is_flat { y.squeeze(2) } else { y }
    })
}

fn range(site: &Site<'_>) -> Result<Lowered> {
    site.require(3, &[DType::F32, DType::I32, DType::I64])?;
    let bound = |k: usize| {
        Ok::<_, crate::model::tflite::Error>(site.inputs[k].constant("bounds")?.nth(0)?.to_f64())
    };
    let (start, end, step, dtype) = (bound(0)?, bound(1)?, bound(2)?, site.output.dtype());
    let count = ((end - start) / step).ceil();
    if !(0.0..f64::INFINITY).contains(&count) {
        return malformed(format!("{start} to {end} in steps of {step} is no range"));
    }
    site.allowance.spend((8.0 * count) as u64)?;
    let values = Tensor::from_fn([count as usize], |k| start + k as f64 * step).cast(dtype);
    Ok(Lowered::new([], move |_| values.clone()))
}
