//! The FlexBuffers encoding, as far as custom operators use it for their options: one map of numbers.

use super::Result;
use crate::model::error::malformed;

const MAP: u8 = 9;
const INTEGER: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const BOOL: u8 = 26;

/// The most entries that are searched, so that a damaged map costs little.
const MOST_KEYS: usize = 64;

/// The number under `key` in the map that `bytes` holds.
pub(super) fn number(bytes: &[u8], key: &str) -> Result<f64> {
    find(bytes, key).map_or_else(|| malformed(format!("its options have no number `{key}`")), Ok)
}

/// As [`number`], for an option that may be left out.
pub(super) fn find(bytes: &[u8], key: &str) -> Option<f64> {
    let read = |at: usize, width: usize| {
        let digits = bytes.get(at..)?.get(..width).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
        Some(digits.iter().rev().fold(0, |high, &low| high << 8 | u64::from(low)))
    };
    // An offset counts backwards from where it is stored.
    let follow = |at: usize, width: usize| at.checked_sub(read(at, width)?.try_into().ok()?);
    // A type's byte also has the width of what it points to, in its two low bits.
    let &[root_type, root_width] = bytes.last_chunk().filter(|[ty, _]| ty >> 2 == MAP)?;
    let (width, root_width) = (1 << (root_type & 3), usize::from(root_width));
    let values = follow(bytes.len().checked_sub(2 + root_width)?, root_width)?;
    // Before the values are the place of the keys, the width of each key, and their number.
    let header = values.checked_sub(3 * width)?;
    let (keys, key_width) = (follow(header, width)?, read(header + width, width)?.min(16) as usize);
    let count =
        read(header + 2 * width, width)?.try_into().ok().filter(|&count| count <= MOST_KEYS)?;
    let is_wanted = |&k: &usize| {
        let text = follow(keys + k * key_width, key_width).and_then(|at| bytes.get(at..));
        text.and_then(|text| text.strip_prefix(key.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    };
    let position = (0..count).find(is_wanted)?;
    let (bits, spare) = (read(values + position * width, width)?, 64 - 8 * width);
    match (bytes.get(values + count * width + position)? >> 2, width) {
        (INTEGER, _) => Some(((bits as i64) << spare >> spare) as f64),
        (UNSIGNED | BOOL, _) => Some(bits as f64),
        (FLOAT, 4) => Some(f32::from_bits(bits as u32).into()),
        (FLOAT, 8) => Some(f64::from_bits(bits)),
        _ => None,
    }
}
