//! Saving arrays in any of the formats, with one of them in memory at a time.

use super::encoding::{Encoding, encode};
use super::format::Format;
use super::{ErrorKind, Metadata, Result, atomic, npy, npz, safetensors};
use crate::Tensor;
use crate::shape::Shape;
use std::io::Write;
use std::path::Path;

/// What a header will say of one array.
pub(super) struct Heading<'a> {
    pub name: &'a str,
    pub encoding: Encoding,
    pub shape: Shape,
}

impl Heading<'_> {
    pub fn bytes(&self) -> u64 {
        self.encoding.bytes(&self.shape)
    }
}

/// Writes the elements for the heading at a position, little-endian and in row-major order.
pub(super) type Elements<'a> = dyn FnMut(usize, &mut dyn Write) -> Result<()> + 'a;

/// The format in which `path` is saved.
pub(super) fn format(path: &Path) -> Result<Format> {
    Format::of_path(path).ok_or_else(|| {
        let cause = "the name must end in .safetensors, .npy or .npz, to tell the format";
        ErrorKind::Unsupported.because(cause).in_file(path)
    })
}

/// Saves arrays, whose names must differ. A `.npy` file takes neither the name nor `metadata`.
pub(super) fn save(
    path: &Path,
    headings: &[Heading<'_>],
    metadata: &Metadata,
    elements: &mut Elements<'_>,
) -> Result<()> {
    let format = format(path)?;
    let saved = atomic::replace(path, |out| match (format, headings) {
        (Format::Safetensors | Format::Shards, _) => {
            safetensors::write(out, headings, metadata, elements)
        }
        (Format::Npz, _) => npz::write(out, headings, metadata, elements),
        (Format::Npy, [heading]) => {
            out.write_all(&npy::header(heading)?)?;
            elements(0, out)
        }
        (Format::Npy, _) => Err(ErrorKind::Unsupported
            .because(format_args!(
                "a .npy file holds one array, not {}: choose one, or use .npz or .safetensors",
                headings.len()
            ))
            .listing(headings.iter().map(|heading| heading.name.into()))),
    });
    saved.map_err(|error| error.in_file(path))
}

/// As [`save`], for tensors.
pub(super) fn save_tensors(
    path: &Path,
    tensors: &[(&str, &Tensor)],
    metadata: &Metadata,
) -> Result<()> {
    let mut headings = Vec::new();
    for &(name, tensor) in tensors {
        let heading = || {
            Ok(Heading { name, encoding: Encoding::of(tensor.dtype()?)?, shape: tensor.shape()? })
        };
        headings.push(heading().map_err(|error: super::Error| error.in_array(name).in_file(path))?);
    }
    save(path, &headings, metadata, &mut |position, out| {
        let (name, tensor) = tensors[position];
        encode(tensor, out).map_err(|error| error.in_array(name))
    })
}
