//! Products through `matrixmultiply`, which allocates its own packing buffers.

#![allow(unsafe_code)]

use super::{Product, for_each_product};
use crate::{Number, Result, View};

/// The signature of `matrixmultiply::sgemm` and `dgemm`.
#[rustfmt::skip]
pub type Gemm<T> = unsafe fn(
    usize, usize, usize,
    T, *const T, isize, isize,
    *const T, isize, isize,
    T, *mut T, isize, isize,
);

/// As [`matmul`](crate::matmul), through the `matrixmultiply` crate for floats. It allocates on
/// every call, and has tuned kernels for processors that have no [`Level`](crate::Level) here.
pub fn matmul_allocating<T: Number>(a: View<'_, T>, b: View<'_, T>, out: &mut [T]) -> Result {
    for_each_product(&a, &b, out, |product, _| {
        let Some(gemm) = T::GEMM.filter(|_| !product.is_long()) else {
            return product.run(&mut []);
        };
        let Product { a, b, out, .. } = product;
        let ([rows, depth], columns) = (a.sizes, b.sizes[1]);
        assert!(a.is_in_bounds() && b.is_in_bounds() && b.sizes[0] == depth);
        assert!(rows.checked_mul(columns) == Some(out.len()));
        // SAFETY: as just asserted, every element of `a` and `b` is inside the slice that its
        // pointer came from, and `out` is a dense `rows` by `columns` that nothing else borrows.
        unsafe {
            gemm(
                rows,
                depth,
                columns,
                T::UNIT,
                a.data.as_ptr().add(a.offset),
                a.strides[0],
                a.strides[1],
                b.data.as_ptr().add(b.offset),
                b.strides[0],
                b.strides[1],
                T::NOUGHT,
                out.as_mut_ptr(),
                columns as isize,
                1,
            );
        }
    })
}
