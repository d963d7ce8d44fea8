//! Puts loops into the dispatch that makes their input, which saves a launch and a trip through memory.
//!
//! - A loop over the same rows as an earlier one becomes its next *phase*. A layer norm is then one dispatch.
//! - An elementwise loop over the result of a product or of attention becomes its *epilogue*.
//!
//! Either way, a thread may read only what it has computed itself, or what the lanes of its row have reduced together.

use super::geometry::{Geometry, MOST_MERGED, MOST_TURNS, Order, Phase};
use super::kernels::Head;
use super::part::{Form, Part, dense};
use super::reducer::Reducer;
use super::shader::{Slots, TOO_LARGE};
use super::{Result, Step};
use crate::loops::{Affine, Slot, distinct};
use crate::{DType, Type};
use keepdim_shape::{AxisSet, Shape};

/// The most phases in a dispatch. More would share a shader with little else.
const MOST_PHASES: usize = 12;

pub(super) enum Work {
    Loops(Group),
    Headed(Box<Head>, Option<Part>),
    /// A copy of all of this slot, which is left out if nothing reads that afterwards.
    Copy(Slot, Group),
    Step(Step),
}

pub(super) struct Group {
    pub geometry: Geometry,
    pub phases: Vec<Phase>,
    /// If rows are cut: for each output, the slot and the first position of each field of its states. For a top-k, those
    /// of its values.
    pub states: Vec<Vec<(Slot, usize)>>,
}

impl Work {
    /// Each slot that it uses, perhaps with repeats, and whether it writes that.
    pub fn slots(&self) -> Vec<(Slot, bool)> {
        let of = |part: &Part| {
            let results = part.outputs.iter().map(|output| (output.slot, true));
            Vec::from_iter(part.inputs().map(|slot| (slot, false)).chain(results))
        };
        match self {
            Self::Loops(Group { phases, states, .. })
            | Self::Copy(_, Group { phases, states, .. }) => {
                let states = states.iter().flatten().map(|&(slot, _)| (slot, true));
                phases.iter().flat_map(|phase| of(&phase.part)).chain(states).collect()
            }
            Self::Headed(head, epilogue) => {
                let inputs = head.inputs.iter().map(|input| (input.slot, false));
                inputs.chain([(head.result, true)]).chain(epilogue.iter().flat_map(of)).collect()
            }
            Self::Step(step) => step.slots(),
        }
    }

    /// Takes `part` in, or gives it back.
    fn absorb(&mut self, part: Part, slots: &Slots) -> Option<Part> {
        let own = self.slots().into_iter().map(|(slot, _)| slot).filter(|&it| !slots.is_scalar[it]);
        if distinct(own.chain(part.arrays(slots)).collect()).len() > slots.abilities.bindings {
            return Some(part);
        }
        match self {
            Self::Loops(group) => group.absorb(part),
            Self::Headed(head, epilogue @ None) if is_epilogue(&part, head.result, slots) => {
                epilogue.replace(part)
            }
            _ => Some(part),
        }
    }
}

fn is_epilogue(part: &Part, slot: Slot, slots: &Slots) -> bool {
    let (axes, own) = (Vec::from_iter(part.axes().iter()), dense(&part.space));
    let is_own = |at: &Affine| at.offset == 0 && walk(part, at, &axes) == walk(part, &own, &axes);
    part.reduction().is_none()
        && part.cost()[0] < MOST_TURNS / 256
        && part.space.count() == slots.types[slot].shape().count()
        && reads(part, slot).all(|at| at.is_some_and(is_own))
}

/// Each position at which `part` reads `slot`, or `None` where that depends on the data.
fn reads(part: &Part, slot: Slot) -> impl Iterator<Item = Option<&Affine>> {
    part.terms.iter().filter_map(move |term| match &term.form {
        Form::Load(own, at) if *own == slot => Some(term.arguments.is_empty().then_some(at)),
        Form::Scatter { lines, .. } if lines.iter().any(|line| line.0 == slot) => Some(None),
        _ => None,
    })
}

/// The sizes and strides of `at` on `axes`, merged where they can be. Two loops that agree on these visit the same
/// elements in the same order.
fn walk(part: &Part, at: &Affine, axes: &[usize]) -> Vec<(usize, isize)> {
    let is_even = |&a: &usize, &b: &usize| at.strides[a] == at.strides[b] * part.space[b] as isize;
    let merged = |run: &[usize]| {
        (run.iter().map(|&axis| part.space[axis]).product(), at.strides[run[run.len() - 1]])
    };
    axes.chunk_by(is_even).map(merged).collect()
}

impl Group {
    /// The group that starts with `part`. If that cuts its rows, a second loop merges their states.
    pub fn start(part: Part, may_cut: bool, slots: &mut Slots) -> Result<(Self, Option<Part>)> {
        let outer = part.reduction().map_or(AxisSet::EMPTY, |output| part.moving(&output.place));
        let mut phase = Phase::new(part, outer);
        if phase.sizes().iter().any(|&size| size > i32::MAX as usize) {
            return Err(TOO_LARGE);
        }
        let geometry = Geometry::choose(&mut phase, may_cut);
        let Geometry { rows, splits, .. } = geometry;
        // States of one dtype share a slot.
        let mut shared = Vec::<Slot>::new();
        let mut reserve = |dtype: DType, count: usize| {
            let known = shared.iter().copied().find(|&slot| slots.dtype(slot) == dtype);
            let slot = known.map_or_else(|| slots.temporary(dtype, 0), Ok)?;
            let start = slots.types[slot].shape().count();
            shared.push(slot);
            slots.types[slot] = Type::new(dtype, Shape::new([start.saturating_add(count)])?);
            Ok((slot, start))
        };
        let states = phase.part.outputs.iter().map(|output| {
            let dtype = phase.part.terms[output.terms[0]].dtype;
            match output.reducer {
                Reducer::TopK { width, .. } => Ok(vec![reserve(dtype, rows * width)?]),
                _ if geometry.has_whole_rows() => Ok(Vec::new()),
                reducer => {
                    reducer.fields(dtype).into_iter().map(|it| reserve(it, rows * splits)).collect()
                }
            }
        });
        let states = states.collect::<Result<Vec<_>>>()?;
        let group = Self { geometry, phases: vec![phase], states };
        let merge = group.merge(slots)?;
        Ok((group, merge))
    }

    /// The loop that reduces its states, which lie as `[splits, rows]`.
    fn merge(&self, slots: &Slots) -> Result<Option<Part>> {
        let Phase { part, outer, .. } = &self.phases[0];
        let sizes =
            [self.geometry.splits].into_iter().chain(outer.iter().map(|&axis| part.space[axis]));
        let outputs = part.outputs.iter().zip(&self.states);
        let mut outputs = outputs.filter(|(output, states)| {
            !states.is_empty() && !matches!(output.reducer, Reducer::TopK { .. })
        });
        if outputs.clone().next().is_none() {
            return Ok(None);
        }
        let merge = Part {
            is_partial: part.is_partial,
            ..Part::over(Shape::new(&Vec::from_iter(sizes)[..])?)
        };
        Ok(Some(outputs.by_ref().fold(merge, |mut merge, (output, states)| {
            let load = |&(slot, offset): &(Slot, usize)| {
                merge.term(
                    Form::Load(slot, Affine { offset, ..dense(&merge.space) }),
                    slots.dtype(slot),
                    &[],
                )
            };
            let (terms, mut place) = (Vec::from_iter(states.iter().map(load)), Affine::default());
            place.offset = output.place.offset;
            outer
                .iter()
                .zip(1..)
                .for_each(|(&axis, k)| place.strides[k] = output.place.strides[axis]);
            merge.output(output.reducer, &terms, output.slot, place)
        })))
    }

    /// Makes `part` its next phase, or gives it back.
    fn absorb(&mut self, part: Part) -> Option<Part> {
        let outer = match part.reduction() {
            Some(output) => part.moving(&output.place),
            None => self.rows_in(&part),
        };
        let mut phase = Phase::new(part, outer);
        if !(self.has_room_for(&mut phase) && self.is_read_in_step(&phase)) {
            return Some(phase.part);
        }
        self.phases.push(phase);
        None
    }

    /// The axes of an elementwise `part` that may number the rows: those along which it reads a result for each row.
    fn rows_in(&self, part: &Part) -> AxisSet {
        let results = self.phases.iter().flat_map(|phase| {
            let outputs = phase.part.outputs.iter();
            outputs.filter(|output| output.reducer != Reducer::Store || phase.inner.is_empty())
        });
        let positions = results.flat_map(|output| reads(part, output.slot)).flatten();
        positions.map(|at| part.moving(at)).fold(AxisSet::EMPTY, AxisSet::union)
    }

    fn has_room_for(&self, phase: &mut Phase) -> bool {
        let (geometry, first, [rows, points]) = (&self.geometry, &self.phases[0], phase.sizes());
        let turns = |phase: &Phase| {
            phase.sizes()[1]
                .min(geometry.span * 4)
                .div_ceil(geometry.lanes)
                .saturating_mul(phase.part.cost()[0] + 1)
        };
        let reduces = phase.part.reduction().is_some();
        let suits = if !geometry.has_whole_rows() {
            !reduces && first.part.reduction().is_none() && points == first.sizes()[1]
        } else if matches!(geometry.order, Order::Tiled { .. }) {
            !reduces && points == 1
        } else {
            let outputs = &phase.part.outputs;
            points <= 4 * first.sizes()[1]
                && outputs.len() <= MOST_MERGED
                && !outputs.iter().any(|output| matches!(output.reducer, Reducer::TopK { .. }))
        };
        suits
            && rows == geometry.rows
            && self.phases.len() < MOST_PHASES
            && !first.part.is_partial
            && self.phases.iter().map(turns).sum::<usize>().saturating_add(turns(phase))
                <= MOST_TURNS
    }

    /// Whether each thread would read of the results so far only what it has at hand.
    fn is_read_in_step(&self, reader: &Phase) -> bool {
        self.phases.iter().all(|writer| {
            writer.part.outputs.iter().all(|output| {
                let is_same = |at: &Affine, axes: fn(&Phase) -> &[usize]| {
                    walk(&reader.part, at, axes(reader))
                        == walk(&writer.part, &output.place, axes(writer))
                };
                let is_at_hand = |at: &Affine| match output.reducer {
                    Reducer::ExpSum { .. } | Reducer::TopK { .. } => false,
                    Reducer::Store if !writer.inner.is_empty() => is_same(at, |phase| &phase.inner),
                    _ => !reader.is_inner(reader.part.moving(at)),
                };
                reads(&reader.part, output.slot).all(|at| {
                    at.is_some_and(|at| {
                        at.offset == output.place.offset
                            && is_same(at, |phase| &phase.outer)
                            && is_at_hand(at)
                    })
                })
            })
        })
    }
}

/// The work of a plan so far, in order.
#[derive(Default)]
pub(super) struct Agenda {
    /// A gap is left where work has moved to the end. Each has whether other work reads its results.
    entries: Vec<Option<(Work, bool)>>,
    /// For each slot, the last entry that wrote it.
    writers: Vec<Option<usize>>,
}

impl Agenda {
    pub fn push(&mut self, work: Work) {
        self.entries.push(Some((work, false)));
        self.note(self.entries.len() - 1);
    }

    fn writer(&self, slot: Slot) -> Option<usize> {
        self.writers.get(slot).copied().flatten()
    }

    /// Records what the entry at `position` reads and writes.
    fn note(&mut self, position: usize) {
        let mut slots =
            self.entries[position].iter().flat_map(|(work, _)| work.slots()).collect::<Vec<_>>();
        slots.sort_by_key(|&(_, writes)| !writes);
        for (slot, writes) in slots {
            if writes {
                self.writers.resize(self.writers.len().max(slot + 1), None);
                self.writers[slot] = Some(position);
            } else if let Some(writer) = self.writer(slot).filter(|&writer| writer != position) {
                self.entries[writer].iter_mut().for_each(|(_, is_read)| *is_read = true);
            }
        }
    }

    /// Adds `part` to work that writes one of its inputs, if it can, and otherwise as new work.
    pub fn add(&mut self, mut part: Part, slots: &mut Slots) -> Result {
        if part.space.count() == 0 {
            return Ok(());
        }
        let writers = distinct(part.inputs().filter_map(|slot| self.writer(slot)).collect());
        for (rank, &position) in writers
            .iter()
            .rev()
            .enumerate()
            .filter(|_| !part.is_partial)
            .take(4)
            .collect::<Vec<_>>()
        {
            // The last writer has all the other inputs before it. An earlier one must move to the end, past no reader.
            let Some((work, false)) =
                self.entries[position].as_mut().map(|(work, is_read)| (work, rank > 0 && *is_read))
            else {
                continue;
            };
            let Some(refused) = work.absorb(part, slots) else {
                match self.entries[position].take_if(|_| rank > 0) {
                    Some((work, _)) => self.push(work),
                    None => self.note(position),
                }
                return Ok(());
            };
            part = refused;
        }
        let mut next = Some((part, true));
        while let Some((part, may_cut)) = next {
            let (group, merge) = Group::start(part, may_cut, slots)?;
            self.push(Work::Loops(group));
            next = merge.map(|merge| (merge, false));
        }
        Ok(())
    }

    pub fn into_work(self) -> Vec<Work> {
        self.entries.into_iter().flatten().map(|(work, _)| work).collect()
    }
}
