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
use crate::simd::cache::{READ_AHEAD, follows_rows, prefetch};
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

/// The rows that are read side by side.
const GROUP: usize = 4;
/// The most rows in a stretch, whose terms are added without compensation.
const LONGEST_STRETCH: usize = 64;

/// For each output of a block, what its rows so far come to.
///
/// The rows come in stretches, each taken relative to the mean of those before it. A stretch has at most
/// three times their number, so that its own mean costs at most two bits.
#[repr(C, align(64))]
struct Running<T> {
    origins: [T; TILE],
    /// What the elements of this stretch are taken relative to, and the sums of them and of their squares.
    centres: [T; TILE],
    stretch: [[T; TILE]; 2],
    /// The totals of the earlier stretches. Each is a value and what that lost.
    sums: [[T; TILE]; 2],
    squares: [[T; TILE]; 2],
    /// The rows in the earlier stretches, and in this one.
    merged: usize,
    pending: usize,
}

#[inline(never)]
fn across<T: Float>(block: &Block<'_, T>, out: &mut [T]) {
    let (len, zeros) = (out.len(), [T::NOUGHT; TILE]);
    let mut running = Running {
        origins: zeros,
        centres: zeros,
        stretch: [zeros; 2],
        sums: [zeros; 2],
        squares: [zeros; 2],
        merged: 0,
        pending: 0,
    };
    block.first(&mut running.origins[..len]);
    running.centres[..len].copy_from_slice(&running.origins[..len]);
    block.for_each_group::<GROUP>(erased!(|rows| {
        if running.pending + rows.len() > (3 * running.merged).clamp(GROUP, LONGEST_STRETCH) {
            running.merge(len);
        }
        match rows.try_into() {
            Ok(group) => dispatch!(isa => running.add::<_, GROUP>(T::NOUGHT.spread(isa), group)),
            Err(_) => dispatch!(isa => running.add(T::NOUGHT.spread(isa), [rows[0]])),
        }
    }));
    running.merge(len);
    let [values, lost] = &running.squares;
    for ((out, &value), &lost) in out.iter_mut().zip(values).zip(lost) {
        *out = Total { value, lost }.get::<Sum>();
    }
}

impl<T: Float> Running<T> {
    /// Takes more rows into the stretch.
    #[inline(always)]
    fn add<V: Lanes<Scalar = T>, const ROWS: usize>(&mut self, zero: V, rows: [&[T]; ROWS]) {
        let (len, [sums, squares]) = (rows[0].len(), &mut self.stretch);
        macro_rules! add_at {
            ($k:expr, $load:ident) => {
                let centre = zero.load(&self.centres[$k..]);
                let [mut sum, mut square] = [zero.load(&sums[$k..]), zero.load(&squares[$k..])];
                for row in rows {
                    let x = centre.$load(&row[..len][$k..]) - centre;
                    (sum, square) = (sum + x, x.mul_add(x, square));
                }
                sum.store(&mut sums[$k..]);
                square.store(&mut squares[$k..]);
            };
        }
        let whole = len.min(TILE) / V::LEN;
        for vector in 0..whole {
            add_at!(vector * V::LEN, load);
        }
        if whole * V::LEN < len {
            add_at!(whole * V::LEN, load_part);
        }
        self.pending += ROWS;
    }

    /// Ends the stretch for `len` outputs, by the formula of Chan, Golub and LeVeque.
    #[inline(never)]
    fn merge(&mut self, len: usize) {
        let [old, new] = [self.merged, self.pending].map(T::from_count);
        dispatch!(isa => {
            let zero = T::NOUGHT.spread(isa);
            let (per_old, per_new) = (zero.splat(-old.max(T::UNIT).recip()), zero.splat(new.recip()));
            let (weight, per_all) = (zero.splat(old * new / (old + new)), zero.splat((old + new).recip()));
            for k in (0..len).step_by(zero.len()) {
                let (sum, about_centre) = (zero.load(&self.stretch[0][k..]), zero.load(&self.stretch[1][k..]));
                let (origin, mean) = (zero.load(&self.origins[k..]), sum * per_new);
                let shift = zero.load(&self.centres[k..]) - origin;
                // Squares that overflowed stay infinite, unless an element was: then `sum * zero` is NaN.
                let overflowed = about_centre.equal(zero.splat(T::infinity()));
                let about_mean = about_centre - sum * Lanes::select(overflowed, zero, mean);
                let before = zero.load(&self.sums[0][k..]) + zero.load(&self.sums[1][k..]);
                let gap = before.mul_add(per_old, shift + mean);
                let (sum, squares) = (shift.mul_add(zero.splat(new), sum), (gap * weight).mul_add(gap, about_mean));
                (before + sum).mul_add(per_all, origin).store(&mut self.centres[k..]);
                for ([values, lost], part) in [(&mut self.sums, sum), (&mut self.squares, squares)] {
                    let total = add_compensated(zero.load(&values[k..]), zero.load(&lost[k..]), part);
                    total.0.store(&mut values[k..]);
                    total.1.store(&mut lost[k..]);
                }
                zero.store(&mut self.stretch[0][k..]);
                zero.store(&mut self.stretch[1][k..]);
            }
        });
        (self.merged, self.pending) = (self.merged + self.pending, 0);
    }
}
