//! Lazy formulas, and the simplified list of values that planners work from.

mod accumulate;
mod join;
mod layer;
mod node;
pub(crate) mod rewrite;
mod trace;

use crate::dense::Dense;
use crate::{Caller, Error, ErrorKind, Type, fusion};
use keepdim_autodiff::backend::Op;
use keepdim_shape::Layout;
pub(crate) use layer::Layer;
#[cfg(feature = "export")]
pub(crate) use layer::Weights;
pub(crate) use node::{Kind, Node, Purpose};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
pub(crate) use trace::{Trace, note_draw};

/// The place of a value in its graph.
pub(crate) type Id = usize;

/// What some outputs need, in the order in which the program asked for it, and none of it twice.
pub(crate) struct Graph {
    pub values: Vec<Value>,
    pub outputs: Vec<Id>,
}

pub(crate) struct Value {
    pub kind: Kind,
    pub inputs: Vec<Id>,
    pub ty: Type,
    pub footprint: usize,
    pub caller: Option<Caller>,
    /// That of its node.
    #[cfg_attr(not(feature = "export"), expect(dead_code))]
    pub serial: u64,
}

impl Value {
    pub fn op(&self) -> Option<&Op> {
        if let Kind::Op(op) = &self.kind { Some(op) } else { None }
    }

    pub fn count(&self) -> usize {
        self.ty.shape().count()
    }

    pub fn is_expanded(&self) -> bool {
        node::is_expanded(self.count(), self.footprint)
    }

    /// A hash on which equal values agree, or `None` if it equals no other.
    fn hash(&self) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        (&self.inputs, self.ty).hash(&mut hasher);
        match &self.kind {
            Kind::Constant(dense) => identity(dense).hash(&mut hasher),
            Kind::Op(Op::Slice { span, .. } | Op::Unslice { span, .. }) => span.hash(&mut hasher),
            Kind::Op(op) => std::mem::discriminant(op).hash(&mut hasher),
            Kind::Argument(_) | Kind::Accumulate(_) | Kind::Join(_) | Kind::Layer(_) => {
                return None;
            }
        }
        Some(hasher.finish())
    }

    fn equals(&self, other: &Self) -> bool {
        (&self.inputs, self.ty) == (&other.inputs, other.ty)
            && match (&self.kind, &other.kind) {
                (Kind::Constant(a), Kind::Constant(b)) => identity(a) == identity(b),
                (Kind::Op(a), Kind::Op(b)) => a == b,
                _ => false,
            }
    }
}

impl Graph {
    /// The graph of `outputs`. Given the `arguments` of a traced function, it computes now whatever
    /// does not depend on them. Any other argument is an error.
    pub fn new(outputs: &[Arc<Node>], arguments: Option<&[Arc<Node>]>) -> Result<Self, Error> {
        let is_foldable = |node: &Node| {
            arguments.is_some()
                && node.purpose.is_none()
                && !node.is_expanded()
                && !node.inputs.is_empty()
        };
        let (mut nodes, mut waiting, mut ids) =
            (Vec::new(), Vec::from_iter(outputs), HashMap::new());
        while let Some(node) = waiting.pop() {
            if ids.insert(Arc::as_ptr(node), Id::MAX).is_none() {
                nodes.push(node);
                waiting.extend(node.inputs.iter().filter(|_| !is_foldable(node)));
            }
        }
        nodes.sort_unstable_by_key(|node| node.serial);

        let mut graph = Self { values: Vec::with_capacity(nodes.len()), outputs: Vec::new() };
        let (mut known, mut folded, mut formulas) = (HashMap::new(), Vec::new(), Vec::new());
        for node in nodes {
            let (kind, ty, caller) = (node.kind.clone(), node.ty, node.caller.get().copied());
            let (footprint, serial) = (node.footprint, node.serial);
            let mut value = Value { kind, inputs: Vec::new(), ty, footprint, caller, serial };
            if let Kind::Argument(position) = node.kind {
                let own = arguments.and_then(|arguments| arguments.get(position));
                own.filter(|own| Arc::ptr_eq(own, node)).ok_or(ErrorKind::Traced)?;
            }
            let id = if is_foldable(node) {
                folded.push(graph.values.len());
                formulas.push(node.clone());
                graph.push(value)
            } else {
                value.inputs = node.inputs.iter().map(|input| ids[&Arc::as_ptr(input)]).collect();
                graph.share(value, &mut known)
            };
            ids.insert(Arc::as_ptr(node), id);
        }
        if !folded.is_empty() {
            for (id, result) in folded.into_iter().zip(fusion::evaluate(formulas)?) {
                graph.values[id].kind = Kind::Constant(result);
            }
        }
        graph.outputs = outputs.iter().map(|node| ids[&Arc::as_ptr(node)]).collect();
        graph.values.shrink_to_fit();
        Ok(graph)
    }

    /// Drops the values that no output needs.
    fn prune(&mut self) {
        let mut is_needed = vec![false; self.values.len()];
        self.outputs.iter().for_each(|&id| is_needed[id] = true);
        for (id, value) in self.values.iter().enumerate().rev() {
            if is_needed[id] {
                value.inputs.iter().for_each(|&input| is_needed[input] = true);
            }
        }
        let (mut new_ids, mut kept) = (Vec::with_capacity(self.values.len()), 0);
        self.values.retain_mut(|value| {
            let is_kept = is_needed[new_ids.len()];
            new_ids.push(kept);
            kept += usize::from(is_kept);
            value.inputs.iter_mut().for_each(|input| *input = new_ids[*input]);
            is_kept
        });
        self.outputs.iter_mut().for_each(|id| *id = new_ids[*id]);
    }

    fn push(&mut self, value: Value) -> Id {
        self.values.push(value);
        self.values.len() - 1
    }

    /// Adds `value`, unless it has an equal one. `known` finds values by their hashes.
    fn share(&mut self, value: Value, known: &mut HashMap<u64, Id>) -> Id {
        let Some(mut hash) = value.hash() else { return self.push(value) };
        loop {
            match *known.entry(hash).or_insert(self.values.len()) {
                id if id == self.values.len() => return self.push(value),
                id if self.values[id].equals(&value) => return id,
                _ => hash = hash.wrapping_add(1),
            }
        }
    }
}

/// What tells a constant from others: its bytes if they are few, and otherwise their address.
fn identity(dense: &Dense) -> (Result<&[u8], usize>, &Layout) {
    let bytes = dense.bytes();
    (if bytes.len() <= 64 { Ok(bytes) } else { Err(bytes.as_ptr().addr()) }, dense.layout())
}
