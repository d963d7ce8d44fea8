//! Decides which values of a graph are stored in memory (*materialised*), and in which stage.
//!
//! A stage is a set of loops and kernel calls that do not depend on each other. A loop loads what an
//! earlier stage stored and computes the rest, so these choices change no result.
//!
//! | file | question | direction |
//! |---|---|---|
//! | `roles` | How can each value be computed, and how is it read? | forward, then backward |
//! | `segments` | Where must a long program be cut, to bound its memory? | forward |
//! | `stages` | How early can each reduction and kernel run? | forward |
//! | `placement` | Which elementwise values are worth storing? Those run as late as they can. | backward |

mod placement;
mod roles;
mod segments;
mod stages;

use crate::ir::{Graph, Id, Value};
use keepdim_autodiff::backend::Op;
use keepdim_shape::AxisSet;

/// How a value can be computed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    /// An argument or a constant, which is in memory from the start.
    #[default]
    Input,
    /// Index arithmetic on its input.
    View,
    /// A loop can compute any one element of it, so it can be inlined into its readers.
    Inline,
    /// It ends a loop over its input.
    Reduction,
    /// One call of a kernel, on inputs that are in memory.
    Kernel,
}

/// The stage of a value that must be stored, until `stages` finds the real one.
const SOME_STAGE: usize = usize::MAX;

/// What the schedule knows about one value.
#[derive(Clone, Default)]
pub(super) struct Entry {
    pub role: Role,
    /// The stage that writes it to memory, if one does.
    pub stored: Option<usize>,
    /// The value that it is a view of, through any number of views, or else itself.
    base: Id,
    /// The axes that a loop cannot merge with the axis before, since the stride would not be constant.
    stride_breaks: AxisSet,
    /// The length of the longest chain of expanded, inlined values that ends here.
    depth: usize,
    /// The number of its readers, counting through views.
    readers: usize,
    /// Whether something reads it through a slice or a permutation.
    is_reordered: bool,
    /// Whether something reads it through a broadcast.
    is_broadcast: bool,
    /// Whether something needs all of it in memory.
    is_demanded: bool,
    /// Whether this value, or a consumer reached without a reduction, may be written to memory.
    may_materialize: bool,
    /// How many of its elements one loop would compute, in total, for its slices and permutations.
    computed_for_views: usize,
    /// The same for the most demanding of its other readers.
    computed_for_others: usize,
    /// The first stage in which a loop can load or compute it.
    ready: usize,
    /// It waits for this stage, even if its inputs are ready before.
    not_before: usize,
    /// The first and the last stage in which a loop reads it.
    read_stages: Option<[usize; 2]>,
    /// About how many stages read it.
    sweeps: usize,
}

/// An entry for each value of `graph`.
pub(super) fn schedule(graph: &Graph) -> Vec<Entry> {
    // A first try shows how much would be stored, and so where the segments must begin.
    let entries = Schedule::run(graph, &[]);
    match &segments::starts(graph, &entries)[..] {
        [] => entries,
        starts => {
            drop(entries);
            Schedule::run(graph, starts)
        }
    }
}

struct Schedule<'a> {
    graph: &'a Graph,
    entries: Vec<Entry>,
}

impl<'a> Schedule<'a> {
    /// `starts` has the first value of each segment but the first.
    fn run(graph: &'a Graph, starts: &[Id]) -> Vec<Entry> {
        let mut schedule = Self { graph, entries: Vec::with_capacity(graph.values.len()) };
        schedule.assign_roles();
        segments::store_what_crosses(graph, starts, &mut schedule.entries);
        schedule.assign_stages(starts);
        schedule.place_inline_values();
        schedule.entries
    }

    /// Whether `id` is an inline value, or a view of one.
    fn is_computed(&self, id: Id) -> bool {
        self.entries[self.entries[id].base].role == Role::Inline
    }

    /// Whether input `position` of `id` must be in memory, rather than computed in the same loop.
    fn needs_memory(&self, id: Id, position: usize) -> bool {
        let value = &self.graph.values[id];
        self.entries[id].role == Role::Kernel
            || position + value.side_inputs().len() >= value.inputs.len()
    }

    /// Whether `id` is a view of an inline value that is stored for the sake of its views.
    ///
    /// Inlining such a value would repeat its work: for each copy that a broadcast makes, or for each of
    /// several slices and permutations. A reshape repeats nothing.
    fn views_stored_value(&self, id: Id) -> bool {
        let (view, base) = (&self.entries[id], self.entries[id].base);
        let Entry { role, is_broadcast, is_reordered, readers, .. } = self.entries[base];
        view.role == Role::View
            && !matches!(self.graph.values[id].op(), Some(Op::Reshape { .. }))
            && role == Role::Inline
            && !self.graph.values[base].is_expanded()
            && (is_broadcast || is_reordered && readers > 1)
    }

    /// The first stage that can find all of `id` in memory.
    fn in_memory_from(&self, id: Id) -> usize {
        self.entries[id].ready + usize::from(self.is_computed(id))
    }
}

/// How many operations may be recomputed for each element of an expanded value before it is stored
/// instead. The more memory that would take, the larger the budget.
fn recompute_budget(value: &Value) -> usize {
    (value.count() >> 10).max(64)
}

/// Whether `id` reduces an expanded value, as a sum over all pairs does.
fn is_pairwise_reduction(graph: &Graph, entries: &[Entry], id: Id) -> bool {
    entries[id].role == Role::Reduction && graph.values[graph.values[id].inputs[0]].is_expanded()
}
