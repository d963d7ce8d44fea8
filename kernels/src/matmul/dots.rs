//! Products with a side too narrow to fill a vector. The summed axis fills it in its place.

use super::{Matrix, Product};
use crate::number::{Arithmetic, Number};
use crate::simd::{Lanes, MAX_LANES, dispatch};

/// The most terms of a dot product that are summed before they join the result.
const DEPTH: usize = 512;

/// Does `product` in this way, if it gains by that, and says whether it did.
#[inline(never)]
pub(super) fn multiply<T: Number>(product: &mut Product<'_, T>) -> bool {
    dispatch!(isa => run(T::NOUGHT.spread(isa), product))
}

#[inline(always)]
fn run<V: Lanes>(zero: V, product: &mut Product<'_, V::Scalar>) -> bool {
    if const { V::LEN > 1 }
        && let Some(dots) = Dots::of(product, V::LEN)
    {
        let mut stack = None;
        let scratch = if dots.packs() {
            &mut stack.insert([V::Scalar::NOUGHT; DEPTH * MAX_LANES / 2])[..]
        } else {
            &mut []
        };
        dots.run(zero, product.out, product.accumulates, scratch);
        return true;
    }
    false
}

/// The rows of `many` times the rows of `few`.
struct Dots<'a, T> {
    /// Its rows are dense.
    many: Matrix<'a, T>,
    few: Matrix<'a, T>,
    /// In the result, from one row of each to the next.
    strides: [usize; 2],
}

impl<'a, T: Arithmetic> Dots<'a, T> {
    /// `product` in this form, if it gains by that with vectors of `lanes`.
    fn of(product: &Product<'a, T>, lanes: usize) -> Option<Self> {
        let (a, b, pitch) = (product.a, product.b.transposed(), product.out_stride);
        let sides = [(a, b, [pitch, 1]), (b, a, [1, pitch])];
        let gains = |Self { many, few, .. }: &Self| {
            many.strides[1] == 1 && few.sizes[0] <= lanes / 2 && few.sizes[1] >= 2 * lanes
        };
        sides.into_iter().map(|(many, few, strides)| Self { many, few, strides }).find(gains)
    }

    /// Whether it needs scratch for a dense copy.
    fn packs(&self) -> bool {
        self.few.strides[1] != 1
    }

    #[inline(always)]
    fn run<V: Lanes<Scalar = T>>(
        &self,
        zero: V,
        out: &mut [T],
        accumulates: bool,
        scratch: &mut [T],
    ) {
        let ([rows, depth], count, height) = (self.many.sizes, self.few.sizes[0], V::LEN / 2);
        let step = if self.packs() { DEPTH } else { 8 * DEPTH };
        for first in (0..depth).step_by(step) {
            let (mut few, len) =
                (self.few.part([0, first], [count, step]), step.min(depth - first));
            if self.packs() {
                for (row, packed) in scratch.chunks_mut(len).take(count).enumerate() {
                    packed
                        .iter_mut()
                        .enumerate()
                        .for_each(|(k, x)| *x = few.data[few.position(row, k)]);
                }
                few = Matrix::dense(scratch, [count, len]);
            }
            for top in (0..rows).step_by(height) {
                // Past the end, the last row is taken again.
                let mut many: [&[T]; MAX_LANES / 2] = [&[]; MAX_LANES / 2];
                for (k, row) in many[..height].iter_mut().enumerate() {
                    *row = &self.many.data[self.many.position((top + k).min(rows - 1), first)..]
                        [..len];
                }
                for left in (0..count).step_by(2) {
                    let row = |row: usize| &few.data[few.position(row.min(count - 1), 0)..][..len];
                    let mut sums = [T::NOUGHT; MAX_LANES];
                    if left + 1 < count {
                        dots(zero, &many, [row(left), row(left + 1)]).store(&mut sums);
                    } else {
                        dots(zero, &many, [row(left)]).store(&mut sums);
                    }
                    for (column, sums) in (left..count).zip(sums[..V::LEN].chunks_exact(height)) {
                        for (row, &sum) in (top..rows).zip(sums) {
                            let out = &mut out[row * self.strides[0] + column * self.strides[1]];
                            *out = if accumulates || first > 0 { out.plus(sum) } else { sum };
                        }
                    }
                }
            }
        }
    }
}

/// The first `LEN / 2` of `many` times each of `few`, one in each lane. All are equally long.
#[inline(always)]
fn dots<V: Lanes, const N: usize>(
    zero: V,
    many: &[&[V::Scalar]; MAX_LANES / 2],
    few: [&[V::Scalar]; N],
) -> V {
    let (len, height, mut sums) = (few[0].len(), V::LEN / 2, [zero; MAX_LANES]);
    macro_rules! add {
        ($load:ident, $range:expr) => {
            for row in 0..height {
                let x = zero.$load(&many[row][..len][$range]);
                for column in 0..N {
                    let sum = &mut sums[column * height + row];
                    *sum = x.mul_add(zero.$load(&few[column][..len][$range]), *sum);
                }
            }
        };
    }
    let mut start = 0;
    while len - start >= V::LEN {
        add!(load, start..start + V::LEN);
        start += V::LEN;
    }
    if start < len {
        add!(load_part, start..);
    }
    V::fold_each(
        sums,
        #[inline(always)]
        |a, b| a + b,
    )
}
