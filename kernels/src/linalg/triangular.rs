//! Forward and back substitution.

use super::vector::{add_scaled, divide, negate};
use super::{Outcome, SINGULAR, are_few, for_each_matrix, sizes, square};
use crate::matmul::{Matrix, Product};
use crate::{Float, Result, View, copy};

/// Solves `a x = b`, where `a` is `[..., n, n]` and `b` is `[..., n, k]`, with the same leading axes. It reads only
/// the lower triangle of `a`, or only the upper. A 0 on the diagonal is an error.
pub fn solve_triangular<T: Float>(
    a: View<'_, T>,
    b: View<'_, T>,
    is_lower: bool,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    solve_each(&a, square(&a)?, b, out, &mut |matrix, x, columns| {
        Triangle { matrix, is_lower, has_unit_diagonal: false }.solve(x, columns, scratch)
    })
}

/// Overwrites some right-hand sides, which have so many columns, by the solution for one matrix.
type Solve<'a, T> = dyn FnMut(Matrix<'_, T>, &mut [T], usize) -> Outcome + 'a;

/// Copies `b` to `out`, and solves with each of `factors`, which stand for matrices of `size` rows.
pub(super) fn solve_each<T: Float>(
    factors: &View<'_, T>,
    size: usize,
    b: View<'_, T>,
    out: &mut [T],
    solve: &mut Solve<'_, T>,
) -> Result {
    let [_, columns] = sizes(&b)?;
    factors.shape().with_size(-2, size)?.require_match_except(b.shape(), -1)?;
    copy(b, out)?;
    if out.is_empty() {
        return Ok(());
    }
    for_each_matrix(factors, size * columns, out, &mut |matrix, x| solve(matrix, x, columns))
}

pub(super) struct Triangle<'a, T> {
    pub matrix: Matrix<'a, T>,
    pub is_lower: bool,
    /// Whether the diagonal is taken to be 1, whatever it holds.
    pub has_unit_diagonal: bool,
}

impl<T: Float> Triangle<'_, T> {
    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> T {
        self.matrix.data[self.matrix.position(row, column)]
    }

    /// Overwrites the right-hand sides `x` by the solution.
    pub fn solve(&self, x: &mut [T], columns: usize, scratch: &mut [T]) -> Outcome {
        let size = self.matrix.sizes[1];
        if !self.has_unit_diagonal && (0..size).any(|k| self.at(k, k) == T::NOUGHT) {
            return Err(SINGULAR);
        }
        negate(x);
        self.solve_negated(0, [size, columns], x, scratch);
        Ok(())
    }

    /// Solves for the rows `x`, from row `first` on. They hold the *negated* right-hand sides, so that the rows
    /// that are done can be added to them, which is what a matrix product does.
    pub fn solve_negated(
        &self,
        first: usize,
        [rows, columns]: [usize; 2],
        x: &mut [T],
        scratch: &mut [T],
    ) {
        if !are_few(rows) {
            let half = (rows / 2).next_multiple_of(6);
            let (top, bottom) = x.split_at_mut(half * columns);
            let (top, bottom) = ((first, half, top), (first + half, rows - half, bottom));
            let ((from, depth, done), (to, height, next)) =
                if self.is_lower { (top, bottom) } else { (bottom, top) };
            self.solve_negated(from, [depth, columns], done, scratch);
            let (a, b) = (
                self.matrix.part([to, from], [height, depth]),
                Matrix::dense(done, [depth, columns]),
            );
            Product { a, b, out: next, out_stride: columns, accumulates: true }.run(scratch);
            return self.solve_negated(to, [height, columns], next, scratch);
        }
        for count in 0..rows {
            let row = if self.is_lower { count } else { rows - 1 - count };
            let (above, rest) = x.split_at_mut(row * columns);
            let (own, below) = rest.split_at_mut(columns);
            let (done, from) =
                if self.is_lower { (above, first) } else { (below, first + row + 1) };
            for k in 0..count {
                add_scaled(own, self.at(first + row, from + k), &done[k * columns..]);
            }
            if self.has_unit_diagonal {
                negate(own)
            } else {
                divide(own, -self.at(first + row, first + row))
            }
        }
    }
}
