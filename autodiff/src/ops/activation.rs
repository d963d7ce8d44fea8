//! Activation functions that are composites.

use super::prelude::*;
use crate::typed::floats;
use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// From here out, every gate has rounded to 0 or 1.
const FAR: i32 = 1000;

impl Primitive for p::Gelu {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.unary::<T>(&const { kernels::UnaryKernel::of::<op::Gelu>() }))
    }
}

impl Rule for p::Gelu {
    fn saves(_: usize) -> Saves {
        Saves::input(0)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let x = at.input(0);
        Array::apply(p::GeluSlope, &[&x], &x.known()) * g
    }
}

impl Primitive for p::GeluSlope {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.unary::<T>(&const { kernels::UnaryKernel::of::<op::GeluSlope>() }))
    }
}

impl Rule for p::GeluSlope {
    fn saves(_: usize) -> Saves {
        Saves::input(0)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let square = at.input(0).clamp(-FAR, FAR).square();
        g * ((&square * -0.5).exp() * (2 - square) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0))
    }
}

impl<B: Backend> Array<B> {
    #[track_caller]
    #[inline(always)]
    fn activation(&self, name: &'static str, f: impl FnOnce(&Self) -> Self) -> Self {
        self.float_op(name, || self.fused(&[], f))
    }

    /// `x * gate(x)`, for a `gate` that rises from 0 to 1. Far out, the gate has rounded to those, and
    /// holding `x` there keeps an infinity from being multiplied by 0, here or in the gradient.
    fn gated(&self, gate: impl FnOnce(&Self) -> Self) -> Self {
        let x = self.lt(-FAR).select(-FAR, self);
        gate(&self.gt(FAR).select(FAR, &x)) * x
    }

    /// `x` above 0, and `slope * x` elsewhere.
    #[track_caller]
    pub fn leaky_relu(&self, slope: f64) -> Self {
        self.activation("leaky_relu", |x| x.gt(0).select(x, x * slope))
    }

    /// `x` above 0, and `alpha * (e^x - 1)` elsewhere.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Self {
        self.activation("elu", |x| {
            let is_positive = x.gt(0);
            is_positive.select(x, is_positive.select(0, x).expm1() * alpha)
        })
    }

    /// `x * sigmoid(x)`.
    #[track_caller]
    pub fn silu(&self) -> Self {
        self.activation("silu", |x| x.gated(Self::sigmoid))
    }

    /// `log(1 + e^x)`, without overflow.
    #[track_caller]
    pub fn softplus(&self) -> Self {
        // Each side is the whole smooth function, so every derivative is right at 0 too.
        self.activation("softplus", |x| x.relu() + x.gt(0).select(-x, x).exp().log1p())
    }

    /// `x` times the normal distribution function, in its exact form.
    #[track_caller]
    pub fn gelu(&self) -> Self {
        self.float_op("gelu", || match Self::fast_path_of(p::Gelu, &[self]) {
            Some(result) => result,
            None => self.fused(&[], |x| x.gated(|x| ((x * FRAC_1_SQRT_2).erf() + 1) * 0.5)),
        })
    }

    /// The approximation of [`gelu`](Self::gelu) that uses tanh.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Self {
        // (1 + tanh(u)) / 2 is sigmoid(2u).
        const SCALE: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        self.activation("gelu_tanh", |x| {
            x.gated(|x| ((x.square() * (0.044715 * SCALE) + SCALE) * x).sigmoid())
        })
    }
}
