//! One fused loop: a pass over a space that computes some stored values together.

use super::affine::Affine;
use super::bands::LARGE;
use super::distinct;
use super::lower::{Form, Lowering, Term, TermId};
use super::memory::{Buffers, Memory, Operand, Slot};
use super::nest::{Nest, is_reused};
use super::pack::{Pack, pack};
use super::program::{Assembler, Program, needed};
use super::root::Root;
use super::sink::Sink;
use crate::buffer::Buffer;
use crate::graph::{Graph, Id};
use crate::{Caller, Error, Type};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{self as shape, Shape};

pub(super) struct Pass {
    pub nest: Nest,
    pub program: Program,
    pub sinks: Vec<Sink>,
    pub space: Shape,
    /// The number of elements in each result.
    pub counts: Vec<usize>,
    /// Whether each is written past the cache.
    pub streamed: Vec<bool>,
    /// The loads that read long runs of a large buffer, once.
    pub streams: Vec<usize>,
    /// Operands that are copied into the order of the loop first. Copy `n` takes the slot `first + n`.
    packs: (Slot, Vec<Pack>),
    checks: Vec<Check>,
    /// Every buffer that it reads.
    pub inputs: Vec<Slot>,
    /// Those that it reads other than by its program's loads.
    wholes: Vec<Slot>,
    /// The name of each op in it, with how often that occurs.
    pub ops: Vec<(&'static str, usize)>,
}

/// Indices that must lie on `axis` of `shape`.
struct Check {
    indices: Operand,
    shape: Shape,
    axis: usize,
    caller: Option<Caller>,
}

impl Pass {
    /// The loop for `roots`, which have one space, in `stage`.
    pub fn new(graph: &Graph, memory: &Memory<'_>, stage: usize, roots: &[Root]) -> Self {
        let mut lowering = Lowering::new(graph, memory, stage, roots[0].space());
        let mut lists = Vec::new();
        for (output, root) in roots.iter().enumerate() {
            lists.push(root.lower(graph, &mut lowering, output).into_iter());
        }
        // Sinks for the same coordinate share terms, whose registers are then soon free.
        let (mut ends, mut sinks) = (Vec::new(), Vec::new());
        while !lists.is_empty() {
            lists.retain_mut(|list| {
                let Some((end, sink)) = list.next() else { return false };
                ends.push(end);
                sinks.push(sink);
                true
            });
        }
        let Lowering { mut terms, fused, .. } = lowering;
        let order = needed(&terms, &ends);

        let load = |id: &TermId| {
            if let Form::Load(slot, at) = terms[*id].form { Some((slot, at)) } else { None }
        };
        let (mut inputs, loads): (Vec<_>, Vec<_>) = order.iter().filter_map(load).unzip();
        let others: Vec<_> = affines(&mut terms, &mut sinks).map(|at| *at).collect();
        let mut nest = Nest::new(&roots[0].space(), &loads, &others, &sinks);
        affines(&mut terms, &mut sinks).for_each(|at| nest.reorder(at));
        let first = memory.owners.len();
        let stored = |slot: Slot| graph.values[memory.owners[slot]].ty.dtype();
        let packs = (first, pack(&mut terms, &order, &nest, first, &stored));

        let program = Assembler::new(&terms, &nest).assemble(graph, memory, &order, &ends, &sinks);
        let outputs: Vec<_> = roots.iter().map(|root| graph.values[root.id].ty).collect();
        nest.fit(&program, &sinks);
        nest.share(program.cost(), &sinks, &outputs.iter().map(Type::bytes).collect::<Vec<_>>());

        let mut wholes: Vec<_> = packs.1.iter().map(|pack| pack.from.slot).collect();
        let (mut checks, mut ops) = (Vec::new(), Vec::<(&str, usize)>::new());
        for id in distinct(fused) {
            wholes.extend(side_inputs(graph, id).iter().map(|&input| memory.operand(input).slot));
            checks.extend(Check::of(graph, memory, id));
            let name = graph.values[id].op().map_or("", Op::name);
            match ops.iter_mut().find(|(known, _)| *known == name) {
                Some((_, count)) => *count += 1,
                None => ops.push((name, 1)),
            }
        }
        inputs.extend(&wholes);
        let is_stream = |&load: &usize| {
            let (slot, at) = &program.loads[load];
            memory.owners.get(*slot).is_some_and(|&id| graph.values[id].ty.bytes() >= LARGE)
                && at.strides[nest.rank() - 1] == 1
                && nest.is_direct(at)
                && !is_reused(&nest.sizes, at)
        };
        // A plan for a long loop holds thousands of these.
        sinks.shrink_to_fit();
        ops.shrink_to_fit();
        let mut inputs = distinct(inputs);
        inputs.shrink_to_fit();
        let streams = (0..program.loads.len()).filter(is_stream).collect();
        let (space, counts) =
            (roots[0].space(), outputs.iter().map(|ty| ty.shape().count()).collect());
        Self {
            nest,
            program,
            sinks,
            space,
            counts,
            streamed: vec![false; roots.len()],
            streams,
            packs,
            checks,
            inputs,
            wholes,
            ops,
        }
    }

    /// Leaves room in the cache for the next tile of what it streams, beside the current one.
    pub fn make_room_to_look_ahead(&mut self) {
        let Self { program, streams, nest, .. } = self;
        let streamed: usize = streams.iter().map(|&load| program.sizes[load]).sum();
        if streamed > 0 && program.instructions.len() > 1 {
            nest.shrink(program.registers * program.element + 2 * streamed);
        }
    }

    /// How parts along `axis` write result `output`. The first sinks are one for each result.
    pub fn sharing(&self, output: usize, axis: usize) -> Sharing {
        let sink = &self.sinks[output];
        match sink.place.strides[axis] as usize * self.nest.sizes[axis] {
            count if count == self.counts[output] => Sharing::Runs,
            0 if sink.merges() => Sharing::Copies,
            _ => Sharing::Whole,
        }
    }

    /// Whether each position on `axis` reads only its own run of `slot`, which has `count` elements.
    pub fn reads_runs(&self, slot: Slot, count: usize, axis: usize) -> bool {
        let sizes = &self.nest.sizes;
        let is_own = |at: &Affine| {
            let others = (0..sizes.len()).filter(|&other| other != axis);
            let reach: usize =
                others.map(|other| (sizes[other] - 1) * at.strides[other].max(0) as usize).sum();
            at.strides[axis] > 0
                && at.strides[axis] as usize * sizes[axis] == count
                && at.offset + reach < count / sizes[axis]
        };
        !self.wholes.contains(&slot)
            && self.program.loads.iter().all(|(read, at)| *read != slot || is_own(at))
    }

    /// Checks its indices, and makes its packed copies.
    pub fn prepare(&self, buffers: &Buffers) -> Result<Vec<Buffer>, Error> {
        self.checks.iter().try_for_each(|check| check.run(buffers))?;
        Ok(self.packs.1.iter().map(|pack| pack.run(buffers)).collect::<Result<_, _>>()?)
    }

    /// Which packed copy has this slot, if one does.
    pub fn pack(&self, slot: Slot) -> Option<usize> {
        slot.checked_sub(self.packs.0)
    }
}

/// How the parts of a loop write one of its results.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    /// Each has a run of it to itself.
    Runs,
    /// Each has a copy of all of it, and the copies are merged.
    Copies,
    /// They take turns at it.
    Whole,
}

/// Everything that moves with the loop.
fn affines<'a>(
    terms: &'a mut [Term],
    sinks: &'a mut [Sink],
) -> impl Iterator<Item = &'a mut Affine> {
    let of_terms = terms.iter_mut().flat_map(|term| match &mut term.form {
        Form::Load(_, at) => [Some(at), None, None],
        Form::Scatter(parts) => {
            let (picks, values) = &mut **parts;
            [&mut picks.positions, &mut picks.indices.first, &mut values.first].map(Some)
        }
        _ => [None, None, None],
    });
    of_terms.flatten().chain(sinks.iter_mut().flat_map(Sink::affines))
}

/// The inputs of a fused value that are not read as terms.
fn side_inputs(graph: &Graph, id: Id) -> &[Id] {
    let value = &graph.values[id];
    match value.op() {
        Some(Op::ScatterAdd { .. }) => &value.inputs,
        Some(Op::Gather { .. }) => &value.inputs[1..],
        Some(Op::Map { kernel, .. }) => &value.inputs[kernel.arity()..],
        _ => &[],
    }
}

impl Check {
    fn of(graph: &Graph, memory: &Memory<'_>, id: Id) -> Option<Self> {
        let value = &graph.values[id];
        let (axis, indexed) = match *value.op()? {
            Op::Gather { axis, .. } => (axis, &graph.values[value.inputs[0]]),
            Op::ScatterAdd { axis, .. } => (axis, value),
            _ => return None,
        };
        let indices = memory.operand(value.inputs[1]);
        Some(Self { indices, shape: *indexed.ty.shape(), axis, caller: value.caller })
    }

    fn run(&self, buffers: &Buffers) -> Result<(), Error> {
        let (indices, axis) =
            (bytemuck::cast_slice::<u8, i64>(buffers.bytes(self.indices.slot)), self.axis);
        let mut indices = self.indices.layout.offsets().map(|offset| indices[offset]);
        match indices
            .find(|&index| !usize::try_from(index).is_ok_and(|index| index < self.shape[axis]))
        {
            Some(index) => Err(super::blame(
                shape::Error::Index { index, axis, shape: (&self.shape).into() },
                self.caller,
            )),
            None => Ok(()),
        }
    }
}
