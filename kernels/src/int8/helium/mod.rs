//! The inner loops in Helium, Arm's M-profile Vector Extension. `portable` documents the functions that it has too.
//!
//! As in `dsp`, each loop is one block of assembly, behind a safe function that checks every address
//! the block can reach. A partial vector is predicated, so nothing is read past the end of a slice.
//!
//! # Requantising
//!
//! `VQRDMULH` is the first rounding of a [`Multiplier`], and `VRSHL` the second. That one rounds halves up,
//! so a negative value is first lowered by 1, unless the output clamps it anyway.

#![allow(unsafe_code)]

/// Splits the shifts in `$right` into those to the left, and those to the right, which stay negative.
macro_rules! split_shifts {
    ($left:literal, $right:literal) => {
        concat!(
            concat!("vmov.i32 ", $left, ", #0\n"),
            concat!("vmax.s32 ", $left, ", ", $left, ", ", $right, "\n"),
            concat!("vsub.i32 ", $right, ", ", $right, ", ", $left),
        )
    };
}

/// Multiplies `$x` by a mantissa, and shifts it by `$right`, which is not positive. Without a `$spare`
/// register, which may be the mantissa's, a negative result may be 1 too great.
macro_rules! rescale {
    ($x:literal, $mantissa:literal, $right:literal $(, $spare:literal)?) => {
        concat!(
            concat!("vqrdmulh.s32 ", $x, ", ", $x, ", ", $mantissa, "\n"),
            $(
                concat!("vand ", $spare, ", ", $x, ", ", $right, "\n"),
                concat!("vshr.s32 ", $spare, ", ", $spare, ", #31\n"),
                concat!("vadd.i32 ", $x, ", ", $x, ", ", $spare, "\n"),
            )?
            concat!("vrshl.s32 ", $x, ", ", $x, ", ", $right),
        )
    };
}

/// Adds the output's zero point to `q0`, and clamps it. The lanes have `$bits` bits.
macro_rules! finish {
    ($bits:literal) => {
        concat!(
            concat!("vqadd.s", $bits, " q0, q0, q5\n"),
            concat!("vmax.s", $bits, " q0, q0, q6\n"),
            concat!("vmin.s", $bits, " q0, q0, q7"),
        )
    };
}

mod arithmetic;
mod copy;
mod depthwise;
mod frames;
mod pool;
mod product;

pub use arithmetic::{add, mul};
pub use copy::{copy_rows, fill};
pub use depthwise::{FEWEST_CHANNELS, LANES, Staged};
pub use frames::{dot_frames, finish_row};
pub use pool::{greatest, total};
pub use product::{Rows, multiply_rows, sum_row};

use super::assembly::fits;
use super::{Filters, Multiplier, Output};

/// How the assembly requantises a layer's sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// No multiplier shifts to the left, and nothing below the zero point is kept.
    Rectified,
    /// Any multipliers, and either sign.
    General,
}

impl Ending {
    pub const fn of(mut multipliers: &[Multiplier], output: Output) -> Self {
        while let [first, rest @ ..] = multipliers {
            if first.shift() > 0 {
                return Self::General;
            }
            multipliers = rest;
        }
        if output.min() >= output.zero_point() { Self::Rectified } else { Self::General }
    }
}

/// The assembly has already clamped.
#[inline(always)]
pub fn settle(_: &Filters<'_>, _: &mut [i8]) {}

/// What `finish!` reads from `q5`, `q6` and `q7`.
#[inline(always)]
fn limits(output: Output) -> [i32; 3] {
    [output.zero_point() as i32, output.min() as i32, output.max() as i32]
}

/// The bytes from one filter's multiplier to the next's, once it is checked that there is a filter, and that
/// each has a multiplier. A multiplier is two words: its mantissa, and its shift plus 32.
#[inline(always)]
fn multiplier_step(filters: &Filters<'_>) -> usize {
    let step = filters.is_per_channel() as usize;
    assert!(fits(filters.count(), step, 1, filters.multipliers.len()));
    step * size_of::<Multiplier>()
}

/// What takes a pointer from the end of a loop over `len` bytes, in whole vectors, to `step` after its start.
#[inline(always)]
fn onwards(step: usize, len: usize) -> usize {
    step.wrapping_sub((len + 15) & !15)
}
