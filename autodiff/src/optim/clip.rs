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
#[track_caller]
pub fn clip_norm<M: Parameters>(gradients: &mut M, limit: f64) -> Result<Clipped<M::Backend>> {
    let caller = Caller::of("clip_norm");
    let mut squares: Option<Array<_>> = None;
    gradients.visit(|name, gradient| {
        if name.trains(gradient) {
            let sum = gradient.operation(caller, &[], |_| Ok(gradient.square().sum(..)));
            squares = Some(
                squares.take().map_or(sum.clone(), |total| sum.cast(total.known().dtype) + total),
            );
        }
    });
    let squares = check_limit(limit).and(super::required(&squares));
    let norm =
        squares.map_err(|kind| crate::Error::from(kind).blamed_on(caller))?.sqrt().check()?;
    let scale = (limit / (&norm + 1e-6)).minimum(1);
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
