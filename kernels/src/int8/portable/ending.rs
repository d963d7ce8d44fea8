//! Requantising, with a shorter way for the multipliers that nearly every layer has.

use crate::ROOMY;
use crate::int8::{Filters, Multiplier, Output, fixed};

/// What the inner loops know in advance of how a layer's sums are requantised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every multiplier [is small](Multiplier::is_small).
    Small,
    General,
}

impl Ending {
    pub const fn of(multipliers: &[Multiplier], _: Output) -> Self {
        if Multiplier::are_small(multipliers) { Self::Small } else { Self::General }
    }
}

/// [`Multiplier::apply`] for a small multiplier.
#[inline(always)]
pub fn apply_small(multiplier: Multiplier, x: i32) -> i32 {
    let product = fixed::multiply_positive(x, multiplier.mantissa());
    // Lowering a negative value by 1 makes its halves round away from zero.
    let halves = (product + (product >> 31)).wrapping_shr(!multiplier.shift() as u32);
    (halves + 1) >> 1
}

/// A layer's [`Output`], as the loops over its sums use it.
#[derive(Clone, Copy)]
pub struct Finisher {
    output: Output,
    /// A sum below this gives the least output, whatever its small multiplier.
    floor: i32,
}

impl Finisher {
    #[inline(always)]
    pub fn new(output: Output) -> Self {
        Self { output, floor: if output.min() >= output.zero_point() { 1 } else { i32::MIN } }
    }

    /// Requantises `sum` by a small multiplier.
    #[inline(always)]
    pub fn finish(self, multiplier: Multiplier, sum: i32) -> i8 {
        // After a ReLU, this skips about half of the products. A host would mispredict the branch.
        if !ROOMY && sum < self.floor {
            return self.output.min();
        }
        self.output.finish(apply_small(multiplier, sum))
    }
}

/// Requantises one sum of each filter.
pub fn finish_row(filters: &Filters<'_>, sums: &[i32], out: &mut [i8]) {
    finish_each(filters, 0, 1, sums, out);
}

/// [`Filters::finish`], by the shorter way if it can.
#[inline(never)]
pub fn finish_each(filters: &Filters<'_>, first: usize, step: usize, sums: &[i32], out: &mut [i8]) {
    if matches!(filters.ending, Ending::General) || step > 1 {
        return filters.finish(first, step, sums, out);
    }
    let (finisher, out) = (Finisher::new(filters.output), &mut out[..sums.len()]);
    let (mut at, step) =
        (first * filters.is_per_channel() as usize, filters.is_per_channel() as usize);
    for k in 0..sums.len() {
        out[k] = finisher.finish(filters.multipliers[at], sums[k]);
        at += step;
    }
}
