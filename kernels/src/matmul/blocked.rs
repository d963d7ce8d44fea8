//! Cuts a product into register tiles.
//!
//! A block of `b` is packed into panels that stay in the L2 cache. A few rows of `a`, read where
//! they lie unless they are transposed, stay in L1 while they sweep over the panels.

use super::pack::pack;
use super::tile::Tile;
use super::{Matrix, Product};
use crate::number::Number;
use crate::simd::{Isa, Lanes};

/// The number of terms that are added in a row before their sum joins the result.
pub(super) const DEPTH: usize = 256;
/// The most columns of `b` in one block.
const BLOCK_COLUMNS: usize = 512;
/// The most rows in a tile.
const HEIGHT: usize = 6;
/// The most columns in a panel, at any level.
const WIDEST: usize = 64;
/// With less scratch than this, panels go on the stack.
const SMALL: usize = 64 * WIDEST;
/// The bytes in a cache line. Panels start on one.
const LINE: usize = 64;

pub(crate) fn scratch_for(depth: usize, columns: usize) -> usize {
    let block = depth.min(DEPTH) * columns.clamp(1, BLOCK_COLUMNS).next_multiple_of(WIDEST);
    if crate::ROOMY && block > SMALL { block + LINE } else { 0 }
}

#[repr(align(64))]
struct Aligned<T>([T; SMALL]);

#[inline(always)]
pub(super) fn multiply<T: Number, I: Isa>(isa: I, product: &mut Product<'_, T>, scratch: &mut [T]) {
    let Product { a, b, .. } = *product;
    let ([rows, depth], columns) = (a.sizes, b.sizes[1]);
    // Six rows of four vectors, or of two, leave just enough registers for the operands.
    let width = T::Vector::<I>::LEN * I::REGISTERS / 8;
    // Packing pays when `b` is read often, and its rows are far enough apart to crowd the cache.
    let row_bytes = b.strides[0].unsigned_abs().saturating_mul(size_of::<T>());
    let is_direct = b.strides[1] == 1 && (rows <= 12 || row_bytes <= 512);

    let (mut stack, mut gathered) = (None, None);
    let spare = scratch.len().saturating_sub(LINE);
    let scratch = if spare > SMALL {
        let skipped = scratch.as_ptr().align_offset(LINE).min(LINE);
        &mut scratch[skipped..][..spare]
    } else if is_direct && columns % T::Vector::<I>::LEN == 0 {
        &mut []
    } else {
        &mut stack.insert(Aligned([T::NOUGHT; SMALL])).0[..]
    };
    let room = spare.max(SMALL);
    let block_depth = depth.min(DEPTH).min(room / WIDEST);
    let block_columns = BLOCK_COLUMNS.min(room / block_depth / width * width);

    for column in (0..columns).step_by(block_columns) {
        for first in (0..depth).step_by(block_depth) {
            let block = b.part([first, column], [block_depth, block_columns]);
            let [terms, block_width] = block.sizes;
            let reads_directly = |panel: &Matrix<'_, T>| {
                is_direct && panel.sizes[1].is_multiple_of(T::Vector::<I>::LEN)
            };
            for start in (0..block_width).step_by(width) {
                let panel = block.part([0, start], [terms, width]);
                if !reads_directly(&panel) {
                    pack(panel, &mut scratch[start * terms..]);
                }
            }
            let mut row = 0;
            while row < rows {
                let height = [HEIGHT, 4, 2, 1].into_iter().find(|&n| n <= rows - row).unwrap_or(1);
                let mut a = a.part([row, first], [height, terms]);
                if height == HEIGHT && a.strides[0] == 1 && block_width > 2 * width {
                    a = gather(a, &mut gathered);
                }
                for start in (0..block_width).step_by(width) {
                    let mut b = block.part([0, start], [terms, width]);
                    let columns = b.sizes[1];
                    if !reads_directly(&b) {
                        let padded = columns.next_multiple_of(T::Vector::<I>::LEN);
                        b = Matrix::dense(&scratch[start * terms..], [terms, padded]);
                    }
                    let out = &mut product.out[row * product.out_stride + column + start..];
                    let accumulates = product.accumulates || first > 0;
                    let product =
                        Product { a, b, out, out_stride: product.out_stride, accumulates };
                    Tile { product, columns }.run(isa);
                }
                row += height;
            }
        }
    }
}

/// A copy of some transposed rows. In place they would take a cache line, and often a page, for each term.
#[inline(never)]
fn gather<'a, T: Number>(
    a: Matrix<'_, T>,
    room: &'a mut Option<[[T; HEIGHT]; DEPTH]>,
) -> Matrix<'a, T> {
    let room = match room {
        Some(room) => room,
        None => room.insert([[T::NOUGHT; HEIGHT]; DEPTH]),
    };
    for (term, out) in room.iter_mut().take(a.sizes[1]).enumerate() {
        out.copy_from_slice(&a.data[a.position(0, term)..][..HEIGHT]);
    }
    Matrix::dense(room.as_flattened(), [a.sizes[1], HEIGHT]).transposed()
}
