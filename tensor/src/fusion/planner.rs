//! From a graph's schedule to its steps.

use super::bands::{Bands, Candidate, LARGE};
use super::memory::Memory;
use super::pass::Pass;
use super::root::Root;
use super::schedule::{Entry, Role};
use super::step::{Kernel, Step, Task, Work};
use crate::Type;
use crate::graph::{Graph, Id};
use std::collections::HashMap;

pub(super) fn steps(
    graph: &Graph,
    entries: &[Entry],
    memory: &Memory<'_>,
    types: &[Type],
) -> Vec<Step> {
    let stages = super::distinct(entries.iter().filter_map(|entry| entry.stored).collect());
    let mut members = vec![Vec::new(); stages.len()];
    for &id in &memory.owners {
        if let Some(stage) = entries[id].stored {
            members[stages.partition_point(|&earlier| earlier < stage)].push(id);
        }
    }
    let mut bands = Bands::new(types);
    for (stage, ids) in stages.into_iter().zip(members) {
        let planner = Planner { graph, entries, memory, stage };
        let (mut groups, mut spaces, mut kernels) =
            (Vec::<Vec<Root>>::new(), HashMap::new(), Vec::new());
        for id in ids {
            if let Some(task) = planner.kernel(id).filter(|_| entries[id].role == Role::Kernel) {
                kernels.push((id, task));
                continue;
            }
            let root = Root::new(graph, memory, id, entries[id].role, stage);
            let group = *spaces.entry(root.space()).or_insert(groups.len());
            groups.resize_with(groups.len().max(group + 1), Vec::new);
            groups[group].push(root);
        }
        for roots in groups {
            // A loop with nothing to fuse is a plain call.
            match planner.kernel(roots[0].id).filter(|_| roots.len() == 1) {
                Some(task) => bands.push(planner.candidate(roots[0].id, task, &bands)),
                None => bands.push(Candidate { task: planner.pass(&roots), banded: None }),
            }
        }
        kernels.into_iter().for_each(|(id, task)| bands.push(planner.candidate(id, task, &bands)));
    }
    bands.finish(graph.outputs.iter().map(|&id| memory.operand(id).slot))
}

struct Planner<'a> {
    graph: &'a Graph,
    entries: &'a [Entry],
    memory: &'a Memory<'a>,
    stage: usize,
}

impl Planner<'_> {
    fn task(&self, work: Work, ids: &[Id]) -> Task {
        let results = ids
            .iter()
            .map(|&id| (self.memory.operand(id).slot, self.graph.values[id].ty))
            .collect();
        Task { work, results, caller: self.graph.values[ids[0]].caller }
    }

    /// `id` as a call of its eager kernel, if its inputs are in memory and that rounds as a loop would.
    fn kernel(&self, id: Id) -> Option<Task> {
        let value = &self.graph.values[id];
        let inputs = value
            .inputs
            .iter()
            .map(|&input| self.memory.find(input, self.stage).copied())
            .collect::<Option<Box<[_]>>>()?
            .into_vec();
        if value.op().is_none() {
            return Some(self.task(Work::Whole(Box::new(value.kind.clone()), inputs), &[id]));
        }
        let op = *value
            .op()
            .filter(|op| self.entries[id].role != Role::Inline || op.is_elementwise())?;
        Some(self.task(Work::Kernel(Box::new(Kernel { op, inputs, step: 0 })), &[id]))
    }

    fn pass(&self, roots: &[Root]) -> Task {
        let ids: Vec<_> = roots.iter().map(|root| root.id).collect();
        self.task(Work::Loop(Box::new(Pass::new(self.graph, self.memory, self.stage, roots))), &ids)
    }

    /// The kernel `task`, and the same as a loop if it may then go by bands.
    fn candidate(&self, id: Id, task: Task, bands: &Bands<'_>) -> Candidate {
        let value = &self.graph.values[id];
        let role = match &task.work {
            _ if value.count() == 0 || !bands.follows(&task) && bands.streamed(&task) < LARGE => {
                None
            }
            Work::Kernel(kernel) if kernel.rows().is_none() => match self.entries[id].role {
                Role::Inline => Some(Role::Inline),
                _ => kernel
                    .op
                    .combiner()
                    .filter(|_| value.count() < kernel.inputs[0].layout.shape().count())
                    .map(|_| Role::Reduction),
            },
            _ => None,
        };
        let banded =
            role.map(|role| self.pass(&[Root::new(self.graph, self.memory, id, role, self.stage)]));
        Candidate { task, banded }
    }
}
