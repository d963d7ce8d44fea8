//! The singular value decomposition of Golub and Kahan: reflections to a bidiagonal matrix, and then the implicit QR
//! iteration.

use super::householder::{make_reflection, multiply_reflections, reflect};
use super::rotation::{Rotation, Vectors, iterate, shift, sort};
use super::vector::{add_scaled, negate, normalize};
use super::{factor_each, tall};
use crate::{Float, ROOMY, Result, View};

/// A reflection from the right is applied to this many rows at a time.
const BAND: usize = if ROOMY { 256 } else { 16 };

/// Decomposes each finite matrix of `[..., m, n]`, with `m >= n`, as `u diag(s) vᵀ`.
///
/// Each block of `out` is the `[n, m]` transpose of `u`, the `[n, n]` transpose of `v`, then `s` in descending order,
/// and `n` zeros. Without `wants_vectors`, which is several times faster, `u` and `v` are zeros too.
pub fn svd<T: Float>(a: View<'_, T>, wants_vectors: bool, out: &mut [T]) -> Result {
    let [m, n] = tall(&a)?;
    factor_each(a, n + 2, out, &mut |block| {
        let (u, rest) = block.split_at_mut(n * m);
        rest.fill(T::NOUGHT);
        let (v, diagonals) = rest.split_at_mut(n * n);
        let ((main, beside), unit) = (diagonals.split_at_mut(n), normalize(u)?);
        bidiagonalize(u, v, main, beside);
        let mut sides = [(u, m), (v, n)].map(|(rows, len)| {
            if wants_vectors {
                multiply_reflections(rows, len)
            } else {
                rows.fill(T::NOUGHT)
            }
            Vectors::new(rows, len, wants_vectors)
        });
        iterate(main, &mut beside[..n - 1], |main, beside, [first, last], tolerance| match (first
            ..last)
            .rfind(|&row| main[row].abs() <= tolerance)
        {
            Some(row) => clear_row(main, beside, [row, last], &mut sides[0]),
            None => sweep(main, beside, [first, last], &mut sides),
        })?;
        for (k, value) in main.iter_mut().enumerate() {
            if *value < T::NOUGHT {
                let Vectors { elements, len } = &mut sides[1];
                negate(&mut elements[k * *len..][..*len]);
            }
            *value = value.abs() * unit;
        }
        sort(main, &mut sides, T::gt);
        beside.fill(T::NOUGHT);
        Ok(())
    })
}

/// Reduces the matrix that has these `columns`. It leaves the reflections from the left there, and those from the
/// right in `right`, which starts as zeros.
fn bidiagonalize<T: Float>(columns: &mut [T], right: &mut [T], main: &mut [T], beside: &mut [T]) {
    let (n, m, mut sums) = (main.len(), columns.len() / main.len(), [T::NOUGHT; BAND]);
    for k in 0..n {
        let (own, later) = columns[k * m..].split_at_mut(m);
        main[k] = make_reflection(&mut own[k..]);
        if k + 1 == n {
            break;
        }
        let reflection = &mut right[(k + 1) * n..][k + 1..n];
        for (column, element) in later.chunks_exact_mut(m).zip(&mut *reflection) {
            reflect(&own[k..], &mut column[k..]);
            *element = column[k];
        }
        beside[k] = make_reflection(reflection);
        for start in (k + 1..m).step_by(BAND) {
            let sums = &mut sums[..BAND.min(m - start)];
            sums.fill(T::NOUGHT);
            for (column, &weight) in later.chunks_exact(m).zip(&*reflection) {
                add_scaled(sums, weight, &column[start..]);
            }
            for (column, &weight) in later.chunks_exact_mut(m).zip(&*reflection) {
                add_scaled(&mut column[start..][..sums.len()], -weight, sums);
            }
        }
    }
}

/// A QR step cannot pass a 0 on the diagonal. This rotates the rest of that `row` away, so the matrix splits there.
fn clear_row<T: Float>(
    main: &mut [T],
    beside: &mut [T],
    [row, last]: [usize; 2],
    left: &mut Vectors<'_, T>,
) {
    let mut bulge = beside[row];
    (main[row], beside[row]) = (T::NOUGHT, T::NOUGHT);
    for k in row + 1..=last {
        let rotation = Rotation::of(main[k], bulge);
        main[k] = rotation.length;
        if k < last {
            (bulge, beside[k]) = (-rotation.sine * beside[k], rotation.cosine * beside[k]);
        }
        left.rotate(k, row, rotation);
    }
}

/// One shifted QR step of `bᵀ b`, done on the bidiagonal `b` itself.
fn sweep<T: Float>(
    main: &mut [T],
    beside: &mut [T],
    [first, last]: [usize; 2],
    [left, right]: &mut [Vectors<'_, T>; 2],
) {
    let squared_length = |k: usize| {
        main[k] * main[k] + if k > first { beside[k - 1] * beside[k - 1] } else { T::NOUGHT }
    };
    let shift =
        shift(squared_length(last - 1), main[last - 1] * beside[last - 1], squared_length(last));
    let (mut kept, mut bulge) = (squared_length(first) - shift, main[first] * beside[first]);
    for k in first..last {
        let rotation @ Rotation { cosine, sine, length } = Rotation::of(kept, bulge);
        if k > first {
            beside[k - 1] = length;
        }
        let (above, below) = (cosine * beside[k] - sine * main[k], cosine * main[k + 1]);
        (kept, bulge) = (cosine * main[k] + sine * beside[k], sine * main[k + 1]);
        right.rotate(k, k + 1, rotation);

        let rotation @ Rotation { cosine, sine, length } = Rotation::of(kept, bulge);
        kept = cosine * above + sine * below;
        (main[k], beside[k], main[k + 1]) = (length, kept, cosine * below - sine * above);
        if k + 1 < last {
            (bulge, beside[k + 1]) = (sine * beside[k + 1], cosine * beside[k + 1]);
        }
        left.rotate(k, k + 1, rotation);
    }
}
