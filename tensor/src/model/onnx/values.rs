//! What the importer knows of each value: its slot in each graph that reads it, and whether it can be trained.

use super::run::{ABSENT, Step};
use crate::model::interpreter::{Node, Slot};
use std::collections::HashMap;

/// The number of a value among those of all the graphs.
pub(super) type Id = usize;

struct Facts {
    /// The position in `Values::frames` of its graph, and its slot there.
    depth: usize,
    slot: Slot,
    /// The values whose elements it is computed from.
    sources: Vec<Id>,
    /// Whether it depends on the elements of an input.
    varies: bool,
    /// Whether an operator takes it as a setting, or computes one from it.
    is_fixed: bool,
}

/// A graph that is being imported.
pub(super) struct Frame {
    pub slots: usize,
    pub nodes: Vec<Node<Step>>,
    /// The values of outer graphs that it reads, each with its slot here.
    pub captures: Vec<(Id, Slot)>,
    captured: HashMap<Id, Slot>,
}

#[derive(Default)]
pub(super) struct Values {
    facts: Vec<Facts>,
    /// The main graph, and the subgraphs that lead to the current one.
    frames: Vec<Frame>,
}

impl Values {
    pub fn enter(&mut self) {
        let (nodes, captures, captured) = Default::default();
        self.frames.push(Frame { slots: ABSENT + 1, nodes, captures, captured });
    }

    pub fn leave(&mut self) -> Frame {
        self.frames.pop().expect("a graph was entered")
    }

    pub fn emit(&mut self, node: Node<Step>) {
        self.current().nodes.push(node);
    }

    fn current(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a graph was entered")
    }

    fn add(&mut self, depth: usize, sources: Vec<Id>, varies: bool) -> Id {
        let slot = self.frames[depth].slots;
        self.frames[depth].slots += 1;
        self.facts.push(Facts { depth, slot, sources, varies, is_fixed: false });
        self.facts.len() - 1
    }

    /// A value that is stored in the file. It belongs to the main graph, wherever it is declared.
    pub fn constant(&mut self) -> Id {
        self.add(0, Vec::new(), false)
    }

    /// An input of the current graph.
    pub fn input(&mut self) -> Id {
        self.add(self.frames.len() - 1, Vec::new(), true)
    }

    /// The results of one operator.
    pub fn results(&mut self, sources: Vec<Id>, count: usize) -> Vec<Id> {
        let (depth, varies) =
            (self.frames.len() - 1, sources.iter().any(|&id| self.facts[id].varies));
        let first = self.add(depth, sources, varies);
        // The others point to the first, so that the sources are stored once.
        let mut ids = vec![first];
        ids.extend((1..count).map(|_| self.add(depth, vec![first], varies)));
        ids.truncate(count);
        ids
    }

    /// Its slot in the current graph, which captures it if need be.
    pub fn slot(&mut self, id: Option<Id>) -> Slot {
        let Some(id) = id else { return ABSENT };
        if self.facts[id].depth == self.frames.len() - 1 {
            return self.facts[id].slot;
        }
        let frame = self.current();
        *frame.captured.entry(id).or_insert_with(|| {
            frame.captures.push((id, frame.slots));
            frame.slots += 1;
            frame.slots - 1
        })
    }

    /// Marks a setting, and all that it is computed from, unless it depends on the model's inputs.
    pub fn fix(&mut self, id: Id) {
        let mut waiting = vec![id];
        while let Some(id) = waiting.pop() {
            let facts = &mut self.facts[id];
            if !facts.varies && !std::mem::replace(&mut facts.is_fixed, true) {
                waiting.extend(&facts.sources);
            }
        }
    }

    pub fn is_fixed(&self, id: Id) -> bool {
        self.facts[id].is_fixed
    }

    /// Its slot in its own graph.
    pub fn home(&self, id: Id) -> Slot {
        self.facts[id].slot
    }
}
