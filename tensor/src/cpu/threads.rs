//! The one way in which work is shared among threads, for eager kernels and fused loops alike.
//!
//! Work is [`Cut`] into parts along one axis. Where the cut could change the order of a sum, it depends on
//! the shapes alone, and one thread works through the same parts. So results never depend on the number of
//! threads.

use crate::storage::Buffer;
use crate::{DType, ErrorKind, Result};
use keepdim_autodiff::__private::ordered;
use keepdim_autodiff::backend::Op;
use keepdim_kernels::{View, op, reduce};
use std::ops::Range;

/// The least work in a part, in units of one element added. So work is cut from twice this on.
/// Measured on two cores, adding or summing 2^19 elements loses by threads, and 2^20 gains 1.8 times.
const GRAIN: usize = 1 << 19;
const MOST_PARTS: usize = 64;

/// The bytes of one array in a *band*, which is a part that is sized for the cache. A few such arrays fit a
/// second-level cache.
pub(super) const BAND_BYTES: usize = 256 << 10;

/// The number of parts that `work` is worth, given in units of one element added.
#[inline]
pub(super) fn parts_for(work: usize) -> usize {
    (work / GRAIN).clamp(1, MOST_PARTS)
}

/// The number of threads that work is shared among.
pub(super) fn count() -> usize {
    #[cfg(feature = "threads")]
    return rayon_core::current_num_threads();
    #[cfg(not(feature = "threads"))]
    1
}

/// An `axis` of `size` positions, in parts of `step`. The last part may be shorter.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub axis: usize,
    pub size: usize,
    pub step: usize,
}

impl Cut {
    /// At most `parts` parts, each a multiple of `unit`.
    pub fn into_parts(axis: usize, size: usize, parts: usize, unit: usize) -> Self {
        Self { axis, size, step: size.div_ceil(parts.max(1)).max(1).next_multiple_of(unit) }
    }

    pub fn parts(&self) -> usize {
        self.size.div_ceil(self.step)
    }

    pub fn range(&self, part: usize) -> Range<usize> {
        part * self.step..self.size.min((part + 1) * self.step)
    }
}

/// A result that all the parts write.
pub(super) enum Output<'a> {
    /// Each part writes its own run of this many bytes, one after another.
    Runs(&'a mut [u8], usize),
    /// Each part writes a copy of all of it. The copies are then merged, in order: by the primitive if
    /// that is `Max` or `Min`, and otherwise as a sum.
    Copies(&'a mut [u8], DType, &'a Op),
}

/// What a part does, given its number and its own bytes of each output.
pub(super) type Work<'a> = dyn Fn(usize, &mut [&mut [u8]]) -> Result<()> + Sync + 'a;

/// Runs `work` on each of `parts`. The error is that of the first part that fails.
pub(super) fn share(parts: usize, outputs: &mut [Output<'_>], work: &Work<'_>) -> Result<()> {
    let copies = outputs.iter().map(|output| match output {
        Output::Runs(..) => Ok(Buffer::default()),
        Output::Copies(bytes, ..) => Buffer::new(bytes.len().saturating_mul(parts)),
    });
    let mut copies = copies.collect::<Result<Vec<_>, _>>()?;
    let mut jobs = Vec::from_iter((0..parts).map(|_| Job { outputs: Vec::new(), outcome: Ok(()) }));
    for (output, copies) in outputs.iter_mut().zip(&mut copies) {
        let mut runs = match output {
            Output::Runs(bytes, each) => bytes.chunks_mut((*each).max(1)),
            Output::Copies(bytes, ..) => copies.chunks_mut(bytes.len().max(1)),
        };
        jobs.iter_mut().for_each(|job| job.outputs.push(runs.next().unwrap_or_default()));
    }
    run(&mut jobs, work);
    jobs.into_iter().try_for_each(|job| job.outcome)?;
    for (output, copies) in outputs.iter_mut().zip(&copies) {
        if let Output::Copies(bytes, dtype, op) = output {
            merge(op, *dtype, copies, bytes)?;
        }
    }
    Ok(())
}

struct Job<'a> {
    outputs: Vec<&'a mut [u8]>,
    outcome: Result<()>,
}

fn run(jobs: &mut [Job<'_>], work: &Work<'_>) {
    let run_one = |(part, job): (usize, &mut Job<'_>)| job.outcome = work(part, &mut job.outputs);
    #[cfg(feature = "threads")]
    if let helpers @ 1.. = count().min(jobs.len()).saturating_sub(1) {
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
        use std::sync::{Mutex, PoisonError};
        let untaken = Vec::from_iter(jobs.iter_mut().enumerate().map(Some).map(Mutex::new));
        // Each thread starts at its own place. So it mostly reads the rows that it wrote in the operation
        // before, which are in its own cache. After its share, it takes what the others have not reached.
        let drain = |thread: usize| {
            let (before, after) = untaken.split_at(thread * untaken.len() / (helpers + 1));
            for job in after.iter().chain(before.iter().rev()) {
                let job = job.lock().unwrap_or_else(PoisonError::into_inner).take();
                job.into_iter().for_each(run_one);
            }
        };
        let busy = AtomicUsize::new(helpers);
        let help = &|thread: usize| {
            drain(thread);
            busy.fetch_sub(1, Relaxed);
        };
        // The caller works too, and so loses nothing while the helpers wake.
        return rayon_core::in_place_scope(|scope| {
            (1..=helpers).for_each(|thread| scope.spawn(move |_| help(thread)));
            drain(0);
            stay_awake(|| busy.load(Relaxed) > 0);
        });
    }
    jobs.iter_mut().enumerate().for_each(run_one);
}

/// Waits without sleeping while `is_waiting` holds, up to a limit. A thread that sleeps can take as long to
/// wake as a small layer takes to run, and by then the helpers sleep too.
#[cfg(feature = "threads")]
fn stay_awake(is_waiting: impl Fn() -> bool) {
    use std::time::{Duration, Instant};
    const LIMIT: Duration = Duration::from_micros(500);
    let start = Instant::now();
    while is_waiting() && start.elapsed() < LIMIT {
        std::thread::yield_now();
    }
}

fn merge(op: &Op, dtype: DType, copies: &[u8], output: &mut [u8]) -> Result<(), ErrorKind> {
    Ok(ordered!(dtype, T => {
        let (copies, output) = (bytemuck::cast_slice::<u8, T>(copies), bytemuck::cast_slice_mut(output));
        let stacked = View::new(copies, [copies.len() / output.len(), output.len()])?;
        match op {
            Op::Max { .. } => reduce(op::Max, stacked, 0, output),
            Op::Min { .. } => reduce(op::Min, stacked, 0, output),
            _ => reduce(op::Sum, stacked, 0, output),
        }
    })?)
}
