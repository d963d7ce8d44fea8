//! Folds scales, shifts, activations and crops into the layers beside them.
//!
//! These are rewrites like those in `passes`, but they need arithmetic on constants, and so tensors.

mod affine;
mod filters;
mod functions;

use super::evaluate::apply;
use crate::ir::{Graph, Id, Kind, Recovered, Value};
use crate::passes::{Builder, Editor, rewrite};
use crate::runtime::tensor_of;
use crate::{DType, Result, Tensor, Type};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::Shape;

/// Computes each value whose inputs are all constant.
pub(super) fn fold_constants(graph: &mut Graph) -> Result<()> {
    for id in 0..graph.values.len() {
        let inputs = graph.values[id].inputs.iter().map(|&input| constant(&graph.values[input]));
        if let Some(inputs) = inputs.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty()) {
            let result = apply(&graph.values[id], &inputs)?.value().dense()?.clone();
            (graph.values[id].kind, graph.values[id].inputs) = (Kind::Constant(result), Vec::new());
        }
    }
    graph.prune();
    Ok(())
}

/// Has a model whose layers are in `f64` compute in `f32`, which is what layers are recovered from. Other uses of `f64` are
/// for exactness, and are left alone.
pub(super) fn narrow_doubles(graph: &mut Graph) -> Result<()> {
    let is_double = |value: &Value| value.ty.dtype() == DType::F64;
    let is_layer = |op: &Op| {
        matches!(op, Op::Matmul { .. } | Op::Convolve { .. } | Op::ConvolveInputAdjoint { .. })
    };
    if !graph.values.iter().any(|value| is_double(value) && value.op().is_some_and(is_layer)) {
        return Ok(());
    }
    for value in graph.values.iter_mut().filter(|value| is_double(value)) {
        if let Some(doubles) = constant(value) {
            // A constant that is broadcast must stay so, or a scalar would become an array.
            let dense = doubles.value().dense()?;
            let own = tensor_of(dense.first_along(dense.stretched())?).cast(DType::F32);
            value.kind = Kind::Constant(own.broadcast_to(value.shape()).value().dense()?.clone());
        }
        value.ty = Type::new(DType::F32, *value.shape());
    }
    rewrite(graph, |graph, id| {
        let input = *graph.input_of(id, |op| matches!(op, Op::Cast { .. }))?;
        let (from, ty) = (graph.get(&input).ty.dtype(), graph.get(id).ty);
        Some(if from == ty.dtype() {
            input
        } else {
            graph.add(Kind::Op(p::Cast { from }.into()), vec![input], ty)
        })
    });
    Ok(())
}

pub(super) fn constant(value: &Value) -> Option<Tensor> {
    if let Kind::Constant(dense) = &value.kind { Some(tensor_of(dense.clone())) } else { None }
}

type Rule = fn(&mut Folder<'_, '_>, &Value) -> Option<Id>;

/// These fold a value into the layer before it, which is always exact and costs nothing.
const BACKWARD: &[Rule] = &[
    affine::drop_identity,
    filters::absorb_affine_after,
    affine::merge,
    affine::sum_to_mean,
    filters::absorb_crop,
    functions::fuse_activation,
];

/// These take what is left of a scale toward the layer after it.
const FORWARD: &[Rule] = &[affine::delay, filters::absorb_affine_before, filters::absorb_transpose];

pub(super) fn fold_layers(graph: &mut Graph) {
    let mut apply = |rules: &[Rule]| {
        let readers = &graph.reader_counts();
        rewrite(graph, |graph, id| {
            let (value, mut folder) = (graph.get(id).clone(), Folder { graph, readers });
            rules.iter().find_map(|rule| rule(&mut folder, &value))
        })
    };
    apply(&[functions::identify, affine::from_arithmetic]);
    while apply(BACKWARD) || apply(FORWARD) {}
    apply(&[affine::to_arithmetic]);
    apply(&[functions::fuse_activation]);
}

/// A graph in one round of rewriting.
struct Folder<'a, 'b> {
    graph: &'a mut Editor<'b>,
    /// For each value that was there when the round began.
    readers: &'a [usize],
}

impl Folder<'_, '_> {
    /// The value behind `id` and any reshapes, if nothing else reads that. One that is new waits for the next round.
    fn sole(&self, mut id: Id) -> Option<Value> {
        while self.readers.get(id) == Some(&1) {
            match self.graph.input_of(&id, |op| matches!(op, Op::Reshape { .. })) {
                Some(&input) => id = input,
                None => return Some(self.graph.get(&id).clone()),
            }
        }
        None
    }

    fn tensor(&self, id: Id) -> Option<Tensor> {
        constant(self.graph.get(&id))
    }

    fn constant(&mut self, tensor: &Tensor) -> Option<Id> {
        Some(self.graph.constant(tensor.value().dense().ok()?.clone()))
    }

    /// Adds a layer whose result has the type of `like`.
    fn layer(&mut self, layer: Recovered, inputs: Vec<Id>, like: &Value) -> Id {
        self.graph.add(layer.into(), inputs, like.ty)
    }

    /// `id` in `shape`. It is always a new value, since it takes over the readers of another.
    fn reshape(&mut self, id: Id, shape: &Shape) -> Id {
        let from = *self.graph.get(&id).shape();
        self.graph.op(p::Reshape { from }, vec![id], *shape)
    }
}
