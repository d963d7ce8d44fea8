//! Loads and stores a tile's evenly spaced rows, with one bounds check for them all.
//!
//! A check for each vector would take as long as the arithmetic of a short sum.

#![allow(unsafe_code)]

use crate::simd::Lanes;
use core::marker::PhantomData;
use core::slice::{from_raw_parts, from_raw_parts_mut};

/// The places in the slice `D` for `ROWS` rows of `VECTORS` vectors. A row of one vector may be cut short.
pub(super) struct Spaced<D, V, const ROWS: usize, const VECTORS: usize> {
    data: D,
    stride: usize,
    len: usize,
    /// A tile that starts below this ends inside `data`.
    starts: usize,
    vectors: PhantomData<V>,
}

impl<D, V: Lanes, const ROWS: usize, const VECTORS: usize> Spaced<D, V, ROWS, VECTORS> {
    #[inline(always)]
    fn within(count: usize, data: D, stride: usize, len: usize) -> Self {
        let len = if VECTORS == 1 { len.min(V::LEN) } else { VECTORS * V::LEN };
        let span = (ROWS - 1).saturating_mul(stride).saturating_add(len);
        Self { data, stride, len, starts: (count + 1).saturating_sub(span), vectors: PhantomData }
    }

    #[inline(always)]
    fn is_short(&self) -> bool {
        VECTORS == 1 && self.len < V::LEN
    }

    /// The tile at `start` of `data`, which is this one's.
    #[inline(always)]
    fn read(&self, zero: V, data: &[V::Scalar], start: usize) -> [[V; VECTORS]; ROWS] {
        assert!(start < self.starts);
        let mut tile = [[zero; VECTORS]; ROWS];
        for (row, vectors) in tile.iter_mut().enumerate() {
            // SAFETY: the last row ends inside `data`, and so every row does.
            let first = unsafe { data.as_ptr().add(start + row * self.stride) };
            for (k, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: these are elements of that row.
                *vector = unsafe {
                    match self.is_short() {
                        true => zero.load_part(from_raw_parts(first, self.len)),
                        false => zero.load(from_raw_parts(first.add(k * V::LEN), V::LEN)),
                    }
                };
            }
        }
        tile
    }
}

impl<'a, V: Lanes, const ROWS: usize, const VECTORS: usize>
    Spaced<&'a [V::Scalar], V, ROWS, VECTORS>
{
    /// Rows of `len` elements, which are `stride` apart.
    #[inline(always)]
    pub fn of(data: &'a [V::Scalar], stride: usize, len: usize) -> Self {
        Self::within(data.len(), data, stride, len)
    }

    /// The lanes past the end of a short row are those of `zero`.
    #[inline(always)]
    pub fn load(&self, zero: V, start: usize) -> [[V; VECTORS]; ROWS] {
        self.read(zero, self.data, start)
    }
}

impl<'a, V: Lanes, const ROWS: usize, const VECTORS: usize>
    Spaced<&'a mut [V::Scalar], V, ROWS, VECTORS>
{
    #[inline(always)]
    pub fn of_mut(data: &'a mut [V::Scalar], stride: usize, len: usize) -> Self {
        Self::within(data.len(), data, stride, len)
    }

    #[inline(always)]
    pub fn load_back(&self, zero: V, start: usize) -> [[V; VECTORS]; ROWS] {
        self.read(zero, self.data, start)
    }

    #[inline(always)]
    pub fn store(&mut self, start: usize, tile: &[[V; VECTORS]; ROWS]) {
        assert!(start < self.starts);
        for (row, vectors) in tile.iter().enumerate() {
            // SAFETY: the last row ends inside `data`, and so every row does.
            let first = unsafe { self.data.as_mut_ptr().add(start + row * self.stride) };
            for (k, vector) in vectors.iter().enumerate() {
                // SAFETY: these are elements of that row, and nothing else borrows them.
                unsafe {
                    match self.is_short() {
                        true => vector.store_part(from_raw_parts_mut(first, self.len)),
                        false => vector.store(from_raw_parts_mut(first.add(k * V::LEN), V::LEN)),
                    }
                }
            }
        }
    }
}

/// Adds `terms` to `sums`, vector by vector.
#[inline(always)]
pub(super) fn add<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    terms: [[V; VECTORS]; ROWS],
) {
    for row in 0..ROWS {
        for k in 0..VECTORS {
            sums[row][k] = sums[row][k] + terms[row][k];
        }
    }
}
