//! Hints and stores for arrays that do not fit in the cache. Only x86-64 prefetches and streams so far.

#![allow(unsafe_code)]

use super::{Isa, Level};
use crate::Number;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

const IS_X86: bool = cfg!(all(target_arch = "x86_64", target_feature = "sse2"));

/// About the size of a last-level cache.
const CACHE_BYTES: usize = 24 << 20;

pub(crate) const READ_AHEAD: usize = 8192;
const WRITE_AHEAD: usize = 2048;

/// Whether the processor gains when a loop asks for what lies further along its own run. It is found
/// with the level, so that an inner loop has no call to detect it.
pub(super) static LEADS_RUNS: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn leads_runs() -> bool {
    IS_X86 && LEADS_RUNS.load(Relaxed)
}

/// Whether the processor keeps ahead by itself of a loop that takes turns among a few distant rows. AMD's do from
/// Zen 4 on, which are those that have AVX-512.
#[inline]
pub(crate) fn follows_rows() -> bool {
    IS_X86 && Level::current() == Level::Avx512 && !leads_runs()
}

/// Whether the second-level cache holds only 512 KiB, as on AMD's processors before Zen 4.
#[inline]
pub(crate) fn has_small_l2() -> bool {
    IS_X86 && Level::current() != Level::Avx512 && !leads_runs()
}

/// Where two runs of memory start, which a loop asks for at the pace of its own elements.
#[derive(Clone, Copy, Debug)]
pub struct Hints(pub(crate) [usize; 2]);

impl Hints {
    /// What lies a little past the elements that a map is at.
    #[inline(always)]
    pub(crate) fn ahead_of<T>(x: &[T], out: &[T]) -> Self {
        let lead = if leads_runs() { WRITE_AHEAD } else { 0 };
        Self([x, out].map(|values| values.as_ptr().addr().wrapping_add(lead)))
    }

    /// Asks for the next `bytes` of each.
    #[inline(always)]
    pub(crate) fn advance(&mut self, bytes: usize) {
        for start in &mut self.0 {
            for line in 0..bytes.div_ceil(LINE) {
                prefetch_line(start.wrapping_add(line * LINE));
            }
            *start = start.wrapping_add(bytes);
        }
    }
}

/// Asks Linux to back `bytes` with huge pages, as far as whole ones fit. A pass over them then has 512
/// times fewer addresses to translate, and their first touch as many fewer faults.
#[cfg(feature = "std")]
pub fn prefer_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let pages =
        bytes.get_mut(skipped..).map_or(&mut [][..], |rest| rest.as_chunks_mut::<HUGE_PAGE>().0);
    if !pages.is_empty() {
        #[cfg(all(target_os = "linux", not(miri)))]
        {
            use core::ffi::{c_int, c_void};
            const MADV_HUGEPAGE: c_int = 14;
            unsafe extern "C" {
                fn madvise(start: *mut c_void, len: usize, advice: c_int) -> c_int;
            }
            // SAFETY: the pages are ours, and this advice changes none of their contents. It may be refused.
            unsafe { madvise(pages.as_mut_ptr().cast(), size_of_val(pages), MADV_HUGEPAGE) };
        }
    }
}

/// Asks for the memory that a reader of `values` will want soon. Intel's own prefetcher stops at each
/// page, and this does not.
#[inline(always)]
pub(crate) fn read_ahead<T>(values: &[T]) {
    if leads_runs() {
        prefetch(values, READ_AHEAD);
    }
}

/// Likewise for a writer, whose stores would each wait for their line.
#[inline(always)]
pub(crate) fn write_ahead<T>(values: &[T]) {
    if leads_runs() {
        prefetch(values, WRITE_AHEAD);
    }
}

/// Asks for as much memory as `values` has, from `ahead` bytes past their start.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T], ahead: usize) {
    for line in lines(values, ahead) {
        prefetch_line(line);
    }
}

/// Likewise, but only as far as the second-level cache. This is for one of many rows that are read side
/// by side: those that lie a power of two apart would evict each other from the first.
#[inline(always)]
pub(crate) fn prefetch_row<T>(values: &[T], ahead: usize) {
    lines(values, ahead).for_each(request::<false>);
}

#[inline(always)]
fn lines<T>(values: &[T], ahead: usize) -> impl Iterator<Item = usize> {
    let start = values.as_ptr().addr().wrapping_add(ahead);
    (0..size_of_val(values)).step_by(LINE).map(move |line| start.wrapping_add(line))
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_line(address: usize) {
    request::<true>(address);
}

/// Likewise, but only as far as the second-level cache.
#[inline(always)]
pub(crate) fn prefetch_far(address: usize) {
    request::<false>(address);
}

#[inline(always)]
fn request<const TO_FIRST_LEVEL: bool>(address: usize) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: SSE is enabled, and a prefetch of any address does nothing that a program can see.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        let line = core::ptr::without_provenance(address);
        if TO_FIRST_LEVEL {
            _mm_prefetch::<_MM_HINT_T0>(line)
        } else {
            _mm_prefetch::<_MM_HINT_T1>(line)
        }
    }
    let _ = address;
}

/// The bytes in a cache line.
pub(crate) const LINE: usize = 64;

/// Whether non-temporal stores are the faster way for an operation that touches so many bytes. One that
/// touches more than the cache holds would evict its own result.
#[inline]
pub fn streaming_pays(bytes: usize) -> bool {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    if bytes >= CACHE_BYTES && super::streams_slowly() {
        return false;
    }
    IS_X86 && bytes >= CACHE_BYTES
}

/// An output that is written once, from its start to its end, perhaps by non-temporal stores. Those go past
/// the cache, and so do not first read what they overwrite.
///
/// Nothing may touch such a store's memory before a fence. So this never hands back what it has streamed,
/// and exists only inside [`scope`](Self::scope), which fences before the borrow ends.
pub(crate) struct Writer<'a, T> {
    rest: &'a mut [T],
    len: usize,
    is_streamed: bool,
}

impl<T: Number> Writer<'_, T> {
    #[inline(always)]
    pub fn scope<R>(
        out: &mut [T],
        is_streamed: bool,
        f: impl FnOnce(&mut Writer<'_, T>) -> R,
    ) -> R {
        let _fence = if is_streamed { Some(Fence) } else { None };
        f(&mut Writer { len: out.len(), rest: out, is_streamed })
    }

    pub fn is_streamed(&self) -> bool {
        self.is_streamed
    }

    /// The number of elements before the next cache line.
    pub fn until_line(&self) -> usize {
        self.rest.as_ptr().align_offset(LINE) % LINE
    }

    /// Leaves the elements before `position` as they are.
    #[inline(always)]
    pub fn skip_to(&mut self, position: usize) {
        self.take(position - (self.len - self.rest.len()));
    }

    /// The next `len` elements, for ordinary loads and stores.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> &mut [T] {
        let next;
        (next, self.rest) = core::mem::take(&mut self.rest).split_at_mut(len);
        next
    }

    /// Writes the next elements, past the cache if they are whole lines.
    #[inline(always)]
    pub fn push(&mut self, isa: impl Isa, values: &[T]) {
        let (bytes, is_streamed) = (size_of_val(values), IS_X86 && self.is_streamed);
        let out = self.take(values.len());
        if !(is_streamed && bytes.is_multiple_of(LINE) && out.as_ptr().addr().is_multiple_of(LINE))
        {
            return out.copy_from_slice(values);
        }
        for line in (0..bytes).step_by(LINE) {
            // SAFETY: both slices hold this line, and `out`'s is aligned. `out` has left `rest`, so
            // nothing can reach it until `scope` has fenced.
            unsafe {
                isa.stream_line(
                    values.as_ptr().cast::<u8>().add(line),
                    out.as_mut_ptr().cast::<u8>().add(line),
                )
            };
        }
    }
}

/// Waits for non-temporal stores when it is dropped, even by a panic.
struct Fence;

impl Drop for Fence {
    fn drop(&mut self) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        // SAFETY: SSE is enabled.
        unsafe {
            core::arch::x86_64::_mm_sfence();
        }
    }
}

/// The store behind [`Writer::push`].
pub trait StreamLine: Copy {
    /// Copies one cache line.
    ///
    /// # Safety
    /// `from` is valid for reading a line, and `to` for writing another, aligned one.
    #[inline(always)]
    unsafe fn stream_line(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { from.copy_to_nonoverlapping(to, LINE) }
    }
}
