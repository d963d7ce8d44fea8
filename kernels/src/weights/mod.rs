//! A model's weights and scales as a file of their own, which an exported module reads in place.
//!
//! The file is little-endian, and must lie at a multiple of 8 bytes. Anything may follow it.
//!
//! | bytes | hold |
//! |---|---|
//! | 0 to 7 | `keepdimW` |
//! | 8 to 11 | The version of the format, 1 |
//! | 12 to 15 | The CRC-32 of the rest of the file, as zlib computes it |
//! | 16 to 23 | The length of the whole file |
//! | 24 to 31 | The fingerprint of the module's structure, and of how it wants weights packed |
//! | 32 on | *Slots* of 4 bytes, and then arrays at multiples of 8 |
//!
//! A slot holds a number, or the position of an array in the file. The module knows which, and how long each array is.
//! The checksum finds damage. It does not show who made a file, so an update needs a signature of its own.

mod multipliers;

use crate::Number;
use bytemuck::Pod;
use core::fmt;

const MAGIC: [u8; 8] = *b"keepdimW";
const VERSION: u32 = 1;
/// Where the bytes that the checksum covers begin.
const CHECKED: usize = 16;
/// Where the slots begin.
#[doc(hidden)]
pub const HEADER: usize = 32;

/// It goes into every fingerprint. Raise it if a kernel ever takes its weights in another order.
#[doc(hidden)]
pub const PACKING: u8 = 1;

/// Why a file is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// It does not start at a multiple of 8 bytes.
    Misaligned,
    /// It does not start as a file of weights does.
    NotWeights,
    /// Its format is of a later release.
    Version,
    /// Its end is missing.
    Truncated,
    /// It does not match its checksum.
    Damaged,
    /// It is for a model of another structure, or was compiled with other options or by another release.
    OtherModel,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Misaligned => "the weights do not start at a multiple of 8 bytes",
            Self::NotWeights => "this is not a file of weights",
            Self::Version => "the weights have the format of a later release",
            Self::Truncated => "the weights are cut short",
            Self::Damaged => "the weights do not match their checksum",
            Self::OtherModel => {
                "the weights are for another model, or were compiled in another way"
            }
        })
    }
}

impl core::error::Error for Error {}

/// A file that has been checked. What is asked of it and is not there comes back as zeros, or as an empty slice.
#[derive(Clone, Copy)]
pub struct File<'a> {
    bytes: &'a [u8],
}

impl<'a> File<'a> {
    /// Checks all of the file at the start of `bytes`, for the module that has this `fingerprint`.
    pub fn open(bytes: &'a [u8], fingerprint: u64) -> Result<Self, Error> {
        let require = |holds: bool, error| if holds { Ok(()) } else { Err(error) };
        require(bytes.iter().zip(MAGIC).all(|(&byte, own)| byte == own), Error::NotWeights)?;
        require(bytes.len() >= HEADER, Error::Truncated)?;
        require(bytes.as_ptr().addr().is_multiple_of(8), Error::Misaligned)?;
        require(read::<u32>(bytes, 8) == VERSION, Error::Version)?;
        let len = usize::try_from(read::<u64>(bytes, 16)).unwrap_or(usize::MAX);
        let file = Self { bytes: bytes.get(..len).ok_or(Error::Truncated)? };
        let is_whole = len >= HEADER && crc32(&file.bytes[CHECKED..]) == file.checksum();
        require(is_whole, Error::Damaged)?;
        require(read::<u64>(bytes, 24) == fingerprint, Error::OtherModel).map(|()| file)
    }

    /// Its CRC-32, which tells one set of weights from another.
    pub fn checksum(&self) -> u32 {
        read(self.bytes, 12)
    }

    /// The number that starts in `slot`.
    #[inline(never)]
    pub fn number<T: Pod>(&self, slot: usize) -> T {
        read(self.bytes, slot.saturating_mul(4).saturating_add(HEADER))
    }

    /// The `len` elements that `slot` points to.
    #[inline(never)]
    pub fn array<T: Pod>(&self, slot: usize, len: usize) -> &'a [T] {
        let rest = self.bytes.get(self.number::<u32>(slot) as usize..);
        let bytes = rest.and_then(|rest| rest.get(..len.saturating_mul(size_of::<T>())));
        bytes.and_then(|bytes| bytemuck::try_cast_slice(bytes).ok()).unwrap_or_default()
    }

    /// A copy of the `N` elements that `slot` points to.
    pub fn table<T: Number, const N: usize>(&self, slot: usize) -> [T; N] {
        self.array(slot, N).first_chunk().map_or([T::zeroed(); N], |table| *table)
    }
}

impl fmt::Debug for File<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("checksum", &self.checksum()).finish_non_exhaustive()
    }
}

/// Writes the header at the start of `file`, whose slots and arrays are in place.
#[doc(hidden)]
pub fn seal(file: &mut [u8], fingerprint: u64) {
    let len = file.len() as u64;
    file[..8].copy_from_slice(&MAGIC);
    file[8..12].copy_from_slice(&VERSION.to_le_bytes());
    file[16..24].copy_from_slice(&len.to_le_bytes());
    file[24..HEADER].copy_from_slice(&fingerprint.to_le_bytes());
    let checksum = crc32(&file[CHECKED..]);
    file[12..CHECKED].copy_from_slice(&checksum.to_le_bytes());
}

fn read<T: Pod>(bytes: &[u8], at: usize) -> T {
    let own = bytes.get(at..).and_then(|rest| rest.get(..size_of::<T>()));
    own.map_or(T::zeroed(), bytemuck::pod_read_unaligned)
}

/// It goes by halves of bytes, so that its table takes 64 bytes of flash.
fn crc32(bytes: &[u8]) -> u32 {
    const TABLE: [u32; 16] = {
        let (mut table, mut step) = ([0; 16], 0);
        while step < 64 {
            let crc = if step % 4 == 0 { step as u32 / 4 } else { table[step / 4] };
            table[step / 4] = (crc >> 1) ^ if crc & 1 == 1 { 0xedb8_8320 } else { 0 };
            step += 1;
        }
        table
    };
    let half = |crc: u32| (crc >> 4) ^ TABLE[crc as usize % 16];
    !bytes.iter().fold(!0, |crc, &byte| half(half(crc ^ u32::from(byte))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_checksum_has_the_standard_check_value() {
        assert_eq!(super::crc32(b"123456789"), 0xcbf4_3926);
    }
}
