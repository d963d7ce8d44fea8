//! The inner loops of reductions.

use crate::TILE;
use crate::number::{Arithmetic, Number};
use crate::op::ReduceOp;
use crate::simd::{Lanes, Single, cache};

/// What is folded in place of each element, given two numbers that belong to its output.
pub(crate) trait Term {
    fn of<V: Lanes>(x: V, origin: V, mean: V) -> V;
}

/// `x`.
pub(crate) struct Plain;
/// `x - origin`.
pub(super) struct Shifted;
/// `(x - origin - mean)^2`.
pub(super) struct Deviation;

impl Term for Plain {
    #[inline(always)]
    fn of<V: Lanes>(x: V, _: V, _: V) -> V {
        x
    }
}

impl Term for Shifted {
    #[inline(always)]
    fn of<V: Lanes>(x: V, origin: V, _: V) -> V {
        x - origin
    }
}

impl Term for Deviation {
    #[inline(always)]
    fn of<V: Lanes>(x: V, origin: V, mean: V) -> V {
        let deviation = x - origin - mean;
        deviation * deviation
    }
}

/// `a + b`, and exactly what rounding took from that.
#[inline(always)]
pub(super) fn two_sum<V: Lanes>(a: V, b: V) -> (V, V) {
    let sum = a + b;
    let kept = sum - a;
    (sum, (a - (sum - kept)) + (b - kept))
}

/// Adds `part` to a total that is `value + lost`, and gives the new pair.
///
/// On a host, `lost` is moved into `value` whenever it fits there. Left to grow, it would itself round
/// like a plain sum, and a running sum of ones would stop at 2^25 in `f32`.
#[inline(always)]
pub(super) fn add_compensated<V: Lanes>(value: V, lost: V, part: V) -> (V, V) {
    let (sum, error) = two_sum(value, part);
    let lost = lost + error;
    if !crate::ROOMY {
        return (sum, lost);
    }
    // Once the sum is infinite, what was lost is NaN.
    let value = V::select(lost.is_nan(), sum, sum + lost);
    (value, lost - (value - sum))
}

/// A running total of partial results. For a sum of floats it also carries what each addition
/// rounded away, so that the error does not grow with the count. This needs no wider type, which
/// a microcontroller would have to emulate.
#[derive(Clone, Copy)]
pub(crate) struct Total<T> {
    pub value: T,
    pub lost: T,
}

impl<T: Number> Total<T> {
    #[inline(always)]
    pub fn new<R: ReduceOp>() -> Self {
        Self { value: R::identity(), lost: T::NOUGHT }
    }

    #[inline(always)]
    pub fn with<R: ReduceOp>(self, part: T) -> Self {
        let (old, part) = (Single(self.value), Single(part));
        if !(R::ADDS && T::IS_FLOAT) {
            return Self { value: R::combine(old, part).0, ..self };
        }
        let (new, lost) = add_compensated(old, Single(self.lost), part);
        Self { value: new.0, lost: lost.0 }
    }

    #[inline(always)]
    pub fn get<R: ReduceOp>(self) -> T {
        // Once the sum is infinite, what was lost is NaN.
        if R::ADDS && !self.lost.is_unordered() { self.value.plus(self.lost) } else { self.value }
    }

    /// Adds the terms of `x`.
    #[inline(always)]
    pub fn with_all<R: ReduceOp, M: Term, V: Lanes<Scalar = T>>(
        self,
        x: &[T],
        centre: [V; 2],
    ) -> Self {
        Self::each_with_all::<R, M, V, 1>([self], [x], centre)[0]
    }

    /// Adds to each total the terms of its own row, a tile at a time. The rows are equally long.
    #[inline(always)]
    pub fn each_with_all<R: ReduceOp, M: Term, V: Lanes<Scalar = T>, const ROWS: usize>(
        mut totals: [Self; ROWS],
        mut rows: [&[T]; ROWS],
        centre: [V; 2],
    ) -> [Self; ROWS] {
        while !rows[0].is_empty() {
            // With one lane, shorter tiles keep each chain of plain additions as short.
            let (len, mut tiles) = (rows[0].len().min(TILE).min(128 * V::LEN), rows);
            for (tile, row) in tiles.iter_mut().zip(&mut rows) {
                (*tile, *row) = row.split_at(len);
            }
            for (total, part) in totals.iter_mut().zip(fold_tiles::<R, M, V, ROWS>(tiles, centre)) {
                *total = total.with::<R>(part);
            }
        }
        totals
    }
}

/// Folds the terms of a row of any length.
#[inline(always)]
pub(super) fn fold_row<R: ReduceOp, M: Term, V: Lanes>(
    row: &[V::Scalar],
    centre: [V; 2],
) -> V::Scalar {
    Total::new::<R>().with_all::<R, M, V>(row, centre).get::<R>()
}

/// Folds the terms of each short row, in four independent vectors.
#[inline(always)]
pub(crate) fn fold_tiles<R: ReduceOp, M: Term, V: Lanes, const ROWS: usize>(
    rows: [&[V::Scalar]; ROWS],
    [origin, mean]: [V; 2],
) -> [V::Scalar; ROWS] {
    let (identity, len) = (origin.splat(R::identity()), rows[0].len());
    let grouped = if crate::ROOMY && V::Scalar::IS_FLOAT { len - len % (4 * V::LEN) } else { 0 };
    let mut vectors = [[identity; 4]; ROWS];
    for start in (0..grouped).step_by(4 * V::LEN) {
        for (vectors, row) in vectors.iter_mut().zip(rows) {
            let group = &row[start..][..4 * V::LEN];
            if ROWS == 1 {
                cache::read_ahead(group);
            }
            for (k, total) in vectors.iter_mut().enumerate() {
                *total = R::combine(*total, M::of(origin.load(&group[k * V::LEN..]), origin, mean));
            }
        }
    }
    let mut results = [R::identity(); ROWS];
    for ((result, row), [a, b, c, d]) in results.iter_mut().zip(rows).zip(vectors) {
        let mut total = R::combine(R::combine(a, b), R::combine(c, d));
        let whole = row[grouped..].chunks_exact(V::LEN);
        let rest = whole.remainder();
        for vector in whole {
            total = R::combine(total, M::of(origin.load(vector), origin, mean));
        }
        if !rest.is_empty() {
            let term = M::of(origin.load_part(rest), origin, mean);
            total = R::combine(total, term).first_lanes(rest.len(), total);
        }
        *result = total.fold_lanes(
            #[inline(always)]
            |a, b| R::combine(a, b),
        );
    }
    results
}
