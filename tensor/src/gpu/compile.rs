//! The GPU's pipeline: its passes, fusion, work for each task, and then a shader for each piece of work.

use super::doubts::Dependencies;
use super::group::{Agenda, Work};
use super::part::Part;
use super::prepare::{exact_values, prepare};
use super::shader::{Kernel, Slots};
use super::split::split;
use super::{Executable, HostCall, Result, Step, kernels, nest};
use crate::cpu;
use crate::ir::{Graph, Id, Kind, Value};
use crate::loops::{Fusion, Operand, Slot, Task};
use crate::storage::gpu::Abilities;
use std::collections::HashMap;

/// A plan while it is being made.
pub(super) struct Planner {
    pub slots: Slots,
    pub agenda: Agenda,
}

impl Planner {
    pub fn add(&mut self, part: Part) -> Result {
        self.add_all(vec![part])
    }

    /// Adds the parts of one loop.
    fn add_all(&mut self, wholes: Vec<Part>) -> Result {
        let (mut parts, mut writers) = (Vec::new(), HashMap::<Slot, usize>::new());
        for whole in wholes {
            parts.extend(split(whole, &mut self.slots)?);
        }
        parts
            .iter()
            .flat_map(|part| &part.outputs)
            .for_each(|it| *writers.entry(it.slot).or_default() += 1);
        parts.into_iter().try_for_each(|mut part| {
            part.is_partial |= part.outputs.iter().any(|output| writers[&output.slot] > 1);
            self.agenda.add(part, &mut self.slots)
        })
    }

    pub fn dispatch(&mut self, kernel: Kernel) {
        self.agenda.push(Work::Step(Step::Dispatch(kernel)));
    }
}

impl Executable {
    pub fn new(mut graph: Graph, abilities: Abilities) -> crate::Result<Self> {
        prepare(&mut graph);
        let dependencies = Dependencies::add_checks(&mut graph);
        graph.values.iter().try_for_each(|value| abilities.require(value.ty.dtype()))?;
        let (fusion, is_exact) = (Fusion::new(&graph), exact_values(&graph));
        let owners = || fusion.owners().iter().map(|&id| &graph.values[id]);
        let is_scalar =
            owners().map(|it| matches!(&it.kind, Kind::Constant(dense) if dense.is_scalar()));
        let slots = Slots {
            abilities,
            types: owners().map(Value::stored_type).collect(),
            is_scalar: is_scalar.collect(),
        };
        let mut planner = Planner { slots, agenda: Agenda::default() };
        for value in owners().filter(|value| !value.inputs.is_empty()) {
            abilities.bytes_of(&value.ty).map_err(|kind| value.blame(kind))?;
        }
        fusion.for_each_task(|task| match task {
            Task::Loop(fused) => {
                let parts = Part::of(&fused, fused.values.iter().any(|&id| is_exact[id]));
                planner
                    .add_all(parts)
                    .map_err(|kind| graph.values[fusion.owners()[fused.results[0].0]].blame(kind))
            }
            Task::Call(id, inputs) => {
                let (value, result) = (&graph.values[id], fusion.operand(id).slot);
                let call =
                    kernels::Call { inputs: &inputs, result, ty: value.ty, is_exact: is_exact[id] };
                if !call.plan(&value.kind, &mut planner).map_err(|kind| value.blame(kind))? {
                    let call = host_call(id, value, inputs, result)?;
                    planner.agenda.push(Work::Step(Step::Host(Box::new(call))));
                }
                Ok(())
            }
        })?;

        let outputs = Vec::from_iter(graph.outputs.iter().map(|&id| fusion.operand(id)));
        let given = fusion
            .owners()
            .iter()
            .enumerate()
            .filter(|&(_, &id)| graph.values[id].inputs.is_empty());
        let given =
            Vec::from_iter(given.map(|(slot, &id)| (slot, id, graph.values[id].kind.clone())));
        let Planner { slots, agenda } = planner;
        let kept = outputs.iter().map(|output| output.slot);
        let steps = write_shaders(
            agenda.into_work(),
            &slots,
            kept.clone().chain(given.iter().map(|it| it.0)),
        )?;
        let steps = with_frees(steps, slots.types.len(), kept);
        Ok(Self { slots, given, steps, outputs, dependencies })
    }
}

/// The one value `id` as a plan for the CPU.
fn host_call(id: Id, value: &Value, inputs: Vec<Operand>, result: Slot) -> crate::Result<HostCall> {
    let mut graph = Graph::default();
    for (position, input) in inputs.iter().enumerate() {
        let ty = crate::Type::new(input.dtype, *input.layout.shape());
        let (kind, footprint) = (Kind::Argument(position), ty.shape().count());
        graph.push(Value { kind, inputs: Vec::new(), ty, footprint, ..value.clone() });
    }
    let kind = if let Kind::Opaque(op) = value.kind { Kind::Op(op) } else { value.kind.clone() };
    let own = Value {
        kind,
        inputs: (0..inputs.len()).collect(),
        footprint: value.count(),
        ..value.clone()
    };
    let name = own.op().map_or("Layer", |op| op.name());
    graph.outputs = vec![graph.push(own)];
    Ok(HostCall { id, name, inputs, result, plan: cpu::fused::Executable::new(graph)? })
}

/// The slots that are `kept` belong to the caller, and so must be written, and cannot be reused.
fn write_shaders(
    work: Vec<Work>,
    slots: &Slots,
    kept: impl Iterator<Item = Slot>,
) -> Result<Vec<Step>> {
    let mut last_users = vec![0; slots.types.len()];
    for (position, work) in work.iter().enumerate() {
        work.slots().into_iter().for_each(|(slot, _)| last_users[slot] = position);
    }
    kept.for_each(|slot| last_users[slot] = usize::MAX);
    let mut texts = HashMap::new();
    let step = |(position, work): (usize, Work)| {
        let is_needed = |slot: Slot| last_users[slot] > position;
        let mut step = match work {
            Work::Copy(from, group) if !is_needed(from) => {
                Step::Reuse(from, group.phases[0].part.outputs[0].slot)
            }
            Work::Loops(group) | Work::Copy(_, group) => {
                // Each of several writers must write, though the last has no later user.
                let is_partial = group.phases[0].part.is_partial;
                Step::Dispatch(nest::kernel(&group, slots, &|slot| is_partial || is_needed(slot))?)
            }
            Work::Headed(head, epilogue) => {
                Step::Dispatch(head.kernel(epilogue.as_ref(), is_needed(head.result), slots)?)
            }
            Work::Step(step) => step,
        };
        if let Step::Dispatch(kernel) = &mut step {
            kernel.link(&mut texts);
        }
        Ok(step)
    };
    work.into_iter().enumerate().map(step).collect()
}

/// Each step, with the slots that it is the last to use, apart from those that are `kept`.
fn with_frees(
    steps: Vec<Step>,
    slots: usize,
    kept: impl Iterator<Item = Slot>,
) -> Vec<(Step, Vec<Slot>)> {
    let mut is_used_later = vec![false; slots];
    kept.for_each(|slot| is_used_later[slot] = true);
    let mut steps = Vec::from_iter(steps.into_iter().map(|step| (step, Vec::new())));
    for (step, frees) in steps.iter_mut().rev() {
        let slots = step.slots().into_iter().map(|(slot, _)| slot);
        frees.extend(slots.filter(|&slot| !std::mem::replace(&mut is_used_later[slot], true)));
    }
    steps
}
