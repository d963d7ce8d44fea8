//! The Cholesky and QR factorisations.

use super::{super::prelude::*, scratch};
use crate::backend::Source;
use crate::typed::floats;
use kernels::linalg;

impl Primitive for p::Cholesky {
    fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
        scratch(inputs, output)
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let a = call.view::<T>(0);
            let (out, scratch) = call.output_and_scratch();
            linalg::cholesky(a, out, scratch)
        }))
    }
}

impl Rule for p::Cholesky {
    fn saves(_: usize) -> Saves {
        Saves::OUTPUT
    }

    /// `u⁻¹ m u⁻ᵀ`, where `m` is half the lower triangle of `u gᵀ`, mirrored.
    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let u = at.output();
        let middle = u.product(&g, [false, true]);
        let middle = (middle.tril(0) + middle.tril(-1).transposed()) * 0.5;
        u.substituted(&u.substituted(&middle, false).transposed(), false)
    }
}

impl Primitive for p::Qr {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| linalg::qr(call.view::<T>(0), call.output())))
    }
}

impl Rule for p::Qr {
    fn saves(_: usize) -> Saves {
        Saves::OUTPUT
    }

    /// `q gr + (q m + (1 - q qᵀ) gq) r⁻ᵀ`, where `m` is what lies below the diagonal of `s - sᵀ`, and `s = r grᵀ + qᵀ gq`.
    /// The projection is 0 for a square `q`. Leaving it out avoids dividing rounding errors by the last pivot.
    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let ([q, r], [gq, gr]) = (at.output().qr_factors(), g.qr_factors());
        let (gr, along) = (gr.triu(0), q.product(&gq, [true, false]));
        let mut moved =
            q.product(&(r.product(&gr, [false, true]) + &along).skew().tril(-1), [false; 2]);
        if q.known().shape != r.known().shape {
            moved += gq - q.product(&along, [false; 2]);
        }
        q.product(&gr, [false; 2]) + r.substituted(&moved.transposed(), false).transposed()
    }
}

impl<B: Backend> Array<B> {
    /// The two factors in these blocks.
    fn qr_factors(&self) -> [Self; 2] {
        let [total, n] = self.known().matrix_sizes().unwrap_or_default();
        let m = total.saturating_sub(n);
        [self.unpacked(0..m, &[n, m]), self.unpacked(m..total, &[n, n])].map(|it| it.transposed())
    }

    /// The lower triangular `l` with `self = l @ lᵀ`, for each symmetric matrix.
    ///
    /// It reads only the lower triangle, and its gradient is symmetric. A matrix that is not positive definite is an
    /// error that names its place in the batch.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let lower = Tensor::new([[4.0, 2.0], [2.0, 10.0]]).cholesky();
    /// assert_eq!(lower.to_vec::<f64>()?, [2.0, 0.0, 1.0, 3.0]);
    /// assert_eq!(lower.cholesky_solve(&Tensor::new([8.0, 22.0])).to_vec::<f64>()?, [1.0, 2.0]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn cholesky(&self) -> Self {
        self.op("cholesky", |ty| {
            ty.square_size()?;
            Ok(Self::apply(p::Cholesky, &[self], ty).transposed())
        })
    }

    /// `(q, r)` with `self = q @ r`, for each matrix of `[..., m, n]`. With `k` the lesser of `m` and `n`, `q` has `k`
    /// orthonormal columns, and `r` is upper triangular, with no negative number on its diagonal.
    ///
    /// The gradient needs the first `k` columns to be independent.
    #[track_caller]
    pub fn qr(&self) -> (Self, Self) {
        let blocks = self.op("qr", |ty| {
            let [m, n] = ty.matrix_sizes()?;
            let k = m.min(n);
            Ok(Self::apply(p::Qr, &[&self.slice(..k, -1)], &ty.with_matrices(&[m + k, k])?))
        });
        let [q, r] = blocks.qr_factors();
        let r = blocks.op("qr", |_| match self.ty()?.matrix_sizes()? {
            [m, n] if m >= n => Ok(r),
            [m, _] => {
                Ok(self.device().concat(&[r, q.product(&self.slice(m.., -1), [true, false])], -1))
            }
        });
        (q.part_of("qr", &blocks), r)
    }
}
