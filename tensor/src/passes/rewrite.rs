//! The one way to write a rewrite.
//!
//! A *rule* is a function of a [`Builder`] and a value. It looks at the value and at what is behind it,
//! and either gives `None`, or adds some values and gives the one that takes its place:
//!
//! ```text
//! fn double_negation<B: Builder>(graph: &mut B, id: &B::Id) -> Option<B::Id> {
//!     let negated = |id| graph.input_of(id, |op| matches!(op, Op::Neg { .. }));
//!     negated(negated(id)?).cloned()
//! }
//! ```
//!
//! [`rewrite`] applies a rule to a whole graph. Lazy tensors are a `Builder` too, so a generic rule can
//! also be applied to each operation as the program calls it.

use crate::Type;
use crate::ir::{Graph, Id, Kind, Value, footprint};
use crate::storage::Dense;
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::{Permutation, Shape};
use std::sync::Arc;

/// A graph that a rule can read and add to. The rule answers for the types of what it adds.
pub(crate) trait Builder {
    type Id: Clone;

    fn get<'a>(&'a self, id: &'a Self::Id) -> &'a Value<Self::Id>;

    fn add(&mut self, kind: Kind, inputs: Vec<Self::Id>, ty: Type) -> Self::Id;

    /// The first input of `id`, if that is a primitive which `is_wanted`.
    fn input_of<'a>(
        &'a self,
        id: &'a Self::Id,
        is_wanted: fn(&Op) -> bool,
    ) -> Option<&'a Self::Id> {
        self.get(id).inputs.first().filter(|_| self.get(id).op().is_some_and(is_wanted))
    }

    fn constant(&mut self, dense: Arc<Dense>) -> Self::Id {
        let ty = dense.ty();
        self.add(Kind::Constant(dense), Vec::new(), ty)
    }

    /// Adds a primitive whose result has `shape`, and the dtype of its first input.
    fn op(&mut self, op: impl Into<Op>, inputs: Vec<Self::Id>, shape: Shape) -> Self::Id {
        let ty = Type::new(self.get(&inputs[0]).ty.dtype(), shape);
        self.add(Kind::Op(op.into()), inputs, ty)
    }

    fn reshape(&mut self, id: Self::Id, shape: Shape) -> Self::Id {
        let from = *self.get(&id).shape();
        if from == shape { id } else { self.op(p::Reshape { from }, vec![id], shape) }
    }

    /// Stretches axes of size 1. The rank stays.
    fn broadcast(&mut self, id: Self::Id, shape: Shape) -> Self::Id {
        let from = *self.get(&id).shape();
        let axes = (0..shape.rank()).filter(|&axis| from[axis] != shape[axis]).collect();
        if from == shape { id } else { self.op(p::Broadcast { axes }, vec![id], shape) }
    }

    fn permute(&mut self, id: Self::Id, order: Permutation) -> Option<Self::Id> {
        let shape = order.apply(self.get(&id).shape()).ok()?;
        Some(self.op(p::Permute { order }, vec![id], shape))
    }
}

/// A graph while [`rewrite`] goes through it. New values take their caller and their place in the
/// program from the one that is being rewritten.
pub(crate) struct Editor<'a> {
    pub graph: &'a mut Graph,
    current: Id,
}

impl Builder for Editor<'_> {
    type Id = Id;

    fn get<'a>(&'a self, id: &'a Id) -> &'a Value {
        &self.graph.values[*id]
    }

    fn add(&mut self, kind: Kind, inputs: Vec<Id>, ty: Type) -> Id {
        let footprint = footprint(&kind, &ty, inputs.iter().map(|input| self.get(input)));
        let Value { serial, ref caller, .. } = self.graph.values[self.current];
        self.graph.push(Value { kind, inputs, ty, footprint, serial, caller: caller.clone() })
    }
}

/// Applies `rule` once to each value, after its inputs, and then removes what is no longer needed. It says
/// whether anything changed.
///
/// The original values keep their ids until the end, so a rule may consult a table that was made
/// beforehand. New values have ids beyond such a table.
pub(crate) fn rewrite(
    graph: &mut Graph,
    rule: impl FnMut(&mut Editor<'_>, &Id) -> Option<Id>,
) -> bool {
    let is_changed = replace(graph, rule);
    if is_changed {
        graph.prune();
    }
    is_changed
}

/// As [`rewrite`], but it removes only the replaced values themselves.
pub(super) fn replace(
    graph: &mut Graph,
    mut rule: impl FnMut(&mut Editor<'_>, &Id) -> Option<Id>,
) -> bool {
    let count = graph.values.len();
    let (mut successors, mut order) = (Vec::with_capacity(count), Vec::with_capacity(count));
    for id in 0..count {
        graph.values[id].inputs.iter_mut().for_each(|input| *input = successors[*input]);
        let first_new = graph.values.len();
        let successor = rule(&mut Editor { graph, current: id }, &id);
        if successor.is_none() {
            // The rule may have given up halfway.
            graph.values.truncate(first_new);
            order.push(id);
        }
        order.extend(first_new..graph.values.len());
        successors.push(successor.unwrap_or(id));
    }
    let is_changed = !successors.iter().copied().eq(0..count);
    if is_changed {
        graph.outputs.iter_mut().for_each(|output| *output = successors[*output]);
        graph.keep(&order);
    }
    is_changed
}
