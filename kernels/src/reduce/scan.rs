//! Running sums.

use super::fold::Total;
use crate::op::Sum;
use crate::{Number, Result, View, copy};
use keepdim_shape::Integer;

/// Adjacent lines that are summed together, so that an outer axis uses whole cache lines.
const LINES: usize = 16;

/// The running sum along `axis`. Its error does not grow with the length.
pub fn cumsum<T: Number>(x: View<'_, T>, axis: impl Integer, out: &mut [T]) -> Result {
    let axis = x.shape().axis(axis)?;
    copy(x, out)?;
    if out.is_empty() {
        return Ok(());
    }
    let row_len: usize = x.shape()[axis + 1..].iter().product();
    for rows in out.chunks_mut(x.shape()[axis] * row_len) {
        for first in (0..row_len).step_by(LINES) {
            let mut totals = [Total::new::<Sum>(); LINES];
            for row in rows.chunks_mut(row_len) {
                for (x, total) in row[first..].iter_mut().zip(&mut totals) {
                    *total = total.with::<Sum>(*x);
                    *x = total.get::<Sum>();
                }
            }
        }
    }
    Ok(())
}
