//! Joins tasks over the same rows into one step, which goes a band of rows at a time.
//!
//! Layer norm is three loops, with a reduction between each two. Band by band they read memory once,
//! and what they pass on never leaves the cache.

use super::distinct;
use super::memory::Slot;
use super::nest::{Cut, PARTIAL_BYTES};
use super::pass::Sharing;
use super::step::{MOST_PARTS, Step, Task, Work};
use crate::Type;
use crate::parallel::BAND_BYTES;
use keepdim_kernels::fused::streaming_pays;

/// With fewer bytes than this, a task stays in the cache whole.
pub(super) const LARGE: usize = 4 * BAND_BYTES;

/// Each task holds its own band of results until the part ends.
const MOST_TASKS: usize = 12;

/// A task, and the same work as a loop if it is a kernel that cannot go by bands.
pub(super) struct Candidate {
    pub task: Task,
    pub banded: Option<Task>,
}

impl Candidate {
    fn banded(&self) -> &Task {
        self.banded.as_ref().unwrap_or(&self.task)
    }
}

pub(super) struct Bands<'a> {
    /// The type of each slot.
    types: &'a [Type],
    steps: Vec<Step>,
    open: Vec<Candidate>,
    /// The greatest common divisor of the open tasks' rows.
    units: usize,
    /// The most bytes that one of them streams, and the bytes of all that their parts must copy.
    bytes: [usize; 2],
    /// The bytes of the results of the tasks that have gone ahead of the open ones.
    overtaken: usize,
}

impl<'a> Bands<'a> {
    pub fn new(types: &'a [Type]) -> Self {
        Self { types, steps: Vec::new(), open: Vec::new(), units: 0, bytes: [0; 2], overtaken: 0 }
    }

    /// The open task that makes `slot`, and which of its results that is.
    fn maker(&self, slot: Slot) -> Option<(&Task, usize)> {
        let mut tasks = self.open.iter().map(Candidate::banded);
        tasks
            .find_map(|task| Some((task, task.results.iter().position(|&(made, _)| made == slot)?)))
    }

    pub fn follows(&self, task: &Task) -> bool {
        !self.open.is_empty() && task.inputs().into_iter().any(|slot| self.maker(slot).is_some())
    }

    /// The bytes of its inputs and results.
    pub fn streamed(&self, task: &Task) -> usize {
        let slots = task.slots();
        slots.fold(0, |sum: usize, slot| sum.saturating_add(self.types[slot].bytes()))
    }

    pub fn push(&mut self, candidate: Candidate) {
        let (follows, is_large) =
            (self.follows(&candidate.task), self.streamed(&candidate.task) >= LARGE);
        let mut joined = (follows || is_large).then(|| self.joined(candidate.banded())).flatten();
        if joined.is_none() && follows {
            self.close();
            joined = is_large.then(|| self.joined(candidate.banded())).flatten();
        }
        match joined {
            Some(joined) => {
                (self.units, self.bytes) = joined;
                self.open.push(candidate);
            }
            None => {
                // The open tasks keep their inputs in memory, so they do not wait for much else.
                let bytes = candidate.task.results.iter().map(|(_, ty)| ty.bytes());
                self.overtaken = bytes.fold(self.overtaken, usize::saturating_add);
                if self.open.is_empty() || self.overtaken > LARGE {
                    self.close();
                }
                self.alone(candidate.task);
            }
        }
    }

    /// What `units` and `bytes` become with `task`, if it can join.
    fn joined(&self, task: &Task) -> Option<(usize, [usize; 2])> {
        let (mut rows, mut copied) = (rows(task)?, self.bytes[1]);
        for (output, (_, ty)) in task.results.iter().enumerate() {
            match sharing(task, output) {
                Sharing::Runs => {}
                Sharing::Copies => copied += ty.bytes(),
                Sharing::Whole => return None,
            }
        }
        for slot in task.inputs() {
            let Some((maker, output)) = self.maker(slot) else { continue };
            (self.reads_in_order(task, slot) && sharing(maker, output) == Sharing::Runs)
                .then_some(())?;
        }
        let mut units = self.units;
        while rows > 0 {
            (units, rows) = (rows, units % rows);
        }
        let streamed = self.streamed(task).max(self.bytes[0]);
        let bands = streamed / BAND_BYTES;
        let fits = units >= bands.min(8)
            && copied.saturating_mul(bands.min(MOST_PARTS)) <= PARTIAL_BYTES.min(streamed / 8);
        (fits && self.open.len() < MOST_TASKS).then_some((units, [streamed, copied]))
    }

    /// Whether each band of `task` reads only its own run of `slot`.
    fn reads_in_order(&self, task: &Task, slot: Slot) -> bool {
        let count = self.types[slot].shape().count();
        match &task.work {
            Work::Kernel(kernel) => kernel.inputs[0].layout.shape().count() == count,
            Work::Whole(..) => false,
            Work::Loop(pass) => pass.reads_runs(slot, count, pass.nest.outermost()),
        }
    }

    fn alone(&mut self, mut task: Task) {
        if let Work::Loop(pass) = &mut task.work {
            pass.make_room_to_look_ahead();
        }
        let bands = task.pass().map_or(1, |pass| pass.nest.parts());
        self.step(vec![task], bands, Vec::new());
    }

    fn step(&mut self, tasks: Vec<Task>, bands: usize, streams: Vec<(Slot, usize)>) {
        self.steps.push(Step { tasks, bands, streams, locals: Vec::new(), frees: Vec::new() });
    }

    fn close(&mut self) {
        let (open, units, [streamed, _]) = (std::mem::take(&mut self.open), self.units, self.bytes);
        (self.units, self.bytes, self.overtaken) = Default::default();
        if open.len() < 2 {
            return open.into_iter().for_each(|candidate| self.alone(candidate.task));
        }
        let band = units.div_ceil(streamed / BAND_BYTES);
        let mut tasks: Vec<_> =
            open.into_iter().map(|candidate| candidate.banded.unwrap_or(candidate.task)).collect();
        for task in &mut tasks {
            let step = rows(task).unwrap_or(units) / units * band;
            match &mut task.work {
                Work::Kernel(kernel) => kernel.step = step,
                Work::Whole(..) => {}
                Work::Loop(pass) => pass.nest.cut = Cut { axis: pass.nest.outermost(), step },
            }
        }
        let (mut streams, mut seen) = (Vec::new(), Vec::new());
        for task in &tasks {
            // A kernel asks for its own input, so the memory is busy during that too.
            for slot in task.inputs().into_iter().filter(|_| task.pass().is_some()) {
                let bytes = self.types[slot].bytes();
                if !seen.contains(&slot) && bytes >= LARGE / 4 && self.reads_in_order(task, slot) {
                    streams.push((slot, bytes / units * band));
                }
            }
            seen.extend(task.slots());
        }
        self.step(tasks, units.div_ceil(band), streams);
    }

    /// The steps, each of which knows what it is the last to need.
    pub fn finish(mut self, outputs: impl Iterator<Item = Slot>) -> Vec<Step> {
        self.close();
        let mut is_needed = vec![false; self.types.len()];
        outputs.for_each(|slot| is_needed[slot] = true);
        for step in self.steps.iter_mut().rev() {
            for task in step.tasks.iter().filter(|_| step.tasks.len() > 1) {
                let runs = task
                    .results
                    .iter()
                    .enumerate()
                    .filter(|&(output, _)| sharing(task, output) == Sharing::Runs);
                step.locals
                    .extend(runs.map(|(_, &(slot, _))| slot).filter(|&slot| !is_needed[slot]));
            }
            // A step that touches more than the cache holds would only evict its own results.
            let touched = distinct(step.tasks.iter().flat_map(Task::slots).collect());
            let slots = touched.iter().filter(|slot| !step.locals.contains(slot));
            let bytes = slots.map(|&slot| self.types[slot].bytes());
            let is_too_large = streaming_pays(bytes.fold(0, usize::saturating_add));
            let read: Vec<_> = if is_too_large {
                step.tasks.iter().flat_map(Task::inputs).collect()
            } else {
                Vec::new()
            };
            for task in step.tasks.iter_mut().filter(|_| is_too_large) {
                if let Work::Loop(pass) = &mut task.work {
                    pass.streamed = task
                        .results
                        .iter()
                        .map(|(slot, ty)| ty.bytes() >= LARGE && !read.contains(slot))
                        .collect();
                }
            }
            step.frees = touched;
            step.frees.retain(|&slot| !std::mem::replace(&mut is_needed[slot], true));
            step.frees.shrink_to_fit();
        }
        self.steps.shrink_to_fit();
        self.steps
    }
}

/// The size of the axis along which it can go by bands.
fn rows(task: &Task) -> Option<usize> {
    match &task.work {
        Work::Kernel(kernel) => kernel.rows(),
        Work::Whole(..) => None,
        Work::Loop(pass) => Some(pass.nest.sizes[pass.nest.outermost()]),
    }
}

fn sharing(task: &Task, output: usize) -> Sharing {
    match &task.work {
        Work::Kernel(_) | Work::Whole(..) => Sharing::Runs,
        Work::Loop(pass) => pass.sharing(output, pass.nest.outermost()),
    }
}
