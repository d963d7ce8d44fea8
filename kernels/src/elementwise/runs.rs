//! Maps for microcontrollers that have flash to spare. Each operation has a loop over slices, as on a host.

use super::Operand;
use crate::odometer::Odometer;
use crate::view::step;
use crate::{Error, Number, Result};
use keepdim_shape::AxisSet;

/// The most elements of an operand that are copied to the stack at a time.
const RUN: usize = 32;

/// Fills its second argument from the slices in the first, which are at least as long.
pub(crate) type RunLoop<T> = fn([&[T]; 2], &mut [T]);

/// Calls `run` on each run of the output along its last axis. A unary operation has no `b`.
#[inline(never)]
pub(crate) fn by_runs<T: Number>(
    a: &Operand<'_, T>,
    b: Option<&Operand<'_, T>>,
    out: &mut [T],
    run: RunLoop<T>,
) -> Result {
    let operands = [a, b.unwrap_or(a)];
    operands.iter().try_for_each(|operand| operand.check(out))?;
    let shape = a.layout.shape().broadcast(operands[1].layout.shape());
    let shape = shape.as_ref().map_err(|&error| error)?;
    Error::check_length(shape.count(), out.len())?;
    let mut walk = Odometer::new(shape, AxisSet::ALL, &[&a.layout, &operands[1].layout, &a.layout]);
    let row = walk.row();
    let mut stages = [Stage { elements: [T::NOUGHT; RUN], repeated: None }; 2];
    for out in out.chunks_exact_mut(row.size) {
        for (part, out) in out.chunks_mut(RUN).enumerate() {
            let start = |k: usize| step(walk.at[k], part * RUN, row.strides[k]);
            let [left, right] = &mut stages;
            let left = left.read(a, start(0), row.strides[0], out);
            let right = b.map_or(left, |b| right.read(b, start(1), row.strides[1], out));
            run([left, right], out);
        }
        walk.next_row();
    }
    Ok(())
}

/// Room for a run of an operand that is not dense, or is about to be overwritten.
#[derive(Clone, Copy)]
struct Stage<T> {
    elements: [T; RUN],
    /// The position of the element that fills it, if one does.
    repeated: Option<usize>,
}

impl<T: Number> Stage<T> {
    /// The elements of `operand` that go with `out`.
    #[inline(always)]
    fn read<'a>(
        &'a mut self,
        operand: &Operand<'a, T>,
        start: usize,
        stride: isize,
        out: &[T],
    ) -> &'a [T] {
        let elements = &mut self.elements[..out.len()];
        match (operand.data, stride) {
            (None, _) => elements.copy_from_slice(out),
            (Some(data), 1) => return &data[start..],
            // The first run of a row is its longest.
            (Some(_), 0) if self.repeated == Some(start) => {}
            (Some(data), _) => {
                (0..).zip(&mut *elements).for_each(|(k, it)| *it = data[step(start, k, stride)]);
                self.repeated = Some(start);
            }
        }
        elements
    }
}
