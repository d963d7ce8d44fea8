//! What a header says of one array.

use super::encoding::Encoding;
use super::{ErrorKind, Result};
use crate::shape::{MAX_RANK, Shape};

/// An array in a file, as its header describes it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(super) name: String,
    pub(super) stored_as: String,
    pub(super) shape: Vec<usize>,
    /// Or why it cannot be read, which does not stop the file's other arrays from being read.
    pub(super) storage: Result<Storage>,
}

impl Entry {
    /// Its name, which may hold any character. The array of a `.npy` file is named after the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its element type in the file, such as `f32` or `bf16`. One that cannot be read is spelled as
    /// the file spells it.
    pub fn stored_as(&self) -> &str {
        &self.stored_as
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn storage(&self) -> Result<Storage> {
        self.storage.clone().map_err(|error| error.in_array(&self.name))
    }
}

/// Where an array's elements are, and how they are laid out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Storage {
    pub encoding: Encoding,
    pub shape: Shape,
    /// The position of its member, if the file is a zip archive, or of its shard.
    pub member: usize,
    /// From the start of the file, or of the member.
    pub offset: u64,
    pub is_big_endian: bool,
    pub is_column_major: bool,
}

impl Storage {
    /// Little-endian elements in row-major order.
    pub fn new(encoding: Encoding, sizes: &[usize], offset: u64) -> Result<Self> {
        if sizes.len() > MAX_RANK {
            return Err(ErrorKind::Unsupported.because(format_args!(
                "it has {} axes, and a tensor has at most {MAX_RANK}",
                sizes.len()
            )));
        }
        let shape = Shape::new(sizes).map_err(|_| {
            ErrorKind::TooLarge.because(format_args!(
                "the header claims the shape {sizes:?}, which is more than any file holds"
            ))
        })?;
        Ok(Self {
            encoding,
            shape,
            member: 0,
            offset,
            is_big_endian: false,
            is_column_major: false,
        })
    }

    /// The bytes of its elements in the file.
    pub fn bytes(&self) -> u64 {
        self.encoding.bytes(&self.shape)
    }

    /// The bytes of the tensor that it becomes.
    pub fn tensor_bytes(&self) -> u64 {
        (self.shape.count() as u64).saturating_mul(self.encoding.dtype.bytes() as u64)
    }

    /// Makes the stored elements little-endian and row-major.
    pub fn normalize(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let size = self.encoding.size();
        if self.is_big_endian {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        if !self.is_column_major || self.shape.rank() < 2 || bytes.is_empty() {
            return Ok(bytes);
        }
        let mut rows = reserve(self.bytes())?;
        gather(&bytes, &self.shape, size, size, &mut rows);
        Ok(rows)
    }
}

/// Appends in row-major order the elements of `size` bytes that `columns` holds in column-major
/// order, with `stride` bytes between them on the first axis.
fn gather(columns: &[u8], sizes: &[usize], stride: usize, size: usize, rows: &mut Vec<u8>) {
    match sizes {
        [] => rows.extend_from_slice(&columns[..size]),
        [first, rest @ ..] => (0..*first)
            .for_each(|k| gather(&columns[k * stride..], rest, stride * first, size, rows)),
    }
}

/// An empty buffer with room for `bytes`, or an error if the system has none.
pub(super) fn reserve(bytes: u64) -> Result<Vec<u8>> {
    let (mut buffer, bytes) = (Vec::new(), usize::try_from(bytes).unwrap_or(usize::MAX));
    match buffer.try_reserve_exact(bytes) {
        Ok(()) => Ok(buffer),
        Err(_) => Err(crate::Error::from(crate::ErrorKind::OutOfMemory { bytes }).into()),
    }
}
