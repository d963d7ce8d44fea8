//! Finds how each value can be computed, and how its readers use it.

use super::{Entry, Role, SOME_STAGE, Schedule, recompute_budget};
use crate::ir::{Id, Kind, MOST_UNROLLED, Value};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Shape};

/// An expanded value with up to this many elements is stored more readily, since that costs little.
const SMALL: usize = 1 << 20;

impl Schedule<'_> {
    pub(super) fn assign_roles(&mut self) {
        let ids = 0..self.graph.values.len();
        ids.clone().for_each(|id| self.classify(id));
        self.graph.outputs.iter().for_each(|&id| self.entries[id].is_demanded = true);
        ids.rev().for_each(|id| self.note_reads(id));
    }

    /// Adds the entry for `id`, whose inputs have theirs.
    fn classify(&mut self, id: Id) {
        let value = &self.graph.values[id];
        let (role, stride_breaks) = match &value.kind {
            Kind::Argument(_) => (Role::Input, AxisSet::EMPTY),
            Kind::Constant(dense) => {
                let is_scalar = value.footprint == 1
                    && dense.layout().strides().iter().all(|&stride| stride == 0);
                let is_even = dense.layout().is_contiguous() || is_scalar;
                (Role::Input, if is_even { AxisSet::EMPTY } else { !AxisSet::EMPTY })
            }
            Kind::Op(op) => self.role(op, value),
            _ => (Role::Kernel, AxisSet::EMPTY),
        };
        let deepest =
            value.inputs.iter().map(|&input| self.entries[input].depth).max().unwrap_or(0);
        let (base, depth) = match role {
            Role::View => (self.entries[value.inputs[0]].base, deepest),
            Role::Inline if value.is_expanded() => (id, deepest + 1),
            _ => (id, 0),
        };
        let mut entry = Entry { role, base, stride_breaks, depth, ..Entry::default() };
        // Each reduction of a long expanded chain would recompute all of it. Storing a link now and then
        // keeps the cost near linear.
        if role == Role::Inline && depth > recompute_budget(value) {
            (entry.depth, entry.stored) = (0, Some(SOME_STAGE));
        }
        self.entries.push(entry);
    }

    /// The role of the primitive `value`, and its [`stride_breaks`](Entry::stride_breaks).
    fn role(&self, op: &Op, value: &Value) -> (Role, AxisSet) {
        let (none, all) = (AxisSet::EMPTY, !AxisSet::EMPTY);
        let (first, input) = (value.inputs[0], &self.graph.values[value.inputs[0]]);
        let is_pairwise = self.is_computed(first) && input.is_expanded();
        match op {
            _ if value.count() == 0 || input.count() == 0 => (Role::Kernel, all),
            Op::Reshape { .. } => {
                match reshaped(self.entries[first].stride_breaks, input.shape(), value.shape()) {
                    Some(breaks) => (Role::View, breaks),
                    None => (Role::Kernel, all),
                }
            }
            _ if op.is_view() => (Role::View, all),
            _ if op.is_elementwise() || matches!(op, Op::Contiguous { .. }) => {
                let breaks = value.inputs.iter().map(|&input| self.entries[input].stride_breaks);
                (Role::Inline, breaks.fold(none, AxisSet::union))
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
            | Op::ExpSum { .. }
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

    /// Tells the inputs of `id` how it reads them. All its own readers have done so already.
    fn note_reads(&mut self, id: Id) {
        let computed = self.limit_recomputation(id);
        let (value, reader) = (&self.graph.values[id], self.entries[id].clone());
        // A slice of a computed value can be stored by itself, without the rest.
        let is_part = self.is_computed(id) && matches!(value.op(), Some(Op::Slice { .. }));
        let reorders = matches!(value.op(), Some(Op::Permute { .. } | Op::Slice { .. }));
        for (position, &input) in value.inputs.iter().enumerate() {
            let needs_memory = self.needs_memory(id, position);
            let (count, input) = (self.graph.values[input].count(), &mut self.entries[input]);
            match reader.role {
                Role::View if reorders => {
                    input.computed_for_views = input.computed_for_views.saturating_add(computed)
                }
                Role::View | Role::Inline => {
                    input.computed_for_others = elements_read(value, &reader, computed, count)
                        .max(input.computed_for_others);
                }
                _ => input.computed_for_others = count.max(input.computed_for_others),
            }
            input.may_materialize |= reader.may_materialize && reader.role != Role::Reduction;
            if reader.role == Role::View {
                input.readers += reader.readers + usize::from(reader.is_demanded);
                input.is_reordered |= reader.is_reordered || reorders;
                input.is_broadcast |=
                    reader.is_broadcast || matches!(value.op(), Some(Op::Broadcast { .. }));
                input.is_demanded |= reader.is_demanded && !is_part;
            } else {
                input.readers += 1;
                input.is_demanded |= needs_memory;
            }
        }
    }

    /// Stores `id` if one loop would compute each of its elements too many times, and gives the number of
    /// elements that are then computed.
    ///
    /// A stencil reads each element through several slices, and a chain of stencils multiplies that.
    fn limit_recomputation(&mut self, id: Id) -> usize {
        let (value, entry) = (&self.graph.values[id], &mut self.entries[id]);
        entry.may_materialize |= entry.is_demanded || !value.is_expanded();
        let computed = entry.computed_for_views.saturating_add(entry.computed_for_others);
        let most_repeats = if entry.may_materialize || value.count() <= SMALL { 4 } else { 32 };
        if entry.role == Role::Inline
            && value.is_expanded()
            && computed / most_repeats > value.count()
        {
            entry.stored = Some(SOME_STAGE);
        }
        entry.may_materialize |= entry.stored.is_some();
        let is_once = computed == 0
            || entry.stored.is_some()
            || entry.role != Role::View && !value.is_expanded();
        // An inlined scatter-add searches its indices at every point, which pays only if it saves memory.
        if entry.may_materialize && matches!(value.op(), Some(Op::ScatterAdd { .. })) {
            (entry.role, entry.stored) = (Role::Kernel, None);
        }
        if is_once { value.count() } else { computed }
    }
}

/// How many elements of an input, which has `count`, a loop computes for `computed` elements of `value`.
fn elements_read(value: &Value, entry: &Entry, computed: usize, count: usize) -> usize {
    let factor = value.count() / count.max(1);
    match value.op() {
        // A reduction unrolls a short axis, and then computes once what is broadcast along it.
        Some(Op::Broadcast { .. })
            if !entry.may_materialize && factor <= MOST_UNROLLED && count / 16 >= factor =>
        {
            computed / factor.max(1)
        }
        _ => computed.saturating_mul((count / value.count().max(1)).max(1)),
    }
}

/// The stride `breaks` of an array after a reshape, or `None` if one would fall inside an axis.
fn reshaped(breaks: AxisSet, from: &Shape, to: &Shape) -> Option<AxisSet> {
    let after = |shape: &Shape, axis: usize| shape[axis..].iter().product::<usize>();
    let runs = breaks.iter().take_while(|&axis| axis < from.rank()).map(|axis| after(from, axis));
    runs.filter(|&run| 1 < run && run < from.count())
        .map(|run| (0..to.rank()).find(|&axis| after(to, axis) == run))
        .collect()
}
