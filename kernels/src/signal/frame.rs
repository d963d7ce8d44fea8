//! What prepares a frame of samples for the FFT.

use crate::quantized::{each, rows};
use crate::{Error, Result};

/// Multiplies each row of `x` by `weights`, shifts the products right, and saturates them.
pub fn window(shift: u32, x: &[i16], weights: &[i16], out: &mut [i16]) -> Result {
    for (row, out) in rows((x, weights.len()), (out, weights.len()))? {
        for (out, (&x, &weight)) in out.iter_mut().zip(row.iter().zip(weights)) {
            *out =
                ((i32::from(x) * i32::from(weight)) >> shift.min(31)).clamp(-32768, 32767) as i16;
        }
    }
    Ok(())
}

/// Writes one number: the bits by which `x` can be shifted left with no overflow. It is 0 for silence.
///
/// As in TensorFlow Lite Micro, a sample of -32768 hides itself and those before it.
pub fn headroom(x: &[i16], out: &mut [i32]) -> Result {
    Error::check_length(1, out.len())?;
    let peak = x.iter().fold(0_i16, |peak, &x| match x {
        _ if x > peak => x,
        _ if -i32::from(x) > i32::from(peak) => x.wrapping_neg(),
        _ => peak,
    });
    out[0] = if peak > 0 { peak.leading_zeros() as i32 - 1 } else { 0 };
    Ok(())
}

/// Shifts `x` left by `bits`, which is one number, such as its [`headroom`].
pub fn amplify(x: &[i16], bits: &[i32], out: &mut [i16]) -> Result {
    Error::check_length(1, bits.len())?;
    each(x, out, |x| x.unbounded_shl(bits[0] as u32))
}
