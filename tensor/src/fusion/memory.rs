//! Where a plan keeps the values that are in memory.

use super::schedule::{Entry, Role};
use crate::DType;
use crate::dense::Dense;
use crate::graph::{Graph, Id, Kind};
use keepdim_autodiff::backend::{Primitive, Source};
use keepdim_shape::Layout;
use std::sync::Arc;

/// The number of a buffer.
pub(super) type Slot = usize;

/// The buffers of one run of a plan. Each is there from the step that fills it to the last that reads it.
pub(super) struct Buffers(pub Vec<Option<Arc<Dense>>>);

impl Buffers {
    pub fn bytes(&self, slot: Slot) -> &[u8] {
        self.0[slot].as_ref().map_or(&[], |dense| dense.bytes())
    }
}

/// An array within a buffer.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub slot: Slot,
    pub dtype: DType,
    pub layout: Layout,
}

impl Operand {
    pub fn array(&self, buffers: &Buffers) -> Option<Arc<Dense>> {
        Some(buffers.0[self.slot].as_ref()?.view(self.layout))
    }

    pub fn source<'a>(&'a self, buffers: &'a Buffers) -> Source<'a> {
        Source::new(self.dtype, &self.layout, buffers.bytes(self.slot))
    }
}

pub(super) struct Memory<'a> {
    graph: &'a Graph,
    /// The value that fills each slot.
    pub owners: Vec<Id>,
    /// For each value that is ever in memory, where, and from which stage on.
    places: Vec<Option<(Operand, usize)>>,
}

impl<'a> Memory<'a> {
    pub fn new(graph: &'a Graph, entries: &[Entry]) -> Self {
        let mut memory =
            Self { graph, owners: Vec::new(), places: Vec::with_capacity(entries.len()) };
        for (id, (value, entry)) in graph.values.iter().zip(entries).enumerate() {
            let view = value.op().filter(|_| entry.role != Role::Inline).and_then(|op| {
                let (input, stage) = memory.places[value.inputs[0]]?;
                Some((
                    Operand { layout: op.view(&input.layout, value.ty.shape())?, ..input },
                    stage,
                ))
            });
            let stage = if entry.role == Role::Given {
                Some(0)
            } else {
                entry.stored.map(|stage| stage + 1)
            };
            let place = match (view, stage) {
                (Some((_, from)), Some(stage)) if from <= stage => view,
                (_, None) => view,
                (_, Some(stage)) => {
                    let layout = match &value.kind {
                        Kind::Constant(dense) => *dense.layout(),
                        _ => Layout::contiguous(*value.ty.shape()),
                    };
                    memory.owners.push(id);
                    Some((
                        Operand { slot: memory.owners.len() - 1, dtype: value.ty.dtype(), layout },
                        stage,
                    ))
                }
            };
            memory.places.push(place);
        }
        memory
    }

    /// Where `id` is, if it is in memory when `stage` starts.
    pub fn find(&self, id: Id, stage: usize) -> Option<&Operand> {
        self.places[id].as_ref().filter(|(_, from)| *from <= stage).map(|(operand, _)| operand)
    }

    /// Where `id` is. The schedule stores every value that this is asked of.
    pub fn operand(&self, id: Id) -> Operand {
        *self.find(id, usize::MAX).expect("the schedule stores what must be in memory")
    }

    /// The buffer's only element, if it is a constant float.
    pub fn constant(&self, slot: Slot) -> Option<f64> {
        let Kind::Constant(dense) = &self.graph.values[self.owners[slot]].kind else { return None };
        dense.only_float()
    }
}
