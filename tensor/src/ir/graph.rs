//! A list of values, each after its inputs.

use super::{Liveness, Value};

/// The position of a value in its graph.
pub(crate) type Id = usize;

/// What some outputs need, in the order in which the program asked for it.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub values: Vec<Value>,
    pub outputs: Vec<Id>,
}

impl Graph {
    pub fn push(&mut self, value: Value) -> Id {
        self.values.push(value);
        self.values.len() - 1
    }

    /// For each value, how many times it is an input or an output.
    pub fn reader_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let inputs = self.values.iter().flat_map(|value| &value.inputs);
        inputs.chain(&self.outputs).for_each(|&id| counts[id] += 1);
        counts
    }

    /// Step `k` of the result is the one that computes value `k`.
    pub fn liveness(&self) -> Liveness {
        let steps =
            self.values.iter().enumerate().map(|(id, value)| (value.inputs.iter().copied(), [id]));
        Liveness::new(self.values.len(), steps, self.outputs.iter().copied())
    }

    /// Removes the values that no output needs.
    pub fn prune(&mut self) {
        let liveness = self.liveness();
        self.keep(&Vec::from_iter((0..self.values.len()).filter(|&id| liveness.is_needed(id))));
    }

    /// Keeps just the values in `order`, in that order, and renumbers them. They must read no others.
    pub fn keep(&mut self, order: &[Id]) {
        let mut new_ids = vec![None; self.values.len()];
        order.iter().enumerate().for_each(|(new, &old)| new_ids[old] = Some(new));
        let renumber = |id: &mut Id| *id = new_ids[*id].expect("what is read is kept");
        order.iter().for_each(|&id| self.values[id].inputs.iter_mut().for_each(renumber));
        self.outputs.iter_mut().for_each(renumber);
        // A long loop has a large graph, so the values move in place.
        for position in 0..new_ids.len() {
            while let Some(new) = new_ids[position].filter(|&new| new != position) {
                self.values.swap(position, new);
                new_ids.swap(position, new);
            }
        }
        self.values.truncate(order.len());
        self.values.shrink_to_fit();
    }
}
