//! Eigenvalues and eigenvectors of symmetric matrices: reflections to a tridiagonal matrix, and then the implicit QR
//! iteration.

use super::householder::{make_reflection, multiply_reflections};
use super::rotation::{Rotation, Vectors, iterate, shift, sort};
use super::vector::{add_scaled, dot, normalize};
use super::{factor_each, square};
use crate::{Float, Result, View};

/// Decomposes each symmetric matrix of `[..., n, n]`. It reads only the lower triangle, which must be finite.
///
/// Each block of `out` is `[n + 2, n]`: an eigenvector in each row, the eigenvalues in ascending order, and zeros.
/// Without `wants_vectors`, which is several times faster, the vectors are zeros too.
pub fn eigh<T: Float>(a: View<'_, T>, wants_vectors: bool, out: &mut [T]) -> Result {
    let n = square(&a)?;
    factor_each(a, 2, out, &mut |block| {
        let (matrix, diagonals) = block.split_at_mut(n * n);
        let (main, beside) = diagonals.split_at_mut(n);
        (0..n).for_each(|row| matrix[row * n..][..row].fill(T::NOUGHT));
        let unit = normalize(matrix)?;
        tridiagonalize(matrix, main, beside);
        if wants_vectors {
            // The reflection in row `k` starts at element `k + 1`.
            matrix.copy_within(..n * n - n, n);
            matrix[..n].fill(T::NOUGHT);
            multiply_reflections(matrix, n);
        } else {
            matrix.fill(T::NOUGHT);
        }
        let mut vectors = Vectors::new(matrix, n, wants_vectors);
        iterate(main, &mut beside[..n - 1], |main, beside, rows, _| {
            sweep(main, beside, rows, &mut vectors)
        })?;
        sort(main, &mut [vectors], T::lt);
        main.iter_mut().for_each(|value| *value = *value * unit);
        beside.fill(T::NOUGHT);
        Ok(())
    })
}

/// Reduces the upper triangle of `matrix`, and leaves a reflection in each row, after the diagonal.
fn tridiagonalize<T: Float>(matrix: &mut [T], main: &mut [T], beside: &mut [T]) {
    let n = main.len();
    for k in 0..n - 1 {
        let (own, below) = matrix[k * n..].split_at_mut(n);
        (main[k], beside[k]) = (own[k], make_reflection(&mut own[k + 1..]));
        // Reflecting the rest from both sides takes `v wᵀ + w vᵀ` from it. `main` has room for `w` until its turn comes.
        let (v, w) = (&own[k + 1..], &mut main[k + 1..]);
        w.fill(T::NOUGHT);
        for i in 0..v.len() {
            let row = &below[i * n..][k + 1 + i..n];
            w[i] = w[i] + dot(row, &v[i..]);
            add_scaled(&mut w[i + 1..], v[i], &row[1..]);
        }
        add_scaled(w, -dot(v, w) / (T::UNIT + T::UNIT), v);
        for i in 0..v.len() {
            let row = &mut below[i * n..][k + 1 + i..n];
            add_scaled(row, -v[i], &w[i..]);
            add_scaled(row, -w[i], &v[i..]);
        }
    }
    main[n - 1] = matrix[n * n - 1];
}

/// One shifted QR step on the rows from `first` to `last`. It makes a bulge, and chases that down the diagonal.
fn sweep<T: Float>(
    main: &mut [T],
    beside: &mut [T],
    [first, last]: [usize; 2],
    vectors: &mut Vectors<'_, T>,
) {
    let (mut kept, mut bulge) =
        (main[first] - shift(main[last - 1], beside[last - 1], main[last]), beside[first]);
    for k in first..last {
        let rotation @ Rotation { cosine, sine, length } = Rotation::of(kept, bulge);
        if k > first {
            beside[k - 1] = length;
        }
        let change = (main[k + 1] - main[k]) * sine + (cosine + cosine) * beside[k];
        (main[k], main[k + 1]) = (main[k] + sine * change, main[k + 1] - sine * change);
        kept = cosine * change - beside[k];
        beside[k] = kept;
        if k + 1 < last {
            (bulge, beside[k + 1]) = (sine * beside[k + 1], cosine * beside[k + 1]);
        }
        vectors.rotate(k, k + 1, rotation);
    }
}
