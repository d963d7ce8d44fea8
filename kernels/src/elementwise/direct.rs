//! Maps for microcontrollers, which have no vectors to fill. Each element is read where it lies.

use super::{Accepts, Operand};
use crate::odometer::Odometer;
use crate::{Error, Number, Result, View};
use keepdim_shape::{AxisSet, Shape};

/// The one loop behind every operation on `T`.
#[inline(never)]
pub(super) fn arithmetic<T: Number>(
    a: &Operand<'_, T>,
    b: &Operand<'_, T>,
    out: &mut [T],
    apply: fn(T, T) -> T,
    accepts: Option<Accepts<T>>,
) -> Result {
    [a, b].iter().try_for_each(|operand| operand.check(out))?;
    let shape = a.layout.shape().broadcast(b.layout.shape());
    let shape = shape.as_ref().map_err(|&error| error)?;
    Error::check_length(shape.count(), out.len())?;
    let mut walk = Odometer::new(shape, AxisSet::ALL, &[&a.layout, &b.layout, &b.layout]);
    let (a, b, mut is_accepted) = (a.elements(), b.elements(), true);
    walk.fill(out, |[i, j, _], out| {
        // Only an operand that is the output has nothing at its position.
        let (a, b) = (*a.get(i).unwrap_or(out), *b.get(j).unwrap_or(out));
        is_accepted &= T::IS_FLOAT || accepts.is_none_or(|accepts| accepts(&[b]));
        *out = apply(a, b);
    });
    if is_accepted { Ok(()) } else { Err(Error::DivisionByZero) }
}

pub(super) fn map2<A: Copy, B: Copy, U>(
    a: &View<'_, A>,
    b: &View<'_, B>,
    out: &mut [U],
    mut f: impl FnMut(A, B) -> U,
) -> Result {
    map3(a, b, b, out, |a, b, _| f(a, b))
}

pub(super) fn map3<A: Copy, B: Copy, C: Copy, U>(
    a: &View<'_, A>,
    b: &View<'_, B>,
    c: &View<'_, C>,
    out: &mut [U],
    mut f: impl FnMut(A, B, C) -> U,
) -> Result {
    let shape = &Shape::broadcast_all([a.shape(), b.shape(), c.shape()])?;
    Error::check_length(shape.count(), out.len())?;
    Odometer::new(shape, AxisSet::ALL, &[&a.layout, &b.layout, &c.layout])
        .fill(out, |[i, j, k], out| *out = f(a.data[i], b.data[j], c.data[k]));
    Ok(())
}
