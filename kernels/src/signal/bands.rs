//! From a spectrum to the level of each band of frequencies.

use crate::quantized::each;
use crate::{Error, Result};

/// Writes the squared magnitude of the frequencies from `first` to before `end`, and 0 for the others.
pub fn energy(first: usize, end: usize, spectrum: &[i16], out: &mut [u32]) -> Result {
    out.fill(0);
    match (spectrum.as_chunks().0.get(first..end), out.get_mut(first..end)) {
        (Some(spectrum), Some(out)) => each(spectrum, out, |[re, im]: [i16; 2]| {
            u32::from(re.unsigned_abs()).pow(2) + u32::from(im.unsigned_abs()).pow(2)
        }),
        _ => Err(Error::argument("the frequencies lie outside the spectrum")),
    }
}

/// The frequencies between the peaks of two neighbouring filters, where one falls and the next rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Band {
    first_frequency: u16,
    first_weight: u16,
    width: u16,
}

impl Band {
    /// `width` frequencies and as many weights, each from its own first.
    pub const fn new(first_frequency: u16, first_weight: u16, width: u16) -> Self {
        Self { first_frequency, first_weight, width }
    }
}

/// Applies triangular filters, such as a mel bank. There is one band more than there are filters:
/// filter `k` rises over band `k`, and falls over band `k + 1`.
pub fn filter_bank(
    bands: &[Band],
    energies: &[u32],
    falling: &[i16],
    rising: &[i16],
    out: &mut [u64],
) -> Result {
    Error::check_length(out.len() + 1, bands.len())?;
    let weigh = |band: &Band, weights: &[i16]| {
        let energies = energies.get(band.first_frequency.into()..)?.get(..band.width.into())?;
        let weights = weights.get(band.first_weight.into()..)?.get(..band.width.into())?;
        let products =
            energies.iter().zip(weights).map(|(&x, &weight)| i64::from(x) * i64::from(weight));
        Some(products.sum::<i64>())
    };
    for (out, bands) in out.iter_mut().zip(bands.windows(2)) {
        let (Some(rise), Some(fall)) = (weigh(&bands[0], rising), weigh(&bands[1], falling)) else {
            return Err(Error::argument("a band lies outside the spectrum or the weights"));
        };
        *out = rise.wrapping_add(fall) as u64;
    }
    Ok(())
}

/// Writes the nearest square roots, shifted right by `bits`. That is one number, and undoes [`amplify`](super::amplify).
pub fn square_root(x: &[u64], bits: &[i32], out: &mut [u32]) -> Result {
    Error::check_length(1, bits.len())?;
    each(x, out, |x| {
        // Rounding up never takes the root of 32 bits beyond 16, or that of 64 beyond 32.
        let (root, most) = match u32::try_from(x) {
            Ok(x) => (x.isqrt(), u16::MAX.into()),
            Err(_) => (x.isqrt() as u32, u32::MAX),
        };
        let is_nearer_above = x - u64::from(root).pow(2) > root.into() && root < most;
        (root + u32::from(is_nearer_above)).unbounded_shr(bits[0] as u32)
    })
}

/// Writes `scale * ln(x << shift)`, or 0 where that would be less.
pub fn log(shift: u32, scale: u32, x: &[u32], out: &mut [i16]) -> Result {
    /// In steps of 2^-16, like the logarithms.
    const LN_2: u64 = 45426;
    const HALF: u32 = 1 << 15;
    each(x, out, |x| {
        let x = x.unbounded_shl(shift).max(1);
        let fraction = (x << x.leading_zeros() >> 15 & 0xffff) as i32;
        let [low, high] = [0, 1].map(|next| i32::from(LOG_EXCESS[(fraction >> 9) as usize + next]));
        let excess = low + (((high - low) * (fraction & 511)) >> 16);
        let log2 = (x.ilog2() << 16) + (fraction + excess) as u32;
        let natural = ((LN_2 * u64::from(log2) + u64::from(HALF)) >> 16) as u32;
        (natural.wrapping_mul(scale).wrapping_add(HALF) >> 16).min(32767) as i16
    })
}

/// How far `log2(1 + x)` is above `x`, at `x = k / 128`, in steps of 2^-16.
static LOG_EXCESS: [u16; 129] = {
    let (mut table, mut k) = ([0; 129], 0);
    while k < 128 {
        // ln(1 + x) is 2 * (t + t³/3 + t⁵/5 + ...), where t = x / (2 + x).
        let x = k as f64 / 128.0;
        let (t, mut series, mut term) = (x / (2.0 + x), 0.0, 16);
        while term > 0 {
            term -= 1;
            series = series * t * t + 1.0 / (2 * term + 1) as f64;
        }
        table[k] = (65536.0 * (2.0 * t * series / core::f64::consts::LN_2 - x) + 0.5) as u16;
        k += 1;
    }
    table
};
