//! Turns the addition of an `Unslice` or a `ScatterAdd` into an update of the other operand.
//!
//! The gradient of an array that is read a row at a time is a long sum of those. As updates, they
//! share one buffer, and each touches only its own row.

use super::{Graph, Id, Kind};
use keepdim_autodiff::backend::Op;

/// A sum of up to so many sparse scatters stays a formula. The gradient of a `topk` over all pairs
/// is such a sum, and must not be stored.
const MOST_INLINE: usize = 4;

impl Graph {
    pub fn accumulate_in_place(&mut self) {
        let mut is_changed = false;
        for (id, is_long) in self.long_sums().into_iter().enumerate() {
            let value = &self.values[id];
            let (Some(Op::Add { .. }), &[a, b]) = (value.op(), &value.inputs[..]) else { continue };
            let is_update = |&(_, part): &(Id, Id)| match self.values[part].op() {
                Some(Op::Unslice { .. }) => true,
                Some(Op::ScatterAdd { .. }) => is_long || !value.is_expanded(),
                _ => false,
            };
            let Some((total, part)) = [(a, b), (b, a)].into_iter().find(is_update) else {
                continue;
            };
            let part = &self.values[part];
            let Some(&op) = part.op() else { continue };
            let (inputs, caller) = ([&part.inputs[..], &[total]].concat(), part.caller);
            let value = &mut self.values[id];
            (value.kind, value.inputs, value.caller) = (Kind::Accumulate(op), inputs, caller);
            (value.footprint, is_changed) = (value.count(), true);
        }
        if is_changed {
            self.prune();
        }
    }

    /// For each value, whether it is part of a sum of more than [`MOST_INLINE`] scatters.
    fn long_sums(&self) -> Vec<bool> {
        let is_sum = |id: Id| matches!(self.values[id].op(), Some(Op::Add { .. }));
        let mut scatters = Vec::<usize>::with_capacity(self.values.len());
        for (id, value) in self.values.iter().enumerate() {
            scatters.push(match value.op() {
                Some(Op::ScatterAdd { .. }) => 1,
                _ if is_sum(id) => {
                    scatters[value.inputs[0]].saturating_add(scatters[value.inputs[1]])
                }
                _ => 0,
            });
        }
        let mut is_long = Vec::from_iter(scatters.iter().map(|&count| count > MOST_INLINE));
        for id in (0..self.values.len()).rev() {
            if is_long[id] && is_sum(id) {
                self.values[id].inputs.iter().for_each(|&input| is_long[input] = true);
            }
        }
        is_long
    }
}
