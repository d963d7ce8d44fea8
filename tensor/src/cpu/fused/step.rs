//! Runs one step of a plan: a kernel, a loop, or several of those that go band by band.
//!
//! A loop by itself has one band for each thread's part. A step of several tasks has bands that fit the
//! cache, and a part is a few of those.

use super::machine::{Band, Excerpt, Workspace};
use super::task::{Task, Work};
use super::tiled::Sharing;
use super::{Buffers, blame};
use crate::cpu::split;
use crate::cpu::threads::{self, Cut, Output};
use crate::loops::Slot;
use crate::storage::{Buffer, Dense};
use crate::{Result, Type};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::fused::Lookahead;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// The most parts of a step that has several tasks.
pub(super) const MOST_PARTS: usize = 16;

pub(super) struct Step {
    /// Several are cut into the same bands, and each band goes through them all while it is in the cache.
    pub tasks: Vec<Task>,
    pub bands: usize,
    /// The large inputs that are prefetched a band ahead, each with the bytes in a band of it.
    pub prefetched: Vec<(Slot, usize)>,
    /// The results that only its own tasks read. No more than a band of each ever exists.
    pub locals: Vec<Slot>,
    /// The buffers that nothing reads after it, and that so go back to the pool for later steps.
    pub frees: Vec<Slot>,
}

/// One result of a step while it is being written.
struct Target<'a> {
    slot: Slot,
    ty: Type,
    sharing: Sharing,
    /// The elements in a band's own run, or 0 if the bands do not write runs.
    run: usize,
    is_local: bool,
    /// The reduction by which copies are merged.
    op: &'a Op,
    /// The result, if it is interleaved.
    locked: Mutex<Buffer>,
}

impl Target<'_> {
    fn run_bytes(&self) -> usize {
        self.run * self.ty.dtype().bytes()
    }
}

impl Step {
    pub fn run(&self, buffers: &mut Buffers) -> Result<()> {
        let Task { work, results, caller } = &self.tasks[0];
        let (slot, ty) = &results[0];
        let result = match work {
            Work::Kernel(kernel) if self.tasks.len() == 1 => {
                let sources =
                    Vec::from_iter(kernel.inputs.iter().map(|input| buffers.source(input)));
                Some(
                    Dense::new(ty, |out| split::evaluate(&kernel.op, &sources, ty, out))
                        .map_err(Into::into),
                )
            }
            Work::Whole(whole, inputs) => {
                let arrays = Vec::from_iter(inputs.iter().filter_map(|input| buffers.array(input)));
                // An array that nothing reads later is now held only here, and so may be overwritten.
                self.free(buffers);
                Some(whole.evaluate(arrays, ty))
            }
            _ => None,
        };
        match result {
            Some(result) => buffers.0[*slot] = Some(result.map_err(|error| blame(error, *caller))?),
            None => self.run_in_bands(buffers).map_err(|error| blame(error, *caller))?,
        }
        self.free(buffers);
        Ok(())
    }

    fn free(&self, buffers: &mut Buffers) {
        self.frees.iter().for_each(|&slot| buffers.0[slot] = None);
    }

    fn target<'a>(&self, task: &'a Task, output: usize) -> Result<Target<'a>> {
        let (slot, ty) = task.results[output];
        let (sharing, run) = match task.sharing(output).filter(|_| self.bands > 1) {
            None => (Sharing::Runs, ty.shape().count()),
            Some((cut, Sharing::Runs)) => {
                (Sharing::Runs, ty.shape().count() / cut.size * cut.range(0).len())
            }
            Some((_, sharing)) => (sharing, 0),
        };
        let op = task.as_loop().map_or(&Op::COPY, |tiled| &tiled.sinks[output].op);
        let locked =
            Mutex::new(Buffer::new(if sharing == Sharing::Interleaved { ty.bytes() } else { 0 })?);
        Ok(Target { slot, ty, sharing, run, is_local: self.locals.contains(&slot), op, locked })
    }

    fn run_in_bands(&self, buffers: &mut Buffers) -> Result<()> {
        let (mut packs, mut targets, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for task in &self.tasks {
            packs.push(task.as_loop().map_or(Ok(Vec::new()), |tiled| tiled.prepare(buffers))?);
            for output in 0..task.results.len() {
                let target = self.target(task, output)?;
                let is_elsewhere = target.is_local || target.sharing == Sharing::Interleaved;
                results.push(Buffer::new(if is_elsewhere { 0 } else { target.ty.bytes() })?);
                targets.push(target);
            }
        }
        let most_parts = if self.tasks.len() > 1 { MOST_PARTS } else { self.bands };
        let cut = Cut::into_parts(0, self.bands, most_parts, 1);
        let mut outputs =
            Vec::from_iter(results.iter_mut().zip(&targets).map(|(result, target)| {
                match target.sharing {
                    Sharing::Copies => Output::Copies(result, target.ty.dtype(), target.op),
                    _ => Output::Runs(result, target.run_bytes() * cut.step),
                }
            }));
        threads::share(cut.parts(), &mut outputs, &|part, outputs| {
            self.run_part(cut.range(part), outputs, &targets, &packs, buffers)
        })?;
        for (target, mut result) in
            targets.into_iter().zip(results).filter(|(target, _)| !target.is_local)
        {
            if target.sharing == Sharing::Interleaved {
                result = target.locked.into_inner().unwrap_or_else(PoisonError::into_inner);
            }
            buffers.0[target.slot] = Some(Dense::holding(&target.ty, result));
        }
        Ok(())
    }

    /// Runs `bands`, on this thread. `outputs` has this part's runs, or its copy, of each target.
    fn run_part(
        &self,
        bands: Range<usize>,
        outputs: &mut [&mut [u8]],
        targets: &[Target<'_>],
        packs: &[Vec<Buffer>],
        buffers: &Buffers,
    ) -> Result<()> {
        let local =
            |target: &Target<'_>| Buffer::new(if target.is_local { target.run_bytes() } else { 0 });
        let mut locals = targets.iter().map(local).collect::<Result<Vec<_>, _>>()?;
        let workspaces =
            self.tasks.iter().map(|task| task.as_loop().map(Workspace::new).transpose());
        let mut workspaces = workspaces.collect::<Result<Vec<_>>>()?;
        let mut ahead = Lookahead::default();
        for number in bands.clone() {
            let mut runs: Vec<&mut [u8]> = Vec::with_capacity(targets.len());
            for ((output, local), target) in outputs.iter_mut().zip(&mut locals).zip(targets) {
                let run = output.split_off_mut(..target.run_bytes().min(output.len()));
                runs.push(if target.is_local { local } else { run.unwrap_or_default() });
            }
            self.prefetch(number + 1, outputs, targets, buffers, &mut ahead);
            // `done` counts the targets of the tasks that have run.
            let (start, mut done) = (|target: &Target<'_>| number * target.run, 0);
            for ((task, packs), workspace) in self.tasks.iter().zip(packs).zip(&mut workspaces) {
                let (earlier, own) = runs.split_at_mut(done);
                let source = |slot: Slot| {
                    let made = targets[..done].iter().position(|target| target.slot == slot);
                    match (made, task.as_loop().and_then(|tiled| tiled.pack(slot))) {
                        (Some(made), _) => {
                            Excerpt { bytes: earlier[made], start: start(&targets[made]) }
                        }
                        (_, Some(pack)) => Excerpt { bytes: &packs[pack], start: 0 },
                        _ => Excerpt { bytes: buffers.bytes(slot), start: 0 },
                    }
                };
                let targets = &targets[done..][..task.results.len()];
                if let Work::Kernel(kernel) = &task.work {
                    kernel.run_band(number, &source, &targets[0].ty, own[0])?;
                }
                if let Some((tiled, workspace)) = task.as_loop().zip(workspace.as_mut()) {
                    workspace.run(Band {
                        number,
                        buffers,
                        source: &source,
                        runs: own,
                        start: &|output| start(&targets[output]),
                        ahead: &mut ahead,
                        is_prefetched: self.tasks.len() > 1,
                    })?;
                    for (totals, sink) in workspace.totals.iter_mut().zip(&tiled.sinks) {
                        let target = &targets[sink.output];
                        match target.sharing {
                            Sharing::Runs => totals.finish(own[sink.output], start(target))?,
                            _ if number + 1 < bands.end => {}
                            Sharing::Copies => totals.finish(outputs[done + sink.output], 0)?,
                            Sharing::Interleaved => totals.finish(
                                &mut target.locked.lock().unwrap_or_else(PoisonError::into_inner),
                                0,
                            )?,
                        }
                    }
                }
                done += task.results.len();
            }
        }
        Ok(())
    }

    /// Queues for prefetching what `band` will read, and what it will write, which is at the start of `outputs`.
    fn prefetch(
        &self,
        band: usize,
        outputs: &[&mut [u8]],
        targets: &[Target<'_>],
        buffers: &Buffers,
        ahead: &mut Lookahead,
    ) {
        ahead.clear();
        for &(slot, bytes) in &self.prefetched {
            ahead.push(buffers.bytes(slot), band * bytes..(band + 1) * bytes);
        }
        let (mut outputs, mut work) = (outputs.iter().zip(targets), 0);
        for task in &self.tasks {
            for (output, (bytes, target)) in outputs.by_ref().take(task.results.len()).enumerate() {
                if task.as_loop().is_none_or(|tiled| !tiled.bypasses_cache[output]) {
                    ahead.push(bytes, 0..target.run_bytes());
                }
            }
            work += task.as_loop().map_or(0, |tiled| {
                tiled.space.count() / self.bands * tiled.program.instructions.len()
            });
        }
        ahead.spread(work);
    }
}
