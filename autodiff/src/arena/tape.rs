//! The tape of an arena: a table of counted entries that refer to slots and to each other by index.

use super::backend::{FAILED_LATER, Handle};
use super::slots::Slots;
use super::{Arena, DTypes, Gauge, References, Training, insert};
use crate::backend::{MAX_INPUTS, Saves};
use crate::tape::{Header, Levels, Records, Step, Storage};
use crate::{Array, Backend, ErrorKind, Resource};
use core::mem::replace;
use heapless::VecView;

/// In place of an index: nothing. It is past the end of any table, and is no flag of a failed array.
const NONE: u16 = u16::MAX - 8;

/// The tape of a [`Training`] arena.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ArenaTape;

impl Records for ArenaTape {}

pub(super) struct Entry<B: Backend> {
    step: Step<B>,
    id: u32,
    levels: [u32; 2],
    references: References,
    inputs: u8,
    /// The depth of the sweep that has left a gradient here, or 0.
    sweep: u8,
    parents: [u16; MAX_INPUTS],
    saved: [u16; MAX_INPUTS + 1],
    /// That gradient's slot and entry. While the entry is being freed, the second is the next to free.
    gradient: [u16; 2],
}

pub(super) struct Entries<'a, B: Backend> {
    table: &'a mut VecView<Entry<B>>,
    pub count: Gauge,
    /// The last id or level given out. It starts again whenever the tape is empty, so never wraps.
    clock: u32,
    sweeps: u8,
}

impl<'a, B: Backend> Entries<'a, B> {
    pub fn new(table: &'a mut VecView<Entry<B>>) -> Self {
        Self { table, count: Gauge::default(), clock: 0, sweeps: 0 }
    }

    fn tick(&mut self, may_restart: bool) -> u32 {
        self.clock =
            if may_restart && self.count.now == 0 { 1 } else { self.clock.saturating_add(1) };
        self.clock
    }

    fn retain(&mut self, entry: u16) {
        if let Some(entry) = self.table.get_mut(usize::from(entry)) {
            entry.references.add();
        }
    }

    /// Frees a whole chain in a loop, with the entries that wait linked through themselves.
    fn release(&mut self, entry: u16, slots: &mut Slots<'_>) {
        let (mut waiting, mut released) = (NONE, [NONE; MAX_INPUTS]);
        released[0] = entry;
        loop {
            for position in released {
                if let Some(entry) = self.table.get_mut(usize::from(position))
                    && entry.references.remove()
                {
                    entry.gradient[1] = replace(&mut waiting, position);
                }
            }
            let Some(entry) = self.table.get(usize::from(waiting)) else { return };
            entry.saved.iter().for_each(|&slot| slots.release(slot));
            (waiting, released) = (entry.gradient[1], entry.parents);
            self.count.now -= 1;
        }
    }
}

type Trainer<'a, D> = &'a Arena<'a, Training, D>;

/// A counted index of an entry.
pub struct Link<'a, D: DTypes> {
    arena: Trainer<'a, D>,
    entry: u16,
}

impl<'a, D: DTypes> Link<'a, D> {
    /// Counts one more reference to `entry`, if that is one.
    #[inline(never)]
    fn to(arena: Trainer<'a, D>, entry: u16) -> Option<Self> {
        arena.entries.borrow_mut().retain(entry);
        (entry != NONE).then(|| Self { arena, entry })
    }

    fn with<T>(&self, f: impl FnOnce(&mut Entry<Trainer<'a, D>>) -> T) -> T {
        f(&mut self.arena.entries.borrow_mut().table[usize::from(self.entry)])
    }
}

impl<D: DTypes> Clone for Link<'_, D> {
    #[inline(never)]
    fn clone(&self) -> Self {
        self.arena.entries.borrow_mut().retain(self.entry);
        Self { arena: self.arena, entry: self.entry }
    }
}

impl<D: DTypes> Drop for Link<'_, D> {
    #[inline(never)]
    fn drop(&mut self) {
        self.arena.entries.borrow_mut().release(self.entry, &mut self.arena.slots.borrow_mut());
    }
}

/// One sweep. Its gradients are in the entries, and each holds a reference to its entry.
pub struct Pending<'a, D: DTypes> {
    arena: Trainer<'a, D>,
    depth: u8,
}

impl<D: DTypes> Drop for Pending<'_, D> {
    fn drop(&mut self) {
        while let Some(link) = ArenaTape::newest_below(self, u64::MAX) {
            drop(ArenaTape::take(self, &link));
        }
        self.arena.entries.borrow_mut().sweeps = self.depth - 1;
    }
}

impl<'a, D: DTypes> Storage<Trainer<'a, D>> for ArenaTape {
    type Link = Link<'a, D>;
    type Pending = Pending<'a, D>;

    fn new_level(arena: &Trainer<'a, D>) -> u64 {
        arena.entries.borrow_mut().tick(true).into()
    }

    fn push(
        step: &Step<Trainer<'a, D>>,
        levels: Levels,
        inputs: &[&Array<Trainer<'a, D>>],
        output: &Handle<'a, Training, D>,
        saves: Saves,
    ) -> Result<Self::Link, ErrorKind> {
        let arena = output.arena;
        let (mut parents, mut saved) = ([NONE; MAX_INPUTS], [output.slot; MAX_INPUTS + 1]);
        for (position, (parent, saved)) in parents.iter_mut().zip(&mut saved).enumerate() {
            let input = inputs.get(position);
            if input.is_some_and(|input| !core::ptr::eq(input.value.arena, arena)) {
                return Err(ErrorKind::argument("the arrays belong to different arenas"));
            }
            *parent = input.and_then(|input| input.link.as_ref()).map_or(NONE, |link| link.entry);
            *saved =
                input.filter(|_| saves.contains(position)).map_or(NONE, |input| input.value.slot);
        }
        if !saves.contains(MAX_INPUTS) {
            saved[MAX_INPUTS] = NONE;
        }
        let mut entries = arena.entries.borrow_mut();
        let (id, available) = (entries.tick(levels.highest == 0), entries.table.capacity());
        if id == u32::MAX {
            return Err(ErrorKind::Derivative(
                "the tape has not been empty for 4 billion operations: drop the tracked arrays",
            ));
        }
        let (levels, inputs) = ([levels.lowest as u32, levels.highest as u32], inputs.len() as u8);
        let entry = Entry {
            step: *step,
            id,
            levels,
            references: References::ONE,
            inputs,
            sweep: 0,
            parents,
            saved,
            gradient: [NONE; 2],
        };
        let entry = insert(entries.table, |entry| entry.references.is_free(), entry);
        let entry = entry.ok_or(ErrorKind::Exhausted {
            resource: Resource::Tape,
            needed: available + 1,
            available,
        })?;
        entries.count.add(1);
        parents.iter().for_each(|&parent| entries.retain(parent));
        saved.iter().for_each(|&slot| arena.slots.borrow_mut().retain(slot));
        Ok(Link { arena, entry })
    }

    fn header(link: &Self::Link) -> Header {
        link.with(|entry| {
            let levels = Levels { lowest: entry.levels[0].into(), highest: entry.levels[1].into() };
            Header { id: entry.id.into(), levels, inputs: entry.inputs.into() }
        })
    }

    fn step(link: &Self::Link) -> Step<Trainer<'a, D>> {
        link.with(|entry| entry.step)
    }

    fn parent(link: &Self::Link, position: usize) -> Option<Self::Link> {
        Link::to(link.arena, link.with(|entry| entry.parents.get(position).copied())?)
    }

    fn saved(link: &Self::Link, position: usize) -> Option<Handle<'a, Training, D>> {
        let slot =
            link.with(|entry| entry.saved.get(position).copied()).filter(|&slot| slot != NONE)?;
        link.arena.slots.borrow_mut().retain(slot);
        Some(Handle { arena: link.arena, slot })
    }

    fn pending(&arena: &Trainer<'a, D>) -> Self::Pending {
        let mut entries = arena.entries.borrow_mut();
        entries.sweeps = entries.sweeps.saturating_add(1);
        Pending { arena, depth: entries.sweeps }
    }

    fn put(pending: &mut Self::Pending, link: Self::Link, mut gradient: Array<Trainer<'a, D>>) {
        let (arena, mut depth) = (link.arena, pending.depth);
        let holder = link.with(|entry| entry.sweep);
        if holder != 0 || !core::ptr::eq(gradient.value.arena, arena) {
            // An entry has room for one gradient. The sweep that had it will find an error there.
            let reason =
                "on an arena, a rule cannot call `backward` on arrays that its own pass is using";
            drop(Self::take(
                &mut core::mem::ManuallyDrop::new(Pending { arena, depth: holder }),
                &link,
            ));
            (gradient, depth) = (
                arena.device().fail(ErrorKind::Derivative(reason).into()),
                if holder == 0 { depth } else { holder },
            );
        }
        // The entry takes over the three references, and these handles are left with none.
        let slot = replace(&mut gradient.value.slot, FAILED_LATER);
        let made_by = gradient.link.as_mut().map_or(NONE, |link| replace(&mut link.entry, NONE));
        link.with(|entry| (entry.sweep, entry.gradient) = (depth, [slot, made_by]));
        core::mem::forget(link);
    }

    fn take(pending: &mut Self::Pending, link: &Self::Link) -> Option<Array<Trainer<'a, D>>> {
        let arena = link.arena;
        let [slot, made_by] = link.with(|entry| {
            (entry.sweep != 0 && entry.sweep == pending.depth).then(|| {
                entry.sweep = 0;
                entry.gradient
            })
        })?;
        drop(Link { arena, entry: link.entry });
        Some(Array {
            value: Handle { arena, slot },
            link: (made_by != NONE).then(|| Link { arena, entry: made_by }),
        })
    }

    fn newest_below(pending: &Self::Pending, id: u64) -> Option<Self::Link> {
        let entries = pending.arena.entries.borrow();
        let waiting = entries
            .table
            .iter()
            .zip(0..)
            .filter(|(entry, _)| entry.sweep == pending.depth && u64::from(entry.id) < id);
        let newest = waiting.max_by_key(|(entry, _)| entry.id).map(|(_, position)| position);
        drop(entries);
        Link::to(pending.arena, newest?)
    }
}
