//! The inner loops in Helium, four floats to a vector. As in `int8`, each is one block of assembly, behind a safe
//! function that checks every address the block can reach.
//!
//! Helium fuses each multiply with its add, and flushes subnormal numbers to zero. Whether a column or a channel takes
//! these loops depends on the layer alone, so a result still does not depend on how many rows are computed with it.

#![allow(unsafe_code)]

/// Clamps the first `$count` of `q0` to `q3` as `Clamp::apply` does. Bit 0 of `$flags` is set if `q5` is a lower bound, and bit 1
/// if `q6` is an upper one. Of Helium's comparisons, `ge` is false for NaN, and `le` is not.
macro_rules! clamp {
    ($count:literal, $flags:literal) => {
        concat!(
            concat!("tst ", $flags, ", #1; beq 8f\n"),
            first!($count: r"vpt.f32 ge, q5, q\n; vmovt q\n, q5"),
            concat!("8: tst ", $flags, ", #2; beq 9f\n"),
            first!($count: r"vpt.f32 ge, q\n, q6; vmovt q\n, q6"),
            "9:",
        )
    };
}

/// A line of assembly for each number below `$count`, which it calls `\n`. There are at most four.
macro_rules! first {
    ($count:literal: $line:literal) => {
        concat!(".irp n, 0, 1, 2, 3\n.if \\n < ", $count, "\n", $line, "\n.endif\n.endr\n")
    };
}

mod depthwise;
mod product;

pub(super) use depthwise::convolve_window;
pub(super) use product::{Strided, interleave};

use super::filters::Clamp;

/// The bits of the two bounds, and the flags that `clamp!` reads.
#[inline(always)]
fn bounds(Clamp { low, high }: Clamp) -> ([u32; 2], usize) {
    let bits = [low.unwrap_or(0.0).to_bits(), high.unwrap_or(0.0).to_bits()];
    (bits, low.is_some() as usize | (high.is_some() as usize) << 1)
}
