//! The forward pass, with an online softmax.

use super::{Attention, Head, KEYS, PITCH, Sizes, rows_of, scaled, share_out};
use crate::matmul::{Matrix, Product};
use crate::packed::{PANEL, Panels, Rows, Target, cut, multiply};
use crate::simd::{FloatLanes, Lanes, Two, dispatch};
use crate::{Error, Float, Result, math};
use core::ops::Range;

/// The most queries in a tile.
const QUERIES: usize = 48;
/// So few queries do not repay packing the keys and the values.
const FEW: usize = 4;

/// For the keys, the values, the queries, the scores, and each query's maximum and sum.
pub(super) fn scratch(sizes: Sizes) -> [usize; 5] {
    let [keys, values] = sizes.packed(KEYS);
    [keys, values, sizes.packed(QUERIES)[0], QUERIES * PITCH, sizes.queries.saturating_mul(2)]
}

impl<T: Float> Attention<'_, T> {
    /// Writes `[..., n, e]`. If `out` has room for `[..., n, e + 2]`, each row ends in what
    /// [`adjoint`](Self::adjoint) needs: the greatest score, and the reciprocal of the sum of powers.
    ///
    /// With a mask, a query whose scores are all −∞ gives zeros.
    pub fn run(&self, out: &mut [T], scratch: &mut [T]) -> Result {
        let (sizes @ Sizes { queries, width, .. }, heads) = self.check()?;
        let stride = width + 2 * usize::from(out.len() / heads / queries > width);
        Error::check_length((heads * queries).saturating_mul(stride), out.len())?;
        let [keys, values, query, scores, totals] = share_out(scratch, self::scratch(sizes))?;
        let totals = &mut totals.as_chunks_mut().0[..queries];
        let is_masked = self.allowed.is_some() || self.bias.is_some();
        for (number, out) in out.chunks_exact_mut(queries * stride).enumerate() {
            totals.fill([T::LOWEST, T::NOUGHT]);
            let head = self.head(number);
            for block in cut(0..sizes.keys, KEYS, PANEL) {
                if head.visible(queries, &block) == 0 {
                    break;
                }
                let key = Operand::new(rows_of(&head.key, &block).transposed(), queries, keys);
                let value = Operand::new(rows_of(&head.value, &block), queries, values);
                for rows in cut(0..queries, QUERIES, 6) {
                    let seen = block.start..block.start + head.visible(rows.end, &block);
                    if seen.is_empty() {
                        continue;
                    }
                    let query = scaled(rows_of(&head.query, &rows), self.scale, query);
                    key.multiply(query, &mut Target::plain(scores, seen.len(), PITCH, false));
                    head.mask(&rows, &seen, scores);
                    let (out, totals) =
                        (&mut out[rows.start * stride..], &mut totals[rows.clone()]);
                    head.exponentiate(&seen, scores, totals, out, stride);
                    let weights = Matrix::dense(scores, [rows.len(), PITCH])
                        .part([0; 2], [rows.len(), seen.len()]);
                    value.multiply(weights, &mut Target::plain(out, width, stride, seen.start > 0));
                }
            }
            dispatch!(narrow if true, for (row, &[greatest, sum]) in out.chunks_exact_mut(stride).zip(&*totals) {
                let is_blind = is_masked && sum == T::NOUGHT;
                let statistics = if is_blind { [T::NOUGHT; 2] } else { [greatest, T::UNIT / sum] };
                let (row, rest) = row.split_at_mut(width);
                row.iter_mut().for_each(|y| *y = *y * statistics[1]);
                rest.iter_mut().zip(statistics).for_each(|(out, it)| *out = it);
            });
        }
        Ok(())
    }
}

/// The right operand of a product.
enum Operand<'a, T> {
    Packed(Panels<'a, T>),
    Lying(Matrix<'a, T>),
}

impl<'a, T: Float> Operand<'a, T> {
    fn new(matrix: Matrix<'a, T>, queries: usize, room: &'a mut [T]) -> Self {
        if queries <= FEW {
            Self::Lying(matrix)
        } else {
            Self::Packed(Panels::pack_matrix(matrix, room))
        }
    }

    /// Multiplies `a`, whose rows are dense, by as many rows and columns as it and `target` have.
    fn multiply(&self, a: Matrix<'_, T>, target: &mut Target<'_, T>) {
        match *self {
            Self::Packed(b) => {
                multiply(&Rows::matrix(a.data, a.sizes, [a.strides[0] as usize, 1]), b, target);
            }
            Self::Lying(b) => {
                let b = b.part([0; 2], [a.sizes[1], target.columns.len()]);
                let Target { stride: out_stride, accumulates, .. } = *target;
                Product { a, b, out: target.out, out_stride, accumulates }.run(&mut []);
            }
        }
    }
}

impl<T: Float> Head<'_, T> {
    /// Turns a tile of scores into powers, and adds those to each query's `totals`. The results so far, in `out`,
    /// are rescaled to the new maximum.
    #[inline(never)]
    fn exponentiate(
        &self,
        keys: &Range<usize>,
        scores: &mut [T],
        totals: &mut [[T; 2]],
        out: &mut [T],
        stride: usize,
    ) {
        let (len, width) = (keys.len().next_multiple_of(PANEL), self.value.sizes[1]);
        dispatch!(isa => {
            let zero = T::NOUGHT.spread_float(isa);
            // The maxima come first, so that no row waits for its own.
            let mut shifts = [T::NOUGHT; QUERIES];
            let mut factors = [T::NOUGHT; QUERIES];
            for (k, (row, [greatest, _])) in scores.chunks_exact(PITCH).zip(&mut *totals).enumerate() {
                let next = maximum(zero.splat(*greatest), &row[..len]);
                shifts[k] = if next == T::LOWEST { T::NOUGHT } else { next };
                (factors[k], *greatest) = (*greatest - shifts[k], next);
            }
            powers(zero, &mut factors[..if keys.start > 0 { QUERIES } else { 0 }], T::NOUGHT);
            for (k, (row, [_, sum])) in scores.chunks_exact_mut(PITCH).zip(&mut *totals).enumerate() {
                let more = powers(zero, &mut row[..len], shifts[k]);
                if keys.start > 0 && factors[k] != T::UNIT {
                    *sum = *sum * factors[k];
                    out[k * stride..][..width].iter_mut().for_each(|y| *y = *y * factors[k]);
                }
                *sum = *sum + more;
            }
        });
    }
}

/// The greatest of `best` and `scores`, which are whole vectors. It may or may not be NaN if one is.
#[inline(always)]
fn maximum<V: FloatLanes>(mut best: V, scores: &[V::Scalar]) -> V::Scalar {
    for scores in scores.chunks_exact(V::LEN) {
        best = best.at_least(best.load(scores));
    }
    best.fold_lanes(
        #[inline(always)]
        |a, b| a.at_least(b),
    )
}

/// Replaces `scores`, which are whole vectors, by `exp(score - shift)`, and gives their sum.
#[inline(always)]
fn powers<V: FloatLanes>(zero: V, scores: &mut [V::Scalar], shift: V::Scalar) -> V::Scalar {
    let (mut sums, shift) = (Two::of(zero), Two::of(zero.splat(shift)));
    for scores in scores.chunks_mut(2 * V::LEN) {
        let is_whole = scores.len() == 2 * V::LEN;
        let second =
            if is_whole { zero.load(&scores[V::LEN..]) } else { zero.constant(f64::NEG_INFINITY) };
        let powers = math::exp_down(Two(zero.load(scores), second) - shift);
        if is_whole {
            powers.store(scores)
        } else {
            powers.0.store(scores)
        }
        sums = sums + powers;
    }
    (sums.0 + sums.1).sum_lanes()
}
