//! Tensors on a GPU.
//!
//! An operation on one only adds to a formula, so eager code is fused too. `queue` decides when the formulas run. A single
//! number stays on the host, and shaders take it as a parameter.

mod attention;
mod device;
mod map;
mod queue;

use super::backend::State;
use super::lazy::{Lazy, Simplifier};
use super::{Dyn, Value, placement};
use crate::cpu::eager;
use crate::ir::Kind;
use crate::passes::Builder;
use crate::storage::{Dense, Place};
use crate::{Backend, DType, ErrorKind, Rng, Tensor, Type, gpu};
pub use device::{Gpu, GpuOptions, GpuUsage};
use keepdim_autodiff::backend::{Op, Primitive, Values};
use keepdim_shape::Shape;
pub(super) use queue::{Queued, compute};
use std::sync::Arc;

type Result<T> = std::result::Result<T, ErrorKind>;

/// `op` of `inputs`, of which one at least is on the GPU at `place`.
pub(super) fn apply(op: &Op, inputs: &[&Value], ty: &Type, place: &Place) -> Result<Value> {
    // An exported module runs on no GPU, so the weights that it needs come back.
    if inputs.iter().any(|input| input.is_exported()) {
        let inputs = inputs.iter().map(|input| placement::moved(input, &Place::HOST));
        let inputs = inputs.collect::<crate::Result<Vec<_>>>().map_err(|error| *error.kind())?;
        return Dyn::apply(op, &Vec::from_iter(&inputs), ty);
    }
    let formulas = inputs.iter().map(|input| input.formula().map_err(|error| *error.kind()));
    let formulas = formulas.collect::<Result<Vec<_>>>()?;
    formulas.iter().try_for_each(|formula| placement::require_on(formula, place))?;
    let lazy = match op {
        Op::Map { kernel, .. } => {
            map::expand(kernel, &formulas, inputs.get(kernel.arity()).copied(), ty, place)
        }
        Op::Attend { .. } | Op::AttendAdjoint { .. } => attention::expand(op, &formulas, ty, place),
        _ => at_once(op, &formulas, ty, place).map(Ok),
    };
    let lazy = lazy.unwrap_or_else(|| Ok(Simplifier.add(Kind::Op(*op), formulas, *ty)))?;
    // What stands for a composite is built from bare formulas, and only its result is queued.
    let is_bare = |input: &&Value| matches!(&input.0, State::Lazy(lazy) if !lazy.place.is_host());
    let lazy = lazy.placed(place);
    if inputs.iter().any(is_bare) {
        require_room(&lazy).map(|()| Value(State::Lazy(lazy)))
    } else {
        queued(lazy)
    }
}

/// A view of an array in memory, or arithmetic on scalars, which needs no shader.
fn at_once(op: &Op, inputs: &[Arc<Lazy>], ty: &Type, place: &Place) -> Option<Arc<Lazy>> {
    let arrays = inputs.iter().map(|input| input.constant()).collect::<Option<Vec<_>>>()?;
    let result = match op.view(arrays[0].layout(), ty.shape()) {
        Some(layout) => arrays[0].view(layout),
        None if op.is_elementwise() && arrays.iter().all(|array| array.is_scalar()) => {
            eager::apply(op, &arrays, ty).ok()?
        }
        None => return None,
    };
    Some(Lazy::constant_on(result, place))
}

/// Refuses now, at the call that makes it, a value that the GPU could never hold.
fn require_room(lazy: &Lazy) -> Result<()> {
    let Some(gpu) = lazy.place.gpu() else { return Ok(()) };
    gpu.status()?;
    match lazy.value.is_expanded() || lazy.constant().is_some() {
        true => gpu.abilities.require(lazy.value.ty.dtype()),
        false => gpu.abilities.bytes_of(&lazy.value.ty).map(drop),
    }
}

/// The value of a formula on a GPU. Unless it is traced, it joins the queue.
pub(super) fn queued(lazy: Arc<Lazy>) -> Result<Value> {
    require_room(&lazy)?;
    Ok(Value(if lazy.purpose.is_some() {
        State::Lazy(lazy)
    } else {
        State::Queued(Queued::new(lazy))
    }))
}

/// `array` as a value at `place`, which is a GPU. It is uploaded unless it is there already.
pub(super) fn value_on(array: &Arc<Dense>, place: &Place) -> crate::Result<Value> {
    let resident = match place.gpu() {
        Some(gpu) if !array.is_on_gpu() => gpu::to_gpu(array, gpu)?,
        _ => array.clone(),
    };
    Ok(Value(State::Queued(Queued::in_memory(resident, array, place))))
}

/// As [`Backend::force`], for those of `values` that are on a GPU.
pub(super) fn force(values: &mut Values<'_, Dyn>) {
    let (mut wanted, is_here) = (Vec::new(), |value: &Value| !Dyn::device(value).is_host());
    values(&mut |value| {
        if is_here(value) {
            wanted.extend(value.innermost().queued().cloned());
        }
    });
    if let Err(error) = compute(&wanted) {
        values(&mut |value| {
            if is_here(value)
                && value.has_formula(|lazy| lazy.purpose.is_none() && lazy.constant().is_none())
            {
                *value = Dyn::fail(&Place::HOST, error);
            }
        });
    }
}

/// A formula as a tensor whose operations join no queue.
fn bare(lazy: &Arc<Lazy>, place: &Place) -> Tensor {
    Tensor::from_value(Value(State::Lazy(lazy.clone().placed(place))))
}

fn formula_of(tensor: &Tensor) -> Result<Arc<Lazy>> {
    tensor.value().formula().map_err(|error| *error.kind())
}

/// As [`Backend::draw`]. The generator moves on as if the host had drawn them.
pub(super) fn draw(
    place: &Place,
    shape: &Shape,
    rng: &mut Rng,
    range: Option<[f32; 3]>,
) -> Result<Value> {
    let state = [rng.state() as i32, (rng.state() >> 32) as i32].map(Tensor::new);
    let inputs = state.into_iter().chain(range.into_iter().flatten().map(Tensor::new));
    let inputs = inputs
        .map(|input| formula_of(&bare(&formula_of(&input)?, place)))
        .collect::<Result<_>>()?;
    let draws = shape.count().saturating_mul(if range.is_some() { 1 } else { 2 });
    let value = queued(Simplifier.add(
        Kind::Random { is_normal: range.is_none() },
        inputs,
        Type::new(DType::F32, *shape),
    ))?;
    *rng = Rng::new(keepdim_kernels::random::skip(rng.state(), draws as u64));
    Ok(value)
}

/// Whether a value on a GPU takes the fast path `op`. The composites of the others fuse as well as a kernel would.
pub(super) fn takes_fast_path(op: &Op, input: &Value) -> bool {
    match op {
        Op::ExpSum { .. } => Dyn::is_expanded(input),
        _ => matches!(op, Op::Attend { .. }),
    }
}
