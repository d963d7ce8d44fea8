//! Turns the addition of an `Unslice` or a `ScatterAdd` into an update of the other operand.
//!
//! The gradient of an array that is read a row at a time is a long sum of those. As updates, they
//! share one buffer, and each touches only its own row.

use super::rewrite::{Builder, rewrite};
use crate::ir::{Graph, Id, Kind};
use keepdim_autodiff::backend::Op;

/// An expanded sum of up to this many scatters is left to be fused. The gradient of a `topk` over all
/// pairs is such a sum, and must not be stored.
const MOST_FUSED: usize = 4;

pub(crate) fn accumulate_in_place(graph: &mut Graph) {
    let is_long = long_sums(graph);
    rewrite(graph, |graph, id| {
        let sum = graph.get(id);
        let (Op::Add { .. }, &[a, b]) = (sum.op()?, &sum.inputs[..]) else { return None };
        let (total, update) =
            [(a, b), (b, a)].into_iter().find(|(_, update)| match graph.get(update).op() {
                Some(Op::Unslice { .. }) => true,
                Some(Op::ScatterAdd { .. }) => is_long[*id] || !sum.is_expanded(),
                _ => false,
            })?;
        let update = graph.get(&update);
        let (inputs, caller) = ([&update.inputs[..], &[total]].concat(), update.caller.clone());
        let new = graph.add(Kind::Accumulate(*update.op()?), inputs, sum.ty);
        // Only the update can fail, with an index that is out of range.
        graph.graph.values[new].caller = caller;
        Some(new)
    });
}

/// For each value, whether it is part of a sum of more than [`MOST_FUSED`] scatters.
fn long_sums(graph: &Graph) -> Vec<bool> {
    let is_sum = |id: Id| matches!(graph.values[id].op(), Some(Op::Add { .. }));
    let mut scatters = Vec::<usize>::with_capacity(graph.values.len());
    for (id, value) in graph.values.iter().enumerate() {
        scatters.push(match value.op() {
            Some(Op::ScatterAdd { .. }) => 1,
            _ if is_sum(id) => scatters[value.inputs[0]].saturating_add(scatters[value.inputs[1]]),
            _ => 0,
        });
    }
    let mut is_long = Vec::from_iter(scatters.iter().map(|&count| count > MOST_FUSED));
    for id in (0..graph.values.len()).rev() {
        if is_long[id] && is_sum(id) {
            graph.values[id].inputs.iter().for_each(|&input| is_long[input] = true);
        }
    }
    is_long
}
