//! Attention with several heads.

use super::{Init, Linear, layer};
use crate::{Array, Attention, Backend, Caller, Result};
use keepdim_shape::Need;

layer! {
    /// Attention with several heads, over sequences of `[..., length, size]`.
    MultiheadAttention {
        /// `[3 * size, size]`: the projections of the query, the key and the value. With grouped heads, the
        /// last two have fewer rows.
        0 Field in_proj_weight: Array<B>,
        /// `[3 * size]`.
        1 Field in_proj_bias: Option<Array<B>>,
        /// The projection of the joined heads.
        2 Field out_proj: Linear<B>,
    }
    heads: usize, key_heads: usize
}

impl<B: Backend> MultiheadAttention<B> {
    /// A layer whose `heads` share `size` equally.
    #[track_caller]
    pub fn new(size: usize, heads: usize, init: &mut Init<B>) -> Self {
        Self::grouped(size, heads, heads, init)
    }

    /// A layer with only `key_heads` heads of keys and values, each of which serves several neighbouring heads of queries.
    #[track_caller]
    pub fn grouped(size: usize, heads: usize, key_heads: usize, init: &mut Init<B>) -> Self {
        let key_size = size.checked_div(heads).unwrap_or(0).saturating_mul(key_heads.min(heads));
        let rows = key_size.saturating_mul(2).saturating_add(size);
        let weight = init.xavier_uniform([rows, size]);
        let in_proj_weight = weight.op("MultiheadAttention::new", |ty| {
            ty.shape.require_size(1, Need::MultipleOf(heads))?;
            match heads.checked_rem(key_heads) {
                Some(0) => Ok(weight.clone()),
                _ => Err(crate::ErrorKind::argument("the key heads must divide the heads").into()),
            }
        });
        let out_proj = Linear {
            weight: init.standard([size, size], size),
            bias: Some(init.constant([size], 0.0)),
        };
        Self {
            in_proj_weight,
            in_proj_bias: Some(init.constant([rows], 0.0)),
            out_proj,
            heads,
            key_heads,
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
        let options = mask.into_iter().fold(Attention::new(), Attention::with_mask);
        self.forward_with(query, key, value, &options)
    }

    /// As [`forward`](Self::forward), with any `options`, such as `Attention::new().causal()`.
    #[track_caller]
    pub fn forward_with(
        &self,
        query: &Array<B>,
        key: &Array<B>,
        value: &Array<B>,
        options: &Attention<B>,
    ) -> Array<B> {
        let others = [key, value, options.mask.as_ref().unwrap_or(key), &self.in_proj_weight];
        query.operation(Caller::of("MultiheadAttention::forward"), &others, |_| {
            let (shape, heads) =
                (self.in_proj_weight.shape()?, [self.heads, self.key_heads, self.key_heads]);
            let total = heads.into_iter().fold(0, usize::saturating_add);
            let width = shape[shape.require_size(0, Need::MultipleOf(total))?] / total;
            let sizes = heads.map(|heads| heads * width);
            let weights = self.in_proj_weight.split(&sizes, 0).into_array::<3>();
            let biases =
                self.in_proj_bias.as_ref().map(|bias| bias.split(&sizes, 0).into_array::<3>());
            let project = |x: &Array<B>, k: usize| {
                split_heads(
                    &x.linear(&weights[k], biases.as_ref().map(|biases| &biases[k])),
                    heads[k],
                )
            };
            let mixed = options.clone().grouped().apply(
                &project(query, 0)?,
                &project(key, 1)?,
                &project(value, 2)?,
            );
            Ok(self.out_proj.forward(&mixed.transpose(-2, -3).flatten(-2, -1)))
        })
    }
}

/// From `[..., length, size]` to `[..., heads, length, size / heads]`.
fn split_heads<B: Backend>(x: &Array<B>, heads: usize) -> Result<Array<B>> {
    let shape = x.shape()?;
    shape.require_rank(Need::AtLeast(2))?;
    let last = shape.require_size(-1, Need::MultipleOf(heads))?;
    Ok(x.reshaped(&shape.splice(last..last + 1, &[heads, shape[last] / heads])?).transpose(-2, -3))
}
