//! The Cholesky factorisation.

use super::vector::{add_scaled, divide, negate, root};
use super::{Outcome, STRIP, are_few, factor_each, square};
use crate::matmul::{Matrix, Product};
use crate::{Float, Result, View};
use core::ops::Range;

/// Writes the upper triangular `u` with `a = uᵀ u`, for each matrix of `[..., n, n]`. It reads only the lower
/// triangle of `a`. A matrix that is not positive definite is an error.
pub fn cholesky<T: Float>(a: View<'_, T>, out: &mut [T], scratch: &mut [T]) -> Result {
    let size = square(&a)?;
    factor_each(a, 0, out, &mut |u| {
        (0..size).for_each(|row| negate(&mut u[row * size..][row..size]));
        factor(u, size, 0..size, scratch)
    })
}

/// Finishes `rows`, which have had their share of all the rows before them. An unfinished row is held negated,
/// so that those shares are added.
fn factor<T: Float>(u: &mut [T], size: usize, rows: Range<usize>, scratch: &mut [T]) -> Outcome {
    if !are_few(rows.len()) {
        let step = (rows.len() / 2).next_multiple_of(6).min(STRIP);
        for start in rows.clone().step_by(step) {
            let (height, depth) = (step.min(rows.end - start), start - rows.start);
            if depth > 0 {
                let (done, rest) = u.split_at_mut(start * size);
                let b = Matrix::dense(done, [start, size]).part([rows.start, start], [depth, size]);
                let a = b.part([0, 0], [depth, height]).transposed();
                Product { a, b, out: &mut rest[start..], out_stride: size, accumulates: true }
                    .run(scratch);
            }
            factor(u, size, start..start + height, scratch)?;
        }
        return Ok(());
    }
    for row in rows.clone() {
        let (done, rest) = u.split_at_mut(row * size);
        let (left, own) = rest[..size].split_at_mut(row);
        for above in rows.start..row {
            add_scaled(own, done[above * size + row], &done[above * size + row..]);
        }
        if !(own[0] < T::NOUGHT && own[0].is_finite()) {
            return Err("is not positive definite");
        }
        let diagonal = root(-own[0]);
        divide(own, -diagonal);
        own[0] = diagonal;
        left.fill(T::NOUGHT);
    }
    Ok(())
}
