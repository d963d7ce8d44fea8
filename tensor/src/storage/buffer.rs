//! Aligned memory.

use super::pool::{self, ALIGN};
use crate::ErrorKind;
use std::ops::{Deref, DerefMut};

/// The most bytes that a buffer holds in itself, with no block.
const INLINE: usize = 32;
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
    pool::take(len)
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Self::Block { block, .. } = self {
            pool::give(std::mem::take(block));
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
