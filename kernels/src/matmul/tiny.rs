//! Batches of matrices that are too small to fill a vector. Each lane then holds a matrix of its own.

use super::with_product;
use crate::odometer::{Odometer, Wheel, stride_from_end};
use crate::simd::{Lanes, MAX_LANES, dispatch};
use crate::view::step;
use crate::{Number, Result, View};
use keepdim_shape::AxisSet;

/// The most elements in one matrix. It is a multiple of every vector's length.
const CELLS: usize = 64;

/// One operand's matrices.
struct Stack<'a, T> {
    data: &'a [T],
    sizes: [usize; 2],
    strides: [usize; 2],
    /// The number of elements from a matrix's first to its last.
    span: usize,
}

impl<'a, T> Stack<'a, T> {
    fn of(x: &View<'a, T>) -> Option<Self> {
        let sizes = *x.shape().last_chunk::<2>().filter(|_| x.shape().count() > 0)?;
        let stride = |back| usize::try_from(stride_from_end(&x.layout, back)).ok();
        let strides = [stride(1)?, stride(0)?];
        let span = (sizes[0] - 1) * strides[0] + (sizes[1] - 1) * strides[1] + 1;
        (span.max(sizes[0] * sizes[1]) <= CELLS).then_some(Self {
            data: x.data,
            sizes,
            strides,
            span,
        })
    }
}

/// Does the product in this way, if it is a batch of such matrices. The size of the batch plays no part in
/// that choice, so threads can share one without changing a result.
pub(super) fn multiply<T: Number>(
    a: &View<'_, T>,
    b: &View<'_, T>,
    out: &mut [T],
) -> Option<Result> {
    (a.shape().rank().max(b.shape().rank()) > 2).then_some(())?;
    let stacks = [Stack::of(a)?, Stack::of(b)?];
    (stacks[0].sizes[0] * stacks[1].sizes[1] <= CELLS).then_some(())?;
    let mut is_done = true;
    let outcome = with_product(a.shape(), b.shape(), out, |product, _, out| {
        let layouts = &[&a.layout, &b.layout, &b.layout];
        let mut walk = Odometer::new(product, AxisSet::all(product.rank() - 2), layouts);
        is_done = dispatch!(isa => run(T::NOUGHT.spread(isa), &stacks, &mut walk, out));
    });
    is_done.then_some(outcome)
}

/// It says whether there are vectors to do it with.
#[inline(always)]
fn run<V: Lanes>(
    zero: V,
    stacks @ [a, b]: &[Stack<'_, V::Scalar>; 2],
    walk: &mut Odometer,
    out: &mut [V::Scalar],
) -> bool {
    if const { V::LEN == 1 } {
        return false;
    }
    let (Wheel { size: batch, strides }, size) = (walk.row(), a.sizes[0] * b.sizes[1]);
    let (mut operands, mut results) = ([[zero; CELLS]; 2], [zero; CELLS]);
    for out in out.chunks_mut(batch * size) {
        for first in (0..batch).step_by(V::LEN) {
            let count = V::LEN.min(batch - first);
            for (side, (stack, cells)) in stacks.iter().zip(&mut operands).enumerate() {
                for cell in (0..stack.span).step_by(V::LEN) {
                    let mut square = [zero; MAX_LANES];
                    for (lane, row) in square[..V::LEN].iter_mut().enumerate() {
                        let start = step(walk.at[side], first + lane.min(count - 1), strides[side]);
                        *row = zero.load_some(&stack.data[start + cell..]);
                    }
                    cells[cell..][..V::LEN].copy_from_slice(&V::transposed(square)[..V::LEN]);
                }
            }
            for (row, results) in results[..size].chunks_mut(b.sizes[1]).enumerate() {
                for (column, result) in results.iter_mut().enumerate() {
                    let (mut i, mut j, mut sum) = (row * a.strides[0], column * b.strides[1], zero);
                    for _ in 0..a.sizes[1] {
                        sum = operands[0][i % CELLS].mul_add(operands[1][j % CELLS], sum);
                        (i, j) = (i + a.strides[1], j + b.strides[0]);
                    }
                    *result = sum;
                }
            }
            // The end of a matrix goes first, since its whole vector runs over into the next matrix.
            for cell in (0..size).step_by(V::LEN).rev() {
                let mut square = [zero; MAX_LANES];
                square[..V::LEN].copy_from_slice(&results[cell..][..V::LEN]);
                for (lane, row) in V::transposed(square)[..count].iter().enumerate() {
                    row.store_some(&mut out[(first + lane) * size + cell..]);
                }
            }
        }
        walk.next_row();
    }
    true
}
