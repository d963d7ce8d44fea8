//! Attention.

use super::Scoring;
use super::prelude::*;
use keepdim_shape::Matmul;

/// Scaled dot-product attention, with more options than [`Array::attention`] has.
///
/// ```
/// # use keepdim::{Attention, prelude::*};
/// // Eight query heads share two heads of keys and values.
/// let (query, memory) = (Tensor::ones([1, 8, 5, 16], F32), Tensor::ones([1, 2, 5, 16], F32));
/// let mixed = Attention::new().causal().grouped().apply(&query, &memory, &memory);
/// assert_eq!(mixed.shape()?, [1, 8, 5, 16]);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Attention<B: Backend> {
    pub(crate) mask: Option<Array<B>>,
    scale: Option<f64>,
    /// Query `i` sees the keys up to `i` plus this.
    reach: Option<usize>,
    is_grouped: bool,
}

impl<B: Backend> Default for Attention<B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B: Backend> Attention<B> {
    /// Every query sees every key, and scores are divided by the root of the queries' width.
    pub const fn new() -> Self {
        Self { mask: None, scale: None, reach: None, is_grouped: false }
    }

    /// Sets a mask, as for [`Array::attention`].
    pub fn with_mask(self, mask: &Array<B>) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Multiplies the scores by `scale`, and does not divide them.
    pub fn with_scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Query `i` sees only keys 0 to `i`. A mask can hide more.
    pub fn causal(self) -> Self {
        self.causal_after(0)
    }

    /// As [`causal`](Self::causal), for keys that start with `cached` earlier ones, which every query sees.
    pub fn causal_after(self, cached: usize) -> Self {
        Self { reach: Some(cached), ..self }
    }

    /// The third axis from the end counts heads. Keys and values may have fewer than the queries, and each then serves
    /// several neighbouring ones.
    pub fn grouped(self) -> Self {
        Self { is_grouped: true, ..self }
    }

    /// The attention of `query` over `key` and `value`, whose shapes are as for [`Array::attention`].
    #[track_caller]
    pub fn apply(&self, query: &Array<B>, key: &Array<B>, value: &Array<B>) -> Array<B> {
        query.operation(
            Caller::of("attention"),
            &[key, value, self.mask.as_ref().unwrap_or(key)],
            |ty| {
                if let Some(result) = self.in_tiles(query, key, value) {
                    return Ok(result);
                }
                let scaled = match self.scale {
                    Some(scale) => query * scale,
                    None => query / libm::sqrt(ty.shape.size(-1)? as f64),
                };
                let scores = self.product(&scaled, &key.transpose(-1, -2))?;
                self.product(&self.weights(&scores)?, value)
            },
        )
    }

    /// The fast path, if the back end takes it.
    fn in_tiles(&self, query: &Array<B>, key: &Array<B>, value: &Array<B>) -> Option<Array<B>> {
        let width = query.known().shape.size(-1).ok()?;
        let mask = |is_bool: bool| {
            self.mask.clone().filter(|mask| (mask.known().dtype == DType::Bool) == is_bool)
        };
        let scoring = Scoring {
            scale: self.scale.unwrap_or(1.0 / libm::sqrt(width as f64)),
            allowed: mask(true),
            fill: f64::NEG_INFINITY,
            bias: mask(false),
            reach: self.reach,
        };
        match self.is_grouped {
            true => scoring.apply_grouped(query, key, value),
            false => scoring.apply(query, key, value),
        }
    }

    /// `a @ b`. The heads of `a` that share one of `b` are multiplied as one matrix.
    fn product(&self, a: &Array<B>, b: &Array<B>) -> Result<Array<B>> {
        let (left, right) = (a.shape()?, b.shape()?);
        if !self.is_grouped || left.size(-3)? == right.size(-3)? {
            return Matmul::new(&left, &right).map(|_| a.matmul(b)).map_err(Into::into);
        }
        let groups = right.size(-3)?;
        let axis = left.require_size(-3, Need::MultipleOf(groups))?;
        let (heads, rows) = (left[axis], left[axis + 1]);
        let product =
            a.reshaped(&left.splice(axis..axis + 2, &[groups, heads / groups * rows])?).matmul(b);
        Ok(product.reshaped(&product.shape()?.with_size(-3, heads)?.with_size(-2, rows)?))
    }

    fn weights(&self, scores: &Array<B>) -> Result<Array<B>> {
        let Type { dtype, shape } = scores.ty()?;
        let is_earlier = self.reach.map(|reach| scores.is_within_reach(reach));
        let Some(mask) = &self.mask else {
            // Every query sees the first key, so no row is all hidden.
            return Ok(match &is_earlier {
                Some(seen) => {
                    scores.fused(&[], |scores| seen.select(scores, f64::NEG_INFINITY).softmax(-1))
                }
                None => scores.softmax(-1),
            });
        };
        mask.stretch(&shape).status()?;
        if mask.dtype()? == DType::Bool {
            let mask = is_earlier.map_or_else(|| mask.clone(), |seen| seen & mask).stretch(&shape);
            // A finite floor keeps a row with nothing to look at from turning NaN.
            return Ok(scores.fused(&[&mask], |scores| {
                mask.select(mask.select(scores, f32::MIN).softmax(-1), 0)
            }));
        }
        Type::new(dtype, shape).require_dtype(mask.dtype()?)?;
        let mask =
            is_earlier.map_or_else(|| mask.clone(), |seen| seen.select(mask, f64::NEG_INFINITY));
        let mask = mask.reshaped(&mask.shape()?.with_rank_at_least(1));
        let is_blind = mask.peak(AxisSet::single(mask.shape()?.axis(-1)?)).eq(f64::NEG_INFINITY);
        let mask = is_blind.select(0, &mask);
        Ok(scores.fused(&[&mask], |scores| is_blind.select(0, (scores + &mask).softmax(-1))))
    }
}

impl<B: Backend> Array<B> {
    /// Scaled dot-product attention of these queries `[..., n, d]` over `key` `[..., m, d]` and `value`
    /// `[..., m, e]`. [`Attention`] can also be causal or grouped.
    ///
    /// `mask` broadcasts to `[..., n, m]`. A `bool` mask is true where a query may look. A float mask
    /// is added to the scores, and is −∞ where a query may not look. A query that may look nowhere gives
    /// zeros.
    #[track_caller]
    pub fn attention(&self, key: &Self, value: &Self, mask: Option<&Self>) -> Self {
        Attention { mask: mask.cloned(), ..Attention::new() }.apply(self, key, value)
    }
}
