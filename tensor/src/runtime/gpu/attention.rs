//! The gradient of attention on a GPU, and attention itself where [its shader](crate::gpu::fits_attention) does not suit.
//!
//! Both are formulas here. Where the scores of all pairs would take much memory, their products are written as sums over
//! pairs, which the loops tile through shared memory and never store.

use super::{Result, bare, formula_of};
use crate::runtime::lazy::Lazy;
use crate::storage::Place;
use crate::{DType, Tensor, Type, gpu};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{MAX_RANK, keep};
use std::sync::Arc;

/// Scores are stored if there are no more than this, or than a few for each element of the operands.
const MOST_STORED: usize = 1 << 20;

pub(super) fn expand(
    op: &Op,
    inputs: &[Arc<Lazy>],
    ty: &Type,
    place: &Place,
) -> Option<Result<Arc<Lazy>>> {
    let (&Op::Attend { scale, fill, reach, .. } | &Op::AttendAdjoint { scale, fill, reach, .. }) =
        op
    else {
        return None;
    };
    let (is_forward, [query, key, value]) =
        (matches!(op, Op::Attend { .. }), [0, 1, 2].map(|k| inputs[k].value.shape()));
    if is_forward && gpu::fits_attention(ty.dtype(), [query, value]) {
        return None;
    }
    let rank = query.rank();
    let (queries, keys, width) = (query[rank - 2], key[rank - 2], value[rank - 1]);
    let scores = (query.count() / query[rank - 1]).saturating_mul(keys);
    let is_stored = rank == MAX_RANK
        || scores <= MOST_STORED.max(4 * (query.count() + key.count() + value.count()));
    let product = |a: &Tensor, b: &Tensor| match is_stored {
        true => a.matmul(b),
        false => (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2),
    };
    let inputs = Vec::from_iter(inputs.iter().map(|input| bare(input, place)));
    let (masks, flip) =
        (&inputs[if is_forward { 3 } else { 5 }..], |x: &Tensor| x.transpose(-1, -2));
    let (query, key, value) = (&inputs[0] * scale, &inputs[1], &inputs[2]);
    let allowed = masks.first().filter(|mask| mask.dtype() == Ok(DType::Bool));

    let mut scores = product(&query, &flip(key));
    scores = allowed.iter().fold(scores, |scores, allowed| allowed.select(scores, fill));
    scores = masks[allowed.iter().len()..].iter().fold(scores, |scores, bias| scores + bias);
    if let Some(reach) = reach {
        let positions = |count: usize| query.device().from_fn([count], |k| k as i32);
        let is_seen = (positions(queries) + reach.min(keys)).unsqueeze(1).ge(positions(keys));
        scores = is_seen.select(scores, f64::NEG_INFINITY);
    }
    let result = if is_forward {
        let greatest = scores.max(keep(-1));
        let is_blind = greatest.eq(f64::NEG_INFINITY) & !masks.is_empty();
        let greatest = is_blind.select(0, greatest);
        let powers = (scores - &greatest).exp();
        let share = is_blind.select(0, powers.sum(keep(-1)).reciprocal());
        let y = product(&powers, value) * &share;
        if ty.shape()[rank - 1] == width { y } else { Tensor::concat(&[y, greatest, share], -1) }
    } else {
        let (g, [greatest, share, delta]) = (&inputs[3], inputs[4].chunk(3, -1).into_array());
        // The shader that found the greatest score may have rounded it another way.
        let weights = (scores - greatest).minimum(0).exp() * share;
        let slopes = (product(g, &flip(value)) - delta) * &weights;
        let slopes = allowed.iter().fold(slopes, |slopes, allowed| allowed.select(slopes, 0));
        let gradients = [
            product(&slopes, key) * scale,
            product(&flip(&slopes), &query),
            product(&flip(&weights), g),
        ];
        Tensor::concat(&gradients.map(|gradient| gradient.flatten(-2, -1)), -1)
    };
    Some(formula_of(&result))
}
