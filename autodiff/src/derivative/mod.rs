//! Derivatives of functions on arrays. They nest to any order.

mod check;
mod custom;
mod matrices;
mod solve;
mod training;

use crate::dtype::Takes;
use crate::parameters::{Node, walk, walk_mut};
use crate::tape::{Pass, Storage, Sweep, Time};
use crate::{
    Array, Backend, Caller, Differentiable, Error, ErrorKind, Name, Parameters, Problem, Result,
};
pub use check::{Gradcheck, GradcheckError, gradcheck};
use core::fmt;
pub use custom::CustomRule;
pub use matrices::{hessian, jacobian};
pub use solve::ConjugateGradient;
pub use training::{partial_value_and_grad, try_value_and_grad};

/// The gradient at `x` of a function whose result has one element. `x` is an array, or any
/// structure of them, and the gradient has the same form.
///
/// The gradient of a plain array that the result does not depend on is zeros. That of a model's
/// parameter, a field of a struct, is an error that names it, since that is nearly always a bug.
/// [`partial_value_and_grad`] allows it.
///
/// An array that `f` passes out by a side effect is a constant once this returns, but keeps the record of
/// `f` in memory until it is dropped. [`try_value_and_grad`] returns more arrays without that.
///
/// ```
/// # use keepdim::prelude::*;
/// let x = Tensor::new([1.0, 2.0, 3.0]);
/// let cubes = |x: &Tensor| x.powi(3).sum(..);
/// assert_eq!(grad(cubes, &x).to_vec::<f64>()?, [3.0, 12.0, 27.0]);
/// assert_eq!(grad(|x| grad(cubes, x).sum(..), &x).to_vec::<f64>()?, [6.0, 12.0, 18.0]);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[track_caller]
#[must_use]
pub fn grad<X>(f: impl FnOnce(&X) -> Array<X::Backend>, x: &X) -> X
where
    X: Parameters<Backend: Differentiable> + Clone,
{
    differentiate(Caller::of("grad"), Unreached::ReportFields, f, x).1
}

/// The result of `f`, and its [`grad`], from one evaluation.
#[track_caller]
pub fn value_and_grad<X>(f: impl FnOnce(&X) -> Array<X::Backend>, x: &X) -> (Array<X::Backend>, X)
where
    X: Parameters<Backend: Differentiable> + Clone,
{
    differentiate(Caller::of("value_and_grad"), Unreached::ReportFields, f, x)
}

/// The result of `f`, and the linear map from a gradient of that result to the gradient of `x`.
#[track_caller]
pub fn vjp<X, Y>(f: impl FnOnce(&X) -> Y, x: &X) -> (Y, Pullback<X, Y>)
where
    X: Parameters<Backend: Differentiable> + Clone,
    Y: Parameters<Backend = X::Backend> + Clone,
{
    Pullback::record(Caller::of("vjp"), f, x)
}

/// The result of `f`, and its derivative as `x` moves along `tangent`.
///
/// This transposes the backward pass, so it costs about two of them.
#[track_caller]
#[must_use]
pub fn jvp<X, Y>(f: impl FnOnce(&X) -> Y, x: &X, tangent: &X) -> (Y, Y)
where
    X: Parameters<Backend: Differentiable> + Clone,
    Y: Parameters<Backend = X::Backend> + Clone,
{
    let caller = Caller::of("jvp");
    let (y, pullback) = Pullback::record(caller, f, x);
    let tangent = pullback.transposed(caller, &y).consume(caller, tangent);
    (y, tangent)
}

/// The Hessian of `f` at `x` times `vector`, without forming the Hessian.
#[track_caller]
#[must_use]
pub fn hvp<X>(f: impl FnOnce(&X) -> Array<X::Backend>, x: &X, vector: &X) -> X
where
    X: Parameters<Backend: Differentiable> + Clone,
{
    let caller = Caller::of("hvp");
    let gradient = |x: &X| differentiate(caller, Unreached::Zero, f, x).1;
    Pullback::record(caller, gradient, x).1.consume(caller, vector)
}

/// The second result of [`vjp`]. It keeps what the function's operations saved.
#[must_use]
pub struct Pullback<X, Y> {
    variables: X,
    outputs: Y,
    pass: Pass,
}

impl<X, Y> Pullback<X, Y>
where
    X: Parameters<Backend: Differentiable> + Clone,
    Y: Parameters<Backend = X::Backend> + Clone,
{
    fn record(caller: Caller, f: impl FnOnce(&X) -> Y, x: &X) -> (Y, Self) {
        let mut variables = x.clone();
        let pass = open(caller, &mut variables, |_| true);
        let outputs = f(&variables);
        let mut y = outputs.clone();
        y.visit_mut(|_, array| *array = pass.release(array.clone()));
        set_open(&variables, pass, false);
        (y, Self { variables, outputs, pass })
    }

    /// The gradient of the argument, given that of the result. Whatever it does not reach gets zeros.
    #[track_caller]
    #[must_use]
    pub fn apply(&self, gradient: &Y) -> X {
        let copy = Self {
            variables: self.variables.clone(),
            outputs: self.outputs.clone(),
            pass: self.pass,
        };
        copy.consume(Caller::of("vjp"), gradient)
    }

    /// The linear map from a tangent of the argument to that of the result, which is `y`.
    fn transposed(mut self, caller: Caller, y: &Y) -> Pullback<Y, X> {
        self.pass.is_transposed = true;
        // The pullback is linear, so its own pullback is the same at any point: take `y`.
        let mut anywhere = y.clone();
        anywhere.visit_mut(|_, array| array.link = None);
        Pullback::record(caller, |g| self.consume(caller, g), &anywhere).1
    }

    fn consume(mut self, caller: Caller, gradient: &Y) -> X {
        set_open(&self.variables, self.pass, true);
        pull(caller, self.pass, Unreached::Zero, &mut self.outputs, gradient, &mut self.variables);
        self.variables
    }
}

impl<X, Y> fmt::Debug for Pullback<X, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pullback").finish_non_exhaustive()
    }
}

impl<B: Differentiable> Array<B> {
    /// The gradient of this one-element array for `variables`, which were
    /// [`tracked`](Parameters::tracked) before it was computed. It is an error if one is not reached.
    ///
    /// Nothing accumulates: a second call gives the same gradients. They are constants, unless the
    /// loss is inside a [`grad`] or uses the result of one. For higher derivatives, nest `grad`.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let x = Tensor::new([1.0, 2.0]).tracked();
    /// assert_eq!(x.square().sum(..).backward(&x)?.to_vec::<f64>()?, [2.0, 4.0]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn backward<X: Parameters<Backend = B> + Clone>(&self, variables: &X) -> Result<X> {
        // A loss that has met another derivative may be inside it, so then every step is recorded.
        let is_nested = self.levels().is_some_and(|levels| levels.highest > 0);
        let (caller, pass) = (
            Caller::of("backward"),
            Pass { outer: if is_nested { Time::MAX } else { 0 }, ..Pass::at(0) },
        );
        let mut gradients = variables.clone();
        pull(
            caller,
            pass,
            Unreached::Report,
            &mut self.clone(),
            &self.seed(caller).check()?,
            &mut gradients,
        );
        walk(variables, |name, variable| match name.find(&gradients) {
            Some(gradient) if name.trains(variable) || name.is_root() => gradient.ty().map(drop),
            _ => Ok(()),
        })?;
        Ok(gradients)
    }
}

impl<B: Backend> Array<B> {
    /// The gradient of a loss with respect to itself.
    #[inline(never)]
    fn seed(&self, caller: Caller) -> Self {
        self.operation(caller, &[], |ty| {
            Takes::Floats.check(ty.dtype)?;
            if ty.shape.count() != 1 {
                return Err(ErrorKind::NotScalar { shape: ty.shape().into() }.into());
            }
            Ok(self.device().constant(ty, 1.into()))
        })
    }

    fn is_variable_at(&self, level: Time) -> bool {
        let is_at_level = |link| B::Tape::header(link).levels.highest == level;
        self.is_variable() && self.link.as_ref().is_some_and(is_at_level)
    }
}

/// What a variable gets if no gradient reaches it.
#[derive(Clone, Copy, PartialEq)]
enum Unreached {
    Zero,
    Absent,
    ReportFields,
    Report,
}

fn differentiate<X: Parameters + Clone>(
    caller: Caller,
    unreached: Unreached,
    f: impl FnOnce(&X) -> Array<X::Backend>,
    x: &X,
) -> (Array<X::Backend>, X) {
    let mut variables = x.clone();
    let pass = open(caller, &mut variables, |_| true);
    let mut loss = f(&variables);
    let (value, seed) = (pass.release(loss.clone()), loss.seed(caller));
    if seed.is_failed() {
        loss = seed.clone();
    }
    pull(caller, pass, unreached, &mut loss, &seed, &mut variables);
    (value, variables)
}

/// Makes each trainable array that `is_chosen` a fresh variable, all at one new level, which it opens.
/// Without that, nested derivatives would confuse their variables.
fn open<B: Backend>(
    caller: Caller,
    variables: &mut Node<'_, B>,
    mut is_chosen: impl FnMut(&Name<'_>) -> bool,
) -> Pass {
    let mut level = None;
    let _ = walk_mut(variables, |name, array| {
        if name.trains(array) && is_chosen(name) {
            let level = *level.get_or_insert_with(|| B::Tape::new_level(&array.device().0));
            *array =
                array.first_failed(&[]).unwrap_or_else(|| array.variable(level).blamed_on(caller));
            array.set_open(true);
        }
        Ok(())
    });
    Pass::at(level.unwrap_or(Time::MAX))
}

/// Opens or closes the level of `variables`.
fn set_open<B: Backend>(variables: &Node<'_, B>, pass: Pass, is_open: bool) {
    let _ = walk(variables, |_, array| {
        if array.is_variable_at(pass.level) {
            array.set_open(is_open);
        }
        Ok(())
    });
}

/// Replaces each of `variables` by its gradient, given the `seeds` of `outputs`, and closes their
/// level. It takes the links of `outputs`, so that the tape can be freed as it goes.
fn pull<B: Backend>(
    caller: Caller,
    pass: Pass,
    unreached: Unreached,
    outputs: &mut Node<'_, B>,
    seeds: &Node<'_, B>,
    variables: &mut Node<'_, B>,
) {
    let (mut sweep, mut failed) = (None, None);
    let _ = walk_mut(outputs, |name, output| {
        if (name.trains(output) || name.is_root()) && failed.is_none() {
            let (device, seed) = (output.device(), name.find(seeds));
            failed = output.first_failed(seed.as_slice()).or_else(|| {
                let error = name.require_counterpart(output, seeds).err()?;
                Some(device.finish(caller, Err(error)))
            });
            if let (None, Some(seed), Some(link)) = (&failed, seed, output.link.take()) {
                sweep.get_or_insert_with(|| Sweep::new(device, pass)).add(link, seed.clone());
            }
        }
        Ok(())
    });
    if let (Some(sweep), None) = (&mut sweep, &failed) {
        sweep.run();
    }
    let mut is_lazy = false;
    let _ = walk_mut(variables, |name, variable| {
        let (device, is_own) = (variable.device(), variable.is_variable_at(pass.level));
        is_lazy |= variable.is_lazy();
        if is_own && pass.level > 0 {
            variable.set_open(false);
        }
        *variable = if !name.trains(variable) {
            device.fail(Error::from(ErrorKind::NoGradient).blamed_on(caller))
        } else {
            variable.operation(caller, failed.as_ref().as_slice(), |ty| {
                match sweep.as_mut().and_then(|sweep| sweep.gradient(variable)) {
                    Some(gradient) => Ok(gradient),
                    None if unreached == Unreached::Absent => Err(ErrorKind::NoGradient.into()),
                    None if !is_own => Err(name.error(Problem::Untracked)),
                    None if unreached == Unreached::Zero => Ok(device.constant(ty, 0.into())),
                    None if unreached == Unreached::ReportFields && !name.is_field() => {
                        Ok(device.constant(ty, 0.into()))
                    }
                    None => Err(name.error(Problem::Unreached)),
                }
            })
        };
        Ok(())
    });
    // Laziness inside a function stays there: ordinary variables get ordinary gradients.
    if !is_lazy {
        crate::array::force(variables);
    }
}
