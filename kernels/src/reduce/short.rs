//! Folds rows that are too short to repay a pass across the lanes of a vector for each.

use crate::Number;
use crate::op::ReduceOp;
use crate::simd::{Lanes, MAX_LANES, dispatch};
use crate::view::step;

/// The longest such row. Its terms are added plainly.
pub(super) const LONGEST: usize = 128;

/// Folds `len` adjacent elements for each of `out`. The first are at `start`, and the next `pitch` on.
#[inline(never)]
pub(super) fn fold<T: Number, R: ReduceOp>(
    x: &[T],
    start: usize,
    pitch: isize,
    len: usize,
    out: &mut [T],
) {
    if const { R::ADDS } && pitch == len as isize && len <= 4 {
        return [sum_adjacent::<T, 2>, sum_adjacent::<T, 3>, sum_adjacent::<T, 4>][len - 2](
            &x[start..],
            out,
        );
    }
    dispatch!(isa => {
        let identity = R::identity::<T>().spread(isa);
        for (group, out) in out.chunks_mut(identity.len()).enumerate() {
            let mut totals = [identity; MAX_LANES];
            for (row, total) in totals.iter_mut().enumerate().take(out.len()) {
                let mut rest = &x[step(start, group * identity.len() + row, pitch)..][..len];
                let mut part = identity;
                while rest.len() > identity.len() {
                    (part, rest) = (R::combine(part, identity.load(rest)), &rest[identity.len()..]);
                }
                *total = R::combine(part, identity.load_part(rest));
            }
            Lanes::fold_each(totals, #[inline(always)] |a, b| R::combine(a, b)).store_part(out);
        }
    });
}

/// Sums each `N` adjacent elements. With that known, the loop vectorises by shuffles.
fn sum_adjacent<T: Number, const N: usize>(x: &[T], out: &mut [T]) {
    dispatch!(if T::IS_FLOAT, _isa => for (out, line) in out.iter_mut().zip(x.as_chunks::<N>().0) {
        *out = line.iter().fold(T::NOUGHT, |sum, &x| sum.plus(x));
    });
}
