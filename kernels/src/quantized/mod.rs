//! Quantised layers on integers of any width, equal bit for bit to TensorFlow Lite Micro's.
//!
//! [`int8`](crate::int8) has the layers that most models spend their time in. This module has the
//! rest: 16-bit activations, recurrent layers, and the less common operators. Each is a function of
//! its constants, then its inputs, and then its output. All are row-major slices, and none needs scratch.
//!
//! ```
//! use keepdim_kernels::int8::Multiplier;
//! use keepdim_kernels::quantized::{self, Bounds, Scaling, Term};
//!
//! // From steps of 1/256 in 16 bits to steps of 1/4 in 8 bits.
//! let (mut wide, mut narrow) = ([0_i16; 3], [0_u8; 3]);
//! Scaling::new(1.0 / 256.0, 0).quantize(&[-1.0, 0.5, 100.0], &mut wide)?;
//! let term = Term::new(0, 0, Multiplier::from_real(4.0 / 256.0)?);
//! quantized::rescale(&term, &Bounds::new(128, 0, 255), &wide, &mut narrow)?;
//! assert_eq!(narrow, [124, 130, 255]);
//! # Ok::<(), keepdim_kernels::Error>(())
//! ```
//!
//! | TensorFlow Lite | here |
//! |---|---|
//! | `QUANTIZE`, `DEQUANTIZE` | [`quantize`], [`dequantize`], [`rescale`] |
//! | `RELU`, `LEAKY_RELU`, `ABS` | [`rectify`] |
//! | `LOGISTIC`, `TANH`, `SQRT`, `RSQRT`, and tabulated functions | [`logistic`], [`tanh`], [`sqrt`], [`rsqrt`], [`interpolate`] |
//! | `ADD`, `SUB`, `MUL`, `DIV`, `SQUARED_DIFFERENCE`, `PRELU` | [`add`], [`subtract`], [`multiply`], [`divide`], [`squared_difference`], [`prelu`] |
//! | `CONV_2D`, `DEPTHWISE_CONV_2D`, `FULLY_CONNECTED`, `BATCH_MATMUL` | [`convolve`], [`convolve_depthwise`], [`dense`], [`matmul`] |
//! | `MAX_POOL_2D`, `AVERAGE_POOL_2D`, `MEAN`, `SUM` | [`max_pool`], [`average_pool`], [`sum`] |
//! | `SOFTMAX`, `LOG_SOFTMAX`, `L2_NORMALIZATION` | [`softmax`], [`softmax_widening`], [`log_softmax`], [`normalize`] |
//! | `RESIZE_BILINEAR` | [`resize_bilinear`] |
//! | `UNIDIRECTIONAL_SEQUENCE_LSTM`, `SVDF` | [`lstm`], [`lstm_wide`], [`filter_memory`] |

mod arithmetic;
mod convolution;
mod functions;
mod product;
mod recurrent;
mod reduce;
mod resize;
mod rows;
mod scaling;
mod sigmoid;

pub use arithmetic::{Stretch, add, divide, multiply, prelu, squared_difference, subtract};
pub use convolution::{Accumulator, Weights, convolve, convolve_depthwise};
pub use functions::{
    dequantize, interpolate, quantize, rectify, reinterpret, rescale, rsqrt, sqrt,
};
pub use product::{dense, matmul};
pub use recurrent::{Cell, filter_memory, lstm, lstm_wide};
pub use reduce::{average_pool, max_pool, sum};
pub use resize::{Sampling, resize_bilinear};
pub use rows::{log_softmax, normalize, softmax, softmax_widening};
pub use scaling::{Bounds, Integer, Scaling, Term};
pub use sigmoid::{Gain, logistic, tanh};

use crate::{Error, Result};

/// Writes `f` of each element.
#[inline(always)]
pub(crate) fn each<T: Copy, U>(x: &[T], out: &mut [U], f: impl Fn(T) -> U) -> Result {
    Error::check_length(x.len(), out.len())?;
    out.iter_mut().zip(x).for_each(|(out, &x)| *out = f(x));
    Ok(())
}

/// The number of rows of `size` elements in a slice of `len`.
pub(crate) fn count_rows(len: usize, size: usize) -> Result<usize> {
    if size == 0 || !len.is_multiple_of(size) {
        return Err(Error::argument("an array must be whole rows"));
    }
    Ok(len / size)
}

/// Pairs the rows of `x` with those of `out`. Each comes with the size of its rows.
pub(crate) fn rows<'a, T, U>(
    (x, size): (&'a [T], usize),
    (out, out_size): (&'a mut [U], usize),
) -> Result<impl Iterator<Item = (&'a [T], &'a mut [U])>> {
    Error::check_length(count_rows(x.len(), size)?, count_rows(out.len(), out_size)?)?;
    Ok(x.chunks_exact(size).zip(out.chunks_exact_mut(out_size)))
}
