//! Floats to integers of up to 32 bits, as `as` converts them. The compiler does not vectorise `as` itself.

#![allow(unsafe_code)]

use super::dispatch;
use crate::Number;
use bytemuck::{cast_slice, cast_slice_mut};

/// Whether [`truncate`] converts `T` to `U`. Every value of `U` must fit an `i32`.
#[inline(always)]
pub(crate) fn truncates<T: Number, U: Number>() -> bool {
    T::IS_FLOAT
        && !U::IS_FLOAT
        && (size_of::<U>() < 4 || size_of::<U>() == 4 && U::LOWEST < U::NOUGHT)
}

/// `out[k] = x[k] as U`.
#[inline(always)]
pub(crate) fn truncate<T: Number, U: Number>(x: &[T], out: &mut [U]) {
    let (bits, is_signed) = (8 * size_of::<U>().min(4) as u32, U::LOWEST < U::NOUGHT);
    let high = (u32::MAX >> (32 - bits + u32::from(is_signed))) as i32;
    let range = [if is_signed { !high } else { 0 }, high];
    match size_of::<T>() {
        4 => from_f32(cast_slice(x), range, cast_slice_mut(out), size_of::<U>()),
        _ => from_f64(cast_slice(x), range, cast_slice_mut(out), size_of::<U>()),
    }
}

macro_rules! from {
    ($name:ident, $float:ty) => {
        /// Writes integers of so many `bytes`, which saturate at `low` and `high`.
        #[inline(never)]
        fn $name(x: &[$float], [low, high]: [i32; 2], out: &mut [u8], bytes: usize) {
            // `i32::MAX` rounds up to an `f32` that no longer fits.
            let (bottom, top) = (low as $float, (high as $float).min((i32::MAX as $float + 1.0).next_down()));
            macro_rules! each {
                ($word:ty) => {
                    for (out, &x) in cast_slice_mut::<u8, $word>(out).iter_mut().zip(x) {
                        let raised = if x > bottom { x } else { bottom };
                        let within = if raised < top { raised } else { top };
                        // SAFETY: it is finite, even if `x` is NaN, and its whole part is in the range of `i32`.
                        let whole: i32 = unsafe { within.to_int_unchecked() };
                        *out = if x.is_nan() { 0 } else if x > top { high } else { whole } as $word;
                    }
                };
            }
            dispatch!(narrow if true, match bytes {
                1 => each!(i8),
                2 => each!(i16),
                _ => each!(i32),
            });
        }
    };
}
from!(from_f32, f32);
from!(from_f64, f64);
