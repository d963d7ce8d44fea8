//! Sorts positions as plain integers, with no comparison of the elements themselves.
//!
//! Each element has a *key*, an integer that is in the same order. An *entry* has a position in its low bits,
//! and above them as much of the key as fits. Equal keys then stay in the order of their positions.

use crate::Number;
use crate::view::Line;
use bytemuck::{cast, cast_slice_mut};

/// The bits of a key that one pass of the radix sort takes.
const DIGIT: u32 = 11;

/// Fewer entries than this do not repay the radix sort's tables.
const FEWEST_BY_RADIX: usize = 1 << (DIGIT - 1);

/// The elements whose positions are sorted.
pub(super) struct Row<'a, T> {
    pub data: &'a [T],
    pub start: usize,
    pub line: Line,
    pub is_descending: bool,
}

impl<T: Number> Row<'_, T> {
    /// Fills `best` with the first positions in order. Unless that is all of them, `scratch` is as long as
    /// the row at least.
    #[inline(never)]
    pub fn sort_all(&self, best: &mut [i64], scratch: &mut [i64]) {
        let is_all = best.len() == self.line.len;
        let (all, spare) =
            if is_all { (&mut *best, &mut *scratch) } else { scratch.split_at_mut(self.line.len) };
        all.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
        self.sort(all, spare);
        if !is_all {
            best.copy_from_slice(&scratch[..best.len()]);
        }
    }

    /// Puts `positions` in the order of their elements. With any `spare` room, they must come in rising order.
    #[inline(never)]
    pub fn sort(&self, positions: &mut [i64], spare: &mut [i64]) {
        let mask = (self.line.len as u64).next_power_of_two() - 1;
        let flip = if self.is_descending { u64::MAX } else { 0 };
        let attach = &|entries: &mut [u64], skipped: u32| {
            for entry in entries {
                let x = self.data[self.line.at(self.start, (*entry & mask) as usize)];
                *entry = (key(x) ^ flip) << skipped & !mask | *entry & mask;
            }
        };
        let (entries, keys) =
            (cast_slice_mut(positions), Keys { bits: 8 * size_of::<T>() as u32, mask, attach });
        keys.sort(entries, cast_slice_mut(spare), 0);
        entries.iter_mut().for_each(|entry| *entry &= mask);
    }
}

/// The key of `x`, in the top bits. Both zeros have one key, and NaN has the greatest.
#[inline(always)]
fn key<T: Number>(x: T) -> u64 {
    const TOP: u64 = 1 << 63;
    let x = x.plus(T::NOUGHT);
    let bits = match size_of::<T>() {
        1 => u64::from(cast::<T, u8>(x)) << 56,
        2 => u64::from(cast::<T, u16>(x)) << 48,
        4 => u64::from(cast::<T, u32>(x)) << 32,
        _ => cast(x),
    };
    match T::IS_FLOAT {
        true if x.is_unordered() => u64::MAX,
        // All the bits of a negative float are flipped, and only the sign of the others.
        true => bits ^ ((bits as i64 >> 63) as u64 | TOP),
        false if T::LOWEST < T::NOUGHT => bits ^ TOP,
        false => bits,
    }
}

/// What the sort needs of a row, whatever its type.
struct Keys<'a> {
    /// The bits in a key.
    bits: u32,
    /// The bits of an entry that hold its position.
    mask: u64,
    /// Puts the keys into entries, less so many of their top bits.
    attach: &'a dyn Fn(&mut [u64], u32),
}

impl Keys<'_> {
    /// Sorts `entries` whose keys agree in their top `skipped` bits.
    fn sort(&self, entries: &mut [u64], spare: &mut [u64], skipped: u32) {
        (self.attach)(entries, skipped);
        let is_by_radix =
            self.bits <= 32 && self.mask <= u32::MAX.into() && entries.len() >= FEWEST_BY_RADIX;
        match spare.get_mut(..entries.len()) {
            Some(spare) if is_by_radix => radix_sort(entries, spare, self.bits),
            _ => entries.sort_unstable(),
        }
        let sorted = skipped + self.mask.leading_zeros();
        if sorted < self.bits {
            let ties = entries.chunk_by_mut(|a, b| a | self.mask == b | self.mask);
            ties.filter(|tie| tie.len() > 1).for_each(|tie| self.sort(tie, &mut [], sorted));
        }
    }
}

/// A stable sort by the top `bits` of each entry, from the lowest digit up.
fn radix_sort(entries: &mut [u64], spare: &mut [u64], bits: u32) {
    let (mut from, mut to, mut is_in_spare) = (entries, spare, false);
    for shift in (64 - bits..64).step_by(DIGIT as usize) {
        let digit = |entry: u64| (entry >> shift) as usize % (1 << DIGIT);
        let mut places = [0_usize; 1 << DIGIT];
        from.iter().for_each(|&entry| places[digit(entry)] += 1);
        if places[digit(from[0])] == from.len() {
            continue;
        }
        places.iter_mut().fold(0, |sum, place| sum + core::mem::replace(place, sum));
        for &entry in &*from {
            let place = &mut places[digit(entry)];
            to[*place] = entry;
            *place += 1;
        }
        (from, to, is_in_spare) = (to, from, !is_in_spare);
    }
    if is_in_spare {
        to.copy_from_slice(from);
    }
}
