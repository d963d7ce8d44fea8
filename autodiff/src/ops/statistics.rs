//! Means, spreads and norms.

use super::prelude::*;
use crate::backend::floats;

impl Primitive for p::Variance {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| kernels::variance(call.view::<T>(0), self.axes, self.correction, call.output())))
    }
}

impl Rule for p::Variance {
    fn saves(_: usize) -> Saves {
        Saves::input(0)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let x = at.input(0);
        x.centred(self.axes)
            * (g * 2 / x.known().shape.select(self.axes).count().saturating_sub(self.correction))
    }
}

impl<B: Backend> Array<B> {
    /// The mean over `axes`, which stay.
    #[track_caller]
    pub(crate) fn averaged(&self, axes: AxisSet) -> Self {
        self.summed(axes) / self.known().shape.select(axes).count()
    }

    /// The deviations from the mean. Subtracting it a second time removes its rounding error, so a
    /// large mean costs no accuracy, and equal elements give exactly 0.
    #[track_caller]
    pub(crate) fn centred(&self, axes: AxisSet) -> Self {
        let rough = self - self.averaged(axes);
        let error = rough.detach().averaged(axes);
        rough - error
    }

    /// `f` of the elements that are not 0, and 0 with no gradient at those that are. The operand is
    /// guarded too, or the infinite slope of `f` at 0 would come through as NaN.
    pub(crate) fn except_at_zero(&self, f: impl FnOnce(Self) -> Self) -> Self {
        let is_zero = self.eq(0);
        is_zero.select(0, f(is_zero.select(1, self)))
    }

    /// The mean over `axes`. That of nothing is NaN.
    #[track_caller]
    pub fn mean(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("mean", axes.into(), Takes::Floats, |plan, _| Ok(self.averaged(plan.axes())))
    }

    /// The variance over `axes`, with `n - correction` as the divisor.
    #[track_caller]
    pub fn var(&self, axes: impl Into<Axes>, correction: usize) -> Self {
        self.reduction("var", axes.into(), Takes::Floats, |plan, kept| {
            let axes = plan.axes();
            let fast = p::Variance { axes, correction };
            if B::takes_fast_path(&fast.descriptor(), &self.value) {
                return Ok(Self::apply(fast, &[self], kept));
            }
            Ok(self.centred(axes).square().summed(axes) / plan.count().saturating_sub(correction))
        })
    }

    /// The square root of [`var`](Self::var). Where the elements are all equal, its gradient is 0.
    #[track_caller]
    pub fn std(&self, axes: impl Into<Axes>, correction: usize) -> Self {
        self.op("std", |_| {
            Ok(self.var(axes, correction).except_at_zero(|variance| variance.sqrt()))
        })
    }

    /// The vector `p`-norm over all of `axes` together. `p` may be infinite, and 0 counts the
    /// elements that are not 0. At the zero vector, the gradient is 0.
    #[track_caller]
    pub fn norm(&self, axes: impl Into<Axes>, p: f64) -> Self {
        self.reduction("norm", axes.into(), Takes::Floats, |plan, kept| {
            let axes = keep(plan.axes());
            Ok(match p {
                _ if p.is_nan() => {
                    return Err(ErrorKind::argument("the order of a norm must not be NaN").into());
                }
                0.0 => self.ne(0).cast(kept.dtype).sum(axes),
                1.0 => self.abs().sum(axes),
                2.0 => self.square().sum(axes).except_at_zero(|sum| sum.sqrt()),
                f64::INFINITY if plan.count() == 0 => self.sum(axes),
                f64::INFINITY => self.abs().max(axes),
                f64::NEG_INFINITY => self.abs().min(axes),
                ..0.0 => self.abs().pow(p).sum(axes).pow(1.0 / p),
                _ => self
                    .abs()
                    .except_at_zero(|x| x.pow(p))
                    .sum(axes)
                    .except_at_zero(|sum| sum.pow(1.0 / p)),
            })
        })
    }

    /// `log(sum(exp(x)))` over `axes`, without overflow. That of nothing is −∞.
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("logsumexp", axes.into(), Takes::Floats, |plan, _| {
            let peak = self.peak(plan.axes());
            let shift = peak.isfinite().select(&peak, 0);
            Ok((self - &shift).exp().summed(plan.axes()).log() + shift)
        })
    }

    /// The greatest element over `axes`, which stay, as a constant. That of nothing is 0.
    pub(crate) fn peak(&self, axes: AxisSet) -> Self {
        let ty = self.known();
        let kept = ty.with_shape(&ty.shape.reduced(axes));
        if ty.shape.count() == 0 {
            return self.device().constant(&kept, 0.into());
        }
        Self::apply_constant(p::Max { axes }, &[self], &kept)
    }
}
