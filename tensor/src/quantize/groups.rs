//! Which values are decided together.

use super::role::{Role, Traits};
use crate::ir::{Graph, Id, Kind, Recovered};
use keepdim_autodiff::backend::Op;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Each group is named by its first value.
pub(super) struct Groups {
    pub traits: Vec<Traits>,
    /// The *layer* of each value. Each step of a recurrent layer has its own values, and those that do the same job in
    /// each step are one layer.
    pub layers: Vec<Id>,
    /// The *class* of each value: all those that share one range. They are the values of a layer, the inputs of its
    /// filters, and what is only moved from those. With one range for every step, firmware holds the weights once.
    pub classes: Vec<Id>,
}

impl Groups {
    /// The first `states` outputs are the next values of the first arguments.
    pub fn new(graph: &Graph, states: usize) -> Self {
        let traits = Vec::from_iter((0..graph.values.len()).map(|id| Traits::of(graph, id)));
        let (layers, mut classes) = (layers(graph, &traits), Vec::from_iter(0..graph.values.len()));
        let mut unite = |a: Id, b: Id| {
            if [a, b].iter().all(|&id| traits[id].role != Role::Constant) {
                let [a, b] = [a, b].map(|id| find(&mut classes, id));
                classes[a.max(b)] = a.min(b);
            }
        };
        for (id, value) in graph.values.iter().enumerate() {
            unite(id, layers[id]);
            match value.kind {
                Kind::Argument(position) if position < states => unite(id, graph.outputs[position]),
                Kind::Recovered(Recovered::Filter(..)) => {
                    unite(value.inputs[0], graph.values[layers[id]].inputs[0]);
                }
                _ if traits[id].role == Role::Move => {
                    let moved = value
                        .inputs
                        .iter()
                        .filter(|&&input| graph.values[input].ty.dtype() == value.ty.dtype());
                    moved.for_each(|&input| unite(id, input));
                }
                _ => {}
            }
        }
        let classes = (0..classes.len()).map(|id| find(&mut classes, id)).collect();
        Self { traits, layers, classes }
    }
}

/// The root of `id` in a union-find forest.
fn find(parents: &mut [Id], mut id: Id) -> Id {
    while parents[id] != id {
        (parents[id], id) = (parents[parents[id]], parents[id]);
    }
    id
}

/// Two values do the same job if they come in the same way from the nearest filters, and those have the same weights.
/// So a loop is found however it was written.
fn layers(graph: &Graph, traits: &[Traits]) -> Vec<Id> {
    // For each value that comes after a filter: how far after, and a hash of the way.
    let (mut ways, mut firsts) = (Vec::<Option<(usize, u64)>>::new(), HashMap::new());
    let layer = |(id, value): (Id, &crate::ir::Value)| {
        let (inputs, mut hasher) =
            (value.inputs.iter().filter_map(|&input| ways[input]), DefaultHasher::new());
        (traits[id].name, value.ty).hash(&mut hasher);
        let way = match (&value.kind, inputs.clone().min()) {
            (Kind::Recovered(Recovered::Filter(..)), _) => {
                value.inputs[1].hash(&mut hasher);
                Some((0, hasher.finish()))
            }
            (Kind::Op(Op::Reshape { .. }), nearest) => nearest,
            (kind, Some((distance, _))) => {
                inputs.filter(|way| way.0 == distance).for_each(|way| way.hash(&mut hasher));
                match kind {
                    // A slice of one row is taken to be a step, and a wider one a gate.
                    Kind::Op(Op::Slice { span, .. }) if span.len() > 1 => span.hash(&mut hasher),
                    Kind::Recovered(Recovered::Function { formula, .. }) => {
                        formula.values.len().hash(&mut hasher)
                    }
                    _ => {}
                }
                Some((distance + 1, hasher.finish()))
            }
            (_, None) => None,
        };
        ways.push(way);
        way.filter(|_| !traits[id].name.is_empty())
            .map_or(id, |way| *firsts.entry(way).or_insert(id))
    };
    graph.values.iter().enumerate().map(layer).collect()
}
