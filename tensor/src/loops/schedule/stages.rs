//! Gives each reduction and kernel its stage. That is the earliest possible, unless waiting lets it share
//! a loop with another.

use super::{Role, Schedule, is_pairwise_reduction};
use crate::ir::Id;
use crate::loops::distinct;

impl Schedule<'_> {
    /// `starts` has the first value of each segment but the first.
    pub(super) fn assign_stages(&mut self, starts: &[Id]) {
        self.find_earliest(starts);
        self.align_pairwise_reductions();
        self.find_earliest(starts);
    }

    /// Each input of `id`, with the first stage in which it is there in the form that `id` needs.
    fn arrivals(&self, id: Id) -> impl Iterator<Item = (Id, usize)> {
        self.graph.values[id].inputs.iter().enumerate().map(move |(position, &input)| {
            let needs_memory = self.needs_memory(id, position);
            (
                input,
                if needs_memory { self.in_memory_from(input) } else { self.entries[input].ready },
            )
        })
    }

    /// No segment begins before the one ahead of it has ended.
    fn find_earliest(&mut self, starts: &[Id]) {
        let (mut starts, mut segment_start, mut latest) = (starts.iter().peekable(), 0, 0);
        for id in 0..self.entries.len() {
            if starts.next_if_eq(&&id).is_some() {
                segment_start = latest;
            }
            if self.entries[id].role == Role::Input {
                continue;
            }
            let floor = segment_start.max(self.entries[id].not_before);
            let mut stage = self.arrivals(id).map(|(_, stage)| stage).fold(floor, usize::max);
            if self.views_stored_value(id) {
                stage = stage.max(self.in_memory_from(self.entries[id].base));
            }
            let entry = &mut self.entries[id];
            if matches!(entry.role, Role::Reduction | Role::Kernel) || entry.stored.is_some() {
                entry.stored = Some(stage);
            }
            entry.ready = stage + usize::from(entry.stored.is_some());
            latest = latest.max(entry.ready);
        }
    }

    /// Delays each pairwise reduction to the stage of a later one, so that the pairs are computed once for
    /// both. It waits no longer than its *slack*: the number of stages that would delay no output.
    fn align_pairwise_reductions(&mut self) {
        let (ids, outputs) = (0..self.entries.len(), &self.graph.outputs);
        let end = outputs.iter().map(|&id| self.in_memory_from(id)).max().unwrap_or(0);
        let mut slack = vec![usize::MAX; ids.len()];
        outputs.iter().for_each(|&id| slack[id] = end - self.in_memory_from(id));
        for id in ids.clone().rev() {
            let start = self.arrivals(id).map(|(_, stage)| stage).max().unwrap_or(0);
            for (input, stage) in self.arrivals(id) {
                slack[input] = slack[input].min(slack[id].saturating_add(start - stage));
            }
        }
        let pairwise = ids.filter(|&id| is_pairwise_reduction(self.graph, &self.entries, id));
        let reductions =
            Vec::from_iter(pairwise.filter_map(|id| Some((id, self.entries[id].stored?))));
        let stages = distinct(reductions.iter().map(|&(_, stage)| stage).collect());
        for (id, stage) in reductions {
            let latest = stage.saturating_add(slack[id]);
            self.entries[id].not_before =
                stages[stages.partition_point(|&stage| stage <= latest) - 1];
        }
    }
}
