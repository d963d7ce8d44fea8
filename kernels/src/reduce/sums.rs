//! Many long sums at once, for kernels that add their terms into an array of results.

use super::fold::Total;
use crate::Number;
use crate::op::Sum;

/// The most terms that a kernel on a host adds to one result with no compensation. In `f32`, so many
/// equal terms are off by about 2e-6 of their sum.
pub(crate) const PLAIN_TERMS: usize = 256;

/// Up to `N` compensated sums, on the stack. A kernel adds some terms to `parts` in the plain way,
/// and then calls [`flush`](Self::flush).
pub(crate) struct Sums<T, const N: usize> {
    pub parts: [T; N],
    totals: [Total<T>; N],
}

impl<T: Number, const N: usize> Sums<T, N> {
    pub fn new() -> Self {
        Self { parts: [T::NOUGHT; N], totals: [Total::new::<Sum>(); N] }
    }

    /// Moves the first `len` parts into their totals.
    #[inline(never)]
    pub fn flush(&mut self, len: usize) {
        for (part, total) in self.parts[..len].iter_mut().zip(&mut self.totals) {
            *total = total.with::<Sum>(core::mem::take(part));
        }
    }

    /// The sum at `position`, which starts again from 0.
    pub fn take(&mut self, position: usize) -> T {
        let total = core::mem::replace(&mut self.totals[position], Total::new::<Sum>());
        total.with::<Sum>(core::mem::take(&mut self.parts[position])).get::<Sum>()
    }
}

/// A run of results that start at position `first`, with what rounding took from each.
pub(crate) struct Window<'a, T> {
    first: usize,
    values: &'a mut [T],
    lost: &'a mut [T],
}

impl<T: Number> Window<'_, T> {
    /// Adds terms to `out` in any order. `add_all` offers every term to each window, and the windows
    /// are as long as `scratch`, which is not empty.
    pub fn for_each<E>(
        out: &mut [T],
        scratch: &mut [T],
        mut add_all: impl FnMut(&mut Window<'_, T>) -> Result<(), E>,
    ) -> Result<(), E> {
        let len = scratch.len();
        for (number, values) in out.chunks_mut(len).enumerate() {
            let lost = &mut scratch[..values.len()];
            lost.fill(T::NOUGHT);
            // `Total` keeps each value rounded to the nearest, so nothing is left to add at the end.
            add_all(&mut Window { first: number * len, values, lost })?;
        }
        Ok(())
    }

    /// Whether it has any of the positions from `first` to `last`.
    pub fn meets(&self, first: usize, last: usize) -> bool {
        self.first <= last && first < self.first + self.values.len()
    }

    /// Adds `term` to the result at `position`, if that is in the window.
    #[inline(always)]
    pub fn add(&mut self, position: usize, term: T) {
        let k = position.wrapping_sub(self.first);
        if let (Some(value), Some(lost)) = (self.values.get_mut(k), self.lost.get_mut(k)) {
            let total = Total { value: *value, lost: *lost }.with::<Sum>(term);
            (*value, *lost) = (total.value, total.lost);
        }
    }
}
