//! Chooses between AVX2 and AVX-512, which are detected without `std`.

#![allow(unsafe_code)]

mod avx2;
mod avx512;
mod integers;
mod vector;

use super::Level;
use avx2::Avx2;
use avx512::Avx512;

pub(super) fn has(level: Level) -> bool {
    match level {
        Level::Avx2 => Avx2::is_present(),
        Level::Avx512 => Avx512::is_present(),
        _ => false,
    }
}

/// Whether this is a Skylake server or a refresh of that, the only ones with AVX-512 that lack VBMI.
/// One of their cores writes past the cache more slowly than through it.
pub(super) fn streams_slowly() -> bool {
    cpufeatures::new!(vbmi, "avx512vbmi");
    Avx512::is_present() && !vbmi::get()
}

/// Whether this is one of AMD's, the only ones with SSE4a. They fetch a plain run of memory up to twice
/// as fast when the program asks for none of it.
pub(super) fn follows_runs() -> bool {
    cpufeatures::new!(sse4a, "sse4a");
    sse4a::get()
}

pub(crate) enum Token {
    Avx2(Avx2),
    Avx512(Avx512),
}

#[inline]
pub(crate) fn current() -> Option<Token> {
    match Level::current() {
        // SAFETY: a level becomes current only after `has` found all of its features.
        Level::Avx2 => Some(Token::Avx2(unsafe { Avx2::assume() })),
        // SAFETY: likewise.
        Level::Avx512 => Some(Token::Avx512(unsafe { Avx512::assume() })),
        _ => None,
    }
}

#[inline]
pub(crate) fn narrow() -> Option<Avx2> {
    // SAFETY: either token proves the features of AVX2.
    current().map(|_| unsafe { Avx2::assume() })
}

macro_rules! native_dispatch {
    ($done:lifetime, narrow $isa:ident => $body:expr) => {
        if let Some($isa) = $crate::simd::narrow() {
            let result = $crate::simd::Isa::vectorize($isa, #[inline(always)] || $body);
            break $done result;
        }
    };
    ($done:lifetime, narrow $body:expr) => {
        $crate::simd::native_dispatch!($done, narrow isa => $body)
    };
    ($done:lifetime, $isa:ident => $body:expr) => {
        match $crate::simd::current() {
            Some($crate::simd::Token::Avx512($isa)) => {
                let result = $crate::simd::Isa::vectorize($isa, #[inline(always)] || $body);
                break $done result;
            }
            Some($crate::simd::Token::Avx2($isa)) => {
                let result = $crate::simd::Isa::vectorize($isa, #[inline(always)] || $body);
                break $done result;
            }
            None => {}
        }
    };
}
pub(crate) use native_dispatch;
