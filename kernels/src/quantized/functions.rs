//! Functions of one element.

use super::scaling::saturate;
use super::{Bounds, Integer, Scaling, Term, each};
use crate::int8::{Multiplier, fixed};
use crate::{Error, Number, Result};

/// [`Scaling::quantize`].
pub fn quantize<T: Integer>(to: &Scaling, x: &[f32], out: &mut [T]) -> Result {
    to.quantize(x, out)
}

/// [`Scaling::dequantize`].
pub fn dequantize<T: Integer>(from: &Scaling, x: &[T], out: &mut [f32]) -> Result {
    from.dequantize(x, out)
}

/// Writes the same real values in another scaling, and perhaps in another type.
pub fn rescale<T: Integer, U: Integer>(
    term: &Term,
    bounds: &Bounds,
    x: &[T],
    out: &mut [U],
) -> Result {
    each(x, out, |x| bounds.finish(term.of(x)))
}

/// Like [`rescale`], with the first term for what stands for 0 or more, and the second for the rest. With `negates`,
/// the second is negated after it is rounded.
pub fn rectify<T: Integer>(
    negates: bool,
    [above, below]: &[Term; 2],
    bounds: &Bounds,
    x: &[T],
    out: &mut [T],
) -> Result {
    each(x, out, |x| {
        bounds.finish(match above.centre(x) {
            0.. => above.of(x),
            _ if negates => below.of(x).wrapping_neg(),
            _ => below.of(x),
        })
    })
}

/// The square root, from the first scaling to the second. It is worked out in `f32`, and rounds down. A negative
/// input counts as 0.
pub fn sqrt<T: Integer>([from, to]: &[Scaling; 2], x: &[T], out: &mut [T]) -> Result {
    each(x, out, |x| {
        let real = from.scale() * x.into().saturating_sub(from.zero_point()).max(0) as f32;
        saturate(((libm::sqrtf(real) / to.scale()) as i32).saturating_add(to.zero_point()))
    })
}

/// `1 / sqrt(x)`. `by` is `1 / (sqrt(input scale) * output scale)`. An input of 0 or less gives the upper bound.
pub fn rsqrt<T: Integer>(
    zero_point: i32,
    by: &Multiplier,
    bounds: &Bounds,
    x: &[T],
    out: &mut [T],
) -> Result {
    /// The fractional bits of the root, so that it survives as an integer.
    const BITS: i32 = 20;
    each(x, out, |x| match x.into().wrapping_sub(zero_point) {
        ..=0 => bounds.clamp(i32::MAX),
        steps => {
            let root = fixed::inverse_sqrt(steps).shifted(BITS).apply(1);
            bounds.finish(by.shifted(-BITS).apply(root))
        }
    })
}

/// Any smooth function, from its values at every 128th input from -32768 to 32768.
pub fn interpolate(table: &[i16; 513], x: &[i16], out: &mut [i16]) -> Result {
    each(x, out, |x| look_up(table, x))
}

#[inline(always)]
pub(super) fn look_up(table: &[i16; 513], x: i16) -> i16 {
    let at = (256 + (x >> 7)) as usize;
    let rise = i32::from(table[at + 1].wrapping_sub(table[at]));
    table[at].wrapping_add(((rise * i32::from(x & 127) + 64) >> 7) as i16)
}

/// Copies the bytes of `x` to elements of another type. It unpacks the cells of an [`lstm`](super::lstm).
pub fn reinterpret<T: Number, U: Number>(x: &[T], out: &mut [U]) -> Result {
    Error::check_length(size_of_val(x), size_of_val(out))?;
    bytemuck::cast_slice_mut::<U, u8>(out).copy_from_slice(bytemuck::cast_slice(x));
    Ok(())
}
