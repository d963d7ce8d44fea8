//! What the QR iterations for eigenvalues and for singular values share.

use super::Outcome;
use super::vector::{peak, root, turn};
use crate::Float;

/// A Givens rotation, and the length of the pair that it turns onto the first axis.
#[derive(Clone, Copy)]
pub(super) struct Rotation<T> {
    pub cosine: T,
    pub sine: T,
    pub length: T,
}

impl<T: Float> Rotation<T> {
    /// Neither square may overflow.
    #[inline]
    pub fn of(x: T, y: T) -> Self {
        let (mut unit, mut pair) = (T::UNIT, [x, y]);
        if x * x + y * y < T::min_positive_value() / T::epsilon() {
            unit = x.abs() + y.abs();
            pair = if unit > T::NOUGHT { [x / unit, y / unit] } else { [T::UNIT, T::NOUGHT] };
        }
        let length = root(pair[0] * pair[0] + pair[1] * pair[1]);
        Self { cosine: pair[0] / length, sine: pair[1] / length, length: length * unit }
    }
}

/// Vectors of `len` elements, one after another. With no elements, operations on them do nothing.
pub(super) struct Vectors<'a, T> {
    pub elements: &'a mut [T],
    pub len: usize,
}

impl<'a, T: Float> Vectors<'a, T> {
    /// They are ignored unless they `are_wanted`.
    pub fn new(elements: &'a mut [T], len: usize, are_wanted: bool) -> Self {
        Self { elements, len: if are_wanted { len } else { 0 } }
    }

    #[inline]
    pub fn pair(&mut self, first: usize, second: usize) -> [&mut [T]; 2] {
        let (low, high) = self.elements.split_at_mut(first.max(second) * self.len);
        let (low, high) =
            (&mut low[first.min(second) * self.len..][..self.len], &mut high[..self.len]);
        if first < second { [low, high] } else { [high, low] }
    }

    #[inline]
    pub fn rotate(&mut self, first: usize, second: usize, by: Rotation<T>) {
        let [x, y] = self.pair(first, second);
        turn(x, y, by.cosine, by.sine);
    }
}

/// Sorts `values` so that `precedes` holds, and each set of `vectors` with them.
pub(super) fn sort<T: Float>(
    values: &mut [T],
    vectors: &mut [Vectors<'_, T>],
    precedes: fn(&T, &T) -> bool,
) {
    for place in 0..values.len() {
        let best = (place..values.len())
            .fold(place, |best, k| if precedes(&values[k], &values[best]) { k } else { best });
        if best != place {
            values.swap(place, best);
            vectors
                .iter_mut()
                .map(|it| it.pair(place, best))
                .for_each(|[a, b]| a.swap_with_slice(b));
        }
    }
}

/// Runs the QR iteration on a matrix of two diagonals, until the one beside the main is negligible.
///
/// `sweep` gets the two, the first and the last row of a block that does not split, and what counts as negligible.
pub(super) fn iterate<T: Float>(
    main: &mut [T],
    beside: &mut [T],
    mut sweep: impl FnMut(&mut [T], &mut [T], [usize; 2], T),
) -> Outcome {
    let (tolerance, mut last) =
        (T::epsilon() * peak(main).max(peak(beside)) / (T::UNIT + T::UNIT), main.len() - 1);
    // Two sweeps for each row are usual.
    for _ in 0..40 * main.len() {
        let splits = |&row: &usize| beside[row].abs() <= tolerance;
        let Some(above) = (0..last).rfind(|row| !splits(row)) else { return Ok(()) };
        let first = (0..above).rfind(splits).map_or(0, |row| row + 1);
        last = above + 1;
        sweep(main, beside, [first, last], tolerance);
    }
    Err("did not converge")
}

/// Wilkinson's shift: the eigenvalue of `[[a, b], [b, c]]` that is nearer to `c`.
pub(super) fn shift<T: Float>(a: T, b: T, c: T) -> T {
    let half = (a - c) / (T::UNIT + T::UNIT);
    let far = half + Rotation::of(half, b).length.copysign(half);
    if far == T::NOUGHT { c } else { c - b * (b / far) }
}
