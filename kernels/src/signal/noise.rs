//! Estimating the steady noise in each band, and removing it.

use crate::{Error, Result};

/// Writes `f` of each position, level and noise.
#[inline(always)]
fn each_band(
    x: &[u32],
    noise: &[u32],
    out: &mut [u32],
    f: impl Fn(usize, u32, u32) -> u32,
) -> Result {
    Error::check_length(x.len(), noise.len())?;
    Error::check_length(x.len(), out.len())?;
    for (band, (out, (&x, &noise))) in out.iter_mut().zip(x.iter().zip(noise)).enumerate() {
        *out = f(band, x, noise);
    }
    Ok(())
}

/// Writes the next estimate of the noise: a weighted sum of the levels `x` and the last estimate.
///
/// `weights` has those two weights for the even bands, and then for the odd ones. `bits` is the number of
/// fractional bits of the noise, and then of the weights. With `is_capped`, the noise never exceeds the level.
pub fn track_noise(
    is_capped: bool,
    bits: &[u32; 2],
    weights: &[[u32; 2]; 2],
    x: &[u32],
    noise: &[u32],
    out: &mut [u32],
) -> Result {
    each_band(x, noise, out, |band, x, noise| {
        let (level, [new, old]) = (x.unbounded_shl(bits[0]), weights[band % 2].map(u64::from));
        let sum = (u64::from(level) * new).wrapping_add(u64::from(noise) * old);
        (sum.unbounded_shr(bits[1]) as u32).min(if is_capped { level } else { u32::MAX })
    })
}

/// Writes the levels less the noise, but at least the fraction `floor` of each. `bits` is as for [`track_noise`].
pub fn subtract_noise(
    floor: u32,
    bits: &[u32; 2],
    x: &[u32],
    noise: &[u32],
    out: &mut [u32],
) -> Result {
    each_band(x, noise, out, |_, x, noise| {
        let least = (u64::from(x) * u64::from(floor)).unbounded_shr(bits[1]) as u32;
        x.unbounded_shl(bits[0]).saturating_sub(noise).unbounded_shr(bits[0]).max(least)
    })
}

/// Per-channel amplitude normalisation (PCAN): multiplies each level by a gain that depends on its noise,
/// shifts it right, and compresses it.
///
/// `gains` has the gains for a noise of 0 and 1. Then it has four numbers for each power of two from 2 on: the
/// coefficients of a quadratic, and one that is not used.
pub fn normalize_gain(
    shift: u32,
    x: &[u32],
    noise: &[u32],
    gains: &[i16],
    out: &mut [u32],
) -> Result {
    let Some(gains) = gains.first_chunk::<125>() else {
        return Err(Error::Length { expected: 125, found: gains.len() });
    };
    each_band(x, noise, out, |_, x, noise| {
        let gain = if noise <= 2 {
            gains[noise as usize]
        } else {
            let [constant, linear, square] =
                [0, 1, 2].map(|k| i32::from(gains[4 * noise.ilog2() as usize - 2 + k]));
            let fraction = (noise << noise.leading_zeros() >> 21 & 0x3ff) as i32;
            let rise = (((square * fraction) >> 5) + (linear << 5)).wrapping_mul(fraction);
            ((rise.wrapping_add(1 << 14) >> 15) + constant) as i16
        };
        // The ratio has 12 fractional bits, and the result 6. It is `x² / 4` below 2, and `x - 1` from there on.
        let ratio = (u64::from(x) * u64::from(gain as u32)).unbounded_shr(shift) as u32;
        if ratio < 2 << 12 { (ratio * ratio) >> 20 } else { (ratio >> 6) - (1 << 6) }
    })
}
