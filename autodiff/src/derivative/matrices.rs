//! Whole matrices of derivatives, one backward pass for each row.

use super::{Pullback, Unreached, differentiate};
use crate::dtype::Takes;
use crate::{Array, Caller, Differentiable};

/// Every partial derivative of `f` at `x`: the result's axes come first, then those of `x`.
#[track_caller]
pub fn jacobian<B: Differentiable>(
    f: impl FnOnce(&Array<B>) -> Array<B>,
    x: &Array<B>,
) -> Array<B> {
    rows(Caller::of("jacobian"), f, x)
}

/// Every second derivative at `x` of a function whose result has one element. Its shape is that of
/// `x`, twice.
///
/// ```
/// # use keepdim::prelude::*;
/// let h = hessian(|x| x.prod(..).square(), &Tensor::new([1.0, 3.0]));
/// assert_eq!(h.to_vec::<f64>()?, [18.0, 12.0, 12.0, 2.0]);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[track_caller]
pub fn hessian<B: Differentiable>(f: impl FnOnce(&Array<B>) -> Array<B>, x: &Array<B>) -> Array<B> {
    let caller = Caller::of("hessian");
    rows(caller, |x| differentiate(caller, Unreached::Zero, f, x).1, x)
}

fn rows<B: Differentiable>(
    caller: Caller,
    f: impl FnOnce(&Array<B>) -> Array<B>,
    x: &Array<B>,
) -> Array<B> {
    let (y, pullback) = Pullback::record(caller, f, x);
    x.operation(caller, &[&y], |input| {
        let (output, device) = (y.ty()?, x.device());
        Takes::Floats.check(input.dtype).and(Takes::Floats.check(output.dtype))?;
        let (rank, count) = (output.shape.rank(), output.shape.count());
        let shape = output.shape.splice(rank..rank, &input.shape)?;
        if shape.count() == 0 {
            return Ok(device.constant(&input.with_shape(&shape), 0.into()));
        }
        let row = |row| {
            let basis = device.from_fn(output.shape, |k| k == row).cast(output.dtype);
            pullback.apply(&basis).flatten(0, -1)
        };
        Ok(Array::join(0..count, 0, &row)?.reshaped(&shape))
    })
}
