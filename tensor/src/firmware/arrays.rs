//! The arrays for a model's inputs or outputs: from files, and as a board's bytes.

use crate::DType::{self, F32, F64, I64, U8};
use crate::Tensor;
use crate::export::Port;
use crate::files::{self, Reader};
use anyhow::Result;
use std::path::PathBuf;

/// The array of each `.npy` file. A file of several gives those that are named as the `ports` are, or else `stem` with a
/// number, from 0 up.
pub fn read(paths: &[PathBuf], stem: &str, ports: &[Port]) -> files::Result<Vec<Tensor>> {
    let mut arrays = Vec::new();
    for path in paths {
        let mut reader = Reader::open(path)?;
        let has = |name: &String| reader.entries().iter().any(|entry| entry.name() == name);
        let numbered = Vec::from_iter((0..).map(|k| format!("{stem}{k}")).take_while(has));
        let named = Vec::from_iter(ports.iter().map(|port| port.name().to_owned()));
        if reader.entries().len() <= 1 {
            arrays.push(reader.read_sole()?);
            continue;
        }
        // With neither, the error says which name is missing.
        for name in if numbered.is_empty() || named.iter().all(has) { named } else { numbered } {
            arrays.push(reader.read(&name)?);
        }
    }
    Ok(arrays)
}

/// The elements that little-endian `bytes` hold.
pub(super) fn decode(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.chunks_exact(dtype.bytes()).map(move |bytes| match (dtype, bytes) {
        (F32, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]).into(),
        (F64, &[a, b, c, d, e, f, g, h]) => f64::from_le_bytes([a, b, c, d, e, f, g, h]),
        (U8, &[byte]) => byte.into(),
        // The highest byte carries the sign.
        _ => bytes
            .iter()
            .rev()
            .skip(1)
            .fold(f64::from(bytes[bytes.len() - 1] as i8), |high, &low| {
                high * 256.0 + f64::from(low)
            }),
    })
}

/// The little-endian bytes of each of `arrays` for the first sample, then for the second, and so on.
pub(super) fn interleave(arrays: &[Tensor], samples: usize) -> Result<Vec<u8>> {
    let encode = |array: &Tensor| -> Result<Vec<u8>> {
        Ok(match array.dtype()? {
            F32 => array.to_vec()?.into_iter().flat_map(f32::to_le_bytes).collect(),
            F64 => array.to_vec()?.into_iter().flat_map(f64::to_le_bytes).collect(),
            dtype => {
                let integers = array.cast(I64).to_vec::<i64>()?.into_iter();
                integers
                    .flat_map(|integer| integer.to_le_bytes().into_iter().take(dtype.bytes()))
                    .collect()
            }
        })
    };
    let arrays = arrays.iter().map(encode).collect::<Result<Vec<_>>>()?;
    let sample = |k: usize| {
        arrays.iter().flat_map(move |all| &all[k * all.len() / samples..][..all.len() / samples])
    };
    Ok((0..samples).flat_map(sample).copied().collect())
}
