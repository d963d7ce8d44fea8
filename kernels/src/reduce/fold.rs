//! The inner loops of reductions.

use crate::TILE;
use crate::number::{Arithmetic, Number};
use crate::op::ReduceOp;
use crate::simd::{Lanes, Single};

/// What is folded in place of each element, given two numbers that belong to its output.
pub(super) trait Term {
    fn of<V: Lanes>(x: V, origin: V, mean: V) -> V;
}

/// `x`.
pub(super) struct Plain;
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

/// A running total of partial results. For a sum of floats it also carries what each addition
/// rounded away, so that the error does not grow with the count. This needs no wider type, which
/// a microcontroller would have to emulate.
#[derive(Clone, Copy)]
pub(super) struct Total<T> {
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
        let new = R::combine(old, part);
        if !(R::ADDS && T::IS_FLOAT) {
            return Self { value: new.0, ..self };
        }
        let kept = new - old;
        let lost = Single(self.lost) + ((old - (new - kept)) + (part - kept));
        Self { value: new.0, lost: lost.0 }
    }

    #[inline(always)]
    pub fn get<R: ReduceOp>(self) -> T {
        // Once the sum is infinite, what was lost is NaN.
        if R::ADDS && !self.lost.is_unordered() { self.value.plus(self.lost) } else { self.value }
    }

    /// Adds the terms of `x`, a tile at a time.
    #[inline(always)]
    pub fn with_all<R: ReduceOp, M: Term, V: Lanes<Scalar = T>>(
        mut self,
        x: &[T],
        [origin, mean]: [V; 2],
    ) -> Self {
        // With one lane, shorter tiles keep each chain of plain additions as short.
        for tile in x.chunks(TILE.min(128 * V::LEN)) {
            self = self.with::<R>(fold_tile::<R, M, V>(tile, origin, mean));
        }
        self
    }
}

/// Folds the terms of a short slice, in four independent vectors.
#[inline(always)]
pub(super) fn fold_tile<R: ReduceOp, M: Term, V: Lanes>(
    mut x: &[V::Scalar],
    origin: V,
    mean: V,
) -> V::Scalar {
    let identity = origin.splat(R::identity());
    let mut total = identity;
    if crate::ROOMY && V::Scalar::IS_FLOAT {
        let mut totals = [identity; 4];
        let groups = x.chunks_exact(4 * V::LEN);
        x = groups.remainder();
        for group in groups {
            for (k, total) in totals.iter_mut().enumerate() {
                *total = R::combine(*total, M::of(origin.load(&group[k * V::LEN..]), origin, mean));
            }
        }
        total = R::combine(R::combine(totals[0], totals[1]), R::combine(totals[2], totals[3]));
    }
    let vectors = x.chunks_exact(V::LEN);
    let rest = vectors.remainder();
    for vector in vectors {
        total = R::combine(total, M::of(origin.load(vector), origin, mean));
    }
    let mut total = Single(total.fold_lanes(
        #[inline(always)]
        |a, b| R::combine(a, b),
    ));
    let (origin, mean) = (Single(origin.first()), Single(mean.first()));
    for &x in rest {
        total = R::combine(total, M::of(Single(x), origin, mean));
    }
    total.0
}
