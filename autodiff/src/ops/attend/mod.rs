//! The fast path of attention, which never stores the scores of all pairs.

use super::prelude::*;
use crate::backend::{FromOp, Op, Source};
use crate::tape::{Backward, Storage, Sweep};
use crate::typed::floats;
use keepdim_shape::MAX_RANK;

/// About how many arrays of all the scores the composite holds at one time, under a derivative.
const SCORE_ARRAYS: usize = 4;

/// Attention, in the form that its fast path takes.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Scoring<B: Backend> {
    /// What the products of queries and keys are multiplied by.
    pub scale: f64,
    /// A `bool` mask. Where it is false, the score becomes `fill`.
    pub allowed: Option<Array<B>>,
    /// The score of a key that is not allowed.
    pub fill: f64,
    /// A float mask, which is then added.
    pub bias: Option<Array<B>>,
    /// Query `i` sees the keys up to `i` plus this.
    pub reach: Option<usize>,
}

/// The operands of a `call`, whose masks are its inputs from `first_mask` on.
fn operands<'a, T: kernels::Float>(
    call: &mut Call<'a>,
    p::Attend { scale, fill, reach }: p::Attend,
    first_mask: usize,
) -> kernels::Attention<'a, T> {
    let inputs = call.inputs;
    let mask = |is_bool: bool| {
        (first_mask..inputs.len()).find(|&k| (inputs[k].dtype() == DType::Bool) == is_bool)
    };
    kernels::Attention {
        query: call.view(0),
        key: call.view(1),
        value: call.view(2),
        scale: T::nearest(scale),
        allowed: mask(true).map(|position| call.view(position)),
        fill: T::nearest(fill),
        bias: mask(false).map(|position| call.view(position)),
        reach,
    }
}

fn scratch(inputs: &[Source<'_>]) -> usize {
    let [query, _, value, ..] = inputs else { return 0 };
    kernels::attention_scratch(query.shape(), value.shape())
}

impl Primitive for p::Attend {
    fn scratch(&self, inputs: &[Source<'_>], _: &Shape) -> usize {
        scratch(inputs)
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let attention = operands::<T>(call, *self, 3);
            let (out, scratch) = call.output_and_scratch();
            attention.run(out, scratch)
        }))
    }
}

impl Primitive for p::AttendAdjoint {
    fn scratch(&self, inputs: &[Source<'_>], _: &Shape) -> usize {
        scratch(inputs)
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        let Self { scale, fill, reach } = *self;
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let attention = operands::<T>(call, p::Attend { scale, fill, reach }, 5);
            let (gradient, statistics) = (call.view(3), call.view(4));
            let (out, scratch) = call.output_and_scratch();
            attention.adjoint(gradient, statistics, out, scratch)
        }))
    }
}

/// `primitive` of `operands`, and then of those `masks` that there are.
fn with_masks<B: Backend, R>(
    operands: &[&Array<B>],
    masks: [&Option<Array<B>>; 2],
    primitive: impl FnOnce(&[&Array<B>]) -> R,
) -> R {
    let all = operands.iter().copied().chain(masks.into_iter().flatten());
    primitive(&heapless::Vec::<_, 7>::from_iter(all))
}

/// The number of matrices in `x`, whose batch axes are `batch`, over all the samples of any `vmap`.
fn matrices<B: Backend>(x: &Array<B>, batch: &[usize]) -> usize {
    let mut count = batch.iter().product::<usize>();
    B::batches(&x.value, &mut |batch, _| count = count.saturating_mul(batch.size));
    count
}

impl<B: Backend> Scoring<B> {
    fn primitive(&self) -> p::Attend {
        p::Attend { scale: self.scale, fill: self.fill, reach: self.reach }
    }

    /// The attention of `query` over `key` and `value`, whose batch axes broadcast. It is `None` if the back end does not
    /// take the fast path, if a mask needs a gradient, if the composite's gradient takes less memory, or if anything is
    /// amiss, which the composite then reports.
    pub fn apply(&self, query: &Array<B>, key: &Array<B>, value: &Array<B>) -> Option<Array<B>> {
        let (op, masks) = (self.primitive(), [&self.allowed, &self.bias]);
        let is_taken = |x: &&Array<B>| B::takes_fast_path(&op.into(), &x.value);
        with_masks(&[query, key, value], masks, |all| all.iter().all(is_taken)).then_some(())?;
        let is_tracked = query.is_tracked() || key.is_tracked() || value.is_tracked();
        let [q, k, v] = [query.ty().ok()?, key.ty().ok()?, value.ty().ok()?];
        let ((q_batch, &[n, d]), (k_batch, &[m, own_d]), (v_batch, &[own_m, e])) =
            (q.shape.split_last_chunk()?, k.shape.split_last_chunk()?, v.shape.split_last_chunk()?);
        let paired = Shape::new(q_batch).ok()?.broadcast(&Shape::new(k_batch).ok()?).ok()?;
        let batch = paired.broadcast(&Shape::new(v_batch).ok()?).ok()?;
        let shape = |sizes: [usize; 2]| batch.splice(batch.rank()..batch.rank(), &sizes).ok();
        let scores = paired.splice(paired.rank()..paired.rank(), &[n, m]).ok()?;
        let fits = |mask: &Option<Array<B>>, dtype| {
            mask.iter().all(|mask| {
                let fits =
                    |ty: Type| ty.dtype == dtype && ty.shape.require_broadcast_to(&scores).is_ok();
                mask.ty().is_ok_and(fits) && !mask.is_tracked()
            })
        };
        let is_valid = (d, m) == (own_d, own_m)
            && q.dtype.is_float()
            && [k.dtype, v.dtype] == [q.dtype; 2]
            && [&q, &k, &v].iter().all(|ty| ty.shape.count() > 0)
            && fits(&self.allowed, DType::Bool)
            && fits(&self.bias, q.dtype);
        (is_valid && (!is_tracked || <B::Tape as Storage<B>>::HAS_JOINT_RULES)).then_some(())?;
        // The adjoint gives each head its own gradient of the keys and values, even where heads share those. With few
        // queries in a head, that is far larger than the scores.
        if is_tracked
            && n.saturating_mul(SCORE_ARRAYS) < d.saturating_add(e)
            && matrices(key, k_batch).min(matrices(value, v_batch)) < matrices(query, &batch)
        {
            return None;
        }

        let (query, key, value) = (
            query.stretch(&shape([n, d])?),
            key.stretch(&shape([m, d])?),
            value.stretch(&shape([m, e])?),
        );
        let pairs = shape([n, m])?;
        let masks = masks.map(|mask| mask.as_ref().map(|mask| mask.stretch(&pairs)));
        let ty = q.with_shape(&shape([n, e.checked_add(if is_tracked { 2 } else { 0 })?])?);
        let result = with_masks(&[&query, &key, &value], masks.each_ref(), |inputs| {
            Array::apply_constant(op, inputs, &ty)
        });
        if !is_tracked {
            return Some(result);
        }
        let (y, statistics) =
            (result.slice(..e, -1).contiguous(), result.slice(e.., -1).contiguous());
        Some(with_masks(&[&query, &key, &value, &statistics], masks.each_ref(), |inputs| {
            y.record(
                &Backward::Joint(op.into(), Self::rule),
                inputs,
                Saves::INPUTS.and(Saves::OUTPUT),
            )
        }))
    }

    /// As [`apply`](Self::apply), where each head of `key` and `value` serves several neighbouring ones of `query`.
    pub fn apply_grouped(
        &self,
        query: &Array<B>,
        key: &Array<B>,
        value: &Array<B>,
    ) -> Option<Array<B>> {
        let (heads, groups) =
            (query.shape().ok()?.size(-3).ok()?, key.shape().ok()?.size(-3).ok()?);
        (value.shape().ok()?.size(-3).ok()? == groups).then_some(())?;
        if heads == groups {
            return self.apply(query, key, value);
        }
        (B::takes_fast_path(&self.primitive().into(), &query.value)
            && heads.checked_rem(groups)? == 0)
            .then_some(())?;
        // The heads become two axes, and the keys and values are broadcast along the second.
        let split = |x: &Array<B>, groups: usize| {
            let shape =
                x.shape().ok().filter(|shape| shape.rank() < MAX_RANK)?.with_rank_at_least(3);
            let axis = shape.rank() - 3;
            let sizes = if shape[axis] == 1 { [1, 1] } else { [groups, shape[axis] / groups] };
            (sizes[0] * sizes[1] == shape[axis]).then_some(())?;
            Some(x.reshaped(&shape.splice(axis..axis + 1, &sizes).ok()?))
        };
        let mask = |mask: &Option<Array<B>>| match mask {
            None => Some(None),
            Some(mask) => {
                let own = mask.shape().ok()?.size(-3).unwrap_or(1);
                (own == 1 || own == heads).then(|| split(mask, groups))?.map(Some)
            }
        };
        let scoring = Self { allowed: mask(&self.allowed)?, bias: mask(&self.bias)?, ..*self };
        let y =
            scoring.apply(&split(query, groups)?, &split(key, groups)?, &split(value, groups)?)?;
        Some(y.flatten(-4, -3))
    }

    /// The three gradients come from one pass over the tiles.
    fn rule(op: &Op, g: Array<B>, at: &Saved<B>, sweep: &mut Sweep<B>) {
        let p::Attend { scale, fill, reach } = p::Attend::from_op(op);
        let mask = |is_bool: bool| {
            let mut masks = (4..at.inputs()).map(|position| at.input(position));
            masks.find(|mask| (mask.known().dtype == DType::Bool) == is_bool)
        };
        let scoring = Self { scale, allowed: mask(true), fill, bias: mask(false), reach };
        let operands = [0, 1, 2].map(|position| at.input(position));
        // The adjoint has no derivative of its own. So where this pass is itself differentiated, it is a composite.
        let gradients = match g.is_tracked() || operands.iter().any(Array::is_tracked) {
            true => scoring.composite_gradients(&operands, &g),
            false => scoring.gradients(&operands, &g, &at.output().detach(), &at.input(3)),
        };
        for (position, gradient) in gradients.into_iter().enumerate() {
            if let Some(link) = at.linked_input(position).link {
                sweep.add(link, gradient);
            }
        }
    }

    fn gradients(
        &self,
        operands @ [query, key, value]: &[Array<B>; 3],
        g: &Array<B>,
        y: &Array<B>,
        statistics: &Array<B>,
    ) -> [Array<B>; 3] {
        let statistics = g.device().concat(&[statistics, &(g * y).sum(keep(-1))], -1);
        let (ty, shapes) = (query.known(), operands.each_ref().map(|x| x.known().shape));
        let counts = shapes.map(|shape| shape.iter().rev().take(2).product::<usize>());
        let (op, rank) = (
            p::AttendAdjoint { scale: self.scale, fill: self.fill, reach: self.reach },
            ty.shape.rank(),
        );
        let each = counts.into_iter().fold(0, usize::saturating_add);
        let all = match ty.shape.splice(rank.saturating_sub(2)..rank, &[each]) {
            Ok(shape) => with_masks(
                &[query, key, value, g, &statistics],
                [&self.allowed, &self.bias],
                |inputs| Array::apply_constant(op, inputs, &ty.with_shape(&shape)),
            ),
            Err(error) => query.fail(error),
        };
        let parts = all.split(&counts, -1).into_array::<3>();
        core::array::from_fn(|k| parts[k].reshaped(&shapes[k]))
    }

    fn composite_gradients(
        &self,
        [query, key, value]: &[Array<B>; 3],
        g: &Array<B>,
    ) -> [Array<B>; 3] {
        let mut scores = (query * self.scale).product(key, [false, true]);
        scores =
            self.allowed.iter().fold(scores, |scores, allowed| allowed.select(scores, self.fill));
        scores = self.bias.iter().fold(scores, |scores, bias| scores + bias);
        if let Some(reach) = self.reach {
            scores = scores.is_within_reach(reach).select(&scores, f64::NEG_INFINITY);
        }
        let is_blind = scores.detach().max(keep(-1)).eq(f64::NEG_INFINITY);
        let weights = is_blind.select(0, is_blind.select(0, scores).softmax(-1));
        let slopes = g.product(value, [false, true]);
        let slopes = (&slopes - (&slopes * &weights).sum(keep(-1))) * &weights * self.scale;
        let slopes = self.allowed.iter().fold(slopes, |slopes, allowed| allowed.select(slopes, 0));
        [
            slopes.product(key, [false; 2]),
            slopes.product(query, [true, false]),
            weights.product(g, [true, false]),
        ]
    }
}

impl<B: Backend> Array<B> {
    /// For these scores: whether each key is no more than `reach` past its query.
    pub(super) fn is_within_reach(&self, reach: usize) -> Self {
        let [queries, keys] = self.known().shape.last_chunk().copied().unwrap_or_default();
        let positions = |count: usize| self.device().from_fn([count], |k| k as i64);
        (positions(queries) + reach.min(keys)).unsqueeze(1).ge(positions(keys))
    }
}
