//! The fast path of attention, which never stores the scores of all pairs.

mod evaluate;
mod rule;

use super::prelude::*;
use crate::tape::{Backward, Storage};
use keepdim_shape::MAX_RANK;

/// About how many arrays of all the scores the composite holds at one time, under a derivative.
const SCORE_ARRAYS: usize = 4;

/// A head with no more scores than this costs more to set up than to compute. [`MANY`] of them are faster as the
/// composite's batched products.
const TINY: usize = 256;
const MANY: usize = 16;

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
    /// take the fast path, if a mask needs a gradient, if the composite is faster or takes less memory, or if anything is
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
        let heads = matrices(query, &batch);
        if n.saturating_mul(m) <= TINY && heads >= MANY {
            return None;
        }
        if let Some(rows) = self.as_rows(&shape([n, d])?, [&k.shape, &v.shape]) {
            let scoring = Self { reach: None, ..self.clone() };
            let y = scoring.apply(&query.stretch(&shape([n, d])?).reshaped(&rows), key, value)?;
            return Some(y.reshaped(&shape([n, e])?));
        }
        // The adjoint gives each head its own gradient of the keys and values, even where heads share those. With few
        // queries in a head, that is far larger than the scores.
        if is_tracked
            && n.saturating_mul(SCORE_ARRAYS) < d.saturating_add(e)
            && matrices(key, k_batch).min(matrices(value, v_batch)) < heads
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

    /// Neighbouring heads that share their keys, values and masks can be more rows of one head, which reads those once.
    /// This is the shape that `queries` then take, if there are such heads.
    fn as_rows(&self, queries: &Shape, [key, value]: [&Shape; 2]) -> Option<Shape> {
        let (rank, keys) = (queries.rank(), key.size(-2).ok()?);
        let is_single = |shape: &Shape, axis: usize| shape.with_rank_at_least(rank)[axis] == 1;
        let masks =
            || [&self.allowed, &self.bias].into_iter().flatten().map(|mask| mask.known().shape);
        let are_alike = self.reach.is_none_or(|reach| reach >= keys - 1)
            && masks().all(|mask| is_single(&mask, rank - 2));
        let is_shared = |&axis: &usize| {
            [*key, *value].into_iter().chain(masks()).all(|shape| is_single(&shape, axis))
        };
        let shared: AxisSet = (0..rank - 2).rev().take_while(is_shared).collect();
        let heads = queries.select(shared).count();
        (are_alike && heads > 1)
            .then(|| queries.reduced(shared).with_size(-2, heads * queries[rank - 2]).ok())?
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
}

impl<B: Backend> Array<B> {
    /// For these scores: whether each key is no more than `reach` past its query.
    pub(super) fn is_within_reach(&self, reach: usize) -> Self {
        let [queries, keys] = self.known().shape.last_chunk().copied().unwrap_or_default();
        let positions = |count: usize| self.device().from_fn([count], |k| k as i64);
        (positions(queries) + reach.min(keys)).unsqueeze(1).ge(positions(keys))
    }
}
