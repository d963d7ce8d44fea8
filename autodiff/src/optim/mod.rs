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
mod schedule;
mod sgd;

use crate::parameters::{Name, Node, walk, walk_mut};
use crate::{Array, Backend, Caller, Error, ErrorKind, Parameters, Problem, Result, Type};
pub use adam::Adam;
pub use clip::{clip_norm, clip_value};
pub use schedule::Schedule;
pub use sgd::Sgd;

/// Updates a model of type `M` from its gradients.
///
/// An optimiser is [`Parameters`] too: its arrays are its state, and are saved like a model's. Its
/// settings, such as the rate, are not.
pub trait Optimizer<M: Parameters>: Parameters<Backend = M::Backend> {
    /// Changes every trainable array of `model`, or, on an error, none, and nothing in itself.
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

/// Checks that each setting is finite, not negative, and below its limit.
fn check_settings(settings: &[(f64, f64)]) -> Result<(), ErrorKind> {
    // For such floats the bits are in the same order, and comparing them links no `f64` routine.
    if settings.iter().all(|(value, limit)| value.to_bits() < limit.to_bits()) {
        return Ok(());
    }
    Err(ErrorKind::argument(
        "an optimiser's settings must be finite and not negative, and its betas below 1",
    ))
}

/// Gives a parameter's new value from its old one and its gradient, and replaces its state.
type Update<'a, B, const N: usize> =
    dyn Fn(Array<B>, Array<B>, &mut [Option<Array<B>>; N]) -> Array<B> + 'a;

/// Applies `rule` to every trainable array of `model`, or to none.
fn update<B: Backend, const N: usize>(
    model: &mut Node<'_, B>,
    gradients: &Node<'_, B>,
    mut state: [Option<&mut Node<'_, B>>; N],
    rule: &Update<'_, B, N>,
) -> Result<()> {
    let missing = |name: &Name<'_>| name.error(Problem::Mismatched);
    walk(gradients, &Name::ROOT, &mut |name, _| {
        name.find(model).map(drop).ok_or_else(|| missing(name))
    })?;
    let mut largest = Largest::default();
    walk_mut(model, &Name::ROOT, &mut |name, parameter| {
        if name.trains(parameter) {
            name.counterpart(parameter, gradients)?;
            for state in state.iter_mut().flatten() {
                name.counterpart(parameter, *state)?;
                B::make_unique(&mut name.find_mut(*state).ok_or_else(|| missing(name))?.value)?;
            }
            B::make_unique(&mut parameter.value)?;
            largest.offer(&parameter.ty()?);
        }
        Ok(())
    })?;
    largest.first(|is_due| {
        walk_mut(model, &Name::ROOT, &mut |name, parameter| {
            if !name.trains(parameter) || !is_due() {
                return Ok(());
            }
            if parameter.shape()?.count() == 0 {
                // There is nothing to compute, and trying could take more slots than the largest did.
                *parameter = parameter.detach();
                return Ok(());
            }
            let gradient = name.counterpart(parameter, gradients)?.detach();
            let mut new_state =
                core::array::from_fn(|k| Some(name.find(*state[k].as_ref()?)?.detach()));
            let new = rule(parameter.detach(), gradient, &mut new_state).check()?;
            new_state.iter().flatten().try_for_each(|array| array.ty().map(drop))?;
            for (state, new) in state.iter_mut().flatten().zip(new_state.into_iter().flatten()) {
                *name.find_mut(*state).ok_or_else(|| missing(name))? = new;
            }
            *parameter = new;
            Ok::<_, Error>(())
        })
    })
}

/// Blames a step for its error, unless that is the one that a gradient already carried.
fn blame<B: Backend>(error: Error, gradients: &Node<'_, B>, caller: Caller) -> Error {
    let mut is_carried = false;
    let _ = walk(gradients, &Name::ROOT, &mut |_, gradient| {
        is_carried |= gradient.ty().is_err_and(|carried| carried.caller() == error.caller());
        Ok(())
    });
    if is_carried && error.caller().is_some() { error } else { error.blamed_on(caller) }
}

/// Finds the largest of some arrays, so that it can be replaced before the others.
#[derive(Default)]
pub(crate) struct Largest {
    seen: usize,
    position: usize,
    size: (usize, usize, usize),
}

impl Largest {
    pub fn offer(&mut self, ty: &Type) {
        // Within one block of 8 bytes, stretching a scalar to more elements or axes takes more slots.
        let size = (ty.bytes().div_ceil(8), ty.shape.count(), ty.shape.rank());
        if size > self.size {
            (self.position, self.size) = (self.seen, size);
        }
        self.seen += 1;
    }

    /// Runs `pass` twice. It asks about each array in turn, and is told to do the largest the first
    /// time, and the rest the second.
    pub fn first(
        &self,
        mut pass: impl FnMut(&mut dyn FnMut() -> bool) -> Result<()>,
    ) -> Result<()> {
        for is_first in [true, false] {
            let mut asked = 0;
            pass(&mut || {
                asked += 1;
                (asked == self.position + 1) == is_first
            })?;
        }
        Ok(())
    }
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
fn no_steps<M: Parameters>(model: &M) -> Option<Array<M::Backend>> {
    first_trainable(model).map(|array| array.device().array(0_i64))
}

/// A piece of state that an optimiser has if its model has anything to train.
fn required<T>(state: &Option<T>) -> Result<&T, ErrorKind> {
    state.as_ref().ok_or(ErrorKind::argument("the model has no trainable array"))
}

/// The methods of [`Optimizer`] that are the same for all.
macro_rules! accessors {
    () => {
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
use accessors;
