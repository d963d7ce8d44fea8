//! Activation functions that are composites.

use super::prelude::*;
use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

impl<B: Backend> Array<B> {
    /// `x` above 0, and `slope * x` elsewhere.
    #[track_caller]
    pub fn leaky_relu(&self, slope: f64) -> Self {
        self.float_op("leaky_relu", || self.gt(0).select(self, self * slope))
    }

    /// `x` above 0, and `alpha * (e^x - 1)` elsewhere.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Self {
        self.float_op("elu", || {
            let is_positive = self.gt(0);
            is_positive.select(self, is_positive.select(0, self).expm1() * alpha)
        })
    }

    /// `x * sigmoid(x)`.
    #[track_caller]
    pub fn silu(&self) -> Self {
        self.float_op("silu", || self.sigmoid() * self)
    }

    /// `log(1 + e^x)`, without overflow.
    #[track_caller]
    pub fn softplus(&self) -> Self {
        // Each side is the whole smooth function, so every derivative is right at 0 too.
        self.float_op("softplus", || self.relu() + self.gt(0).select(-self, self).exp().log1p())
    }

    /// `x` times the normal distribution function, in its exact form.
    #[track_caller]
    pub fn gelu(&self) -> Self {
        self.float_op("gelu", || ((self * FRAC_1_SQRT_2).erf() + 1) * 0.5 * self)
    }

    /// The approximation of [`gelu`](Self::gelu) that uses tanh.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Self {
        // (1 + tanh(u)) / 2 is sigmoid(2u).
        const SCALE: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        self.float_op("gelu_tanh", || {
            ((self.square() * (0.044715 * SCALE) + SCALE) * self).sigmoid() * self
        })
    }
}
