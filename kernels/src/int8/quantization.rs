//! What the integers of an array stand for, and the range that a layer writes.

use crate::{Error, Result};

/// The meaning of an array's integers: `q` stands for `scale * (q - zero_point)`.
///
/// ```
/// # use keepdim_kernels::int8::Quantization;
/// let mut q = [0; 3];
/// Quantization::new(0.5, 3).quantize(&[0.0, -1.25, 100.0], &mut q)?;
/// assert_eq!(q, [3, 0, 127]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    scale: f32,
    zero_point: i8,
}

impl Quantization {
    /// Whatever uses this fails unless `scale` is positive and finite.
    pub const fn new(scale: f32, zero_point: i8) -> Self {
        Self { scale, zero_point }
    }

    /// The real distance from one integer to the next.
    pub const fn scale(self) -> f32 {
        self.scale
    }

    /// The integer that stands for 0.
    pub const fn zero_point(self) -> i8 {
        self.zero_point
    }

    /// Writes the nearest integers, with halves rounded away from zero. Values out of range
    /// saturate, and NaN becomes the zero point.
    pub fn quantize(self, input: &[f32], out: &mut [i8]) -> Result {
        self.check()?;
        Error::check_length(input.len(), out.len())?;
        for (out, &x) in out.iter_mut().zip(input) {
            *out = self.nearest(x);
        }
        Ok(())
    }

    /// Writes the values that `input` stands for.
    pub fn dequantize(self, input: &[i8], out: &mut [f32]) -> Result {
        self.check()?;
        Error::check_length(input.len(), out.len())?;
        for (out, &q) in out.iter_mut().zip(input) {
            *out = self.scale * self.centre(q) as f32;
        }
        Ok(())
    }

    pub(crate) fn check(self) -> Result {
        if self.scale > 0.0 && self.scale.is_finite() {
            return Ok(());
        }
        Err(Error::argument("a scale must be positive and finite"))
    }

    /// The number of steps from 0 to `q`.
    #[inline(always)]
    pub(super) fn centre(self, q: i8) -> i32 {
        q as i32 - self.zero_point as i32
    }

    #[inline(always)]
    pub(super) fn nearest(self, x: f32) -> i8 {
        Output::full(self.zero_point).finish(self.steps(x))
    }

    /// The whole number of steps that is nearest to `x`.
    #[inline(always)]
    pub(crate) fn steps(self, x: f32) -> i32 {
        // The largest float below a half rounds every magnitude correctly. A half itself does not.
        const NEARLY_HALF: f32 = 0.5_f32.next_down();
        let steps = x / self.scale;
        (steps + NEARLY_HALF.copysign(steps)) as i32
    }
}

/// A valid scale, widened for the arithmetic of preparation.
pub(super) fn check_scale(scale: f32) -> Result<f64> {
    Quantization::new(scale, 0).check().map(|()| scale.into())
}

/// A clamp that is fused into a layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// No clamp.
    #[default]
    None,
    /// To 0 and above.
    Relu,
    /// To `0..=6`.
    Relu6,
    /// To `-1..=1`.
    ReluMinus1To1,
}

impl Activation {
    /// The least and the greatest real value that it lets through.
    pub(crate) fn range(self) -> [f32; 2] {
        match self {
            Self::None => [f32::NEG_INFINITY, f32::INFINITY],
            Self::Relu => [0.0, f32::INFINITY],
            Self::Relu6 => [0.0, 6.0],
            Self::ReluMinus1To1 => [-1.0, 1.0],
        }
    }
}

/// The last step of a layer: adding the output's zero point, and clamping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    zero_point: i8,
    min: i8,
    max: i8,
}

impl Output {
    /// Both bounds are inclusive. If they cross, `max` wins.
    pub const fn new(zero_point: i8, min: i8, max: i8) -> Self {
        Self { zero_point, min: if min < max { min } else { max }, max }
    }

    /// The bounds of `activation` in the integers of `output`.
    pub fn prepare(output: Quantization, activation: Activation) -> Result<Self> {
        output.check()?;
        let [min, max] = activation.range();
        Ok(Self::new(output.zero_point, output.nearest(min), output.nearest(max)))
    }

    /// The integer that stands for 0.
    pub const fn zero_point(self) -> i8 {
        self.zero_point
    }

    /// The least integer that is written.
    pub const fn min(self) -> i8 {
        self.min
    }

    /// The greatest integer that is written.
    pub const fn max(self) -> i8 {
        self.max
    }

    #[inline(always)]
    pub(super) const fn full(zero_point: i8) -> Self {
        Self { zero_point, min: i8::MIN, max: i8::MAX }
    }

    /// The integer that is `steps` from 0, clamped.
    #[inline(always)]
    pub(super) fn finish(self, steps: i32) -> i8 {
        // Clamping first keeps the sum from overflowing.
        let zero = self.zero_point as i32;
        (clamp(steps, self.min as i32 - zero, self.max as i32 - zero) + zero) as i8
    }

    /// Clamps values that are known only to be `i8`.
    #[cfg(not(helium))]
    #[inline(always)]
    pub(super) fn narrow(self, values: &mut [i8]) {
        if self.min > i8::MIN || self.max < i8::MAX {
            for x in values {
                *x = self.clamp(*x as i32);
            }
        }
    }

    #[inline(always)]
    pub(super) fn clamp(self, q: i32) -> i8 {
        clamp(q, self.min as i32, self.max as i32) as i8
    }
}

/// Unlike `Ord::clamp`, this is inlined when optimising for size.
#[inline(always)]
fn clamp(x: i32, min: i32, max: i32) -> i32 {
    let x = if x < min { min } else { x };
    if x > max { max } else { x }
}
