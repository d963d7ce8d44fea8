//! Keeps the plans of recent lazy formulas, so that a formula of the same structure is not planned again.
//!
//! A training loop builds the same formulas at each step, on new arrays: in `grad` of a `jit` function, in a backward pass,
//! and in composites that fuse. So a plan is made for [stand-ins](Dense::stand_in), which have the types and layouts of
//! the arrays and no elements. It therefore holds no user's memory, and cannot depend on a value that is not in its key.

use super::executable::Executable;
use crate::Result;
use crate::ir::{Graph, Kind, Value};
use crate::storage::{Dense, Place};
use keepdim_autodiff::backend::Op;
use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The most values in all the graphs that are kept. With its share of a plan, a value takes up to a kilobyte.
const CAPACITY: usize = 1 << 16;
/// Each entry counts as at least this many values, which bounds the time of a search.
const LEAST_WEIGHT: usize = 128;
/// A graph with more values is kept only once it comes a second time, so that a long formula which runs once leaves nothing behind.
const LONG: usize = 2048;

static CACHE: Cache = Cache::new();

/// The outputs of a graph that has no arguments. Each constant is freed after its last use.
pub(super) fn run(mut graph: Graph, place: &Place) -> Result<Vec<Arc<Dense>>> {
    let constants = take_constants(&mut graph);
    CACHE.plan(graph, place)?.run(place, &[], constants)
}

/// Replaces each constant by a stand-in for its position in the result.
///
/// A stand-in keeps the value of a constant only where planning has a use for it. That is a border of a `pad`, which folds into
/// a window, or a power of 2, which a sum can apply at its end. Any other number, such as a learning rate, is free to change.
fn take_constants(graph: &mut Graph) -> Vec<Arc<Dense>> {
    let (mut constants, mut is_border) = (Vec::new(), vec![false; graph.values.len()]);
    for (id, value) in graph.values.iter_mut().enumerate().rev() {
        match &mut value.kind {
            Kind::Constant(dense) => {
                let has_no_fraction = |x: &f64| x.to_bits() << 12 == 0;
                let known = if is_border[id] {
                    dense.uniform()
                } else {
                    dense.only_float().filter(has_no_fraction)
                };
                let stand_in = dense.stand_in(constants.len(), known);
                constants.push(std::mem::replace(dense, stand_in));
            }
            Kind::Op(op) if matches!(op, Op::Concat { .. }) || is_border[id] && op.is_view() => {
                value.inputs.iter().for_each(|&input| is_border[input] = true)
            }
            _ => {}
        }
    }
    constants
}

/// The most recently used entry is first.
struct Cache(Mutex<VecDeque<Entry>>);

struct Entry {
    hash: u64,
    /// `None` for a long graph that has come only once.
    planned: Option<(Graph, Arc<Executable>)>,
}

impl Entry {
    fn weight(&self) -> usize {
        self.planned.as_ref().map_or(0, |(graph, _)| graph.values.len()).max(LEAST_WEIGHT)
    }
}

impl Cache {
    const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The plan for a graph whose constants are stand-ins.
    fn plan(&self, graph: Graph, place: &Place) -> Result<Arc<Executable>> {
        let Some(hash) = hash(&graph).filter(|_| graph.values.len() <= CAPACITY) else {
            return compile(graph, place);
        };
        let mut entries = self.entries();
        let found = entries.iter().position(|entry| {
            entry.hash == hash
                && entry
                    .planned
                    .as_ref()
                    .is_none_or(|(key, plan)| plan.suits(place) && are_alike(key, &graph))
        });
        if let Some(entry) = found.and_then(|position| entries.remove(position))
            && let Some((_, executable)) = &entry.planned
        {
            let executable = executable.clone();
            entries.push_front(entry);
            return Ok(executable);
        }
        // Planning may take long, and other threads need not wait for it.
        drop(entries);
        let key = (found.is_some() || graph.values.len() <= LONG).then(|| graph.clone());
        let executable = compile(graph, place)?;
        let mut entries = self.entries();
        entries.push_front(Entry { hash, planned: key.map(|key| (key, executable.clone())) });
        let mut total = 0;
        entries.retain(|entry| {
            total += entry.weight();
            total <= CAPACITY
        });
        Ok(executable)
    }
}

fn compile(graph: Graph, place: &Place) -> Result<Arc<Executable>> {
    #[cfg(test)]
    tests::PLANS.set(tests::PLANS.get() + 1);
    Executable::new(graph, place, false).map(Arc::new)
}

/// A hash on which graphs that [are alike](are_alike) agree. It is `None` for one with a quantised layer or a scan,
/// whose plan would keep weights alive.
fn hash(graph: &Graph) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    for value in &graph.values {
        match &value.kind {
            Kind::Op(op) => std::mem::discriminant(op).hash(&mut hasher),
            Kind::Constant(_) => value.count().hash(&mut hasher),
            #[cfg(feature = "gpu")]
            Kind::Random { .. } => {}
            _ => return None,
        }
    }
    Some(hasher.finish())
}

/// Whether one plan serves both. Their callers must agree too, since a plan names those in its errors.
fn are_alike(a: &Graph, b: &Graph) -> bool {
    let agree = |(a, b): (&Value, &Value)| {
        let known = |dense: &Dense| dense.uniform().map(f64::to_bits);
        (&a.inputs, &a.ty, a.footprint, &a.caller) == (&b.inputs, &b.ty, b.footprint, &b.caller)
            && match (&a.kind, &b.kind) {
                (Kind::Op(a), Kind::Op(b)) => a == b,
                (Kind::Constant(a), Kind::Constant(b)) => {
                    a.is_on_gpu() == b.is_on_gpu()
                        && known(a) == known(b)
                        && a.layout() == b.layout()
                }
                #[cfg(feature = "gpu")]
                (Kind::Random { is_normal: a }, Kind::Random { is_normal: b }) => a == b,
                _ => false,
            }
    };
    (&a.outputs, a.values.len()) == (&b.outputs, b.values.len())
        && a.values.iter().zip(&b.values).all(agree)
}

#[cfg(test)]
mod tests;
