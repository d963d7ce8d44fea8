//! Cuts a graph into fused loops and kernel calls, and runs them.
//!
//! `schedule` decides what is stored, and `memory` where. The `planner` makes a `pass` of the stored
//! values of one stage that have one space (`root`). They are `lower`ed to terms, which become a
//! `program` over a `nest` of tiles, which a `machine` runs into `sink`s. `bands` joins passes into a `step`.

mod affine;
mod bands;
mod lower;
mod machine;
mod memory;
mod nest;
mod pack;
mod pass;
mod planner;
mod program;
mod root;
mod schedule;
mod sink;
mod step;
mod windows;

use crate::dense::Dense;
use crate::graph::{Graph, Kind, Node, Value};
use crate::{Caller, Dyn, Error, Parameters, Result, Type};
use memory::{Buffers, Memory, Operand, Slot};
use std::fmt;
use std::sync::Arc;
use step::{Step, Task, Work};

/// The longest axis that becomes straight-line code inside a loop.
pub(crate) const MOST_UNROLLED: usize = 4096;

/// Computes `nodes` together.
pub(crate) fn evaluate(nodes: Vec<Arc<Node>>) -> Result<Vec<Arc<Dense>>> {
    let mut steps = Steps::new(Graph::new(&nodes, None)?);
    // The plan runs once, so it hands over its constants, and each is freed after its last use.
    drop(nodes);
    let buffers = steps.buffers(&[])?;
    steps.slots.clear();
    steps.run(buffers)
}

/// The type of `value` without the axes along which it only repeats.
fn stored_type(value: &Value) -> Type {
    match &value.kind {
        Kind::Constant(dense) => {
            Type::new(value.ty.dtype(), value.ty.shape().reduced(dense.stretched()))
        }
        _ => value.ty,
    }
}

/// Each of `numbers` once, in rising order. A sorted set of each kind would take seconds to compile.
#[inline(never)]
pub(crate) fn distinct(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

/// `error` as the failure of `caller`, unless it already has one.
fn blame(error: impl Into<Error>, caller: Option<Caller>) -> Error {
    let error = error.into();
    error.caller().or(caller).map_or(error, |caller| error.blamed_on(caller))
}

/// The steps that compute some lazy tensors, or a [`jit`](crate::jit) function. Print it to see what
/// was fused. The text is for people, and may change.
///
/// ```
/// # use keepdim::{Plan, prelude::*};
/// let x = Tensor::normal([100, 3], F32, &mut Rng::new(0)).lazy();
/// let density = (-(x.unsqueeze(1) - &x).square().sum(-1)).exp().sum(1);
/// let plan = Plan::of(&density)?;
/// assert_eq!((plan.steps(), plan.peak_bytes()), (1, 400));
/// println!("{plan}");
/// # Ok::<(), keepdim::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan(Arc<Steps>);

struct Steps {
    /// The type of each buffer, and its contents if it is an argument or a constant.
    slots: Vec<(Type, Option<Box<Kind>>)>,
    steps: Vec<Step>,
    outputs: Vec<Operand>,
}

impl Plan {
    /// The plan that [`eval`](Parameters::eval) would run for these tensors.
    pub fn of(tensors: &impl Parameters<Backend = Dyn>) -> Result<Self> {
        let mut nodes = Vec::new();
        tensors
            .visit(|_, tensor| nodes.extend((!tensor.is_absent()).then(|| tensor.value().node())));
        Ok(Self::new(Graph::new(&nodes.into_iter().collect::<Result<Vec<_>>>()?, None)?))
    }

    /// The number of steps. Each is one fused loop, one call of a kernel, or several of those
    /// that share a pass over memory.
    pub fn steps(&self) -> usize {
        self.0.steps.len()
    }

    /// The most bytes that the results of its steps hold at one time. A loop also has working
    /// memory: a tile for each live value, and some copies of the results that it reduces to.
    pub fn peak_bytes(&self) -> usize {
        let (mut live, mut peak) = (0_usize, 0);
        for step in &self.0.steps {
            let is_made =
                |slot: &Slot| self.0.slots[*slot].1.is_none() && !step.locals.contains(slot);
            let bytes = |slot: Slot| self.0.slots[slot].0.bytes();
            let results = step.tasks.iter().flat_map(|task| &task.results).map(|&(slot, _)| slot);
            live = results.filter(is_made).map(bytes).fold(live, usize::saturating_add);
            peak = peak.max(live);
            live = step
                .frees
                .iter()
                .copied()
                .filter(is_made)
                .map(bytes)
                .fold(live, usize::saturating_sub);
        }
        peak
    }

    pub(crate) fn new(graph: Graph) -> Self {
        Self(Arc::new(Steps::new(graph)))
    }

    /// The outputs, given arguments of the types that were traced.
    pub(crate) fn run(&self, arguments: &[Arc<Dense>]) -> Result<Vec<Arc<Dense>>> {
        self.0.run(self.0.buffers(arguments)?)
    }
}

impl Steps {
    fn new(mut graph: Graph) -> Self {
        graph.accumulate_in_place();
        graph.flatten_joins();
        let graph = &graph;
        let entries = schedule::schedule(graph);
        let memory = Memory::new(graph, &entries);
        let owners = || memory.owners.iter().map(|&id| &graph.values[id]);
        let steps = planner::steps(
            graph,
            &entries,
            &memory,
            &owners().map(stored_type).collect::<Vec<_>>(),
        );
        let slots = owners()
            .map(|value| {
                (stored_type(value), value.inputs.is_empty().then(|| Box::new(value.kind.clone())))
            })
            .collect();
        Self { slots, steps, outputs: graph.outputs.iter().map(|&id| memory.operand(id)).collect() }
    }

    /// The buffers at the start of a run.
    fn buffers(&self, arguments: &[Arc<Dense>]) -> Result<Buffers> {
        let given = |(_, kind): &(Type, Option<Box<Kind>>)| match kind.as_deref() {
            Some(Kind::Argument(position)) => arguments[*position].packed().map(Some),
            Some(Kind::Constant(dense)) => Ok(Some(dense.clone())),
            _ => Ok(None),
        };
        Ok(Buffers(self.slots.iter().map(given).collect::<Result<_, _>>()?))
    }

    fn run(&self, mut buffers: Buffers) -> Result<Vec<Arc<Dense>>> {
        self.steps.iter().try_for_each(|step| step.run(&mut buffers))?;
        Ok(self.outputs.iter().filter_map(|output| output.array(&buffers)).collect())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
            items.into_iter().map(show).collect::<Vec<_>>().join(", ")
        }
        let Steps { slots, steps, outputs } = &*self.0;
        let name = |slot: Slot| format!("%{slot}");
        for (slot, (ty, kind)) in slots.iter().enumerate() {
            match kind.as_deref() {
                Some(Kind::Argument(position)) => {
                    writeln!(f, "%{slot}: {ty} = argument {position}")?
                }
                Some(_) => writeln!(f, "%{slot}: {ty} = constant")?,
                _ => {}
            }
        }
        for Step { tasks, bands, .. } in steps {
            let indent =
                if tasks.len() > 1 { writeln!(f, "in {bands} bands:").map(|()| "  ")? } else { "" };
            for task @ Task { work, results, .. } in tasks {
                let (results, inputs) = (
                    list(results, |(slot, ty)| format!("%{slot}: {ty}")),
                    list(task.inputs(), name),
                );
                match work {
                    Work::Kernel(kernel) => {
                        writeln!(f, "{indent}{results} = {}({inputs})", kernel.op.name())?
                    }
                    Work::Whole(kind, _) => {
                        let name = match &**kind {
                            Kind::Layer(layer) => layer.name().into(),
                            Kind::Accumulate(op) => format!("Add{}", op.name()),
                            _ => "Concat".into(),
                        };
                        writeln!(f, "{indent}{results} = {name}({inputs})")?
                    }
                    Work::Loop(pass) => {
                        let ops = list(&pass.ops, |&(op, count)| {
                            if count == 1 { op.into() } else { format!("{count} {op}") }
                        });
                        writeln!(
                            f,
                            "{indent}{results} = loop over {} of ({inputs}) {{ {ops} }}",
                            pass.space
                        )?;
                    }
                }
            }
        }
        write!(f, "return {}", list(outputs, |output| name(output.slot)))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
