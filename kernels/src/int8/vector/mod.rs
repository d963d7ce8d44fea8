//! A host's loops, on AVX2 or NEON. They read the same packed weights as the portable loops, and give the same bits.
//!
//! Each entry point takes the proof of the instruction set that [`current`] gives, and arguments that
//! have been checked. The scratch is sized for microcontrollers, so these keep their buffers on the stack instead: at most 64 KiB.

mod arithmetic;
mod depthwise;
mod panel;
mod product;
mod row;

pub(super) use arithmetic::{add, mul};
pub(super) use depthwise::{convolve_depthwise, takes_depthwise};
pub(super) use product::convolve;
pub(super) use row::{multiply_row, sum_row};

use crate::simd::integers::LANES;
pub(super) use crate::simd::integers::current;

/// The bytes that are read or written at a time. They fill one vector of pairs, or two of words.
const WIDTH: usize = 2 * LANES;

/// The bytes from `at` on, and zeros for those past the end.
#[inline(always)]
fn read(bytes: &[i8], at: usize) -> [i8; WIDTH] {
    #[cold]
    #[inline(never)]
    fn padded(rest: &[i8]) -> [i8; WIDTH] {
        let mut all = [0; WIDTH];
        write_part(rest, &mut all[..rest.len()]);
        all
    }
    let rest = &bytes[at..];
    if let Some(whole) = rest.first_chunk() { *whole } else { padded(rest) }
}

/// Writes as many of `bytes` as `out` has room for.
#[inline(always)]
fn write(bytes: [i8; WIDTH], out: &mut [i8]) {
    match out.len() {
        WIDTH.. => out[..WIDTH].copy_from_slice(&bytes),
        LANES => out.copy_from_slice(&bytes[..LANES]),
        _ => write_part(&{ bytes }, out),
    }
}

/// Kept out of line, so that the copies of a constant length are not merged into this call of `memcpy`.
#[inline(never)]
fn write_part(bytes: &[i8], out: &mut [i8]) {
    out.copy_from_slice(&bytes[..out.len()]);
}
