//! Folds a tile into running results.
//!
//! A grid says which result each element belongs to. It stays in place along a row, or moves by 1.

use super::{Grid, Plane, Tile};
use crate::op::{Extreme, ReduceOp, Sum};
use crate::reduce::block::find;
use crate::reduce::fold::{Plain, Total, fold_tiles};
use crate::simd::{Single, dispatch};
use crate::{Float, Number};

/// What the results of [`fold`] start from.
pub fn identity<T: Number, R: ReduceOp>() -> T {
    R::identity()
}

/// Combines each element of `x` with its result.
#[inline(never)]
pub fn fold<T: Number, R: ReduceOp>(
    _op: R,
    x: Plane<'_, T>,
    [rows, len]: Tile,
    out: &mut [T],
    to: Grid,
) {
    dispatch!(if T::IS_FLOAT, isa => for row in 0..rows {
        let (x, out) = (x.row(row, len), &mut out[to.at(row, 0)..]);
        if to.is_along() {
            let [part] = fold_tiles::<R, Plain, _, 1>([x], [T::NOUGHT.spread(isa); 2]);
            out[0] = R::combine(Single(out[0]), Single(part)).0;
        } else {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = R::combine(Single(*out), Single(x)).0;
            }
        }
    });
}

/// Moves the dense tile `parts` into sums that keep what their additions lost, and zeroes it.
pub fn add_exactly<T: Float>(
    parts: &mut [T],
    [rows, len]: Tile,
    sums: &mut [T],
    lost: &mut [T],
    to: Grid,
) {
    dispatch!(_isa => for row in 0..rows {
        let (parts, start) = (&mut parts[row * len..][..len], to.at(row, 0));
        for ((part, value), lost) in parts.iter_mut().zip(&mut sums[start..]).zip(&mut lost[start..]) {
            let total = Total { value: *value, lost: *lost }.with::<Sum>(*part);
            (*value, *lost, *part) = (total.value, total.lost, T::NOUGHT);
        }
    });
}

/// Gives the sums of [`add_exactly`] back what they lost, and multiplies them by `scale`.
pub fn settle<T: Float>(sums: &mut [T], lost: &[T], scale: T) {
    for (sum, &lost) in sums.iter_mut().zip(lost) {
        *sum = Total { value: *sum, lost }.get::<Sum>() * scale;
    }
}

/// Keeps the best element behind each result, and its position. Tiles come in rising order of
/// position, so the first wins a tie.
#[inline(never)]
pub fn locate<T: Number, E: Extreme>(
    op: E,
    x: Plane<'_, T>,
    positions: Grid,
    [rows, len]: Tile,
    (best, found): (&mut [T], &mut [i64]),
    to: Grid,
) {
    if const { !T::IS_FLOAT } {
        // The two differ only on NaN, and this saves compiling a loop for each integer.
        return rank(op, 1, x, positions, [rows, len], (best, found), to);
    }
    dispatch!(isa => for row in 0..rows {
        let (x, start, first) = (x.row(row, len), to.at(row, 0), positions.at(row, 0));
        if to.is_along() {
            let [leader] = fold_tiles::<E, Plain, _, 1>([x], [T::NOUGHT.spread(isa); 2]);
            if first == 0 || E::beats(leader, best[start]) {
                (best[start], found[start]) = (leader, (first + find(x, leader)) as i64);
            }
        } else {
            for ((best, found), &x) in best[start..].iter_mut().zip(&mut found[start..]).zip(x) {
                let beats = (first == 0) | E::beats(x, *best);
                *found = if beats { first as i64 } else { *found };
                *best = if beats { x } else { *best };
            }
        }
    });
}

/// As [`locate`], for the best `k` in order, which result `n` keeps from `n * k` on. NaN counts as
/// the greatest.
#[inline(never)]
pub fn rank<T: Number, E: Extreme>(
    _op: E,
    k: usize,
    x: Plane<'_, T>,
    positions: Grid,
    [rows, len]: Tile,
    (best, found): (&mut [T], &mut [i64]),
    to: Grid,
) {
    let is_above = |a: T, b: T| (a > b) | (a.is_unordered() & !b.is_unordered());
    let precedes = |a: T, b: T| if E::LARGEST { is_above(a, b) } else { is_above(b, a) };
    dispatch!(narrow if T::IS_FLOAT, for row in 0..rows {
        for (group, x) in x.row(row, len).chunks(64).enumerate() {
            // Once `k` have been seen, few groups hold anything better than the last of them.
            if to.is_along() && positions.at(row, group * 64) >= k {
                let last = best[to.at(row, 0) * k + k - 1];
                if !x.iter().fold(false, |any, &x| any | precedes(x, last)) {
                    continue;
                }
            }
            for (column, &x) in (group * 64..).zip(x) {
                let (start, position) = (to.at(row, column) * k, positions.at(row, column));
                let (best, found) = (&mut best[start..][..k], &mut found[start..][..k]);
                if position < k || precedes(x, best[k - 1]) {
                    let kept = position.min(k - 1);
                    let place = best[..kept].partition_point(|&earlier| !precedes(x, earlier));
                    best.copy_within(place..kept, place + 1);
                    found.copy_within(place..kept, place + 1);
                    (best[place], found[place]) = (x, position as i64);
                }
            }
        }
    });
}
