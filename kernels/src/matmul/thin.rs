//! A few rows times a transposed matrix, as a linear layer has for a small batch.
//!
//! Packing the matrix would take longer than the product. So the few rows are packed, with one in each lane,
//! and the matrix is read where it lies.

use super::{Matrix, Product};
use crate::Level;
use crate::number::{Arithmetic, Number};
use crate::simd::{Lanes, MAX_LANES, dispatch};

/// The most rows, and the columns that are computed together.
const SIDE: usize = 8;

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
    let mut packed = [V::Scalar::NOUGHT; DEPTH * SIDE];
    let ([rows, depth], columns) = (a.sizes, b.sizes[1]);
    for first in (0..depth).step_by(DEPTH) {
        let (len, adds) = (DEPTH.min(depth - first), product.accumulates || first > 0);
        pack(a.part([0, first], [rows, len]), &mut packed);
        for left in (0..columns).step_by(SIDE) {
            // Past the end, the last column is taken again.
            let mut lines = [&[][..]; SIDE];
            for (k, line) in lines.iter_mut().enumerate() {
                *line = &b.data[b.position(first, (left + k).min(columns - 1))..][..len];
            }
            for top in (0..rows).step_by(V::LEN) {
                let sums = columns_of(zero, &packed[top..], &lines);
                for (column, sums) in (left..columns).step_by(V::LEN).zip(sums.chunks_exact(V::LEN))
                {
                    let mut square = [zero; MAX_LANES];
                    square[..V::LEN].copy_from_slice(sums);
                    for (row, &sum) in (top..rows).zip(&V::transposed(square)[..V::LEN]) {
                        let out = &mut product.out[row * out_stride..][column..columns];
                        (if adds { sum + zero.load_some(out) } else { sum }).store_some(out);
                    }
                }
            }
        }
    }
    true
}

/// The products of each of `lines` with the packed rows that one vector holds.
#[inline(always)]
fn columns_of<V: Lanes>(zero: V, packed: &[V::Scalar], lines: &[&[V::Scalar]; SIDE]) -> [V; SIDE] {
    // Taking several terms of a line at a time spares the registers that hold addresses.
    const STEP: usize = 4;
    let (len, mut sums) = (lines[0].len(), [zero; SIDE]);
    let mut groups: [&[[V::Scalar; STEP]]; SIDE] = [&[]; SIDE];
    for column in 0..SIDE {
        groups[column] = &lines[column].as_chunks().0[..len / STEP];
    }
    for group in 0..len / STEP {
        let packed = &packed[group * STEP * SIDE..][..(STEP - 1) * SIDE + V::LEN];
        for k in 0..STEP {
            let x = zero.load(&packed[k * SIDE..]);
            for column in 0..SIDE {
                sums[column] = x.mul_add(zero.splat(groups[column][group][k]), sums[column]);
            }
        }
    }
    for k in len - len % STEP..len {
        for (sum, line) in sums.iter_mut().zip(lines) {
            *sum = zero.load(&packed[k * SIDE..]).mul_add(zero.splat(line[k]), *sum);
        }
    }
    sums
}

/// Writes the columns of `a`, each at the start of `SIDE` elements.
#[inline(never)]
fn pack<T: Number>(a: Matrix<'_, T>, out: &mut [T]) {
    for row in 0..a.sizes[0] {
        for (k, column) in out.as_chunks_mut::<SIDE>().0[..a.sizes[1]].iter_mut().enumerate() {
            column[row % SIDE] = a.data[a.position(row, k)];
        }
    }
}
