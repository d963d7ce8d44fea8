//! The variance, with one read of memory.
//!
//! Elements are taken relative to the first of their output, so a large mean costs no accuracy, and
//! equal elements give exactly 0.

use super::block::{Block, Walk};
use super::check;
use super::fold::{Deviation, Shifted, Total, add_compensated, fold_row};
use super::rows::BATCH;
use crate::number::Arithmetic;
use crate::op::Sum;
use crate::simd::cache::{READ_AHEAD, follows_rows, prefetch, prefetch_row};
use crate::simd::{Lanes, Two, dispatch};
use crate::{Float, ROOMY, Result, TILE, View};
use keepdim_shape::Axes;

/// The sum of squared deviations from the mean, over `max(n - correction, 0)`.
///
/// A large mean costs no accuracy, and equal elements give exactly 0.
pub fn variance<T: Float>(
    x: View<'_, T>,
    axes: impl Into<Axes>,
    correction: usize,
    out: &mut [T],
) -> Result {
    let axes = axes.into().resolve(x.shape())?;
    check(x.shape(), axes, out.len(), false)?;
    if x.shape().count() == 0 {
        out.fill(T::nan());
        return Ok(());
    }
    let (walk, count) = (Walk::new(&x, axes)?, x.shape().select(axes).count());
    if ROOMY && walk.has_dense_rows() {
        walk.for_each_batch(out, &|rows| moments(rows, true, !follows_rows())[1]);
    } else {
        walk.for_each_block(
            out,
            erased!(|block, out| match out {
                [_, _, ..] if ROOMY => across(block, out),
                _ => {
                    block.first(out);
                    let mean = block.fold_along::<Sum, Shifted>([out[0]; 2]) / T::from_count(count);
                    out[0] = block.fold_along::<Sum, Deviation>([out[0], mean]);
                }
            }),
        );
    }
    let divisor = T::from_count(count.saturating_sub(correction));
    out.iter_mut().for_each(|squares| *squares = *squares / divisor);
    Ok(())
}

/// For each of `rows`, which are not empty: the mean less the first element, and the sum of the squared
/// deviations. Unless it `centres`, the deviations are from 0. If it `leads`, it asks for the memory after them.
#[inline(never)]
pub(super) fn moments<T: Float>(rows: &[&[T]], centres: bool, leads: bool) -> [[T; BATCH]; 2] {
    let [mut means, mut squares] = [[T::NOUGHT; BATCH]; 2];
    dispatch!(isa => for ((row, mean), squares) in rows.iter().zip(&mut means).zip(&mut squares) {
        let origin = if centres { row[0] } else { T::NOUGHT }.spread(isa);
        let [sum, about_first] = sums(row, origin, leads);
        if !centres {
            *squares = about_first;
            continue;
        }
        *mean = sum / T::from_count(row.len());
        *squares = about_first - sum * *mean;
        // That difference may lose two bits. If the first element lies further out, read the row again.
        if *squares * T::nearest(4.0) < about_first || !about_first.is_finite() {
            *squares = fold_row::<Sum, Deviation, _>(row, [origin, mean.spread(isa)]);
        }
    });
    [means, squares]
}

/// The sums of `x - origin` and of its square.
#[inline(always)]
fn sums<V: Lanes>(row: &[V::Scalar], origin: V, leads: bool) -> [V::Scalar; 2] {
    let (origin, mut totals) = (Two::of(Two::of(origin)), [Total::new::<Sum>(); 2]);
    for tile in row.chunks(32 * origin.len()) {
        let mut parts = [origin.splat(V::Scalar::NOUGHT); 2];
        let whole = tile.chunks_exact(origin.len());
        let rest = whole.remainder();
        for x in whole {
            if leads {
                prefetch(x, READ_AHEAD);
            }
            let x = origin.load(x) - origin;
            parts = [parts[0] + x, x.mul_add(x, parts[1])];
        }
        if !rest.is_empty() {
            let x = origin.load_part(rest) - origin;
            parts = [parts[0] + x, x.mul_add(x, parts[1])];
        }
        for (total, Two(Two(a, b), Two(c, d))) in totals.iter_mut().zip(parts) {
            *total = total.with::<Sum>(((a + b) + (c + d)).sum_lanes());
        }
    }
    [totals[0].get::<Sum>(), totals[1].get::<Sum>()]
}

/// The rows whose deviations from their own mean are found in registers.
const GROUP: usize = 8;

/// For each output of a block, what its rows so far come to. Each total is a value and what that lost.
#[repr(C, align(64))]
struct Running<T> {
    origins: [T; TILE],
    sums: [[T; TILE]; 2],
    squares: [[T; TILE]; 2],
    count: usize,
}

#[inline(never)]
fn across<T: Float>(block: &Block<'_, T>, out: &mut [T]) {
    let zeros = [T::NOUGHT; TILE];
    let mut running = Running { count: 0, origins: zeros, sums: [zeros; 2], squares: [zeros; 2] };
    block.first(&mut running.origins[..out.len()]);
    block.for_each_group::<GROUP>(erased!(|rows| match rows.try_into() {
        Ok(group) => dispatch!(isa => running.merge::<_, GROUP>(T::NOUGHT.spread(isa), group)),
        Err(_) => dispatch!(isa => running.merge(T::NOUGHT.spread(isa), [rows[0]])),
    }));
    let [values, lost] = &running.squares;
    for ((out, &value), &lost) in out.iter_mut().zip(values).zip(lost) {
        *out = Total { value, lost }.get::<Sum>();
    }
}

impl<T: Float> Running<T> {
    /// Takes in more rows, by the formula of Chan, Golub and LeVeque.
    #[inline(always)]
    fn merge<V: Lanes<Scalar = T>, const ROWS: usize>(&mut self, zero: V, rows: [&[T]; ROWS]) {
        let (len, [old, new]) = (rows[0].len(), [self.count, ROWS].map(T::from_count));
        let (per_old, per_new) = (zero.splat(-old.max(T::UNIT).recip()), zero.splat(new.recip()));
        let (weight, minus) = (zero.splat(old * new / (old + new)), zero.splat(-T::UNIT));
        for k in (0..len).step_by(V::LEN) {
            let (origin, mut shifted) = (zero.load(&self.origins[k..]), [zero; ROWS]);
            if len - k >= V::LEN {
                rows.iter().for_each(
                    #[inline(always)]
                    |row| prefetch_row(&row[k..][..V::LEN], 1024),
                );
                (0..ROWS).for_each(
                    #[inline(always)]
                    |row| shifted[row] = zero.load(&rows[row][k..]) - origin,
                );
            } else {
                (0..ROWS).for_each(
                    #[inline(always)]
                    |row| shifted[row] = origin.load_part(&rows[row][k..]) - origin,
                );
            }
            let sum = shifted[1..].iter().fold(
                shifted[0],
                #[inline(always)]
                |sum, &x| sum + x,
            );
            let mean = sum * per_new;
            let gap = (zero.load(&self.sums[0][k..]) + zero.load(&self.sums[1][k..]))
                .mul_add(per_old, mean);
            let mut squares = gap * weight * gap;
            for x in shifted {
                let deviation = mean.mul_add(minus, x);
                squares = deviation.mul_add(deviation, squares);
            }
            for ([values, lost], part) in [(&mut self.sums, sum), (&mut self.squares, squares)] {
                let total = add_compensated(zero.load(&values[k..]), zero.load(&lost[k..]), part);
                total.0.store(&mut values[k..]);
                total.1.store(&mut lost[k..]);
            }
        }
        self.count += ROWS;
    }
}
