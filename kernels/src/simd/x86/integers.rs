//! Integer vectors of AVX2, which a processor with AVX-512 uses too.

use super::avx2::Avx2;
use super::vector::instructions;
use crate::int8::Output;
use crate::simd::integers::Integers;
use core::arch::x86_64::*;

#[derive(Clone, Copy)]
pub(crate) struct Scale {
    /// The multiplication reads only the even lanes, so the odd ones have a copy that is moved down.
    mantissas: [__m256i; 2],
    /// `None` if no lane shifts left, as is usual.
    left: Option<__m256i>,
    right: __m256i,
    /// Half of the divisor that `right` stands for.
    half: __m256i,
}

/// Defines methods that read one array of exactly the size that their instruction loads.
macro_rules! loads {
    ($(fn $name:ident $arguments:tt $body:block)*) => {$(
        #[inline(always)]
        fn $name $arguments -> __m256i {
            // SAFETY: `self` proves the instructions. Each load is as long as its array, and needs no alignment.
            unsafe { $body }
        }
    )*};
}

impl Integers for Avx2 {
    type Words = __m256i;
    type Pairs = __m256i;
    type Scale = Scale;

    loads! {
        fn load(self, values: &[i32; 8]) { _mm256_loadu_si256(values.as_ptr().cast()) }
        fn widen(self, bytes: &[i8; 8]) { _mm256_cvtepi8_epi32(_mm_loadu_si64(bytes.as_ptr().cast())) }
        fn repeat(self, pair: &[i16; 2]) { _mm256_set1_epi32(pair.as_ptr().cast::<i32>().read_unaligned()) }
        fn neighbours(self, bytes: &[i8; 16]) { _mm256_cvtepi8_epi16(_mm_loadu_si128(bytes.as_ptr().cast())) }
        fn zip(self, first: &[i8; 8], second: &[i8; 8]) {
            let (first, second) = (_mm_loadu_si64(first.as_ptr().cast()), _mm_loadu_si64(second.as_ptr().cast()));
            _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(first, second))
        }
    }

    #[inline(always)]
    fn store(self, words: __m256i, values: &mut [i32; 8]) {
        *values = bytemuck::cast(words);
    }

    #[inline(always)]
    fn widen_into(self, bytes: &[i8; 16], wide: &mut [i16; 16]) {
        *wide = bytemuck::cast(self.neighbours(bytes));
    }

    instructions! {
        fn splat(self, value: i32) -> __m256i { _mm256_set1_epi32(value) }
        fn add(self, a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn mul(self, a: __m256i, b: __m256i) -> __m256i { _mm256_mullo_epi32(a, b) }
        fn dot(self, sums: __m256i, a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(sums, _mm256_madd_epi16(a, b)) }

        fn totals(self, v: [__m256i; 8]) -> __m256i {
            // These add within each half of a register, and leave the halves to be added last.
            let low = _mm256_hadd_epi32(_mm256_hadd_epi32(v[0], v[1]), _mm256_hadd_epi32(v[2], v[3]));
            let high = _mm256_hadd_epi32(_mm256_hadd_epi32(v[4], v[5]), _mm256_hadd_epi32(v[6], v[7]));
            _mm256_add_epi32(_mm256_permute2x128_si256::<0x21>(low, high), _mm256_blend_epi32::<0xf0>(low, high))
        }

        fn transpose(self, vectors: [__m256i; 8]) -> [__m256i; 8] {
            let mut out = vectors;
            for k in [0, 4] {
                // Four vectors are transposed within each half of a register.
                let [a, b, c, d] = [vectors[k], vectors[k + 1], vectors[k + 2], vectors[k + 3]];
                let low = [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)];
                let high = [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)];
                (out[k], out[k + 1]) = (_mm256_unpacklo_epi64(low[0], low[1]), _mm256_unpackhi_epi64(low[0], low[1]));
                (out[k + 2], out[k + 3]) = (_mm256_unpacklo_epi64(high[0], high[1]), _mm256_unpackhi_epi64(high[0], high[1]));
            }
            for k in 0..4 {
                let (a, b) = (out[k], out[k + 4]);
                (out[k], out[k + 4]) = (_mm256_permute2x128_si256::<0x20>(a, b), _mm256_permute2x128_si256::<0x31>(a, b));
            }
            out
        }

        fn scale(self, mantissas: __m256i, shifts: __m256i) -> Scale {
            let left = _mm256_max_epi32(shifts, _mm256_setzero_si256());
            let right = _mm256_sub_epi32(left, shifts);
            Scale {
                mantissas: [mantissas, _mm256_srli_epi64::<32>(mantissas)],
                left: if _mm256_testz_si256(left, left) == 0 { Some(left) } else { None },
                right,
                half: _mm256_srli_epi32::<1>(_mm256_sllv_epi32(_mm256_set1_epi32(1), right)),
            }
        }

        fn rescale(self, words: __m256i, by: &Scale) -> __m256i {
            let x = if let Some(left) = by.left { _mm256_sllv_epi32(words, left) } else { words };
            // Bits 31 to 62 of each rounded 64-bit product.
            let round = _mm256_set1_epi64x(1 << 30);
            let even = _mm256_add_epi64(_mm256_mul_epi32(x, by.mantissas[0]), round);
            let odd = _mm256_add_epi64(_mm256_mul_epi32(_mm256_shuffle_epi32::<0xf5>(x), by.mantissas[1]), round);
            let product = _mm256_blend_epi32::<0xaa>(_mm256_srli_epi64::<31>(even), _mm256_add_epi64(odd, odd));
            // Rounding the magnitude sends halves away from zero. As a `u32`, it has room for the half.
            let magnitude = _mm256_add_epi32(_mm256_abs_epi32(product), by.half);
            _mm256_sign_epi32(_mm256_srlv_epi32(magnitude, by.right), product)
        }

        fn finish(self, words: [__m256i; 2], output: Output) -> [i8; 16] {
            // Each step saturates, which the clamp would have done anyway.
            let zero = _mm256_set1_epi16(output.zero_point().into());
            let halves = _mm256_adds_epi16(_mm256_packs_epi32(words[0], words[1]), zero);
            let bytes = _mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            // Packing works within each half of a register, which leaves the middle quarters swapped.
            let bytes = _mm_shuffle_epi32::<0b11_01_10_00>(bytes);
            bytemuck::cast(_mm_min_epi8(_mm_max_epi8(bytes, _mm_set1_epi8(output.min())), _mm_set1_epi8(output.max())))
        }
    }
}
