//! Shares the points of a loop among threads.
//!
//! A loop's *outer* axes number its rows, and its *inner* axes the points of a row, which are what it reduces. A loop
//! that reduces nothing is one row. Some *lanes*, which are threads of one workgroup, take turns along a row.

use super::part::{Form, Part};
use super::reducer::Reducer;
use super::shader::{Launch, SHARED_BYTES, THREADS};
use crate::loops::TermId;
use crate::storage::gpu::element_bytes;
use keepdim_shape::AxisSet;

/// So many threads keep a large GPU busy.
const BUSY: usize = 1 << 17;
/// A lane adds this many points in a row, and then adds up such runs, to stay accurate.
pub(super) const RUN: usize = 64;
/// The most turns of all its loops that a thread takes. Mesa's lavapipe silently stops them at 65,535.
pub(super) const MOST_TURNS: usize = 1 << 15;
/// The most operations that it does. A watchdog does not wait for a thread, even if the others are idle.
const MOST_WORK: usize = 1 << 19;
/// The most outputs whose lanes merge their states. Each takes a few barriers.
pub(super) const MOST_MERGED: usize = 8;

/// A part, with its axes in the order in which they are walked.
pub(super) struct Phase {
    pub part: Part,
    pub outer: Vec<usize>,
    pub inner: Vec<usize>,
}

impl Phase {
    pub fn new(part: Part, outer: AxisSet) -> Self {
        let (outer, inner) = part.axes().iter().partition(|&axis| outer.contains(axis));
        Self { part, outer, inner }
    }

    /// Its number of rows, and of points in each.
    pub fn sizes(&self) -> [usize; 2] {
        [&self.outer, &self.inner]
            .map(|axes| axes.iter().map(|&axis| self.part.space[axis]).product())
    }

    pub fn is_inner(&self, axes: AxisSet) -> bool {
        self.inner.iter().any(|&axis| axes.contains(axis))
    }

    /// The loads that change along a row, each with the axes along which it does.
    fn streams(&self) -> impl Iterator<Item = (TermId, AxisSet)> {
        self.part.terms.iter().enumerate().filter_map(|(id, term)| match &term.form {
            Form::Load(_, at) if term.arguments.is_empty() => {
                Some((id, self.part.moving(at))).filter(|&(_, axes)| self.is_inner(axes))
            }
            _ => None,
        })
    }

    /// Those that are the same for all positions on `axis`.
    pub fn shared_along(&self, axis: usize) -> Vec<TermId> {
        self.streams().filter(|(_, axes)| !axes.contains(axis)).map(|(id, _)| id).collect()
    }

    /// Whether most of them have their neighbours in memory in the next row.
    fn is_across(&self) -> bool {
        let vote = |(id, axes): (TermId, AxisSet)| {
            let Form::Load(_, at) = &self.part.terms[id].form else { return 0 };
            let nearest = axes.iter().min_by_key(|&axis| at.strides[axis].unsigned_abs());
            if nearest.is_some_and(|axis| self.outer.contains(&axis)) { 1 } else { -1 }
        };
        self.streams().map(vote).sum::<isize>() > 0
    }

    /// If it goes over pairs: the outer axis whose rows share nearly all their loads, and how many points' loads fit in a tile.
    fn tiling(&self) -> Option<(usize, usize)> {
        let long = self.outer.iter().filter(|&&axis| self.part.space[axis] >= 32);
        let axis =
            *long.max_by_key(|&&axis| (self.shared_along(axis).len(), self.part.space[axis]))?;
        let shared = self.shared_along(axis);
        // Each type's last vector may be short by three elements.
        let bytes =
            shared.iter().map(|&id| element_bytes(self.part.terms[id].dtype)).sum::<usize>() + 72;
        let pays = shared.len() > 4 * (self.streams().count() - shared.len());
        (pays && self.sizes()[1] >= 32 && 2 * bytes <= SHARED_BYTES)
            .then(|| (axis, RUN.min(SHARED_BYTES / bytes)))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Neighbouring threads are the lanes of one row.
    Along,
    /// They are in neighbouring rows.
    Across,
    /// Each has a row to itself, and the rows of a workgroup differ only on the last outer axis, which has this `size`. What
    /// they all read goes through shared memory, `tile` points at a time.
    Tiled { size: usize, tile: usize },
}

#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub rows: usize,
    pub order: Order,
    pub threads: usize,
    /// A power of 2.
    pub lanes: usize,
    /// A row is cut into spans. `splits` workgroups take one each at the same time, in each of `passes` dispatches.
    pub span: usize,
    pub splits: usize,
    pub passes: usize,
}

impl Geometry {
    /// It may reorder the outer axes of `phase`. Rows are cut only if that is allowed, or is needed to bound a thread's work.
    pub fn choose(phase: &mut Phase, may_cut: bool) -> Self {
        let ([rows, points], [turns, work]) = (phase.sizes(), phase.part.cost());
        let most = (MOST_TURNS / 2 / turns).min(MOST_WORK / work).clamp(1, RUN * RUN);
        let (mut order, mut threads) = (Order::Along, THREADS);
        let Some(reduction) = phase.part.reduction() else {
            let span = THREADS * most.min(4);
            return Self {
                rows,
                order,
                threads,
                lanes: THREADS,
                span,
                splits: points.div_ceil(span),
                passes: 1,
            };
        };
        let is_top_k = matches!(reduction.reducer, Reducer::TopK { .. });
        let (mut lanes, mut least_span) = (1, RUN);
        if let Some((axis, tile)) = phase.tiling().filter(|_| may_cut) {
            phase.outer.sort_by_key(|&other| other == axis);
            let size = phase.part.space[axis];
            (order, threads, least_span) =
                (Order::Tiled { size, tile }, if size > 256 { 128 } else { RUN }, 4 * RUN);
        } else if points >= 32 && !is_top_k && phase.part.outputs.len() <= MOST_MERGED {
            lanes = THREADS.min(1 << (points / 4).ilog2());
            if phase.is_across() {
                // Each turn should read at least a whole line of the cache.
                (order, lanes) =
                    (Order::Across, lanes.min(THREADS / rows.next_power_of_two().min(32)));
            }
            least_span = lanes * RUN;
        }
        let most_splits =
            if may_cut && !is_top_k { (points / least_span).clamp(1, 1024) } else { 1 };
        let splits = BUSY.div_ceil(rows.saturating_mul(lanes)).min(most_splits);
        let span = points.div_ceil(splits).next_multiple_of(lanes).min(lanes * most);
        let splits = splits.min(points.div_ceil(span));
        Self { rows, order, threads, lanes, span, splits, passes: points.div_ceil(span * splits) }
    }

    /// Whether one workgroup sees all of a row at one go.
    pub fn has_whole_rows(&self) -> bool {
        self.splits == 1 && self.passes == 1
    }

    /// `work` is the operations of one thread.
    pub fn launch(&self, work: usize) -> Launch {
        let blocks = match self.order {
            Order::Tiled { size, .. } => self.rows / size * size.div_ceil(self.threads),
            _ => self.rows.div_ceil(self.threads / self.lanes),
        };
        Launch {
            threads: self.threads,
            groups: blocks.saturating_mul(self.splits),
            passes: self.passes,
            work,
        }
    }
}
