//! Distances and similarities.

use super::prelude::*;
use crate::array::align;
use crate::backend::Source;
use crate::typed::floats;
use keepdim_kernels::distance::{distances, distances_scratch};
use keepdim_shape::Matmul;

/// How [`Array::distance`] compares two vectors `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// `sqrt(sum((a - b)²))`. Its gradient at distance 0 is 0.
    Euclidean,
    /// `sum((a - b)²)`.
    SquaredEuclidean,
    /// `sum(|a - b|)`.
    Manhattan,
    /// 1 minus [`CosineSimilarity`](Self::CosineSimilarity).
    Cosine,
    /// The dot product over the product of the lengths, or 0 if a length is 0. It is between −1 and 1.
    CosineSimilarity,
    /// `sum(a b)`.
    Dot,
    /// The number of elements that differ: a float for floats, and otherwise an `i64`.
    Hamming,
    /// `1 - sum(min(a, b)) / sum(max(a, b))`, or 0 if the second sum is 0.
    Jaccard,
}

impl Primitive for p::Distances {
    fn scratch(&self, inputs: &[Source<'_>], _: &Shape) -> usize {
        if let [a, b] = inputs { distances_scratch(a.shape(), b.shape()) } else { 0 }
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let (a, b, (out, scratch)) = (call.view::<T>(0), call.view(1), call.output_and_scratch());
            distances(a, b, out, scratch)
        }))
    }
}

impl<B: Backend> Array<B> {
    /// Broadcasts `self` and `other` together, and compares them over `axes`.
    #[track_caller]
    pub fn distance(&self, other: &Self, axes: impl Into<Axes>, metric: Metric) -> Self {
        let axes = axes.into();
        self.operation(Caller::of("distance"), &[other], |ty| {
            let takes = match metric {
                Metric::Hamming => Takes::Any,
                Metric::SquaredEuclidean | Metric::Manhattan | Metric::Dot => Takes::Numbers,
                _ => Takes::Floats,
            };
            let joint = align(ty, [other], takes)?;
            let is_stretched =
                joint.shape.count() > ty.shape.count().max(other.known().shape.count());
            let is_plain = metric == Metric::Euclidean && self.is_moderate() && other.is_moderate();
            let reduced = axes.resolve(&joint.shape)?;
            Ok(self.fused_if(is_stretched || self.is_large(), &[other], |own_a| {
                let own_b = &other.clone().lazy_like(own_a);
                let cosine = || {
                    let [a, b] = [own_a, own_b].map(|x| x.direction(&joint.shape, reduced));
                    // Rounding can pass 1. The correction is a constant, so the derivatives stay whole.
                    let dot = (a * b).sum(axes);
                    (dot.detach().clamp(-1, 1) - dot.detach()) + dot
                };
                let (a, b) = (&own_a.stretch(&joint.shape), &own_b.stretch(&joint.shape));
                match metric {
                    Metric::Euclidean if is_plain => (a - b).square().sum(axes).guarded_sqrt(),
                    Metric::Euclidean => (a - b).norm(axes, 2.0),
                    Metric::SquaredEuclidean => (a - b).square().sum(axes),
                    Metric::Manhattan if joint.dtype.is_float() => (a - b).abs().sum(axes),
                    Metric::Manhattan => (a.maximum(b) - a.minimum(b)).sum(axes),
                    Metric::Cosine => 1 - cosine(),
                    Metric::CosineSimilarity => cosine(),
                    Metric::Dot => (a * b).sum(axes),
                    Metric::Hamming => a
                        .ne(b)
                        .cast(if joint.dtype.is_float() { joint.dtype } else { DType::I64 })
                        .sum(axes),
                    Metric::Jaccard => {
                        let union = a.maximum(b).sum(axes);
                        let difference = &union - a.minimum(b).sum(axes);
                        union.except_at_zero(|union| difference / union)
                    }
                }
            }))
        })
    }

    /// The vectors along `axes` of this array, once it is stretched to `joint`, at length 1 or 0.
    fn direction(&self, joint: &Shape, axes: AxisSet) -> Self {
        let own = self.known().shape.with_rank_at_least(joint.rank());
        let whole = joint.reduced(!axes).broadcast(&own).unwrap_or(*joint);
        let x = self.stretch(&whole);
        let x = &x / x.unit(axes);
        x.square().summed(axes).except_at_zero(|squares| &x / squares.sqrt())
    }

    /// The `p`-norm distance from each row of `[..., n, d]` to each row of `[..., m, d]`, as
    /// `[..., n, m]`. Batch axes broadcast. It is accurate even for points that nearly coincide.
    #[track_caller]
    pub fn cdist(&self, other: &Self, p: f64) -> Self {
        self.operation(Caller::of("cdist"), &[other], |ty| {
            let others = other.shape()?;
            ty.shape.require_rank(Need::AtLeast(2)).and(others.require_rank(Need::AtLeast(2)))?;
            ty.shape.require_match(-1, &others, -1)?;
            let formula = |rows: &Self| {
                let differences = rows.unsqueeze(-2) - other.unsqueeze(-3);
                match p == 2.0 && ty.dtype.is_float() && self.is_moderate() && other.is_moderate() {
                    true => differences.square().sum(-1).guarded_sqrt(),
                    false => differences.norm(-1, p),
                }
            };
            Ok(match if B::DEFERS && p == 2.0 { self.distances(other) } else { None } {
                Some(distances) => {
                    distances.standing_for([self, other], |[rows, _]| formula(&rows))
                }
                None => self.fused_if(true, &[other], formula),
            })
        })
    }

    /// The Euclidean [`cdist`](Self::cdist) as a constant, if the back end takes that fast path. What is wrong
    /// with the arguments is left for the composite to report.
    fn distances(&self, other: &Self) -> Option<Self> {
        let (ty, given) = (self.known(), other.known());
        if !(ty.dtype.is_float()
            && ty.dtype == given.dtype
            && Self::are_fast(p::Distances, &[self, other]))
        {
            return None;
        }
        let shape = Matmul::product_of(&ty.shape, &given.shape.transposed()).ok()?;
        let depth = ty.shape.size(-1).ok()?;
        let a = self.stretch(&shape.with_size(-1, depth).ok()?);
        let b = other.stretch(&shape.transposed().with_size(-1, depth).ok()?);
        Some(Self::apply_constant(p::Distances, &[&a, &b], &ty.with_shape(&shape)))
    }
}
