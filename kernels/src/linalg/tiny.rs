//! LU and its solve for matrices of 2 to 4 rows. They stay in registers, which makes a stack of them several times faster.

use super::{Outcome, SINGULAR};
use crate::Float;
use crate::matmul::Matrix;
use core::array::from_fn;

#[inline(always)]
fn square<T: Float, const N: usize>(matrix: Matrix<'_, T>) -> [[T; N]; N] {
    let mut rows = [[T::NOUGHT; N]; N];
    for (k, element) in rows.as_flattened_mut().iter_mut().enumerate() {
        *element = matrix.data[matrix.position(k / N, k % N)];
    }
    rows
}

/// Calls `step` with 0 to `N - 1`. The compiler would not unroll a loop whose inner loops depend on its counter.
#[inline(always)]
fn unrolled<const N: usize>(mut step: impl FnMut(usize)) {
    step(0);
    step(1);
    if N > 2 {
        step(2);
    }
    if N > 3 {
        step(3);
    }
}

/// Factors `a` into `block`, as [`lu`](super::lu) does.
pub(super) fn factor<T: Float, const N: usize>(a: Matrix<'_, T>, block: &mut [T]) -> Outcome {
    let mut columns: [[T; N]; N] = square(a.transposed());
    let mut pivots = [T::NOUGHT; N];
    unrolled::<N>(
        #[inline(always)]
        |k| {
            let (mut pivot, mut most) = (k, columns[k][k].abs());
            for (row, candidate) in (k + 1..).zip(&columns[k][k + 1..]) {
                if candidate.abs() > most {
                    (pivot, most) = (row, candidate.abs());
                }
            }
            pivots[k] = T::from_count(pivot);
            columns.iter_mut().for_each(|column| swap(column, k, pivot));
            for row in k + 1..N {
                if columns[k][k] != T::NOUGHT {
                    columns[k][row] = columns[k][row] / columns[k][k];
                }
                for column in k + 1..N {
                    columns[column][row] =
                        columns[column][row] - columns[k][row] * columns[column][k];
                }
            }
        },
    );
    block[..N * N].copy_from_slice(columns.as_flattened());
    block[N * N..].copy_from_slice(&pivots);
    Ok(())
}

/// Swaps element `k` with `other`, which is not before it. No index depends on `other`, so `x` can stay in registers.
#[inline(always)]
fn swap<T: Copy, const N: usize>(x: &mut [T; N], k: usize, other: usize) {
    for row in k + 1..N {
        (x[k], x[row]) = if row == other { (x[row], x[k]) } else { (x[k], x[row]) };
    }
}

/// Overwrites the right-hand sides `x` by the solution, as [`solve_lu`](super::solve_lu) does.
pub(super) fn solve<T: Float, const N: usize>(
    block: Matrix<'_, T>,
    is_transposed: bool,
    x: &mut [T],
    columns: usize,
) -> Outcome {
    let pivots: [usize; N] =
        from_fn(|k| block.data[block.position(N, k)].to_u8().unwrap_or(0).into());
    let m: [[T; N]; N] = square(if is_transposed { block } else { block.transposed() });
    if (0..N).any(|k| m[k][k] == T::NOUGHT) {
        return Err(SINGULAR);
    }
    for column in 0..columns {
        let mut y: [T; N] = from_fn(|row| x[row * columns + column]);
        if !is_transposed {
            unrolled::<N>(
                #[inline(always)]
                |k| swap(&mut y, k, pivots[k]),
            );
        }
        // The diagonal belongs to the upper triangle, unless the matrix is transposed.
        unrolled::<N>(
            #[inline(always)]
            |row| {
                let rest = (0..row).fold(y[row], |rest, k| rest - m[row][k] * y[k]);
                y[row] = if is_transposed { rest / m[row][row] } else { rest };
            },
        );
        unrolled::<N>(
            #[inline(always)]
            |done| {
                let row = N - 1 - done;
                let rest = (row + 1..N).fold(y[row], |rest, k| rest - m[row][k] * y[k]);
                y[row] = if is_transposed { rest } else { rest / m[row][row] };
            },
        );
        if is_transposed {
            unrolled::<N>(
                #[inline(always)]
                |k| swap(&mut y, N - 1 - k, pivots[N - 1 - k]),
            );
        }
        (0..N).for_each(|row| x[row * columns + column] = y[row]);
    }
    Ok(())
}
