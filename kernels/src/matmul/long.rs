//! Products whose sums have so many terms that adding them block after block would lose accuracy.

use super::Product;
use crate::Number;
use crate::reduce::sums::{PLAIN_TERMS, Sums};

/// The most terms for the ordinary kernels, which add a block of them to the result at a time.
const MOST_TERMS: usize = PLAIN_TERMS * super::tile::DEPTH;

/// The rows and columns of the results that are summed together, on the stack.
const TILE: [usize; 2] = [48, 64];

impl<T: Number> Product<'_, T> {
    pub(super) fn is_long(&self) -> bool {
        self.a.sizes[1] > MOST_TERMS
    }

    /// Runs shorter products for one tile of the result at a time, and adds them with compensation.
    #[inline(never)]
    pub(super) fn run_long(self, scratch: &mut [T]) {
        let Self { a, b, out, out_stride, accumulates } = self;
        let (sums, terms) = (&mut Sums::<T, { TILE[0] * TILE[1] }>::new(), MOST_TERMS / 4);
        for (left, columns) in even_parts(b.sizes[1], TILE[1]) {
            for (top, rows) in even_parts(a.sizes[0], TILE[0]) {
                for first in (0..a.sizes[1]).step_by(terms) {
                    let (a, b) = (
                        a.part([top, first], [rows, terms]),
                        b.part([first, left], [terms, columns]),
                    );
                    Product { a, b, out: &mut sums.parts, out_stride: columns, accumulates: false }
                        .run(scratch);
                    sums.flush(rows * columns);
                }
                for k in 0..rows * columns {
                    let out = &mut out[(top + k / columns) * out_stride + left + k % columns];
                    *out = if accumulates { out.plus(sums.take(k)) } else { sums.take(k) };
                }
            }
        }
    }
}

/// The start and length of each part of `size`. None is a sliver, which another kernel would sum in
/// another order, so a result does not depend on how threads cut the rows.
fn even_parts(size: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    let parts = size.div_ceil(most);
    let start = move |part: usize| part * (size / parts) + part.min(size % parts);
    (0..parts).map(move |part| (start(part), start(part + 1) - start(part)))
}
