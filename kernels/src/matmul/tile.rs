//! The innermost loop of a product, whose sums all stay in registers.

#![allow(unsafe_code)]

use super::Product;
use crate::number::Number;
use crate::simd::{Isa, Lanes};
use crate::view::step;
use core::array::from_fn;
use core::hint::black_box;

/// A product of 1, 2, 4 or 6 rows by 1 to 4 dense vectors, of which `columns` lanes are wanted.
pub(super) struct Tile<'a, T> {
    pub product: Product<'a, T>,
    pub columns: usize,
}

impl<T: Number> Tile<'_, T> {
    #[inline(always)]
    pub fn run<I: Isa>(self, isa: I) {
        match self.product.a.sizes[0] {
            6 => self.run_rows::<I, 6>(isa),
            4 => self.run_rows::<I, 4>(isa),
            2 => self.run_rows::<I, 2>(isa),
            _ => self.run_rows::<I, 1>(isa),
        }
    }

    #[inline(always)]
    fn run_rows<I: Isa, const ROWS: usize>(self, isa: I) {
        let zero = T::NOUGHT.spread(isa);
        match self.product.b.sizes[1] / T::Vector::<I>::LEN {
            4 if const { I::REGISTERS >= 32 } => self.multiply::<_, ROWS, 4>(zero),
            3 if const { I::REGISTERS >= 32 } => self.multiply::<_, ROWS, 3>(zero),
            2 => self.multiply::<_, ROWS, 2>(zero),
            _ => self.multiply::<_, ROWS, 1>(zero),
        }
    }

    #[inline(always)]
    fn multiply<V: Lanes<Scalar = T>, const ROWS: usize, const VECTORS: usize>(self, zero: V) {
        let Product { a, b, out, out_stride, accumulates } = self.product;
        let (depth, width) = (a.sizes[1], VECTORS * V::LEN);
        assert!(a.sizes[0] == ROWS && b.sizes == [depth, width] && b.strides[1] == 1);
        assert!(a.is_in_bounds() && b.is_in_bounds());

        let mut sums = [[zero; VECTORS]; ROWS];
        // If the compiler sees how these are related, it derives each from the last in every round.
        let starts: [_; ROWS] =
            black_box(from_fn(|row| a.data.as_ptr().wrapping_add(a.position(row, 0))));
        let (mut from_a, mut from_b) = (0, b.offset);
        for _ in 0..depth {
            // SAFETY: this is one whole row of `b`, whose elements are all in bounds.
            let row = unsafe { b.data.get_unchecked(from_b..from_b + width) };
            let mut vectors = [zero; VECTORS];
            for (k, vector) in vectors.iter_mut().enumerate() {
                *vector = zero.load(&row[k * V::LEN..]);
            }
            for (start, sums) in starts.iter().zip(&mut sums) {
                // SAFETY: this is an element of `a`, whose elements are all in bounds.
                let factor = zero.splat(unsafe { *start.wrapping_add(from_a) });
                for (sum, vector) in sums.iter_mut().zip(vectors) {
                    *sum = factor.mul_add(vector, *sum);
                }
            }
            (from_a, from_b) = (step(from_a, 1, a.strides[1]), step(from_b, 1, b.strides[0]));
        }

        // Only the last vector of a row can be cut short.
        let last = (VECTORS - 1) * V::LEN;
        for (row, sums) in sums.iter().enumerate() {
            let (whole, rest) = out[row * out_stride..][..self.columns].split_at_mut(last);
            for (k, &sum) in sums[..VECTORS - 1].iter().enumerate() {
                let out = &mut whole[k * V::LEN..];
                (if accumulates { zero.load(out) + sum } else { sum }).store(out);
            }
            let sum = sums[VECTORS - 1];
            if rest.len() == V::LEN {
                (if accumulates { zero.load(rest) + sum } else { sum }).store(rest);
            } else {
                (if accumulates { zero.load_part(rest) + sum } else { sum }).store_part(rest);
            }
        }
    }
}
