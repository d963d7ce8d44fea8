//! The element types that arithmetic kernels take.

use crate::math::coefficients;
use crate::simd::{FloatLanes, Isa, Lanes, Single};
use core::f64::consts::FRAC_PI_2;
use core::fmt::Debug;

/// `f32`, `f64`, or an integer of 8 to 64 bits. Integer arithmetic wraps.
///
/// It is sealed. The items of its undocumented supertrait, as of [`Float`]'s, may change in any release.
pub trait Number: Arithmetic + Debug + Default + Send + Sync + 'static {}

/// `f32` or `f64`.
pub trait Float: Number + num_traits::Float + Format {}

/// What the kernels need of every number. It cannot be named outside this crate.
pub trait Arithmetic: bytemuck::Pod + PartialOrd {
    /// As many of these as one register of `I` holds.
    type Vector<I: Isa>: Lanes<Scalar = Self>;
    const IS_FLOAT: bool;
    const NOUGHT: Self;
    /// A tile of zeros.
    const NOUGHTS: &'static [Self];
    const UNIT: Self;
    const LOWEST: Self;
    const HIGHEST: Self;

    fn spread<I: Isa>(self, isa: I) -> Self::Vector<I>;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// The quotient, or 0 for an integer over 0.
    fn over(self, other: Self) -> Self;
    fn negated(self) -> Self;
    fn magnitude(self) -> Self;

    #[inline(always)]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// Does the product with `matrixmultiply`, if that takes this type.
    #[cfg(feature = "alloc")]
    const GEMM: Option<crate::matmul::Gemm<Self>> = None;
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl Number for $int {}
        impl Arithmetic for $int {
            type Vector<I: Isa> = Single<Self>;
            const IS_FLOAT: bool = false;
            const NOUGHT: Self = 0;
            const NOUGHTS: &'static [Self] = &[0; crate::TILE];
            const UNIT: Self = 1;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            #[inline(always)]
            fn spread<I: Isa>(self, _: I) -> Single<Self> { Single(self) }
            #[inline(always)]
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            #[inline(always)]
            fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
            #[inline(always)]
            fn over(self, other: Self) -> Self { if other == 0 { 0 } else { self.wrapping_div(other) } }
            #[inline(always)]
            fn negated(self) -> Self { self.wrapping_neg() }
            #[inline(always)]
            fn magnitude(self) -> Self { self.abs_diff(0) as Self }
        }
    )*};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

/// The bits and the constants of a floating-point type. It cannot be named outside this crate.
pub trait Format: Copy + 'static {
    /// [`Arithmetic::Vector`], known to hold floats.
    type Floats<I: Isa>: FloatLanes<Scalar = Self>;
    /// The number of stored fraction bits.
    const FRACTION: u32;
    const BIAS: u32;
    /// ln 2 as a sum of two, the first so short that its product with any exponent is exact.
    const LN_2: [f64; 2];
    /// π / 2 as a sum of three of this type.
    const HALF_PI: [f64; 3];
    const EXP: &'static [Self];
    const LOG: &'static [Self];
    const LOG_TAIL: &'static [Self];
    const SIN: &'static [Self];
    const COS: &'static [Self];
    const ATAN: &'static [Self];
    const GELU_SLOPE: &'static [Self];
    const ERF: &'static [Self];
    /// Where `ERF` ends, and erf has rounded to 1.
    const ERF_END: f64;

    fn spread_float<I: Isa>(self, isa: I) -> Self::Floats<I>;
    fn nearest(value: f64) -> Self;
    fn from_count(count: usize) -> Self;
    fn with_bits(bits: u64) -> Self;

    // These call `libm` by name. `num_traits` would leave it once any crate turned its `std` on.
    fn sine(self) -> Self;
    fn cosine(self) -> Self;
    fn power(self, exponent: Self) -> Self;
    fn angle(self, x: Self) -> Self;
    fn log_gamma(self) -> Self;
    /// The remainder that has the sign of `divisor`.
    fn modulo(self, divisor: Self) -> Self;
}

macro_rules! float {
    ($float:ident, $vector:ident, $spread:ident, $gemm:ident, $ln_2:expr, $half_pi:expr, $erf_end:expr) => {
        impl Number for $float {}
        impl Float for $float {}
        impl Arithmetic for $float {
            type Vector<I: Isa> = I::$vector;
            const IS_FLOAT: bool = true;
            const NOUGHT: Self = 0.0;
            const NOUGHTS: &'static [Self] = &[0.0; crate::TILE];
            const UNIT: Self = 1.0;
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;
            #[cfg(feature = "alloc")]
            const GEMM: Option<crate::matmul::Gemm<Self>> = Some(matrixmultiply::$gemm);

            #[inline(always)]
            fn spread<I: Isa>(self, isa: I) -> I::$vector {
                isa.$spread(self)
            }
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self - other
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
            #[inline(always)]
            fn over(self, other: Self) -> Self {
                self / other
            }
            #[inline(always)]
            fn negated(self) -> Self {
                -self
            }
            #[inline(always)]
            fn magnitude(self) -> Self {
                self.abs()
            }
        }
        impl Format for $float {
            type Floats<I: Isa> = I::$vector;
            const FRACTION: u32 = Self::MANTISSA_DIGITS - 1;
            const BIAS: u32 = Self::MAX_EXP as u32 - 1;
            const LN_2: [f64; 2] = $ln_2;
            const HALF_PI: [f64; 3] = $half_pi;
            const EXP: &'static [Self] = coefficients::$float::EXP;
            const LOG: &'static [Self] = coefficients::$float::LOG;
            const LOG_TAIL: &'static [Self] = coefficients::$float::LOG_TAIL;
            const SIN: &'static [Self] = coefficients::$float::SIN;
            const COS: &'static [Self] = coefficients::$float::COS;
            const ATAN: &'static [Self] = coefficients::$float::ATAN;
            const GELU_SLOPE: &'static [Self] = coefficients::$float::GELU_SLOPE;
            const ERF: &'static [Self] = coefficients::$float::ERF;
            const ERF_END: f64 = $erf_end;

            #[inline(always)]
            fn spread_float<I: Isa>(self, isa: I) -> I::$vector {
                isa.$spread(self)
            }
            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn from_count(count: usize) -> Self {
                count as Self
            }
            #[inline(always)]
            fn with_bits(bits: u64) -> Self {
                Self::from_bits(bits as _)
            }
            #[inline(always)]
            fn sine(self) -> Self {
                libm::Libm::<Self>::sin(self)
            }
            #[inline(always)]
            fn cosine(self) -> Self {
                libm::Libm::<Self>::cos(self)
            }
            #[inline(always)]
            fn power(self, exponent: Self) -> Self {
                libm::Libm::<Self>::pow(self, exponent)
            }
            #[inline(always)]
            fn angle(self, x: Self) -> Self {
                libm::Libm::<Self>::atan2(self, x)
            }
            #[inline(always)]
            fn log_gamma(self) -> Self {
                libm::Libm::<Self>::lgamma(self)
            }
            #[inline(always)]
            fn modulo(self, divisor: Self) -> Self {
                let rest = libm::Libm::<Self>::fmod(self, divisor);
                if rest != 0.0 && (rest < 0.0) != (divisor < 0.0) { rest + divisor } else { rest }
            }
        }
    };
}
float!(
    f32,
    F32,
    f32s,
    sgemm,
    [0.693_359_375, -2.121_944_400_546_905_8e-4],
    [1.570_796_370_506_286_6, -4.371_138_828_673_793e-8, -1.715_124_510_005_882e-15],
    4.0
);
float!(
    f64,
    F64,
    f64s,
    dgemm,
    [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10],
    [FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33],
    6.0
);
