//! Means and spreads.

use super::prelude::*;
use crate::typed::floats;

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

impl Primitive for p::ExpSum {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| kernels::exp_sum(call.view::<T>(0), self.axis, call.output())))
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
        self.reduction("std", axes.into(), Takes::Floats, |plan, _| {
            let axes = plan.axes();
            if !self.is_lazy()
                && let variance = self.var(keep(axes), correction)
                && variance.is_safe_sum()
            {
                return Ok(variance.guarded_sqrt());
            }
            // Dividing rounds, which would cost a large mean its accuracy, so it is for extremes only.
            let unit = self.unit(axes);
            let unit = unit.lt(1e-8).select(&unit, unit.gt(1e14).select(&unit, 1));
            Ok((self / &unit).var(keep(axes), correction).guarded_sqrt() * unit)
        })
    }

    /// `log(sum(exp(x)))` over `axes`, without overflow. That of nothing, or of −∞ alone, is −∞, and
    /// passes no gradient.
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("logsumexp", axes.into(), Takes::Floats, |plan, _| {
            let (shift, total) = self.exp_sum(plan.axes()).unwrap_or_else(|| {
                let peak = self.peak(plan.axes());
                let shift = peak.isfinite().select(&peak, 0);
                let total = (self - &shift).exp().summed(plan.axes());
                (shift, total)
            });
            let is_empty = total.eq(0);
            Ok(is_empty.select(f64::NEG_INFINITY, is_empty.select(1, total).log()) + shift)
        })
    }

    /// In one pass, if the back end takes that fast path: the greatest element over `axes`, as a finite
    /// constant, and the sum of `exp(x - greatest)`. The axes stay.
    #[inline(always)]
    pub(crate) fn exp_sum(&self, axes: AxisSet) -> Option<(Self, Self)> {
        if const { !B::DEFERS } {
            return None;
        }
        let shape = self.known().shape;
        let axis = axes.iter().max_by_key(|&axis| shape[axis])?;
        if shape[axis] <= 2 || shape.count() == 0 || !Self::are_fast(p::ExpSum { axis }, &[self]) {
            return None;
        }
        let output = self.known().with_shape(&shape.with_size(axis, 2).ok()?);
        let both = Self::apply_constant(p::ExpSum { axis }, &[self], &output);
        let (mut peak, mut total) = (both.slice(..1, axis), both.slice(1.., axis));
        if shape.select(axes).count() > shape[axis] {
            let greatest = peak.peak(axes);
            total = ((peak - &greatest).exp() * total).summed(axes);
            peak = greatest;
        }
        let total = total.standing_for([self], |[x]| (x - &peak).exp().summed(axes));
        Some((peak, total))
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
