//! Models and optimisers to and from a checksummed byte buffer, so that a device can resume.
//!
//! ```
//! # use keepdim::prelude::*;
//! use keepdim::state;
//!
//! let model = Linear::new(4, 2, &mut Init::new(7));
//! let adam = Adam::new(&model, 1e-3);
//! let mut page = [0xff; 1024];
//! let len = state::save(&[&model, &adam], &mut page)?;
//!
//! let mut model = Linear::new(4, 2, &mut Init::new(0));
//! let mut adam = Adam::new(&model, 1e-3);
//! state::load(&mut [&mut model, &mut adam], &page)?;
//!
//! page[len / 2] ^= 1;
//! assert!(state::load(&mut [&mut model, &mut adam], &page).is_err());
//! # Ok::<(), keepdim::Error>(())
//! ```
//!
//! # Format, version 1
//!
//! Numbers are little-endian. Every later release will read this version.
//!
//! | bytes | content |
//! |---|---|
//! | 4 | `KDST` |
//! | 4 | the version |
//! | 4 | the length of everything, checksum included |
//! | | a record for each array, in the order in which they are visited |
//! | 4 | the CRC-32 (as in zlib) of all before it |
//!
//! A record is the position of its part as one byte, its name, a zero, its dtype's name, a zero, its
//! rank as one byte, each size in 4 bytes, zeros up to a multiple of 8 from the start of the buffer,
//! and then its elements in row-major order.

use crate::parameters::{Largest, Name, Node, walk, walk_mut};
use crate::{Array, Backend, Caller, Device, Error, ErrorKind, Problem, Result, Type};
use core::{cell::Cell, ops::Range};

const MAGIC: [u8; 4] = *b"KDST";
const VERSION: u32 = 1;
const HEADER: usize = 12;
const CHECKSUM: usize = 4;
const TOO_LARGE: ErrorKind = ErrorKind::State("state holds at most 256 parts and 4 GiB");

/// The number of bytes that [`save`] writes.
#[track_caller]
pub fn bytes<B: Backend>(parts: &[&Node<'_, B>]) -> Result<usize> {
    let caller = Caller::of("state::bytes");
    for_each_record(parts.iter().copied(), &mut |_, _| {}, &mut |_, _, _| Ok(()))
        .map(|end| end + CHECKSUM)
        .map_err(|error| error.or_blamed_on(caller))
}

/// Writes every array of `parts` to the start of `out`, and returns the number of bytes. If `out` is
/// too short, or an array has failed, nothing is written.
#[track_caller]
pub fn save<B: Backend>(parts: &[&Node<'_, B>], out: &mut [u8]) -> Result<usize> {
    let (caller, needed, available) = (Caller::of("state::save"), bytes(parts)?, out.len());
    let out = out
        .get_mut(..needed)
        .ok_or(Error::from(ErrorKind::Buffer { needed, available }).blamed_on(caller))?;
    if B::DEFERS {
        // A lazy array may fail only once it is computed.
        for_each_record(parts.iter().copied(), &mut |_, _| {}, &mut |_, array, _| {
            B::download(&array.value, 0, &mut [])
        })?;
    }
    out[..HEADER].copy_from_slice(
        [MAGIC, VERSION.to_le_bytes(), (needed as u32).to_le_bytes()].as_flattened(),
    );
    for_each_record(parts.iter().copied(), &mut |at, byte| out[at] = byte, &mut |_, _, _| Ok(()))?;
    let end = for_each_record(parts.iter().copied(), &mut |_, _| {}, &mut |_, array, elements| {
        B::download(&array.value, 0, &mut out[elements.clone()])?;
        swap_if_big_endian(&mut out[elements], &array.ty()?);
        Ok(())
    })?;
    let checksum = crc32(&out[..end]);
    out[end..].copy_from_slice(&checksum.to_le_bytes());
    Ok(needed)
}

/// Replaces every array of `parts` by what [`save`] wrote for the same structures. Bytes after the
/// end are ignored. A buffer that is torn, damaged or foreign is refused, and nothing changes.
#[track_caller]
pub fn load<B: Backend>(parts: &mut [&mut Node<'_, B>], bytes: &[u8]) -> Result<()> {
    let prepare = |array: &mut Array<B>| Ok(B::make_unique(&mut array.value)?);
    restore(Caller::of("state::load"), parts, bytes, &prepare, &|device, ty, elements| {
        device.upload(ty, &mut |out| {
            out.copy_from_slice(elements);
            swap_if_big_endian(out, ty);
        })
    })
}

/// Makes an array from its elements in the buffer.
type Make<'f, 'a, B> = dyn Fn(&Device<B>, &Type, &'a [u8]) -> Result<Array<B>> + 'f;

/// Replaces all the arrays or none. Once `prepare` has been through them, replacing one frees as
/// much as it takes, so only the largest, which goes first, can fail.
pub(crate) fn restore<'a, B: Backend>(
    caller: Caller,
    parts: &mut [&mut Node<'_, B>],
    bytes: &'a [u8],
    prepare: &dyn Fn(&mut Array<B>) -> Result<()>,
    make: &Make<'_, 'a, B>,
) -> Result<()> {
    let mut attempt = || {
        let largest = check(parts, bytes)?;
        for part in parts.iter_mut() {
            walk_mut(*part, |_, array| if array.is_absent() { Ok(()) } else { prepare(array) })?;
        }
        largest.first(|turn| {
            let mut end = HEADER;
            parts.iter_mut().enumerate().try_for_each(|(position, part)| {
                walk_mut(*part, |name, array| {
                    if let Some(elements) = record(&mut end, position, name, array, &mut |_, _| {})?
                        && turn.is_due()
                    {
                        *array = make(&array.device(), &array.ty()?, &bytes[elements])?;
                    }
                    Ok(())
                })
            })
        })
    };
    attempt().map_err(|error| error.or_blamed_on(caller))
}

/// Checks that `bytes` is whole, and holds just the records that `parts` would write.
fn check<B: Backend>(parts: &[&mut Node<'_, B>], bytes: &[u8]) -> Result<Largest> {
    let word = |at: usize| {
        bytes.get(at..).and_then(<[u8]>::first_chunk).map(|&word| u32::from_le_bytes(word))
    };
    if !bytes.starts_with(&MAGIC) {
        return Err(ErrorKind::State("the buffer does not hold keepdim state").into());
    }
    let end =
        word(8).and_then(|len| (len as usize).checked_sub(CHECKSUM)).filter(|&end| end >= HEADER);
    if word(4).is_some_and(|version| version != VERSION) {
        return Err(ErrorKind::State("the state is of a later version, or is damaged").into());
    }
    let Some(end) =
        end.filter(|&end| word(end).is_some_and(|checksum| checksum == crc32(&bytes[..end])))
    else {
        return Err(
            ErrorKind::State("the state is torn or damaged: its checksum does not match").into()
        );
    };
    let (mut largest, differs) = (Largest::default(), Cell::new(false));
    let compare = &mut |at: usize, byte| differs.set(differs.get() || bytes.get(at) != Some(&byte));
    let expected_end = for_each_record(
        parts.iter().map(|part| &**part),
        compare,
        &mut |name, array, elements| {
            largest.offer(&array.ty()?);
            if differs.get() || elements.end > end {
                Err(name.error(Problem::Mismatched))
            } else {
                Ok(())
            }
        },
    )?;
    if expected_end == end {
        Ok(largest)
    } else {
        Err(ErrorKind::State("the state holds more arrays than were asked for").into())
    }
}

/// Gets each byte of a record's heading, with its place.
type Heading<'f> = dyn FnMut(usize, u8) + 'f;
/// Gets an array, with the place of its elements.
type Elements<'f, B> = dyn FnMut(&Name<'_>, &Array<B>, Range<usize>) -> Result<()> + 'f;

/// Lays out every record, and returns where the last ends.
fn for_each_record<'p, 'n: 'p, B: Backend + 'n>(
    parts: impl Iterator<Item = &'p Node<'n, B>>,
    heading: &mut Heading<'_>,
    elements: &mut Elements<'_, B>,
) -> Result<usize> {
    let mut end = HEADER;
    for (position, part) in parts.enumerate() {
        walk(part, |name, array| {
            record(&mut end, position, name, array, heading)?
                .map_or(Ok(()), |place| elements(name, array, place))
        })?;
    }
    Ok(end)
}

/// Lays out one record from `end`, and moves that past it. Writing, checking and reading all go
/// through here, so there is no parser to disagree with the writer.
fn record<B: Backend>(
    end: &mut usize,
    part: usize,
    name: &Name<'_>,
    array: &Array<B>,
    heading: &mut Heading<'_>,
) -> Result<Option<Range<usize>>> {
    if array.is_absent() {
        return Ok(None);
    }
    let ty = array.ty()?;
    let mut put = |bytes: &[u8]| {
        for &byte in bytes {
            heading(*end, byte);
            *end += 1;
        }
        *end
    };
    put(&[u8::try_from(part).or(Err(TOO_LARGE))?]);
    name.spell(&mut |piece| _ = put(piece));
    put(&[0]);
    put(ty.dtype.name().as_bytes());
    let mut start = put(&[0, ty.shape.rank() as u8]);
    for &size in ty.shape.iter() {
        start = put(&u32::try_from(size).or(Err(TOO_LARGE))?.to_le_bytes());
    }
    start = put(&[0; 8][..start.wrapping_neg() % 8]);
    // Room is left for the next heading, so that no place overflows a 32-bit processor.
    *end = start
        .checked_add(ty.bytes())
        .filter(|&end| end < u32::MAX as usize - 0xffff)
        .ok_or(TOO_LARGE)?;
    Ok(Some(start..*end))
}

fn swap_if_big_endian(elements: &mut [u8], ty: &Type) {
    if cfg!(target_endian = "big") {
        elements.chunks_exact_mut(ty.dtype.bytes()).for_each(<[u8]>::reverse);
    }
}

/// A bit at a time, since a table would cost firmware a kilobyte.
fn crc32(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| crc >> 1 ^ 0xedb8_8320 & (crc & 1).wrapping_neg();
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
