//! Gives each value that is in memory a buffer, or a view of another value's.

use super::schedule::{Entry, Role};
use crate::DType;
use crate::ir::{Graph, Id, Kind};
use keepdim_autodiff::backend::Primitive;
use keepdim_shape::Layout;

/// The number of a buffer.
pub(crate) type Slot = usize;

/// An array within a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub slot: Slot,
    pub dtype: DType,
    pub layout: Layout,
}

pub(super) struct Slots {
    /// The value that fills each slot.
    pub owners: Vec<Id>,
    /// For each value that is ever in memory: where, and the first stage that can read it there.
    places: Vec<Option<(Operand, usize)>>,
}

impl Slots {
    pub fn new(graph: &Graph, entries: &[Entry]) -> Self {
        let mut slots = Self { owners: Vec::new(), places: Vec::with_capacity(entries.len()) };
        for (id, (value, entry)) in graph.values.iter().zip(entries).enumerate() {
            let view = value.op().filter(|_| entry.role != Role::Inline).and_then(|op| {
                let (input, stage) = slots.places[value.inputs[0]]?;
                Some((
                    Operand { layout: op.view(&input.layout, value.ty.shape())?, ..input },
                    stage,
                ))
            });
            let stage = if entry.role == Role::Input {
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
                    slots.owners.push(id);
                    Some((
                        Operand { slot: slots.owners.len() - 1, dtype: value.ty.dtype(), layout },
                        stage,
                    ))
                }
            };
            slots.places.push(place);
        }
        slots
    }

    /// Where `id` is, if it is in memory when `stage` starts.
    pub fn find(&self, id: Id, stage: usize) -> Option<&Operand> {
        self.places[id].as_ref().filter(|(_, from)| *from <= stage).map(|(operand, _)| operand)
    }

    /// Where `id` is. The schedule must have stored it.
    pub fn operand(&self, id: Id) -> Operand {
        *self.find(id, usize::MAX).expect("the schedule stores what must be in memory")
    }
}
