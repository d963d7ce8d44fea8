//! The steps of an audio front end.

use super::Kernel;
use super::constant::{Constant, Describe, Lend};
use crate::ir::layer::Signal;
use keepdim_kernels::Result;
use keepdim_kernels::signal::Fft;

/// What an [`Fft`] borrows.
struct Twiddles(Vec<i16>);

impl Twiddles {
    fn new(length: usize) -> Result<Self> {
        let mut twiddles = vec![0; Fft::twiddles_len(length)];
        Fft::prepare(&mut twiddles)?;
        Ok(Self(twiddles))
    }
}

impl Lend for Twiddles {
    type Lent<'a> = Fft<'a>;

    fn lend(&self) -> Fft<'_> {
        Fft::new(&self.0)
    }
}

impl Describe for Twiddles {
    fn describe(&self) -> Constant {
        Constant::new("keepdim_kernels::signal::Fft<'_>", [self.0.describe()])
    }
}

pub(super) fn signal(which: &Signal) -> Result<Kernel> {
    Ok(match *which {
        Signal::Window { shift } => function!(signal::window(shift;), [i16, i16] => i16),
        Signal::Headroom => function!(signal::headroom(;), [i16] => i32),
        Signal::Amplify => function!(signal::amplify(;), [i16, i32] => i16),
        Signal::Rfft { length } => {
            let fft = Twiddles::new(length)?;
            function!(signal::rfft(; fft), [i16] => i16)
        }
        Signal::Irfft { length } => {
            let fft = Twiddles::new(length)?;
            function!(signal::irfft(; fft), [i16] => i16)
        }
        Signal::Energy { first, end } => function!(signal::energy(first, end;), [i16] => u32),
        Signal::FilterBank { ref bands } => {
            let band = |&[frequency, weight, width]: &[u16; 3]| {
                built!(signal::Band(frequency, weight, width))
            };
            let bands = Vec::from_iter(bands.iter().map(band));
            function!(signal::filter_bank(; bands), [u32, i16, i16] => u64)
        }
        Signal::SquareRoot => function!(signal::square_root(;), [u64, i32] => u32),
        Signal::TrackNoise { is_capped, bits, weights } => {
            function!(signal::track_noise(is_capped; bits, weights), [u32, u32] => u32)
        }
        Signal::SubtractNoise { floor, bits } => {
            function!(signal::subtract_noise(floor; bits), [u32, u32] => u32)
        }
        Signal::NormalizeGain { shift } => {
            function!(signal::normalize_gain(shift;), [u32, u32, i16] => u32)
        }
        Signal::Log { shift, scale } => function!(signal::log(shift, scale;), [u32] => i16),
    })
}
