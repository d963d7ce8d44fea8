//! Frames, windows, the short-time Fourier transform, and mel filters.

use super::prelude::*;
use crate::Device;
use core::ops::Range;
use kernels::fft::root_of_unity;

/// The settings of a bank of triangular filters that are evenly spaced on the mel scale.
///
/// ```
/// # use keepdim::{MelBank, prelude::*};
/// let audio = Tensor::normal([16_000], F32, &mut Rng::new(0));
/// let power = audio.stft(&Tensor::hann_window(400, F32), 160).square().sum(-1);
/// let filters = Tensor::mel_filters(&MelBank::new(40, 400, 16_000.0), F32);
/// assert_eq!((power.matmul(&filters) + 1e-6).log().shape()?, [98, 40]);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct MelBank {
    bands: usize,
    length: usize,
    sample_rate: f64,
    range: Range<f64>,
    is_slaney: bool,
}

impl MelBank {
    /// Filters for the spectra of frames of `length` samples. They reach from 0 to half the `sample_rate`, on HTK's
    /// scale, and have a height of 1, as torchaudio's do.
    pub const fn new(bands: usize, length: usize, sample_rate: f64) -> Self {
        Self { bands, length, sample_rate, range: 0.0..sample_rate / 2.0, is_slaney: false }
    }

    /// Sets where the first filter starts and the last ends, in hertz.
    pub const fn with_range(self, range: Range<f64>) -> Self {
        Self { range, ..self }
    }

    /// Uses Slaney's scale, and gives each filter the same area, as librosa and Whisper do.
    pub const fn slaney(self) -> Self {
        Self { is_slaney: true, ..self }
    }

    /// Slaney's scale is linear up to 15 mels at 1 kHz, and then gains 27 mels for each factor of 6.4.
    fn mels(&self, hertz: f64) -> f64 {
        match self.is_slaney {
            false => libm::log1p(hertz / 700.0),
            true if hertz < 1000.0 => hertz * 0.015,
            true => 15.0 + 27.0 * libm::log(hertz / 1000.0) / libm::log(6.4),
        }
    }

    fn hertz(&self, mels: f64) -> f64 {
        match self.is_slaney {
            false => 700.0 * libm::expm1(mels),
            true if mels < 15.0 => mels / 0.015,
            true => 1000.0 * libm::pow(6.4, (mels - 15.0) / 27.0),
        }
    }

    fn weight(&self, bin: usize, band: usize) -> f64 {
        let (low, high) = (self.mels(self.range.start), self.mels(self.range.end));
        let edge = |k: usize| self.hertz(low + (high - low) * k as f64 / (self.bands + 1) as f64);
        let ([start, peak, end], at) = (
            [band, band + 1, band + 2].map(edge),
            bin as f64 * self.sample_rate / self.length as f64,
        );
        let height = ((at - start) / (peak - start)).min((end - at) / (end - peak)).max(0.0);
        if self.is_slaney { height * 2.0 / (end - start) } else { height }
    }
}

/// Each row: the window's name, and the weights of its cosines.
macro_rules! windows {
    ($($(#[$doc:meta])* $name:ident: $weights:expr;)*) => {
        impl<B: Backend> Device<B> {$(
            #[doc = concat!("See [`Array::", stringify!($name), "`].")]
            #[track_caller]
            pub fn $name(&self, length: usize, dtype: DType) -> Array<B> {
                self.make(stringify!($name), || self.sum_of_cosines(&$weights, length, dtype))
            }
        )*}

        impl<B: Backend<Device: Default>> Array<B> {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(length: usize, dtype: DType) -> Self {
                Device::default().$name(length, dtype)
            }
        )*}
    };
}

windows! {
    /// The periodic Hann window, as PyTorch gives it.
    hann_window: [0.5, -0.5];
    /// The periodic Hamming window, as PyTorch gives it.
    hamming_window: [0.54, -0.46];
    /// The periodic Blackman window, as PyTorch gives it.
    blackman_window: [0.42, -0.5, 0.08];
}

impl<B: Backend> Device<B> {
    fn sum_of_cosines(&self, weights: &[f64], length: usize, dtype: DType) -> Result<Array<B>> {
        Takes::Floats.check(dtype)?;
        self.generate_scalars(&Type::new(dtype, Shape::new([length])?), &|k| {
            let cosine = |turns: u64| root_of_unity::<f64>(turns * k as u64, length as u64)[0];
            let sum = (0..).zip(weights).map(|(turns, weight)| weight * cosine(turns)).sum::<f64>();
            if length == 1 { 1.0 } else { sum.max(0.0) }.into()
        })
    }

    /// See [`Array::mel_filters`].
    #[track_caller]
    pub fn mel_filters(&self, bank: &MelBank, dtype: DType) -> Array<B> {
        self.make("mel_filters", || {
            Takes::Floats.check(dtype)?;
            let (Range { start, end }, limit) = (bank.range.clone(), bank.sample_rate / 2.0);
            if !(0.0 <= start && start < end && end <= limit && limit.is_finite() && bank.length > 0) {
                let reason = "a mel bank needs frames with samples, and a range between 0 and half the sample rate";
                return Err(ErrorKind::argument(reason).into());
            }
            let ty = Type::new(dtype, Shape::new([bank.length / 2 + 1, bank.bands])?);
            self.generate_scalars(&ty, &|k| bank.weight(k / bank.bands, k % bank.bands).into())
        })
    }
}

impl<B: Backend<Device: Default>> Array<B> {
    /// The matrix `[length / 2 + 1, bands]` that takes a power spectrum to mel bands.
    #[track_caller]
    pub fn mel_filters(bank: &MelBank, dtype: DType) -> Self {
        Device::default().mel_filters(bank, dtype)
    }
}

impl<B: Backend> Array<B> {
    /// Cuts the last axis into `[..., frames, length]`, with a frame every `hop` samples. What is left after the last
    /// whole frame is dropped.
    #[track_caller]
    pub fn frames(&self, length: usize, hop: usize) -> Self {
        self.op("frames", |ty| {
            if length == 0 || hop == 0 {
                return Err(
                    ErrorKind::argument("a frame's length and hop must be at least 1").into()
                );
            }
            let last = ty.shape.require_size(-1, Need::AtLeast(length))?;
            let count = (ty.shape[last] - length) / hop + 1;
            // With the samples in rows of `hop`, a frame is some neighbouring rows.
            let hop = if count == 1 { length } else { hop };
            let (pieces, rows) = (length.div_ceil(hop), count + length.div_ceil(hop) - 1);
            let grid = self
                .resized(rows * hop, -1)?
                .reshaped(&ty.shape.splice(last..last + 1, &[rows, hop])?);
            Self::join(0..pieces, last + 1, &|k| {
                grid.slice(k..k + count, last).slice(..length - k * hop, -1)
            })
        })
    }

    /// The short-time Fourier transform `[..., frames, n / 2 + 1, 2]`: the [`rfft`](Self::rfft) of each of the
    /// [`frames`](Self::frames) times the `window`, which is `[n]`.
    ///
    /// To centre the frames as PyTorch does, first reflect `n / 2` samples at each end with
    /// [`pad_edges`](Self::pad_edges).
    #[track_caller]
    pub fn stft(&self, window: &Self, hop: usize) -> Self {
        self.operation(Caller::of("stft"), &[window], |_| {
            let shape = window.shape()?;
            shape.require_rank(Need::Exactly(1))?;
            Ok((self.frames(shape[0], hop) * window).rfft())
        })
    }
}
