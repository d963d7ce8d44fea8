//! Products of two arrays that are read where they lie.

use super::filters::Clamp;
#[cfg(helium_float)]
use super::helium::Strided;
use super::product::{Columns, Product, Row, Rows};
use crate::odometer::{Odometer, stride_from_end};
use crate::view::step;
use crate::{Error, Result, View};
use core::ops::Range;

/// `[..., rows, depth]` times `[..., depth, columns]`, which have the same leading axes.
///
/// It is fastest when the rows or the columns of `b` are dense.
pub fn matmul(a: View<'_, f32>, b: View<'_, f32>, out: &mut [f32]) -> Result {
    let mismatch = Error::argument("the matrices do not fit each other");
    let ([batch @ .., rows, depth], [others @ .., other, columns]) =
        (a.shape().sizes(), b.shape().sizes())
    else {
        return Err(mismatch);
    };
    if depth != other || batch != others {
        return Err(mismatch);
    }
    let (&rows, &depth, &columns) = (rows, depth, columns);
    let len = [rows, columns].iter().chain(batch).fold(1_usize, |len, &it| len.saturating_mul(it));
    Error::check_length(len, out.len())?;
    if depth == 0 || len == 0 {
        out.fill(0.0);
        return Ok(());
    }
    let product = Product { depth, columns, bias: None, clamp: Clamp::NONE };
    let leading = (0..batch.len()).collect();
    let mut walk = Odometer::new(a.shape(), leading, &[&a.layout, &b.layout, &b.layout]);
    let room = &mut [0.0; _];
    for out in out.chunks_exact_mut(rows * columns) {
        let (left, right, mut done) = (Matrix::of(&a, walk.at[0]), Matrix::of(&b, walk.at[1]), 0);
        let next = || {
            done += 1;
            Row { from: left.position(done - 1, 0), to: (done - 1) * columns }
        };
        if right.down == 1 {
            product.run((rows, next), &left, &DenseColumns(right), room, out);
        } else {
            product.run((rows, next), &left, &right, room, out);
        }
        walk.next_element();
    }
    Ok(())
}

struct Matrix<'a> {
    data: &'a [f32],
    start: usize,
    down: isize,
    across: isize,
}

impl<'a> Matrix<'a> {
    fn of(view: &View<'a, f32>, start: usize) -> Self {
        let [down, across] = [1, 0].map(|back| stride_from_end(&view.layout, back));
        Self { data: view.data, start, down, across }
    }

    #[inline(always)]
    fn position(&self, row: usize, column: usize) -> usize {
        step(step(self.start, row, self.down), column, self.across)
    }
}

impl Rows for Matrix<'_> {
    #[inline(never)]
    fn read<const R: usize>(&self, rows: &[Row; R], start: usize, panel: &mut [[f32; R]]) {
        for (column, terms) in (start..).zip(panel) {
            *terms = core::array::from_fn(|k| self.data[step(rows[k].from, column, self.across)]);
        }
    }
}

impl Columns for Matrix<'_> {
    #[inline(always)]
    fn block<const C: usize>(
        &self,
        first: usize,
        depths: Range<usize>,
    ) -> impl Iterator<Item = [f32; C]> {
        depths.map(move |row| match self.data[self.position(row, first)..].first_chunk() {
            Some(&adjacent) if self.across == 1 => adjacent,
            _ => core::array::from_fn(|column| self.data[self.position(row, first + column)]),
        })
    }

    #[cfg(helium_float)]
    #[inline(always)]
    fn strided(&self, start: usize) -> Strided<'_> {
        let Self { data, down, across, .. } = *self;
        let block_step = across.wrapping_mul(super::product::SIDE as isize);
        Strided { data, start: self.position(start, 0), down, across, block_step }
    }
}

/// A matrix that is stored transposed, as the weights of a linear layer are.
struct DenseColumns<'a>(Matrix<'a>);

impl Columns for DenseColumns<'_> {
    #[inline(always)]
    fn block<const C: usize>(
        &self,
        first: usize,
        depths: Range<usize>,
    ) -> impl Iterator<Item = [f32; C]> {
        let (matrix, len) = (&self.0, depths.len());
        let columns: [&[f32]; C] = core::array::from_fn(|column| {
            &matrix.data[matrix.position(depths.start, first + column)..][..len]
        });
        (0..len).map(move |k| core::array::from_fn(|column| columns[column][k]))
    }

    #[cfg(helium_float)]
    #[inline(always)]
    fn strided(&self, start: usize) -> Strided<'_> {
        self.0.strided(start)
    }
}
