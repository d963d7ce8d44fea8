//! Sharded safetensors: an index such as `model.safetensors.index.json`, whose `weight_map` names the file
//! beside it that holds each array.

use super::entry::Entry;
use super::{ErrorKind, Metadata, Reader, Result};
use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Component, Path};

/// As for a safetensors header.
const MOST_BYTES: u64 = 100_000_000;

/// Every shard stays open, and systems limit a program's open files.
const MOST_SHARDS: usize = 1000;

/// Whether `path` is named as an index is.
pub(super) fn is_index(path: &Path) -> bool {
    path.to_string_lossy().to_ascii_lowercase().ends_with("index.json")
}

/// The shards of the index at `path`, their arrays, and the metadata that they hold. The `member` of
/// an array's storage is the number of its shard.
pub(super) fn open(
    path: &Path,
    input: &mut dyn Read,
    len: u64,
) -> Result<(Vec<Reader>, Vec<Entry>, Metadata)> {
    let (mut shards, mut entries, mut metadata) = (Vec::new(), Vec::new(), Metadata::new());
    for (file, names) in read_index(input, len)? {
        let is_inside = Path::new(&file)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_inside || is_index(Path::new(&file)) {
            return Err(malformed(format_args!("`{file}` is not a shard in the index's folder")));
        }
        let shard = Reader::open(path.with_file_name(&file))?;
        if let Some(extra) = shard.entries().iter().find(|entry| !names.contains(&entry.name)) {
            let cause = format!("the shard `{file}` holds it, and the index does not say so");
            return Err(ErrorKind::Malformed.because(cause).in_array(&extra.name));
        }
        let mut names = Vec::from_iter(names);
        names.sort();
        // This fails if the shard lacks one.
        let shard = shard.only(names)?;
        entries.extend(shard.entries().iter().cloned().map(|mut entry| {
            entry.storage.iter_mut().for_each(|storage| storage.member = shards.len());
            entry
        }));
        metadata.extend(shard.metadata().clone());
        shards.push(shard);
    }
    Ok((shards, entries, metadata))
}

/// The names of the arrays in each file.
fn read_index(input: &mut dyn Read, len: u64) -> Result<BTreeMap<String, HashSet<String>>> {
    if len > MOST_BYTES {
        return Err(ErrorKind::TooLarge
            .because(format_args!("the index takes {len} bytes, and the limit is {MOST_BYTES}")));
    }
    let text = std::io::read_to_string(input).map_err(malformed)?;
    let mut index: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(malformed)?;
    let map = index.get_mut("weight_map").ok_or_else(|| malformed("it has no `weight_map`"))?;
    let mut files = BTreeMap::<_, HashSet<_>>::new();
    for (name, file) in
        serde_json::from_value::<BTreeMap<String, String>>(map.take()).map_err(malformed)?
    {
        files.entry(file).or_default().insert(name);
    }
    match files.len() {
        ..=MOST_SHARDS => Ok(files),
        count => Err(ErrorKind::TooLarge.because(format_args!(
            "the index names {count} shards, and the limit is {MOST_SHARDS}"
        ))),
    }
}

fn malformed(cause: impl std::fmt::Display) -> super::Error {
    ErrorKind::Malformed
        .because(format_args!("the file is not an index of safetensors shards: {cause}"))
}
