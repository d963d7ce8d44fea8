//! Lays a graph out as steps over an arena. A view costs no step, and a step writes over an operand
//! that nothing needs after it.

use super::arena::{self, Block};
use super::pool::MaxPool;
use super::{Ports, scratch};
use crate::dense::Dense;
use crate::graph::{Graph, Kind, Layer, Value};
use crate::{Caller, DType, Type};
use keepdim_autodiff::backend::{Op, Primitive};
use keepdim_shape::{Layout, Shape};
use std::sync::Arc;

/// The most bytes of an array, so that a 32-bit processor can address it.
pub(super) const MOST_BYTES: usize = i32::MAX as usize - 8;

/// An array within some storage.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Array {
    pub storage: usize,
    pub dtype: DType,
    pub layout: Layout,
}

pub(super) enum Storage {
    Constant(Arc<Dense>),
    /// A dense array of this type, in the arena.
    Arena(Type),
}

pub(super) enum Work {
    Copy,
    Op(Op),
    MaxPool(MaxPool),
    Layer(Arc<Layer>),
}

pub(super) struct Step {
    pub work: Work,
    pub inputs: Vec<Array>,
    pub output: Array,
    pub scratch: Option<Array>,
    pub caller: Option<Caller>,
    /// That of the value which it computes, if there is one.
    pub serial: Option<u64>,
}

#[derive(Default)]
pub(super) struct Program {
    pub storages: Vec<Storage>,
    pub steps: Vec<Step>,
    pub inputs: Vec<Array>,
    pub outputs: Vec<Array>,
    /// Each array of the state, and its first value.
    pub state: Vec<(Array, Arc<Dense>)>,
    /// The word at which each storage starts, if it is in the arena.
    pub offsets: Vec<usize>,
    pub words: usize,
}

/// Lists the values that are too large for a microcontroller.
pub(super) fn check_sizes(graph: &Graph, problems: &mut Vec<String>) {
    let is_large = |ty: &Type| {
        ty.shape().iter().fold(ty.dtype().bytes(), |bytes, &size| bytes.saturating_mul(size.max(1)))
            > MOST_BYTES
    };
    for value in graph.values.iter().filter(|value| is_large(&value.ty)) {
        let call = value.caller.map_or(String::new(), |caller| {
            format!(" of `{}` at {}", caller.operation(), caller.location())
        });
        problems.push(format!("the {}{call} is too large for a 32-bit processor", value.ty));
    }
    problems.dedup();
}

impl Program {
    /// The graph's arguments are the state and then the inputs, and its outputs the new state and
    /// then the outputs.
    pub fn new(graph: &Graph, ports: &Ports, first_state: &[Arc<Dense>]) -> Self {
        let mut program = Self::default();
        let arguments: Vec<_> =
            ports.state.iter().chain(&ports.inputs).map(|port| program.fresh(port.ty())).collect();
        let mut arrays: Vec<Array> = Vec::with_capacity(graph.values.len());
        for value in &graph.values {
            let inputs: Vec<_> = value.inputs.iter().map(|&input| arrays[input]).collect();
            arrays.push(match &value.kind {
                Kind::Argument(position) => arguments[*position],
                Kind::Constant(dense) => program.constant(dense),
                Kind::Op(op) => match op.view(&inputs[0].layout, value.ty.shape()) {
                    Some(layout) => Array { layout, ..inputs[0] },
                    None => match MaxPool::ending_in(value, graph) {
                        Some(pool) => program.max_pool(arrays[pool.input], pool, value),
                        None => program.step(Work::Op(*op), inputs, &value.ty, Some(value)),
                    },
                },
                Kind::Accumulate(_) | Kind::Join(_) => unreachable!("only the fuser makes these"),
                Kind::Layer(layer) => {
                    let dense = |input: Array| match input.layout.is_contiguous() {
                        true => input,
                        false => program.copy(input, Some(value)),
                    };
                    let inputs = inputs.into_iter().map(dense).collect();
                    program.step(Work::Layer(layer.clone()), inputs, &value.ty, Some(value))
                }
            });
        }
        let (state, inputs) = arguments.split_at(ports.state.len());
        let mut results: Vec<_> = graph.outputs.iter().map(|&id| arrays[id]).collect();
        // What is read from the old state must be taken out before that changes.
        for (position, result) in results.iter_mut().enumerate() {
            let is_output = position >= state.len();
            let is_placed = matches!(program.storages[result.storage], Storage::Arena(_))
                && result.layout.is_contiguous();
            if state.get(position) != Some(result)
                && (result.storage < state.len() || is_output && !is_placed)
            {
                *result = program.copy(*result, None);
            }
        }
        program.drop_unread(&results);
        program.outputs = results.split_off(state.len());
        program.inputs = inputs.to_vec();
        program.state =
            state.iter().zip(first_state).map(|(&array, first)| (array, first.clone())).collect();
        program.allocate(&results);
        program
    }

    fn fresh(&mut self, ty: &Type) -> Array {
        self.storages.push(Storage::Arena(*ty));
        Array {
            storage: self.storages.len() - 1,
            dtype: ty.dtype(),
            layout: Layout::contiguous(*ty.shape()),
        }
    }

    fn constant(&mut self, dense: &Arc<Dense>) -> Array {
        self.storages.push(Storage::Constant(dense.clone()));
        Array {
            storage: self.storages.len() - 1,
            dtype: dense.ty().dtype(),
            layout: *dense.layout(),
        }
    }

    fn step(&mut self, work: Work, inputs: Vec<Array>, ty: &Type, of: Option<&Value>) -> Array {
        let output = self.fresh(ty);
        self.steps.push(Step::new(work, inputs, output, of));
        output
    }

    fn copy(&mut self, array: Array, of: Option<&Value>) -> Array {
        self.step(Work::Copy, vec![array], &Type::new(array.dtype, *array.layout.shape()), of)
    }

    fn max_pool(&mut self, input: Array, pool: MaxPool, value: &Value) -> Array {
        let ty = Type::new(input.dtype, pool.shape);
        let result = self.step(Work::MaxPool(pool), vec![input], &ty, Some(value));
        Array { layout: Layout::contiguous(*value.ty.shape()), ..result }
    }

    /// Drops the steps that only a max pool needed, before it became one step.
    fn drop_unread(&mut self, results: &[Array]) {
        let mut is_read = vec![false; self.storages.len()];
        results.iter().for_each(|result| is_read[result.storage] = true);
        for step in self.steps.iter().rev() {
            if is_read[step.output.storage] {
                step.inputs.iter().for_each(|input| is_read[input.storage] = true);
            }
        }
        self.steps.retain(|step| is_read[step.output.storage]);
    }

    /// Whether `step` can write its result where `storage` is, if nothing reads that later.
    fn may_overwrite(&self, step: &Step, storage: usize) -> bool {
        let Storage::Arena(ty) = &self.storages[storage] else { return false };
        let is_same = |input: &Array| step.works_in_place() && input.layout == step.output.layout;
        (ty.dtype(), ty.shape().count()) == (step.output.dtype, step.output.layout.shape().count())
            && step.inputs.iter().filter(|input| input.storage == storage).all(is_same)
    }

    /// Finds each storage its block of the arena, and adds the steps that carry `next` into the state.
    /// Step `k` happens at time `k + 1`.
    fn allocate(&mut self, next: &[Array]) {
        let (states, end) = (self.state.len(), usize::MAX);
        let mut last = vec![0; self.storages.len()];
        for (time, step) in (1..).zip(&self.steps) {
            step.inputs.iter().chain([&step.output]).for_each(|array| last[array.storage] = time);
        }
        self.outputs.iter().chain(next).for_each(|array| last[array.storage] = end);
        // The state may change only once nothing more can fail.
        let is_safe = self.steps.iter().rposition(Step::may_fail).map_or(0, |step| step + 1);
        let mut becomes = vec![None; self.storages.len()];
        for (state, array) in next.iter().enumerate().rev() {
            if array.layout == self.state[state].0.layout {
                becomes[array.storage] = Some(state);
            }
        }

        let words =
            |array: &Array| Type::new(array.dtype, *array.layout.shape()).bytes().div_ceil(8);
        let (mut blocks, mut homes) = (Vec::new(), vec![None; self.storages.len()]);
        for (position, array) in
            self.state.iter().map(|(array, _)| array).chain(&self.inputs).enumerate()
        {
            homes[array.storage] = Some(position);
            blocks.push(Block {
                words: words(array),
                life: 0..=if position < states { end } else { last[array.storage] },
            });
        }
        for (time, step) in (1..).zip(&self.steps) {
            let storage = step.output.storage;
            let is_free = |old: &usize| last[*old] <= time && self.may_overwrite(step, *old);
            let state = becomes[storage].filter(|state| time > is_safe && is_free(state));
            let operand = || {
                step.inputs
                    .iter()
                    .map(|input| input.storage)
                    .filter(|&old| old >= states)
                    .find(is_free)
            };
            let home = state.or_else(|| homes[operand()?]).unwrap_or(blocks.len());
            match blocks.get_mut(home) {
                Some(block) => {
                    block.life = *block.life.start()..=last[storage].max(*block.life.end())
                }
                None => {
                    blocks.push(Block { words: words(&step.output), life: time..=last[storage] })
                }
            }
            homes[storage] = Some(home);
        }
        for (&(output, _), &array) in self.state.iter().zip(next) {
            if homes[array.storage] != homes[output.storage] || array.layout != output.layout {
                self.steps.push(Step::new(Work::Copy, vec![array], output, None));
            }
        }
        self.lend_scratch(&mut blocks, &mut homes);
        let (offsets, words) = arena::place(&blocks);
        (self.offsets, self.words) =
            (homes.iter().map(|home| home.map_or(0, |home| offsets[home])).collect(), words);
    }

    /// Gives each layer that needs scratch a storage, with a block that lives for just that step.
    fn lend_scratch(&mut self, blocks: &mut Vec<Block>, homes: &mut Vec<Option<usize>>) {
        let need = |(time, step): (usize, &Step)| match &step.work {
            Work::Layer(layer) => Some((time, layer.scratch().ok()??)),
            _ => None,
        };
        let needs: Vec<_> = (1..).zip(&self.steps).filter_map(need).collect();
        for (&(time, _), words) in needs.iter().zip(scratch::share(blocks, &needs)) {
            let shape = Shape::new([words * 8]).unwrap_or_default();
            self.steps[time - 1].scratch = Some(self.fresh(&Type::new(DType::I8, shape)));
            homes.push(Some(blocks.len()));
            blocks.push(Block { words, life: time..=time });
        }
    }
}

impl Step {
    fn new(work: Work, inputs: Vec<Array>, output: Array, of: Option<&Value>) -> Self {
        let (caller, serial) = (of.and_then(|value| value.caller), of.map(|value| value.serial));
        Self { work, inputs, output, scratch: None, caller, serial }
    }

    fn works_in_place(&self) -> bool {
        let has_own_kernel = |op: &Op| {
            matches!(op, Op::Select { .. } | Op::Map { .. } | Op::Cast { .. }) || is_comparison(op)
        };
        match &self.work {
            Work::Copy | Work::MaxPool(_) => false,
            Work::Op(op) => op.is_elementwise() && !has_own_kernel(op),
            Work::Layer(layer) => matches!(**layer, Layer::Table(_)),
        }
    }

    fn may_fail(&self) -> bool {
        matches!(self.work, Work::Op(Op::Gather { .. } | Op::ScatterAdd { .. }))
            || matches!(self.work, Work::Op(Op::Div { .. })) && !self.output.dtype.is_float()
    }
}

pub(super) fn is_comparison(op: &Op) -> bool {
    matches!(op, Op::Equal { .. } | Op::NotEqual { .. } | Op::Less { .. } | Op::LessEqual { .. })
}
