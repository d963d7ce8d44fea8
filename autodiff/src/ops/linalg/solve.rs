//! Solves, inverses and determinants.
//!
//! The LU factors are a constant. A solve or a determinant reads only those, and has the matrix itself as one more
//! input on the tape. So its derivatives, of every order, reuse the same factors.

use super::{super::prelude::*, scratch};
use crate::backend::Source;
use crate::typed::floats;
use kernels::linalg;

/// One half of a square matrix, with its diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// What is on and below the diagonal.
    Lower,
    /// What is on and above it.
    Upper,
}

impl Primitive for p::TriangularSolve {
    fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
        scratch(inputs, output)
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let (a, b) = (call.view::<T>(0), call.view(1));
            let (out, scratch) = call.output_and_scratch();
            linalg::solve_triangular(a, b, self.is_lower, out, scratch)
        }))
    }
}

impl Rule for p::TriangularSolve {
    fn saves(wrt: usize) -> Saves {
        Saves::input(0).and(if wrt == 0 { Saves::OUTPUT } else { Saves::NOTHING })
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let gb = at.input(0).transposed().substituted(&g, !self.is_lower);
        if at.wrt() == 1 {
            return gb;
        }
        let ga = (-gb).product(&at.output(), [false, true]);
        if self.is_lower { ga.tril(0) } else { ga.triu(0) }
    }
}

impl Primitive for p::Lu {
    fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
        scratch(inputs, output)
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let a = call.view::<T>(0);
            let (out, scratch) = call.output_and_scratch();
            linalg::lu(a, out, scratch)
        }))
    }
}

impl Primitive for p::LuSolve {
    fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
        scratch(inputs, output)
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let (factors, b) = (call.view::<T>(0), call.view(1));
            let (out, scratch) = call.output_and_scratch();
            linalg::solve_lu(factors, b, self.is_transposed, out, scratch)
        }))
    }
}

/// On the tape its inputs are the factors, the matrix, and the right-hand sides.
impl Rule for p::LuSolve {
    fn saves(wrt: usize) -> Saves {
        let output = if wrt == 1 { Saves::OUTPUT } else { Saves::NOTHING };
        Saves::input(0).and(Saves::input(1)).and(output)
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let gb = Factored::saved(at).solve(&g, !self.is_transposed);
        match (at.wrt(), self.is_transposed) {
            (1, false) => (-gb).product(&at.output(), [false, true]),
            (1, true) => at.output().product(&-gb, [false, true]),
            _ => gb,
        }
    }
}

impl Primitive for p::Determinant {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            linalg::determinant(call.view::<T>(0), self.is_logarithm, call.output())
        }))
    }
}

/// On the tape its inputs are the factors and the matrix.
impl Rule for p::Determinant {
    fn saves(_: usize) -> Saves {
        Saves::INPUTS
    }

    fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        let a = Factored::saved(at);
        if self.is_logarithm {
            return g * a.inverse().transposed();
        }
        // The product is the matrix of cofactors, which a singular matrix has too.
        let a = a.made_regular();
        g * a.determinant(false) * a.inverse().transposed()
    }
}

/// Square matrices, and their LU factors.
struct Factored<B: Backend> {
    matrix: Array<B>,
    factors: Array<B>,
}

impl<B: Backend> Factored<B> {
    fn new(matrix: &Array<B>) -> Result<Self> {
        let ty = matrix.ty()?;
        let size = ty.square_size()?;
        let factors =
            Array::apply_constant(p::Lu, &[matrix], &ty.with_matrices(&[size + 1, size])?);
        Ok(Self { matrix: matrix.clone(), factors })
    }

    fn saved(at: &Saved<B>) -> Self {
        Self { matrix: at.input(1), factors: at.input(0) }
    }

    /// `b` has the same batch axes.
    fn solve(&self, b: &Array<B>, is_transposed: bool) -> Array<B> {
        let solve = p::LuSolve { is_transposed };
        Array::apply_constant(solve, &[&self.factors, b], &b.known())
            .recorded(&solve, &[&self.factors, &self.matrix, b])
    }

    fn inverse(&self) -> Array<B> {
        let Type { dtype, shape } = self.matrix.known();
        let identity = self.matrix.device().eye(shape.last().copied().unwrap_or(0), dtype);
        self.solve(&identity.stretch(&shape), false)
    }

    /// It has size 1 on the last two axes.
    fn determinant(&self, is_logarithm: bool) -> Array<B> {
        let determinant = p::Determinant { is_logarithm };
        match self.matrix.known().with_matrices(&[1, 1]) {
            Ok(ty) => Array::apply_constant(determinant, &[&self.factors], &ty)
                .recorded(&determinant, &[&self.factors, &self.matrix]),
            Err(error) => self.matrix.fail(error),
        }
    }

    /// The factors of the same matrices to within rounding, with no pivot of 0.
    fn made_regular(self) -> Self {
        let Type { dtype, shape } = self.matrix.known();
        let epsilon = if dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let tiny = self.matrix.unit((shape.rank().saturating_sub(2)..shape.rank()).collect());
        let pivots = self.factors.eq(0).select(tiny * epsilon, &self.factors);
        Self { factors: self.factors.with_diagonal(pivots, &self.factors), ..self }
    }
}

impl<B: Backend> Array<B> {
    /// Solves with these triangular matrices. `b` has the same batch axes.
    pub(super) fn substituted(&self, b: &Self, is_lower: bool) -> Self {
        Self::apply(p::TriangularSolve { is_lower }, &[self, b], &b.known())
    }

    /// This stack of matrices, stretched to the batch axes of `other`.
    fn batched_like(&self, other: &Self) -> Result<Self> {
        Ok(self.stretch(&other.ty()?.with_matrices(&self.ty()?.matrix_sizes()?)?.shape))
    }

    /// Runs a public solve. `body` gets the right-hand sides as matrices, with the batch axes of the result.
    #[track_caller]
    fn solving(
        &self,
        name: &'static str,
        b: &Self,
        body: impl FnOnce(&Self) -> Result<Self>,
    ) -> Self {
        self.operation(Caller::of(name), &[b], |ty| {
            let given = b.ty()?;
            ty.matrix_sizes().and(Ok(ty.require_dtype(given.dtype)?))?;
            let is_vector = given.shape.rank() == 1;
            ty.shape.require_match(-2, &given.shape, if is_vector { -1 } else { -2 })?;
            let b = if is_vector { b.unsqueeze(-1) } else { b.clone() };
            let shape = ty.with_matrices(&[1, 1])?.shape.broadcast(&b.shape()?)?;
            let x = body(&b.stretch(&shape))?;
            Ok(if is_vector { x.squeeze(-1) } else { x })
        })
    }

    /// The `x` with `self @ x = b`, by Gaussian elimination with partial pivoting.
    ///
    /// `self` is `[..., n, n]`, and `b` is `[..., n, k]` or one vector `[n]`. The batch axes broadcast. A singular
    /// matrix is an error that names its place in the batch.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let a = Tensor::new([[0.0, 2.0], [4.0, 1.0]]);
    /// assert_eq!(a.solve(&Tensor::new([6.0, 7.0])).to_vec::<f64>()?, [1.0, 3.0]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn solve(&self, b: &Self) -> Self {
        self.solving("solve", b, |b| {
            let factors = Factored::new(self)?.factors.batched_like(b)?;
            Ok(Factored { matrix: self.batched_like(b)?, factors }.solve(b, false))
        })
    }

    /// As [`solve`](Self::solve), for triangular matrices. It reads only that `triangle`.
    #[track_caller]
    pub fn solve_triangular(&self, b: &Self, triangle: Triangle) -> Self {
        self.solving("solve_triangular", b, |b| {
            self.ty()?.square_size()?;
            Ok(self.batched_like(b)?.substituted(b, triangle == Triangle::Lower))
        })
    }

    /// As [`solve`](Self::solve), for the matrices whose [`cholesky`](Self::cholesky) factors these are.
    #[track_caller]
    pub fn cholesky_solve(&self, b: &Self) -> Self {
        self.solving("cholesky_solve", b, |b| {
            self.ty()?.square_size()?;
            let lower = self.batched_like(b)?;
            Ok(lower.transposed().substituted(&lower.substituted(b, true), false))
        })
    }

    /// The `x` for which `self @ x` is nearest to `b`, by a QR factorisation. With more columns than rows, it is the
    /// shortest exact solution. The shapes are as for [`solve`](Self::solve), and a matrix must have full rank.
    #[track_caller]
    pub fn lstsq(&self, b: &Self) -> Self {
        self.solving("lstsq", b, |b| {
            let [rows, columns] = self.ty()?.matrix_sizes()?;
            Ok(if rows >= columns {
                let (q, r) = self.qr();
                r.batched_like(b)?.substituted(&q.transposed().matmul(b), false)
            } else {
                let (q, r) = self.transposed().qr();
                q.matmul(&r.transposed().batched_like(b)?.substituted(b, true))
            })
        })
    }

    /// The inverse of each matrix. [`solve`](Self::solve) is faster and more accurate than a product with this.
    #[track_caller]
    pub fn inv(&self) -> Self {
        self.op("inv", |_| Ok(Factored::new(self)?.inverse()))
    }

    /// The determinant of each matrix. Its gradient is right at a singular matrix too.
    #[track_caller]
    pub fn det(&self) -> Self {
        self.op("det", |_| Ok(Factored::new(self)?.determinant(false).unpacked(0..1, &[])))
    }

    /// `log(|det|)`, which does not overflow. For a singular matrix it is −∞, and its gradient is an error.
    #[track_caller]
    pub fn logabsdet(&self) -> Self {
        self.op("logabsdet", |_| Ok(Factored::new(self)?.determinant(true).unpacked(0..1, &[])))
    }

    /// The sign of each determinant, and [`logabsdet`](Self::logabsdet).
    #[track_caller]
    pub fn slogdet(&self) -> (Self, Self) {
        let mut sign = None;
        let logarithm = self.op("slogdet", |_| {
            let a = Factored::new(self)?;
            let factors = a.factors.with_diagonal(a.factors.sign(), &a.factors);
            sign = Some(Factored { matrix: self.detach(), factors }.determinant(false));
            Ok(a.determinant(true).unpacked(0..1, &[]))
        });
        let sign = sign.map_or_else(|| logarithm.clone(), |sign| sign.unpacked(0..1, &[]));
        (sign.part_of("slogdet", &logarithm), logarithm)
    }
}
