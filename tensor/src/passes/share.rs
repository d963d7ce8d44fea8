//! Common subexpression elimination. It works while a graph is being built, so that a long program's
//! duplicates never take memory.

use crate::ir::{Graph, Id, Kind, Value};
use crate::storage::Dense;
use keepdim_autodiff::backend::Op;
use keepdim_shape::Layout;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Finds the values of a graph by their hashes.
#[derive(Default)]
pub(crate) struct Interner(HashMap<u64, Id>);

impl Interner {
    /// Adds `value` to `graph`, unless an equal one has been added in this way.
    pub fn add(&mut self, graph: &mut Graph, value: Value) -> Id {
        let Some(mut hash) = hash(&value) else { return graph.push(value) };
        loop {
            match *self.0.entry(hash).or_insert(graph.values.len()) {
                id if id == graph.values.len() => return graph.push(value),
                id if are_equal(&graph.values[id], &value) => return id,
                _ => hash = hash.wrapping_add(1),
            }
        }
    }
}

/// The same, for a graph that has been built.
#[cfg(feature = "quantize")]
pub(crate) fn share_values(graph: &mut Graph) {
    let (mut interner, mut ids) = (Interner::default(), Vec::new());
    for mut value in std::mem::take(&mut graph.values) {
        value.inputs.iter_mut().for_each(|input| *input = ids[*input]);
        ids.push(interner.add(graph, value));
    }
    graph.outputs.iter_mut().for_each(|output| *output = ids[*output]);
}

/// A hash on which equal values agree, or `None` for a kind of value that is never shared.
fn hash(value: &Value) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    (&value.inputs, value.ty).hash(&mut hasher);
    match &value.kind {
        Kind::Constant(dense) => identity(dense).hash(&mut hasher),
        Kind::Op(Op::Slice { span, .. } | Op::Unslice { span, .. }) => span.hash(&mut hasher),
        Kind::Op(op) => std::mem::discriminant(op).hash(&mut hasher),
        _ => return None,
    }
    Some(hasher.finish())
}

fn are_equal(a: &Value, b: &Value) -> bool {
    (&a.inputs, a.ty) == (&b.inputs, b.ty)
        && match (&a.kind, &b.kind) {
            (Kind::Constant(a), Kind::Constant(b)) => identity(a) == identity(b),
            (Kind::Op(a), Kind::Op(b)) => a == b,
            _ => false,
        }
}

/// What tells a constant from others.
fn identity(dense: &Dense) -> (Result<&[u8], usize>, &Layout) {
    (dense.identity(), dense.layout())
}
