//! Calls a function on tensors that have types and no elements, to learn its formula.

use super::backend::State;
use super::lazy::{Lazy, Purpose};
use super::{Dyn, Tensor, Value, capture};
use crate::ir::Graph;
use crate::storage::Place;
use crate::{Backend, ErrorKind, Parameters, Result, Rng};
use std::cell::Cell;

/// One call of a function.
pub(crate) struct Trace<Y> {
    /// Its arguments are the arrays of the function's, and its outputs the lazy arrays of `result`,
    /// each in order. Failed arrays are left out of both. It is the error `Traced` if the function
    /// captured a tensor from a trace or a `vmap` that encloses this one.
    pub graph: Result<Graph>,
    /// Where the graph is to run.
    pub place: Place,
    /// What the function returned.
    pub result: Y,
    /// If it drew random numbers, which are now constants of the graph: a hash of where they came from.
    pub draws: Option<u64>,
}

thread_local! {
    /// The [`draws`](Trace::draws) of the innermost trace that is in progress on this thread.
    static DRAWS: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Tells the trace in progress that random numbers are drawn from a generator in this `state`.
pub(super) fn note_draw(state: u64) {
    DRAWS.set(Some(Rng::new(DRAWS.get().unwrap_or(0)).next_u64() ^ state));
}

/// The result of `f`, and its [`draws`](Trace::draws).
pub(super) fn with_draws<Y>(f: impl FnOnce() -> Y) -> (Y, Option<u64>) {
    let outer = DRAWS.take();
    (f(), DRAWS.replace(outer).inspect(|&hash| note_draw(hash)))
}

impl<Y: Parameters<Backend = Dyn>> Trace<Y> {
    pub fn new<X: Parameters<Backend = Dyn> + Clone>(
        f: impl FnOnce(&X) -> Y,
        x: &X,
        purpose: Purpose,
    ) -> Self {
        let (mut x, mut arguments, is_for_export) =
            (x.clone(), Vec::new(), purpose >= Purpose::Export);
        x.visit_mut(|_, tensor| {
            if let Ok(ty) = tensor.ty() {
                let place = if is_for_export { Place::HOST } else { Dyn::device(tensor.value()) };
                let node = Lazy::argument(ty, purpose, &place);
                *tensor = Tensor::from_value(Value(State::Lazy(node.clone())));
                arguments.push(node);
            }
        });
        // An exported function's arguments are on the host, though its weights may not be.
        let call =
            || if is_for_export { super::placement::with_host_constants(|| f(&x)) } else { f(&x) };
        let ((result, draws), mut outputs) = (with_draws(call), Vec::new());
        result.visit(|_, tensor| {
            if tensor.is_lazy() || tensor.value().batched().is_some() {
                let value = match is_for_export {
                    true => super::placement::moved(tensor.value(), &Place::HOST)
                        .map(|it| Dyn::defer(&it)),
                    false => Ok(tensor.value().clone()),
                };
                outputs.push(value.and_then(|it| it.formula().or(Err(ErrorKind::Traced.into()))));
            }
        });
        let outputs = outputs.into_iter().collect::<Result<Vec<_>>>();
        let place = outputs.as_ref().map_err(|error| *error).and_then(|it| capture::target(it));
        Self {
            graph: place
                .clone()
                .and(outputs)
                .and_then(|outputs| capture::graph(&outputs, Some(&arguments))),
            place: place.unwrap_or_default(),
            result,
            draws,
        }
    }
}

/// A tensor with a type and no elements, on which a function can be tried to learn the type of its result.
#[cfg(any(feature = "onnx", feature = "tflite"))]
pub(crate) fn placeholder(ty: crate::Type) -> Tensor {
    Tensor::from_value(Value(State::Lazy(Lazy::argument(ty, Purpose::Export, &Place::HOST))))
}

/// Whether `x` depends on an argument of a function that is being exported.
#[cfg(any(feature = "onnx", feature = "tflite"))]
pub(crate) fn is_exported(x: &Tensor) -> bool {
    x.value().is_exported()
}

/// Whether `x` depends on an argument of a function that is being quantised.
#[cfg(any(feature = "onnx", feature = "tflite"))]
pub(crate) fn is_being_quantized(x: &Tensor) -> bool {
    x.value().has_formula(|lazy| lazy.purpose > Some(Purpose::Export))
}

/// The tensor of an array in memory.
#[cfg(feature = "quantize")]
pub(crate) fn tensor_of(dense: std::sync::Arc<crate::storage::Dense>) -> Tensor {
    Tensor::from_value(Value(State::Dense(dense)))
}

/// Whether `x` depends on an argument of a function that is being traced, or holds the samples of a `vmap`. Its
/// elements then cannot be read.
#[cfg(feature = "onnx")]
pub(crate) fn is_traced(x: &Tensor) -> bool {
    x.value().batched().is_some() || x.value().has_formula(|lazy| lazy.purpose.is_some())
}
