//! Lays a graph out as instructions over arrays. Nothing is fused, since a microcontroller has no cache to
//! gain from, and a view costs no instruction.

use super::Options;
use super::chain::Pace;
use super::rows::Cut;
use super::scan::Loop;
use super::strips::Looped;
use crate::cpu::layers::Kernel;
use crate::ir::{Graph, Kind, Layer, Liveness, Value};
use crate::storage::Dense;
use crate::{Caller, DType, Type, passes};
use keepdim_autodiff::backend::{Op, Primitive};
use keepdim_kernels::int8::Geometry;
use keepdim_shape::{Layout, Spacing};
use std::any::Any;
use std::sync::Arc;

/// The most bytes of an array, so that a 32-bit processor can address it.
pub(super) const MOST_BYTES: usize = i32::MAX as usize - 8;

/// An array within some storage.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Array {
    pub storage: usize,
    pub dtype: DType,
    pub layout: Layout,
    /// In a chain, the part of it that each strip takes.
    pub cut: Option<Cut>,
}

/// The memory of one array and of its views.
#[derive(Clone)]
pub(super) enum Storage {
    Constant(Arc<Dense>),
    /// A dense array of this type, in the arena.
    Arena(Type),
}

#[derive(Clone)]
pub(super) enum Work {
    Copy,
    /// Moves a whole storage to one that may overlap it.
    Move,
    Op(Op),
    MaxPool {
        spacing: Spacing,
        taps: [usize; 2],
    },
    Layer(Arc<Kernel>),
    Loop(Box<Loop>),
}

#[derive(Clone)]
pub(super) struct Instruction {
    pub work: Work,
    pub inputs: Vec<Array>,
    pub output: Array,
    pub scratch: Option<Array>,
    pub caller: Option<Caller>,
    /// The serial of the graph's value that it computes, if there is one.
    pub serial: Option<u64>,
    /// The layer that it runs, or copies an input for.
    pub layer: Option<Arc<Layer>>,
    /// Its rows in each turn, if it is in a chain.
    pub pace: Option<Pace>,
}

#[derive(Clone, Default)]
pub(super) struct Program {
    pub storages: Vec<Storage>,
    pub instructions: Vec<Instruction>,
    pub inputs: Vec<Array>,
    pub outputs: Vec<Array>,
    pub state: Vec<Array>,
    /// What a run leaves in each array of the state.
    pub next: Vec<Array>,
    pub chains: Vec<Looped>,
    /// The word at which each storage starts, if it is in the arena.
    pub offsets: Vec<usize>,
    pub words: usize,
    pub has_small_code: bool,
    /// The most words that are live at one time.
    pub most_live: usize,
}

/// Lists the values that are too large for a microcontroller.
pub(super) fn check_sizes(graph: &Graph, problems: &mut Vec<String>) {
    let is_large = |ty: &Type| {
        ty.shape().iter().fold(ty.dtype().bytes(), |bytes, &size| bytes.saturating_mul(size.max(1)))
            > MOST_BYTES
    };
    for value in graph.values.iter().filter(|value| is_large(&value.ty)) {
        let call = value.caller().map_or(String::new(), |caller| {
            format!(" of `{}` at {}", caller.operation(), caller.location())
        });
        problems.push(format!("the {}{call} is too large for a 32-bit processor", value.ty));
    }
    for value in &graph.values {
        if let Kind::Scan(scan) = &value.kind {
            check_sizes(&scan.body, problems);
        }
    }
    problems.dedup();
}

impl Program {
    /// Runs the exporter's passes, and lays out the graph. Its arguments are the `state` and then the `inputs`, and its
    /// outputs the new state and then the outputs. Its arrays have no places yet.
    pub fn new(
        mut graph: Graph,
        state: &[Type],
        inputs: &[Type],
        options: &Options,
    ) -> keepdim_kernels::Result<Self> {
        passes::fold_pads(&mut graph);
        passes::recover_max_pools(&mut graph);
        if !options.has_small_code {
            passes::make_float_layers(&mut graph);
        }
        let mut program = Self { has_small_code: options.has_small_code, ..Self::default() };
        let arguments = Vec::from_iter(state.iter().chain(inputs).map(|ty| program.fresh(ty)));
        let mut arrays: Vec<Array> = Vec::with_capacity(graph.values.len());
        for value in &graph.values {
            let inputs: Vec<_> = value.inputs.iter().map(|&input| arrays[input]).collect();
            arrays.push(match &value.kind {
                Kind::Argument(position) => arguments[*position],
                Kind::Constant(dense) => program.constant(dense),
                Kind::Op(op) => match op.view(&inputs[0].layout, value.ty.shape()) {
                    Some(layout) => Array { layout, ..inputs[0] },
                    None => program.emit(Work::Op(*op), inputs, &value.ty, Some(value)),
                },
                &Kind::MaxPool { spacing, taps } => {
                    program.emit(Work::MaxPool { spacing, taps }, inputs, &value.ty, Some(value))
                }
                Kind::Scan(scan) => {
                    let work = Work::Loop(Box::new(program.plan_loop(scan, &inputs, options)?));
                    program.emit(work, inputs, &value.ty, Some(value))
                }
                &Kind::Part(start) => inputs[0].part(start, &value.ty)?,
                #[cfg(feature = "gpu")]
                Kind::Opaque(_) | Kind::Random { .. } => unreachable!("these are only on a GPU"),
                Kind::Accumulate(_) | Kind::Join(_) | Kind::Inference(_) | Kind::Recovered(_) => {
                    unreachable!("the exporter's passes make none")
                }
                Kind::Layer(layer) => {
                    let shapes = Vec::from_iter(inputs.iter().map(|input| *input.layout.shape()));
                    let kernel = Kernel::new(layer, &shapes, value.shape())?;
                    let dense = |input: Array| match input.layout.is_contiguous()
                        || kernel.takes_spaced_rows && has_spaced_rows(&input.layout)
                    {
                        true => input,
                        false => program.copy(input, Some(value)),
                    };
                    let inputs = inputs.into_iter().map(dense).collect();
                    program.emit(Work::Layer(Arc::new(kernel)), inputs, &value.ty, Some(value))
                }
            });
        }
        let (state, inputs) = arguments.split_at(state.len());
        let mut results: Vec<_> = graph.outputs.iter().map(|&id| arrays[id]).collect();
        // A result that is a view of the old state is copied before the state changes. So is an output
        // that is not yet contiguous and in the arena.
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
        let liveness = program.liveness(&results);
        program.instructions.retain(|instruction| liveness.is_needed(instruction.output.storage));
        program.outputs = results.split_off(state.len());
        program.inputs = inputs.to_vec();
        program.state = state.to_vec();
        program.next = results;
        Ok(program)
    }

    /// A new array in the arena.
    pub fn fresh(&mut self, ty: &Type) -> Array {
        self.storages.push(Storage::Arena(*ty));
        Array {
            storage: self.storages.len() - 1,
            dtype: ty.dtype(),
            layout: Layout::contiguous(*ty.shape()),
            cut: None,
        }
    }

    fn constant(&mut self, dense: &Arc<Dense>) -> Array {
        self.storages.push(Storage::Constant(dense.clone()));
        Array {
            storage: self.storages.len() - 1,
            dtype: dense.ty().dtype(),
            layout: *dense.layout(),
            cut: None,
        }
    }

    /// Adds an instruction that computes `of`, and gives its result.
    fn emit(&mut self, work: Work, inputs: Vec<Array>, ty: &Type, of: Option<&Value>) -> Array {
        let output = self.fresh(ty);
        self.instructions.push(Instruction::new(work, inputs, output, of));
        output
    }

    fn copy(&mut self, array: Array, of: Option<&Value>) -> Array {
        self.emit(Work::Copy, vec![array], &array.ty(), of)
    }

    /// The words that `storage` takes in the arena.
    pub fn words_of(&self, storage: usize) -> usize {
        match &self.storages[storage] {
            Storage::Arena(ty) => ty.bytes().div_ceil(8),
            Storage::Constant(_) => 0,
        }
    }

    /// The arrays that outlive a run.
    pub fn results(&self) -> Vec<Array> {
        [&self.outputs[..], &self.next].concat()
    }

    /// The liveness of the storages, if `results` are the outputs.
    pub fn liveness(&self, results: &[Array]) -> Liveness {
        let uses = self.instructions.iter().map(|instruction| {
            (instruction.inputs.iter().map(|input| input.storage), [instruction.output.storage])
        });
        Liveness::new(self.storages.len(), uses, results.iter().map(|result| result.storage))
    }
}

impl Instruction {
    pub fn new(work: Work, inputs: Vec<Array>, output: Array, of: Option<&Value>) -> Self {
        let (caller, serial) = (of.and_then(Value::caller), of.map(|value| value.serial));
        let layer = match of.map(|value| &value.kind) {
            Some(Kind::Layer(layer)) => Some(layer.clone()),
            _ => None,
        };
        Self { work, inputs, output, scratch: None, caller, serial, layer, pace: None }
    }

    /// Where its kernel's windows fall, if it is a layer that has any.
    pub fn geometry(&self) -> Option<Geometry> {
        let Work::Layer(kernel) = &self.work else { return None };
        kernel.arguments.iter().find_map(|it| (&**it as &dyn Any).downcast_ref().copied())
    }

    /// Whether its kernel can write the result over an input that has the same layout.
    pub fn works_in_place(&self) -> bool {
        let has_own_kernel = |op: &Op| {
            matches!(op, Op::Select { .. } | Op::Map { .. } | Op::Cast { .. }) || is_comparison(op)
        };
        match &self.work {
            Work::Copy | Work::Move | Work::MaxPool { .. } | Work::Loop(_) => false,
            Work::Op(Op::SetSlice { .. }) => true,
            Work::Op(op) => op.is_elementwise() && !has_own_kernel(op),
            Work::Layer(kernel) => kernel.works_in_place,
        }
    }

    pub fn may_fail(&self) -> bool {
        match &self.work {
            Work::Op(Op::Gather { .. } | Op::ScatterAdd { .. } | Op::ScatterMax { .. }) => true,
            Work::Op(Op::Cholesky { .. } | Op::Eigh { .. } | Op::Svd { .. }) => true,
            Work::Op(Op::TriangularSolve { .. } | Op::LuSolve { .. }) => true,
            Work::Op(Op::Div { .. }) => !self.output.dtype.is_float(),
            Work::Loop(scan) => scan.body.instructions.iter().any(Self::may_fail),
            _ => false,
        }
    }
}

/// Whether the last axis is dense, and at most one other is longer than 1 and runs forward.
fn has_spaced_rows(layout: &Layout) -> bool {
    let mut axes = layout.shape().iter().zip(layout.strides()).rev();
    axes.next().is_some_and(|(_, &stride)| stride == 1)
        && matches!(Vec::from_iter(axes.filter(|&(&size, _)| size > 1))[..], [(_, 1..)])
}

pub(super) fn is_comparison(op: &Op) -> bool {
    matches!(op, Op::Equal { .. } | Op::NotEqual { .. } | Op::Less { .. } | Op::LessEqual { .. })
}
