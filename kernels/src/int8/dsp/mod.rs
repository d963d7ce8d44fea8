//! The inner loops in Arm's DSP instructions. `portable` documents what each function does.
//!
//! Each loop is one block of assembly, so its speed does not depend on the level of optimisation,
//! behind a safe function that checks every address the block can reach.
//!
//! `SXTB16` widens a word of four elements into a pair of its even ones and a pair of its odd ones,
//! and `SMLAD` adds the two products of two such pairs to a sum.
//!
//! # Requantising
//!
//! For a small [`Multiplier`], each rounding is one instruction. `SMMLAR x, x, d, x` rounds
//! `x * (d + 2^32) / 2^32`, which is the first when `d` is twice the mantissa, wrapped. `SMMLSR`
//! with `-2^(32 + shift)` is the second, and adds the zero point. It rounds halves up, so a
//! negative value is first lowered by 1, unless the output clamps it anyway.

#![allow(unsafe_code)]

/// Runs assembly that may use every register. The twelve words of `frame` start out both in `r1` to
/// `r12`, and at `sp` upwards, where they may be overwritten.
macro_rules! with_frame {
    ($frame:expr, $($line:expr),* $(,)? $(; $($constants:tt)*)?) => {{
        let frame: &[usize; 12] = &$frame;
        // The compiler lends neither r6 nor r7, so the block saves registers itself.
        dsp_asm!(
            "push {{r4-r11}}",
            "ldm r0, {{r1-r12}}",
            "push {{r1-r12}}",
            $($line,)*
            "add sp, #48",
            "pop {{r4-r11}}",
            $($($constants)*)?
            inout("r0") frame => _,
            out("r1") _, out("r2") _, out("r3") _, out("r12") _, out("lr") _,
        )
    }};
}

/// `asm!` with the DSP instructions allowed. On Armv8-M, only naming a core that has them does
/// that.
macro_rules! dsp_asm {
    ($($rest:tt)*) => { core::arch::asm!(env!("KEEPDIM_DSP_DIRECTIVE"), $($rest)*) };
}

/// Stores at `sp + $slot` the address that is `$back` bytes before the next label `4`, for a jump
/// into an unrolled loop. It overwrites `r0`.
macro_rules! store_entry {
    ($back:literal, $slot:literal) => {
        // The assembler resolves `adr` as if its section were aligned to a word, so make it so.
        concat!(
            ".balign 4\n",
            concat!("adr r0, 4f; sub r0, ", $back, "\n"),
            concat!("orr r0, #1; str r0, [sp, #", $slot, "]"),
        )
    };
}

/// An unrolled loop body from label `3` to label `4`: `$count` copies of some lines. The assembler refuses it
/// unless each copy takes `$bytes`, which is what the jump into it assumes.
macro_rules! unrolled {
    ($count:expr, $bytes:expr, $($line:expr),+ $(,)?) => {
        concat!(
            "3:\n.rept ", $count, "\n", $($line, "\n",)+ ".endr\n4:\n",
            // `.org` cannot move backwards, so the first holds the body to at most that size, and
            // the second to at least.
            ".org 3b + ", $count, " * ", $bytes, "\n",
            ".org 4b",
        )
    };
}

/// A line of assembly for each of some registers, which it calls `\x`.
macro_rules! each {
    ($registers:literal: $line:literal) => {
        concat!(".irp x, ", $registers, "\n", $line, "\n.endr")
    };
}

mod arithmetic;
mod depthwise;
mod frames;
mod pool;
mod product;
mod widen;

pub use arithmetic::{add, mul};
pub use depthwise::{FEWEST_CHANNELS, LANES, Staged};
pub use frames::dot_frames;
pub use pool::{greatest, total};
pub use product::{dot_row, finish_row, multiply_tiles};
pub use widen::{copy_rows, fill, widen_into_tile, widen_row, widen_tiles};

use super::assembly::fits;
use super::{Filters, Multiplier, Output};

/// How the assembly ends a sum. It knows these by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Requantises, where nothing below the zero point is kept.
    Rectified = 0,
    /// Requantises either sign.
    Signed = 1,
    /// Writes the sum for Rust to requantise, since some multiplier is not small.
    Raw = 2,
}

impl Ending {
    pub const fn of(multipliers: &[Multiplier], output: Output) -> Self {
        if !Multiplier::are_small(multipliers) {
            return Self::Raw;
        }
        if output.min() >= output.zero_point() { Self::Rectified } else { Self::Signed }
    }
}

/// The assembly only saturates to `i8`. Converters give a layer all of that range, so this pass
/// seldom has anything to do.
#[inline(always)]
pub fn settle(filters: &Filters<'_>, out: &mut [i8]) {
    filters.output.narrow(out);
}

/// The operands of `SMMLAR` and `SMMLSR` for a small multiplier.
#[inline(always)]
fn operands(multiplier: Multiplier) -> [usize; 2] {
    let power = usize::MAX.unbounded_shl((32 + multiplier.shift()) as u32);
    [(multiplier.mantissa() as usize) << 1, power]
}

/// How many of `steps` to take in the first turn of an unrolled loop, so as to leave whole turns.
#[inline(always)]
fn first_turn(steps: usize, unrolled: usize) -> usize {
    if steps == 0 { 0 } else { (steps - 1) % unrolled + 1 }
}
