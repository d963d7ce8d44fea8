//! Operations on whole arrays that are in memory.

use super::{small, split};
use crate::storage::Dense;
use crate::{ErrorKind, Type};
use bytemuck::cast_slice_mut;
use keepdim_autodiff::__private::movable;
use keepdim_autodiff::backend::{MAX_INPUTS, Op, Primitive, Source};
use keepdim_kernels::copy_into;
use keepdim_shape::{AxisSet, Layout};
use std::sync::Arc;

type Result<T = Arc<Dense>> = std::result::Result<T, ErrorKind>;

/// `op` of `inputs`, which has type `ty`. It is a view of the input where it can be.
pub(crate) fn apply(op: &Op, inputs: &[&Arc<Dense>], ty: &Type) -> Result {
    // Two scalars are left to `apply_before_broadcast`.
    if let (Some(kernel), [a, b]) = (small::kernel(op, ty.dtype()), inputs)
        && (a.is_whole() || b.is_whole())
        && let operands @ [Some(_), Some(_)] = [small::operand(a), small::operand(b)]
    {
        return Dense::new(ty, |out| kernel(operands, out));
    }
    if let Some(layout) = op.view(inputs[0].layout(), ty.shape()) {
        return Ok(inputs[0].view(layout));
    }
    if let Some(result) = apply_before_broadcast(op, inputs, ty) {
        return Ok(result);
    }
    let mut sources = [inputs[0].source(); MAX_INPUTS];
    sources.iter_mut().zip(inputs).skip(1).for_each(|(source, input)| *source = input.source());
    Dense::new(ty, |bytes| split::evaluate(op, &sources[..inputs.len()], ty, bytes))
}

/// Where every operand of an elementwise `op` is broadcast along an axis, the work is done once, and the
/// result is broadcast. On any error it gives `None`, so that the plain way reports that with the caller's shapes.
#[inline]
fn apply_before_broadcast(op: &Op, inputs: &[&Arc<Dense>], ty: &Type) -> Option<Arc<Dense>> {
    let (operands, constants) = inputs.split_at(op.elementwise_inputs(inputs.len()));
    let mut axes =
        Some(!AxisSet::EMPTY).filter(|_| op.is_elementwise() && ty.shape().count() > 0)?;
    for operand in operands {
        axes = Some(!(!axes).union(!operand.stretched())).filter(|axes| !axes.is_empty())?;
    }
    let compact = operands
        .iter()
        .map(|operand| operand.first_along(axes).ok())
        .collect::<Option<Vec<_>>>()?;
    let inputs = Vec::from_iter(compact.iter().chain(constants.iter().copied()));
    let result = apply(op, &inputs, &Type::new(ty.dtype(), ty.shape().reduced(axes))).ok()?;
    Some(result.view(result.layout().broadcast_to(ty.shape()).ok()?))
}

/// Writes the binary `op` of `target` and `other` over `target`, which is its input number `position`. It
/// gives `None`, and does nothing, if something else can see the target's memory.
pub(crate) fn overwrite(
    op: &Op,
    target: &mut Arc<Dense>,
    position: usize,
    other: &Dense,
) -> Option<Result<()>> {
    if let (Some(kernel), Some(_), operand @ Some(_)) =
        (small::kernel(op, other.dtype()), small::operand(target), small::operand(other))
    {
        return Some(kernel(
            if position == 0 { [None, operand] } else { [operand, None] },
            target.exclusive()?,
        ));
    }
    target.exclusive()?;
    let (ty, layout) = (target.ty(), *target.layout());
    let mut sources = [other.source(); 2];
    sources[position] = Source::output(ty.dtype(), &layout);
    Some(split::evaluate(op, &sources, &ty, target.exclusive()?))
}

/// The same elements in row-major order from the start of their memory. It copies only if it must.
pub(crate) fn contiguous(array: &Arc<Dense>) -> Result {
    if array.layout().is_contiguous() && array.layout().offset() == 0 {
        return Ok(array.clone());
    }
    copy(array)
}

/// The same elements in row-major order, in memory of their own.
pub(crate) fn copy(array: &Dense) -> Result {
    Dense::new(&array.ty(), |bytes| split::copy(&array.source(), bytes))
}

/// The same, from anywhere in their memory.
pub(super) fn dense(array: &Arc<Dense>) -> Result {
    if array.layout().is_contiguous() { Ok(array.clone()) } else { contiguous(array) }
}

/// The array of type `ty` that is `parts`, one after another along `axis`.
pub(super) fn join(parts: &[Arc<Dense>], axis: usize, ty: &Type) -> Result {
    let (whole, mut start) = (Layout::contiguous(*ty.shape()), 0);
    Dense::new(ty, |out| {
        parts.iter().try_for_each(|part| {
            let range = start..start + part.layout().shape()[axis];
            start = range.end;
            let place = whole.span(range.into(), axis)?;
            Ok(movable!(ty.dtype(), T => copy_into(part.typed::<T>()?, cast_slice_mut(out), &place))?)
        })
    })
}
