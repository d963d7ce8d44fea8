//! Quantised inference, equal bit for bit to TensorFlow Lite Micro's reference kernels.
//!
//! Arrays are plain row-major slices of `i8`, and images are `[batch, height, width, channels]`.
//! Each layer is *prepared* once from a model's scales, which takes floating point, and then *run*
//! with integers alone. What is prepared can be read back as plain numbers and made again by a
//! `const fn new`, so firmware can keep it in flash. Those constructors accept anything: the kernel
//! that uses a value checks it.
//!
//! ```
//! use keepdim_kernels::int8::{self, Activation, Filters, Multiplier, Output, Quantization};
//!
//! // Prepare a layer with 3 inputs, 2 outputs, and weights in steps of 0.25.
//! let (x, y) = (Quantization::new(0.5, -1), Quantization::new(0.25, 10));
//! let mut packed = [0; Filters::packed_len(2, 3)];
//! Filters::pack(&[4, 4, 4, 2, 0, -8], &[0, 8], x.zero_point(), &mut packed)?;
//! let multipliers = [Multiplier::of_product(x.scale(), 0.25, y.scale())?];
//! let output = Output::prepare(y, Activation::Relu)?;
//! let filters = Filters::new(&packed, 3, &multipliers, x.zero_point(), output);
//!
//! // Run it.
//! let (mut input, mut out, mut real) = ([0; 3], [0; 2], [0.0; 2]);
//! x.quantize(&[1.0, 2.0, 3.0], &mut input)?;
//! int8::dense(&filters, &input, &mut out, &mut [0; 64])?;
//! y.dequantize(&out, &mut real)?;
//! assert_eq!(real, [6.0, 0.0]);
//! # Ok::<(), keepdim_kernels::Error>(())
//! ```
//!
//! | TensorFlow Lite | here |
//! |---|---|
//! | `CONV_2D`, `DEPTHWISE_CONV_2D`, `FULLY_CONNECTED` | [`convolve`], [`convolve_depthwise`], [`dense`] |
//! | `AVERAGE_POOL_2D`, `MAX_POOL_2D`, `MEAN` | [`average_pool`], [`max_pool`], [`Mean`] |
//! | `PAD` and then a pool | [`average_pool_filled`], [`max_pool_filled`] |
//! | `ADD`, `SUB`, `MUL` | [`Add`], [`Mul`] |
//! | `SOFTMAX` | [`Softmax`] |
//! | `LOGISTIC`, `TANH`, `RELU`, `RELU6`, `LEAKY_RELU`, `HARD_SWISH`, `QUANTIZE` of int8 | [`Table`] |
//! | `QUANTIZE` of floats, `DEQUANTIZE` | [`Quantization`] |
//!
//! The other layers, and those for 16 bits, are in [`quantized`](crate::quantized).
//!
//! # Scratch
//!
//! No slice needs any alignment, and scratch may hold anything. How much a layer needs is the same
//! on every target, so a host can plan a board's memory. See [`Scratch`].
//!
//! # Processors
//!
//! The `thumbv7em` targets (Cortex-M4 and M7) use Arm's DSP instructions, and load unaligned words.
//! A host uses AVX2 or NEON, as its [`Level`](crate::Level) says, and then takes up to 64 KiB of stack.
//! Every other target runs portable loops. The results are always the same.
//!
//! On `thumbv8m.main` (Cortex-M33 and later) those instructions are optional. If your chip has them,
//! build with the environment variable `KEEPDIM_DSP=1`, for example from the `[env]` table of
//! `.cargo/config.toml`. For firmware that traps unaligned loads, `KEEPDIM_DSP=0` turns them off.
//!
//! A `thumbv8m.main` build for a CPU with Helium, such as `-C target-cpu=cortex-m55`, uses that instead,
//! unless `KEEPDIM_DSP=0`. The weights, the scratch and the results are again the same.

#[forbid(unsafe_code)]
mod arithmetic;
#[forbid(unsafe_code)]
mod convolution;
#[forbid(unsafe_code)]
mod dense;
#[forbid(unsafe_code)]
mod depthwise;
#[forbid(unsafe_code)]
mod filters;
#[forbid(unsafe_code)]
pub(crate) mod fixed;
mod frames;
#[forbid(unsafe_code)]
pub(crate) mod geometry;
#[forbid(unsafe_code)]
mod mean;
#[forbid(unsafe_code)]
mod multiplier;
#[forbid(unsafe_code)]
mod pool;
#[forbid(unsafe_code)]
mod quantization;
#[forbid(unsafe_code)]
mod scratch;
#[forbid(unsafe_code)]
mod softmax;
#[forbid(unsafe_code)]
mod table;
#[cfg(vectors)]
#[forbid(unsafe_code)]
mod vector;

// The inner loops. `portable` documents them, and `dsp` has the same items. So has `helium`, apart from
// those that widen.
#[cfg(any(dsp, helium))]
mod assembly;
#[cfg(dsp)]
mod dsp;
#[cfg(helium)]
mod helium;
#[cfg(not(any(dsp, helium)))]
#[forbid(unsafe_code)]
mod portable;
#[cfg(thumb)]
mod thumb;
#[cfg(dsp)]
use dsp as inner;
#[cfg(helium)]
use helium as inner;
#[cfg(not(any(dsp, helium)))]
use portable as inner;

// What feeds windows and rows to those loops. The two modules have the same items.
#[cfg(helium)]
#[forbid(unsafe_code)]
mod unwidened;
#[cfg(not(helium))]
#[forbid(unsafe_code)]
mod widened;
#[cfg(helium)]
use unwidened as product;
#[cfg(not(helium))]
use widened as product;

pub use arithmetic::{Add, Mul};
pub use convolution::convolve;
pub use dense::dense;
pub use depthwise::convolve_depthwise;
pub use filters::Filters;
pub use frames::FrameFilters;
pub use geometry::Geometry;
pub use mean::Mean;
pub use multiplier::Multiplier;
pub use pool::{average_pool, average_pool_filled, max_pool, max_pool_filled};
pub use quantization::{Activation, Output, Quantization};
pub use scratch::Scratch;
pub use softmax::Softmax;
pub use table::Table;

/// Whether this build uses Arm's DSP instructions, or Helium, which includes them. See [Processors](self#processors).
pub const USES_DSP: bool = cfg!(any(dsp, helium));

/// Whether this build uses Helium, Arm's vector extension for microcontrollers. See [Processors](self#processors).
pub const USES_HELIUM: bool = cfg!(helium);
