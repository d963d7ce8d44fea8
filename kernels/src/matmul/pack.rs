//! Copies a panel of the right operand into the order in which a tile reads it.

use super::Matrix;
use crate::number::{Arithmetic, Number};
use crate::simd::cache::{prefetch, prefetch_line};
use crate::simd::{Lanes, MAX_LANES, dispatch};
use crate::view::step;

/// Writes `panel` to `out` row by row, each padded with zeros to whole vectors. The rows are `pitch` apart,
/// or else follow each other.
#[inline(never)]
pub(crate) fn pack<T: Number>(panel: Matrix<'_, T>, out: &mut [T], pitch: Option<usize>) {
    dispatch!(isa => pack_lanes(T::NOUGHT.spread(isa), panel, out, pitch));
}

#[inline(always)]
fn pack_lanes<V: Lanes>(
    zero: V,
    panel: Matrix<'_, V::Scalar>,
    out: &mut [V::Scalar],
    pitch: Option<usize>,
) {
    let [rows, columns] = panel.sizes;
    let width = columns.next_multiple_of(V::LEN);
    let pitch = pitch.unwrap_or(width);
    // The rows and the columns that go a vector at a time. The rest go one by one.
    let mut done = [0, columns - columns % V::LEN];
    if panel.strides[1] == 1 {
        done[0] = rows;
        for (row, out) in out.chunks_exact_mut(pitch).take(rows).enumerate() {
            let source = &panel.data[panel.position(row, 0)..][..done[1]];
            prefetch(source, step(0, 8 * size_of::<V::Scalar>(), panel.strides[0]));
            for (source, out) in source.chunks_exact(V::LEN).zip(out.chunks_exact_mut(V::LEN)) {
                zero.load(source).store(out);
            }
        }
    } else if panel.strides[0] == 1 {
        done = [rows - rows % V::LEN, width];
        let next_square = step(0, size_of::<V>(), panel.strides[1]);
        for column in (0..width).step_by(V::LEN) {
            for row in (0..done[0]).step_by(V::LEN) {
                let mut square = [zero; MAX_LANES];
                for (k, vector) in square.iter_mut().enumerate().take(V::LEN) {
                    if column + k < columns {
                        let source = &panel.data[panel.position(row, column + k)..];
                        prefetch_line(source.as_ptr().addr().wrapping_add(next_square));
                        *vector = zero.load(source);
                    }
                }
                for (k, vector) in V::transposed(square).iter().enumerate().take(V::LEN) {
                    vector.store(&mut out[(row + k) * pitch + column..]);
                }
            }
        }
    }
    for row in if done[1] == width { done[0] } else { 0 }..rows {
        let first = if row < done[0] { done[1] } else { 0 };
        let out = &mut out[row * pitch..][..width];
        zero.splat(V::Scalar::NOUGHT).store(&mut out[width - V::LEN..]);
        for (column, out) in out.iter_mut().enumerate().take(columns).skip(first) {
            *out = panel.data[panel.position(row, column)];
        }
    }
}
