//! Integer vectors of NEON. Eight words take two registers.

#![allow(unsafe_code)]

use super::integers::Integers;
use crate::int8::Output;
use core::arch::aarch64::*;
use fearless_simd::aarch64::Neon;

type Words = [int32x4_t; 2];
/// The first of every pair, and then the second of every pair.
type Pairs = [int16x8_t; 2];

#[derive(Clone, Copy)]
pub(crate) struct Scale {
    mantissas: Words,
    left: Words,
    /// Negative, since NEON shifts right by a negative count.
    right: Words,
}

macro_rules! instructions {
    ($(fn $name:ident $arguments:tt $(-> $output:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name $arguments $(-> $output)? {
            // SAFETY: every target that builds this file has NEON. Each load or store is as long as its array, and
            // needs only the alignment of an element.
            unsafe { $body }
        }
    )*};
}

/// The two registers that `$body` gives for `$k` of 0 and 1.
macro_rules! both {
    ($k:ident => $body:expr) => {{
        let half = |$k: usize| $body;
        [half(0), half(1)]
    }};
}

impl Integers for Neon {
    type Words = Words;
    type Pairs = Pairs;
    type Scale = Scale;

    instructions! {
        fn splat(self, value: i32) -> Words { [vdupq_n_s32(value); 2] }
        fn load(self, values: &[i32; 8]) -> Words { both!(k => vld1q_s32(values[4 * k..].as_ptr())) }
        fn store(self, words: Words, values: &mut [i32; 8]) { vst1q_s32_x2(values.as_mut_ptr(), int32x4x2_t(words[0], words[1])) }
        fn add(self, a: Words, b: Words) -> Words { both!(k => vaddq_s32(a[k], b[k])) }
        fn mul(self, a: Words, b: Words) -> Words { both!(k => vmulq_s32(a[k], b[k])) }
        fn repeat(self, pair: &[i16; 2]) -> Pairs { both!(k => vdupq_n_s16(pair[k])) }
        fn zip(self, first: &[i8; 8], second: &[i8; 8]) -> Pairs { both!(k => vmovl_s8(vld1_s8([first, second][k].as_ptr()))) }

        fn widen(self, bytes: &[i8; 8]) -> Words {
            let halves = vmovl_s8(vld1_s8(bytes.as_ptr()));
            [vmovl_s16(vget_low_s16(halves)), vmovl_high_s16(halves)]
        }

        fn widen_into(self, bytes: &[i8; 16], wide: &mut [i16; 16]) {
            let bytes = vld1q_s8(bytes.as_ptr());
            vst1q_s16_x2(wide.as_mut_ptr(), int16x8x2_t(vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)))
        }

        fn neighbours(self, bytes: &[i8; 16]) -> Pairs {
            let int8x8x2_t(even, odd) = vld2_s8(bytes.as_ptr());
            [vmovl_s8(even), vmovl_s8(odd)]
        }

        fn totals(self, vectors: [Words; 8]) -> Words {
            let v = vectors.map(|[low, high]| vaddq_s32(low, high));
            both!(k => vpaddq_s32(vpaddq_s32(v[4 * k], v[4 * k + 1]), vpaddq_s32(v[4 * k + 2], v[4 * k + 3])))
        }

        fn transpose(self, vectors: [Pairs; 8]) -> [Pairs; 8] {
            // Three perfect shuffles transpose eight vectors of eight.
            let mut out = vectors;
            for _ in 0..3 {
                let before = out;
                for row in 0..4 {
                    out[2 * row] = both!(k => vzip1q_s16(before[row][k], before[row + 4][k]));
                    out[2 * row + 1] = both!(k => vzip2q_s16(before[row][k], before[row + 4][k]));
                }
            }
            out
        }

        fn dot(self, sums: Words, a: Pairs, b: Pairs) -> Words {
            let [mut low, mut high] = sums;
            for k in 0..2 {
                low = vmlal_s16(low, vget_low_s16(a[k]), vget_low_s16(b[k]));
                high = vmlal_high_s16(high, a[k], b[k]);
            }
            [low, high]
        }

        fn scale(self, mantissas: Words, shifts: Words) -> Scale {
            let zero = vdupq_n_s32(0);
            Scale { mantissas, left: both!(k => vmaxq_s32(shifts[k], zero)), right: both!(k => vminq_s32(shifts[k], zero)) }
        }

        fn rescale(self, words: Words, by: &Scale) -> Words {
            both!(k => {
                let product = vqrdmulhq_s32(vshlq_s32(words[k], by.left[k]), by.mantissas[k]);
                // The shift rounds halves up. Lowering a negative value by 1 first sends them away from zero.
                let lowered = vsraq_n_s32::<31>(product, vandq_s32(product, by.right[k]));
                vrshlq_s32(lowered, by.right[k])
            })
        }

        fn finish(self, words: [Words; 2], output: Output) -> [i8; 16] {
            // Each step saturates, which the clamp would have done anyway.
            let zero = vdupq_n_s16(output.zero_point().into());
            let [low, high] = both!(k => vqaddq_s16(vqmovn_high_s32(vqmovn_s32(words[k][0]), words[k][1]), zero));
            let (bytes, mut out) = (vqmovn_high_s16(vqmovn_s16(low), high), [0; 16]);
            vst1q_s8(out.as_mut_ptr(), vminq_s8(vmaxq_s8(bytes, vdupq_n_s8(output.min())), vdupq_n_s8(output.max())));
            out
        }
    }
}
