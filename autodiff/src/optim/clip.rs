//! Gradient clipping. A gradient that fails here carries its error to the optimiser's step.

use crate::{Array, Backend, Caller, ErrorKind, Parameters, Result};

fn check_limit(limit: f64) -> Result<(), ErrorKind> {
    if limit >= 0.0 { Ok(()) } else { Err(ErrorKind::argument("the limit must not be negative")) }
}

/// What [`clip_norm`] found, for a caller that wants to know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Clipped<B: Backend> {
    /// The norm that the gradients had.
    pub norm: Array<B>,
}

/// Scales all `gradients` alike, so that their joint 2-norm is at most `limit`.
///
/// If a gradient is infinite or NaN, so is the norm, and the clipped gradients hold NaN. Check the norm to
/// skip such a step.
#[track_caller]
pub fn clip_norm<M: Parameters>(gradients: &mut M, limit: f64) -> Result<Clipped<M::Backend>> {
    let caller = Caller::of("clip_norm");
    let blame = |kind| crate::Error::from(kind).blamed_on(caller);
    check_limit(limit).map_err(blame)?;
    let sum_of_squares = |scale: Option<&Array<M::Backend>>| {
        let mut total: Option<Array<_>> = None;
        gradients.visit(|name, gradient| {
            if name.trains(gradient) {
                let sum = gradient.operation(caller, &[], |ty| {
                    let scaled =
                        scale.map_or(gradient.clone(), |scale| gradient * scale.cast(ty.dtype));
                    Ok(scaled.square().sum(..))
                });
                total = Some(
                    total.take().map_or(sum.clone(), |total| sum.cast(total.known().dtype) + total),
                );
            }
        });
        super::required(&total).map_err(blame)?.clone().check()
    };
    let squares = sum_of_squares(None)?;
    let (norm, scale) = if squares.is_safe_sum() {
        let norm = squares.sqrt().check()?;
        (norm.clone(), (limit / (norm + 1e-6)).minimum(1))
    } else {
        // The norm itself may overflow, so the factor comes from the rescaled one.
        let rescaling = squares.rescaling();
        let rescaled = sum_of_squares(Some(&rescaling))?.sqrt();
        let scale = (limit * &rescaling / (&rescaled + &rescaling * 1e-6)).minimum(1);
        ((rescaled / rescaling).check()?, scale)
    };
    gradients.visit_mut(|name, gradient| {
        if name.trains(gradient) {
            *gradient = gradient.operation(caller, &[], |ty| Ok(&*gradient * scale.cast(ty.dtype)));
        }
    });
    Ok(Clipped { norm })
}

/// Clamps each element of `gradients` to within `limit` of 0.
#[track_caller]
pub fn clip_value<M: Parameters>(gradients: &mut M, limit: f64) {
    let caller = Caller::of("clip_value");
    gradients.visit_mut(|name, gradient| {
        if name.trains(gradient) {
            *gradient = gradient.operation(caller, &[], |_| {
                Ok(check_limit(limit).map(|()| gradient.clamp(-limit, limit))?)
            });
        }
    });
}
