//! The table of live arrays, and the allocator of their bytes.

use super::{Gauge, References, insert};
use crate::backend::Source;
use crate::{DType, ErrorKind, Resource, Type};
use core::ops::Range;
use heapless::VecView;
use keepdim_shape::Layout;

/// Every block starts on a multiple of this, which suits any dtype.
pub(super) const ALIGN: usize = 8;

pub(super) struct Slot<'a> {
    references: References,
    pub dtype: DType,
    pub layout: Layout,
    place: Place<'a>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    /// A block of the arena's bytes.
    Own {
        start: usize,
        len: usize,
    },
    /// The block of another slot, of which this holds a reference.
    Of(u16),
    Borrowed(&'a [u8]),
}

pub(super) struct Slots<'a> {
    table: &'a mut VecView<Slot<'a>>,
    pub count: Gauge,
    pub bytes: Gauge,
    /// The end of the highest block.
    top: usize,
    /// The length of the caller's buffer, and how much of that aligning it cost.
    lent: usize,
    skipped: usize,
}

/// The arena's bytes around one block, which is being written.
pub(super) struct Around<'b> {
    before: &'b [u8],
    after: &'b [u8],
    after_start: usize,
}

impl<'b> Around<'b> {
    pub fn nothing(bytes: &'b [u8]) -> Self {
        Self { before: bytes, after: &[], after_start: bytes.len() }
    }

    pub fn split(bytes: &'b mut [u8], block: Range<usize>) -> (Self, &'b mut [u8]) {
        let (rest, after) = bytes.split_at_mut(block.end);
        let (before, middle) = rest.split_at_mut(block.start);
        (Self { before, after, after_start: block.end }, middle)
    }

    fn get(&self, start: usize, len: usize) -> &'b [u8] {
        let (side, start) = start
            .checked_sub(self.after_start)
            .map_or((self.before, start), |start| (self.after, start));
        side.get(start..start + len).unwrap_or_default()
    }
}

impl<'a> Slots<'a> {
    pub fn new(table: &'a mut VecView<Slot<'a>>, lent: usize, skipped: usize) -> Self {
        Self { table, count: Gauge::default(), bytes: Gauge::default(), top: 0, lent, skipped }
    }

    pub fn reset_peak(&mut self) {
        self.count.reset_peak();
        self.bytes.reset_peak();
    }

    pub fn get(&self, slot: u16) -> Option<&Slot<'a>> {
        self.table.get(usize::from(slot))
    }

    fn insert(
        &mut self,
        dtype: DType,
        layout: &Layout,
        place: Place<'a>,
    ) -> Result<u16, ErrorKind> {
        let (slot, available) = (
            Slot { references: References::ONE, dtype, layout: *layout, place },
            self.table.capacity(),
        );
        let position = insert(self.table, |slot| slot.references.is_free(), slot);
        let position = position.ok_or(ErrorKind::Exhausted {
            resource: Resource::Slots,
            needed: available + 1,
            available,
        })?;
        self.count.add(1);
        Ok(position)
    }

    pub fn insert_borrowed(&mut self, ty: &Type, bytes: &'a [u8]) -> Result<u16, ErrorKind> {
        self.insert(ty.dtype, &Layout::contiguous(ty.shape), Place::Borrowed(bytes))
    }

    pub fn insert_view(&mut self, of: u16, layout: &Layout) -> Result<u16, ErrorKind> {
        let Slot { dtype, place, .. } = self.table[usize::from(of)];
        let place = if let Place::Own { .. } = place { Place::Of(of) } else { place };
        let view = self.insert(dtype, layout, place)?;
        if let Place::Of(owner) = place {
            self.retain(owner);
        }
        Ok(view)
    }

    /// A slot with a block of its own, and where that is. Other blocks may move within `bytes`.
    pub fn allocate(
        &mut self,
        ty: &Type,
        bytes: &mut [u8],
    ) -> Result<(u16, Range<usize>), ErrorKind> {
        let (len, room) =
            (ty.bytes(), ty.bytes().checked_next_multiple_of(ALIGN).unwrap_or(usize::MAX));
        let needed = self.bytes.now.saturating_add(room);
        if needed > bytes.len() {
            let needed = needed.saturating_add(self.skipped);
            return Err(ErrorKind::Exhausted {
                resource: Resource::Bytes,
                needed,
                available: self.lent,
            });
        } else if room > bytes.len() - self.top {
            self.compact(bytes);
        }
        // An empty block sits at 0, where compaction cannot leave it outside the bytes in use.
        let start = if len == 0 { 0 } else { self.top };
        let slot =
            self.insert(ty.dtype, &Layout::contiguous(ty.shape), Place::Own { start, len })?;
        self.top += room;
        self.bytes.add(room);
        Ok((slot, start..start + len))
    }

    /// Slides every block down, lowest first.
    fn compact(&mut self, bytes: &mut [u8]) {
        self.top = 0;
        loop {
            let blocks = self.table.iter_mut().filter_map(|slot| match &mut slot.place {
                Place::Own { start, len } if *len > 0 && *start >= self.top => Some((start, *len)),
                _ => None,
            });
            let Some((start, len)) = blocks.min_by_key(|(start, _)| **start) else { return };
            // `copy_within` would link a `memmove` of 1.5 KB.
            let words = bytes.as_chunks_mut::<ALIGN>().0;
            (0..len.div_ceil(ALIGN))
                .for_each(|k| words[self.top / ALIGN + k] = words[*start / ALIGN + k]);
            *start = self.top;
            self.top += len.next_multiple_of(ALIGN);
        }
    }

    /// Does nothing for the flag of a failed array, as does [`release`](Self::release).
    pub fn retain(&mut self, slot: u16) {
        if let Some(slot) = self.table.get_mut(usize::from(slot)) {
            slot.references.add();
        }
    }

    pub fn release(&mut self, mut position: u16) {
        while let Some(slot) = self.table.get_mut(usize::from(position))
            && slot.references.remove()
        {
            self.count.now -= 1;
            match core::mem::replace(&mut slot.place, Place::Borrowed(&[])) {
                Place::Of(owner) => position = owner,
                Place::Borrowed(_) => return,
                Place::Own { start, len } => {
                    let room = len.next_multiple_of(ALIGN);
                    self.bytes.now -= room;
                    self.top -= if start + room == self.top { room } else { 0 };
                    return;
                }
            }
        }
    }

    /// The slot that holds the memory of `slot`.
    fn holder<'s>(&'s self, slot: &'s Slot<'a>) -> &'s Slot<'a> {
        if let Place::Of(owner) = slot.place { &self.table[usize::from(owner)] } else { slot }
    }

    pub fn source<'s>(&'s self, slot: u16, bytes: &Around<'s>) -> Source<'s> {
        let slot = &self.table[usize::from(slot)];
        let bytes = match self.holder(slot).place {
            Place::Own { start, len } => bytes.get(start, len),
            Place::Borrowed(bytes) => bytes,
            Place::Of(_) => &[],
        };
        Source::new(slot.dtype, &slot.layout, bytes)
    }

    /// The block of `slot`, if nothing else can see it, and it is exactly this array in row-major order.
    pub fn exclusive(&self, slot: u16) -> Option<Range<usize>> {
        let slot = self.get(slot)?;
        let holder = self.holder(slot);
        let Place::Own { start, len } = holder.place else { return None };
        let is_whole =
            slot.layout.is_contiguous() && slot.layout.shape().count() * slot.dtype.size() == len;
        (is_whole && slot.references == References::ONE && holder.references == References::ONE)
            .then_some(start..start + len)
    }
}
