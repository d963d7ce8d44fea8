//! Attention with several heads.

use super::{Init, Linear, layer};
use crate::{Array, Backend, Caller, Result};
use keepdim_shape::Need;

layer! {
    /// Attention with several heads, over sequences of `[..., length, size]`.
    MultiheadAttention {
        /// `[3 * size, size]`: the projections of the query, the key and the value.
        0 Field in_proj_weight: Array<B>,
        /// `[3 * size]`.
        1 Field in_proj_bias: Option<Array<B>>,
        /// The projection of the joined heads.
        2 Field out_proj: Linear<B>,
    }
    heads: usize
}

impl<B: Backend> MultiheadAttention<B> {
    /// A layer whose `heads` share `size` equally.
    #[track_caller]
    pub fn new(size: usize, heads: usize, init: &mut Init<B>) -> Self {
        let weight = init.xavier_uniform([size.saturating_mul(3), size]);
        let in_proj_weight = weight.op("MultiheadAttention::new", |ty| {
            Ok(ty.shape.require_size(1, Need::MultipleOf(heads)).map(|_| weight.clone())?)
        });
        let out_proj = Linear {
            weight: init.standard([size, size], size),
            bias: Some(init.constant([size], 0.0)),
        };
        Self {
            in_proj_weight,
            in_proj_bias: Some(init.constant([size.saturating_mul(3)], 0.0)),
            out_proj,
            heads,
        }
    }

    /// The same layer with no bias in any projection.
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// `mask` is as for [`Array::attention`], and broadcasts to `[..., heads, queries, keys]`. Note that
    /// true means *may* look, which is the opposite of `torch.nn.MultiheadAttention`.
    #[track_caller]
    pub fn forward(
        &self,
        query: &Array<B>,
        key: &Array<B>,
        value: &Array<B>,
        mask: Option<&Array<B>>,
    ) -> Array<B> {
        let others = [key, value, mask.unwrap_or(key), &self.in_proj_weight];
        query.operation(Caller::of("MultiheadAttention::forward"), &others, |_| {
            let weights = self.in_proj_weight.chunk(3, 0).into_array::<3>();
            let biases = self.in_proj_bias.as_ref().map(|bias| bias.chunk(3, 0).into_array::<3>());
            let project = |x: &Array<B>, k: usize| {
                self.split_heads(&x.linear(&weights[k], biases.as_ref().map(|biases| &biases[k])))
            };
            let heads = project(query, 0)?.attention(&project(key, 1)?, &project(value, 2)?, mask);
            Ok(self.out_proj.forward(&heads.transpose(-2, -3).flatten(-2, -1)))
        })
    }

    /// From `[..., length, size]` to `[..., heads, length, size / heads]`.
    fn split_heads(&self, x: &Array<B>) -> Result<Array<B>> {
        let shape = x.shape()?;
        shape.require_rank(Need::AtLeast(2))?;
        let last = shape.require_size(-1, Need::MultipleOf(self.heads))?;
        Ok(x.reshaped(&shape.splice(last..last + 1, &[self.heads, shape[last] / self.heads])?)
            .transpose(-2, -3))
    }
}
