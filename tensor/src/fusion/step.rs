//! Runs one step of a plan: a kernel, a loop, or several of those that go band by band.

use super::machine::{Band, Window, Workspace};
use super::memory::{Buffers, Operand, Slot};
use super::pass::{Pass, Sharing};
use crate::buffer::Buffer;
use crate::dense::Dense;
use crate::graph::Kind;
use crate::parallel::{self, share};
use crate::{Caller, Result, Type, accumulate};
use keepdim_autodiff::backend::{Op, Source};
use keepdim_kernels::fused::Lookahead;
use keepdim_shape::{AxisSet, Layout, Shape};
use std::sync::{Mutex, PoisonError};

/// The most parts of a step that goes by bands.
pub(super) const MOST_PARTS: usize = 16;

pub(super) struct Step {
    /// Several are cut into the same bands, and each band goes through them all while it is in the cache.
    pub tasks: Vec<Task>,
    pub bands: usize,
    /// The large buffers that several tasks read band by band, and the bytes in a band of each.
    pub streams: Vec<(Slot, usize)>,
    /// The results that only its own tasks read, and so are never whole.
    pub locals: Vec<Slot>,
    /// The buffers that nothing reads after it, and that so go back to the pool for later steps.
    pub frees: Vec<Slot>,
}

pub(super) struct Task {
    pub work: Work,
    pub results: Vec<(Slot, Type)>,
    pub caller: Option<Caller>,
}

pub(super) enum Work {
    Kernel(Box<Kernel>),
    /// A value that is not a primitive. It takes whole arrays, and is always a step by itself.
    Whole(Box<Kind>, Vec<Operand>),
    Loop(Box<Pass>),
}

pub(super) struct Kernel {
    pub op: Op,
    pub inputs: Vec<Operand>,
    /// The number of [`rows`](Self::rows) in a band.
    pub step: usize,
}

impl Kernel {
    /// The number of leading axes along which it treats each run of its dense input by itself.
    pub fn leading(&self) -> Option<usize> {
        let layout = self
            .inputs
            .first()
            .map(|input| &input.layout)
            .filter(|layout| layout.is_contiguous())?;
        let first = match self.op {
            Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::Standardize { .. } => {
                layout.shape().rank().checked_sub(1)
            }
            Op::Sum { axes, .. }
            | Op::Max { axes, .. }
            | Op::Min { axes, .. }
            | Op::Variance { axes, .. } => axes.iter().next(),
            Op::ArgMax { axis, .. } | Op::ArgMin { axis, .. } => Some(axis),
            _ => None,
        };
        first.filter(|&first| first > 0 && layout.shape().count() > 0)
    }

    /// The number of such runs.
    pub fn rows(&self) -> Option<usize> {
        Some(self.inputs[0].layout.shape()[..self.leading()?].iter().product())
    }

    fn run_band(&self, band: usize, input: Window<'_>, ty: &Type, out: &mut [u8]) -> Result<()> {
        let (Operand { dtype, layout, .. }, rows) = (&self.inputs[0], self.rows().unwrap_or(1));
        let (first, leading) = (band * self.step, AxisSet::all(self.leading().unwrap_or(0)));
        let narrow =
            |shape: &Shape| shape.reduced(leading).with_size(0, self.step.min(rows - first));
        let start = layout.offset() + first * (layout.shape().count() / rows) - input.start;
        let layout = Layout::contiguous(narrow(layout.shape())?);
        let source = Source::new(*dtype, &layout, &input.bytes[start * dtype.bytes()..]);
        let ty = Type::new(ty.dtype(), narrow(ty.shape())?);
        Ok(parallel::evaluate_whole(&self.op, &[source], &ty, &mut out[..ty.bytes()])?)
    }
}

impl Task {
    pub fn pass(&self) -> Option<&Pass> {
        if let Work::Loop(pass) = &self.work { Some(pass) } else { None }
    }

    pub fn inputs(&self) -> Vec<Slot> {
        match &self.work {
            Work::Kernel(kernel) => kernel.inputs.iter().map(|input| input.slot).collect(),
            Work::Whole(_, inputs) => inputs.iter().map(|input| input.slot).collect(),
            Work::Loop(pass) => pass.inputs.clone(),
        }
    }

    /// Its inputs and its results.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.inputs().into_iter().chain(self.results.iter().map(|&(slot, _)| slot))
    }

    /// The elements of result `output` in one of several bands, if each has a run of its own.
    fn run_length(&self, output: usize) -> Option<usize> {
        let (rows, step) = match &self.work {
            Work::Kernel(kernel) => (kernel.rows()?, kernel.step),
            Work::Whole(..) => return None,
            Work::Loop(pass) if pass.sharing(output, pass.nest.cut.axis) != Sharing::Runs => {
                return None;
            }
            Work::Loop(pass) => (pass.nest.sizes[pass.nest.cut.axis], pass.nest.cut.step),
        };
        Some(self.results[output].1.shape().count() / rows * step.min(rows))
    }
}

/// One result of a step while it is being written.
struct Target {
    slot: Slot,
    ty: Type,
    /// The elements in a band's own run, if it has one.
    run: Option<usize>,
    is_local: bool,
    /// The number of copies in `shared`, which holds the result if there are no runs.
    copies: usize,
    shared: Mutex<Buffer>,
}

impl Target {
    fn run_bytes(&self) -> usize {
        self.run.unwrap_or(0) * self.ty.dtype().bytes()
    }
}

impl Step {
    /// The number of bands in a part, which is what a thread takes at a time.
    fn part_bands(&self) -> usize {
        if self.tasks.len() > 1 { self.bands.div_ceil(MOST_PARTS) } else { 1 }
    }

    fn parts(&self) -> usize {
        self.bands.div_ceil(self.part_bands())
    }

    pub fn run(&self, buffers: &mut Buffers) -> Result<()> {
        if let [Task { work: Work::Kernel(kernel), results, caller }] = &self.tasks[..] {
            let (sources, (slot, ty)): (Vec<_>, _) =
                (kernel.inputs.iter().map(|input| input.source(buffers)).collect(), &results[0]);
            let result = Dense::new(ty, |out| parallel::evaluate(&kernel.op, &sources, ty, out));
            buffers.0[*slot] = Some(result.map_err(|error| super::blame(error, *caller))?);
        } else if let [Task { work: Work::Whole(kind, inputs), results, caller }] = &self.tasks[..]
        {
            let mut arrays = Vec::from_iter(inputs.iter().filter_map(|input| input.array(buffers)));
            // An array that nothing reads later is now held only here, and so may be overwritten.
            self.frees.iter().for_each(|&slot| buffers.0[slot] = None);
            let (slot, ty) = &results[0];
            let result = match &**kind {
                Kind::Layer(layer) => layer.evaluate(&arrays, ty),
                Kind::Join(axis) => Dense::join(&arrays, *axis, ty),
                Kind::Accumulate(op) => {
                    let total = arrays.pop().expect("the total is in memory");
                    accumulate::sum(op, &Vec::from_iter(arrays.iter().map(|array| &**array)), total)
                }
                _ => unreachable!("the rest are given, or are primitives"),
            };
            buffers.0[*slot] = Some(result.map_err(|error| super::blame(error, *caller))?);
        } else {
            self.run_parts(buffers).map_err(|error| super::blame(error, self.tasks[0].caller))?;
        }
        self.frees.iter().for_each(|&slot| buffers.0[slot] = None);
        Ok(())
    }

    fn run_parts(&self, buffers: &mut Buffers) -> Result<()> {
        let (mut packs, mut targets, mut wholes) = (Vec::new(), Vec::new(), Vec::new());
        for task in &self.tasks {
            let pass = task.pass();
            packs.push(pass.map_or(Ok(Vec::new()), |pass| pass.prepare(buffers))?);
            for (output, &(slot, ty)) in task.results.iter().enumerate() {
                let run = if self.bands == 1 {
                    Some(ty.shape().count())
                } else {
                    task.run_length(output)
                };
                let is_copied = run.is_none()
                    && pass.is_some_and(|pass| {
                        pass.sharing(output, pass.nest.cut.axis) == Sharing::Copies
                    });
                let (copies, is_local) =
                    (if is_copied { self.parts() } else { 1 }, self.locals.contains(&slot));
                let shared = Mutex::new(Buffer::new(if run.is_none() {
                    ty.bytes().saturating_mul(copies)
                } else {
                    0
                })?);
                wholes.push(Buffer::new(if run.is_some() && !is_local { ty.bytes() } else { 0 })?);
                targets.push(Target { slot, ty, run, is_local, copies, shared });
            }
        }
        let mut jobs: Vec<_> = (0..self.parts()).map(|_| (Vec::new(), Ok(()))).collect();
        for (whole, target) in wholes.iter_mut().zip(&targets) {
            let mut runs = whole.chunks_mut((target.run_bytes() * self.part_bands()).max(1));
            jobs.iter_mut().for_each(|job| job.0.push(runs.next().unwrap_or_default()));
        }
        share(&mut jobs, 1, &|part, job| {
            job[0].1 =
                self.run_part(part, std::mem::take(&mut job[0].0), &targets, &packs, buffers);
            Ok(())
        })?;
        jobs.into_iter().try_for_each(|(_, outcome)| outcome)?;

        let outputs = self
            .tasks
            .iter()
            .flat_map(|task| (0..task.results.len()).map(move |output| (task, output)));
        for ((target, whole), (task, output)) in targets.into_iter().zip(wholes).zip(outputs) {
            let shared = target.shared.into_inner().unwrap_or_else(PoisonError::into_inner);
            buffers.0[target.slot] = Some(match &task.work {
                _ if target.is_local => continue,
                Work::Loop(pass) if target.copies > 1 => Dense::new(&target.ty, |out| {
                    parallel::merge(&pass.sinks[output].op, target.ty.dtype(), &shared, out)
                })?,
                _ => Dense::holding(&target.ty, if target.run.is_some() { whole } else { shared }),
            });
        }
        Ok(())
    }

    fn run_part(
        &self,
        part: usize,
        mut wholes: Vec<&mut [u8]>,
        targets: &[Target],
        packs: &[Vec<Buffer>],
        buffers: &Buffers,
    ) -> Result<()> {
        let local =
            |target: &Target| Buffer::new(if target.is_local { target.run_bytes() } else { 0 });
        let mut locals = targets.iter().map(local).collect::<Result<Vec<_>, _>>()?;
        let workspaces = self.tasks.iter().map(|task| task.pass().map(Workspace::new).transpose());
        let mut workspaces = workspaces.collect::<Result<Vec<_>>>()?;
        let mut ahead = Lookahead::default();
        let first = part * self.part_bands();
        let end = self.bands.min(first + self.part_bands());
        for number in first..end {
            let mut runs: Vec<&mut [u8]> = Vec::with_capacity(targets.len());
            for ((whole, local), target) in wholes.iter_mut().zip(&mut locals).zip(targets) {
                let run = whole.split_off_mut(..target.run_bytes().min(whole.len()));
                runs.push(if target.is_local { local } else { run.unwrap_or_default() });
            }
            self.foresee(number + 1, &wholes, targets, buffers, &mut ahead);
            let (start, mut done) = (|target: &Target| number * target.run.unwrap_or(0), 0);
            for ((task, packs), workspace) in self.tasks.iter().zip(packs).zip(&mut workspaces) {
                let (earlier, own) = runs.split_at_mut(done);
                let window = |slot: Slot| {
                    let made = targets[..done].iter().position(|target| target.slot == slot);
                    match (made, task.pass().and_then(|pass| pass.pack(slot))) {
                        (Some(made), _) => {
                            Window { bytes: earlier[made], start: start(&targets[made]) }
                        }
                        (_, Some(pack)) => Window { bytes: &packs[pack], start: 0 },
                        _ => Window { bytes: buffers.bytes(slot), start: 0 },
                    }
                };
                let targets = &targets[done..][..task.results.len()];
                if let Work::Kernel(kernel) = &task.work {
                    kernel.run_band(
                        number,
                        window(kernel.inputs[0].slot),
                        &targets[0].ty,
                        own[0],
                    )?;
                }
                if let Some((pass, workspace)) = task.pass().zip(workspace.as_mut()) {
                    workspace.run(Band {
                        number,
                        buffers,
                        source: &window,
                        runs: own,
                        start: &|output| start(&targets[output]),
                        ahead: &mut ahead,
                        is_foreseen: self.tasks.len() > 1,
                    })?;
                    for (totals, sink) in workspace.totals.iter_mut().zip(&pass.sinks) {
                        let target = &targets[sink.output];
                        if target.run.is_some() {
                            totals.finish(own[sink.output], start(target))?;
                        } else if number + 1 == end {
                            let mut shared =
                                target.shared.lock().unwrap_or_else(PoisonError::into_inner);
                            totals.finish(
                                &mut shared[part % target.copies * target.ty.bytes()..],
                                0,
                            )?;
                        }
                    }
                }
                done += task.results.len();
            }
        }
        Ok(())
    }

    /// Queues what `band` will read, and what it will write at the start of `wholes`.
    fn foresee(
        &self,
        band: usize,
        wholes: &[&mut [u8]],
        targets: &[Target],
        buffers: &Buffers,
        ahead: &mut Lookahead,
    ) {
        ahead.clear();
        for &(slot, bytes) in &self.streams {
            ahead.push(buffers.bytes(slot), band * bytes..(band + 1) * bytes);
        }
        let (mut outputs, mut work) = (wholes.iter().zip(targets), 0);
        for task in &self.tasks {
            for (output, (whole, target)) in outputs.by_ref().take(task.results.len()).enumerate() {
                if task.pass().is_none_or(|pass| !pass.streamed[output]) {
                    ahead.push(whole, 0..target.run_bytes());
                }
            }
            work += task.pass().map_or(0, |pass| {
                pass.space.count() / self.bands * pass.program.instructions.len()
            });
        }
        ahead.spread(work);
    }
}
