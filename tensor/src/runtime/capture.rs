//! Turns lazy values into a graph, and computes them.

use super::cache;
use super::lazy::Lazy;
use crate::ir::{Graph, Id, Kind, Value};
use crate::passes::Interner;
use crate::storage::{Dense, Place};
use crate::{ErrorKind, Result};
use std::collections::HashMap;
use std::sync::Arc;

/// Computes `outputs`. Those on one device are computed together, and stay there.
pub(super) fn evaluate(outputs: Vec<Arc<Lazy>>) -> Result<Vec<Arc<Dense>>> {
    let Some(place) = outputs.first().map(|first| first.target.clone()) else {
        return Ok(Vec::new());
    };
    if outputs.iter().any(|output| output.target != place) {
        let is_here = Vec::from_iter(outputs.iter().map(|output| output.target == place));
        let (here, elsewhere) = outputs.into_iter().partition(|output| output.target == place);
        let mut results = [evaluate(elsewhere)?.into_iter(), evaluate(here)?.into_iter()];
        return Ok(is_here
            .into_iter()
            .filter_map(|is_here| results[usize::from(is_here)].next())
            .collect());
    }
    let graph = graph(&outputs, None)?;
    // A constant that only the formulas held is now freed as soon as the run is done with it.
    drop(outputs);
    cache::run(graph, &place)
}

/// Where one plan for all of `outputs` runs: on their GPU, if any has one.
pub(super) fn target(outputs: &[Arc<Lazy>]) -> Result<Place> {
    let place = Place::among(outputs.iter().map(|output| &output.target));
    let is_one = outputs.iter().all(|output| output.target.is_host() || output.target == place);
    if is_one { Ok(place) } else { Err(super::placement::TWO_GPUS.into()) }
}

/// The graph of `outputs`, in the order of the program, with equal values shared.
///
/// Given the `arguments` of a traced function, it also folds constants: it computes now whatever does not
/// depend on them. Any traced value can stand as an argument. One of another function is the error `Traced`.
pub(super) fn graph(outputs: &[Arc<Lazy>], arguments: Option<&[Arc<Lazy>]>) -> Result<Graph> {
    let is_foldable = |lazy: &Lazy| {
        arguments.is_some()
            && lazy.purpose.is_none()
            && !lazy.value.is_expanded()
            && !lazy.value.inputs.is_empty()
    };
    let positions: HashMap<_, _> =
        arguments.into_iter().flatten().map(Arc::as_ptr).zip(0..).collect();
    let (mut needed, mut waiting, mut ids) = (Vec::new(), Vec::from_iter(outputs), HashMap::new());
    while let Some(lazy) = waiting.pop() {
        if ids.insert(Arc::as_ptr(lazy), Id::MAX).is_none() {
            needed.push(lazy);
            if !is_foldable(lazy) && !positions.contains_key(&Arc::as_ptr(lazy)) {
                waiting.extend(&lazy.value.inputs);
            }
        }
    }
    needed.sort_unstable_by_key(|lazy| lazy.value.serial);

    let mut graph = Graph { values: Vec::with_capacity(needed.len()), outputs: Vec::new() };
    let (mut interner, mut folded, mut formulas) = (Interner::default(), Vec::new(), Vec::new());
    for lazy in needed {
        let Value { ref kind, ref inputs, ty, footprint, serial, ref caller } = lazy.value;
        let mut value = Value {
            kind: kind.clone(),
            inputs: Vec::new(),
            ty,
            footprint,
            serial,
            caller: caller.clone(),
        };
        let id = if let Some(&position) = positions.get(&Arc::as_ptr(lazy)) {
            graph.push(Value { kind: Kind::Argument(position), footprint: value.count(), ..value })
        } else if matches!(kind, Kind::Argument(_)) {
            return Err(ErrorKind::Traced.into());
        } else if is_foldable(lazy) {
            folded.push(graph.values.len());
            formulas.push(lazy.clone());
            graph.push(value)
        } else {
            value.inputs = inputs.iter().map(|input| ids[&Arc::as_ptr(input)]).collect();
            interner.add(&mut graph, value)
        };
        ids.insert(Arc::as_ptr(lazy), id);
    }
    if !folded.is_empty() {
        for (id, result) in folded.into_iter().zip(evaluate(formulas)?) {
            graph.values[id].kind = Kind::Constant(result);
        }
    }
    graph.outputs = outputs.iter().map(|lazy| ids[&Arc::as_ptr(lazy)]).collect();
    graph.values.shrink_to_fit();
    Ok(graph)
}
