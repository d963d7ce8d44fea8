//! The FFT of real 16-bit samples.
//!
//! Pairs of samples are read as complex numbers, transformed at half the length by decimation in time,
//! and then separated. Each pass divides by its radix, so nothing overflows. The roundings fall where
//! KissFFT's do, which TensorFlow Lite Micro uses.

use crate::{Error, Result};
use core::f64::consts::PI;

/// A real and an imaginary part.
type Complex = [i16; 2];

/// The constants of an FFT, whose length is a power of two from 4 on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fft<'a> {
    twiddles: &'a [i16],
}

impl<'a> Fft<'a> {
    /// The number of elements in the twiddle factors for `length` samples.
    pub const fn twiddles_len(length: usize) -> usize {
        length.saturating_add(length / 2)
    }

    /// From the twiddle factors that [`prepare`](Self::prepare) wrote.
    pub const fn new(twiddles: &'a [i16]) -> Self {
        Self { twiddles }
    }

    /// Works out the twiddle factors, which takes floating point. Their number sets the length.
    pub fn prepare(twiddles: &'a mut [i16]) -> Result<Self> {
        let half = Fft::new(twiddles).check()?;
        for (k, twiddle) in twiddles.as_chunks_mut().0.iter_mut().enumerate() {
            // The roots of unity for the complex transform come first, and then those that separate its result.
            let angle = match k.checked_sub(half) {
                None => -2.0 * PI * k as f64 / half as f64,
                Some(k) => -PI * ((k + 1) as f64 / half as f64 + 0.5),
            };
            *twiddle =
                [libm::cos(angle), libm::sin(angle)].map(|x| libm::floor(0.5 + 32767.0 * x) as i16);
        }
        Ok(Self { twiddles })
    }

    /// The number of samples.
    pub const fn length(&self) -> usize {
        self.twiddles.len() / 3 * 2
    }

    /// Gives the length of the complex transform.
    fn check(&self) -> Result<usize> {
        let half = self.twiddles.len() / 3;
        if half < 2 || !half.is_power_of_two() || 3 * half != self.twiddles.len() {
            return Err(Error::argument("an FFT's length must be a power of two from 4 on"));
        }
        Ok(half)
    }

    #[inline(always)]
    fn twiddle<const IS_INVERSE: bool>(&self, k: usize) -> Complex {
        let twiddle = self.twiddles.as_chunks().0[k];
        if IS_INVERSE { conjugate(twiddle) } else { twiddle }
    }

    /// The complex transform, in place, of values that are in [`scrambled`] order.
    fn transform<const IS_INVERSE: bool>(&self, values: &mut [Complex]) {
        let mut span = 1;
        if values.len().ilog2() % 2 == 1 {
            for [a, b] in values.as_chunks_mut().0 {
                let (even, odd) =
                    (shrink(*a, 2), multiply(shrink(*b, 2), self.twiddle::<IS_INVERSE>(0)));
                (*a, *b) = (add(even, odd), subtract(even, odd));
            }
            span = 2;
        }
        while span < values.len() {
            let step = values.len() / (4 * span);
            for group in values.chunks_exact_mut(4 * span) {
                for k in 0..span {
                    let turned = |part: usize| {
                        multiply(
                            shrink(group[k + part * span], 4),
                            self.twiddle::<IS_INVERSE>(part * k * step),
                        )
                    };
                    let (a, b, c, d) = (shrink(group[k], 4), turned(1), turned(2), turned(3));
                    let [re, im] = if IS_INVERSE { subtract(d, b) } else { subtract(b, d) };
                    let (sum, difference, quarter_turn) =
                        (add(a, c), subtract(a, c), [im, re.wrapping_neg()]);
                    group[k] = add(sum, add(b, d));
                    group[k + span] = add(difference, quarter_turn);
                    group[k + 2 * span] = subtract(sum, add(b, d));
                    group[k + 3 * span] = subtract(difference, quarter_turn);
                }
            }
            span *= 4;
        }
    }
}

/// Writes the spectrum of `x`, divided by the FFT's length `n`. Zeros pad `x` to that length.
///
/// `out` gets `n / 2 + 1` frequencies, each as a real and then an imaginary part.
pub fn rfft(fft: &Fft<'_>, x: &[i16], out: &mut [i16]) -> Result {
    let half = fft.check()?;
    Error::check_length(2 * half + 2, out.len())?;
    if x.len() > 2 * half {
        return Err(Error::argument("an FFT's input is longer than the FFT"));
    }
    let (out, sample) = (out.as_chunks_mut().0, |k: usize| x.get(k).copied().unwrap_or(0));
    for k in 0..half {
        out[scrambled(k, half)] = [sample(2 * k), sample(2 * k + 1)];
    }
    fft.transform::<false>(&mut out[..half]);
    let [even, odd] = shrink(out[0], 2);
    (out[0], out[half]) = ([even.wrapping_add(odd), 0], [even.wrapping_sub(odd), 0]);
    for k in 1..=half / 2 {
        let (a, b) = (shrink(out[k], 2), shrink(conjugate(out[half - k]), 2));
        let [re, im] = add(a, b).map(i32::from);
        let [odd_re, odd_im] =
            multiply(subtract(a, b), fft.twiddle::<false>(half + k - 1)).map(i32::from);
        out[k] = [((re + odd_re) >> 1) as i16, ((im + odd_im) >> 1) as i16];
        out[half - k] = [((re - odd_re) >> 1) as i16, ((odd_im - im) >> 1) as i16];
    }
    Ok(())
}

/// Writes the `n` samples that have the spectrum `x`, which is laid out as [`rfft`] gives it.
///
/// It too divides by `n`, so a signal that goes both ways comes back `n` times smaller.
pub fn irfft(fft: &Fft<'_>, x: &[i16], out: &mut [i16]) -> Result {
    let half = fft.check()?;
    Error::check_length(2 * half + 2, x.len())?;
    Error::check_length(2 * half, out.len())?;
    let (x, out): (&[Complex], _) = (x.as_chunks().0, out.as_chunks_mut().0);
    out[0] = shrink([x[0][0].wrapping_add(x[half][0]), x[0][0].wrapping_sub(x[half][0])], 2);
    for k in 1..=half / 2 {
        let (a, b) = (shrink(x[k], 2), shrink(conjugate(x[half - k]), 2));
        let (even, odd) = (add(a, b), multiply(subtract(a, b), fft.twiddle::<true>(half + k - 1)));
        out[scrambled(k, half)] = add(even, odd);
        out[scrambled(half - k, half)] = conjugate(subtract(even, odd));
    }
    fft.transform::<true>(out);
    Ok(())
}

/// Where input `k` of `len` goes before the passes: its base-4 digits are reversed, and an odd bit stays last.
#[inline(always)]
fn scrambled(mut k: usize, mut len: usize) -> usize {
    let mut position = 0;
    while len >= 4 {
        len /= 4;
        (position, k) = (position + k % 4 * len, k / 4);
    }
    position + k
}

#[inline(always)]
fn round(product: i32) -> i16 {
    (product.wrapping_add(1 << 14) >> 15) as i16
}

/// Divides by `radix`, as a product with the nearest fraction below its reciprocal.
#[inline(always)]
fn shrink([re, im]: Complex, radix: i32) -> Complex {
    [round(re as i32 * (32767 / radix)), round(im as i32 * (32767 / radix))]
}

#[inline(always)]
fn multiply([a, b]: Complex, [c, d]: Complex) -> Complex {
    let (a, b, c, d) = (a as i32, b as i32, c as i32, d as i32);
    [round((a * c).wrapping_sub(b * d)), round((a * d).wrapping_add(b * c))]
}

#[inline(always)]
fn add([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a.wrapping_add(c), b.wrapping_add(d)]
}

#[inline(always)]
fn subtract([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a.wrapping_sub(c), b.wrapping_sub(d)]
}

#[inline(always)]
fn conjugate([re, im]: Complex) -> Complex {
    [re, im.wrapping_neg()]
}
