//! Optimisers, gradient clipping and learning-rate schedules. The updates are PyTorch's.
//!
//! ```
//! # use keepdim::prelude::*;
//! let mut x = Tensor::new([3.0, -2.0]);
//! let mut adam = Adam::new(&x, 0.1);
//! for _ in 0..200 {
//!     let gradient = grad(|x| (x - 1.0).square().sum(..), &x);
//!     adam.step(&mut x, &gradient)?;
//! }
//! assert!((x - 1.0).abs().max(..).item::<f64>()? < 1e-3);
//! # Ok::<(), keepdim::Error>(())
//! ```

mod adam;
mod clip;
mod rmsprop;
mod schedule;
mod sgd;

use crate::parameters::{Largest, Node, walk, walk_mut};
use crate::{Array, Backend, Caller, Error, ErrorKind, Parameters, Problem, Result};
pub use adam::Adam;
pub use clip::{Clipped, clip_norm, clip_value};
use keepdim_kernels::descent::Descent;
pub use rmsprop::RmsProp;
pub use schedule::Schedule;
pub use sgd::Sgd;

/// Updates a model of type `M` from its gradients.
///
/// An optimiser is [`Parameters`] too: its arrays are its state, and are saved like a model's. Its
/// settings, such as the rate, are not.
pub trait Optimizer<M: Parameters>: Parameters<Backend = M::Backend> {
    /// Updates every trainable array of `model`. On an error, neither the model nor the optimiser changes.
    ///
    /// An array whose gradient [is absent](Array::is_absent), as from
    /// [`partial_value_and_grad`](crate::partial_value_and_grad), is left as it is, with its state. It
    /// does not decay either.
    ///
    /// Arrays are replaced one at a time, so a step needs spare room only for the largest one's
    /// update. That one goes first: if it fits, the others do.
    fn step(&mut self, model: &mut M, gradients: &M) -> Result<()>;

    /// The number of steps so far.
    fn steps(&self) -> Result<u64>;

    /// The learning rate.
    fn rate(&self) -> f64;

    /// Sets the learning rate, as from a [`Schedule`].
    fn set_rate(&mut self, rate: f64);
}

/// State in the form of `model`: zeros, which take no room until the first step, and nothing at
/// all for what is frozen.
fn zeros_like<M: Parameters + Clone>(model: &M) -> M {
    let mut zeros = model.clone();
    zeros.visit_mut(|name, array| {
        *array =
            if name.trains(array) { array.zeros_like() } else { array.fail(ErrorKind::NoGradient) };
    });
    zeros
}

/// Checks that each setting is not negative, and is below `limit`.
fn check_settings(settings: &[f64], limit: f64) -> Result<()> {
    // For such floats the bits are in the same order, and comparing them links no `f64` routine.
    if settings.iter().all(|value| value.to_bits() < limit.to_bits()) {
        return Ok(());
    }
    let reason = "settings must be finite and not negative, and betas or alpha below 1";
    Err(ErrorKind::argument(reason).into())
}

/// Gives a parameter's new value from its old one and its gradient, and replaces its state.
type Update<'a, B, const N: usize> =
    dyn Fn(Array<B>, Array<B>, &mut [Option<Array<B>>; N]) -> Array<B> + 'a;

/// Applies `rule` to every trainable array of `model` that has a gradient, or to none. The first
/// `SHAPED` parts of the state have the shapes of the model, and the others are scalars. `descent` is
/// the same step as one kernel, for a back end that can take it in place.
fn update<B: Backend, const N: usize, const SHAPED: usize>(
    model: &mut Node<'_, B>,
    gradients: &Node<'_, B>,
    mut state: [Option<&mut Node<'_, B>>; N],
    descent: Option<&Descent>,
    rule: &Update<'_, B, N>,
) -> Result<()> {
    walk(gradients, |name, _| match name.find(model) {
        Some(_) => Ok(()),
        None => Err(name.error(Problem::Mismatched)),
    })?;
    let mut largest = Largest::default();
    walk_mut(model, |name, parameter| {
        if !name.trains(parameter) {
            return Ok(());
        }
        match &name.require_counterpart(parameter, gradients) {
            Err(error) if matches!(error.kind(), ErrorKind::NoGradient) => return Ok(()),
            Err(error) => return Err(*error),
            Ok(()) => {}
        }
        for (position, state) in state.iter_mut().enumerate() {
            let Some(state) = state else { continue };
            let scalar = name.find(*state).filter(|_| position >= SHAPED).cloned();
            name.require_counterpart(scalar.as_ref().unwrap_or(parameter), *state)?;
            drop(scalar);
            name.find_mut(*state).map_or(Ok(()), make_unique)?;
        }
        largest.offer(&parameter.known());
        make_unique(parameter)
    })?;
    // Every counterpart is now known to be there, and a gradient that has failed is an absent one.
    largest.first(|turn| {
        walk_mut(model, |name, parameter| {
            let Some(gradient) = name.find(gradients) else { return Ok(()) };
            if !name.trains(parameter) || gradient.is_failed() || !turn.is_due() {
                return Ok(());
            }
            if const { B::DEFERS }
                && let Some(descent) = descent
            {
                let mut parts =
                    state.iter_mut().map(|part| Some(&mut name.find_mut(*part.as_mut()?)?.value));
                let parts = core::array::from_fn(|_| parts.next().flatten());
                if let Some(outcome) =
                    B::descend(descent, &mut parameter.value, &gradient.value, parts)
                {
                    outcome?;
                    parameter.link = None;
                    return Ok(());
                }
            }
            let mut new = parameter.detach();
            // With no elements there is nothing to compute, and trying could take more slots than
            // the largest did.
            if parameter.known().shape.count() > 0 {
                let mut new_state = [const { None }; N];
                for (new, old) in new_state.iter_mut().zip(&state) {
                    *new = old.as_ref().and_then(|old| name.find(*old)).map(Array::detach);
                }
                new = rule(new, gradient.detach(), &mut new_state);
                new.status()?;
                new_state.iter().try_for_each(|new| new.as_ref().map_or(Ok(()), Array::status))?;
                for (old, new) in state.iter_mut().zip(&mut new_state) {
                    if let (Some(old), Some(new)) =
                        (old.as_mut().and_then(|old| name.find_mut(*old)), new)
                    {
                        core::mem::swap(old, new);
                    }
                }
            }
            *parameter = new;
            Ok(())
        })
    })
}

/// Takes a step by `advance`. If anything is lazy, it then computes the new model and state, which would
/// otherwise be a formula that grows with every step.
#[inline(always)]
fn step<M: Parameters + Clone, O: Parameters<Backend = M::Backend> + Clone>(
    optimizer: &mut O,
    model: &mut M,
    gradients: &M,
    advance: fn(&mut O, &mut M, &M) -> Result<()>,
) -> Result<()> {
    let mut is_lazy = false;
    if const { M::Backend::DEFERS } {
        optimizer.visit(|_, array| is_lazy |= array.is_lazy());
        model.visit(|_, array| is_lazy |= array.is_lazy());
        gradients.visit(|_, array| is_lazy |= array.is_lazy());
    }
    if !is_lazy {
        return advance(optimizer, model, gradients);
    }
    let mut next = (optimizer.clone(), model.clone());
    advance(&mut next.0, &mut next.1, gradients)?;
    (*optimizer, *model) = next.eval()?;
    Ok(())
}

fn make_unique<B: Backend>(array: &mut Array<B>) -> Result<()> {
    Ok(B::make_unique(&mut array.value)?)
}

/// Blames a step for its error, unless that is the one that a gradient already carried.
fn blame<B: Backend>(error: Error, gradients: &Node<'_, B>, caller: Caller) -> Error {
    let mut blamed = caller;
    let _ = walk(gradients, |_, gradient| {
        if let (Err(carried), Some(own)) = (&gradient.status(), error.caller())
            && carried.is_blamed_on(own)
        {
            blamed = own;
        }
        Ok(())
    });
    error.blamed_on(blamed)
}

/// The first trainable array of `model`.
fn first_trainable<M: Parameters>(model: &M) -> Option<Array<M::Backend>> {
    let mut first = None;
    model.visit(|name, array| {
        if first.is_none() && name.trains(array) {
            first = Some(array.detach());
        }
    });
    first
}

/// A count of steps, as an array so that it is saved with the rest of the state.
#[track_caller]
fn no_steps<M: Parameters>(name: &'static str, model: &M) -> Option<Array<M::Backend>> {
    let device = first_trainable(model)?.device();
    Some(device.finish(Caller::of(name), device.counter(0)))
}

/// A piece of state that an optimiser has if its model has anything to train.
fn required<T>(state: &Option<T>) -> Result<&T, ErrorKind> {
    state.as_ref().ok_or_else(|| ErrorKind::argument("the model has no trainable array"))
}

/// The methods of [`Optimizer`], for one that has `advance`, `step` and `rate`.
macro_rules! methods {
    ($name:literal) => {
        #[track_caller]
        fn step(&mut self, model: &mut M, gradients: &M) -> Result<()> {
            let caller = crate::Caller::of($name);
            super::step(self, model, gradients, Self::advance)
                .map_err(|error| super::blame(error, gradients, caller))
        }

        #[track_caller]
        fn steps(&self) -> Result<u64> {
            Ok(super::required(&self.step)?.item::<i64>()?.unsigned_abs())
        }

        fn rate(&self) -> f64 {
            self.rate
        }

        fn set_rate(&mut self, rate: f64) {
            self.rate = rate;
        }
    };
}
use methods;
