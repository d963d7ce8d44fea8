//! Reductions for microcontrollers: one loop for every operation, an output at a time.

use super::{ReduceKernel, check, fold::Total};
use crate::odometer::{Odometer, Wheel};
use crate::op::{ReduceOp, Sum};
use crate::view::step;
use crate::{Number, Result, TILE, View};
use keepdim_shape::AxisSet;

/// The same results with the loops compiled for `R` alone, for firmware that has flash to spare.
pub(crate) fn inlined<T: Number, R: ReduceOp>(
    x: &View<'_, T>,
    axes: AxisSet,
    out: &mut [T],
) -> Result {
    let (kernel, layouts) = (const { ReduceKernel::<T>::of::<R>() }, &[&x.layout; 3]);
    check(x.shape(), axes, out.len(), kernel.needs_elements)?;
    let reduced = Odometer::new(x.shape(), axes, layouts);
    let Wheel { size, strides: [stride, ..] } = reduced.row();
    if size > TILE || x.shape().count() != size * out.len() || out.is_empty() {
        kernel.run_directly(x, axes, out);
        return Ok(());
    }
    // One short row needs no compensated total.
    Odometer::new(x.shape(), !axes, layouts).fill(out, |[at, ..], out| {
        let elements = (0..size).map(|k| x.data[step(at, k, stride)]);
        *out = elements.fold(R::identity(), kernel.combine);
    });
    Ok(())
}

impl<T: Number> ReduceKernel<T> {
    #[inline(always)]
    pub(super) fn run_directly(&self, x: &View<'_, T>, axes: AxisSet, out: &mut [T]) {
        let layouts = &[&x.layout, &x.layout, &x.layout];
        let kept = &mut Odometer::new(x.shape(), !axes, layouts);
        let reduced = &mut Odometer::new(x.shape(), axes, layouts);
        let has_elements = x.shape().count() > 0;
        for out in out {
            reduced.at[0] = kept.at[0];
            *out = if has_elements { self.fold(x.data, reduced) } else { (self.identity)() };
            kept.next_element();
        }
    }

    /// Combines the elements of one whole `walk`.
    #[inline(always)]
    fn fold(&self, data: &[T], walk: &mut Odometer) -> T {
        let (mut total, mut part) = (Total::new::<Sum>(), (self.identity)());
        loop {
            let (Wheel { size, strides: [stride, ..] }, mut at) = (walk.row(), walk.at[0]);
            for left in (0..size).rev() {
                part = (self.combine)(part, data[at]);
                at = step(at, 1, stride);
                // A sum moves to the compensated total before its rounding errors can mount.
                if left % TILE == 0 && self.adds {
                    (total, part) = (total.with::<Sum>(part), T::NOUGHT);
                }
            }
            if !walk.next_row() {
                return if self.adds { total.get::<Sum>() } else { part };
            }
        }
    }
}
