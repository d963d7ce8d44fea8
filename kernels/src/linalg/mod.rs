//! Factorisations of stacks of matrices, and solves with their factors.
//!
//! The matrices are the last two axes of a view. Each function writes one block of `out` for each matrix, and
//! works inside that block, so none needs more memory. Scratch only buys speed: see [`scratch`].
//! A factor is stored by columns, because its algorithm works along those.
//!
//! ```
//! use keepdim_kernels::{View, linalg};
//!
//! let (mut factors, mut x) = ([0.0_f32; 6], [0.0; 2]);
//! linalg::lu(View::new(&[0.0, 2.0, 4.0, 1.0], [2, 2])?, &mut factors, &mut [])?;
//! let b = View::new(&[6.0, 7.0], [2, 1])?;
//! linalg::solve_lu(View::new(&factors, [3, 2])?, b, false, &mut x, &mut [])?;
//! assert_eq!(x, [1.0, 3.0]);
//! # Ok::<(), keepdim_kernels::Error>(())
//! ```

mod cholesky;
mod eigen;
mod householder;
mod lu;
mod rotation;
mod svd;
mod tiny;
mod triangular;
mod vector;

pub use cholesky::cholesky;
pub use eigen::eigh;
pub use householder::qr;
pub use lu::{determinant, lu, solve_lu};
pub use svd::svd;
pub use triangular::solve_triangular;

use crate::matmul::{Matrix, scratch_for};
use crate::{Error, Float, ROOMY, Result, View, copy_into};
use keepdim_shape::{AxisSet, Layout, Need};

/// Whether so many rows are worked on one at a time. More are cut in two, with a matrix product between the halves.
#[inline(always)]
const fn are_few(rows: usize) -> bool {
    !ROOMY || rows <= 12
}

/// A large factorisation goes by strips of this many rows.
const STRIP: usize = 192;

/// The elements of scratch with which the functions here are fastest, for matrices of `size` rows and `columns`
/// right-hand sides.
pub fn scratch(size: usize, columns: usize) -> usize {
    if are_few(size) {
        return 0;
    }
    size.saturating_mul(STRIP.min(size)).saturating_add(scratch_for(size, size.max(columns)))
}

/// What is wrong with one matrix.
type Outcome = Result<(), &'static str>;

const SINGULAR: &str = "is singular";

/// The rows and the columns of each matrix.
fn sizes<T>(a: &View<'_, T>) -> Result<[usize; 2]> {
    a.shape().require_rank(Need::AtLeast(2))?;
    Ok([a.shape().size(-2)?, a.shape().size(-1)?])
}

fn square<T>(a: &View<'_, T>) -> Result<usize> {
    a.shape().require_size(-2, Need::Exactly(sizes(a)?[1]))?;
    Ok(sizes(a)?[1])
}

fn tall<T>(a: &View<'_, T>) -> Result<[usize; 2]> {
    a.shape().require_size(-2, Need::AtLeast(sizes(a)?[1]))?;
    sizes(a)
}

/// Puts the transpose of each matrix at the start of its block of `out`, and calls `factor` on the block.
/// That has `more_rows` than the matrix.
fn factor_each<T: Float>(
    a: View<'_, T>,
    more_rows: usize,
    out: &mut [T],
    factor: &mut dyn FnMut(&mut [T]) -> Outcome,
) -> Result {
    let [rows, columns] = sizes(&a)?;
    let blocks = Layout::contiguous(a.shape().with_size(-2, rows.saturating_add(more_rows))?);
    Error::check_length(blocks.shape().count(), out.len())?;
    if out.is_empty() {
        return Ok(());
    }
    let starts = blocks.slice(..rows, -2)?.reshape(&a.shape().transposed());
    let (Some(starts), Some(layout)) = (starts, a.layout.transposed()) else {
        return Err(Error::argument("a matrix needs two axes"));
    };
    copy_into(View { layout, ..a }, out, &starts)?;
    let mut blocks = out.chunks_exact_mut((rows + more_rows) * columns).enumerate();
    blocks.try_for_each(|(position, block)| {
        factor(block).map_err(|problem| Error::Matrix { position, problem })
    })
}

/// Calls `f` with each matrix of `a`, which has elements, and with its block of `len` elements of `out`.
fn for_each_matrix<T>(
    a: &View<'_, T>,
    len: usize,
    out: &mut [T],
    f: &mut dyn FnMut(Matrix<'_, T>, &mut [T]) -> Outcome,
) -> Result {
    let (sizes, rank) = (sizes(a)?, a.shape().rank());
    let (starts, strides) =
        (a.layout.select(AxisSet::all(rank - 2)).unwrap_or(Layout::EMPTY), a.layout.strides());
    let strides = [strides[rank - 2], strides[rank - 1]];
    for (position, (offset, block)) in starts.offsets().zip(out.chunks_exact_mut(len)).enumerate() {
        let outcome = f(Matrix { data: a.data, offset, sizes, strides }, block);
        outcome.map_err(|problem| Error::Matrix { position, problem })?;
    }
    Ok(())
}
