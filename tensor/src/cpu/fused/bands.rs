//! Cache blocking: joins tasks over the same rows into one step, which goes a *band* of rows at a time.
//!
//! Layer norm is three loops, with a reduction between each two. Band by band they read memory once,
//! and what they pass on never leaves the cache.

use super::nest::PARTIAL_BYTES;
use super::step::{MOST_PARTS, Step};
use super::task::{Task, Work};
use super::tiled::Sharing;
use crate::Type;
use crate::cpu::threads::BAND_BYTES;
use crate::ir::Liveness;
use crate::loops::{Slot, distinct};
use keepdim_kernels::fused::streaming_pays;

/// With fewer bytes than this, a task stays in the cache whole.
pub(super) const LARGE: usize = 4 * BAND_BYTES;

/// The most tasks in a step. Each holds a band of its results in the cache.
const MOST_TASKS: usize = 12;

/// A task, and the same work as a loop if it is a kernel that cannot go by bands.
struct Candidate {
    task: Task,
    as_loop: Option<Task>,
}

impl Candidate {
    fn banded(&self) -> &Task {
        self.as_loop.as_ref().unwrap_or(&self.task)
    }
}

/// What decides the size of the bands of some tasks.
#[derive(Clone, Copy, Default)]
struct Extent {
    /// The greatest common divisor of their rows. A band is a whole number of these units.
    units: usize,
    /// The most bytes that one of them reads and writes.
    traffic: usize,
    /// The bytes of their results of which each part needs a copy.
    copied: usize,
}

/// Takes tasks in order, and groups them into steps.
pub(super) struct Bands<'a> {
    /// The type of each slot.
    types: &'a [Type],
    steps: Vec<Step>,
    /// The tasks of the step that later ones may still join.
    open: Vec<Candidate>,
    extent: Extent,
    /// The bytes of the results of unrelated tasks that have gone ahead of the open ones.
    overtaken: usize,
}

impl<'a> Bands<'a> {
    pub fn new(types: &'a [Type]) -> Self {
        Self { types, steps: Vec::new(), open: Vec::new(), extent: Extent::default(), overtaken: 0 }
    }

    /// The open task that writes `slot`, and which of its results that is.
    fn producer(&self, slot: Slot) -> Option<(&Task, usize)> {
        let mut tasks = self.open.iter().map(Candidate::banded);
        tasks.find_map(|task| Some((task, task.outputs().position(|made| made == slot)?)))
    }

    /// The bytes of the inputs and results of `task`.
    fn traffic(&self, task: &Task) -> usize {
        task.slots().fold(0, |sum: usize, slot| sum.saturating_add(self.types[slot].bytes()))
    }

    /// Adds `task`. `as_loop` gives the same work as a loop, if it has that form.
    pub fn push(&mut self, task: Task, as_loop: impl FnOnce() -> Option<Task>) {
        let reads_open = !self.open.is_empty()
            && task.inputs().into_iter().any(|slot| self.producer(slot).is_some());
        let is_large = self.traffic(&task) >= LARGE;
        let may_join = reads_open || is_large;
        let as_loop = if may_join && task.rows().is_none() { as_loop() } else { None };
        let candidate = Candidate { task, as_loop };
        let mut extent = may_join.then(|| self.extent_with(candidate.banded())).flatten();
        if extent.is_none() && reads_open {
            self.close();
            extent = is_large.then(|| self.extent_with(candidate.banded())).flatten();
        }
        match extent {
            Some(extent) => {
                self.extent = extent;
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

    /// The extent of the open tasks and `task` together, if it can join them.
    fn extent_with(&self, task: &Task) -> Option<Extent> {
        let (mut rows, Extent { mut units, traffic, mut copied }) = (task.rows()?, self.extent);
        for (output, (_, ty)) in task.results.iter().enumerate() {
            match task.sharing_by_rows(output) {
                Sharing::Runs => {}
                Sharing::Copies => copied += ty.bytes(),
                Sharing::Interleaved => return None,
            }
        }
        for slot in task.inputs() {
            let Some((producer, output)) = self.producer(slot) else { continue };
            (self.reads_in_order(task, slot) && producer.sharing_by_rows(output) == Sharing::Runs)
                .then_some(())?;
        }
        while rows > 0 {
            (units, rows) = (rows, units % rows);
        }
        let traffic = self.traffic(task).max(traffic);
        let bands = traffic / BAND_BYTES;
        let fits = units >= bands.min(8)
            && copied.saturating_mul(bands.min(MOST_PARTS)) <= PARTIAL_BYTES.min(traffic / 8);
        (fits && self.open.len() < MOST_TASKS).then_some(Extent { units, traffic, copied })
    }

    /// Whether each band of `task` reads only its own run of `slot`.
    fn reads_in_order(&self, task: &Task, slot: Slot) -> bool {
        let count = self.types[slot].shape().count();
        match &task.work {
            Work::Kernel(kernel) => kernel.reads_runs(slot, count),
            Work::Whole(..) => false,
            Work::Loop(tiled) => tiled.reads_runs(slot, count, tiled.nest.outermost()),
        }
    }

    /// Makes `task` a step by itself.
    fn alone(&mut self, mut task: Task) {
        if let Work::Loop(tiled) = &mut task.work {
            tiled.make_room_to_prefetch();
        }
        let bands = task.as_loop().map_or(1, |tiled| tiled.nest.cut.parts());
        self.add_step(vec![task], bands, Vec::new());
    }

    fn add_step(&mut self, tasks: Vec<Task>, bands: usize, prefetched: Vec<(Slot, usize)>) {
        self.steps.push(Step { tasks, bands, prefetched, locals: Vec::new(), frees: Vec::new() });
    }

    /// Makes the open tasks a step.
    fn close(&mut self) {
        let (open, Extent { units, traffic, .. }) = (std::mem::take(&mut self.open), self.extent);
        (self.extent, self.overtaken) = Default::default();
        if open.len() < 2 {
            return open.into_iter().for_each(|candidate| self.alone(candidate.task));
        }
        let band = units.div_ceil(traffic / BAND_BYTES);
        let mut tasks = Vec::from_iter(
            open.into_iter().map(|candidate| candidate.as_loop.unwrap_or(candidate.task)),
        );
        let (mut prefetched, mut seen) = (Vec::new(), Vec::new());
        for task in &mut tasks {
            task.cut_rows(task.rows().unwrap_or(units) / units * band);
            // A kernel prefetches its own input.
            for slot in task.inputs().into_iter().filter(|_| task.as_loop().is_some()) {
                let bytes = self.types[slot].bytes();
                if !seen.contains(&slot) && bytes >= LARGE / 4 && self.reads_in_order(task, slot) {
                    prefetched.push((slot, bytes / units * band));
                }
            }
            seen.extend(task.slots());
        }
        self.add_step(tasks, units.div_ceil(band), prefetched);
    }

    /// The steps, each of which knows the buffers that it is the last to need.
    pub fn finish(mut self, outputs: impl Iterator<Item = Slot>) -> Vec<Step> {
        self.close();
        let Self { types, mut steps, .. } = self;
        let uses = steps.iter().map(|step| {
            (step.tasks.iter().flat_map(Task::inputs), step.tasks.iter().flat_map(Task::outputs))
        });
        let (liveness, mut next) = (Liveness::new(types.len(), uses, outputs), 0..);
        steps.retain_mut(|step| {
            let number = next.next().unwrap_or_default();
            let ends_here = |slot: &Slot| !liveness.outlives(*slot, number);
            for task in step.tasks.iter().filter(|_| step.tasks.len() > 1) {
                let runs = task
                    .outputs()
                    .enumerate()
                    .filter(|&(output, _)| task.sharing_by_rows(output) == Sharing::Runs);
                step.locals.extend(runs.map(|(_, slot)| slot).filter(ends_here));
            }
            let touched = distinct(step.tasks.iter().flat_map(Task::slots).collect());
            choose_stores(step, &touched, types);
            step.frees = touched;
            step.frees.retain(ends_here);
            step.frees.shrink_to_fit();
            step.tasks.iter().flat_map(Task::outputs).any(|slot| liveness.is_needed(slot))
        });
        steps.shrink_to_fit();
        steps
    }
}

/// A step that has `touched` more than the cache holds would only evict its own results. So it writes past
/// the cache those that are large, and that it does not read again.
fn choose_stores(step: &mut Step, touched: &[Slot], types: &[Type]) {
    let bytes =
        touched.iter().filter(|slot| !step.locals.contains(slot)).map(|&slot| types[slot].bytes());
    if !streaming_pays(bytes.fold(0, usize::saturating_add)) {
        return;
    }
    let read = Vec::from_iter(step.tasks.iter().flat_map(Task::inputs));
    for Task { work, results, .. } in &mut step.tasks {
        if let Work::Loop(tiled) = work {
            tiled.bypasses_cache = results
                .iter()
                .map(|(slot, ty)| ty.bytes() >= LARGE && !read.contains(slot))
                .collect();
        }
    }
}
