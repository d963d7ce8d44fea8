//! What a convolution or a dense layer can absorb into its weights, its bias and its window.

use super::Folder;
use super::affine::Affine;
use crate::ir::{Filter, Id, Recovered, Value};
use crate::passes::{Builder, reads_padding};
use crate::{Tensor, Type};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::int8::Activation;
use keepdim_shape::{Shape, Spacing};

/// A filter's input has one scale for all its channels. So normalising stays a step of its own where it evens out
/// channels that differ by more than this factor, or moves them by more than this many of their own spreads.
const MOST_UNEVEN: f32 = 8.0;

/// The part of `constant` that goes by channel, if that is all of it. It is for rows of `channels`.
fn by_channel(constant: &Tensor, channels: usize) -> Option<Tensor> {
    let shape = constant.shape().ok()?;
    (shape.rank() < 2 || shape[0] == 1).then(|| constant.reshape([-1]).broadcast_to([channels]))
}

/// `affine`, which is for an array of `shape`, for that as rows of `channels`.
fn for_rows(affine: &Affine, shape: &Shape, channels: usize) -> Option<Affine> {
    Some(affine.reshaped(shape, &Shape::new([shape.count() / channels, channels]).ok()?))
}

impl Folder<'_, '_> {
    /// The filter `like` with these operands.
    fn refilter(&mut self, like: &Value, x: Id, weights: &Tensor, bias: &Tensor) -> Option<Id> {
        let inputs = vec![x, self.constant(weights)?, self.constant(bias)?];
        Some(self.graph.add(like.kind.clone(), inputs, like.ty))
    }

    fn weights_and_bias(&self, filter: &Value) -> Option<(Tensor, Tensor)> {
        self.tensor(filter.inputs[1]).zip(self.tensor(filter.inputs[2]))
    }
}

pub(super) fn absorb_affine_after(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let (affine, filter) = (folder.affine(value)?, folder.sole(value.inputs[0])?);
    let Recovered::Filter(_, Activation::None) = filter.layer()? else { return None };
    let (mut weights, bias) = folder.weights_and_bias(&filter)?;
    let (shape, count) = (weights.shape().ok()?, bias.shape().ok()?.count());
    let rows = for_rows(&affine, value.shape(), count)?;
    let (scale, shift) = (by_channel(&rows.scale, count)?, by_channel(&rows.shift, count));
    if affine.scales() {
        weights = (weights.reshape((count, -1)) * scale.unsqueeze(1)).reshape(shape);
    } else {
        shift.as_ref()?;
    }
    let bias = shift.iter().fold(bias * scale, |bias, shift| bias + shift);
    let result = folder.refilter(&filter, filter.inputs[0], &weights, &bias)?;
    let result = folder.reshape(result, value.shape());
    match shift {
        Some(_) => Some(result),
        None => folder.apply_affine(result, &Affine { scale: Tensor::new(1.0_f32), ..affine }),
    }
}

/// Padding stands for 0 after the shift, so a window that reads some can absorb only the scale.
pub(super) fn absorb_affine_before(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let &Recovered::Filter(filter, _) = value.layer()? else { return None };
    let ((x, affine), (weights, bias)) =
        (folder.sole_affine(value.inputs[0])?, folder.weights_and_bias(value)?);
    let (input, shape) = (*folder.graph.get(&x).shape(), weights.shape().ok()?);
    let (channels, seen) = (*input.last()?, *shape.last()?);
    let (channels, is_padded) = match filter {
        Filter::Dense => (seen, false),
        Filter::Convolve(spacing) => {
            let [from, to] = [&input, value.shape()].map(|it| Shape::new(&it[1..3]).ok());
            let slides = spacing.slides(&from?, [shape[1], shape[2]], &to?).ok()?;
            (channels, slides.iter().any(reads_padding))
        }
        Filter::ConvolveTransposed(_) => (channels, true),
    };
    let rows = for_rows(&affine, &input, channels)?;
    let scale = by_channel(&rows.scale, channels)?;
    let shift = by_channel(&rows.shift, channels).filter(|_| !is_padded || !affine.shifts());
    let [least, most, furthest] =
        [scale.abs().min(..), scale.abs().max(..), rows.shift.abs().max(..)]
            .map(|it| it.item::<f32>().unwrap_or(f32::NAN));
    let is_even = least > 0.0 && most <= MOST_UNEVEN * least && furthest <= MOST_UNEVEN;
    (is_even && (affine.scales() || shift.is_some())).then_some(())?;

    let groups = channels / seen;
    let grouped = weights.reshape((groups, -1, seen));
    let times = |factors: &Tensor| &grouped * factors.reshape([groups, 1, seen]);
    let (x, bias) = match shift {
        Some(shift) => (x, bias + times(&shift).reshape((shape[0], -1)).sum(1)),
        None => {
            let rest = Affine::new(Tensor::new(1.0_f32), affine.shift / affine.scale);
            (folder.apply_affine(x, &rest)?, bias)
        }
    };
    folder.refilter(value, x, &times(&scale).reshape(shape), &bias)
}

/// A dense layer that reads a flattened image takes that in any order, with its weights in the same.
pub(super) fn absorb_transpose(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let Recovered::Filter(Filter::Dense, _) = value.layer()? else { return None };
    let (transpose, (weights, bias)) =
        (folder.sole(value.inputs[0])?, folder.weights_and_bias(value)?);
    let (Op::Permute { order, .. }, shape) = (transpose.op()?, weights.shape().ok()?) else {
        return None;
    };
    // The first axis of the weights takes the place of the rows.
    let has_rows = transpose.count() > shape[1];
    (!has_rows || order[0] == 0 && transpose.count() == transpose.shape()[0] * shape[1])
        .then_some(())?;
    let own = usize::from(has_rows);
    let inverse = order.inverse();
    let back = inverse[own..].iter().map(|&axis| usize::from(axis) + 1 - own);
    let sizes = transpose.shape().splice(0..own, &[shape[0]]).ok()?;
    let weights = weights.reshape(sizes).permute(&Vec::from_iter([0].into_iter().chain(back)));
    folder.refilter(value, transpose.inputs[0], &weights.reshape(shape), &bias)
}

/// A causal convolution is often padded on both sides, and then cropped. A transposed one always is.
pub(super) fn absorb_crop(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let &Op::Slice { axis, span, .. } = value.op()? else { return None };
    let (filter, sliced) =
        (folder.sole(value.inputs[0])?, folder.graph.get(&value.inputs[0]).shape());
    let &Recovered::Filter(
        kind @ (Filter::Convolve(spacing) | Filter::ConvolveTransposed(spacing)),
        activation,
    ) = filter.layer()?
    else {
        return None;
    };
    let size_and_stride =
        |shape: &Shape, axis: usize| (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let is_sliced =
        |k: &usize| size_and_stride(filter.shape(), 1 + k) == size_and_stride(sliced, axis);
    let (k, mut before) = ((0..2).find(is_sliced).filter(|_| span.step() == 1)?, spacing.before());
    let moved = |before| Spacing::new(spacing.stride(), spacing.dilation(), before);
    let kind = if let Filter::Convolve(_) = kind {
        before[k] = before[k].checked_sub(span.start() * spacing.stride()[k])?;
        Filter::Convolve(moved(before))
    } else {
        before[k] += span.start();
        Filter::ConvolveTransposed(moved(before))
    };
    let ty = Type::new(filter.ty.dtype(), filter.shape().with_size(1 + k, span.len()).ok()?);
    let cropped = folder.graph.add(Recovered::Filter(kind, activation).into(), filter.inputs, ty);
    Some(folder.reshape(cropped, value.shape()))
}
