//! From one format to another, with the elements' bits as they are.

use super::encoding::{Encoding, encode};
use super::format::{Format, sole_name};
use super::writer::{self, Heading};
use super::{Reader, Result};
use crate::printable::Printable;
use std::{fmt, path::Path};

/// Something that [`Reader::convert`] could not carry over as it was. It prints as a sentence.
#[derive(Clone, Debug)]
pub struct Change(String);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.0).fmt(f)
    }
}

impl Reader {
    /// Saves the arrays and the metadata in the format that the extension of `path` names, with one
    /// array in memory at a time.
    ///
    /// Each array keeps its element type, even one that tensors lack. What cannot be kept is
    /// returned: `bf16`, which NumPy reads from no format, becomes `f32`, and a `.npy` file has no name
    /// and no metadata. Several arrays for one `.npy` file are an error: pick one with
    /// [`only`](Self::only).
    pub fn convert(&mut self, path: impl AsRef<Path>) -> Result<Vec<Change>> {
        let (path, entries, metadata) =
            (path.as_ref(), self.entries().to_vec(), self.metadata().clone());
        let format = writer::format(path)?;
        self.check(&entries)?;
        let (mut headings, mut changes) = (Vec::new(), Vec::new());
        for entry in &entries {
            let (name, storage) = (entry.name(), entry.storage()?);
            let mut encoding = storage.encoding;
            if encoding.numpy.is_none() {
                encoding = Encoding::of(encoding.dtype)?;
                let (old, new) = (storage.encoding.name, encoding.name);
                changes.push(format!(
                    "`{name}` is now {new}, with the same values: NumPy has no {old}"
                ));
            }
            if format == Format::Npy && self.format != Format::Npy && name != sole_name(path) {
                changes.push(format!("the name `{name}` is left out: a .npy file holds none"));
            }
            headings.push(Heading { name, encoding, shape: storage.shape });
        }
        if format == Format::Npy {
            changes.extend(
                metadata
                    .keys()
                    .map(|key| format!("the metadata `{key}` is left out: a .npy file holds none")),
            );
        }
        writer::save(path, &headings, &metadata, &mut |position, out| {
            if headings[position].encoding == entries[position].storage()?.encoding {
                Ok(out.write_all(&self.elements(position)?)?)
            } else {
                encode(&self.tensor(position)?, out)
            }
        })?;
        Ok(changes.into_iter().map(Change).collect())
    }
}
