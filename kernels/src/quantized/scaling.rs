//! What integers stand for, and the first and last steps of a layer's arithmetic.

use crate::int8::{Activation, Multiplier, Quantization};
use crate::{Number, Result};

/// `i8`, `u8`, `i16` or `i32`. It is sealed.
pub trait Integer: Number + Ord + Into<i32> {
    /// The least and the greatest value.
    const RANGE: [i32; 2];

    /// The low bits of `value`.
    fn truncate(value: i32) -> Self;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Integer for $integer {
            const RANGE: [i32; 2] = [Self::MIN as i32, Self::MAX as i32];

            #[inline(always)]
            fn truncate(value: i32) -> Self {
                value as Self
            }
        }
    )*};
}
integers!(i8, u8, i16, i32);

/// The value of `T` that is nearest to `value`.
#[inline(always)]
pub(crate) fn saturate<T: Integer>(value: i32) -> T {
    T::truncate(value.max(T::RANGE[0]).min(T::RANGE[1]))
}

/// A [`Quantization`] for integers of any width: `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    scale: f32,
    zero_point: i32,
}

impl Scaling {
    /// Whatever uses this fails unless `scale` is positive and finite.
    pub const fn new(scale: f32, zero_point: i32) -> Self {
        Self { scale, zero_point }
    }

    /// The real distance from one integer to the next.
    pub const fn scale(self) -> f32 {
        self.scale
    }

    /// The integer that stands for 0.
    pub const fn zero_point(self) -> i32 {
        self.zero_point
    }

    /// Writes the nearest integers, with halves rounded away from zero. Values out of range
    /// saturate, and NaN becomes the zero point.
    pub fn quantize<T: Integer>(self, input: &[f32], out: &mut [T]) -> Result {
        self.check()?;
        super::each(input, out, |x| self.nearest(x))
    }

    /// Writes the values that `input` stands for.
    pub fn dequantize<T: Integer>(self, input: &[T], out: &mut [f32]) -> Result {
        self.check()?;
        super::each(input, out, |q| self.scale * q.into().wrapping_sub(self.zero_point) as f32)
    }

    fn check(self) -> Result {
        Quantization::new(self.scale, 0).check()
    }

    #[inline(always)]
    fn nearest<T: Integer>(self, x: f32) -> T {
        saturate(Quantization::new(self.scale, 0).steps(x).saturating_add(self.zero_point))
    }
}

impl From<Quantization> for Scaling {
    fn from(narrow: Quantization) -> Self {
        Self::new(narrow.scale(), narrow.zero_point().into())
    }
}

/// The first step of a layer: an integer less its zero point, times `2^headroom`, times a multiplier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    zero_point: i32,
    headroom: u32,
    multiplier: Multiplier,
}

impl Term {
    /// The headroom keeps the precision that a small multiplier would round away.
    pub const fn new(zero_point: i32, headroom: u32, multiplier: Multiplier) -> Self {
        Self { zero_point, headroom, multiplier }
    }

    #[inline(always)]
    pub(super) fn centre(&self, q: impl Integer) -> i32 {
        q.into().wrapping_sub(self.zero_point)
    }

    #[inline(always)]
    pub(super) fn scale(&self, steps: i32) -> i32 {
        self.multiplier.apply(steps.wrapping_shl(self.headroom))
    }

    #[inline(always)]
    pub(super) fn of(&self, q: impl Integer) -> i32 {
        self.scale(self.centre(q))
    }
}

/// The last step of a layer: adding the output's zero point, and clamping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    zero_point: i32,
    min: i32,
    max: i32,
}

impl Bounds {
    /// Both bounds are inclusive, and should lie within the output's type. If they cross, `max` wins.
    pub const fn new(zero_point: i32, min: i32, max: i32) -> Self {
        Self { zero_point, min, max }
    }

    /// The bounds of `activation` in the integers of `output`, whose type is `T`.
    pub fn prepare<T: Integer>(output: Scaling, activation: Activation) -> Result<Self> {
        output.check()?;
        let [min, max] = activation.range().map(|real| match real {
            f32::NEG_INFINITY => T::RANGE[0],
            f32::INFINITY => T::RANGE[1],
            _ => output.nearest::<T>(real).into(),
        });
        Ok(Self::new(output.zero_point, min, max))
    }

    /// The integer that stands for 0.
    pub const fn zero_point(self) -> i32 {
        self.zero_point
    }

    /// The least integer that is written.
    pub const fn min(self) -> i32 {
        self.min
    }

    /// The greatest integer that is written.
    pub const fn max(self) -> i32 {
        self.max
    }

    /// The integer that is `steps` from 0, clamped.
    #[inline(always)]
    pub(super) fn finish<T: Integer>(&self, steps: i32) -> T {
        self.clamp(steps.saturating_add(self.zero_point))
    }

    #[inline(always)]
    pub(super) fn clamp<T: Integer>(&self, q: i32) -> T {
        T::truncate(q.max(self.min).min(self.max))
    }
}
