//! Linear algebra. The matrices are the last two axes, and the axes before them are a batch.
//!
//! A primitive has one result, so a factorisation packs its factors into one *block* for each matrix, as
//! [`kernels::linalg`] lays it out. The public factors are views of that.

mod factor;
mod solve;
mod spectrum;

use super::prelude::*;
use crate::backend::Source;
use core::ops::Range;
pub use solve::Triangle;

/// The scratch for the matrices that are the first of `inputs`.
fn scratch(inputs: &[Source<'_>], output: &Shape) -> usize {
    let columns = |shape: &Shape| shape.last().copied().unwrap_or(0);
    inputs.first().map_or(0, |a| kernels::linalg::scratch(columns(a.shape()), columns(output)))
}

impl Type {
    /// The rows and the columns, if this is a stack of matrices of floats.
    fn matrix_sizes(&self) -> Result<[usize; 2]> {
        Takes::Floats.check(self.dtype)?;
        self.shape.require_rank(Need::AtLeast(2))?;
        Ok([self.shape.size(-2)?, self.shape.size(-1)?])
    }

    fn square_size(&self) -> Result<usize> {
        let [_, size] = self.matrix_sizes()?;
        self.shape.require_size(-2, Need::Exactly(size))?;
        Ok(size)
    }

    /// The same batch, with these sizes in place of the matrices.
    fn with_matrices(&self, sizes: &[usize]) -> Result<Self> {
        let rank = self.shape.rank();
        Ok(self.with_shape(&self.shape.splice(rank.saturating_sub(2)..rank, sizes)?))
    }
}

/// Steps inside other operations.
impl<B: Backend> Array<B> {
    fn transposed(&self) -> Self {
        self.transpose(-1, -2)
    }

    /// The `rows` of each block, as an array of `sizes`.
    fn unpacked(&self, rows: Range<usize>, sizes: &[usize]) -> Self {
        match self.known().with_matrices(sizes) {
            Ok(ty) => self.slice(rows, -2).reshaped(&ty.shape),
            Err(error) => self.fail(error),
        }
    }

    /// The diagonal of each matrix from `on`, and the rest from `off`.
    fn with_diagonal(&self, on: impl Operand<B>, off: impl Operand<B>) -> Self {
        let shape = self.known().shape;
        let &[rows, columns] = shape.last_chunk().unwrap_or(&[0; 2]);
        self.device().from_fn([rows, columns], |k| k / columns == k % columns).select(on, off)
    }

    fn skew(&self) -> Self {
        self - self.transposed()
    }

    /// `self / divisor`, or 0 where the divisor is 0.
    fn over_nonzero(&self, divisor: &Self) -> Self {
        let is_zero = divisor.eq(0);
        is_zero.select(0, self / is_zero.select(1, divisor))
    }

    /// This array, whose error is blamed on the public operation `name` unless it comes from `input`.
    #[track_caller]
    fn part_of(self, name: &'static str, input: &Self) -> Self {
        input.op(name, |_| Ok(self))
    }
}
