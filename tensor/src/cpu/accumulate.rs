//! Adds an `Unslice` or a `ScatterAdd` to an array in place, touching only the elements that it picks.

use super::split;
use crate::ErrorKind;
use crate::storage::{Buffer, Dense};
use bytemuck::cast_slice_mut;
use keepdim_autodiff::__private::ordered;
use keepdim_autodiff::backend::{Op, Primitive};
use keepdim_kernels as kernels;
use keepdim_shape::Layout;
use std::sync::Arc;

/// Adds `op` of `inputs` to `total`, unless something else can see its memory.
pub(crate) fn in_place(
    op: &Op,
    inputs: &[&Dense],
    total: &mut Arc<Dense>,
) -> Option<Result<(), ErrorKind>> {
    let ty = total.ty();
    let out = total.exclusive()?;
    let sources = Vec::from_iter(inputs.iter().map(|input| input.source()));
    let mut add = || {
        let mut scratch = Buffer::new(op.scratch(&sources, ty.shape()) * ty.dtype().bytes())?;
        Ok(ordered!(ty.dtype(), T => {
            let (values, out) = (inputs[0].typed::<T>()?, cast_slice_mut(out));
            match *op {
                Op::Unslice { axis, span, .. } => {
                    kernels::add_into(values, out, &Layout::contiguous(*ty.shape()).span(span, axis)?)
                }
                Op::ScatterAdd { axis, .. } => {
                    let (indices, scratch) = (inputs[1].typed::<i64>()?, cast_slice_mut(&mut scratch));
                    kernels::scatter_add_with(values, indices, axis as isize, ty.shape(), out, scratch)
                }
                _ => return Err(ErrorKind::Unsupported { what: op.name() }),
            }
        })?)
    };
    Some(add())
}

/// `total` plus `op` of `inputs`. It copies `total` first only if it must.
pub(super) fn sum(
    op: &Op,
    inputs: &[&Dense],
    mut total: Arc<Dense>,
) -> Result<Arc<Dense>, ErrorKind> {
    loop {
        match in_place(op, inputs, &mut total) {
            Some(outcome) => return outcome.map(|()| total),
            None => total = Dense::new(&total.ty(), |out| split::copy(&total.source(), out))?,
        }
    }
}
