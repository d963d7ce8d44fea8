//! The rarer functions of one element. They are composites, so they need no kernel of their own.

use super::prelude::*;
use core::f64::consts::{LOG2_E, LOG10_E, PI};

impl<B: Backend> Array<B> {
    /// The tangent.
    #[track_caller]
    pub fn tan(&self) -> Self {
        self.float_op("tan", || self.sin() / self.cos())
    }

    /// `sqrt(1 - x²)`, accurate near ±1.
    fn other_side(&self) -> Self {
        (1 - self).sqrt() * (self + 1).sqrt()
    }

    /// The inverse sine, from −π/2 to π/2.
    #[track_caller]
    pub fn asin(&self) -> Self {
        self.float_op("asin", || self.atan2(self.other_side()))
    }

    /// The inverse cosine, from 0 to π.
    #[track_caller]
    pub fn acos(&self) -> Self {
        self.float_op("acos", || self.other_side().atan2(self))
    }

    /// The inverse tangent.
    #[track_caller]
    pub fn atan(&self) -> Self {
        self.float_op("atan", || self.atan2(1))
    }

    // These two go by way of `x / 2`, since `e^x` overflows before they do.

    /// The hyperbolic sine.
    #[track_caller]
    pub fn sinh(&self) -> Self {
        self.float_op("sinh", || {
            let (up, down) = ((self * 0.5).expm1(), (self * -0.5).expm1());
            (&up - &down) * ((up + down) * 0.5 + 1)
        })
    }

    /// The hyperbolic cosine.
    #[track_caller]
    pub fn cosh(&self) -> Self {
        self.float_op("cosh", || {
            let (up, down) = ((self * 0.5).exp(), (self * -0.5).exp());
            &up * 0.5 * &up + &down * 0.5 * &down
        })
    }

    /// `log(x) * factor`. A result within rounding of a whole number becomes that, so powers of the base are exact.
    fn scaled_log(&self, factor: f64) -> Self {
        let epsilon =
            if self.known().dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let y = self.log() * factor;
        let error = y.round() - y.detach();
        error.abs().le(y.detach().abs() * epsilon).select(error, 0) + y
    }

    /// The logarithm to base 2.
    #[track_caller]
    pub fn log2(&self) -> Self {
        self.float_op("log2", || self.scaled_log(LOG2_E))
    }

    /// The logarithm to base 10.
    #[track_caller]
    pub fn log10(&self) -> Self {
        self.float_op("log10", || self.scaled_log(LOG10_E))
    }

    /// The derivative of [`lgamma`](Self::lgamma).
    #[track_caller]
    pub fn digamma(&self) -> Self {
        /// `B(2k) / 2k`, with the Bernoulli numbers `B`: the coefficients of the asymptotic series.
        const SERIES: [f64; 7] = [
            1.0 / 12.0,
            -1.0 / 120.0,
            1.0 / 252.0,
            -1.0 / 240.0,
            1.0 / 132.0,
            -691.0 / 32760.0,
            1.0 / 12.0,
        ];
        self.float_op("digamma", || {
            // `ψ(x) = ψ(1 - x) - π cot(πx)` makes the argument positive, and `ψ(x) = ψ(x + 1) - 1 / x` makes it large.
            let is_reflected = self.le(0);
            let angle = is_reflected.select(self - self.round(), 0.5) * PI;
            let x = is_reflected.select(1 - self, self);
            let (shift, terms) = if x.known().dtype == DType::F32 { (4, 4) } else { (9, 7) };
            let (far, steps) = (&x + shift, (1..shift).fold(1 / &x, |sum, k| sum + 1 / (&x + k)));
            let small = 1 / far.square();
            let series =
                SERIES[..terms].iter().rfold(x.zeros_like(), |sum, &it| (sum + it) * &small);
            far.log() - 0.5 / far - series - steps - is_reflected.select(PI / angle.tan(), 0)
        })
    }
}
