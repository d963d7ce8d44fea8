//! Eigenvalues of symmetric matrices, and singular values.
//!
//! Both rules divide by the gaps between values. Where two are equal, the vectors are not determined, and the term is
//! left out. That is exact for a first derivative of the values alone.

use super::super::prelude::*;
use crate::typed::floats;
use kernels::linalg;

impl Primitive for p::Eigh {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| linalg::eigh(call.view::<T>(0), self.has_vectors, call.output())))
    }
}

impl Rule for p::Eigh {
    fn saves(_: usize) -> Saves {
        Saves::OUTPUT
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let ([w, v], [gw, gv]) = (at.output().eigen_factors(), g.eigen_factors());
        let gaps = w.unsqueeze(-2) - w.unsqueeze(-1);
        let turns = v.product(&gv, [true, false]).skew().over_nonzero(&gaps) * 0.5;
        v.product(&turns.with_diagonal(gw.unsqueeze(-1), &turns), [false; 2])
            .product(&v, [false, true])
    }
}

impl Primitive for p::Svd {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| linalg::svd(call.view::<T>(0), self.has_vectors, call.output())))
    }
}

impl Rule for p::Svd {
    fn saves(_: usize) -> Saves {
        Saves::OUTPUT
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let ([u, s, v], [gu, gs, gv]) = (at.output().singular_factors(), g.singular_factors());
        let (along, across, down) =
            (u.product(&gu, [true, false]), s.unsqueeze(-2), s.unsqueeze(-1));
        let (left, right) = (along.skew(), v.product(&gv, [true, false]).skew());
        let turns = ((&left + &right).over_nonzero(&(&across - &down))
            + (left - right).over_nonzero(&(&across + down)))
            * 0.5;
        let mut gradient = u.product(&turns.with_diagonal(gs.unsqueeze(-1), &turns), [false; 2]);
        if u.known().shape != v.known().shape {
            // The columns of a tall `u` can also move out of their own span.
            gradient += (gu - u.product(&along, [false; 2])).over_nonzero(&across);
        }
        gradient.product(&v, [false, true])
    }
}

impl<B: Backend> Array<B> {
    /// The values in these blocks, and the vectors as columns.
    fn eigen_factors(&self) -> [Self; 2] {
        let [_, n] = self.known().matrix_sizes().unwrap_or_default();
        [self.unpacked(n..n + 1, &[n]), self.unpacked(0..n, &[n, n]).transposed()]
    }

    /// The `u`, `s` and `v` in these blocks.
    fn singular_factors(&self) -> [Self; 3] {
        let [total, n] = self.known().matrix_sizes().unwrap_or_default();
        let m = total.saturating_sub(n + 2);
        [
            self.unpacked(0..m, &[n, m]).transposed(),
            self.unpacked(m + n..m + n + 1, &[n]),
            self.unpacked(m..m + n, &[n, n]).transposed(),
        ]
    }

    #[track_caller]
    fn eigen(&self, name: &'static str, has_vectors: bool) -> [Self; 2] {
        let blocks = self.op(name, |ty| {
            let n = ty.square_size()?;
            Ok(Self::apply(p::Eigh { has_vectors }, &[self], &ty.with_matrices(&[n + 2, n])?))
        });
        let [values, vectors] = blocks.eigen_factors();
        [values.part_of(name, &blocks), vectors.part_of(name, &blocks)]
    }

    /// `u`, `s` and `v`. A wide matrix is decomposed by way of its transpose.
    #[track_caller]
    fn singular(&self, name: &'static str, has_vectors: bool) -> [Self; 3] {
        let is_wide = self.known().matrix_sizes().is_ok_and(|[m, n]| m < n);
        let blocks = self.op(name, |_| {
            let tall = if is_wide { self.transposed() } else { self.clone() };
            let ty = tall.ty()?;
            let [m, n] = ty.matrix_sizes()?;
            Ok(Self::apply(p::Svd { has_vectors }, &[&tall], &ty.with_matrices(&[m + n + 2, n])?))
        });
        let [u, s, v] = blocks.singular_factors();
        let [u, v] = if is_wide { [v, u] } else { [u, v] };
        [u.part_of(name, &blocks), s.part_of(name, &blocks), v.transposed().part_of(name, &blocks)]
    }

    /// The eigenvalues `[..., n]` of each symmetric matrix in ascending order, and its eigenvectors as the columns of
    /// `[..., n, n]`. The sign of a vector is arbitrary.
    ///
    /// It reads only the lower triangle, which must be finite, and its gradient is symmetric. Vectors whose values are
    /// equal have no derivative.
    #[track_caller]
    pub fn eigh(&self) -> (Self, Self) {
        self.eigen("eigh", true).into()
    }

    /// The eigenvalues of [`eigh`](Self::eigh) alone, which is several times faster unless a gradient is taken.
    #[track_caller]
    pub fn eigvalsh(&self) -> Self {
        let [values, _] = self.eigen("eigvalsh", self.is_tracked());
        values
    }

    /// `(u, s, vt)` with `self = u @ diag(s) @ vt`, for each finite matrix of `[..., m, n]`. With `k` the lesser of `m`
    /// and `n`, they are `[..., m, k]`, `[..., k]` in descending order, and `[..., k, n]`.
    ///
    /// The sign of a pair of vectors is arbitrary. Vectors whose values are equal have no derivative.
    #[track_caller]
    pub fn svd(&self) -> (Self, Self, Self) {
        self.singular("svd", true).into()
    }

    /// The singular values of [`svd`](Self::svd) alone, which is several times faster unless a gradient is taken.
    #[track_caller]
    pub fn svdvals(&self) -> Self {
        let [_, values, _] = self.singular("svdvals", self.is_tracked());
        values
    }
}
