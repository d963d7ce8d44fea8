//! Buffers on a GPU, and the pool that reuses them.
//!
//! Commands run in the order in which they were given. So a buffer can be reused as soon as the host drops it, even
//! if commands that read it are still waiting.

use super::{Abilities, Context, Doubt, Result, lock};
use crate::{DType, ErrorKind, Resource, Type};
use std::collections::HashMap;
use std::sync::Arc;
use wgpu::{BufferUsages, ErrorFilter};

/// Free buffers may take this much, or as much as tensors have ever held at once if that is more.
const LEAST_SPARE: usize = 16 << 20;

/// WGSL has no narrow types, so each element takes at least a word.
pub(crate) fn element_bytes(dtype: DType) -> usize {
    dtype.bytes().max(4)
}

impl Abilities {
    /// The bytes that an array of type `ty` takes, if a buffer can hold it.
    pub fn bytes_of(&self, ty: &Type) -> Result<usize> {
        self.require(ty.dtype())?;
        let needed = ty.shape().count().saturating_mul(element_bytes(ty.dtype()));
        if needed > self.buffer_bytes {
            let available = self.buffer_bytes;
            return Err(ErrorKind::Exhausted { resource: Resource::GpuBuffer, needed, available });
        }
        Ok(needed)
    }
}

pub(crate) struct GpuBuffer {
    pub(super) raw: wgpu::Buffer,
    pub context: Arc<Context>,
}

/// The memory of an array on a GPU.
pub(crate) struct Resident {
    pub buffer: Arc<GpuBuffer>,
    /// The checks that must pass for its elements to be right.
    pub doubts: Vec<Doubt>,
}

impl From<Arc<GpuBuffer>> for Resident {
    fn from(buffer: Arc<GpuBuffer>) -> Self {
        Self { buffer, doubts: Vec::new() }
    }
}

pub(super) struct Pool {
    /// By their sizes.
    free: HashMap<usize, Vec<wgpu::Buffer>>,
    /// The bytes in use and in `free`, the most that have been in use, and the most of both together.
    used: usize,
    spare: usize,
    most_used: usize,
    peak: usize,
    limit: usize,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { free: HashMap::new(), used: 0, spare: 0, most_used: 0, peak: 0, limit }
    }

    fn clear(&mut self) {
        (self.free, self.spare) = Default::default();
    }
}

impl Context {
    /// A buffer for an array of type `ty`. It holds whatever was last written there.
    pub fn allocate(self: &Arc<Self>, ty: &Type) -> Result<Arc<GpuBuffer>> {
        self.status()?;
        // Sizes come in eight steps to each power of 2, so that buffers of similar sizes are shared.
        let bytes = self.abilities.bytes_of(ty)?.max(256);
        let size =
            bytes.next_multiple_of(1 << (bytes.ilog2() - 3)).min(self.abilities.buffer_bytes);
        let mut pool = lock(&self.pool);
        let raw = match pool.free.get_mut(&size).and_then(Vec::pop) {
            Some(raw) => {
                pool.spare -= size;
                raw
            }
            None => self.grow(&mut pool, size)?,
        };
        pool.used += size;
        pool.most_used = pool.most_used.max(pool.used);
        pool.peak = pool.peak.max(pool.used + pool.spare);
        Ok(Arc::new(GpuBuffer { raw, context: self.clone() }))
    }

    fn grow(&self, pool: &mut Pool, size: usize) -> Result<wgpu::Buffer> {
        let needed = pool.used.saturating_add(size);
        let exhausted =
            |available| ErrorKind::Exhausted { resource: Resource::GpuMemory, needed, available };
        let room = pool.limit.checked_sub(needed).ok_or(exhausted(pool.limit))?;
        if pool.spare > room.min(pool.most_used.max(LEAST_SPARE)) {
            pool.clear();
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        if let Some(raw) = self.create(size, usage) {
            return Ok(raw);
        }
        // The driver frees a buffer only once the commands that use it have run.
        pool.clear();
        self.wait()?;
        self.create(size, usage).ok_or(exhausted(pool.used))
    }

    /// A new buffer, unless the driver has no memory for it.
    pub(super) fn create(&self, size: usize, usage: BufferUsages) -> Option<wgpu::Buffer> {
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: size as u64,
            usage,
            mapped_at_creation: false,
        };
        self.catching([ErrorFilter::OutOfMemory], || self.device.create_buffer(&descriptor)).ok()
    }

    /// The bytes that arrays hold now, and the most that its buffers have taken, free ones included.
    pub fn memory(&self) -> [usize; 2] {
        let pool = lock(&self.pool);
        [pool.used, pool.peak]
    }

    pub fn memory_limit(&self) -> usize {
        lock(&self.pool).limit
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        let (mut pool, size) = (lock(&self.context.pool), self.raw.size() as usize);
        (pool.used, pool.spare) = (pool.used - size, pool.spare + size);
        pool.free.entry(size).or_default().push(self.raw.clone());
    }
}
