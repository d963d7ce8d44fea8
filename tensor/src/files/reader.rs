//! An open file of any of the formats.

use super::entry::{Entry, reserve};
use super::format::{Format, sole_name};
use super::{Error, ErrorKind, Metadata, Result, StateDict, atomic, npy, npz, safetensors, shards};
use crate::Tensor;
use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use zip::ZipArchive;

/// The limit starts at the larger of these bytes and this multiple of the file's size.
const LEAST_LIMIT: u64 = 1 << 30;
const LIMIT_RATIO: u64 = 100;

trait Input: Read + Seek + Send + Sync {}
impl<T: Read + Seek + Send + Sync> Input for T {}

enum Source {
    Plain(Box<dyn Input>),
    Zip(ZipArchive<Box<dyn Input>>),
    Shards(Vec<Reader>),
}

/// A `.safetensors`, `.npy` or `.npz` file whose headers are checked, and whose arrays are read on
/// demand. An array that cannot be read, such as one of text, does not stop the others. The index of
/// a sharded model, such as `model.safetensors.index.json`, reads as one file of all its shards.
///
/// ```
/// use keepdim::{files::Reader, prelude::*};
/// # use keepdim::files::WeightsFile;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.npz");
/// # Linear::new(4, 2, &mut Init::new(0)).save_weights(&path)?;
///
/// let mut file = Reader::open(&path)?;
/// for entry in file.entries() {
///     println!("{:?} is {} {:?}", entry.name(), entry.stored_as(), entry.shape());
/// }
/// assert_eq!(file.read("weight")?.shape()?.sizes(), [2, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Reader {
    pub(super) path: PathBuf,
    pub(super) format: Format,
    source: Source,
    len: u64,
    limit: u64,
    entries: Vec<Entry>,
    /// The place of each name in `entries`.
    positions: BTreeMap<String, usize>,
    metadata: Metadata,
}

impl Reader {
    /// Opens a file, and reads its headers.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            // Opening a pipe would wait for a writer.
            if !fs::metadata(path)?.is_file() {
                return Err(atomic::not_a_file().into());
            }
            Self::new(path, Box::new(BufReader::new(File::open(path)?)))
        };
        open().map_err(|error| error.in_file(path))
    }

    /// As [`open`](Self::open), for a file that is in memory, as from `include_bytes!`. `name` stands
    /// for its path.
    pub fn from_bytes(
        name: impl AsRef<Path>,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        let path = name.as_ref();
        let read =
            || match Format::detect(bytes.as_ref(), path)? {
                Format::Shards => Err(ErrorKind::Unsupported
                    .because("an index needs its shards: open it by its path")),
                _ => Self::new(path, Box::new(Cursor::new(bytes))),
            };
        read().map_err(|error| error.in_file(path))
    }

    fn new(path: &Path, mut input: Box<dyn Input>) -> Result<Self> {
        let mut start = Vec::new();
        (&mut input).take(Format::START).read_to_end(&mut start)?;
        let (format, mut len) = (Format::detect(&start, path)?, input.seek(SeekFrom::End(0))?);
        input.rewind()?;
        let (source, entries, metadata) = match format {
            Format::Safetensors => {
                let (entries, metadata) = safetensors::read_header(&mut input, len)?;
                (Source::Plain(input), entries, metadata)
            }
            Format::Npy => {
                let entry = npy::read_header(&mut input, len, sole_name(path))?;
                entry.storage.clone()?;
                (Source::Plain(input), vec![entry], Metadata::new())
            }
            Format::Npz => {
                let (archive, entries, metadata) = npz::open(input, len)?;
                (Source::Zip(archive), entries, metadata)
            }
            Format::Shards => {
                let (shards, entries, metadata) = shards::open(path, &mut input, len)?;
                len = shards.iter().map(|shard| shard.len).sum();
                (Source::Shards(shards), entries, metadata)
            }
        };
        let (limit, positions) =
            (len.saturating_mul(LIMIT_RATIO).max(LEAST_LIMIT), index(&entries)?);
        Ok(Self { path: path.into(), format, source, len, limit, entries, positions, metadata })
    }

    /// Sets the most bytes of tensors that one call may read. It starts at 1 GiB or 100 times the
    /// file's size, whichever is more, which only a highly compressed `.npz` can pass.
    #[must_use]
    pub fn with_limit(self, bytes: u64) -> Self {
        Self { limit: bytes, ..self }
    }

    /// Forgets every array but those of these names, and keeps them in this order.
    pub fn only(self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let (mut entries, mut positions) = (Vec::new(), BTreeMap::new());
        for name in names {
            let entry = &self.entries[self.position(name.as_ref())?];
            positions.entry(entry.name.clone()).or_insert_with(|| {
                entries.push(entry.clone());
                entries.len() - 1
            });
        }
        Ok(Self { entries, positions, ..self })
    }

    /// Its arrays, in the order in which they are stored.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The text that it holds beside its arrays.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Reads one array. `f16` and `bf16` become `f32`, `i16` and `u16` become `i32`, and `u32` and
    /// `u64` become `i64`. A `u64` that does not fit is an error.
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        self.tensor(self.position(name)?)
    }

    /// Reads every array, as [`read`](Self::read) does, and the metadata.
    pub fn read_all(&mut self) -> Result<StateDict> {
        self.check(&self.entries)?;
        let mut all = StateDict::new();
        for position in 0..self.entries.len() {
            let tensor = self.tensor(position)?;
            all.insert(self.entries[position].name(), tensor);
        }
        all.metadata_mut().clone_from(&self.metadata);
        Ok(all)
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.positions.get(name).copied().ok_or_else(|| {
            self.mismatch(format_args!("no array is named `{name}`, among {}", self.entries.len()))
        })
    }

    /// An error that lists the arrays that there are.
    pub(super) fn mismatch(&self, cause: fmt::Arguments<'_>) -> Error {
        let names = self.entries.iter().map(|entry| entry.name.clone());
        ErrorKind::Mismatch.because(cause).listing(names).in_file(&self.path)
    }

    /// Checks that `entries` can all be read, and are within the limit together.
    pub(super) fn check(&self, entries: &[Entry]) -> Result<()> {
        let mut bytes = 0_u64;
        for entry in entries {
            let storage = entry.storage().map_err(|error| error.in_file(&self.path))?;
            bytes = bytes.saturating_add(storage.tensor_bytes());
        }
        if bytes <= self.limit {
            return Ok(());
        }
        let cause = format!(
            "its {} bytes unpack to {bytes}, and the limit is {}: if you trust the file, raise that \
             with `Reader::with_limit`, or the command's `--limit`",
            self.len, self.limit
        );
        Err(ErrorKind::TooLarge.because(cause).in_file(&self.path))
    }

    pub(super) fn tensor(&mut self, position: usize) -> Result<Tensor> {
        let bytes = self.elements(position)?;
        let storage = self.entries[position].storage()?;
        storage.encoding.decode(&bytes, &storage.shape).map_err(|error| self.blame(error, position))
    }

    /// The elements of an array as the file encodes them, but little-endian and in row-major order.
    pub(super) fn elements(&mut self, position: usize) -> Result<Vec<u8>> {
        self.check(&self.entries[position..=position])?;
        let storage = self.entries[position].storage()?;
        if let Source::Shards(shards) = &mut self.source {
            let shard = &mut shards[storage.member];
            shard.limit = self.limit;
            return shard.elements(shard.position(self.entries[position].name())?);
        }
        let mut read = || {
            // A compressed array's size is only a claim until it has been unpacked.
            let mut bytes = reserve(storage.bytes().min(self.len))?;
            match &mut self.source {
                Source::Zip(archive) => npz::read(archive, &storage, &mut bytes)?,
                Source::Shards(_) => unreachable!("a shard has read it"),
                Source::Plain(input) => {
                    input.seek(SeekFrom::Start(storage.offset))?;
                    input.take(storage.bytes()).read_to_end(&mut bytes)?;
                }
            }
            if (bytes.len() as u64) < storage.bytes() {
                return Err(Error::truncated("the elements", storage.bytes(), bytes.len() as u64));
            }
            storage.normalize(bytes)
        };
        read().map_err(|error| self.blame(error, position))
    }

    fn blame(&self, error: Error, position: usize) -> Error {
        error.in_array(self.entries[position].name()).in_file(&self.path)
    }
}

fn index(entries: &[Entry]) -> Result<BTreeMap<String, usize>> {
    let mut positions = BTreeMap::new();
    for (position, Entry { name, .. }) in entries.iter().enumerate() {
        if positions.insert(name.clone(), position).is_some() {
            return Err(ErrorKind::Malformed.because("two arrays have this name").in_array(name));
        }
    }
    Ok(positions)
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Reader");
        fields.field("path", &self.path).field("entries", &self.entries).finish_non_exhaustive()
    }
}

impl Reader {
    /// The array of a file that holds just one.
    pub fn read_sole(&mut self) -> Result<Tensor> {
        match self.entries().len() {
            1 => self.tensor(0),
            count => Err(self.mismatch(format_args!(
                "the file holds {count} arrays, not one: use `StateDict::load` or `Reader`"
            ))),
        }
    }
}
