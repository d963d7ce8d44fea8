//! AVX2 as x86-64-v3 defines it.

use super::vector::{comparisons, instructions, token, vector};
use crate::simd::{FloatLanes, Isa, Lanes, MAX_LANES, cache::StreamLine};
use core::arch::x86_64::*;

token! {
    Avx2, 16, _mm256_set1_ps _mm256_set1_pd;
    "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt"
}

impl StreamLine for Avx2 {
    #[inline(always)]
    unsafe fn stream_line(self, from: *const u8, to: *mut u8) {
        let (from, to) = (from.cast::<__m256i>(), to.cast::<__m256i>());
        // SAFETY: `self` proves the instruction, and the caller vouches for the line.
        unsafe {
            _mm256_stream_si256(to, from.read_unaligned());
            _mm256_stream_si256(to.add(1), from.add(1).read_unaligned());
        }
    }
}

/// Ones in each lane that `$values` has an element for.
macro_rules! mask {
    ($values:ident) => {{
        let count = if $values.len() < Self::LEN { $values.len() } else { Self::LEN };
        let words = _mm256_set1_epi32((count * (8 / Self::LEN)) as i32);
        _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
    }};
}

/// `$low`, `$high`, `$even` and `$odd` work within each half of a register, and `$halves` moves those.
macro_rules! lanes {
    (
        $load_part:ident $store_part:ident $compare:ident $blend:ident $floats:ident
        $halves:ident $low:ident $high:ident, $even:expr, $odd:expr
    ) => {
        /// All the bits of a lane are set where it holds.
        type Mask = Self;

        comparisons!($compare, Self);
        instructions! {
            fn select(mask: Self, if_true: Self, if_false: Self) -> Self { Self($blend(if_false.0, if_true.0, mask.0)) }
            fn interleave(self, other: Self) -> [Self; 2] {
                let (low, high) = ($low(self.0, other.0), $high(self.0, other.0));
                [Self($halves::<0x20>(low, high)), Self($halves::<0x31>(low, high))]
            }
            fn deinterleave(self, other: Self) -> [Self; 2] {
                let (low, high) = ($halves::<0x20>(self.0, other.0), $halves::<0x31>(self.0, other.0));
                [Self($even(low, high)), Self($odd(low, high))]
            }
        }

        #[inline(always)]
        fn load_part(self, values: &[Self::Scalar]) -> Self {
            // SAFETY: `self` proves the instructions, which touch no element past the mask.
            unsafe {
                let mask = mask!(values);
                Self($blend(self.0, $load_part(values.as_ptr(), mask), $floats(mask)))
            }
        }

        #[inline(always)]
        fn store_part(self, values: &mut [Self::Scalar]) {
            // SAFETY: as above.
            unsafe { $store_part(values.as_mut_ptr(), mask!(values), self.0) }
        }
    };
}

vector! {
    F32s(__m256), f32;
    _mm256_set1_ps _mm256_add_ps _mm256_sub_ps _mm256_mul_ps _mm256_div_ps _mm256_fmadd_ps
    _mm256_sqrt_ps _mm256_round_ps _mm256_min_ps _mm256_max_ps _mm256_and_ps _mm256_or_ps _mm256_xor_ps
    _mm256_castps_si256 _mm256_castsi256_ps _mm256_add_epi32 _mm256_sll_epi32 _mm256_srl_epi32;
    {
        lanes! {
            _mm256_maskload_ps _mm256_maskstore_ps _mm256_cmp_ps _mm256_blendv_ps _mm256_castsi256_ps
            _mm256_permute2f128_ps _mm256_unpacklo_ps _mm256_unpackhi_ps, _mm256_shuffle_ps::<0x88>, _mm256_shuffle_ps::<0xdd>
        }

        #[inline(always)]
        fn fold_lanes(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
            // The same tree as the default's, with only one move between the halves of a register.
            // SAFETY: `self` proves the instructions, and they touch no memory.
            unsafe {
                let four = combine(self, Self(_mm256_permute2f128_ps::<1>(self.0, self.0)));
                let two = combine(four, Self(_mm256_permute_ps::<0b1110>(four.0)));
                combine(two, Self(_mm256_permute_ps::<1>(two.0))).first()
            }
        }

        instructions! {
            fn splat_pair(self, pair: &[f32; 2]) -> Self { Self(_mm256_castpd_ps(_mm256_set1_pd(bytemuck::cast(*pair)))) }

            // Moves between the halves of a register are slow, so this makes only one round of them.
            fn transposed(rows: [Self; MAX_LANES]) -> [Self; MAX_LANES] {
                let mut rows = rows;
                for _ in 0..2 {
                    let before = rows;
                    for k in [0, 1, 4, 5] {
                        let (a, b, to) = (before[k].0, before[k + 2].0, k + k % 4);
                        (rows[to], rows[to + 1]) = (Self(_mm256_unpacklo_ps(a, b)), Self(_mm256_unpackhi_ps(a, b)));
                    }
                }
                for k in 0..4 {
                    let (a, b) = (rows[k].0, rows[k + 4].0);
                    (rows[k], rows[k + 4]) = (Self(_mm256_permute2f128_ps::<0x20>(a, b)), Self(_mm256_permute2f128_ps::<0x31>(a, b)));
                }
                rows
            }
        }
    }
    {}
}

vector! {
    F64s(__m256d), f64;
    _mm256_set1_pd _mm256_add_pd _mm256_sub_pd _mm256_mul_pd _mm256_div_pd _mm256_fmadd_pd
    _mm256_sqrt_pd _mm256_round_pd _mm256_min_pd _mm256_max_pd _mm256_and_pd _mm256_or_pd _mm256_xor_pd
    _mm256_castpd_si256 _mm256_castsi256_pd _mm256_add_epi64 _mm256_sll_epi64 _mm256_srl_epi64;
    {
        lanes! {
            _mm256_maskload_pd _mm256_maskstore_pd _mm256_cmp_pd _mm256_blendv_pd _mm256_castsi256_pd
            _mm256_permute2f128_pd _mm256_unpacklo_pd _mm256_unpackhi_pd, _mm256_unpacklo_pd, _mm256_unpackhi_pd
        }
    }
    {}
}
