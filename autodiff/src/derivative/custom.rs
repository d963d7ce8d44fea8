//! A user's own derivative rule.

use crate::backend::{MAX_INPUTS, Saves};
use crate::tape::{Backward, Custom, RuleFn};
use crate::{Array, Backend, Caller};
use core::fmt;

/// The derivative of a function, to use in place of the derivative of its steps.
///
/// A rule is a plain function, which lets an arena hold it. Pass what it needs as more inputs.
///
/// ```
/// # use keepdim::prelude::*;
/// // Rounds on the way forward, and lets the gradient straight through.
/// let straight = CustomRule::new(|g: Tensor, _| g);
/// let quantise = |x: &Tensor| straight.apply([x], |[x]| x.round());
/// let dx = grad(|x| quantise(x).square().sum(..), &Tensor::new([0.9, 2.2]));
/// assert_eq!(dx.to_vec::<f64>()?, [2.0, 4.0]);
/// # Ok::<(), keepdim::Error>(())
/// ```
pub struct CustomRule<B: Backend> {
    pub(crate) backward: RuleFn<B>,
    pub(crate) forward: Option<RuleFn<B>>,
}

impl<B: Backend> CustomRule<B> {
    /// `backward` gets the gradient of the result, and gives that of input [`wrt`](crate::Saved::wrt). It is
    /// called once for each input that needs one. Higher derivatives differentiate its steps.
    pub fn new(backward: RuleFn<B>) -> Self {
        Self { backward, forward: None }
    }

    /// Allows [`jvp`](crate::jvp), which is otherwise an error, since a backward rule need not be
    /// linear. `forward` gets the tangent of input [`wrt`](crate::Saved::wrt), and gives its part of the result's.
    #[must_use]
    pub fn with_forward(self, forward: RuleFn<B>) -> Self {
        Self { forward: Some(forward), ..self }
    }

    /// `f` of 1 to 8 `inputs`, with this rule as its derivative. It is an error if `f` uses a
    /// tracked array that is not among them, as the rule could not give its gradient.
    #[track_caller]
    pub fn apply<const N: usize>(
        &self,
        inputs: [&Array<B>; N],
        f: impl FnOnce([Array<B>; N]) -> Array<B>,
    ) -> Array<B> {
        const { assert!(N >= 1 && N < MAX_INPUTS, "a custom rule takes 1 to 8 inputs") };
        if let Some(failed) = inputs.iter().find(|input| input.is_failed()) {
            return failed.detach();
        }
        let output = f(inputs.map(Array::detach));
        output.operation(Caller::of("CustomRule::apply"), &[], |ty| {
            if output.is_tracked() {
                return Err(crate::ErrorKind::Derivative(
                    "the function uses a tracked array that is not an input",
                )
                .into());
            }
            let (step, saves) =
                (Backward::custom(Custom::Rule(*self)), Saves::INPUTS.and(Saves::OUTPUT));
            Ok(if ty.dtype.is_float() {
                output.detach().record(&step, &inputs, saves)
            } else {
                output.detach()
            })
        })
    }
}

impl<B: Backend> Clone for CustomRule<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for CustomRule<B> {}

impl<B: Backend> fmt::Debug for CustomRule<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomRule")
            .field("has_forward", &self.forward.is_some())
            .finish_non_exhaustive()
    }
}
