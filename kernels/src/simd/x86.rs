//! AVX2 and AVX-512, detected without `std`.

#![allow(unsafe_code)]

use super::Level;
use super::vector::isa;
use core::arch::x86_64::*;
use fearless_simd::SimdInto;
use fearless_simd::x86::{Avx2, Avx512};

/// `load_part` and `store_part` by masked moves.
macro_rules! parts {
    ($mask:ident, |$old:ident, $from:ident, $set:ident| $load:expr, $store:ident) => {
        #[inline(always)]
        fn load_part(self, values: &[Self::Scalar]) -> Self {
            let ($old, $from) = (self.into(), values.as_ptr());
            // SAFETY: `self` proves the instructions, which touch no element past the mask.
            unsafe {
                let $set = $mask!(values.len().min(LEN));
                $load.simd_into(self.simd)
            }
        }

        #[inline(always)]
        fn store_part(self, values: &mut [Self::Scalar]) {
            // SAFETY: as above.
            unsafe { $store(values.as_mut_ptr(), $mask!(values.len().min(LEN)), self.into()) }
        }
    };
}

/// A bit for each of the first lanes.
macro_rules! bits {
    ($len:expr) => {
        ((1_u32 << $len) - 1) as _
    };
}

/// Ones in each of the first lanes.
macro_rules! ones {
    ($len:expr) => {
        _mm256_cmpgt_epi32(
            _mm256_set1_epi32(($len * size_of::<Self::Scalar>() / 4) as i32),
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
        )
    };
}

macro_rules! scale {
    ($scale:ident) => {
        #[inline(always)]
        fn scale(self, power: Self) -> Self {
            // SAFETY: `self` proves the instruction.
            unsafe { $scale(self.into(), power.into()) }.simd_into(self.simd)
        }
    };
}

isa! {
    Avx2, 16,
    f32x8 {
        parts!(ones, |old, from, set| _mm256_blendv_ps(old, _mm256_maskload_ps(from, set), _mm256_castsi256_ps(set)), _mm256_maskstore_ps);
    } {},
    f64x4 {
        parts!(ones, |old, from, set| _mm256_blendv_pd(old, _mm256_maskload_pd(from, set), _mm256_castsi256_pd(set)), _mm256_maskstore_pd);
    } {}
}

isa! {
    Avx512, 32,
    f32x16 {
        parts!(bits, |old, from, set| _mm512_mask_loadu_ps(old, set, from), _mm512_mask_storeu_ps);
    } { scale!(_mm512_scalef_ps); },
    f64x8 {
        parts!(bits, |old, from, set| _mm512_mask_loadu_pd(old, set, from), _mm512_mask_storeu_pd);
    } { scale!(_mm512_scalef_pd); }
}

macro_rules! stream_line {
    ($token:ty, $vector:ty, $store:ident) => {
        impl super::cache::StreamLine for $token {
            #[inline(always)]
            unsafe fn stream_line(self, from: *const u8, to: *mut u8) {
                for k in 0..64 / size_of::<$vector>() {
                    // SAFETY: the token proves the instruction, and the caller vouches for the line.
                    unsafe {
                        $store(
                            to.cast::<$vector>().add(k),
                            from.cast::<$vector>().add(k).read_unaligned(),
                        )
                    };
                }
            }
        }
    };
}
stream_line!(Avx2, __m256i, _mm256_stream_si256);
stream_line!(Avx512, __m512i, _mm512_stream_si512);

/// Detects and enables one list of features. `assume_supported` is called safely, so the build
/// fails if a later `fearless_simd` needs a feature that the list lacks.
macro_rules! level {
    ($detector:ident, $make:ident, $token:ident, $($feature:tt),+) => {
        cpufeatures::new!($detector, $($feature),+);

        $(#[target_feature(enable = $feature)])+
        #[inline]
        fn $make() -> $token {
            $token::assume_supported()
        }
    };
}
level!(
    has_avx2,
    avx2,
    Avx2,
    "avx2",
    "bmi1",
    "bmi2",
    "cmpxchg16b",
    "f16c",
    "fma",
    "fxsr",
    "lzcnt",
    "movbe",
    "popcnt",
    "xsave"
);
level!(
    has_avx512,
    avx512,
    Avx512,
    "adx",
    "aes",
    "avx512bitalg",
    "avx512bw",
    "avx512cd",
    "avx512dq",
    "avx512f",
    "avx512ifma",
    "avx512vbmi",
    "avx512vbmi2",
    "avx512vl",
    "avx512vnni",
    "avx512vpopcntdq",
    "bmi1",
    "bmi2",
    "cmpxchg16b",
    "fma",
    "fxsr",
    "gfni",
    "lzcnt",
    "movbe",
    "pclmulqdq",
    "popcnt",
    "rdrand",
    "rdseed",
    "sha",
    "vaes",
    "vpclmulqdq",
    "xsave",
    "xsavec",
    "xsaveopt",
    "xsaves"
);

pub(super) fn has(level: Level) -> bool {
    match level {
        Level::Avx2 => has_avx2::get(),
        Level::Avx512 => has_avx512::get(),
        _ => false,
    }
}

pub(crate) enum Token {
    Avx2(Avx2),
    Avx512(Avx512),
}

#[inline]
pub(crate) fn current() -> Option<Token> {
    match Level::current() {
        // SAFETY: a level becomes current only after `has` found every feature that `avx2` enables.
        Level::Avx2 => Some(Token::Avx2(unsafe { avx2() })),
        // SAFETY: likewise for `avx512`.
        Level::Avx512 => Some(Token::Avx512(unsafe { avx512() })),
        _ => None,
    }
}

macro_rules! native_dispatch {
    ($done:lifetime, $isa:ident => $body:expr) => {
        match $crate::simd::current() {
            Some($crate::simd::Token::Avx512($isa)) => {
                let result = fearless_simd::Simd::vectorize($isa, #[inline(always)] || $body);
                break $done result;
            }
            Some($crate::simd::Token::Avx2($isa)) => {
                let result = fearless_simd::Simd::vectorize($isa, #[inline(always)] || $body);
                break $done result;
            }
            None => {}
        }
    };
}
pub(crate) use native_dispatch;
