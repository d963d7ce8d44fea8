//! Functions that normalise each row of `size` elements.

use super::functions::look_up;
use super::rows;
use super::scaling::saturate;
use crate::Result;
use crate::int8::{Multiplier, Softmax, fixed};

/// Softmax in 16 bits, whose output has scale 2^-15.
///
/// `by` takes a difference of inputs to steps of 10/65535. The tables are as for
/// [`interpolate`](super::interpolate): `exp` of -10 to 0, and `1 / (1 + x)` of 0 to 1.
pub fn softmax(
    size: usize,
    by: &Multiplier,
    exp: &[i16; 513],
    reciprocal: &[i16; 513],
    x: &[i16],
    out: &mut [i16],
) -> Result {
    for (row, out) in rows((x, size), (out, size))? {
        let (greatest, mut total) = (row.iter().fold(i16::MIN, |a, &b| a.max(b)), 0_i32);
        for (out, &x) in out.iter_mut().zip(row) {
            let exponent = by.apply(i32::from(x) - i32::from(greatest));
            *out = look_up(exp, saturate(exponent.saturating_add(32767)));
            total = total.saturating_add((*out).into());
        }
        let (total, zeros) = (total.max(1), total.max(1).leading_zeros());
        // The total is brought to 1..2, with 16 fractional bits.
        let mantissa = (((total << (zeros - 1)) >> 13) + 1) >> 1;
        let scale = i32::from(look_up(reciprocal, saturate(mantissa - (3 << 15))));
        for out in out {
            let doubled = (2 * i64::from(i32::from(*out) * scale)) >> (31 - zeros);
            *out = ((doubled + 1) >> 1).clamp(0, 32767) as i16;
        }
    }
    Ok(())
}

/// [`Softmax`] with a 16-bit output, of scale 2^-16 and zero point -32768.
pub fn softmax_widening(size: usize, softmax: &Softmax, x: &[i8], out: &mut [i16]) -> Result {
    softmax.check()?;
    for (row, out) in rows((x, size), (out, size))? {
        let (greatest, total) = softmax.total(row);
        let zeros = total.leading_zeros();
        let reciprocal = fixed::one_over_one_plus((total << zeros) & i32::MAX);
        for (out, &x) in out.iter_mut().zip(row) {
            let share = fixed::multiply(reciprocal, softmax.exp(x, greatest));
            *out = saturate(fixed::shift_right(share, 27 - zeros) - 32768);
        }
    }
    Ok(())
}

/// The logarithm of [`Softmax`]. Its output has scale 1/16 and zero point 127. `back` is the inverse of the
/// softmax's multiplier.
pub fn log_softmax(
    size: usize,
    softmax: &Softmax,
    back: &Multiplier,
    x: &[i8],
    out: &mut [i8],
) -> Result {
    softmax.check()?;
    for (row, out) in rows((x, size), (out, size))? {
        let (greatest, total) = softmax.total(row);
        let log = fixed::log(total);
        // At this difference or below, the result would not fit Q5.
        let floor = back.apply(log.wrapping_add(i32::MIN)).max(-softmax.widest_gap() - 1);
        for (out, &x) in out.iter_mut().zip(row) {
            let difference = i32::from(x) - i32::from(greatest);
            let exponent = softmax.multiplier().apply(difference).wrapping_sub(log);
            *out = if difference > floor {
                saturate(fixed::shift_right(exponent, 22) + 127)
            } else {
                i8::MIN
            };
        }
    }
    Ok(())
}

/// Divides each row by its Euclidean length. The output has scale 1/128 and zero point 0.
pub fn normalize(size: usize, zero_point: i32, x: &[i8], out: &mut [i8]) -> Result {
    for (row, out) in rows((x, size), (out, size))? {
        let centre = |x: i8| i32::from(x).wrapping_sub(zero_point);
        let squares =
            row.iter().fold(0_i32, |sum, &x| sum.saturating_add(centre(x).wrapping_pow(2)));
        let by = fixed::inverse_sqrt(squares).shifted(7);
        super::each(row, out, |x| saturate(by.apply(centre(x))))?;
    }
    Ok(())
}
