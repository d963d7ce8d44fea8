//! Fusion: cuts a graph into loops and kernel calls, in a form that any target can compile.
//!
//! 1. `schedule` decides which values are *stored* in memory, and in which stage. The rest are computed
//!    inside the loops that read them.
//! 2. `slots` gives each stored value a buffer.
//! 3. The stored values of one stage that need a loop of the same sizes share one. They are its `root`s.
//! 4. `lower` turns the values behind the roots into the terms and sinks of a [`Loop`], whose `form` is
//!    all that a target sees.

mod affine;
mod form;
mod lower;
mod root;
mod schedule;
mod slots;

use crate::ir::{Graph, Id};
pub(crate) use affine::Affine;
pub(crate) use form::{Action, Form, Function, IndexCheck, Line, Loop, Picks, Sink, Term, TermId};
use root::Root;
use schedule::{Entry, Role};
use slots::Slots;
pub(crate) use slots::{Operand, Slot};
use std::collections::HashMap;

/// A graph with its schedule.
pub(crate) struct Fusion<'a> {
    graph: &'a Graph,
    entries: Vec<Entry>,
    slots: Slots,
}

/// A piece of work that writes one or more slots.
pub(crate) enum Task {
    /// One value, computed by the target's own kernel from inputs that are all in memory.
    Call(Id, Vec<Operand>),
    Loop(Box<Loop>),
}

impl<'a> Fusion<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let entries = schedule::schedule(graph);
        Self { graph, slots: Slots::new(graph, &entries), entries }
    }

    /// The value that fills each slot.
    pub fn owners(&self) -> &[Id] {
        &self.slots.owners
    }

    /// Where `id` is in memory. It must be an output, the result of a task, or an input of a call.
    pub fn operand(&self, id: Id) -> Operand {
        self.slots.operand(id)
    }

    /// Gives `visit` each task, in an order in which they can run.
    pub fn for_each_task<E>(&self, mut visit: impl FnMut(Task) -> Result<(), E>) -> Result<(), E> {
        let stages = distinct(self.entries.iter().filter_map(|entry| entry.stored).collect());
        let mut members = vec![Vec::new(); stages.len()];
        for &id in self.owners() {
            if let Some(stage) = self.entries[id].stored {
                members[stages.partition_point(|&earlier| earlier < stage)].push(id);
            }
        }
        for (stage, ids) in stages.into_iter().zip(members) {
            let (mut groups, mut spaces, mut calls) =
                (Vec::<Vec<Root>>::new(), HashMap::new(), Vec::new());
            for id in ids {
                let role = self.entries[id].role;
                if let Some(call) = self.call(id, stage).filter(|_| role == Role::Kernel) {
                    calls.push(call);
                    continue;
                }
                let root = Root::new(self, id, role, stage);
                let group = *spaces.entry(root.space()).or_insert(groups.len());
                groups.resize_with(groups.len().max(group + 1), Vec::new);
                groups[group].push(root);
            }
            for roots in groups {
                // A loop with nothing to fuse is a plain call.
                let call = self.call(roots[0].id, stage).filter(|_| roots.len() == 1);
                visit(
                    call.unwrap_or_else(|| Task::Loop(Box::new(root::fuse(self, stage, &roots)))),
                )?;
            }
            calls.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// The call `id` as a loop, if it is elementwise or is a plain reduction. A target may prefer that
    /// form, to interleave it with its neighbours.
    pub fn call_as_loop(&self, id: Id) -> Option<Loop> {
        let (value, stage) = (&self.graph.values[id], self.entries[id].stored?);
        let reduces = value.op()?.combiner().is_some()
            && value.count() < self.graph.values[value.inputs[0]].count();
        let role = match self.entries[id].role {
            _ if value.count() == 0 => return None,
            Role::Inline => Role::Inline,
            _ if reduces => Role::Reduction,
            _ => return None,
        };
        Some(root::fuse(self, stage, &[Root::new(self, id, role, stage)]))
    }

    /// `id` as a call, if its inputs are in memory by `stage`, and a kernel would round as a loop does.
    fn call(&self, id: Id, stage: usize) -> Option<Task> {
        let value = &self.graph.values[id];
        if self.entries[id].role == Role::Inline && !value.op()?.is_elementwise() {
            return None;
        }
        let inputs = value.inputs.iter().map(|&input| self.slots.find(input, stage).copied());
        Some(Task::Call(id, inputs.collect::<Option<Box<[_]>>>()?.into_vec()))
    }
}

/// Each of `numbers` once, in rising order. A `BTreeSet` would add seconds to this crate's build.
#[inline(never)]
pub(crate) fn distinct(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}
