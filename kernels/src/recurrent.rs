//! An LSTM of floats, as one loop over the sequence.

use crate::op::{Sigmoid, Tanh, sealed::Unary};
use crate::quantized::{count_rows, rows};
use crate::{Error, Float, Result};

/// Runs an LSTM over `x`, which is `[steps, batch, inputs]`.
///
/// `state` is `[2, batch, units]`: the cells, and then the hidden values. Each cell is held within `clip` of 0.
/// Row `4 * u + g` of `weights` is gate `g` of unit `u`, in the order input, forget, candidate, output.
/// It holds a weight for each input, one for each unit, and then a bias.
///
/// `out` is `[1 + steps, batch, units]`: the last cells, and then the hidden values of each step.
///
/// ```
/// // One unit whose gates are all open, and whose candidate is `tanh(x)`.
/// let weights = [[0.0, 0.0, 50.0], [0.0, 0.0, 50.0], [1.0, 0.0, 0.0], [0.0, 0.0, 50.0]];
/// let mut out = [0.0_f32; 3];
/// keepdim_kernels::lstm(1, f32::INFINITY, &[30.0, 30.0], &[0.0, 0.0], weights.as_flattened(), &mut out)?;
/// assert_eq!(out[0], 2.0);
/// assert!((out[2] - 2.0_f32.tanh()).abs() < 1e-6);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
pub fn lstm<T: Float>(
    units: usize,
    clip: T,
    x: &[T],
    state: &[T],
    weights: &[T],
    out: &mut [T],
) -> Result {
    let batch = count_rows(state.len(), units.saturating_mul(2))?;
    let width = count_rows(weights.len(), units.saturating_mul(4))?;
    let (inputs, (cells, mut previous)) =
        (width.saturating_sub(units + 1), state.split_at(batch * units));
    let steps = count_rows(x.len(), batch.saturating_mul(inputs))?;
    Error::check_length((steps + 1).saturating_mul(cells.len()), out.len())?;
    let (sigmoid, tanh) = (<Sigmoid as Unary<T>>::apply, <Tanh as Unary<T>>::apply);
    let (new_cells, sequence) = out.split_at_mut(cells.len());
    new_cells.copy_from_slice(cells);
    for (x, next) in rows((x, batch * inputs), (sequence, cells.len()))? {
        for (at, (cell, next)) in new_cells.iter_mut().zip(&mut *next).enumerate() {
            let (row, unit) = (at / units, at % units);
            let own = |from: usize, len: usize| {
                [0, 1, 2, 3].map(|gate| &weights[(4 * unit + gate) * width + from..][..len])
            };
            let sums = own(width - 1, 1).map(|bias| bias[0]);
            let sums = add_products(sums, &x[row * inputs..][..inputs], own(0, inputs));
            let [input, forget, candidate, output] =
                add_products(sums, &previous[row * units..][..units], own(inputs, units));
            let updated = sigmoid(forget) * *cell + sigmoid(input) * tanh(candidate);
            *cell = if updated.abs() > clip { clip.copysign(updated) } else { updated };
            *next = sigmoid(output) * tanh(*cell);
        }
        previous = next;
    }
    Ok(())
}

/// Adds the product of `row` with the weights of each gate.
#[inline(never)]
fn add_products<T: Float>(mut sums: [T; 4], row: &[T], weights: [&[T]; 4]) -> [T; 4] {
    let [a, b, c, d] = weights.map(|weights| &weights[..row.len()]);
    for (k, &x) in row.iter().enumerate() {
        sums = [sums[0] + x * a[k], sums[1] + x * b[k], sums[2] + x * c[k], sums[3] + x * d[k]];
    }
    sums
}
