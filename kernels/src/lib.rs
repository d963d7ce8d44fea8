#![doc = include_str!("../README.md")]
#![no_std]

mod convolution;
mod copy;
mod elementwise;
mod error;
#[doc(hidden)]
pub mod fused;
mod index;
pub mod int8;
mod math;
mod matmul;
mod number;
mod odometer;
pub mod op;
pub mod planned;
mod pool;
mod reduce;
mod simd;
mod sort;
mod view;

pub use convolution::{
    convolution_scratch, convolve, convolve_input_adjoint, convolve_weight_adjoint,
};
pub use copy::{copy, copy_into};
pub use elementwise::{BinaryKernel, UnaryKernel, map, map_tiles, map2, map3};
pub use elementwise::{MAX_OPERANDS, Operand, binary, cast, compare, select, unary};
pub use error::{Error, Result};
pub use index::{gather, scatter_add};
pub use keepdim_shape as shape;
#[cfg(feature = "alloc")]
pub use matmul::matmul_allocating;
pub use matmul::{matmul, matmul_scratch};
pub use number::{Float, Number};
pub use pool::window_argmax;
pub use reduce::{
    ReduceKernel, arg_reduce, cumsum, log_softmax, reduce, softmax, standardize, variance,
};
pub use simd::{Level, root::sqrtf};
pub use sort::arg_top_k;
pub use view::View;

/// Whether to spend code and stack on speed. A microcontroller gets one short loop for each job.
const ROOMY: bool = cfg!(any(not(target_os = "none"), target_pointer_width = "64"));

/// The number of elements that a loop stages on the stack at a time.
const TILE: usize = if ROOMY { 1024 } else { 16 };
