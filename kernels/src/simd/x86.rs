//! AVX2 and AVX-512, detected without `std`.

#![allow(unsafe_code)]

use super::Level;
use super::vector::isa;
use core::arch::x86_64::{
    __m256i, __m512i, _mm256_stream_si256, _mm512_scalef_pd, _mm512_scalef_ps, _mm512_stream_si512,
};
use fearless_simd::x86::{Avx2, Avx512};
use fearless_simd::{SimdInto, f32x16, f64x8};

isa!(Avx2, f32x8, f64x4, 16);
isa!(Avx512, f32x16, f64x8, 32, scale_f32, scale_f64);

fearless_simd::kernel!(
    #[inline(always)]
    fn scale_f32(isa: Avx512, x: f32x16<Avx512>, power: f32x16<Avx512>) -> f32x16<Avx512> {
        _mm512_scalef_ps(x.into(), power.into()).simd_into(isa)
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn scale_f64(isa: Avx512, x: f64x8<Avx512>, power: f64x8<Avx512>) -> f64x8<Avx512> {
        _mm512_scalef_pd(x.into(), power.into()).simd_into(isa)
    }
);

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
