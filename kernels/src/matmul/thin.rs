//! A few rows times a transposed matrix, as a linear layer has for a small batch.
//!
//! Packing the matrix would take longer than the product. So the few rows are packed, and the matrix is read where it
//! lies. Each row has two lanes, for its even terms and its odd ones. One load of two weights then feeds two vectors.

use super::{Matrix, Product};
use crate::Level;
use crate::number::{Arithmetic, Number};
use crate::simd::{Lanes, MAX_LANES, Two, dispatch};

/// The most rows.
const SIDE: usize = 8;
/// The columns whose sums are in registers together, and those that are then transposed together.
const LINES: usize = 6;
const BLOCK: usize = 24;

/// The most terms that are summed before they join the result.
const DEPTH: usize = 256;

/// Does `product` in this way, if it gains by that, and says whether it did.
#[inline(never)]
pub(super) fn multiply<T: Number>(product: &mut Product<'_, T>) -> bool {
    let ([rows, depth], b) = (product.a.sizes, product.b);
    // Fewer rows are better as dot products. So are long ones, where those have wider vectors than this.
    (SIDE / 2 < rows && rows <= SIDE && b.strides[0] == 1 && b.sizes[1] >= 2 * SIDE)
        && (depth <= DEPTH || Level::current() != Level::Avx512)
        && dispatch!(narrow isa => run(T::NOUGHT.spread(isa), product))
}

#[inline(always)]
fn run<V: Lanes>(zero: V, product: &mut Product<'_, V::Scalar>) -> bool {
    if const { V::LEN == 1 || V::LEN > SIDE } {
        return false;
    }
    let Product { a, b, out_stride, .. } = *product;
    let (mut packed, mut sums) = ([[V::Scalar::NOUGHT; 2 * SIDE]; DEPTH / 2], [zero; BLOCK]);
    let ([rows, depth], columns) = (a.sizes, b.sizes[1]);
    for first in (0..depth).step_by(DEPTH) {
        let (len, adds) = (DEPTH.min(depth - first), product.accumulates || first > 0);
        pack(a.part([0, first], [rows, len]), &mut packed);
        for (left, top) in (0..columns)
            .step_by(BLOCK)
            .flat_map(|left| (0..rows).step_by(V::LEN).map(move |top| (left, top)))
        {
            for (column, sums) in (left..columns).step_by(LINES).zip(sums.as_chunks_mut().0) {
                // Past the end, the last column is taken again.
                let mut lines = [&[][..]; LINES];
                for (k, line) in lines.iter_mut().enumerate() {
                    *line = &b.data[b.position(first, (column + k).min(columns - 1))..][..len];
                }
                *sums = columns_of(zero, &packed, top, &lines);
            }
            for (column, sums) in (left..columns).step_by(V::LEN).zip(sums.chunks_exact(V::LEN)) {
                let mut square = [zero; MAX_LANES];
                square[..V::LEN].copy_from_slice(sums);
                for (row, &sum) in (top..rows).zip(&V::transposed(square)[..V::LEN]) {
                    let out = &mut product.out[row * out_stride..][column..columns];
                    (if adds { sum + zero.load_some(out) } else { sum }).store_some(out);
                }
            }
        }
    }
    true
}

/// The products of each of `lines` with a vector of the packed rows, from row `top` on.
#[inline(always)]
fn columns_of<V: Lanes>(
    zero: V,
    packed: &[[V::Scalar; 2 * SIDE]],
    top: usize,
    lines: &[&[V::Scalar]; LINES],
) -> [V; LINES] {
    let (count, top, mut sums) =
        (lines[0].len() / 2, top.min(SIDE - V::LEN), [Two::of(zero); LINES]);
    let (mut pairs, whole): ([&[[V::Scalar; 2]]; LINES], _) = ([&[]; LINES], &packed[..count]);
    for column in 0..LINES {
        pairs[column] = &lines[column].as_chunks().0[..count];
    }
    for k in 0..count {
        let x = Two::of(zero).load(&whole[k][2 * top..]);
        for column in 0..LINES {
            sums[column] = x.mul_add(Two::of(zero.splat_pair(&pairs[column][k])), sums[column]);
        }
    }
    let mut columns = [zero; LINES];
    for column in 0..LINES {
        if let Some(&last) = lines[column].get(2 * count) {
            let x = Two::of(zero).load(&packed[count][2 * top..]);
            sums[column] =
                x.mul_add(Two::of(zero.splat_pair(&[last, V::Scalar::NOUGHT])), sums[column]);
        }
        let [even, odd] = sums[column].0.deinterleave(sums[column].1);
        columns[column] = even + odd;
    }
    columns
}

/// Writes each pair of columns of `a` with the two elements of a row side by side. An odd last one is paired with zeros.
#[inline(never)]
fn pack<T: Number>(a: Matrix<'_, T>, out: &mut [[T; 2 * SIDE]]) {
    for row in 0..a.sizes[0] {
        let mut terms = (0..a.sizes[1]).map(|k| a.data[a.position(row, k)]);
        for pairs in &mut out[..a.sizes[1].div_ceil(2)] {
            pairs.as_chunks_mut().0[row % SIDE] =
                [(); 2].map(|()| terms.next().unwrap_or(T::NOUGHT));
        }
    }
}
