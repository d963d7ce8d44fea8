//! The innermost loop of a product, whose sums all stay in registers.

#![allow(unsafe_code)]

use super::Matrix;
use crate::lookahead::Lookahead;
use crate::number::Number;
use crate::simd::{Isa, Lanes};
use crate::view::step;
use core::array::from_fn;
use core::hint::black_box;
use core::ptr::slice_from_raw_parts;

/// The number of terms that are added in a row before their sum joins the result.
pub(super) const DEPTH: usize = 256;
/// The fewest terms between two requests for memory.
const STRETCH: usize = 32;

/// A matrix whose elements are all inside its slice. Its parts then need no check of their own.
#[derive(Clone, Copy)]
pub(super) struct Bounded<'a, T>(Matrix<'a, T>);

impl<'a, T> Bounded<'a, T> {
    #[inline(always)]
    pub fn new(matrix: Matrix<'a, T>) -> Self {
        assert!(matrix.is_in_bounds());
        Self(matrix)
    }

    #[inline(always)]
    pub fn dense(data: &'a [T], sizes: [usize; 2]) -> Self {
        assert!(sizes[0].checked_mul(sizes[1]).is_some_and(|count| count <= data.len()));
        Self(Matrix::dense(data, sizes))
    }

    #[inline(always)]
    pub fn part(&self, start: [usize; 2], sizes: [usize; 2]) -> Self {
        assert!(start[0] < self.0.sizes[0] && start[1] < self.0.sizes[1]);
        Self(self.0.part(start, sizes))
    }
}

/// `out = a b` or `out += a b`, for 1, 2, 4 or 6 rows by 1 to 4 dense vectors, of which `columns` lanes
/// are wanted.
pub(super) struct Tile<'a, T> {
    pub a: Bounded<'a, T>,
    pub b: Bounded<'a, T>,
    pub out: &'a mut [T],
    pub out_stride: usize,
    pub accumulates: bool,
    pub columns: usize,
    /// What to ask for meanwhile, spread over terms times vectors.
    pub ahead: Option<&'a mut Lookahead>,
}

impl<T: Number> Tile<'_, T> {
    pub fn run<I: Isa>(&mut self, isa: I) {
        match self.a.0.sizes[0] {
            6 => self.run_rows::<I, 6>(isa),
            4 => self.run_rows::<I, 4>(isa),
            2 => self.run_rows::<I, 2>(isa),
            _ => self.run_rows::<I, 1>(isa),
        }
    }

    /// Each size is a function of its own, or the addresses of them all would be computed for any one.
    #[inline(always)]
    fn run_rows<I: Isa, const ROWS: usize>(&mut self, isa: I) {
        macro_rules! with {
            ($vectors:literal) => {
                isa.vectorize(
                    #[inline(always)]
                    || self.multiply::<I, _, ROWS, $vectors>(T::NOUGHT.spread(isa)),
                )
            };
        }
        match self.b.0.sizes[1] / T::Vector::<I>::LEN {
            4 if const { I::REGISTERS >= 32 } => with!(4),
            3 if const { I::REGISTERS >= 32 } => with!(3),
            2 => with!(2),
            _ => with!(1),
        }
    }

    #[inline(always)]
    fn multiply<I: Isa, V: Lanes<Scalar = T>, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        zero: V,
    ) {
        let Self { a: Bounded(a), b: Bounded(b), .. } = *self;
        let (depth, width) = (a.sizes[1], VECTORS * V::LEN);
        assert!(a.sizes[0] == ROWS && b.sizes == [depth, width] && b.strides[1] == 1);

        // If the compiler sees how these are related, it derives each from the last in every round.
        let starts: [_; ROWS] =
            black_box(from_fn(|row| a.data.as_ptr().wrapping_add(a.position(row, 0))));
        let (mut from_a, mut from_b, mut first) = (0, b.offset, 0);
        while first < depth {
            let mut sums = [[zero; VECTORS]; ROWS];
            macro_rules! add_term {
                ($from_a:expr, $from_b:expr) => {
                    // SAFETY: this is one whole row of `b`, whose elements are all in bounds.
                    let row = unsafe { &*slice_from_raw_parts(b.data.as_ptr().add($from_b), width) };
                    let mut vectors = [zero; VECTORS];
                    unrolled!(for k in VECTORS => {
                        vectors[k] = zero.load(&row[k * V::LEN..]);
                    });
                    unrolled!(for row in ROWS => {
                        // SAFETY: this is an element of `a`, whose elements are all in bounds.
                        let factor = zero.splat(unsafe { *starts[row].wrapping_add($from_a) });
                        unrolled!(for k in VECTORS => {
                            sums[row][k] = factor.mul_add(vectors[k], sums[row][k]);
                        });
                    });
                };
            }
            let mut left = DEPTH.min(depth - first);
            while left > 0 {
                let mut terms = left;
                if const { ROWS == 6 && V::LEN > 1 }
                    && let Some(ahead) = &mut self.ahead
                {
                    terms = left.min(STRETCH << ahead.leisure(STRETCH * VECTORS));
                    ahead.advance(terms * VECTORS);
                }
                left -= terms;
                // Most of the time goes to the largest tile. Counting would take ports from its arithmetic.
                if const { ROWS == 6 && VECTORS == I::REGISTERS / 8 && V::LEN > 1 }
                    && (a.strides[1], b.strides[0]) == (1, width as isize)
                {
                    while terms >= 4 {
                        add_term!(from_a, from_b);
                        add_term!(from_a + 1, from_b + width);
                        add_term!(from_a + 2, from_b + 2 * width);
                        add_term!(from_a + 3, from_b + 3 * width);
                        (from_a, from_b, terms) =
                            (opaque(from_a + 4), from_b + 4 * width, terms - 4);
                    }
                }
                for _ in 0..terms {
                    add_term!(from_a, from_b);
                    (from_a, from_b) =
                        (step(from_a, 1, a.strides[1]), step(from_b, 1, b.strides[0]));
                }
            }

            // Hidden, or the addresses of the rows would be computed before the loop, and spilled.
            black_box(&mut *self).store(zero, sums);
            (first, self.accumulates) = (first + DEPTH, true);
        }
    }

    #[inline(always)]
    fn store<V: Lanes<Scalar = T>, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        zero: V,
        sums: [[V; VECTORS]; ROWS],
    ) {
        let Self { out_stride, accumulates, columns, .. } = *self;
        // Only the last vector of a row can be cut short.
        let last = (VECTORS - 1) * V::LEN;
        for (row, sums) in sums.iter().enumerate() {
            let (whole, rest) = self.out[row * out_stride..][..columns].split_at_mut(last);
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

/// `index`, hidden from the compiler, which would step a pointer for each row in its place.
#[inline(always)]
pub(crate) fn opaque(#[allow(unused_mut)] mut index: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("/* {} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags));
    }
    index
}
