//! Functions that are planned once, and run many times.

use super::backend::State;
use super::lazy::Purpose;
use super::placement::value_at;
use super::signature::Signature;
use super::trace::Trace;
use super::{Dyn, Plan, Tensor, Value};
use crate::{Backend, Error, ErrorKind, Parameters, Result};
use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Compiles `f`, which takes and gives a tensor or any structure of them. See [`Jit`].
///
/// ```
/// # use keepdim::prelude::*;
/// let add = jit(|(a, b): &(Tensor, Tensor)| a + b);
/// let sum = add.call(&(Tensor::new([[1], [2]]), Tensor::new([10, 20])));
/// assert_eq!(sum.to_vec::<i32>()?, [11, 21, 12, 22]);
/// # Ok::<(), keepdim::Error>(())
/// ```
pub fn jit<X, Y, F: Fn(&X) -> Y>(f: F) -> Jit<X, Y, F> {
    Jit { f, capacity: 32, cache: Mutex::default(), argument: PhantomData }
}

/// A function that runs as fused loops. Threads can share it.
///
/// The first call with each set of input types *traces* it: it is called once on lazy tensors that
/// have no elements, and its [`Plan`] is kept. Later calls only run that plan.
///
/// - Reading an element while tracing is an error. Shapes can be read. The function may return a
///   `Result`, to use `?`.
/// - A tensor that it captures is a constant of the plan, which keeps it alive. Pass what changes as an
///   argument.
/// - A function that draws random tensors, or uses dropout, is traced again at each call, so that it
///   draws what eager code would. To plan it once, pass the noise as an argument. If two calls in a row
///   draw the same, as from a generator that is seeded inside, the draws are constants from then on.
/// - A field of an argument that is not an array, such as a layer's epsilon or an optimiser's rate,
///   is a constant too, and a new value traces again. A skipped field is compared by its elements if it
///   is [`Parameters`], and by `==` if it is `PartialEq + Clone + Send + Sync` and borrows nothing. If
///   it cannot be compared, every call traces again.
/// - Under a derivative, whether of an argument or of a captured tensor, the function is called again
///   each time, on lazy tensors, so that the tape sees it. Both passes are still fused, and are planned
///   only at the first call. `jit(|x| grad(f, x))` also saves building their formulas, and so is the
///   faster order on small tensors. The same holds under `vmap`.
/// - Given a lazy argument, as inside another trace, it gives a lazy result.
#[must_use]
pub struct Jit<X, Y, F = fn(&X) -> Y> {
    f: F,
    capacity: usize,
    /// The most recently used is first.
    cache: Mutex<VecDeque<Arc<Compiled<Y>>>>,
    argument: PhantomData<fn(&X)>,
}

struct Compiled<Y> {
    signature: Signature,
    /// The result, with a small lazy tensor in place of each output of the plan, on the same device.
    result: Y,
    plan: Result<Plan>,
    /// Whether the function captured a tracked tensor.
    is_tracked: bool,
    /// Its random draws, until a second trace has shown that they do not change.
    unconfirmed_draws: Option<u64>,
}

impl<X, Y, F> Jit<X, Y, F>
where
    X: Parameters<Backend = Dyn> + Clone,
    Y: Parameters<Backend = Dyn> + Clone,
    F: Fn(&X) -> Y,
{
    /// Sets how many plans are kept, which is 32 at first. The one that was used longest ago goes.
    pub fn with_capacity(self, capacity: usize) -> Self {
        self.cache().truncate(capacity);
        Self { capacity, ..self }
    }

    /// The result of the function. If something fails, the tensors of the result carry the error.
    pub fn call(&self, x: &X) -> Y {
        let (mut arguments, mut is_lazy, mut is_plain) = (Vec::new(), false, true);
        x.visit(|_, tensor| match &tensor.value().0 {
            State::Lazy(_) => is_lazy = true,
            State::Batched(_) => (is_lazy, is_plain) = (is_lazy || tensor.is_lazy(), false),
            State::Failed(_) => is_plain &= tensor.is_absent(),
            _ => {
                is_plain &= !tensor.is_tracked();
                arguments.push(tensor.value().clone());
            }
        });
        if is_lazy {
            return (self.f)(&x.lazy());
        }
        let compiled = is_plain
            .then(|| self.compile(x))
            .filter(|compiled| !compiled.is_tracked && !compiled.is_nested());
        let Some(compiled) = compiled else {
            let mut result = (self.f)(&x.lazy());
            return result.eval().unwrap_or_else(|error| {
                fail(&mut result, error);
                result
            });
        };
        let mut result = compiled.result.clone();
        let run = |plan: &Plan| plan.run(&Value::arrays(&arguments)?);
        match compiled.plan.as_ref().map_err(|error| *error).and_then(run) {
            Ok(outputs) => {
                let mut outputs = outputs.into_iter();
                result.visit_mut(|_, tensor| {
                    if tensor.is_lazy()
                        && let Some(output) = outputs.next()
                    {
                        let place = Dyn::device(tensor.value());
                        let value = value_at(output, &place)
                            .unwrap_or_else(|error| Dyn::fail(&place, error));
                        *tensor = Tensor::from_value(value);
                    }
                });
            }
            Err(error) => fail(&mut result, error),
        }
        result
    }

    /// The plan for arguments of the types of `x`, or the first error among the function's results.
    pub fn plan(&self, x: &X) -> Result<Plan> {
        first_error(x)?;
        let compiled = self.compile(x);
        first_error(&compiled.result).and_then(|()| compiled.plan.clone())
    }

    fn cache(&self) -> MutexGuard<'_, VecDeque<Arc<Compiled<Y>>>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn compile(&self, x: &X) -> Arc<Compiled<Y>> {
        let signature = Signature::of(x);
        let take = |cache: &mut VecDeque<Arc<Compiled<Y>>>, signature: &Signature| {
            cache.remove(cache.iter().position(|compiled| compiled.signature.matches(signature))?)
        };
        let mut cache = self.cache();
        let compiled = match take(&mut cache, &signature) {
            Some(compiled) if compiled.unconfirmed_draws.is_none() => compiled,
            earlier => {
                // The function may take long, or call this one.
                drop(cache);
                let mut trace = Trace::new(&self.f, x, Purpose::Fusion);
                // A function that seeds its own generator draws the same numbers each time.
                trace.draws.take_if(|draws| {
                    earlier.is_some_and(|it| it.unconfirmed_draws == Some(*draws))
                });
                let compiled = Arc::new(Compiled::new(signature, trace));
                if !compiled.signature.matches(&compiled.signature) {
                    return compiled;
                }
                cache = self.cache();
                take(&mut cache, &compiled.signature);
                compiled
            }
        };
        cache.push_front(compiled.clone());
        cache.truncate(self.capacity);
        compiled
    }
}

impl<Y: Parameters<Backend = Dyn>> Compiled<Y> {
    fn new(signature: Signature, Trace { graph, place, mut result, draws }: Trace<Y>) -> Self {
        let (mut is_tracked, hole) = (false, |x: &Tensor| x.device().array(false).lazy());
        result.visit_mut(|_, tensor| {
            is_tracked |= tensor.is_tracked();
            *tensor = if tensor.is_lazy() { hole(tensor) } else { tensor.detach() };
        });
        Self {
            signature,
            result,
            plan: graph.and_then(|graph| Plan::new(graph, place)),
            is_tracked,
            unconfirmed_draws: draws,
        }
    }

    /// Whether the function captured a tensor from a trace or a `vmap` that encloses it.
    fn is_nested(&self) -> bool {
        self.plan.as_ref().is_err_and(|error| *error.kind() == ErrorKind::Traced)
    }
}

/// Gives `error` to each tensor that was yet to be computed.
fn fail(result: &mut impl Parameters<Backend = Dyn>, error: Error) {
    result.visit_mut(|_, tensor| {
        if tensor.is_lazy() {
            *tensor = Tensor::from_value(Dyn::fail(&crate::Place::HOST, error));
        }
    });
}

fn first_error(tensors: &impl Parameters<Backend = Dyn>) -> Result<()> {
    let mut first = Ok(());
    tensors.visit(|_, tensor| {
        if !tensor.is_absent() {
            first = first.and(tensor.ty().map(drop));
        }
    });
    first
}

impl<X, Y, F> fmt::Debug for Jit<X, Y, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jit").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}
