//! The FlatBuffers encoding, with every read checked.
//!
//! The `flatbuffers` crate reads fields through `unsafe` functions, and `planus` through a hidden
//! module that is tied to its generator. The few tables here need neither.

use super::Result;
use super::limits::Allowance;
use crate::model::error::malformed;
use bytemuck::Pod;

/// What is kept of a table once it is read, at most.
const TABLE_BYTES: usize = 256;

/// The little-endian number in `bytes`, which has its size.
fn decode<T: Pod>(bytes: &[u8]) -> T {
    let mut value = bytemuck::pod_read_unaligned(bytes);
    if cfg!(target_endian = "big") {
        bytemuck::bytes_of_mut(&mut value).reverse();
    }
    value
}

/// The little-endian numbers in `bytes`.
pub(super) fn numbers<T: Pod>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).map(decode).collect()
}

#[derive(Clone, Copy)]
pub(super) struct Buffer<'a> {
    pub bytes: &'a [u8],
    pub allowance: &'a Allowance,
}

impl<'a> Buffer<'a> {
    pub fn slice(self, start: u64, len: u64) -> Result<&'a [u8]> {
        match start.saturating_add(len) {
            end if end <= self.bytes.len() as u64 => Ok(&self.bytes[start as usize..end as usize]),
            end => malformed(format!(
                "the file is truncated or damaged: it has {} bytes, and a part should end at {end}",
                self.bytes.len()
            )),
        }
    }

    fn read<T: Pod>(self, at: u64) -> Result<T> {
        self.slice(at, size_of::<T>() as u64).map(decode)
    }

    /// Where the offset that is stored `at` some place points.
    fn follow(self, at: u64) -> Result<u64> {
        Ok(at + u64::from(self.read::<u32>(at)?))
    }

    /// The table that the offset `at` some place points to. The root's is at 0.
    pub fn table(self, at: u64) -> Result<Table<'a>> {
        let start = self.follow(at)?;
        let Some(fields) = start.checked_add_signed(-i64::from(self.read::<i32>(start)?)) else {
            return malformed("the file is damaged: a table's fields lie before its start");
        };
        match self.slice(fields, self.read::<u16>(fields)?.into())? {
            [_, _, _, _, offsets @ ..] => Ok(Table { buffer: self, start, offsets }),
            _ => malformed("the file is damaged: a table has no list of fields"),
        }
    }

    /// A table in which every field has its default.
    pub fn empty_table(self) -> Table<'a> {
        Table { buffer: self, start: 0, offsets: &[] }
    }
}

/// Fields are known by their number, which is their place in the schema's declaration.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    buffer: Buffer<'a>,
    start: u64,
    /// Two bytes for each field, which are 0 if it is absent.
    offsets: &'a [u8],
}

impl<'a> Table<'a> {
    fn place(self, field: usize) -> Option<u64> {
        let offset: u16 = decode(self.offsets.get(2 * field..2 * field + 2)?);
        (offset != 0).then(|| self.start + u64::from(offset))
    }

    pub fn has(self, field: usize) -> bool {
        self.place(field).is_some()
    }

    /// The first field that is present, from `field` on.
    pub fn first_from(self, field: usize) -> Option<usize> {
        (field..self.offsets.len() / 2).find(|&field| self.has(field))
    }

    pub fn number_or<T: Pod>(self, field: usize, default: T) -> Result<T> {
        self.place(field).map_or(Ok(default), |at| self.buffer.read(at))
    }

    /// A number whose default is 0.
    pub fn number<T: Pod>(self, field: usize) -> Result<T> {
        self.number_or(field, T::zeroed())
    }

    pub fn flag(self, field: usize) -> Result<bool> {
        Ok(self.number::<u8>(field)? != 0)
    }

    /// A table, which is empty if it is absent.
    pub fn table(self, field: usize) -> Result<Self> {
        self.place(field).map_or(Ok(self.buffer.empty_table()), |at| self.buffer.table(at))
    }

    /// The start and the bytes of a vector of items of `size`. One that is absent is empty.
    fn items(self, field: usize, size: usize) -> Result<(u64, &'a [u8])> {
        let Some(at) = self.place(field) else { return Ok((0, &[])) };
        let start = self.buffer.follow(at)?;
        let len = u64::from(self.buffer.read::<u32>(start)?) * size as u64;
        Ok((start + 4, self.buffer.slice(start + 4, len)?))
    }

    pub fn bytes(self, field: usize) -> Result<&'a [u8]> {
        Ok(self.items(field, 1)?.1)
    }

    pub fn vector<T: Pod>(self, field: usize) -> Result<Vec<T>> {
        let (_, bytes) = self.items(field, size_of::<T>())?;
        self.buffer.allowance.spend(bytes.len()).map(|()| numbers(bytes))
    }

    pub fn string(self, field: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.vector(field)?).into_owned())
    }

    pub fn tables(self, field: usize) -> Result<Vec<Self>> {
        let (start, offsets) = self.items(field, 4)?;
        self.buffer.allowance.spend((offsets.len() / 4).saturating_mul(TABLE_BYTES))?;
        (start..).step_by(4).take(offsets.len() / 4).map(|at| self.buffer.table(at)).collect()
    }
}
