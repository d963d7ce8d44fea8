//! Attention.

use super::prelude::*;
use keepdim_shape::Matmul;

impl<B: Backend> Array<B> {
    /// Scaled dot-product attention of these queries `[..., n, d]` over `key` `[..., m, d]` and `value`
    /// `[..., m, e]`.
    ///
    /// `mask` broadcasts to `[..., n, m]`. A `bool` mask is true where a query may look, and a query
    /// that may look nowhere gives zeros. A float mask is added to the scores.
    #[track_caller]
    pub fn attention(&self, key: &Self, value: &Self, mask: Option<&Self>) -> Self {
        self.operation(Caller::of("attention"), &[key, value, mask.unwrap_or(key)], |ty| {
            let keys = key.transpose(-1, -2);
            let shape = *Matmul::new(&ty.shape, &keys.shape()?)?.output();
            let scores = (self / libm::sqrt(ty.shape.size(-1)? as f64)).matmul(&keys);
            let weights = match mask.map(|mask| mask.stretch(&shape)) {
                None => scores.softmax(-1),
                // A finite floor keeps a row with nothing to look at from turning NaN.
                Some(mask) if mask.dtype()? == DType::Bool => scores.fused(&[&mask], |scores| {
                    mask.select(mask.select(scores, f32::MIN).softmax(-1), 0)
                }),
                Some(mask) => scores.fused(&[&mask], |scores| (scores + &mask).softmax(-1)),
            };
            Ok(weights.matmul(value))
        })
    }
}
