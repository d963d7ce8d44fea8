//! The tape of an arena: a table of counted entries that refer to slots and to each other by index.

use super::backend::{Handle, MIXED};
use super::table::{Row, Table, Tag};
use super::{Arena, DTypes, Training};
use crate::backend::{MAX_INPUTS, Saves};
use crate::tape::{Backward, Header, Levels, Records, Storage, Time};
use crate::{Array, Backend, ErrorKind, Resource};
use core::cell::Cell;
use core::mem::ManuallyDrop;
use heapless::VecView;

/// In place of an index: nothing. It is past the end of any table, and is no flag of a failed array.
const NONE: u16 = u16::MAX - 8;

/// The tape of a [`Training`] arena.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ArenaTape;

impl Records for ArenaTape {}

pub(super) struct Entry<B: Backend> {
    tag: Tag<B>,
    step: Cell<Backward<B>>,
    id: Cell<u32>,
    levels: Cell<[u32; 2]>,
    inputs: Cell<u8>,
    /// The depth of the sweep that has left a gradient here, or 0.
    sweep: Cell<u8>,
    parents: [Cell<u16>; MAX_INPUTS],
    saved: [Cell<u16>; MAX_INPUTS + 1],
    /// That gradient's slot and entry. While the entry is being freed, the second is the next to free.
    gradient: [Cell<u16>; 2],
}

impl<B: Backend> Row for Entry<B> {
    type Arena = B;
    const RESOURCE: Resource = Resource::Tape;

    fn free() -> Self {
        Self {
            tag: Tag::free(),
            step: Cell::new(Backward::Variable),
            id: Cell::new(0),
            levels: Cell::new([0; 2]),
            inputs: Cell::new(0),
            sweep: Cell::new(0),
            parents: [const { Cell::new(0) }; _],
            saved: [const { Cell::new(0) }; _],
            gradient: [const { Cell::new(0) }; _],
        }
    }

    fn tag(&self) -> &Tag<B> {
        &self.tag
    }
}

pub(super) struct Entries<'a, B: Backend> {
    pub table: Table<'a, Entry<B>>,
    /// The last id or level given out. It starts again whenever the tape is empty, so never wraps.
    clock: Cell<u32>,
    sweeps: Cell<u8>,
    /// How many variables are open, and the lowest level that was open since that was last 0.
    open: Cell<u32>,
    lowest_open: Cell<u32>,
}

impl<'a, B: Backend> Entries<'a, B> {
    pub fn new(room: &'a mut VecView<Entry<B>>) -> Self {
        let (clock, sweeps, open) = Default::default();
        Self { table: Table::new(room), clock, sweeps, open, lowest_open: Cell::new(u32::MAX) }
    }

    #[inline(never)]
    fn tick(&self, may_restart: bool) -> u32 {
        let restarts = may_restart && self.table.count.now.get() == 0;
        self.clock.update(|clock| if restarts { 1 } else { clock.saturating_add(1) });
        self.clock.get()
    }
}

type Trainer<'a, D> = &'a Arena<'a, Training, D>;

/// A counted reference to an entry.
pub struct Link<'a, D: DTypes>(&'a Entry<Trainer<'a, D>>);

impl<'a, D: DTypes> Link<'a, D> {
    /// Counts one more reference to `entry`.
    fn to(entry: &'a Entry<Trainer<'a, D>>) -> Self {
        entry.tag.retain();
        Self(entry)
    }

    fn arena(&self) -> Trainer<'a, D> {
        self.0.tag.arena()
    }

    /// Takes the gradient that a sweep has left here, and the reference that came with it.
    fn take_gradient(&self) -> Array<Trainer<'a, D>> {
        let (arena, [slot, made_by]) = (self.arena(), &self.0.gradient);
        self.0.sweep.set(0);
        self.0.tag.release();
        let link = arena.entries.table.get(made_by.get()).map(Self);
        Array { value: arena.handle(slot.get()), link }
    }
}

impl<D: DTypes> Clone for Link<'_, D> {
    fn clone(&self) -> Self {
        Self::to(self.0)
    }
}

/// Frees a whole chain in a loop, with the entries that wait linked through themselves.
impl<D: DTypes> Drop for Link<'_, D> {
    #[inline(never)]
    fn drop(&mut self) {
        if !self.0.tag.release() {
            return;
        }
        self.0.gradient[1].set(NONE);
        let Arena { slots, entries: Entries { table, .. }, .. } = self.arena();
        let mut waiting = Some(self.0);
        while let Some(entry) = waiting {
            let mut next = entry.gradient[1].get();
            for position in &entry.parents {
                if let Some(parent) = table.get(position.get())
                    && parent.tag.release()
                {
                    parent.gradient[1].set(core::mem::replace(&mut next, position.get()));
                }
            }
            entry.saved.iter().for_each(|slot| slots.release(slot.get()));
            table.count.remove(1);
            waiting = table.get(next);
        }
    }
}

/// One sweep. Its gradients are in the entries, and each holds a reference to its entry.
pub struct Pending<'a, D: DTypes> {
    arena: Trainer<'a, D>,
    depth: u8,
}

impl<D: DTypes> Drop for Pending<'_, D> {
    fn drop(&mut self) {
        while let Some(link) = ArenaTape::newest_below(self, Time::MAX) {
            drop(link.take_gradient());
        }
        self.arena.entries.sweeps.set(self.depth - 1);
    }
}

#[allow(clippy::useless_conversion, clippy::unnecessary_cast, reason = "`Time` may be wider")]
impl<'a, D: DTypes> Storage<Trainer<'a, D>> for ArenaTape {
    type Link = Link<'a, D>;
    type Pending = Pending<'a, D>;

    fn new_level(arena: &Trainer<'a, D>) -> Time {
        arena.entries.tick(true).into()
    }

    fn set_open(variable: &Self::Link, is_open: bool) {
        let Entries { open, lowest_open, .. } = &variable.arena().entries;
        open.update(|open| open.wrapping_add_signed(if is_open { 1 } else { -1 }));
        let [_, level] = variable.0.levels.get();
        lowest_open.update(|lowest| if open.get() == 0 { u32::MAX } else { lowest.min(level) });
    }

    /// An arena has one thread, so its derivatives nest. An inner level counts as open until the
    /// outermost one closes.
    fn is_open(link: &Self::Link) -> bool {
        let [lowest, highest] = link.0.levels.get();
        lowest == 0 || highest >= link.arena().entries.lowest_open.get()
    }

    fn push(
        step: &Backward<Trainer<'a, D>>,
        levels: Levels,
        inputs: &[&Array<Trainer<'a, D>>],
        output: &Handle<'a, Training, D>,
        saves: Saves,
    ) -> Result<Self::Link, ErrorKind> {
        let arena = output.arena();
        if !inputs.iter().all(|input| input.value.is_in(arena)) {
            return Err(ErrorKind::argument(MIXED));
        }
        let id = arena.entries.tick(levels.highest == 0);
        if id == u32::MAX {
            return Err(ErrorKind::derivative(
                "the tape has run for 2^32 operations: drop the tracked arrays",
            ));
        }
        let table = &arena.entries.table;
        let Some(entry) = table.claim(arena) else { return Err(table.exhausted()) };
        entry.step.set(*step);
        entry.id.set(id);
        entry.levels.set([levels.lowest as u32, levels.highest as u32]);
        entry.inputs.set(inputs.len() as u8);
        for (position, saved) in entry.saved.iter().enumerate() {
            let (input, mut value) = (inputs.get(position), Some(output));
            if let Some(parent) = entry.parents.get(position) {
                let link = input.and_then(|input| input.open_link());
                parent.set(link.map_or(NONE, |link| link.0.tag.retain()));
                value = input.map(|input| &input.value);
            }
            saved.set(value.filter(|_| saves.contains(position)).map_or(NONE, |x| x.0.retain()));
        }
        Ok(Link(entry))
    }

    #[inline(always)]
    fn header(Link(entry): &Self::Link) -> Header {
        let [lowest, highest] = entry.levels.get();
        let levels = Levels { lowest: lowest.into(), highest: highest.into() };
        Header { id: entry.id.get().into(), levels, inputs: entry.inputs.get().into() }
    }

    fn step(link: &Self::Link) -> Backward<Trainer<'a, D>> {
        link.0.step.get()
    }

    fn parent(link: &Self::Link, position: usize) -> Option<Self::Link> {
        link.arena().entries.table.get(link.0.parents.get(position)?.get()).map(Link::to)
    }

    fn saved(link: &Self::Link, position: usize) -> Option<Handle<'a, Training, D>> {
        let slot = Some(link.0.saved.get(position)?.get()).filter(|&slot| slot != NONE)?;
        Some(Handle::clone(&ManuallyDrop::new(link.arena().handle(slot))))
    }

    fn pending(&arena: &Trainer<'a, D>) -> Self::Pending {
        arena.entries.sweeps.update(|sweeps| sweeps.saturating_add(1));
        Pending { arena, depth: arena.entries.sweeps.get() }
    }

    fn put(pending: &mut Self::Pending, link: Self::Link, mut gradient: Array<Trainer<'a, D>>) {
        let (arena, holder) = (link.arena(), link.0.sweep.get());
        if holder != 0 {
            drop(link.take_gradient());
        }
        if holder != 0 || !gradient.value.is_in(arena) {
            // An entry has room for one gradient. The sweep that had it will find an error there.
            let reason = "on an arena, a rule cannot call `backward` on its own pass's arrays";
            gradient = arena.device().fail(ErrorKind::derivative(reason).into());
        }
        // The entry takes over the three references.
        let (link, gradient) = (ManuallyDrop::new(link), ManuallyDrop::new(gradient));
        link.0.sweep.set(if holder == 0 { pending.depth } else { holder });
        link.0.gradient[0].set(gradient.value.0.position());
        link.0.gradient[1].set(gradient.link.as_ref().map_or(NONE, |link| link.0.tag.position()));
    }

    fn take(pending: &mut Self::Pending, link: &Self::Link) -> Option<Array<Trainer<'a, D>>> {
        (link.0.sweep.get() == pending.depth).then(|| link.take_gradient())
    }

    fn newest_below(pending: &Self::Pending, id: Time) -> Option<Self::Link> {
        let (mut newest, mut after) = (None, 0);
        for entry in pending.arena.entries.table.touched() {
            let own = Time::from(entry.id.get());
            if entry.sweep.get() == pending.depth && after < own && own < id {
                (newest, after) = (Some(entry), own);
            }
        }
        newest.map(Link::to)
    }
}
