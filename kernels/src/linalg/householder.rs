//! Householder reflections, and the QR factorisation. A reflection is `I - v vᵀ`, and is stored as `v`.

use super::vector::{add_scaled, divide, dot, negate, peak, root};
use super::{factor_each, tall};
use crate::{Float, Result, View};

/// This many reflections are applied to a column while it is in the cache.
const PANEL: usize = 16;

/// Replaces `x` by the reflection that turns it onto the first axis, and gives what that leaves there.
pub(super) fn make_reflection<T: Float>(x: &mut [T]) -> T {
    if x[1..].iter().all(|&x| x == T::NOUGHT) {
        return core::mem::replace(&mut x[0], T::NOUGHT);
    }
    let unit = peak(x);
    divide(x, unit);
    let length = root(dot(x, x)).copysign(x[0]);
    x[0] = x[0] + length;
    divide(x, root(length * x[0]));
    -length * unit
}

#[inline]
pub(super) fn reflect<T: Float>(reflection: &[T], x: &mut [T]) {
    add_scaled(x, -dot(reflection, x), reflection);
}

/// Row `k`, from its element `k` on, is a reflection. This replaces the rows by the first columns of their product.
pub(super) fn multiply_reflections<T: Float>(rows: &mut [T], len: usize) {
    for k in (0..rows.len() / len).rev() {
        let (own, later) = rows[k * len..].split_at_mut(len);
        let (before, reflection) = own.split_at_mut(k);
        later.chunks_exact_mut(len).for_each(|column| reflect(reflection, &mut column[k..]));
        let factor = -reflection[0];
        reflection.iter_mut().for_each(|x| *x = *x * factor);
        reflection[0] = reflection[0] + T::UNIT;
        before.fill(T::NOUGHT);
    }
}

/// Factors each matrix of `[..., m, n]`, with `m >= n`, as `q r`. The columns of `q` are orthonormal, and `r` is upper
/// triangular. Its diagonal is positive, or 0 where a column depends on those before it, to within rounding.
///
/// Each block of `out` is the `[n, m]` transpose of `q`, and then the `[n, n]` transpose of `r`.
pub fn qr<T: Float>(a: View<'_, T>, out: &mut [T]) -> Result {
    let [m, n] = tall(&a)?;
    factor_each(a, n, out, &mut |block| {
        let (q, r) = block.split_at_mut(n * m);
        r.fill(T::NOUGHT);
        for first in (0..n).step_by(PANEL) {
            for j in first..n {
                let (done, rest) = q.split_at_mut(j * m);
                let (column, r) = (&mut rest[..m], &mut r[j * n..][..n]);
                for k in first..j.min(first + PANEL) {
                    reflect(&done[k * m..][k..m], &mut column[k..]);
                    r[k] = column[k];
                }
                if j < first + PANEL {
                    let (noise, diagonal) = (
                        T::from_count(8) * T::epsilon() * peak(r),
                        make_reflection(&mut column[j..]),
                    );
                    r[j] = if diagonal.abs() <= noise { T::NOUGHT } else { diagonal };
                }
            }
        }
        multiply_reflections(q, m);
        for k in 0..n {
            if r[k * n + k] < T::NOUGHT {
                negate(&mut q[k * m..][..m]);
                (k..n).for_each(|j| r[j * n + k] = -r[j * n + k]);
            }
        }
        Ok(())
    })
}
