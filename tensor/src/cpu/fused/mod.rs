//! Compiles a graph for the CPU, and runs it. Loops are interpreted, a tile at a time: no machine code is made.
//!
//! | file | compiles |
//! |---|---|
//! | `compile` | The graph to tasks: kernel calls and loops |
//! | `select` | A loop's terms to the operations that the vector kernels have |
//! | `nest` | Its space to an order of axes, a tile size, and parts for the threads |
//! | `pack` | Its strided operands to dense copies |
//! | `program` | Its operations to instructions over registers, each of which holds a tile |
//! | `tiled` | All of those to one `TiledLoop` |
//! | `bands` | Tasks over the same rows to one `Step`, which goes through them a band of rows at a time |
//! | `memory` | The results of inference layers to a few shared blocks |
//!
//! | file | runs |
//! |---|---|
//! | `step` | A step, on threads |
//! | `scan` | The body of a `scan`, once for each row |
//! | `machine` | One band of a loop |
//! | `totals` | The reductions at the end of a loop |

mod bands;
mod compile;
mod machine;
mod memory;
mod nest;
mod pack;
mod print;
mod program;
mod scan;
mod select;
mod step;
mod task;
mod tiled;
mod totals;

use super::eager;
use crate::ir::Kind;
use crate::loops::{Operand, Slot};
use crate::storage::Dense;
use crate::{Caller, Error, Result, Type};
use keepdim_autodiff::backend::Source;
use std::sync::Arc;
use step::Step;

/// A compiled graph.
pub(crate) struct Executable {
    /// The number of buffers.
    slots: usize,
    /// Those that are filled before the first step, each by an argument or a constant.
    given: Vec<(Slot, Type, Kind)>,
    steps: Vec<Step>,
    outputs: Vec<Operand>,
}

impl Executable {
    /// The outputs, given arguments of the types in the graph.
    pub fn run(&self, arguments: &[Arc<Dense>]) -> Result<Vec<Arc<Dense>>> {
        self.run_on(self.first_buffers(arguments)?)
    }

    /// The outputs of a graph that has no arguments, with `arrays` in place of its [stand-ins](Dense::stand_in). Each of
    /// those is freed after its last use.
    pub fn run_for(&self, arrays: Vec<Arc<Dense>>) -> Result<Vec<Arc<Dense>>> {
        let mut buffers = self.first_buffers(&[])?;
        for dense in buffers.0.iter_mut().flatten() {
            if let Some(position) = dense.stands_for() {
                *dense = arrays[position].clone();
            }
        }
        drop(arrays);
        self.run_on(buffers)
    }

    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// The most bytes that the results of its steps hold at one time.
    pub fn peak_bytes(&self) -> usize {
        // The bytes of each buffer that a step has filled.
        let (mut sizes, mut live, mut peak) = (vec![0; self.slots], 0_usize, 0);
        for step in &self.steps {
            let results = step.tasks.iter().flat_map(|task| &task.results);
            for (slot, ty) in results.filter(|(slot, _)| !step.locals.contains(slot)) {
                (sizes[*slot], live) = (ty.bytes(), live.saturating_add(ty.bytes()));
            }
            peak = peak.max(live);
            live = step.frees.iter().map(|&slot| sizes[slot]).fold(live, usize::saturating_sub);
        }
        peak
    }

    fn first_buffers(&self, arguments: &[Arc<Dense>]) -> Result<Buffers> {
        let mut buffers = vec![None; self.slots];
        for (slot, _, kind) in &self.given {
            buffers[*slot] = match kind {
                Kind::Argument(position) => Some(eager::contiguous(&arguments[*position])?),
                Kind::Constant(dense) => Some(dense.clone()),
                _ => None,
            };
        }
        Ok(Buffers(buffers))
    }

    fn run_on(&self, mut buffers: Buffers) -> Result<Vec<Arc<Dense>>> {
        self.steps.iter().try_for_each(|step| step.run(&mut buffers))?;
        Ok(self.outputs.iter().filter_map(|output| buffers.array(output)).collect())
    }
}

/// The buffers of one run, by slot. Each is there from the step that fills it to the last that reads it.
struct Buffers(Vec<Option<Arc<Dense>>>);

impl Buffers {
    fn bytes(&self, slot: Slot) -> &[u8] {
        self.0[slot].as_ref().map_or(&[], |dense| dense.bytes())
    }

    fn array(&self, operand: &Operand) -> Option<Arc<Dense>> {
        Some(self.0[operand.slot].as_ref()?.view(operand.layout))
    }

    fn source<'a>(&'a self, operand: &'a Operand) -> Source<'a> {
        Source::new(operand.dtype, &operand.layout, self.bytes(operand.slot))
    }
}

/// `error` as the failure of `caller`, unless it already has one.
fn blame(error: impl Into<Error>, caller: Option<Caller>) -> Error {
    let error = error.into();
    error.caller().or(caller).map_or(error, |caller| error.blamed_on(caller))
}
