//! Whole matrices of derivatives.
//!
//! One backward pass gives a row, and one pass of its transpose gives a column. A back end with batches runs many passes
//! as one, along whichever side is shorter.

use super::{Pullback, Unreached, differentiate};
use crate::dtype::Takes;
use crate::tape::{Storage, vmap};
use crate::{Array, Backend, Caller, Differentiable, Result, Type};
use keepdim_shape::Shape;

/// Passes are batched until an array of the function would have this many elements.
const MOST_BATCHED: usize = 1 << 20;

/// Every partial derivative of `f` at `x`: the result's axes come first, then those of `x`.
///
/// On tensors it batches its passes, up to about a million elements an array. They are in forward mode if `x` has fewer
/// elements than the result, and otherwise in reverse mode.
/// In an arena, or through a custom rule or an iterative solve, it takes one backward pass for each element
/// of the result.
#[track_caller]
pub fn jacobian<B: Differentiable>(
    f: impl FnOnce(&Array<B>) -> Array<B>,
    x: &Array<B>,
) -> Array<B> {
    matrix(Caller::of("jacobian"), f, x)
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
    matrix(caller, |x| differentiate(caller, Unreached::Zero, f, x).1, x)
}

type Linear<B> = Pullback<Array<B>, Array<B>>;

fn matrix<B: Differentiable>(
    caller: Caller,
    f: impl FnOnce(&Array<B>) -> Array<B>,
    x: &Array<B>,
) -> Array<B> {
    let (y, pullback) = Pullback::record(caller, f, x);
    x.operation(caller, &[&y], |input| {
        let output = y.ty()?;
        Takes::Floats.check(input.dtype).and(Takes::Floats.check(output.dtype))?;
        let rank = output.shape.rank();
        let shape = output.shape.splice(rank..rank, &input.shape)?;
        if shape.count() == 0 {
            return Ok(x.device().constant(&input.with_shape(&shape), 0.into()));
        }
        let width = pullback.outputs.link.as_ref().map_or(Some(1), B::Tape::batched_width);
        let batch =
            width.filter(|_| B::BATCHES).map_or(1, |width| (MOST_BATCHED / width.max(1)).max(1));
        let matrix = if B::BATCHES && width.is_some() && input.shape.count() < output.shape.count()
        {
            let columns = rows(caller, &pullback.transposed(caller, &y), input, batch)?;
            columns.transpose(0, 1).cast(input.dtype)
        } else {
            rows(caller, &pullback, &output, batch)?
        };
        Ok(matrix.reshaped(&shape))
    })
}

/// The result of `linear` for each element of an array of type `ty` in turn, as the rows of a matrix.
fn rows<B: Differentiable>(
    caller: Caller,
    linear: &Linear<B>,
    ty: &Type,
    batch: usize,
) -> Result<Array<B>> {
    let (count, device) = (ty.shape.count(), linear.outputs.device());
    let row = |basis: &Array<B>| {
        let row = linear.apply(&basis.reshaped(&ty.shape));
        row.reshape([row.known().shape.count()])
    };
    Array::join(0..count.div_ceil(batch), 0, &|part| {
        let (first, len) = (part * batch, batch.min(count - part * batch));
        let bases = device.settle(basis(&device, ty, [len, count], first));
        if const { B::BATCHES } && len > 1 {
            vmap(caller, row, &bases)
        } else {
            row(&bases).unsqueeze(0)
        }
    })
}

/// Some rows of the identity matrix, from row `first` on.
fn basis<B: Backend>(
    device: &crate::Device<B>,
    ty: &Type,
    [len, count]: [usize; 2],
    first: usize,
) -> Result<Array<B>> {
    let is_one = |k: usize| k >= first && (k - first).is_multiple_of(count + 1);
    Ok(device.generate(&Shape::new([len, count])?, is_one)?.cast(ty.dtype))
}
