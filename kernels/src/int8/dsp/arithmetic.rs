//! The sum and the product of two rows.

use super::operands;
use crate::int8::arithmetic::{ExactSum, HEADROOM};
use crate::int8::{Add, Mul};

#[inline(never)]
pub fn add(add: &Add, a: &[i8], b: &[i8], out: &mut [i8]) -> bool {
    let Some(ExactSum { exact, rounded, zero_points: zeros, unit, multiplier }) =
        add.with_exact_operand(a, b)
    else {
        return false;
    };
    assert!(!out.is_empty() && a.len() == out.len() && b.len() == out.len());
    // A half is a mantissa of 1, and then a shift.
    let first = multiplier.map_or([0, 1 << 31], operands);
    let (second, range) = (operands(add.multiplier()), out.as_mut_ptr_range());
    let frame = [
        exact.as_ptr() as usize,
        rounded.as_ptr() as usize,
        range.start as usize,
        range.end as usize,
        unit as usize,
        (-(zeros[0] as i32) * unit) as usize,
        (-(zeros[1] as i32) << HEADROOM) as usize,
        first[0],
        first[1],
        second[0],
        second[1],
        add.output().zero_point() as usize,
    ];
    // SAFETY: this reads an element of each operand for each of `out`, and writes that.
    unsafe {
        with_frame!(
            frame,
            "2: ldrsb r0, [r1], #1",
            "ldrsb lr, [r2], #1",
            "mla r0, r0, r5, r6",
            "add lr, r7, lr, lsl #20",
            "smmlar lr, lr, r8, lr",
            "add lr, lr, lr, asr #31",
            "smmlsr r0, lr, r9, r0",
            "smmlar r0, r0, r10, r0",
            "add r0, r0, r0, asr #31",
            "smmlsr r0, r0, r11, r12",
            "ssat r0, #8, r0",
            "strb r0, [r3], #1",
            "cmp r3, r4",
            "bne 2b",
        );
    }
    add.output().narrow(out);
    true
}

#[inline(never)]
pub fn mul(mul: &Mul, a: &[i8], b: &[i8], out: &mut [i8]) -> bool {
    if !mul.multiplier().is_small() {
        return false;
    }
    assert!(!out.is_empty() && a.len() == out.len() && b.len() == out.len());
    let ([mantissa, power], zeros) = (operands(mul.multiplier()), mul.zero_points());
    // SAFETY: this reads an element of each operand for each of `out`, and writes that.
    unsafe {
        dsp_asm!(
            "2: ldrsb {x}, [{a}], #1",
            "ldrsb {y}, [{b}], #1",
            "sub {x}, {x}, {zeros}, asr #24",
            "sub {y}, {zeros}",
            "smulbb {x}, {x}, {y}",
            "smmlar {x}, {x}, {mantissa}, {x}",
            "add {x}, {x}, {x}, asr #31",
            "smmlsr {x}, {x}, {power}, {zero}",
            "ssat {x}, #8, {x}",
            "strb {x}, [{out}], #1",
            "subs {count}, #1",
            "bne 2b",
            a = inout(reg) a.as_ptr() => _,
            b = inout(reg) b.as_ptr() => _,
            out = inout(reg) out.as_mut_ptr() => _,
            count = inout(reg) out.len() => _,
            // One register holds both, since the product takes only the low halves.
            zeros = in(reg) (zeros[0] as i32) << 24 | zeros[1] as u16 as i32,
            mantissa = in(reg) mantissa,
            power = in(reg) power,
            zero = in(reg) mul.output().zero_point() as i32,
            x = out(reg) _,
            y = out(reg) _,
            options(nostack),
        );
    }
    mul.output().narrow(out);
    true
}
