//! Sums and products of two rows of one length.

use super::{WIDTH, read, write};
use crate::int8::arithmetic::HEADROOM;
use crate::int8::{Add, Mul, Multiplier, Output};
use crate::simd::integers::{Integers, LANES};

pub fn add<I: Integers>(isa: I, add: &Add, rows: [&[i8]; 2], out: &mut [i8]) {
    isa.vectorize(
        #[inline(always)]
        || {
            let [a, b] = add.operand_multipliers();
            let (scales, gain) =
                ([isa.uniform_scale(a), isa.uniform_scale(b)], isa.splat(1 << HEADROOM));
            let ending = (add.multiplier(), add.output());
            combine(
                isa,
                rows,
                add.zero_points(),
                ending,
                out,
                #[inline(always)]
                |a, b| {
                    let (a, b) = (
                        isa.rescale(isa.mul(a, gain), &scales[0]),
                        isa.rescale(isa.mul(b, gain), &scales[1]),
                    );
                    isa.add(a, if add.is_difference() { isa.mul(b, isa.splat(-1)) } else { b })
                },
            );
        },
    );
}

pub fn mul<I: Integers>(isa: I, mul: &Mul, rows: [&[i8]; 2], out: &mut [i8]) {
    isa.vectorize(
        #[inline(always)]
        || {
            let ending = (mul.multiplier(), mul.output());
            combine(
                isa,
                rows,
                mul.zero_points(),
                ending,
                out,
                #[inline(always)]
                |a, b| isa.mul(a, b),
            );
        },
    );
}

/// Requantises `operation` of the operands less their zero points.
#[inline(always)]
fn combine<I: Integers>(
    isa: I,
    [a, b]: [&[i8]; 2],
    zero_points: [i8; 2],
    (multiplier, output): (Multiplier, Output),
    out: &mut [i8],
    operation: impl Fn(I::Words, I::Words) -> I::Words,
) {
    let offsets = [isa.splat(-i32::from(zero_points[0])), isa.splat(-i32::from(zero_points[1]))];
    let scale = isa.uniform_scale(multiplier);
    for (piece, out) in out.chunks_mut(WIDTH).enumerate() {
        let (a, b, mut results) = (read(a, piece * WIDTH), read(b, piece * WIDTH), offsets);
        for (half, result) in results.iter_mut().enumerate() {
            let a = isa.add(isa.widen(&a.as_chunks::<LANES>().0[half]), offsets[0]);
            let b = isa.add(isa.widen(&b.as_chunks::<LANES>().0[half]), offsets[1]);
            *result = isa.rescale(operation(a, b), &scale);
        }
        write(isa.finish(results, output), out);
    }
}
