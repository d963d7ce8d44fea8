//! AVX-512 as x86-64-v4 defines it.
//!
//! These vectors are our own because those of `fearless_simd` need Ice Lake's extensions, and would
//! leave Skylake and Cascade Lake servers at half the width.

#![allow(unsafe_code)]

use super::cache::StreamLine;
use super::{FloatLanes, Isa, Lanes};
use core::arch::x86_64::*;
use core::ops::{Add, Div, Mul, Neg, Sub};

/// Proof of the instructions. So is any vector, since the first can only come from this.
#[derive(Clone, Copy)]
pub struct Avx512(());

/// Detects and enables one list of features.
macro_rules! features {
    ($($feature:tt),+) => {
        cpufeatures::new!(detector, $($feature),+);

        $(#[target_feature(enable = $feature)])+
        #[inline]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
    };
}
#[rustfmt::skip]
features!(
    "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl",
    "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt"
);

impl Avx512 {
    pub(super) fn is_present() -> bool {
        detector::get()
    }

    /// # Safety
    /// [`Self::is_present`] holds.
    #[inline(always)]
    pub(super) unsafe fn assume() -> Self {
        Self(())
    }

    /// Runs `body`, which is compiled for these instructions as far as it is inlined.
    #[inline(always)]
    pub(crate) fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves every feature that `enabled` has.
        unsafe { enabled(body) }
    }
}

/// Defines methods that are instructions on registers alone, one to a line.
macro_rules! instructions {
    ($(fn $name:ident $arguments:tt -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name $arguments -> $output {
            // SAFETY: an argument proves the instructions, and they touch no memory.
            unsafe { $body }
        }
    )*};
}

impl Isa for Avx512 {
    type F32 = F32s;
    type F64 = F64s;
    const REGISTERS: usize = 32;

    instructions! {
        fn f32s(self, value: f32) -> F32s { F32s(_mm512_set1_ps(value)) }
        fn f64s(self, value: f64) -> F64s { F64s(_mm512_set1_pd(value)) }
    }
}

impl StreamLine for Avx512 {
    #[inline(always)]
    unsafe fn stream_line(self, from: *const u8, to: *mut u8) {
        // SAFETY: `self` proves the instructions, and the caller vouches for the line.
        unsafe { _mm512_stream_si512(to.cast(), _mm512_loadu_si512(from.cast())) }
    }
}

/// The lanes of `$a` and then `$b` that `$place` picks for each lane `$k`.
macro_rules! pick {
    ($permute:ident, $integer:ty, $a:expr, $b:expr, |$k:ident| $place:expr) => {{
        let places = const {
            let (mut places, mut $k) = ([0; Self::LEN], 0);
            while $k < Self::LEN {
                places[$k] = $place as $integer;
                $k += 1;
            }
            core::mem::transmute::<[$integer; Self::LEN], __m512i>(places)
        };
        Self($permute($a.0, places, $b.0))
    }};
}

macro_rules! vector {
    (
        $name:ident($register:ty), $scalar:ty, $integer:ty, $mask:ty;
        $splat:ident $load:ident $store:ident $load_part:ident $store_part:ident
        $add:ident $sub:ident $mul:ident $div:ident $mul_add:ident $sqrt:ident $scale:ident
        $round:ident $min:ident $max:ident $compare:ident $blend:ident $permute:ident
        $and:ident $or:ident $xor:ident $bits:ident $floats:ident $add_bits:ident $left:ident $right:ident
    ) => {
        #[derive(Clone, Copy)]
        pub struct $name($register);

        impl $name {
            /// A bit for each of the first lanes, as far as there are any.
            #[inline(always)]
            fn first_bits(count: usize) -> $mask {
                ((1_u32 << count.min(Self::LEN)) - 1) as $mask
            }
        }

        vector!($name: Add add $add, Sub sub $sub, Mul mul $mul, Div div $div);

        impl Neg for $name {
            type Output = Self;
            instructions!(fn neg(self) -> Self { Self($xor(self.0, $splat(-0.0))) });
        }

        impl Lanes for $name {
            type Scalar = $scalar;
            type Mask = $mask;
            const LEN: usize = size_of::<$register>() / size_of::<$scalar>();

            instructions! {
                fn splat(self, value: $scalar) -> Self { Self($splat(value)) }
                fn mul_add(self, factor: Self, term: Self) -> Self { Self($mul_add(self.0, factor.0, term.0)) }
                fn less(self, other: Self) -> $mask { $compare::<_CMP_LT_OQ>(self.0, other.0) }
                fn less_equal(self, other: Self) -> $mask { $compare::<_CMP_LE_OQ>(self.0, other.0) }
                fn equal(self, other: Self) -> $mask { $compare::<_CMP_EQ_OQ>(self.0, other.0) }
                fn is_nan(self) -> $mask { $compare::<_CMP_UNORD_Q>(self.0, self.0) }
                fn select(mask: $mask, if_true: Self, if_false: Self) -> Self { Self($blend(mask, if_false.0, if_true.0)) }
                fn interleave(self, other: Self) -> [Self; 2] {
                    [
                        pick!($permute, $integer, self, other, |k| k / 2 + k % 2 * Self::LEN),
                        pick!($permute, $integer, self, other, |k| (Self::LEN + k) / 2 + k % 2 * Self::LEN),
                    ]
                }
                fn deinterleave(self, other: Self) -> [Self; 2] {
                    [
                        pick!($permute, $integer, self, other, |k| 2 * k),
                        pick!($permute, $integer, self, other, |k| 2 * k + 1),
                    ]
                }
            }

            #[inline(always)]
            fn load(self, values: &[$scalar]) -> Self {
                let from = values[..Self::LEN].as_ptr();
                // SAFETY: `self` proves the instruction, and the slice holds a vector.
                Self(unsafe { $load(from) })
            }

            #[inline(always)]
            fn store(self, values: &mut [$scalar]) {
                let to = values[..Self::LEN].as_mut_ptr();
                // SAFETY: as above.
                unsafe { $store(to, self.0) }
            }

            #[inline(always)]
            fn load_part(self, values: &[$scalar]) -> Self {
                // SAFETY: `self` proves the instruction, which touches no element past the mask.
                Self(unsafe { $load_part(self.0, Self::first_bits(values.len()), values.as_ptr()) })
            }

            #[inline(always)]
            fn store_part(self, values: &mut [$scalar]) {
                // SAFETY: as above.
                unsafe { $store_part(values.as_mut_ptr(), Self::first_bits(values.len()), self.0) }
            }
        }

        impl FloatLanes for $name {
            instructions! {
                fn sqrt(self) -> Self { Self($sqrt(self.0)) }
                fn floor(self) -> Self { Self($round::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
                fn ceil(self) -> Self { Self($round::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0)) }
                fn round_ties_even(self) -> Self { Self($round::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
                fn scale(self, power: Self) -> Self { Self($scale(self.0, power.0)) }
                // Given a NaN, these return the second operand.
                fn at_most(self, limit: Self) -> Self { Self($min(limit.0, self.0)) }
                fn at_least(self, limit: Self) -> Self { Self($max(limit.0, self.0)) }
                fn and_bits(self, other: Self) -> Self { Self($and(self.0, other.0)) }
                fn or_bits(self, other: Self) -> Self { Self($or(self.0, other.0)) }
                fn add_bits(self, other: Self) -> Self { Self($floats($add_bits($bits(self.0), $bits(other.0)))) }
                fn shift_bits_left(self, by: u32) -> Self { Self($floats($left($bits(self.0), _mm_cvtsi32_si128(by as i32)))) }
                fn shift_bits_right(self, by: u32) -> Self { Self($floats($right($bits(self.0), _mm_cvtsi32_si128(by as i32)))) }
            }
        }
    };
    ($name:ident: $($operator:ident $method:ident $instruction:ident),*) => {$(
        impl $operator for $name {
            type Output = Self;
            instructions!(fn $method(self, other: Self) -> Self { Self($instruction(self.0, other.0)) });
        }
    )*};
}

vector! {
    F32s(__m512), f32, i32, __mmask16;
    _mm512_set1_ps _mm512_loadu_ps _mm512_storeu_ps _mm512_mask_loadu_ps _mm512_mask_storeu_ps
    _mm512_add_ps _mm512_sub_ps _mm512_mul_ps _mm512_div_ps _mm512_fmadd_ps _mm512_sqrt_ps _mm512_scalef_ps
    _mm512_roundscale_ps _mm512_min_ps _mm512_max_ps _mm512_cmp_ps_mask _mm512_mask_blend_ps _mm512_permutex2var_ps
    _mm512_and_ps _mm512_or_ps _mm512_xor_ps _mm512_castps_si512 _mm512_castsi512_ps
    _mm512_add_epi32 _mm512_sll_epi32 _mm512_srl_epi32
}

vector! {
    F64s(__m512d), f64, i64, __mmask8;
    _mm512_set1_pd _mm512_loadu_pd _mm512_storeu_pd _mm512_mask_loadu_pd _mm512_mask_storeu_pd
    _mm512_add_pd _mm512_sub_pd _mm512_mul_pd _mm512_div_pd _mm512_fmadd_pd _mm512_sqrt_pd _mm512_scalef_pd
    _mm512_roundscale_pd _mm512_min_pd _mm512_max_pd _mm512_cmp_pd_mask _mm512_mask_blend_pd _mm512_permutex2var_pd
    _mm512_and_pd _mm512_or_pd _mm512_xor_pd _mm512_castpd_si512 _mm512_castsi512_pd
    _mm512_add_epi64 _mm512_sll_epi64 _mm512_srl_epi64
}
