//! Softmax and normalisation. Each fast path stands beside the composite that defines it.

use super::prelude::*;
use crate::typed::floats;

impl Primitive for p::Softmax {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| kernels::softmax(call.view::<T>(0), call.output())))
    }
}

impl Rule for p::Softmax {
    fn saves(_: usize) -> Saves {
        Saves::OUTPUT
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let expected = (&g * at.output()).sum(keep(-1));
        (g - expected) * at.output()
    }
}

impl Primitive for p::LogSoftmax {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| kernels::log_softmax(call.view::<T>(0), call.output())))
    }
}

impl Rule for p::LogSoftmax {
    fn saves(_: usize) -> Saves {
        Saves::OUTPUT
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let total = g.sum(keep(-1));
        g - at.output().exp() * total
    }
}

impl Primitive for p::Standardize {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| kernels::standardize(call.view::<T>(0), self.epsilon as T, call.output())))
    }
}

impl Rule for p::Standardize {
    fn saves(_: usize) -> Saves {
        Saves::input(0).and(Saves::OUTPUT)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let (y, scale) = (at.output(), (at.input(0).var(keep(-1), 0) + self.epsilon).rsqrt());
        let (mean, slope) = (g.mean(keep(-1)), (&g * &y).mean(keep(-1)));
        (g - mean - y * slope) * scale
    }
}

impl<B: Backend> Array<B> {
    // A step that is `#[track_caller]` gives all its operations one location, which saves flash.

    /// Runs a public operation on floats, over `axes`, that keeps the shape.
    #[track_caller]
    #[inline(always)]
    fn over_axes(
        &self,
        name: &'static str,
        axes: Axes,
        body: impl FnOnce(AxisSet) -> Self,
    ) -> Self {
        self.op(name, |ty| {
            Takes::Floats.check(ty.dtype)?;
            Ok(body(axes.resolve(&ty.shape)?))
        })
    }

    /// The result of `fast`, if the back end takes it and `axes` are just the last.
    #[inline(always)]
    fn fast_path(&self, axes: AxisSet, fast: impl Rule) -> Option<Self> {
        let ty = B::takes_fast_path(&fast.descriptor(), &self.value).then(|| self.known())?;
        let is_last = ty.shape.rank().checked_sub(1).map(AxisSet::single) == Some(axes);
        is_last.then(|| Self::apply(fast, &[self], &ty))
    }

    /// `exp(x) / sum(exp(x))` over `axes`, without overflow.
    #[track_caller]
    pub fn softmax(&self, axes: impl Into<Axes>) -> Self {
        self.over_axes("softmax", axes.into(), |axes| {
            self.fast_path(axes, p::Softmax).unwrap_or_else(|| {
                let powers = (self - self.peak(axes)).exp();
                &powers / powers.summed(axes)
            })
        })
    }

    /// `x - logsumexp(x)` over `axes`, without overflow.
    #[track_caller]
    pub fn log_softmax(&self, axes: impl Into<Axes>) -> Self {
        self.over_axes("log_softmax", axes.into(), |axes| self.log_shares(axes))
    }

    #[track_caller]
    pub(crate) fn log_shares(&self, axes: AxisSet) -> Self {
        if let Some(result) = self.fast_path(axes, p::LogSoftmax) {
            return result;
        }
        let shifted = self - self.peak(axes);
        let total = shifted.exp().summed(axes);
        shifted - total.log()
    }

    /// `(x - mean) / sqrt(variance + epsilon)` over `axes`, with no correction in the variance.
    #[track_caller]
    pub fn standardize(&self, axes: impl Into<Axes>, epsilon: f64) -> Self {
        self.over_axes("standardize", axes.into(), |axes| self.standardized(axes, epsilon))
    }

    #[track_caller]
    fn standardized(&self, axes: AxisSet, epsilon: f64) -> Self {
        match self.fast_path(axes, p::Standardize { epsilon }) {
            Some(result) => result,
            None => self.centred(axes).over_root_mean_square(axes, epsilon),
        }
    }

    #[track_caller]
    fn over_root_mean_square(&self, axes: AxisSet, epsilon: f64) -> Self {
        self / (self.square().averaged(axes) + epsilon).sqrt()
    }

    #[track_caller]
    #[inline(always)]
    fn standardized_affine(
        &self,
        axes: AxisSet,
        epsilon: f64,
        weight: &Self,
        bias: Option<&Self>,
    ) -> Self {
        let scaled = self.standardized(axes, epsilon) * weight;
        if let Some(bias) = bias { scaled + bias } else { scaled }
    }

    /// The whole of a normalisation as a fast path, if the back end takes it and `weight` spans one axis.
    #[inline(always)]
    fn normalized(
        &self,
        epsilon: f64,
        is_centred: bool,
        weight: &Self,
        bias: Option<&Self>,
    ) -> Option<Self> {
        if const { !B::DEFERS } || weight.known().shape.rank() != 1 {
            return None;
        }
        let inputs = [self, weight, bias.unwrap_or(weight)];
        Self::fast_path_of(
            p::Normalize { epsilon, is_centred },
            &inputs[..2 + usize::from(bias.is_some())],
        )
    }

    /// For a large array, in three fused passes: [`standardize`](Self::standardize) times `weight` plus `bias`,
    /// then the mean, and the variance. The axes stay. The backward pass takes two more.
    #[inline(always)]
    pub(crate) fn standardized_with_moments(
        &self,
        axes: AxisSet,
        epsilon: f64,
        [weight, bias]: [&Self; 2],
    ) -> Option<[Self; 3]> {
        // Exported code has no fused loops, and takes no fast path.
        if !(self.is_large()
            && Self::are_fast(p::Variance { axes, correction: 0 }, &[self, weight, bias]))
        {
            return None;
        }
        // Computed now, the moments are not computed again by the backward pass.
        let settled = |x: Self| if self.is_lazy() { x } else { x.forced() };
        // Relative to one of the elements, a large mean costs no accuracy, and equal elements give exactly 0.
        let origin = axes.iter().fold(self.detach(), |x, axis| x.slice(..1, axis)).contiguous();
        let shifted = self.lazy() - &origin;
        let mean = settled(shifted.averaged(axes));
        // The term that is taken away is 0, and so is its gradient. It keeps the higher derivatives right.
        let squares = settled((&shifted - mean.detach()).square().averaged(axes));
        let variance = squares - (&mean - mean.detach()).square();
        let scale = weight / (&variance + epsilon).sqrt();
        let y = shifted * &scale + (bias - &mean * scale);
        let y = if weight.is_lazy() || bias.is_lazy() { y } else { settled(y) };
        Some([y, mean + origin, variance])
    }

    /// The last axes, which a normalisation's `weight` spans.
    fn trailing_axes(ty: &Type, weight: &Self) -> Result<AxisSet> {
        let weight = weight.known();
        weight.shape.require_rank(Need::AtLeast(1))?;
        ty.shape.require_rank(Need::AtLeast(weight.shape.rank()))?;
        let axes: AxisSet = (ty.shape.rank() - weight.shape.rank()..ty.shape.rank()).collect();
        Takes::Floats.check(ty.dtype)?;
        weight.require(&ty.with_shape(&ty.shape.select(axes)))?;
        Ok(axes)
    }

    /// [`standardize`](Self::standardize) over the last axes, times `weight`, plus `bias`. Those two
    /// have the shape of the axes: usually just the last.
    #[track_caller]
    pub fn layer_norm(&self, weight: &Self, bias: Option<&Self>, epsilon: f64) -> Self {
        self.layer_norm_as(Caller::of("layer_norm"), weight, bias, epsilon)
    }

    pub(crate) fn layer_norm_as(
        &self,
        caller: Caller,
        weight: &Self,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Self {
        let others = [weight, bias.unwrap_or(weight)];
        self.operation(caller, &others, |ty| {
            others[1].known().require(&weight.known())?;
            let axes = Self::trailing_axes(ty, weight)?;
            if let Some(result) = self.normalized(epsilon, true, weight, bias) {
                return Ok(result);
            }
            Ok(self.fused(&others, |x| x.standardized_affine(axes, epsilon, weight, bias)))
        })
    }

    /// Cuts the channels of `[n, channels, ...]` into `groups`, and standardises each group of each sample. Then each
    /// channel is multiplied by its `weight`, and gets its `bias`.
    #[track_caller]
    pub fn group_norm(
        &self,
        groups: usize,
        weight: &Self,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Self {
        let others = [weight, bias.unwrap_or(weight)];
        self.operation(Caller::of("group_norm"), &others, |ty| {
            ty.shape.require_size(1, Need::MultipleOf(groups))?;
            let channels = ty.with_shape(&ty.shape.select(AxisSet::single(1)));
            others.iter().try_for_each(|other| other.known().require(&channels))?;
            let (each, column) = (
                ty.shape[1..].iter().product::<usize>() / groups,
                ty.shape.reduced(!AxisSet::single(1)),
            );
            let standard = self
                .reshape([ty.shape[0], groups, each])
                .standardize(-1, epsilon)
                .reshaped(&ty.shape);
            Ok(bias
                .iter()
                .fold(standard * weight.reshaped(&column), |y, bias| y + bias.reshaped(&column)))
        })
    }

    /// `x / sqrt(mean(x²) + epsilon) * weight`, over the last axes, which have the shape of `weight`.
    #[track_caller]
    pub fn rms_norm(&self, weight: &Self, epsilon: f64) -> Self {
        self.operation(Caller::of("rms_norm"), &[weight], |ty| {
            let axes = Self::trailing_axes(ty, weight)?;
            if let Some(result) = self.normalized(epsilon, false, weight, None) {
                return Ok(result);
            }
            Ok(self.fused(&[weight], |x| x.over_root_mean_square(axes, epsilon) * weight))
        })
    }
}
