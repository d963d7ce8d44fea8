//! Aligned memory, and the pool that keeps large blocks of it.
//!
//! The first touch of a fresh page costs more than the arithmetic on it, and the system allocator
//! gives large blocks back to the kernel. So freed blocks wait here for the next array of their size.

use crate::ErrorKind;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A block starts on a cache line, so that no vector load straddles two.
const ALIGN: usize = 64;
/// The most bytes that a buffer holds in itself, with no block.
const INLINE: usize = 32;
/// The system allocator reuses blocks below this size well enough.
const SMALLEST_POOLED: usize = 16 << 10;
/// Bounds the search for a block.
const MOST_BLOCKS: usize = 1024;

static POOL: Mutex<Pool> = Mutex::new(Pool { blocks: VecDeque::new(), bytes: 0, limit: 256 << 20 });

/// Sets the most bytes of freed tensors that are kept for reuse, and frees what is over. The limit
/// starts at 256 MiB, and 0 turns the pool off.
pub fn set_pool_limit(bytes: usize) {
    let mut pool = pool();
    pool.limit = bytes;
    pool.shrink_to(bytes);
}

#[cfg(feature = "onnx")]
thread_local! {
    /// The most bytes in a buffer that this thread makes.
    static LARGEST: std::cell::Cell<usize> = const { std::cell::Cell::new(usize::MAX) };
}

/// Runs `f`, in which a buffer of over `bytes` fails as if the system had refused it.
#[cfg(feature = "onnx")]
pub(crate) fn with_buffer_limit<R>(bytes: usize, f: impl FnOnce() -> R) -> R {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            LARGEST.set(self.0);
        }
    }
    let _outer = Restore(LARGEST.replace(bytes));
    f()
}

struct Pool {
    /// The newest, which may still be in the cache, is last.
    blocks: VecDeque<Box<[u8]>>,
    bytes: usize,
    limit: usize,
}

fn pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    fn take(&mut self, len: usize) -> Option<Box<[u8]>> {
        let block =
            self.blocks.remove(self.blocks.iter().rposition(|block| block.len() == len)?)?;
        self.bytes -= len;
        Some(block)
    }

    fn give(&mut self, block: Box<[u8]>) {
        if block.len() <= self.limit {
            self.bytes += block.len();
            self.blocks.push_back(block);
            self.shrink_to(self.limit);
        }
    }

    fn shrink_to(&mut self, bytes: usize) {
        while (self.bytes > bytes || self.blocks.len() > MOST_BLOCKS)
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.bytes -= oldest.len();
        }
    }
}

/// Bytes that are aligned for any dtype. They start as whatever was last written there.
pub(crate) enum Buffer {
    Inline { words: [u64; INLINE / 8], len: usize },
    Block { block: Box<[u8]>, start: usize, len: usize },
}

impl Buffer {
    pub fn new(len: usize) -> Result<Self, ErrorKind> {
        Self::with_capacity(len, len)
    }

    /// It takes a block that could hold `capacity` bytes, and so shares blocks with buffers of that size.
    #[inline]
    pub fn with_capacity(len: usize, capacity: usize) -> Result<Self, ErrorKind> {
        if len <= INLINE {
            return Ok(Self::Inline { words: [0; INLINE / 8], len });
        }
        let block = allocate(len.max(capacity)).ok_or(ErrorKind::OutOfMemory { bytes: len })?;
        Ok(Self::Block { start: block.as_ptr().addr().wrapping_neg() % ALIGN, block, len })
    }

    pub fn zeroed(len: usize) -> Result<Self, ErrorKind> {
        let mut buffer = Self::new(len)?;
        buffer.fill(0);
        Ok(buffer)
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::Inline { words: [0; INLINE / 8], len: 0 }
    }
}

fn allocate(len: usize) -> Option<Box<[u8]>> {
    #[cfg(feature = "onnx")]
    if len > LARGEST.get() {
        return None;
    }
    let fresh = |len| {
        let mut block = bytemuck::try_zeroed_slice_box(len).ok()?;
        keepdim_kernels::prefer_huge_pages(&mut block);
        Some(block)
    };
    if len < SMALLEST_POOLED - ALIGN {
        return fresh(len + ALIGN);
    }
    // Eight sizes to each doubling, so that shapes which vary a little share blocks. The room for
    // alignment comes on top, so that a power of 2 does not round up.
    let len = len.checked_next_multiple_of(1 << (len.ilog2() - 3))?.checked_add(ALIGN)?;
    let pooled = pool().take(len);
    pooled.or_else(|| fresh(len)).or_else(|| {
        pool().shrink_to(0);
        fresh(len)
    })
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Self::Block { block, .. } = self
            && block.len() >= SMALLEST_POOLED
        {
            pool().give(std::mem::take(block));
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { words, len } => &bytemuck::bytes_of(words)[..*len],
            Self::Block { block, start, len } => &block[*start..][..*len],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Inline { words, len } => &mut bytemuck::bytes_of_mut(words)[..*len],
            Self::Block { block, start, len } => &mut block[*start..][..*len],
        }
    }
}
