//! A fused loop that is ready to run on the CPU.

use super::bands::LARGE;
use super::nest::{Nest, is_reused};
use super::pack::{Pack, pack};
use super::program::{Assembler, Program, needed};
use super::select::{Selected, select};
use super::{Buffers, blame};
use crate::loops::{Affine, IndexCheck, Loop, Sink, Slot, Term, TermId, distinct};
use crate::storage::Buffer;
use crate::{Error, Type};
use keepdim_shape::{self as shape, Shape};

pub(super) struct TiledLoop {
    pub nest: Nest,
    pub program: Program,
    /// The first are one for each result, in order.
    pub sinks: Vec<Sink>,
    pub space: Shape,
    /// The number of elements in each result.
    pub counts: Vec<usize>,
    /// For each result, whether it is written with non-temporal stores, which bypass the cache.
    pub bypasses_cache: Vec<bool>,
    /// The loads that read long runs of a large buffer, once, and so are worth prefetching.
    pub prefetched_loads: Vec<usize>,
    /// Operands that are copied into the order of the loop first. Copy `n` has the slot `first_pack + n`.
    packs: Vec<Pack>,
    first_pack: Slot,
    checks: Vec<IndexCheck>,
    /// Every slot that it reads.
    pub inputs: Vec<Slot>,
    /// Those that it reads other than by its program's loads, and so needs whole.
    whole_inputs: Vec<Slot>,
    pub summary: Vec<(&'static str, usize)>,
}

impl TiledLoop {
    /// `types` has the type of every slot.
    pub fn new(fused: Loop, results: &[(Slot, Type)], types: &[Type]) -> Self {
        let (mut terms, ends) = select(&fused);
        let Loop {
            space,
            functions,
            sinks,
            side_inputs: mut whole_inputs,
            checks,
            mut summary,
            ..
        } = fused;
        let mut sinks = Vec::from_iter(sinks.into_iter().map(|(_, sink)| sink));
        let order = needed(&terms, &ends);

        let load = |id: &TermId| {
            if let Selected::Load(slot, at) = terms[*id].form { Some((slot, at)) } else { None }
        };
        let (mut inputs, loads): (Vec<_>, Vec<_>) = order.iter().filter_map(load).unzip();
        let others: Vec<_> = affines(&mut terms, &mut sinks).map(|at| *at).collect();
        let mut nest = Nest::new(&space, &loads, &others, &sinks);
        affines(&mut terms, &mut sinks).for_each(|at| nest.reorder(at));
        let packs = pack(&mut terms, &order, &nest, types);

        let program = Assembler::new(&terms, &nest).assemble(&functions, &order, &ends, &sinks);
        nest.size_tile(&program, &sinks);
        nest.cut_for_threads(
            program.cost(),
            &sinks,
            &Vec::from_iter(results.iter().map(|(_, ty)| ty.bytes())),
        );

        let is_prefetched = |&load: &usize| {
            let (slot, at) = &program.loads[load];
            types.get(*slot).is_some_and(|ty| ty.bytes() >= LARGE)
                && at.strides[nest.rank() - 1] == 1
                && nest.is_direct(at)
                && !is_reused(&nest.sizes, at)
        };
        let prefetched_loads = (0..program.loads.len()).filter(is_prefetched).collect();
        whole_inputs.extend(packs.iter().map(|pack| pack.from.slot));
        inputs.extend(&whole_inputs);
        let mut inputs = distinct(inputs);
        // A plan for a long loop holds thousands of these.
        inputs.shrink_to_fit();
        sinks.shrink_to_fit();
        summary.shrink_to_fit();
        Self {
            nest,
            program,
            sinks,
            space,
            counts: results.iter().map(|(_, ty)| ty.shape().count()).collect(),
            bypasses_cache: vec![false; results.len()],
            prefetched_loads,
            packs,
            first_pack: types.len(),
            checks,
            inputs,
            whole_inputs,
            summary,
        }
    }

    /// Shrinks the tile, so that the prefetched next one fits the cache beside the current one.
    pub fn make_room_to_prefetch(&mut self) {
        let Self { program, prefetched_loads, nest, .. } = self;
        let bytes: usize = prefetched_loads.iter().map(|&load| program.load_bytes[load]).sum();
        if bytes > 0 && program.instructions.len() > 1 {
            nest.shrink_tile(program.registers * program.element_bytes + 2 * bytes);
        }
    }

    /// How parts that are cut along `axis` would write result number `output`.
    pub fn sharing(&self, output: usize, axis: usize) -> Sharing {
        let sink = &self.sinks[output];
        match sink.place.strides[axis] as usize * self.nest.sizes[axis] {
            count if count == self.counts[output] => Sharing::Runs,
            0 if sink.merges() => Sharing::Copies,
            _ => Sharing::Interleaved,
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
        !self.whole_inputs.contains(&slot)
            && self.program.loads.iter().all(|(read, at)| *read != slot || is_own(at))
    }

    /// Checks its indices, and makes its packed copies.
    pub fn prepare(&self, buffers: &Buffers) -> Result<Vec<Buffer>, Error> {
        self.checks.iter().try_for_each(|check| check_indices(check, buffers))?;
        Ok(self.packs.iter().map(|pack| pack.run(buffers)).collect::<Result<_, _>>()?)
    }

    /// Which packed copy has this slot, if one does.
    pub fn pack(&self, slot: Slot) -> Option<usize> {
        slot.checked_sub(self.first_pack)
    }
}

/// How the parts of a loop write one of its results.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    /// Each part has a contiguous run of the result to itself.
    Runs,
    /// Each reduces into a copy of all of it, and the copies are merged.
    Copies,
    /// Each has elements of its own, but not in one run. So the parts write them under a lock.
    Interleaved,
}

/// Every position that moves with the loop.
fn affines<'a>(
    terms: &'a mut [Term<Selected>],
    sinks: &'a mut [Sink],
) -> impl Iterator<Item = &'a mut Affine> {
    let of_terms = terms.iter_mut().flat_map(|term| match &mut term.form {
        Selected::Load(_, at) => [Some(at), None, None],
        Selected::Scatter(parts) => {
            let (picks, values) = &mut **parts;
            [&mut picks.positions, &mut picks.indices.first, &mut values.first].map(Some)
        }
        _ => [None, None, None],
    });
    of_terms.flatten().chain(sinks.iter_mut().flat_map(Sink::affines))
}

fn check_indices(
    &IndexCheck { ref indices, ref shape, axis, caller }: &IndexCheck,
    buffers: &Buffers,
) -> Result<(), Error> {
    let elements = bytemuck::cast_slice::<u8, i64>(buffers.bytes(indices.slot));
    let is_outside = |&index: &i64| !usize::try_from(index).is_ok_and(|index| index < shape[axis]);
    match indices.layout.offsets().map(|offset| elements[offset]).find(is_outside) {
        Some(index) => Err(blame(shape::Error::Index { index, axis, shape: shape.into() }, caller)),
        None => Ok(()),
    }
}
