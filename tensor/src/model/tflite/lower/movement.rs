//! Operators that move elements, of any type.

use super::{Lowered, Site};
use crate::model::tflite::Result;
use crate::model::tflite::error::{Classify, malformed, unsupported};
use crate::model::tflite::operation::Masks;
use crate::{Blocks, Channels, DType, Tensor};
use keepdim_shape::{AxisSet, Index, Slice};

pub(super) fn concatenate(site: &Site<'_>, axis: i32) -> Result<Lowered> {
    site.check_one_scale()?;
    Ok(Lowered::new(site.inputs.len(), move |x| Tensor::concat(x, axis)))
}

pub(super) fn pack(site: &Site<'_>, axis: i32, count: i32) -> Result<Lowered> {
    if usize::try_from(count) != Ok(site.inputs.len()) {
        return malformed(format!("it has {} inputs, and claims {count}", site.inputs.len()));
    }
    site.check_one_scale()?;
    Ok(Lowered::new(site.inputs.len(), move |x| Tensor::stack(x, axis)))
}

impl Site<'_> {
    /// Checks that the integers of every input mean what those of the output do.
    fn check_one_scale(&self) -> Result<()> {
        let result = self.output.source.quantization(&self.output.ty)?;
        for input in self.inputs.iter().filter(|input| input.is_int8()) {
            if input.source.quantization(&input.ty)? != result {
                return unsupported("inputs whose quantisation differs from the output's");
            }
        }
        Ok(())
    }
}

/// The padding stands for 0.
pub(super) fn pad(site: &Site<'_>) -> Result<Lowered> {
    let sizes = site.inputs[1].integers("paddings")?;
    if sizes.len() != 2 * site.inputs[0].shape().rank() || sizes.iter().any(|&size| size < 0) {
        return malformed(format!("{sizes:?} does not pad {}", site.inputs[0].shape()));
    }
    let pads = Vec::from_iter(sizes.chunks(2).map(|pair| (pair[0] as usize, pair[1] as usize)));
    let quantization = site.kept_quantization()?;
    let zero = quantization.map_or(0, |quantization| i32::from(quantization.zero_point()));
    Ok(Lowered::unary(move |x| x.pad(&pads, zero)))
}

/// The sizes are the second input, or else the option, or else those of the output.
pub(super) fn reshape(site: &Site<'_>, option: &[i32]) -> Result<Lowered> {
    let sizes = match (site.inputs.get(1), option) {
        (Some(sizes), _) => sizes.integers("sizes")?,
        // Old converters wrote `[0]` for a scalar.
        (None, [] | [0]) => site.output.shape().iter().map(|&size| size as isize).collect(),
        (None, sizes) => sizes.iter().map(|&size| size as isize).collect(),
    };
    let shape = site.inputs[0].shape().reshape(&sizes[..]).or_malformed()?;
    Ok(Lowered::unary(move |x| x.reshape(shape)))
}

pub(super) fn expand_dims(site: &Site<'_>) -> Result<Lowered> {
    match site.inputs[1].integers("axes")?[..] {
        [axis] => Ok(Lowered::unary(move |x| x.unsqueeze(axis))),
        _ => malformed("it needs one axis"),
    }
}

/// With no axes listed, every one of size 1 goes.
pub(super) fn squeeze(site: &Site<'_>, listed: &[i32]) -> Result<Lowered> {
    let input = site.inputs[0].shape();
    let axes: AxisSet = if listed.is_empty() {
        (0..input.rank()).filter(|&axis| input[axis] == 1).collect()
    } else {
        listed.iter().map(|&axis| input.axis(axis)).collect::<Result<_, _>>().or_malformed()?
    };
    let shape = input.select(!axes);
    Ok(Lowered::unary(move |x| x.reshape(shape)))
}

pub(super) fn transpose(site: &Site<'_>) -> Result<Lowered> {
    let order = site.inputs[1].integers("axes")?;
    Ok(Lowered::unary(move |x| x.permute(&order[..])))
}

/// Item `k` of the three lists, with bit `k` of each mask, is one item of a NumPy index.
pub(super) fn strided_slice(site: &Site<'_>, masks: Masks) -> Result<Lowered> {
    let [begins, ends, steps] = [1, 2, 3].map(|input| site.inputs[input].integers("bounds"));
    let (begins, ends, steps) = (begins?, ends?, steps?);
    if begins.len() != ends.len() || begins.len() != steps.len() || steps.contains(&0) {
        return malformed(format!("{begins:?} to {ends:?} in steps of {steps:?} is no slice"));
    }
    let item = |k: usize| {
        let has = |mask: u32| mask >> k & 1 == 1;
        let (begin, end) =
            ((!has(masks.begin)).then_some(begins[k]), (!has(masks.end)).then_some(ends[k]));
        if has(masks.ellipsis) {
            Ok(Index::Ellipsis)
        } else if has(masks.new_axis) {
            Ok(Index::NewAxis)
        } else if !has(masks.shrink) {
            Ok(Index::Slice(Slice::new(begin, end, steps[k])))
        } else if steps[k] > 0 {
            Ok(Index::At(begin.unwrap_or(0)))
        } else {
            malformed("it drops an axis that has a negative step")
        }
    };
    let items = (0..begins.len()).map(item).collect::<Result<Vec<_>>>()?;
    Ok(Lowered::unary(move |x| x.index(&items[..])))
}

/// `space_to_depth` or `depth_to_space`.
pub(super) fn blocks(f: fn(&Tensor, usize, Channels, Blocks) -> Tensor, block: usize) -> Lowered {
    Lowered::unary(move |x| f(x, block, Channels::Last, Blocks::BlockMajor))
}

/// A size that the model leaves open, such as the batch, is 1 in the file's shapes.
pub(super) fn shape(site: &Site<'_>) -> Result<Lowered> {
    let (input, dtype) = (*site.inputs[0].shape(), site.output.ty.dtype());
    if !matches!(dtype, DType::I32 | DType::I64) {
        return site.refuse_types();
    }
    Ok(Lowered::new(0, move |_| Tensor::from_fn([input.rank()], |k| input[k] as i64).cast(dtype)))
}
