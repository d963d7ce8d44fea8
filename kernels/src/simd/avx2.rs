//! AVX2, on the vectors of `fearless_simd`.

#![allow(unsafe_code)]

use super::cache::StreamLine;
use super::vector::isa;
use core::arch::x86_64::*;
use fearless_simd::SimdInto;
pub(crate) use fearless_simd::x86::Avx2;

/// Detects and enables one list of features. `assume_supported` is called safely, so the build
/// fails if a later `fearless_simd` needs a feature that the list lacks.
macro_rules! features {
    ($($feature:tt),+) => {
        cpufeatures::new!(detector, $($feature),+);

        $(#[target_feature(enable = $feature)])+
        #[inline]
        pub(super) fn assume() -> Avx2 {
            Avx2::assume_supported()
        }
    };
}
#[rustfmt::skip]
features!("avx2", "bmi1", "bmi2", "cmpxchg16b", "f16c", "fma", "fxsr", "lzcnt", "movbe", "popcnt", "xsave");

pub(super) fn is_present() -> bool {
    detector::get()
}

/// Ones in each lane that `$values` has an element for.
macro_rules! mask {
    ($values:ident) => {
        _mm256_cmpgt_epi32(
            _mm256_set1_epi32(($values.len().min(LEN) * size_of::<Self::Scalar>() / 4) as i32),
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
        )
    };
}

/// `load_part` and `store_part` by masked moves.
macro_rules! parts {
    ($load:ident, $store:ident, $blend:ident, $floats:ident) => {
        #[inline(always)]
        fn load_part(self, values: &[Self::Scalar]) -> Self {
            // SAFETY: `self` proves the instructions, which touch no element past the mask.
            unsafe {
                let mask = mask!(values);
                $blend(self.into(), $load(values.as_ptr(), mask), $floats(mask))
                    .simd_into(self.simd)
            }
        }

        #[inline(always)]
        fn store_part(self, values: &mut [Self::Scalar]) {
            // SAFETY: as above.
            unsafe { $store(values.as_mut_ptr(), mask!(values), self.into()) }
        }
    };
}

isa! {
    Avx2, 16,
    f32x8 { parts!(_mm256_maskload_ps, _mm256_maskstore_ps, _mm256_blendv_ps, _mm256_castsi256_ps); },
    f64x4 { parts!(_mm256_maskload_pd, _mm256_maskstore_pd, _mm256_blendv_pd, _mm256_castsi256_pd); }
}

impl StreamLine for Avx2 {
    #[inline(always)]
    unsafe fn stream_line(self, from: *const u8, to: *mut u8) {
        let (from, to) = (from.cast::<__m256i>(), to.cast::<__m256i>());
        for k in 0..2 {
            // SAFETY: `self` proves the instruction, and the caller vouches for the line.
            unsafe { _mm256_stream_si256(to.add(k), from.add(k).read_unaligned()) };
        }
    }
}
