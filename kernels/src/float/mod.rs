//! Layers of `f32` for microcontrollers that have a floating-point unit, with the bias and the activation in the same pass.
//!
//! They spend a few kilobytes of code, and one of stack, to keep a tile of sums in registers. As in [`int8`](crate::int8),
//! arrays are row-major slices, images are `[batch, height, width, channels]`, and a [`Geometry`](crate::int8::Geometry)
//! places the windows. A result depends on its own window alone, and not on how many others are computed with it.
//!
//! A build for a CPU with Helium, such as `-C target-cpu=cortex-m55`, uses that for products and convolutions. It fuses each
//! multiply with its add, and flushes subnormal numbers to zero.
//!
//! ```
//! use keepdim_kernels::float::{self, Filters};
//! use keepdim_kernels::int8::Geometry;
//!
//! // A dense layer with 3 inputs, 2 outputs and a ReLU is a convolution of images that have one pixel.
//! let weights = [[1.0, 1.0, 1.0], [0.5, 0.0, -2.0]];
//! let packed = Vec::from_iter(Filters::pack([1, 2, 3], |filter, k| weights[filter][k]));
//! let filters = Filters::new(&packed, &[0.0, 1.0], [0.0, f32::INFINITY]);
//! let mut out = [0.0; 2];
//! float::convolve(&Geometry::new([1, 1, 1, 3], [1, 1], [1, 1]), &filters, &[1.0, 2.0, 3.0], &mut out)?;
//! assert_eq!(out, [6.0, 0.0]);
//! # Ok::<(), keepdim_kernels::Error>(())
//! ```

mod channels;
mod convolution;
mod filters;
#[cfg(helium_float)]
mod helium;
mod matmul;
mod product;

pub use channels::{convolve_depthwise, max_pool, sum_pool};
pub use convolution::convolve;
pub use filters::Filters;
pub use matmul::matmul;
