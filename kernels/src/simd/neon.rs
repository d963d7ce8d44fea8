//! NEON, which every target that builds this file has.

use super::Level;
use super::vector::isa;
use fearless_simd::aarch64::Neon;

isa!(Neon, 32, f32x4 {}, f64x2 {});

impl super::cache::StreamLine for Neon {}

pub(super) fn has(level: Level) -> bool {
    level == Level::Neon
}

#[inline]
pub(crate) fn current() -> Option<Neon> {
    fearless_simd::Level::baseline().as_neon().filter(|_| Level::current() == Level::Neon)
}

macro_rules! native_dispatch {
    ($done:lifetime, $isa:ident => $body:expr) => {
        if let Some($isa) = $crate::simd::current() {
            let result = $body;
            break $done result;
        }
    };
}
pub(crate) use native_dispatch;
