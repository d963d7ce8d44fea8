//! What is done to sums while they are still in registers.

use super::spaced::{Spaced, add};
use crate::simd::FloatLanes;

/// `clamp(sum * scale + bias + residual)`.
#[derive(Clone, Copy)]
pub struct Epilogue<'a, T> {
    /// One for each column, and then a [`PANEL`](super::PANEL) of spare ones.
    pub scale: &'a [T],
    /// Likewise.
    pub bias: &'a [T],
    /// A matrix, and the distance between its rows.
    pub residual: Option<(&'a [T], usize)>,
    /// The bounds of the clamp, which lets a NaN through.
    pub range: [T; 2],
}

impl<'a, T: Copy> Epilogue<'a, T> {
    /// The same for the results from this row and column on.
    #[inline(always)]
    #[must_use]
    pub fn starting_at(&self, row: usize, column: usize) -> Self {
        Self {
            scale: &self.scale[column..],
            bias: &self.bias[column..],
            residual: self.residual.map(|(data, stride)| (&data[row * stride + column..], stride)),
            range: self.range,
        }
    }

    /// Made ready for tiles of the `len` columns from `column` on.
    #[inline(always)]
    pub(super) fn prepare<V: FloatLanes<Scalar = T>, const ROWS: usize, const VECTORS: usize>(
        &self,
        zero: V,
        column: usize,
        len: usize,
    ) -> Prepared<'a, V, ROWS, VECTORS> {
        let [scale] = Spaced::of(self.scale, 0, V::LEN).load(zero, column);
        let [bias] = Spaced::of(self.bias, 0, V::LEN).load(zero, column);
        let residual = self.residual.map(|(data, stride)| (Spaced::of(data, stride, len), stride));
        Prepared {
            scale,
            bias,
            residual,
            column,
            range: [zero.splat(self.range[0]), zero.splat(self.range[1])],
        }
    }
}

/// Rows of an array that is only read.
pub(super) type Source<'a, V, const ROWS: usize, const VECTORS: usize> =
    Spaced<&'a [<V as crate::simd::Lanes>::Scalar], V, ROWS, VECTORS>;

pub(super) struct Prepared<'a, V: FloatLanes, const ROWS: usize, const VECTORS: usize> {
    scale: [V; VECTORS],
    bias: [V; VECTORS],
    residual: Option<(Source<'a, V, ROWS, VECTORS>, usize)>,
    column: usize,
    range: [V; 2],
}

impl<V: FloatLanes, const ROWS: usize, const VECTORS: usize> Prepared<'_, V, ROWS, VECTORS> {
    /// Finishes the tile whose first row is `row`.
    #[inline(always)]
    pub fn apply(&self, sums: &mut [[V; VECTORS]; ROWS], row: usize) {
        for k in 0..VECTORS {
            for sums in &mut *sums {
                sums[k] = sums[k].mul_add(self.scale[k], self.bias[k]);
            }
        }
        if let Some((residual, stride)) = &self.residual {
            add(sums, residual.load(self.scale[0], row * stride + self.column));
        }
        for sums in sums {
            for sum in sums {
                *sum = sum.at_least(self.range[0]).at_most(self.range[1]);
            }
        }
    }
}
