#![doc = include_str!("../README.md")]
#![no_std]

/// A closure as a `&mut dyn FnMut`. If it could be inlined, its vtable would have a second copy of it.
macro_rules! erased {
    ($closure:expr) => {
        &mut {
            #[inline(never)]
            $closure
        }
    };
}

/// A `for` loop over a few registers. In a debug build, each turn of a range's iterator would be several calls.
macro_rules! unrolled {
    (for $k:ident in $count:expr => $body:block) => {{
        let mut $k = 0;
        while $k < $count {
            $body
            $k += 1;
        }
    }};
}

#[cfg(helium)]
#[macro_use]
mod helium;

#[forbid(unsafe_code)]
mod attention;
#[forbid(unsafe_code)]
mod convolution;
#[forbid(unsafe_code)]
mod copy;
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod descent;
#[forbid(unsafe_code)]
mod detection;
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod distance;
#[forbid(unsafe_code)]
mod elementwise;
#[forbid(unsafe_code)]
mod error;
#[forbid(unsafe_code)]
pub mod fft;
#[cfg_attr(not(helium_float), forbid(unsafe_code))]
pub mod float;
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod fused;
#[forbid(unsafe_code)]
mod index;
pub mod int8;
#[forbid(unsafe_code)]
pub mod linalg;
#[forbid(unsafe_code)]
mod lookahead;
#[forbid(unsafe_code)]
mod math;
mod matmul;
#[forbid(unsafe_code)]
mod number;
#[forbid(unsafe_code)]
mod odometer;
#[forbid(unsafe_code)]
pub mod op;
#[doc(hidden)]
pub mod packed;
#[forbid(unsafe_code)]
pub mod planned;
#[forbid(unsafe_code)]
mod pool;
#[forbid(unsafe_code)]
pub mod quantized;
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod random;
#[forbid(unsafe_code)]
mod recurrent;
#[forbid(unsafe_code)]
mod reduce;
#[forbid(unsafe_code)]
pub mod signal;
mod simd;
#[forbid(unsafe_code)]
mod sort;
#[forbid(unsafe_code)]
mod view;
pub mod weights;

#[doc(hidden)]
pub use attention::{Attention, attention_scratch};
pub use convolution::{
    convolution_scratch, convolve, convolve_input_adjoint, convolve_weight_adjoint,
};
pub use copy::{copy, copy_into};
pub use detection::{Suppression, suppress};
pub use elementwise::{BinaryKernel, UnaryKernel, map, map_tiles, map2, map3};
pub use elementwise::{MAX_OPERANDS, Operand, binary, cast, compare, select, unary};
pub use error::{Error, Result};
#[doc(hidden)]
pub use index::{add_into, scatter_add_scratch, scatter_add_with};
pub use index::{gather, scatter_add, scatter_max};
pub use keepdim_shape as shape;
#[doc(hidden)]
pub use math::coefficients;
#[cfg(feature = "alloc")]
pub use matmul::matmul_allocating;
pub use matmul::{matmul, matmul_scratch};
pub use number::{Float, Number};
pub use pool::window_argmax;
#[doc(hidden)]
pub use pool::{window_argmax_scratch, window_argmax_with};
pub use recurrent::lstm;
pub use reduce::{
    ReduceKernel, arg_reduce, cumsum, log_softmax, reduce, softmax, standardize, variance,
};
#[doc(hidden)]
pub use reduce::{normalize::Normalization, powers::exp_sum};
pub use simd::Level;
#[cfg(feature = "std")]
#[doc(hidden)]
pub use simd::cache::prefer_huge_pages;
#[doc(hidden)]
pub use simd::root::sqrtf;
pub use sort::arg_top_k;
#[doc(hidden)]
pub use sort::{arg_top_k_scratch, arg_top_k_with};
pub use view::View;

/// Whether to spend code and stack on speed. A microcontroller gets one short loop for each job.
const ROOMY: bool = cfg!(any(not(target_os = "none"), target_pointer_width = "64"));

/// The number of elements that a loop stages on the stack at a time.
const TILE: usize = if ROOMY { 1024 } else { 16 };
