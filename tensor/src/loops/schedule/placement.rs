//! Decides which inline values are stored, going from the outputs back.
//!
//! An inline value is computed by each loop that reads it, unless something needs it in memory, or
//! recomputing it would cost more than storing it. It is then stored as late as it can be.

use super::{Role, Schedule, recompute_budget};
use crate::ir::Id;
use keepdim_autodiff::backend::Op;

/// An expanded value that more stages than this read is part of an iteration, such as Sinkhorn's.
/// Derivatives of a softmax over pairs stay below it.
const MOST_SWEEPS: usize = 12;

/// An iteration stores its expanded values, unless they have more elements than this.
const MOST_ITERATED: usize = 1 << 24;

impl Schedule<'_> {
    pub(super) fn place_inline_values(&mut self) {
        for &id in &self.graph.outputs {
            self.demand(id, self.in_memory_from(id));
        }
        let mut is_iterative = false;
        (0..self.entries.len()).rev().for_each(|id| self.place(id, &mut is_iterative));
    }

    /// Makes sure that `id` is in memory before `stage`.
    fn demand(&mut self, mut id: Id, stage: usize) {
        if !self.is_computed(id) {
            return;
        }
        // A view is in memory once its input is. A slice is smaller, and so is stored by itself.
        let needs_its_input = |id: Id| {
            !matches!(self.graph.values[id].op(), Some(Op::Slice { .. }))
                || self.views_stored_value(id)
        };
        while self.entries[id].role == Role::View && needs_its_input(id) {
            id = self.graph.values[id].inputs[0];
        }
        let stored = &mut self.entries[id].stored;
        *stored = Some(stored.unwrap_or(usize::MAX).min(stage - 1));
    }

    /// Whether recomputing `id` reads no more memory than loading it would, and takes one cheap operation.
    fn is_cheap(&self, id: Id) -> bool {
        let value = &self.graph.values[id];
        let is_large = |input: &&Id| !self.graph.values[**input].is_expanded();
        matches!(
            value.op(),
            Some(Op::Add { .. } | Op::Sub { .. } | Op::Mul { .. } | Op::Neg { .. })
        ) && value
            .inputs
            .iter()
            .all(|&input| !self.is_computed(input) || self.views_stored_value(input))
            && value.inputs.iter().filter(is_large).count() <= 1
    }

    /// Settles `id`, whose readers are settled, and tells its inputs in which stages it reads them.
    /// `is_iterative` says whether any value so far has been part of an iteration.
    fn place(&mut self, id: Id, is_iterative: &mut bool) {
        let (value, entry) = (&self.graph.values[id], &self.entries[id]);
        let mut stored = entry.stored;
        if let Some([first, last]) = entry.read_stages {
            if self.views_stored_value(id) {
                return self.demand(entry.base, first);
            }
            let is_worth_storing = match value.is_expanded() {
                true if value.count() <= MOST_ITERATED => {
                    *is_iterative |= entry.role == Role::Inline && entry.sweeps > MOST_SWEEPS;
                    *is_iterative && entry.sweeps > 2 && entry.depth > 1
                }
                true => (entry.sweeps - 1).saturating_mul(entry.depth) > recompute_budget(value),
                false => first != last && !self.is_cheap(id),
            };
            if stored.is_some() || entry.role == Role::Inline && is_worth_storing {
                stored = Some(stored.unwrap_or(first).min(first));
            }
        }
        let Some([first, last]) = stored.map(|stage| [stage; 2]).or(entry.read_stages) else {
            return;
        };
        let sweeps = if stored.is_some() { 1 } else { entry.sweeps };
        self.entries[id].stored = stored;
        for (position, &input) in value.inputs.iter().enumerate() {
            if self.needs_memory(id, position) {
                self.demand(input, first);
            } else {
                let input = &mut self.entries[input];
                let old = input.read_stages.unwrap_or([first, last]);
                let is_disjoint = last < old[0] || old[1] < first;
                input.sweeps =
                    if is_disjoint { input.sweeps + sweeps } else { input.sweeps.max(sweeps) };
                input.read_stages = Some([old[0].min(first), old[1].max(last)]);
            }
        }
    }
}
