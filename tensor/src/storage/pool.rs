//! Keeps freed blocks of memory for the next array of their size.
//!
//! The first touch of a fresh page costs more than the arithmetic on it, and the system allocator gives large blocks back
//! to the kernel. Those wait in one pool for the whole process. Small blocks would have to be zeroed, and a tape frees so
//! many at once that their pages go back too. They wait on each thread's own shelves, which need no lock.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A block has this much more than was asked for. Its array can then start on a cache line, so that no vector load straddles two.
pub(super) const ALIGN: usize = 64;
/// The system allocator reuses blocks below this size well enough.
const SMALLEST_SHELVED: usize = 1 << 10;
const SMALLEST_POOLED: usize = 16 << 10;
/// Bounds the search for a block in the pool.
const MOST_BLOCKS: usize = 1024;
/// A thread's shelves hold up to the pool's limit over this.
const SHELF_SHARE: usize = 16;
/// Eight sizes to each doubling, so that shapes which vary a little share blocks.
const SIZES: usize = 8;

static LIMIT: AtomicUsize = AtomicUsize::new(256 << 20);
static POOL: Mutex<Pool> = Mutex::new(Pool { blocks: VecDeque::new(), bytes: 0 });

thread_local! {
    static SHELVES: RefCell<Shelves> = const { RefCell::new(Shelves::EMPTY) };
}

/// Sets the most bytes of freed tensors that are kept for reuse, and frees what is over. The limit
/// starts at 256 MiB, and 0 turns the pool off. Each thread may also keep a sixteenth of it in small tensors.
pub fn set_pool_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
    pool().shrink_to(bytes);
    with_shelves(|shelves| *shelves = Shelves::EMPTY);
}

/// A block for an array of `len` bytes, unless the system has no memory for it.
pub(super) fn take(len: usize) -> Option<Box<[u8]>> {
    let fresh = |len| {
        let mut block = bytemuck::try_zeroed_slice_box(len).ok()?;
        keepdim_kernels::prefer_huge_pages(&mut block);
        Some(block)
    };
    if len < SMALLEST_SHELVED {
        return fresh(len + ALIGN);
    }
    // The room for alignment comes on top, so that a power of 2 does not round up.
    let len = len.checked_next_multiple_of((1 << len.ilog2()) / SIZES)?.checked_add(ALIGN)?;
    let kept = match len - ALIGN < SMALLEST_POOLED {
        true => with_shelves(|shelves| shelves.take(len)).flatten(),
        false => pool().take(len),
    };
    kept.or_else(|| fresh(len)).or_else(|| {
        pool().shrink_to(0);
        fresh(len)
    })
}

/// Takes back a block that [`take`] gave.
pub(super) fn give(block: Box<[u8]>) {
    match block.len() - ALIGN {
        SMALLEST_POOLED.. => pool().give(block),
        SMALLEST_SHELVED.. => _ = with_shelves(|shelves| shelves.give(block)),
        _ => {}
    }
}

/// It is `None` while the thread is ending.
fn with_shelves<R>(f: impl FnOnce(&mut Shelves) -> R) -> Option<R> {
    SHELVES.try_with(|shelves| f(&mut shelves.borrow_mut())).ok()
}

/// The small blocks of each size.
struct Shelves {
    blocks: [Vec<Box<[u8]>>; SIZES * (SMALLEST_POOLED / SMALLEST_SHELVED).ilog2() as usize],
    bytes: usize,
}

impl Shelves {
    const EMPTY: Self = Self { blocks: [const { Vec::new() }; _], bytes: 0 };

    fn shelf(&mut self, len: usize) -> &mut Vec<Box<[u8]>> {
        let (len, power) = (len - ALIGN, (len - ALIGN).ilog2());
        let doublings = (power - SMALLEST_SHELVED.ilog2()) as usize;
        &mut self.blocks[doublings * SIZES + ((len * SIZES) >> power) - SIZES]
    }

    fn take(&mut self, len: usize) -> Option<Box<[u8]>> {
        self.shelf(len).pop().inspect(|_| self.bytes -= len)
    }

    /// When they are full they start again, so that sizes which are no longer in use do not stay.
    fn give(&mut self, block: Box<[u8]>) {
        if self.bytes + block.len() > LIMIT.load(Relaxed) / SHELF_SHARE {
            return *self = Self::EMPTY;
        }
        self.bytes += block.len();
        self.shelf(block.len()).push(block);
    }
}

struct Pool {
    /// The newest, which may still be in the cache, is last.
    blocks: VecDeque<Box<[u8]>>,
    bytes: usize,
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
        let limit = LIMIT.load(Relaxed);
        if block.len() <= limit {
            self.bytes += block.len();
            self.blocks.push_back(block);
            self.shrink_to(limit);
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
