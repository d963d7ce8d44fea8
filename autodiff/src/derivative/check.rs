//! Gradients held against finite differences.

use super::vjp;
use crate::parameters::{ShortName, walk};
use crate::{Array, Caller, Differentiable, Error, ErrorKind, Parameters, Result, Rng};
use core::fmt;
use keepdim_shape::{Compact, Integers};

/// Checks the gradient of `f` at `x` against central differences, with default settings.
///
/// `f` may give any shape: its elements are summed with fixed random weights. Use `f64`; in `f32`
/// the differences are too noisy for the default tolerance. `f` runs twice for each element of `x`.
///
/// ```
/// # use keepdim::prelude::*;
/// let x = Tensor::new([0.5, 2.0]);
/// assert!(gradcheck(|x| x.tanh(), &x).is_ok());
/// let wrong = gradcheck(|x| x * x.detach(), &x).unwrap_err();
/// assert!(wrong.to_string().starts_with("element [0] of the array"));
/// ```
#[track_caller]
pub fn gradcheck<X>(f: impl Fn(&X) -> Array<X::Backend>, x: &X) -> Result<(), GradcheckError>
where
    X: Parameters<Backend: Differentiable> + Clone,
{
    Gradcheck::new().run(f, x)
}

/// The settings of a [`gradcheck`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gradcheck {
    step: f64,
    tolerance: f64,
}

/// Why a [`gradcheck`] failed.
#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum GradcheckError {
    /// The function or its gradient failed.
    Failed(Error),
    /// The first element whose two derivatives disagree.
    #[non_exhaustive]
    Mismatch {
        /// The input's name within the argument, which in a tuple is its position.
        input: ShortName,
        /// The element's index.
        index: Compact,
        /// What the backward pass gave.
        analytic: f64,
        /// What the finite difference gave.
        numeric: f64,
    },
}

impl Default for Gradcheck {
    fn default() -> Self {
        Self::new()
    }
}

impl Gradcheck {
    /// A step of 1e-6 and a tolerance of 1e-5, which suit `f64`.
    pub const fn new() -> Self {
        Self { step: 1e-6, tolerance: 1e-5 }
    }

    /// Sets how far each element moves, each way.
    pub const fn with_step(self, step: f64) -> Self {
        Self { step, ..self }
    }

    /// Sets the error allowed: absolute for a derivative below 1, and relative above.
    pub const fn with_tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Checks each element of each trainable array of `x`.
    #[track_caller]
    pub fn run<X>(&self, f: impl Fn(&X) -> Array<X::Backend>, x: &X) -> Result<(), GradcheckError>
    where
        X: Parameters<Backend: Differentiable> + Clone,
    {
        let caller = Caller::of("gradcheck");
        let (y, pullback) = vjp(&f, x);
        let weights = y.operation(caller, &[], |ty| {
            Ok(y.device().uniform(ty.shape, 0.5..1.5, ty.dtype, &mut Rng::new(0)))
        });
        let gradients = pullback.apply(&weights);
        let (mut mismatch, mut has_inputs) = (None, false);
        walk(x, |name, input| {
            if !name.trains(input) || mismatch.is_some() {
                return Ok(());
            }
            has_inputs = true;
            let shape = input.shape()?;
            name.require_counterpart(input, &gradients)?;
            let Some(gradient) = name.find(&gradients) else { return Ok(()) };
            for element in 0..shape.count() {
                let is_moved = input.device().generate(&shape, |k| k == element)?;
                let moved_by = |step: f64| {
                    let mut moved = x.clone();
                    name.find_mut(&mut moved)
                        .into_iter()
                        .for_each(|slot| *slot = is_moved.select(input + step, input));
                    f(&moved).detach()
                };
                let change = ((moved_by(self.step) - moved_by(-self.step)) * &weights).sum(..);
                let (analytic, numeric) =
                    (gradient.nth(element)?.to_f64(), change.nth(0)?.to_f64() / (2.0 * self.step));
                let agrees = numeric.is_finite()
                    && (analytic - numeric).abs() <= self.tolerance * numeric.abs().max(1.0);
                if !agrees {
                    let position = |axis: usize| {
                        element / shape[axis + 1..].iter().product::<usize>() % shape[axis]
                    };
                    let index = (&(0..shape.rank()).map(position).collect::<Integers>()).into();
                    mismatch = Some(GradcheckError::Mismatch {
                        input: name.into(),
                        index,
                        analytic,
                        numeric,
                    });
                    break;
                }
            }
            Ok(())
        })?;
        if !has_inputs {
            return Err(Error::from(ErrorKind::NoGradient).blamed_on(caller).into());
        }
        mismatch.map_or(Ok(()), Err)
    }
}

impl From<Error> for GradcheckError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for GradcheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::Mismatch { input, index, analytic, numeric } => write!(
                f,
                "element {index} of {input} has gradient {analytic}, but a finite difference gives {numeric}"
            ),
        }
    }
}

impl fmt::Debug for GradcheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for GradcheckError {}
