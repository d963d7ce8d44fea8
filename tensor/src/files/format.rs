//! Telling the formats apart, from each other and from what is often mistaken for them.

use super::{Error, ErrorKind, Result, npy, shards};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Safetensors,
    Npy,
    Npz,
    /// The index of some safetensors files. It is read, and never written.
    Shards,
}

/// How files of other kinds start.
const FOREIGN: [(&[u8], &str); 6] = [
    (b"<!doctype html", "a web page, as a failed download leaves"),
    (b"<html", "a web page, as a failed download leaves"),
    (b"\x1f\x8b\x08", "compressed with gzip"),
    (b"\x89HDF", "in the HDF5 format"),
    (b"GGUF", "in the GGUF format"),
    (b"MATLAB", "in MATLAB's format"),
];

impl Format {
    /// The bytes that [`detect`](Self::detect) looks at.
    pub const START: u64 = 64;

    /// The format that the extension of `path` names, in any letter case.
    pub fn of_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "safetensors" => Some(Self::Safetensors),
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            _ => None,
        }
    }

    /// The format of the file at `path`, whose first bytes are `start`.
    pub fn detect(start: &[u8], path: &Path) -> Result<Self> {
        match start {
            // This is first because a header's length can look like any short magic number.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(Self::Safetensors),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Ok(Self::Npz),
            _ if start.starts_with(npy::MAGIC) => Ok(Self::Npy),
            // A damaged file gets a more exact cause from the reader of the format that it claims.
            _ => match (impostor(start), Self::of_path(path)) {
                (Some(error), _) => Err(error),
                (None, Some(format)) => Ok(format),
                (None, None) if shards::is_index(path) => Ok(Self::Shards),
                (None, None) => Err(ErrorKind::Unsupported
                    .because("the file is not in the .safetensors, .npy or .npz format")),
            },
        }
    }
}

fn impostor(start: &[u8]) -> Option<Error> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let starts_with = |magic: &[u8]| {
        text.get(..magic.len()).is_some_and(|start| start.eq_ignore_ascii_case(magic))
    };
    match start {
        [] => Some(ErrorKind::Truncated.because("the file is empty")),
        // A safetensors file that is cut off after its header's length.
        [_, _, _, 0, 0, 0, 0, 0] => None,
        // Protocols 2 to 5 say so. Before them, these open a dictionary, a list and an array.
        [0x80, 2..=5, ..] => Some(pickle()),
        _ if [&b"(dp"[..], b"(lp", b"cnumpy"].into_iter().any(starts_with) => Some(pickle()),
        _ if starts_with(b"version https://git-lfs") => Some(ErrorKind::LfsPointer.because(
            "the file is a Git LFS pointer, not the data: run `git lfs pull` to fetch that",
        )),
        _ => FOREIGN.iter().find(|(magic, _)| starts_with(magic)).map(|(_, what)| {
            ErrorKind::Unsupported
                .because(format_args!("the file is {what}, not .safetensors, .npy or .npz"))
        }),
    }
}

pub(super) fn pickle() -> Error {
    ErrorKind::Pickle.because(
        "the file is a Python pickle, as `torch.save` writes, and reading one can run any code: \
         save it with `safetensors.torch.save_file` or `numpy.savez`",
    )
}

/// The name of the array in a file that holds only one.
pub(super) fn sole_name(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
