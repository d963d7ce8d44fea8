//! The integer audio front end of TensorFlow Lite Micro's Signal library, with the same bits.
//!
//! A frame of samples becomes a row of features through [`window`], [`headroom`] and [`amplify`], [`rfft`],
//! [`energy`], [`filter_bank`], [`square_root`], [`track_noise`] and [`subtract_noise`], [`normalize_gain`]
//! and [`log`]. Each takes its constants, then its inputs, and then its output. None needs scratch.
//!
//! ```
//! use keepdim_kernels::signal::{self, Fft};
//!
//! // Firmware can keep the twiddle factors in flash, since `Fft::new` is `const`.
//! let mut twiddles = [0; Fft::twiddles_len(8)];
//! let fft = Fft::prepare(&mut twiddles)?;
//!
//! // Two periods of a cosine. The result is divided by the length.
//! let mut spectrum = [0; 10];
//! signal::rfft(&fft, &[8000, 0, -8000, 0, 8000, 0, -8000, 0], &mut spectrum)?;
//! assert_eq!(spectrum, [0, 0, 0, 0, 4000, 0, 0, 0, 0, 0]);
//! # Ok::<(), keepdim_kernels::Error>(())
//! ```

mod bands;
mod fft;
mod frame;
mod noise;

pub use bands::{Band, energy, filter_bank, log, square_root};
pub use fft::{Fft, irfft, rfft};
pub use frame::{amplify, headroom, window};
pub use noise::{normalize_gain, subtract_noise, track_noise};
