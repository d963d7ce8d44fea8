//! The backward pass.
//!
//! With weights `P` and the result's gradient `G`, that of the scores is `P ∘ (G Vᵀ − δ)`, where `δ` is each query's
//! dot product of `G` and its result.

use super::{Attention, KEYS, PITCH, Sizes, nth_matrix, rows_of, scaled, share_out};
use crate::matmul::Matrix;
use crate::packed::{PANEL, Panels, Rows, Target, cut, multiply};
use crate::simd::{Lanes, dispatch};
use crate::{Error, Float, Result, View, math};

/// The most queries in a tile. They are the terms of two of its products, so there are more than going forward.
const QUERIES: usize = 96;

/// For the keys by columns and by rows, the values, the queries and the gradients both plain and packed, and two tiles.
pub(super) fn scratch(sizes: Sizes) -> [usize; 9] {
    let ([keys, values], [queries, gradients]) = (sizes.packed(KEYS), sizes.packed(QUERIES));
    let tile = QUERIES * PITCH;
    [keys, keys, values, queries, queries, gradients, gradients, tile, tile]
}

impl<T: Float> Attention<'_, T> {
    /// For each head, writes the gradients of its queries, its keys and its values, one after another.
    ///
    /// `gradient` is that of the result. `statistics` is `[..., n, 3]`: the two numbers that [`run`](Self::run) gave for
    /// each query, and its `δ`.
    pub fn adjoint(
        &self,
        gradient: View<'_, T>,
        statistics: View<'_, T>,
        out: &mut [T],
        scratch: &mut [T],
    ) -> Result {
        let (sizes @ Sizes { queries, keys, depth, width }, heads) = self.check()?;
        self.require(gradient.shape(), [queries, width])?;
        self.require(statistics.shape(), [queries, 3])?;
        let each = (queries * depth).saturating_add(keys * depth).saturating_add(keys * width);
        Error::check_length(heads.saturating_mul(each), out.len())?;
        let [key_columns, key_rows, values, query, query_rows, g, g_rows, weights, slopes] =
            share_out(scratch, self::scratch(sizes))?;
        for (number, out) in out.chunks_exact_mut(each).enumerate() {
            out.fill(T::NOUGHT);
            let (by_query, rest) = out.split_at_mut(queries * depth);
            let (by_key, by_value) = rest.split_at_mut(keys * depth);
            let (head, gradient, statistics) =
                (self.head(number), nth_matrix(&gradient, number), nth_matrix(&statistics, number));
            for block in cut(0..keys, KEYS, PANEL) {
                let key = rows_of(&head.key, &block);
                let key_columns = Panels::pack_matrix(key.transposed(), key_columns);
                let key_rows = Panels::pack_matrix(key, key_rows);
                let values = Panels::pack_matrix(rows_of(&head.value, &block).transposed(), values);
                for rows in cut(0..queries, QUERIES, 6) {
                    let seen = block.start..block.start + head.visible(rows.end, &block);
                    if seen.is_empty() {
                        continue;
                    }
                    let query = scaled(rows_of(&head.query, &rows), self.scale, query);
                    let g = scaled(rows_of(&gradient, &rows), T::UNIT, g);
                    for (a, b, tile) in [(query, key_columns, &mut *weights), (g, values, slopes)] {
                        let a = Rows::matrix(a.data, a.sizes, [a.sizes[1], 1]);
                        multiply(&a, b, &mut Target::plain(tile, seen.len(), PITCH, false));
                    }
                    head.mask(&rows, &seen, weights);
                    weigh(rows_of(&statistics, &rows), seen.len(), weights, slopes);
                    head.fill_hidden(&rows, &seen, T::NOUGHT, slopes);

                    let along = Rows::matrix(slopes, [rows.len(), seen.len()], [PITCH, 1]);
                    let across = |tile| Rows::matrix(tile, [seen.len(), rows.len()], [1, PITCH]);
                    let products = [
                        (along, key_rows, &mut by_query[rows.start * depth..], depth),
                        (
                            across(slopes),
                            Panels::pack_matrix(query, query_rows),
                            &mut by_key[seen.start * depth..],
                            depth,
                        ),
                        (
                            across(weights),
                            Panels::pack_matrix(g, g_rows),
                            &mut by_value[seen.start * width..],
                            width,
                        ),
                    ];
                    for (a, b, out, columns) in products {
                        multiply(&a, b, &mut Target::plain(out, columns, columns, true));
                    }
                }
            }
            by_query.iter_mut().for_each(|it| *it = *it * self.scale);
        }
        Ok(())
    }
}

/// Turns a tile of scores into weights, and one of the weights' gradients into those of the scores.
#[inline(never)]
fn weigh<T: Float>(statistics: Matrix<'_, T>, keys: usize, scores: &mut [T], slopes: &mut [T]) {
    let (rows, len) = (
        scores.chunks_exact_mut(PITCH).zip(slopes.chunks_exact_mut(PITCH)),
        keys.next_multiple_of(PANEL),
    );
    let rows = &mut rows.take(statistics.sizes[0]).enumerate();
    dispatch!(isa => for (row, (scores, slopes)) in &mut *rows {
        let zero = T::NOUGHT.spread_float(isa);
        let [greatest, share, delta] = [0, 1, 2].map(|k| statistics.data[statistics.position(row, k)]);
        for (scores, slopes) in scores[..len].chunks_exact_mut(zero.len()).zip(slopes.chunks_exact_mut(zero.len())) {
            let weights = math::exp_down(zero.load(scores) - zero.splat(greatest)) * zero.splat(share);
            weights.store(scores);
            (weights * (zero.load(slopes) - zero.splat(delta))).store(slopes);
        }
    });
}
