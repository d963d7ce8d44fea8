//! The arrays for a model's inputs or outputs: from files, and as a board's bytes.

use crate::DType::{self, F32, F64, I64, U8};
use crate::Tensor;
use crate::export::Port;
use crate::files::Reader;
use crate::model::samples;
use crate::printable::Printable;
use anyhow::{Result, bail, ensure};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The files that a flag names, with the arrays for a model's inputs or outputs.
///
/// There is a file for each array, or one file for all. In a file of several arrays, they have the model's own
/// [names](array_names), or else `input0`, `output0` and so on. Where a file gives just one, that may have the flag's name.
pub struct ArrayFiles<'a> {
    flag: &'a str,
    paths: &'a [PathBuf],
    limit: Option<u64>,
}

impl<'a> ArrayFiles<'a> {
    pub fn new(flag: &'a str, paths: &'a [PathBuf]) -> Self {
        Self { flag, paths, limit: None }
    }

    /// As [`Reader::with_limit`], if there is a `limit`.
    pub fn with_limit(self, limit: Option<u64>) -> Self {
        Self { limit, ..self }
    }

    /// The array for each of these inputs. With no files, there are none.
    pub fn inputs(&self, ports: &[Port]) -> Result<Vec<Tensor>> {
        self.read("input", ports)
    }

    /// The same, for outputs.
    pub fn outputs(&self, ports: &[Port]) -> Result<Vec<Tensor>> {
        self.read("output", ports)
    }

    /// The only array of each file, or of several, the one that has the flag's name.
    pub fn each(&self) -> Result<Vec<Tensor>> {
        self.paths.iter().map(|path| self.read_one(path, &[self.flag])).collect()
    }

    fn read(&self, role: &str, ports: &[Port]) -> Result<Vec<Tensor>> {
        let (flag, needed, given) = (self.flag, ports.len(), self.paths.len());
        let own = array_names(role, ports);
        let numbered = Vec::from_iter((0..needed).map(|k| format!("{role}{k}")));
        if let ([path], [_, _, ..]) = (self.paths, ports) {
            let reader = self.open(path)?;
            if reader.entries().len() > 1 {
                return read_named(reader, path, &[own, numbered]);
            }
        }
        ensure!(
            given == 0 || given == needed,
            "the model needs {needed} of --{flag}, or one .npz file, and got {given}"
        );
        let names = |k: usize| [own[k].as_str(), flag, numbered[k].as_str()];
        self.paths.iter().enumerate().map(|(k, path)| self.read_one(path, &names(k))).collect()
    }

    /// The only array in a file, or of several, the first of these `names` that is there.
    fn read_one(&self, path: &Path, names: &[&str]) -> Result<Tensor> {
        let mut reader = self.open(path)?;
        if reader.entries().len() <= 1 {
            return Ok(reader.read_sole()?);
        }
        let choices = Vec::from_iter(names.iter().map(|&name| vec![name.to_owned()]));
        Ok(read_named(reader, path, &choices)?.remove(0))
    }

    fn open(&self, path: &Path) -> Result<Reader> {
        Ok(self.limit.into_iter().fold(Reader::open(path)?, Reader::with_limit))
    }
}

/// The name of each port's array in a file. Where a model repeats a name, the later port has its `role` and its position.
pub fn array_names(role: &str, ports: &[Port]) -> Vec<String> {
    let mut taken = HashSet::new();
    let own = ports.iter().map(samples::name).enumerate();
    own.map(|(k, name)| if taken.insert(name) { name.to_owned() } else { format!("{role}{k}") })
        .collect()
}

/// The arrays of the first of the `choices` whose names are all in `reader`, which reads `path`. Choices are never mixed,
/// since a model may call its first input `input1`.
fn read_named(mut reader: Reader, path: &Path, choices: &[Vec<String>]) -> Result<Vec<Tensor>> {
    let held = Vec::from_iter(reader.entries().iter().map(|entry| entry.name().to_owned()));
    let mut missing = Vec::new();
    for names in choices {
        match names.iter().find(|&name| !held.contains(name)) {
            Some(name) => missing.push(name.as_str()),
            None => return names.iter().map(|name| Ok(reader.read(name)?)).collect(),
        }
    }
    missing.dedup();
    let (wanted, more) = (missing.join("` or `"), if held.len() > 8 { " and more" } else { "" });
    let (path, held) = (path.display(), held[..held.len().min(8)].join("`, `"));
    let message = format!("{path}: no array is named `{wanted}`; it has `{held}`{more}");
    bail!("{}", Printable(&message))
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
