//! Gaussian elimination with partial pivoting. It works on the transpose, so a pivot is found along a row.

use super::triangular::{Triangle, solve_each};
use super::vector::{add_scaled, divide, negate, peak};
use super::{STRIP, are_few, factor_each, for_each_matrix, sizes, square, tiny};
use crate::matmul::{Matrix, Product};
use crate::op::{Log, sealed::Unary};
use crate::{Error, Float, ROOMY, Result, View, copy, copy_into};
use keepdim_shape::{Layout, Need, Shape};

/// Factors each matrix of `[..., n, n]`, with its rows reordered, as a lower triangle with a unit diagonal times an
/// upper triangle. A singular matrix gets a 0 on the diagonal.
///
/// Each block of `out` is `[n + 1, n]`. Its first rows are the columns of the two triangles together. Element `k` of
/// its last row is the row that was swapped with row `k`.
pub fn lu<T: Float>(a: View<'_, T>, out: &mut [T], scratch: &mut [T]) -> Result {
    let size = square(&a)?;
    if ROOMY && (2..=4).contains(&size) {
        Error::check_length((a.shape().count() / size).saturating_mul(size + 1), out.len())?;
        let mut factor =
            [tiny::factor::<T, 2>, tiny::factor::<T, 3>, tiny::factor::<T, 4>][size - 2];
        return for_each_matrix(&a, (size + 1) * size, out, &mut factor);
    }
    factor_each(a, 1, out, &mut |block| {
        let (rows, pivots) = block.split_at_mut(size * size);
        factor(rows, size, 0, pivots, scratch).map_err(|_| "is too large")
    })
}

/// Finishes `rows`, which start at row `first`, and have one of `pivots` each.
fn factor<T: Float>(
    rows: &mut [T],
    size: usize,
    first: usize,
    pivots: &mut [T],
    scratch: &mut [T],
) -> Result {
    let (count, step) = (pivots.len(), (pivots.len() / 2).next_multiple_of(6).min(STRIP));
    if are_few(count) || scratch.len() < step * count {
        eliminate(rows, size, first, pivots);
        return Ok(());
    }
    for (done, pivots) in (0..).step_by(step).zip(pivots.chunks_mut(step)) {
        let (start, depth, height) = (first + done, pivots.len(), count - done - pivots.len());
        let (above, rest) = rows.split_at_mut(done * size);
        let (strip, below) = rest.split_at_mut(depth * size);
        factor(strip, size, start, pivots, scratch)?;
        let mut swaps = [0; STRIP];
        swaps
            .iter_mut()
            .zip(&*pivots)
            .for_each(|(swap, pivot)| *swap = pivot.to_usize().unwrap_or(0));
        for row in above.chunks_exact_mut(size).chain(below.chunks_exact_mut(size)) {
            (start..).zip(&swaps[..depth]).for_each(|(column, &pivot)| row.swap(column, pivot));
        }
        if height == 0 {
            break;
        }
        // The multipliers of the rows below are worked out apart, since the product also writes those rows.
        let (panel, scratch) = scratch.split_at_mut(depth * height);
        let place = Layout::new(Shape::new([depth, height])?, [1, size], start, below.len())?;
        copy(View::strided(below, place)?, panel)?;
        let strip = Matrix::dense(strip, [depth, size]);
        let matrix = strip.part([0, start], [depth, depth]).transposed();
        Triangle { matrix, is_lower: true, has_unit_diagonal: true }.solve_negated(
            0,
            [depth, height],
            panel,
            scratch,
        );
        let (a, b) = (
            Matrix::dense(panel, [depth, height]).transposed(),
            strip.part([0, start + depth], [depth, size]),
        );
        Product { a, b, out: &mut below[start + depth..], out_stride: size, accumulates: true }
            .run(scratch);
        negate(panel);
        copy_into(View::new(panel, [depth, height])?, below, &place)?;
    }
    Ok(())
}

/// As [`factor`], a row at a time.
fn eliminate<T: Float>(rows: &mut [T], size: usize, first: usize, pivots: &mut [T]) {
    for row in 0..pivots.len() {
        let (column, candidates) = (first + row, &rows[row * size..][first + row..size]);
        let most = peak(candidates);
        let pivot = column + candidates.iter().position(|x| x.abs() == most).unwrap_or(0);
        pivots[row] = T::from_count(pivot);
        (0..pivots.len()).for_each(|row| rows.swap(row * size + column, row * size + pivot));
        let (own, below) = rows[row * size..].split_at_mut(size);
        let (diagonal, own) = (own[column], &mut own[column + 1..]);
        if diagonal != T::NOUGHT {
            divide(own, diagonal);
        }
        for other in 0..pivots.len() - row - 1 {
            let (multiplier, rest) =
                (below[other * size + column], &mut below[other * size..][column + 1..size]);
            add_scaled(rest, -multiplier, own);
        }
    }
}

/// The size of the matrices whose `factors` these are.
fn factored<T>(factors: &View<'_, T>) -> Result<usize> {
    let [_, size] = sizes(factors)?;
    factors.shape().require_size(-2, Need::Exactly(size + 1))?;
    Ok(size)
}

/// Solves `a x = b`, or `aᵀ x = b`, given the `factors` that [`lu`] made of `a`. `b` is `[..., n, k]`, with the
/// same leading axes. A singular matrix is an error.
pub fn solve_lu<T: Float>(
    factors: View<'_, T>,
    b: View<'_, T>,
    is_transposed: bool,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    let size = factored(&factors)?;
    solve_each(&factors, size, b, out, &mut |block, x, columns| {
        if ROOMY && (2..=4).contains(&size) {
            let solve = [tiny::solve::<T, 2>, tiny::solve::<T, 3>, tiny::solve::<T, 4>][size - 2];
            return solve(block, is_transposed, x, columns);
        }
        let swap = |x: &mut [T], row: usize| {
            let pivot =
                block.data[block.position(size, row)].to_usize().map_or(row, |it| it.min(size - 1));
            (0..columns)
                .for_each(|column| x.swap(row * columns + column, pivot * columns + column));
        };
        let mut matrix = block.part([0, 0], [size, size]);
        if !is_transposed {
            matrix = matrix.transposed();
            (0..size).for_each(|row| swap(x, row));
        }
        for is_lower in [true, false] {
            Triangle { matrix, is_lower, has_unit_diagonal: is_lower != is_transposed }
                .solve(x, columns, scratch)?;
        }
        if is_transposed {
            (0..size).rev().for_each(|row| swap(x, row));
        }
        Ok(())
    })
}

/// Writes each matrix's determinant, or the logarithm of its magnitude, given the `factors` that [`lu`] made of it.
pub fn determinant<T: Float>(factors: View<'_, T>, is_logarithm: bool, out: &mut [T]) -> Result {
    let size = factored(&factors)?;
    Error::check_length(factors.shape().iter().rev().skip(2).product(), out.len())?;
    out.fill(if is_logarithm { T::NOUGHT } else { T::UNIT });
    if size == 0 {
        return Ok(());
    }
    for_each_matrix(&factors, 1, out, &mut |block, out| {
        let at = |row, column| block.data[block.position(row, column)];
        out[0] = (0..size).fold(out[0], |total, k| match is_logarithm {
            true => total + <Log as Unary<T>>::apply(at(k, k).abs()),
            false if at(size, k) == T::from_count(k) => total * at(k, k),
            false => total * -at(k, k),
        });
        Ok(())
    })
}
