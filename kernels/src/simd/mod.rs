//! One source for every instruction set: kernels are generic over [`Isa`] and its [`Lanes`].

/// Defines methods that are always inlined, one to a line.
macro_rules! inlined {
    ($(fn $name:ident $arguments:tt $(-> $output:ty)? $body:block)*) => {
        $(#[inline(always)] fn $name $arguments $(-> $output)? $body)*
    };
}

pub(crate) mod cache;
#[cfg(vectors)]
#[forbid(unsafe_code)]
pub(crate) mod integers;
#[forbid(unsafe_code)]
mod lanes;
#[cfg_attr(all(target_arch = "x86_64", target_feature = "sse2"), path = "x86/mod.rs")]
#[cfg_attr(all(target_arch = "aarch64", target_feature = "neon"), path = "neon.rs")]
mod native;
#[cfg(all(vectors, target_arch = "aarch64"))]
mod neon_integers;
pub(crate) mod root;
pub(crate) mod truncate;
#[forbid(unsafe_code)]
mod two;

use crate::{Error, Result};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
pub(crate) use lanes::{FloatLanes, Lanes, MAX_LANES, Single, map_lanes};
pub(crate) use two::Two;

/// An instruction set that kernels can use. They take the best that the processor has.
///
/// Results can differ between levels in their last bits, since vector widths set the order of a
/// sum, and only the vector levels fuse a multiply with an add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Plain Rust, for any processor.
    Portable = 1,
    /// 128-bit vectors on 64-bit Arm.
    Neon,
    /// 256-bit vectors with FMA: x86-64-v3.
    Avx2,
    /// 512-bit vectors: x86-64-v4.
    Avx512,
}

/// The discriminant of the level in use, or 0 before the first kernel runs. It only ever holds a
/// level that `native::has` confirmed.
static CURRENT: AtomicU8 = AtomicU8::new(0);

impl Level {
    /// The levels that this processor has, from the slowest to the fastest.
    pub fn available() -> impl Iterator<Item = Self> {
        let vectors = [Self::Neon, Self::Avx2, Self::Avx512].into_iter();
        core::iter::once(Self::Portable).chain(vectors.filter(|&level| native::has(level)))
    }

    /// The level that kernels use now.
    #[inline]
    pub fn current() -> Self {
        match CURRENT.load(Relaxed) {
            0 => Self::detect(),
            2 => Self::Neon,
            3 => Self::Avx2,
            4 => Self::Avx512,
            _ => Self::Portable,
        }
    }

    #[cold]
    fn detect() -> Self {
        let best = Self::available().last().unwrap_or(Self::Portable);
        best.adopt();
        best
    }

    fn adopt(self) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        cache::LEADS_RUNS.store(!native::follows_runs(), Relaxed);
        CURRENT.store(self as u8, Relaxed);
    }

    /// Makes every kernel in the process use this level, to test or to measure it.
    pub fn force(self) -> Result {
        if !Self::available().any(|level| level == self) {
            return Err(Error::Unavailable(self));
        }
        self.adopt();
        Ok(())
    }
}

/// Proof that an instruction set is present, with its vector types.
pub trait Isa: cache::StreamLine {
    type F32: FloatLanes<Scalar = f32>;
    type F64: FloatLanes<Scalar = f64>;
    const REGISTERS: usize;

    fn f32s(self, value: f32) -> Self::F32;
    fn f64s(self, value: f64) -> Self::F64;

    /// Runs `body`, which is compiled for these instructions as far as it is inlined.
    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// Vectors of one lane.
#[derive(Clone, Copy)]
pub struct Portable;

impl cache::StreamLine for Portable {}

impl Isa for Portable {
    type F32 = Single<f32>;
    type F64 = Single<f64>;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn f32s(self, value: f32) -> Single<f32> {
        Single(value)
    }

    #[inline(always)]
    fn f64s(self, value: f64) -> Single<f64> {
        Single(value)
    }
}

/// Evaluates `$body` with `$isa` bound to the current instruction set, and compiled for it. All
/// that the body calls must be `#[inline(always)]` to share in that.
///
/// With `if CONDITION,` a false constant compiles the portable body alone. That keeps integer
/// kernels, which the baseline vectorises well enough, from tripling the build time.
///
/// With `narrow if CONDITION,` AVX-512 runs the code of AVX2. That is for loops which the compiler
/// vectorises and the memory limits. `narrow isa =>` does the same for a loop that cannot fill wider vectors.
macro_rules! dispatch {
    (narrow if $vectorise:expr, $body:expr) => {{
        #[allow(unused_labels, reason = "only x86 has wider vectors than its baseline")]
        'dispatch: {
            if const { $vectorise } {
                $crate::simd::native_dispatch!('dispatch, narrow $body);
            }
            $body
        }
    }};
    (narrow $isa:ident => $body:expr) => {{
        #[allow(unused_labels, reason = "a processor with no vector level never breaks")]
        'dispatch: {
            $crate::simd::native_dispatch!('dispatch, narrow $isa => $body);
            let $isa = $crate::simd::Portable;
            $body
        }
    }};
    ($isa:ident => $body:expr) => {
        $crate::simd::dispatch!(if true, $isa => $body)
    };
    (if $vectorise:expr, $isa:ident => $body:expr) => {{
        #[allow(unused_labels, reason = "a processor with no vector level never breaks")]
        'dispatch: {
            if const { $vectorise } {
                $crate::simd::native_dispatch!('dispatch, $isa => $body);
            }
            let $isa = $crate::simd::Portable;
            $body
        }
    }};
}
pub(crate) use {dispatch, native::*};
