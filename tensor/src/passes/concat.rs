//! Flattens a tree of `Concat`s, each of which has at most 8 inputs, so that every part is copied once.

use super::rewrite::{Builder, rewrite};
use crate::ir::{Graph, Id, Kind, Value};
use keepdim_autodiff::backend::Op;

pub(crate) fn flatten_concats(graph: &mut Graph) {
    // A `Concat` is *nested* if its only reader is another along the same axis.
    let (readers, mut is_nested) = (graph.reader_counts(), vec![false; graph.values.len()]);
    for value in graph.values.iter().filter(|value| axis(value).is_some()) {
        for &part in &value.inputs {
            is_nested[part] = readers[part] == 1 && axis(&graph.values[part]) == axis(value);
        }
    }
    let is_nested = |id: &Id| is_nested.get(*id) == Some(&true);
    rewrite(graph, |graph, id| {
        let root = graph.get(id);
        let axis = axis(root).filter(|_| !is_nested(id) && root.inputs.iter().any(is_nested))?;
        let (mut parts, mut waiting) = (Vec::new(), root.inputs.clone());
        while let Some(part) = waiting.pop() {
            if is_nested(&part) {
                waiting.extend(&graph.get(&part).inputs)
            } else {
                parts.push(part)
            }
        }
        parts.reverse();
        Some(graph.add(Kind::Join(axis), parts, root.ty))
    });
}

fn axis(value: &Value) -> Option<usize> {
    if let Some(&Op::Concat { axis, .. }) = value.op() { Some(axis) } else { None }
}
