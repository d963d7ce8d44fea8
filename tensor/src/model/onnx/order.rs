//! Puts a graph's nodes in an order in which each comes after those that it reads. The format asks for that, but
//! tools that edit graphs do not always keep to it.

use super::proto::{Graph, Node};
use crate::model::error::{Result, malformed, quoted};
use std::collections::{HashMap, HashSet};

/// The names that `node` reads, and those that its subgraphs take from outside themselves.
fn reads(node: &Node) -> Vec<&str> {
    let graphs = node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref());
    node.inputs.iter().map(String::as_str).chain(graphs.flat_map(captures)).collect()
}

fn captures(graph: &Graph) -> impl Iterator<Item = &str> {
    let own: HashSet<&str> = (graph.inputs.iter().map(|input| &*input.name))
        .chain(graph.initializers.iter().map(|it| &*it.header.name))
        .chain(graph.nodes.iter().flat_map(|node| &node.outputs).map(String::as_str))
        .collect();
    let read = graph.nodes.iter().flat_map(reads).chain(graph.outputs.iter().map(|it| &*it.name));
    read.filter(move |name| !own.contains(name))
}

/// The file's own order is kept wherever it is valid.
pub(super) fn sorted(nodes: &[Node]) -> Result<Vec<&Node>> {
    let mut writers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        writers.extend(node.outputs.iter().filter(|it| !it.is_empty()).map(|it| (&**it, position)));
    }
    let (mut is_started, mut is_done) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let (mut sorted, mut path) = (Vec::new(), Vec::new());
    for first in 0..nodes.len() {
        if !std::mem::replace(&mut is_started[first], true) {
            path.push((first, reads(&nodes[first]).into_iter()));
        }
        while let Some((position, unvisited)) = path.last_mut() {
            let Some(name) = unvisited.next() else {
                is_done[*position] = true;
                sorted.push(&nodes[*position]);
                path.pop();
                continue;
            };
            let Some(&writer) = writers.get(name).filter(|&&writer| !is_done[writer]) else {
                continue;
            };
            if std::mem::replace(&mut is_started[writer], true) {
                return malformed(format!("the graph has a cycle through {}", quoted(name)));
            }
            path.push((writer, reads(&nodes[writer]).into_iter()));
        }
    }
    Ok(sorted)
}
