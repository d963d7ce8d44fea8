//! No kernel but `matmul_allocating` allocates, whatever the features.

#![allow(unsafe_code)]

use keepdim_kernels::shape::{Convolution, Window};
use keepdim_kernels::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: both methods pass their arguments on to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn call_every_kernel(
    data: &[f32],
    out: &mut [f32],
    indices: &mut [i64],
    scratch: &mut [f32],
) -> Result {
    let x = View::new(data, [128, 128])?.arrange(|x| x.permute([1, 0]))?;
    copy(x, out)?;
    unary(op::Erf, x, out)?;
    binary(op::Pow, x, x, out)?;
    compare(op::Less, x, x, out)?;
    select(x, x, x, out)?;
    cast(x, indices)?;
    map(x, out, |x| x + 1.0)?;
    map2(x, x, out, f32::max)?;
    map_tiles(&[x; 8], out, |tiles, out| out.copy_from_slice(tiles[7]))?;
    reduce(op::Sum, x, 0, &mut out[..128])?;
    variance(x, 1, 0, &mut out[..128])?;
    arg_reduce(op::Max, x, 0, &mut indices[..128])?;
    cumsum(x, 0, out)?;
    softmax(x, out)?;
    log_softmax(x, out)?;
    standardize(x, 1e-5, out)?;
    matmul(x, x, out, &mut [])?;
    matmul(x, x, out, scratch)?;
    window_argmax(x, &Window::new().slides([128; 2], [1; 2])?, indices)?;
    arg_top_k(op::Min, x, 128, indices)?;
    gather(x, View::new(indices, [128, 128])?, 1, out)?;
    scatter_add(x, View::new(indices, [128, 128])?, 1, x.shape(), out)?;

    let (x, w) = (View::new(data, [1, 4, 64, 64])?, View::new(&data[..144], [4, 4, 3, 3])?);
    let plan = Convolution::new(x.shape(), w.shape(), &Window::new().with_padding([1, 1]), 1)?;
    convolve(&plan, x, w, out, scratch)?;
    convolve_input_adjoint(&plan, x, w, out, scratch)?;
    convolve_weight_adjoint(&plan, x, x, &mut out[..144], scratch)
}

#[test]
fn kernels_never_allocate() {
    let at_start = ALLOCATIONS.get();
    let (data, mut out, mut indices) = (vec![1.0; 1 << 14], vec![0.0; 1 << 14], vec![0; 1 << 14]);
    let mut scratch = vec![0.0; 1 << 18];
    assert!(ALLOCATIONS.get() > at_start, "the counter works");
    Level::available().for_each(|level| {
        level.force().unwrap();
        let before = ALLOCATIONS.get();
        call_every_kernel(&data, &mut out, &mut indices, &mut scratch).unwrap();
        assert_eq!(ALLOCATIONS.get(), before);
    });
}
