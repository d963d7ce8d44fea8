//! AVX-512 as x86-64-v4 defines it.

use super::vector::{comparisons, instructions, token, vector};
use crate::simd::{FloatLanes, Isa, Lanes, cache::StreamLine};
use core::arch::x86_64::*;

token! {
    Avx512, 32, _mm512_set1_ps _mm512_set1_pd;
    "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl",
    "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt"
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

/// A bit for each lane that `$values` has an element for.
macro_rules! mask {
    ($values:ident) => {
        ((1_u32 << if $values.len() < Self::LEN { $values.len() } else { Self::LEN }) - 1) as _
    };
}

macro_rules! lanes {
    ($integer:ty, $mask:ty; $load_part:ident $store_part:ident $compare:ident $blend:ident $permute:ident) => {
        type Mask = $mask;

        comparisons!($compare, core::convert::identity);
        instructions! {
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
        fn load_part(self, values: &[Self::Scalar]) -> Self {
            // SAFETY: `self` proves the instruction, which touches no element past the mask.
            Self(unsafe { $load_part(self.0, mask!(values), values.as_ptr()) })
        }

        #[inline(always)]
        fn store_part(self, values: &mut [Self::Scalar]) {
            // SAFETY: as above.
            unsafe { $store_part(values.as_mut_ptr(), mask!(values), self.0) }
        }
    };
}

macro_rules! scaling {
    ($scale:ident) => {
        instructions! {
            fn scale(self, power: Self) -> Self { Self($scale(self.0, power.0)) }
            fn scale_down(self, power: Self) -> Self { Self($scale(self.0, power.0)) }
        }
    };
}

vector! {
    F32s(__m512), f32;
    _mm512_set1_ps _mm512_add_ps _mm512_sub_ps _mm512_mul_ps _mm512_div_ps _mm512_fmadd_ps
    _mm512_sqrt_ps _mm512_roundscale_ps _mm512_min_ps _mm512_max_ps _mm512_and_ps _mm512_or_ps _mm512_xor_ps
    _mm512_castps_si512 _mm512_castsi512_ps _mm512_add_epi32 _mm512_sll_epi32 _mm512_srl_epi32;
    { lanes!(i32, __mmask16; _mm512_mask_loadu_ps _mm512_mask_storeu_ps _mm512_cmp_ps_mask _mm512_mask_blend_ps _mm512_permutex2var_ps); }
    { scaling!(_mm512_scalef_ps); }
}

vector! {
    F64s(__m512d), f64;
    _mm512_set1_pd _mm512_add_pd _mm512_sub_pd _mm512_mul_pd _mm512_div_pd _mm512_fmadd_pd
    _mm512_sqrt_pd _mm512_roundscale_pd _mm512_min_pd _mm512_max_pd _mm512_and_pd _mm512_or_pd _mm512_xor_pd
    _mm512_castpd_si512 _mm512_castsi512_pd _mm512_add_epi64 _mm512_sll_epi64 _mm512_srl_epi64;
    { lanes!(i64, __mmask8; _mm512_mask_loadu_pd _mm512_mask_storeu_pd _mm512_cmp_pd_mask _mm512_mask_blend_pd _mm512_permutex2var_pd); }
    { scaling!(_mm512_scalef_pd); }
}
