//! Layers that remember: the LSTM, and the time filter of an SVDF.

use super::product::{self, BLOCK};
use super::scaling::saturate;
use super::{Bounds, Gain, Integer, Term, Weights, count_rows, rows};
use crate::int8::{Filters, Multiplier};
use crate::{Error, Result};
use bytemuck::{cast_slice, cast_slice_mut};

/// Input, forget, candidate and output.
const GATES: usize = 4;

/// A gate before its activation is in steps of 2^-12.
const GATE: Bounds = Bounds::new(0, i16::MIN as i32, i16::MAX as i32);

/// How an LSTM updates its 16-bit cell from its gates, which are in steps of 2^-15.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    multipliers: [Multiplier; 3],
    clip: [i16; 2],
    gain: Gain,
    hidden: Bounds,
}

impl Cell {
    /// The multipliers are for three products: the forget gate with the cell, the input gate with the
    /// candidate, and the output gate with the cell's `tanh`. The cell stays within `clip`, and `gain`
    /// is for its `tanh`.
    pub const fn new(
        multipliers: [Multiplier; 3],
        clip: [i16; 2],
        gain: Gain,
        hidden: Bounds,
    ) -> Self {
        Self { multipliers, clip, gain, hidden }
    }

    /// Updates `cell`, and gives the unit's new hidden value.
    #[inline(always)]
    fn update<T: Integer>(
        &self,
        [input, forget, candidate, output]: [i16; GATES],
        cell: &mut i16,
    ) -> T {
        let times =
            |k: usize, a: i16, b: i16| self.multipliers[k].apply(i32::from(a) * i32::from(b));
        let kept: i16 = saturate(times(0, Gain::Q3.logistic(forget), *cell));
        let added: i16 = saturate(times(1, Gain::Q3.logistic(input), Gain::Q3.tanh(candidate)));
        *cell = kept.saturating_add(added).min(self.clip[1]).max(self.clip[0]);
        self.hidden.finish(times(2, Gain::Q3.logistic(output), self.gain.tanh(*cell)))
    }
}

/// Runs an LSTM over `x`, which is `[steps, batch, inputs]`. `hidden` and `cells` are `[batch, units]`.
///
/// The first filters read the input, and the second the hidden values. Filter `4 * u + g` of each is gate
/// `g` of unit `u`, in the order input, forget, candidate, output. Their multipliers give steps of 2^-12.
///
/// `out` gets the bytes of the last cells, and then the hidden values of each step, as `[steps, batch, units]`.
pub fn lstm(
    filters: &[Filters<'_>; 2],
    cell: &Cell,
    x: &[i8],
    hidden: &[i8],
    cells: &[i16],
    out: &mut [i8],
) -> Result {
    filters.iter().try_for_each(Filters::check)?;
    let sizes = filters.each_ref().map(|filters| [filters.count(), filters.depth()]);
    let gates = |side: usize, first, row: &[i8], out: &mut [i16]| {
        product::apply(&filters[side], first, row, &GATE, out);
    };
    run(sizes, gates, cell, [x, hidden], cells, out)
}

/// [`lstm`] with 16-bit activations.
pub fn lstm_wide(
    weights: &[Weights<'_, i64>; 2],
    cell: &Cell,
    x: &[i16],
    hidden: &[i16],
    cells: &[i16],
    out: &mut [i16],
) -> Result {
    weights.iter().try_for_each(|weights| weights.check(1))?;
    let sizes = weights.each_ref().map(|weights| [weights.count(), weights.depth()]);
    let gates = |side: usize, first, row: &[i16], out: &mut [i16]| {
        weights[side].apply(first, row, &GATE, out)
    };
    run(sizes, gates, cell, [x, hidden], cells, out)
}

/// `sizes` is the number and the depth of each side's filters. `gates` applies those from some filter on to a row.
fn run<T: Integer>(
    [[filters, inputs], [recurrent_filters, units]]: [[usize; 2]; 2],
    gates: impl Fn(usize, usize, &[T], &mut [i16]),
    cell: &Cell,
    [x, hidden]: [&[T]; 2],
    cells: &[i16],
    out: &mut [T],
) -> Result {
    if [filters, recurrent_filters] != [units.saturating_mul(GATES); 2]
        || cells.len() != hidden.len()
    {
        return Err(Error::argument("each unit of an LSTM needs four gates and a cell"));
    }
    let (batch, packed) = (count_rows(hidden.len(), units)?, size_of_val(cells) / size_of::<T>());
    let steps = count_rows(x.len(), batch.saturating_mul(inputs))?;
    Error::check_length(steps.saturating_mul(hidden.len()).saturating_add(packed), out.len())?;
    let (new_cells, sequence) = out.split_at_mut(packed);
    let new_cells: &mut [[u8; 2]] = cast_slice_mut(new_cells);
    new_cells.copy_from_slice(cast_slice(cells));
    let mut previous = hidden;
    for (x, next) in rows((x, batch * inputs), (sequence, hidden.len()))? {
        for row in 0..batch {
            let operands = [&x[row * inputs..][..inputs], &previous[row * units..][..units]];
            for first in (0..units).step_by(BLOCK / GATES) {
                let (mut sums, count) = ([[0_i16; BLOCK]; 2], (BLOCK / GATES).min(units - first));
                for side in 0..2 {
                    gates(side, GATES * first, operands[side], &mut sums[side][..GATES * count]);
                }
                for unit in 0..count {
                    let gate = |gate: usize| {
                        sums[0][GATES * unit + gate].saturating_add(sums[1][GATES * unit + gate])
                    };
                    let at = row * units + first + unit;
                    let mut value = i16::from_ne_bytes(new_cells[at]);
                    next[at] = cell.update([gate(0), gate(1), gate(2), gate(3)], &mut value);
                    new_cells[at] = value.to_ne_bytes();
                }
            }
        }
        previous = next;
    }
    Ok(())
}

/// The second half of an SVDF: each filter weighs its own history, and each unit sums `rank` filters.
///
/// `memory` is `[steps, batch, units * rank]`, with the oldest step first. `weights` is
/// `[units * rank, steps]`, and there is a bias for each unit. `term` has the memory's zero point, and
/// is applied to each whole sum.
pub fn filter_memory<T: Integer>(
    rank: usize,
    term: &Term,
    bounds: &Bounds,
    memory: &[T],
    weights: &[T],
    bias: &[i32],
    out: &mut [i8],
) -> Result {
    let steps = count_rows(weights.len(), bias.len().saturating_mul(rank))?;
    let step_len = out.len().saturating_mul(rank);
    count_rows(out.len(), bias.len())?;
    Error::check_length(count_rows(memory.len(), steps)?, step_len)?;
    for (position, out) in out.iter_mut().enumerate() {
        let unit = position % bias.len();
        let mut sum = bias[unit];
        for (k, weights) in
            weights[unit * rank * steps..].chunks_exact(steps).take(rank).enumerate()
        {
            let history = memory[position * rank + k..].iter().step_by(step_len);
            for (&x, &weight) in history.zip(weights) {
                sum = sum.wrapping_add(term.centre(x).wrapping_mul(weight.into()));
            }
        }
        *out = bounds.finish(term.scale(sum));
    }
    Ok(())
}
