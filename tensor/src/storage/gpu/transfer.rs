//! Copies between the host and a GPU. Elements of less than 4 bytes are widened on the way in, and narrowed on the way out.

use super::{Abilities, Context, GpuBuffer, LOST, Result, element_bytes, lock};
use crate::storage::Dense;
use crate::{DType, ErrorKind, Type};
use bytemuck::cast_slice;
use keepdim_shape::Shape;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use wgpu::BufferUsages;

/// A large array goes in pieces of this many elements, so that the driver never holds a second copy of it.
const PIECE: usize = 1 << 22;

/// Elements in the host's form, in the form that they have on the GPU.
pub(crate) fn encode<'a>(bytes: &'a [u8], dtype: DType, gpu: &Abilities) -> Result<Cow<'a, [u8]>> {
    fn widened<T: bytemuck::Pod + Into<i32>>(bytes: &[u8]) -> Cow<'_, [u8]> {
        cast_slice::<u8, T>(bytes).iter().flat_map(|&x| x.into().to_ne_bytes()).collect()
    }
    let is_wide = |&x: &i64| i32::try_from(x).is_err();
    Ok(match dtype {
        DType::I8 => widened::<i8>(bytes),
        DType::I16 => widened::<i16>(bytes),
        DType::U8 | DType::Bool => widened::<u8>(bytes),
        DType::I64 if !gpu.has_i64 && cast_slice(bytes).iter().any(is_wide) => {
            return Err(ErrorKind::Device(
                "this GPU has no 64-bit integers, and an i64 needs more than 32 bits",
            ));
        }
        _ => bytes.into(),
    })
}

fn decode(words: &[u8], dtype: DType, out: &mut [u8]) {
    match dtype.bytes() {
        // Every host that has these drivers is little-endian.
        size @ ..4 => (out.chunks_exact_mut(size).zip(words.chunks_exact(4)))
            .for_each(|(out, word)| out.copy_from_slice(&word[..size])),
        _ => out.copy_from_slice(words),
    }
}

/// Bytes that are on their way to the host.
pub(super) struct Readback {
    staging: wgpu::Buffer,
    /// Whether they arrived, once that is known.
    outcome: Arc<OnceLock<bool>>,
}

impl Readback {
    pub fn is_ready(&self) -> bool {
        self.outcome.get().is_some()
    }

    /// Waits for them, and gives them to `f`.
    pub fn read<T>(&self, context: &Context, f: impl FnOnce(&[u8]) -> T) -> Result<T> {
        // Another thread's poll may be the one that reports them, a moment later.
        while !self.is_ready() {
            context.poll(None)?;
        }
        context.status()?;
        let has_arrived = self.outcome.get() == Some(&true);
        let view = has_arrived.then(|| self.staging.get_mapped_range(..).ok()).flatten();
        Ok(f(&view.ok_or_else(|| context.fail(LOST))?))
    }
}

impl Context {
    /// A copy of all the memory that `array` points into, so that its layout serves there too.
    pub fn upload(self: &Arc<Self>, array: &Dense) -> Result<Arc<GpuBuffer>> {
        let (dtype, bytes) = (array.dtype(), array.bytes());
        let buffer =
            self.allocate(&Type::new(dtype, Shape::new([bytes.len() / dtype.bytes()])?))?;
        for (number, piece) in bytes.chunks(PIECE * dtype.bytes()).enumerate() {
            let words = encode(piece, dtype, &self.abilities)?;
            // A write runs ahead of the batch that it goes with, and that may still read what the buffer held before.
            let commands = &mut *lock(&self.commands);
            if commands.has_dispatches() || commands.uploaded >= 4 * PIECE {
                self.submit(commands, |_| {})?;
            }
            let start = number * PIECE * element_bytes(dtype);
            self.queue.write_buffer(&buffer.raw, start as u64, &words);
            commands.uploaded += words.len().max(1 << 12);
        }
        self.status().map(|()| buffer)
    }

    /// The row-major array of type `ty` that starts at element `first` of `buffer`.
    pub fn download(&self, buffer: &GpuBuffer, first: usize, ty: &Type) -> Result<Arc<Dense>> {
        let (dtype, size) = (ty.dtype(), element_bytes(ty.dtype()));
        self.bytes_read.fetch_add(ty.bytes(), Relaxed);
        Dense::new(ty, |out| {
            for (number, out) in out.chunks_mut(PIECE * dtype.bytes()).enumerate() {
                let start = (first + number * PIECE) * size;
                let bytes = start..start + out.len() / dtype.bytes() * size;
                self.read_later(&[(buffer, bytes)])?
                    .read(self, |words| decode(words, dtype, out))?;
            }
            Ok(())
        })
    }

    /// Starts to read these bytes of these buffers, one range after another.
    pub(super) fn read_later(&self, parts: &[(&GpuBuffer, Range<usize>)]) -> Result<Readback> {
        self.status()?;
        let bytes = parts.iter().map(|(_, range)| range.len()).sum();
        let staging = self.create(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let staging = staging.ok_or(ErrorKind::OutOfMemory { bytes })?;
        self.submit(&mut lock(&self.commands), |encoder| {
            let mut end = 0;
            for (buffer, range) in parts {
                let (start, len) = (range.start as u64, range.len() as u64);
                encoder.copy_buffer_to_buffer(&buffer.raw, start, &staging, end, len);
                end += len;
            }
        })?;
        let outcome = Arc::new(OnceLock::new());
        let report = outcome.clone();
        staging.map_async(wgpu::MapMode::Read, .., move |result| _ = report.set(result.is_ok()));
        Ok(Readback { staging, outcome })
    }
}
