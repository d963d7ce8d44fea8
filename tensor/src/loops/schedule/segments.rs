//! Keeps a long program from holding much more memory than it would in eager code.
//!
//! Left alone, the schedule runs every kernel as soon as it can, and every addition as late as it can.
//! The gradient of a weight that is used a thousand times would then be a thousand products, all in
//! memory, and one sum. So a program that stores much is cut, in its own order, into *segments*, and
//! each ends before the next begins.

use super::{Entry, Role, SOME_STAGE, is_pairwise_reduction};
use crate::ir::{Graph, Id};

/// A segment stores this many times its largest value, or [`LEAST_BYTES`] if that is more.
const VALUES: usize = 4;
const LEAST_BYTES: usize = 1 << 20;

/// The first value of each segment but the first, given a schedule that has no segments.
pub(super) fn starts(graph: &Graph, entries: &[Entry]) -> Vec<Id> {
    let mut is_output = vec![false; entries.len()];
    graph.outputs.iter().for_each(|&id| is_output[entries[id].base] = true);
    let (mut starts, mut bytes, mut largest) = (Vec::new(), 0_usize, 0);
    for (id, (value, entry)) in graph.values.iter().zip(entries).enumerate() {
        // Reductions over all pairs have small results, and gain much by sharing a loop.
        if entry.stored.is_none() || is_output[id] || is_pairwise_reduction(graph, entries, id) {
            continue;
        }
        let own = value.ty.bytes();
        (bytes, largest) = (bytes.saturating_add(own), largest.max(own));
        if bytes > largest.saturating_mul(VALUES).max(LEAST_BYTES) {
            starts.push(id);
            (bytes, largest) = (own, own);
        }
    }
    starts
}

/// Stores each inline value that a later segment reads, if its inputs take twice its own size. Otherwise
/// they would all stay in memory until then.
pub(super) fn store_what_crosses(graph: &Graph, starts: &[Id], entries: &mut [Entry]) {
    if starts.is_empty() {
        return;
    }
    let mut last_reader = vec![0; entries.len()];
    for (id, value) in graph.values.iter().enumerate() {
        value.inputs.iter().for_each(|&input| last_reader[entries[input].base] = id);
    }
    // For each value, the bytes of stored values that must stay in memory until it is computed.
    let mut held = Vec::<usize>::with_capacity(entries.len());
    for (id, (value, entry)) in graph.values.iter().zip(entries).enumerate() {
        let by_inputs =
            value.inputs.iter().map(|&input| held[input]).fold(0, usize::saturating_add);
        let end = starts.get(starts.partition_point(|&start| start <= id));
        if entry.role == Role::Inline
            && !value.is_expanded()
            && end.is_some_and(|&end| last_reader[id] >= end)
            && by_inputs / 2 >= value.ty.bytes()
        {
            entry.stored = Some(SOME_STAGE);
        }
        held.push(match entry.role {
            Role::Input | Role::View | Role::Inline if entry.stored.is_none() => by_inputs,
            _ => value.ty.bytes(),
        });
    }
}
