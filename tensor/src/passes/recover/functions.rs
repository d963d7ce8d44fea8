//! Gathers each function of one element into one value, however it was written.
//!
//! A value belongs to such a function if it is elementwise, and depends only on scalar constants and on one other
//! value, its *root*.

use crate::ir::{Graph, Id, Kind, Recovered, Value};
use crate::{DType, Type};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::int8::Activation;
use keepdim_shape::{AxisSet, Shape};
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) fn recover(graph: &mut Graph) {
    // A value that something outside its function reads must be stored. So it is the root of what follows.
    let mut is_stored = vec![false; graph.values.len()];
    let widest = roots(graph, &is_stored);
    graph.outputs.iter().for_each(|&output| is_stored[output] = true);
    for (value, root) in graph.values.iter().zip(&widest) {
        value.inputs.iter().for_each(|&input| is_stored[input] |= widest[input] != *root);
    }
    let (roots, mut is_needed) = (roots(graph, &is_stored), vec![false; graph.values.len()]);
    graph.outputs.iter().for_each(|&output| is_needed[output] = true);
    // Going backward, the values within each function are still primitives.
    for id in (0..graph.values.len()).rev() {
        if !is_needed[id] {
            continue;
        }
        if let Some(root) = roots[id].filter(|_| graph.values[id].ty.dtype() == DType::F32) {
            let formula = Arc::new(formula(graph, root, id));
            graph.values[id].kind =
                Kind::Recovered(Recovered::Function { formula, known_as: None });
            graph.values[id].inputs = vec![root];
        }
        graph.values[id].inputs.iter().for_each(|&input| is_needed[input] = true);
    }
    graph.prune();
}

fn is_scalar(value: &Value) -> bool {
    value.uniform().is_some()
}

/// The root of each value that has one.
fn roots(graph: &Graph, is_stored: &[bool]) -> Vec<Option<Id>> {
    let (readers, mut roots) = (graph.reader_counts(), Vec::<Option<Id>>::new());
    let is_float = |id: Id| graph.values[id].ty.dtype() == DType::F32;
    for value in &graph.values {
        let find = || {
            let op = value.op().filter(|op| op.is_elementwise())?;
            let operands = &value.inputs[..op.elementwise_inputs(value.inputs.len())];
            let origin =
                |id: Id| roots[id].filter(|_| !(is_stored[id] && is_float(id))).unwrap_or(id);
            let mut varying = operands.iter().filter(|&&input| !is_scalar(&graph.values[input]));
            let &first = varying.next()?;
            let root = origin(first);
            // A scale or a shift at the start is left out, since the layer before may absorb it.
            let is_leading_affine = first == root
                && readers[root] == 1
                && match op {
                    Op::Div { .. } => first == operands[0],
                    _ => matches!(op, Op::Add { .. } | Op::Sub { .. } | Op::Mul { .. }),
                };
            (varying.all(|&input| origin(input) == root) && is_float(root) && !is_leading_affine)
                .then_some(root)
        };
        roots.push(find());
    }
    roots
}

/// The graph of scalars that computes `result` from `root`.
fn formula(graph: &Graph, root: Id, result: Id) -> Graph {
    let (mut members, mut waiting) = (BTreeSet::from([root]), vec![result]);
    while let Some(id) = waiting.pop() {
        if members.insert(id) {
            waiting.extend(&graph.values[id].inputs);
        }
    }
    let members = Vec::from_iter(members);
    let scalar = |&id: &Id| {
        let value = &graph.values[id];
        let (kind, inputs) = match &value.kind {
            _ if id == root => (Kind::Argument(0), &[][..]),
            &Kind::Op(op) => {
                (Kind::Recovered(Recovered::Elementwise(op, Activation::None)), &value.inputs[..])
            }
            Kind::Constant(dense) if is_scalar(value) => {
                let first = dense.layout().select(AxisSet::EMPTY).expect("it has an element");
                (Kind::Constant(dense.view(first)), &[][..])
            }
            // These are the constants of a `Map`.
            _ => return value.clone(),
        };
        let inputs = inputs.iter().map(|input| members.partition_point(|it| it < input)).collect();
        Value { kind, inputs, ty: Type::new(value.ty.dtype(), Shape::SCALAR), ..value.clone() }
    };
    Graph { values: members.iter().map(scalar).collect(), outputs: vec![members.len() - 1] }
}
