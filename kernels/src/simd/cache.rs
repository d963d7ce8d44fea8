//! Hints and stores for arrays that do not fit in the cache. Only x86-64 has them so far.

#![allow(unsafe_code)]

use crate::Number;

pub(crate) const CAN_STREAM: bool = cfg!(all(target_arch = "x86_64", target_feature = "sse2"));

/// Asks for the memory that a reader of `values` will want soon. The processor's own prefetcher
/// stops at each page, and this does not.
#[inline(always)]
pub(crate) fn read_ahead<T>(values: &[T]) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    for line in (0..size_of_val(values)).step_by(64) {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: SSE is enabled, and a prefetch of any address does nothing that a program can see.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(values.as_ptr().cast::<i8>().wrapping_add(line + 8192))
        };
    }
    let _ = values;
}

/// Lets `produce` fill `out` through [`Stream::write`], which goes past the cache and so does not
/// first read what it overwrites.
pub(crate) fn streaming<T: Number, R>(
    out: &mut [T],
    produce: impl FnOnce(&mut Stream<'_, T>) -> R,
) -> R {
    produce(&mut Stream { rest: out })
}

/// What is left to write of an output. Nothing can read that output until this is dropped.
pub(crate) struct Stream<'a, T> {
    rest: &'a mut [T],
}

impl<T: Number> Stream<'_, T> {
    /// Appends `values`.
    pub fn write(&mut self, values: &[T]) {
        let Some(out) = self.rest.split_off_mut(..values.len()) else { return };
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        {
            use core::arch::x86_64::*;
            macro_rules! blocks {
                ($isa:ident, $block:ty, $store:ident) => {{
                    // SAFETY: any bits are a valid vector, and a valid `Number`.
                    let (head, blocks, tail) = unsafe { out.align_to_mut::<$block>() };
                    let (first, rest) = values.split_at(head.len());
                    let (middle, last) = rest.split_at(rest.len() - tail.len());
                    head.copy_from_slice(first);
                    tail.copy_from_slice(last);
                    let middle = middle.chunks_exact(size_of::<$block>() / size_of::<T>());
                    return fearless_simd::Simd::vectorize($isa, #[inline(always)] || {
                        for (block, values) in blocks.iter_mut().zip(middle) {
                            // SAFETY: the token proves the instruction, `values` is as long as the
                            // aligned `block`, and `drop` fences before the output's borrow ends.
                            unsafe { $store(block, values.as_ptr().cast::<$block>().read_unaligned()) };
                        }
                    });
                }};
            }
            match super::current() {
                Some(super::Token::Avx512(isa)) => blocks!(isa, __m512i, _mm512_stream_si512),
                Some(super::Token::Avx2(isa)) => blocks!(isa, __m256i, _mm256_stream_si256),
                None => {}
            }
        }
        out.copy_from_slice(values);
    }
}

impl<T> Drop for Stream<'_, T> {
    fn drop(&mut self) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        // SAFETY: SSE is enabled.
        unsafe {
            core::arch::x86_64::_mm_sfence();
        }
    }
}
