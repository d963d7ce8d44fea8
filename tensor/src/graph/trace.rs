//! Calls a function on tensors that have types and no elements, to learn its formula.

use super::{Graph, Node, Purpose};
use crate::host::State;
use crate::{Dyn, Parameters, Result, Tensor, Value};
use std::cell::Cell;

/// One call of a function.
pub(crate) struct Trace<Y> {
    /// Its arguments are the arrays of the function's, and its outputs the lazy arrays of `result`,
    /// each in order. Failed arrays are left out of both. It is the error `Traced` if the function
    /// captured a tensor from a trace that encloses this one.
    pub graph: Result<Graph>,
    /// What the function returned.
    pub result: Y,
    /// Whether it drew random numbers, which are now constants of the graph.
    pub is_random: bool,
}

thread_local! {
    /// The number of random tensors that this thread has drawn.
    static DRAWS: Cell<u64> = const { Cell::new(0) };
}

/// Tells the traces that are in progress on this thread that random numbers were drawn.
pub(crate) fn note_draw() {
    DRAWS.set(DRAWS.get() + 1);
}

impl<Y: Parameters<Backend = Dyn>> Trace<Y> {
    pub fn new<X: Parameters<Backend = Dyn> + Clone>(
        f: impl FnOnce(&X) -> Y,
        x: &X,
        purpose: Purpose,
    ) -> Self {
        let (mut x, mut arguments) = (x.clone(), Vec::new());
        x.visit_mut(|_, tensor| {
            if let Ok(ty) = tensor.ty() {
                let node = Node::argument(arguments.len(), ty, purpose);
                *tensor = Tensor::from_value(Value(State::Lazy(node.clone())));
                arguments.push(node);
            }
        });
        let draws = DRAWS.get();
        let (result, mut outputs) = (f(&x), Vec::new());
        result.visit(|_, tensor| {
            outputs.extend(tensor.value().node().ok().filter(|_| tensor.is_lazy()))
        });
        Self {
            graph: Graph::new(&outputs, Some(&arguments)),
            result,
            is_random: DRAWS.get() != draws,
        }
    }
}
