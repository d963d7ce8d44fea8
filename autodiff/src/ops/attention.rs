//! Attention.

use super::prelude::*;
use keepdim_shape::Matmul;

impl<B: Backend> Array<B> {
    /// Scaled dot-product attention of these queries `[..., n, d]` over `key` `[..., m, d]` and `value`
    /// `[..., m, e]`.
    ///
    /// `mask` broadcasts to `[..., n, m]`. A `bool` mask is true where a query may look. A float mask
    /// is added to the scores, and is −∞ where a query may not look. A query that may look nowhere gives
    /// zeros.
    #[track_caller]
    pub fn attention(&self, key: &Self, value: &Self, mask: Option<&Self>) -> Self {
        self.operation(Caller::of("attention"), &[key, value, mask.unwrap_or(key)], |ty| {
            let keys = key.transpose(-1, -2);
            let shape = *Matmul::new(&ty.shape, &keys.shape()?)?.output();
            let scores = (self / libm::sqrt(ty.shape.size(-1)? as f64)).matmul(&keys);
            let weights = match mask.map(|mask| (mask, mask.stretch(&shape))) {
                None => scores.softmax(-1),
                Some((_, mask)) if mask.is_failed() => return Ok(mask),
                // A finite floor keeps a row with nothing to look at from turning NaN.
                Some((_, mask)) if mask.dtype()? == DType::Bool => scores
                    .fused(&[&mask], |scores| {
                        mask.select(mask.select(scores, f32::MIN).softmax(-1), 0)
                    }),
                Some((mask, _)) => {
                    ty.require_dtype(mask.dtype()?)?;
                    let mask = mask.reshaped(&mask.shape()?.with_rank_at_least(1));
                    let last = AxisSet::single(mask.shape()?.axis(-1)?);
                    let is_blind = mask.peak(last).eq(f64::NEG_INFINITY);
                    let mask = is_blind.select(0, &mask);
                    scores
                        .fused(&[&mask], |scores| is_blind.select(0, (scores + &mask).softmax(-1)))
                }
            };
            Ok(weights.matmul(value))
        })
    }
}
