//! Convolution and pooling. Channels come first: `[n, c, length]`, `[n, c, h, w]` or `[n, c, d, h, w]`.

use super::prelude::*;
use crate::backend::Source;
use crate::typed::{floats, ordered};
use core::array::from_fn;
use keepdim_shape::{Convolution, Slide, Spacing, Window, step};

/// The three primitives are one sum of `input * weight * output` with one factor left out, so the
/// derivative of each is another of them. Each row: the primitive, its kernel, its operands `a` and
/// `b` and its result `y` in the order input, weight, output, and its two rules.
macro_rules! convolutions {
    ($($name:ident: $kernel:ident, |$a:ident, $b:ident, $y:ident| $order:expr, [$first:ident $wrt_a:expr, $second:ident $wrt_b:expr];)*) => {$(
        impl p::$name {
            fn plan(&self, inputs: &[Source<'_>], $y: &Shape) -> Result<Convolution, ErrorKind> {
                let [$a, $b] = inputs else { return Err(ErrorKind::argument("a convolution has two inputs")) };
                let ($a, $b) = ($a.shape(), $b.shape());
                Ok(Convolution::between($order, &self.spacing, self.groups)?)
            }

            fn of<B: Backend>((spacing, groups): (Spacing, usize), [a, b]: [&Array<B>; 2], shape: &Shape) -> Array<B> {
                Array::apply(Self { spacing, groups }, &[a, b], &a.known().with_shape(shape))
            }
        }

        impl Primitive for p::$name {
            fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
                self.plan(inputs, output).map_or(0, |plan| kernels::convolution_scratch(&plan))
            }

            fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
                let plan = self.plan(call.inputs, &call.ty.shape)?;
                floats!(B, call.input(0)?.dtype(), T => call.run(|call| {
                    let (a, b) = (call.view::<T>(0), call.view(1));
                    let (out, scratch) = call.output_and_scratch();
                    kernels::$kernel(&plan, a, b, out, scratch)
                }))
            }
        }

        impl Rule for p::$name {
            fn saves(_: usize) -> Saves {
                Saves::INPUTS
            }

            fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
                let ($a, $b, $y, window) = (&at.input(0), &at.input(1), &g, (self.spacing, self.groups));
                if at.wrt() == 0 {
                    p::$first::of(window, $wrt_a, &$a.known().shape)
                } else {
                    p::$second::of(window, $wrt_b, &$b.known().shape)
                }
            }
        }
    )*};
}

convolutions! {
    Convolve: convolve, |a, b, y| [a, b, y],
        [ConvolveInputAdjoint [y, b], ConvolveWeightAdjoint [a, y]];
    ConvolveInputAdjoint: convolve_input_adjoint, |a, b, y| [y, b, a],
        [Convolve [y, b], ConvolveWeightAdjoint [y, a]];
    ConvolveWeightAdjoint: convolve_weight_adjoint, |a, b, y| [a, y, b],
        [ConvolveInputAdjoint [b, y], Convolve [a, y]];
}

/// A microcontroller pools with one short loop.
const HAS_VECTORS: bool = cfg!(not(target_os = "none"));

fn window_of(plan: &Convolution) -> (Spacing, usize) {
    (Spacing::of(plan.slides()), plan.groups())
}

impl Primitive for p::WindowArgMax {
    fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
        let Some(x) = inputs.first().filter(|x| HAS_VECTORS && x.dtype().is_float()) else {
            return 0;
        };
        let slides = self.spacing.slides(x.shape(), self.taps, output);
        slides.map_or(0, |slides| kernels::window_argmax_scratch(x.shape(), &slides))
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        let x = call.input(0)?;
        let slides = self.spacing.slides(x.shape(), self.taps, &call.ty.shape)?;
        if HAS_VECTORS && x.dtype().is_float() {
            return floats!(B, x.dtype(), T => call.run(|call| {
                let x = call.view::<T>(0);
                let (out, scratch) = call.output_and_scratch();
                kernels::window_argmax_with(x, &slides, out, bytemuck::cast_slice_mut(scratch))
            }));
        }
        ordered!(B, x.dtype(), T => call.run(|call| kernels::window_argmax(call.view::<T>(0), &slides, call.output())))
    }
}

impl<B: Backend> Array<B> {
    /// Cross-correlates `[n, c, length]` with a `weight` of `[o, c / groups, taps]`.
    #[track_caller]
    pub fn conv1d(&self, weight: &Self, window: Window<1>, groups: usize) -> Self {
        self.convolve(Caller::of("conv1d"), weight, &window, groups)
    }

    /// Cross-correlates `[n, c, h, w]` with a `weight` of `[o, c / groups, kh, kw]`. Padding is zeros.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let (images, filters) = (Tensor::ones([8, 3, 9, 9], F32), Tensor::ones([16, 3, 3, 3], F32));
    /// let window = Window::new().with_stride([2, 2]).with_padding([Padding::Same; 2]);
    /// assert_eq!(images.conv2d(&filters, window, 1).shape()?, [8, 16, 5, 5]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn conv2d(&self, weight: &Self, window: Window<2>, groups: usize) -> Self {
        self.convolve(Caller::of("conv2d"), weight, &window, groups)
    }

    /// Cross-correlates `[n, c, d, h, w]` with a `weight` of `[o, c / groups, kd, kh, kw]`.
    #[track_caller]
    pub fn conv3d(&self, weight: &Self, window: Window<3>, groups: usize) -> Self {
        self.convolve(Caller::of("conv3d"), weight, &window, groups)
    }

    /// As [`conv_transpose2d`](Self::conv_transpose2d), along one axis.
    #[track_caller]
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        window: Window<1>,
        groups: usize,
        output_padding: [usize; 1],
    ) -> Self {
        self.spread(Caller::of("conv_transpose1d"), weight, &window, groups, output_padding)
    }

    /// The adjoint of [`conv2d`](Self::conv2d) with the same `window`. `weight` is
    /// `[c, o / groups, kh, kw]`, and `output_padding` adds to the end of each spatial axis.
    #[track_caller]
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        window: Window<2>,
        groups: usize,
        output_padding: [usize; 2],
    ) -> Self {
        self.spread(Caller::of("conv_transpose2d"), weight, &window, groups, output_padding)
    }

    pub(crate) fn convolve<const N: usize>(
        &self,
        caller: Caller,
        weight: &Self,
        window: &Window<N>,
        groups: usize,
    ) -> Self {
        self.operation(caller, &[weight], |ty| {
            if const { N == 3 } {
                return self.convolve_volumes(weight, window, groups);
            }
            let plan = Convolution::new(&ty.shape, &weight.shape()?, window, groups)?;
            let operands = [self.reshaped(&plan.input()), weight.as_filters(ty, &plan)?];
            Ok(p::Convolve::of(window_of(&plan), operands.each_ref(), &plan.output())
                .with_spatial_rank(N))
        })
    }

    /// Each output plane is a two-dimensional convolution, whose channels are those of all the planes that it reads.
    fn convolve_volumes<const N: usize>(
        &self,
        weight: &Self,
        window: &Window<N>,
        groups: usize,
    ) -> Result<Self> {
        let (input, filters) = (self.shape()?, weight.shape()?);
        let output = Convolution::output_of(&input, &filters, window, groups)?;
        let slides =
            window.slides(from_fn(|axis| input[2 + axis]), from_fn(|axis| filters[2 + axis]))?;
        let (depth, plane) = (&slides[0], [&slides[N - 2], &slides[N - 1]]);
        let padding = |slide: &Slide| {
            let reach =
                (slide.outputs() - 1) * slide.stride() + (slide.taps() - 1) * slide.dilation() + 1;
            (slide.before(), reach.saturating_sub(slide.before() + slide.size()))
        };
        let planes = self
            .pad(&[(0, 0), (0, 0), padding(depth), (0, 0), (0, 0)], 0)
            .transpose(1, 2)
            .unsqueeze(3);
        let read = |tap| {
            planes
                .slice(step(tap * depth.dilation().., depth.stride()), 1)
                .slice(..depth.outputs(), 1)
        };
        let images = Self::join(0..depth.taps(), 3, &read)?.flatten(2, 3).flatten(0, 1);
        let window = Window::new()
            .with_stride(plane.map(Slide::stride))
            .with_dilation(plane.map(Slide::dilation))
            .with_padding(plane.map(padding));
        let result = images.conv2d(&weight.flatten(1, 2), window, groups);
        Ok(result.reshape([output[0], output[2], output[1], output[3], output[4]]).transpose(1, 2))
    }

    fn spread<const N: usize>(
        &self,
        caller: Caller,
        weight: &Self,
        window: &Window<N>,
        groups: usize,
        extra: [usize; N],
    ) -> Self {
        self.operation(caller, &[weight], |ty| {
            let plan = Convolution::transposed(&ty.shape, &weight.shape()?, window, groups, extra)?;
            let operands = [self.reshaped(&plan.output()), weight.as_filters(ty, &plan)?];
            Ok(p::ConvolveInputAdjoint::of(window_of(&plan), operands.each_ref(), &plan.input())
                .with_spatial_rank(N))
        })
    }

    /// This weight, dense, since only then can the kernels treat it as a matrix.
    fn as_filters(&self, input: &Type, plan: &Convolution) -> Result<Self> {
        Takes::Floats.check(input.dtype).and(input.require_dtype(self.dtype()?))?;
        Ok(self.contiguous().reshaped(&plan.weight()))
    }

    /// Drops the height of 1 that a one-dimensional window was given.
    fn with_spatial_rank(self, rank: usize) -> Self {
        if rank == 1 { self.squeeze(2) } else { self }
    }

    /// As [`max_pool2d`](Self::max_pool2d), for `[n, c, length]`.
    #[track_caller]
    pub fn max_pool1d(&self, size: [usize; 1], window: Window<1>) -> Self {
        self.pool(Caller::of("max_pool1d"), size, &window, Self::window_max)
    }

    /// The greatest element in each window of `size`. Padding never wins, and the first of a tie gets
    /// the gradient. The stride is the window's, which is 1 unless set.
    #[track_caller]
    pub fn max_pool2d(&self, size: [usize; 2], window: Window<2>) -> Self {
        self.pool(Caller::of("max_pool2d"), size, &window, Self::window_max)
    }

    /// As [`avg_pool2d`](Self::avg_pool2d), for `[n, c, length]`.
    #[track_caller]
    pub fn avg_pool1d(&self, size: [usize; 1], window: Window<1>) -> Self {
        self.pool(Caller::of("avg_pool1d"), size, &window, Self::window_mean)
    }

    /// The mean of each window of `size`. Padding is not counted. The stride is the window's, which
    /// is 1 unless set.
    #[track_caller]
    pub fn avg_pool2d(&self, size: [usize; 2], window: Window<2>) -> Self {
        self.pool(Caller::of("avg_pool2d"), size, &window, Self::window_mean)
    }

    /// Pools each plane as an image of one channel, under the plan of a convolution with one filter.
    fn pool<const N: usize>(
        &self,
        caller: Caller,
        size: [usize; N],
        window: &Window<N>,
        pool: fn(&Self, &Convolution) -> Result<Self>,
    ) -> Self {
        self.operation(caller, &[], |Type { shape, .. }| {
            shape.require_rank(Need::Exactly(N + 2))?;
            let planes = shape.splice(0..2, &[shape[0] * shape[1], 1])?;
            let plan =
                Convolution::new(&planes, &Shape::new(size)?.with_rank_at_least(N + 2), window, 1)?;
            let is_blind = |slide: &Slide| {
                {
                    // Between the ends, a window can miss the input only by stepping over all of it.
                    let middle =
                        if slide.dilation() > slide.size() { 1..slide.outputs() } else { 0..0 };
                    [0, slide.outputs() - 1]
                        .into_iter()
                        .chain(middle)
                        .any(|k| slide.taps_reading(k).is_empty())
                }
            };
            if plan.slides().iter().any(is_blind) {
                return Err(ErrorKind::argument("a window holds nothing but padding").into());
            }
            let pooled = pool(&self.reshaped(&plan.input()), &plan)?;
            Ok(pooled.reshaped(&plan.output().splice(0..2, &shape[..2])?).with_spatial_rank(N))
        })
    }

    fn window_max(&self, plan: &Convolution) -> Result<Self> {
        let winners = p::WindowArgMax {
            spacing: Spacing::of(plan.slides()),
            taps: plan.slides().map(|slide| slide.taps()),
        };
        let winners = Self::apply_constant(winners, &[self], &Type::new(DType::I64, plan.output()));
        Ok(self.flatten(2, 3).gathered(&winners.flatten(2, 3), 2))
    }

    fn window_mean(&self, plan: &Convolution) -> Result<Self> {
        let (dtype, device, one_plane) =
            (self.dtype()?, self.device(), |shape: Shape| shape.reduced(AxisSet::single(0)));
        Takes::Floats.check(dtype)?;
        let ones = device.ones(plan.weight(), dtype);
        let sums = |x: &Self, shape| p::Convolve::of(window_of(plan), [x, &ones], &shape);
        Ok(sums(self, plan.output())
            / sums(
                &device.ones(one_plane(plan.input()), dtype).lazy_like(self),
                one_plane(plan.output()),
            ))
    }
}
