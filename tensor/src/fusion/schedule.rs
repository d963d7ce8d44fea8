//! Decides which values of a graph are stored, and in which stage each is computed.
//!
//! Reductions and kernels run as early as they can, unless waiting lets them share a pass. An
//! elementwise value is computed as late as it can be, inside the loops that read it. A loop loads
//! what an earlier stage stored and computes the rest, so these choices change no result.

use super::{MOST_UNROLLED, windows};
use crate::graph::{Graph, Id, Kind, Value};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Shape};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// An argument or a constant.
    Given,
    View,
    /// A loop can compute any one element of it.
    Inline,
    /// It ends a loop over its input.
    Reduction,
    /// One call of an eager kernel, on inputs that are in memory.
    Kernel,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub role: Role,
    /// The stage that writes it to memory, if one does.
    pub stored: Option<usize>,
    /// The value under all its views.
    pub base: Id,
    /// The axes that a loop cannot run together with the one before.
    seams: AxisSet,
    /// The longest chain of inline values that ends here.
    depth: usize,
    /// Its readers, counted through views.
    readers: usize,
    is_reordered: bool,
    is_stretched: bool,
    /// Whether something needs all of it in memory.
    is_demanded: bool,
    /// Whether a value of its size that is made from it may be stored.
    lands: bool,
    /// The first stage in which a loop can have it.
    ready: usize,
    /// The stage that it waits for, even if its inputs are ready before.
    floor: usize,
    /// The first and the last stage in which a loop reads it.
    read: Option<[usize; 2]>,
    /// About how many stages read it.
    passes: usize,
    /// How many of its elements one loop computes: for all its slices and transposes together, and for the most
    /// demanding of its other readers.
    computed: [usize; 2],
}

/// An expanded value with up to so many elements is stored more readily, since that costs little.
const SMALL: usize = 1 << 20;

/// An expanded value that more stages than this read is part of an iteration, such as Sinkhorn's.
/// Derivatives of a softmax over pairs stay below it.
const MOST_PASSES: usize = 12;

/// An iteration stores its expanded values, unless they have more elements than this.
const MOST_ITERATED: usize = 1 << 24;

/// How many operations may be computed again for each element of an expanded value before it is
/// stored. The larger it is, the longer that waits.
fn patience(value: &Value) -> usize {
    (value.count() >> 10).max(64)
}

pub(super) fn schedule(graph: &Graph) -> Vec<Entry> {
    let entries = Schedule::run(graph, &[]);
    match &windows::starts(graph, &entries)[..] {
        [] => entries,
        starts => {
            drop(entries);
            Schedule::run(graph, starts)
        }
    }
}

struct Schedule<'a> {
    graph: &'a Graph,
    /// The first value of each window but the first. See [`windows`].
    starts: &'a [Id],
    entries: Vec<Entry>,
    /// Whether [`place`](Self::place) has met an iteration.
    is_iterative: bool,
}

impl<'a> Schedule<'a> {
    fn run(graph: &'a Graph, starts: &'a [Id]) -> Vec<Entry> {
        let mut schedule = Self {
            graph,
            starts,
            entries: Vec::with_capacity(graph.values.len()),
            is_iterative: false,
        };
        let ids = 0..graph.values.len();
        ids.clone().for_each(|id| schedule.classify(id));
        graph.outputs.iter().for_each(|&id| schedule.entries[id].is_demanded = true);
        ids.clone().rev().for_each(|id| schedule.count_readers(id));
        windows::store_what_crosses(graph, starts, &mut schedule.entries);
        schedule.find_all_earliest();
        schedule.gather_passes();
        schedule.find_all_earliest();
        for &id in &graph.outputs {
            schedule.demand(id, schedule.in_memory(id));
        }
        ids.rev().for_each(|id| schedule.place(id));
        schedule.entries
    }

    fn is_computed(&self, id: Id) -> bool {
        self.entries[self.entries[id].base].role == Role::Inline
    }

    fn classify(&mut self, id: Id) {
        let value = &self.graph.values[id];
        let inputs = || value.inputs.iter().map(|&input| &self.entries[input]);
        let (role, seams) = match &value.kind {
            Kind::Argument(_) => (Role::Given, AxisSet::EMPTY),
            Kind::Constant(dense)
                if dense.layout().is_contiguous()
                    || value.footprint == 1
                        && dense.layout().strides().iter().all(|&stride| stride == 0) =>
            {
                (Role::Given, AxisSet::EMPTY)
            }
            Kind::Constant(_) => (Role::Given, !AxisSet::EMPTY),
            Kind::Op(op) => self.role(op, value),
            Kind::Accumulate(_) | Kind::Join(_) | Kind::Layer(_) => (Role::Kernel, AxisSet::EMPTY),
        };
        let depth = inputs().map(|input| input.depth).max().unwrap_or(0);
        let mut entry = Entry {
            role,
            stored: None,
            base: if role == Role::View { self.entries[value.inputs[0]].base } else { id },
            seams,
            depth: match role {
                Role::View => depth,
                Role::Inline if value.is_expanded() => depth + 1,
                _ => 0,
            },
            readers: 0,
            is_reordered: false,
            is_stretched: false,
            is_demanded: false,
            lands: false,
            ready: 0,
            floor: 0,
            read: None,
            passes: 0,
            computed: [0; 2],
        };
        // Each reduction of a long expanded chain would compute all of it again. Storing it now and
        // then keeps the cost near linear.
        if role == Role::Inline && entry.depth > patience(value) {
            (entry.depth, entry.stored) = (0, Some(usize::MAX));
        }
        self.entries.push(entry);
    }

    fn role(&self, op: &Op, value: &Value) -> (Role, AxisSet) {
        let (none, all) = (AxisSet::EMPTY, !AxisSet::EMPTY);
        let (first, input) = (value.inputs[0], &self.graph.values[value.inputs[0]]);
        let is_pairwise = self.is_computed(first) && input.is_expanded();
        match op {
            _ if value.count() == 0 || input.count() == 0 => (Role::Kernel, all),
            Op::Reshape { .. } => {
                match reshaped(self.entries[first].seams, input.ty.shape(), value.ty.shape()) {
                    Some(seams) => (Role::View, seams),
                    None => (Role::Kernel, all),
                }
            }
            _ if op.is_view() => (Role::View, all),
            _ if op.is_elementwise() || matches!(op, Op::Contiguous { .. }) => {
                let seams = value.inputs.iter().map(|&input| self.entries[input].seams);
                (Role::Inline, seams.fold(none, AxisSet::union))
            }
            Op::Sum { .. } | Op::Max { .. } | Op::Min { .. } | Op::ScatterAdd { .. }
                if value.is_expanded() =>
            {
                (Role::Inline, all)
            }
            Op::Sum { .. }
            | Op::Max { .. }
            | Op::Min { .. }
            | Op::ArgMax { .. }
            | Op::ArgMin { .. }
                if self.is_computed(first) && value.count() < input.count() =>
            {
                (Role::Reduction, none)
            }
            Op::ArgTopK { .. } | Op::Gather { .. }
                if is_pairwise && value.count() <= input.count() / 2 =>
            {
                (Role::Reduction, none)
            }
            _ => (Role::Kernel, none),
        }
    }

    /// Whether input `position` of `id` must be in memory, rather than computed in the same loop.
    fn needs_memory(&self, id: Id, position: usize) -> bool {
        match self.graph.values[id].op() {
            _ if self.entries[id].role == Role::Kernel => true,
            Some(Op::ScatterAdd { .. }) => true,
            Some(Op::Gather { .. }) => position == 1,
            Some(Op::Map { kernel, .. }) => position == kernel.arity(),
            _ => false,
        }
    }

    /// Whether `id` is stored before it is read through a view: computing it in the reader would
    /// repeat its work for each repeat of an element, or for each of several views.
    fn is_cut(&self, id: Id) -> bool {
        let entry = &self.entries[id];
        entry.role == Role::Inline
            && !self.graph.values[id].is_expanded()
            && (entry.is_stretched || entry.is_reordered && entry.readers > 1)
    }

    /// Whether `id` is a view that reads such a value from memory.
    fn is_past_cut(&self, id: Id) -> bool {
        self.entries[id].role == Role::View
            && !matches!(self.graph.values[id].op(), Some(Op::Reshape { .. }))
            && self.is_cut(self.entries[id].base)
    }

    fn count_readers(&mut self, id: Id) {
        let (value, is_computed) = (&self.graph.values[id], self.is_computed(id));
        let entry = &mut self.entries[id];
        entry.lands |= entry.is_demanded || !value.is_expanded();
        // A stencil reads each element through several slices, and a chain of stencils multiplies that.
        let mut computed = entry.computed[0].saturating_add(entry.computed[1]);
        let most_repeats = if entry.lands || value.count() <= SMALL { 4 } else { 32 };
        if entry.role == Role::Inline
            && value.is_expanded()
            && computed / most_repeats > value.count()
        {
            entry.stored = Some(usize::MAX);
        }
        entry.lands |= entry.stored.is_some();
        if computed == 0
            || entry.stored.is_some()
            || entry.role != Role::View && !value.is_expanded()
        {
            computed = value.count();
        }
        if entry.lands && matches!(value.op(), Some(Op::ScatterAdd { .. })) {
            (entry.role, entry.stored) = (Role::Kernel, None);
        }
        let reader = entry.clone();
        // Part of a computed value is stored by itself, without the rest.
        let is_part = is_computed && matches!(value.op(), Some(Op::Slice { .. }));
        for (position, &input) in value.inputs.iter().enumerate() {
            let needs_memory = self.needs_memory(id, position);
            let (count, input) = (self.graph.values[input].count(), &mut self.entries[input]);
            let [by_views, by_others] = &mut input.computed;
            match (reader.role, value.op()) {
                (Role::View, Some(Op::Slice { .. } | Op::Permute { .. })) => {
                    *by_views = by_views.saturating_add(computed)
                }
                (Role::View | Role::Inline, _) => {
                    *by_others = elements_read(value, &reader, computed, count).max(*by_others);
                }
                _ => *by_others = count.max(*by_others),
            }
            input.lands |= reader.lands && reader.role != Role::Reduction;
            if reader.role == Role::View {
                input.readers += reader.readers + usize::from(reader.is_demanded);
                input.is_reordered |= reader.is_reordered
                    || matches!(value.op(), Some(Op::Permute { .. } | Op::Slice { .. }));
                input.is_stretched |=
                    reader.is_stretched || matches!(value.op(), Some(Op::Broadcast { .. }));
                input.is_demanded |= reader.is_demanded && !is_part;
            } else {
                input.readers += 1;
                input.is_demanded |= needs_memory;
            }
        }
    }

    /// The first stage in which all of `id` can be in memory.
    fn in_memory(&self, id: Id) -> usize {
        self.entries[id].ready + usize::from(self.is_computed(id))
    }

    /// The first stage in which each input of `id` is ready for it.
    fn arrivals(&self, id: Id) -> impl Iterator<Item = (Id, usize)> {
        self.graph.values[id].inputs.iter().enumerate().map(move |(position, &input)| {
            (
                input,
                if self.needs_memory(id, position) {
                    self.in_memory(input)
                } else {
                    self.entries[input].ready
                },
            )
        })
    }

    /// Lets each pairwise reduction wait for a later one, so that they can share a pass, unless that
    /// would delay an output.
    fn gather_passes(&mut self) {
        let values = &self.graph.values;
        let end = self.graph.outputs.iter().map(|&id| self.in_memory(id)).max().unwrap_or(0);
        let mut slack = vec![usize::MAX; values.len()];
        self.graph.outputs.iter().for_each(|&id| slack[id] = end - self.in_memory(id));
        for id in (0..values.len()).rev() {
            let start = self.arrivals(id).map(|(_, stage)| stage).max().unwrap_or(0);
            for (input, stage) in self.arrivals(id) {
                slack[input] = slack[input].min(slack[id].saturating_add(start - stage));
            }
        }
        let stage = |id: Id| {
            let is_pass = self.entries[id].role == Role::Reduction
                && values[values[id].inputs[0]].is_expanded();
            Some((id, self.entries[id].stored.filter(|_| is_pass)?))
        };
        let passes: Vec<_> = (0..values.len()).filter_map(stage).collect();
        let stages = super::distinct(passes.iter().map(|&(_, stage)| stage).collect());
        for (id, stage) in passes {
            let latest = stage.saturating_add(slack[id]);
            self.entries[id].floor = stages[stages.partition_point(|&stage| stage <= latest) - 1];
        }
    }

    /// No window begins before the one ahead of it has ended.
    fn find_all_earliest(&mut self) {
        let (mut starts, mut floor, mut latest) = (self.starts.iter().peekable(), 0, 0);
        for id in 0..self.entries.len() {
            if starts.next_if_eq(&&id).is_some() {
                floor = latest;
            }
            if self.entries[id].role != Role::Given {
                self.find_earliest(id, floor.max(self.entries[id].floor));
                latest = latest.max(self.entries[id].ready);
            }
        }
    }

    fn find_earliest(&mut self, id: Id, floor: usize) {
        let mut stage = self.arrivals(id).map(|(_, stage)| stage).fold(floor, usize::max);
        if self.is_past_cut(id) {
            stage = stage.max(self.in_memory(self.entries[id].base));
        }
        let entry = &mut self.entries[id];
        if matches!(entry.role, Role::Reduction | Role::Kernel) || entry.stored.is_some() {
            entry.stored = Some(stage);
        }
        entry.ready = stage + usize::from(entry.stored.is_some());
    }

    /// Sees that `id` is in memory before `stage`.
    fn demand(&mut self, mut id: Id, stage: usize) {
        if !self.is_computed(id) {
            return;
        }
        let is_whole = |id: Id| {
            !matches!(self.graph.values[id].op(), Some(Op::Slice { .. })) || self.is_past_cut(id)
        };
        while self.entries[id].role == Role::View && is_whole(id) {
            id = self.graph.values[id].inputs[0];
        }
        let stored = &mut self.entries[id].stored;
        *stored = Some(stored.unwrap_or(usize::MAX).min(stage - 1));
    }

    /// Whether computing `id` again reads no more memory than loading it would, and little else.
    fn is_cheap(&self, id: Id) -> bool {
        let value = &self.graph.values[id];
        let is_large = |input: &&Id| !self.graph.values[**input].is_expanded();
        matches!(
            value.op(),
            Some(Op::Add { .. } | Op::Sub { .. } | Op::Mul { .. } | Op::Neg { .. })
        ) && value.inputs.iter().all(|&input| !self.is_computed(input) || self.is_past_cut(input))
            && value.inputs.iter().filter(is_large).count() <= 1
    }

    fn place(&mut self, id: Id) {
        let (value, entry) = (&self.graph.values[id], &self.entries[id]);
        let mut stored = entry.stored;
        if let Some([first, last]) = entry.read {
            if self.is_past_cut(id) {
                return self.demand(entry.base, first);
            }
            let is_worth_storing = match value.is_expanded() {
                true if value.count() <= MOST_ITERATED => {
                    self.is_iterative |= entry.role == Role::Inline && entry.passes > MOST_PASSES;
                    self.is_iterative && entry.passes > 2 && entry.depth > 1
                }
                true => (entry.passes - 1).saturating_mul(entry.depth) > patience(value),
                false => first != last && !self.is_cheap(id),
            };
            let is_shared = entry.role == Role::Inline && is_worth_storing;
            if stored.is_some() || is_shared {
                stored = Some(stored.unwrap_or(first).min(first));
            }
        }
        let Some([first, last]) = stored.map(|stage| [stage; 2]).or(entry.read) else { return };
        let passes = if stored.is_some() { 1 } else { entry.passes };
        self.entries[id].stored = stored;
        for (position, &input) in value.inputs.iter().enumerate() {
            if self.needs_memory(id, position) {
                self.demand(input, first);
            } else {
                let input = &mut self.entries[input];
                let old = input.read.unwrap_or([first, last]);
                let is_apart = last < old[0] || old[1] < first;
                input.passes =
                    if is_apart { input.passes + passes } else { input.passes.max(passes) };
                input.read = Some([old[0].min(first), old[1].max(last)]);
            }
        }
    }
}

/// How many elements of an input, which has `count`, a loop computes for `computed` elements of `value`.
fn elements_read(value: &Value, entry: &Entry, computed: usize, count: usize) -> usize {
    let factor = value.count() / count.max(1);
    match value.op() {
        // A reduction unrolls a short axis, and then computes once what repeats along it.
        Some(Op::Broadcast { .. })
            if !entry.lands && factor <= MOST_UNROLLED && count / 16 >= factor =>
        {
            computed / factor.max(1)
        }
        _ => computed.saturating_mul((count / value.count().max(1)).max(1)),
    }
}

/// The seams of `from` as axes of `to`, or `None` if one would fall inside an axis.
fn reshaped(seams: AxisSet, from: &Shape, to: &Shape) -> Option<AxisSet> {
    let after = |shape: &Shape, axis: usize| shape[axis..].iter().product::<usize>();
    let runs = seams.iter().take_while(|&axis| axis < from.rank()).map(|axis| after(from, axis));
    runs.filter(|&run| 1 < run && run < from.count())
        .map(|run| (0..to.rank()).find(|&axis| after(to, axis) == run))
        .collect()
}
