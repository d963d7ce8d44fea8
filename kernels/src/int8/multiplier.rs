//! The one rule by which integers change scale.

use super::fixed;
use super::quantization::check_scale;
use crate::{Error, Result};

/// The real factor `mantissa * 2^(shift - 31)`, which is applied with *double rounding*.
///
/// That is TensorFlow Lite Micro's rule: the product with the mantissa is rounded to a whole number
/// with halves going up, and then a negative shift rounds again, with halves going away from zero.
/// A positive shift comes before the product, and wraps if it overflows.
///
/// ```
/// # use keepdim_kernels::int8::Multiplier;
/// let quarter = Multiplier::from_real(0.25)?;
/// assert_eq!(quarter, Multiplier::new(1 << 30, -1));
/// assert_eq!(quarter.apply(5), 2); // 5 halves to 3, and that to 2
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
// The loops in assembly load both fields.
#[repr(C)]
pub struct Multiplier {
    mantissa: i32,
    /// The shift plus 32.
    exponent: i32,
}

impl Multiplier {
    /// A shift outside `-31..=30` is clamped to that, and a mantissa of `i32::MIN` is raised by 1.
    pub const fn new(mantissa: i32, shift: i32) -> Self {
        let exponent = match shift {
            ..-31 => 1,
            31.. => 62,
            _ => shift + 32,
        };
        Self { mantissa: if mantissa == i32::MIN { -i32::MAX } else { mantissa }, exponent }
    }

    /// The nearest to `real`, whose magnitude must be below 2^30. One below 2^-32 becomes 0.
    pub fn from_real(real: f64) -> Result<Self> {
        let (fraction, mut shift) = libm::frexp(real);
        let mut mantissa = libm::round(fraction * f64::from(1_u32 << 31)) as i64;
        if mantissa == 1 << 31 {
            (mantissa, shift) = (1 << 30, shift + 1);
        }
        if !real.is_finite() || shift > 30 {
            return Err(Error::argument("the scales are too far apart for a multiplier"));
        }
        Ok(if shift < -31 { Self::new(0, 0) } else { Self::new(mantissa as i32, shift) })
    }

    /// What takes a sum of products of inputs and weights to the output's scale. Only the weights'
    /// scale may be 0.
    pub fn of_product(input_scale: f32, weight_scale: f32, output_scale: f32) -> Result<Self> {
        let weight_scale = if weight_scale == 0.0 { 0.0 } else { check_scale(weight_scale)? };
        Self::from_real(check_scale(input_scale)? * weight_scale / check_scale(output_scale)?)
    }

    /// The mantissa, in steps of 2^-31.
    #[inline(always)]
    pub const fn mantissa(self) -> i32 {
        self.mantissa
    }

    /// The power of two.
    #[inline(always)]
    pub const fn shift(self) -> i32 {
        self.exponent - 32
    }

    /// `x` times this factor.
    #[inline(always)]
    pub fn apply(self, x: i32) -> i32 {
        let left = if self.shift() > 0 { self.shift() } else { 0 };
        fixed::shift_right(fixed::multiply(x << left, self.mantissa), (left - self.shift()) as u32)
    }

    /// This factor times `2^bits`. One that becomes too small to move any `i32` is 0.
    #[inline(always)]
    pub(crate) const fn shifted(self, bits: i32) -> Self {
        Self::new(if self.shift() + bits < -31 { 0 } else { self.mantissa }, self.shift() + bits)
    }

    /// This factor over `count`, as a mean needs it. The division is folded into the mantissa, and rounds down.
    pub fn over(self, count: core::num::NonZeroU32) -> Self {
        let bits = (count.ilog2() as i32).min(31 + self.shift());
        Self::new(
            ((i64::from(self.mantissa) << bits) / i64::from(count.get())) as i32,
            self.shift() - bits,
        )
    }

    /// Whether this is 0, or is normalised and below a half, as nearly all are. Each rounding is
    /// then the high word of one product.
    #[cfg(not(helium))]
    pub(super) const fn is_small(self) -> bool {
        self.mantissa >= 1 << 30 && self.shift() < 0 || self.mantissa == 0 && self.shift() == 0
    }

    #[cfg(not(helium))]
    pub(super) const fn are_small(mut multipliers: &[Self]) -> bool {
        while let [first, rest @ ..] = multipliers {
            if !first.is_small() {
                return false;
            }
            multipliers = rest;
        }
        true
    }
}
