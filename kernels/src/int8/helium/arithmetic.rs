//! The sum and the product of two rows, four elements at a time.

use super::limits;
use crate::int8::arithmetic::HEADROOM;
use crate::int8::{Add, Mul};

#[inline(never)]
pub fn add(add: &Add, a: &[i8], b: &[i8], out: &mut [i8]) -> bool {
    let ([of_a, of_b], of_sum) = (add.operand_multipliers(), add.multiplier());
    if of_a.shift() > 0 || of_b.shift() > 0 || of_sum.shift() > 0 {
        return false;
    }
    assert!(!out.is_empty() && a.len() == out.len() && b.len() == out.len());
    // SAFETY: this reads an element of each operand for each of `out`, and writes that.
    unsafe {
        with_registers!(
            {
                [q5, q6, q7] = limits(add.output()),
                r0 = a.as_ptr(),
                r1 = b.as_ptr(),
                r2 = out.as_mut_ptr(),
                r3 = out.len(),
                r4 = add.zero_points()[0],
                r5 = add.zero_points()[1],
                r6 = of_a.mantissa(),
                r7 = of_b.mantissa(),
                r8 = of_sum.mantissa(),
                r9 = of_a.shift(),
                r10 = of_b.shift(),
                r11 = of_sum.shift(),
                r12 = if add.is_difference() { -1 } else { 1 },
            },
            "vdup.32 q3, r9",
            "vdup.32 q4, r10",
            "dlstp.32 lr, r3",
            "2: vldrb.s32 q0, [r0], #4",
            "vsub.i32 q0, q0, r4",
            "vshl.i32 q0, q0, #{headroom}",
            rescale!("q0", "r6", "q3", "q2"),
            "vldrb.s32 q1, [r1], #4",
            "vsub.i32 q1, q1, r5",
            "vshl.i32 q1, q1, #{headroom}",
            rescale!("q1", "r7", "q4", "q2"),
            "vmla.i32 q0, q1, r12",
            "vdup.32 q1, r11",
            rescale!("q0", "r8", "q1", "q2"),
            finish!(32),
            "vstrb.32 q0, [r2], #4",
            "letp lr, 2b";
            headroom = const HEADROOM,
        );
    }
    true
}

#[inline(never)]
pub fn mul(mul: &Mul, a: &[i8], b: &[i8], out: &mut [i8]) -> bool {
    assert!(!out.is_empty() && a.len() == out.len() && b.len() == out.len());
    // SAFETY: this reads an element of each operand for each of `out`, and writes that.
    unsafe {
        with_registers!(
            {
                [q5, q6, q7] = limits(mul.output()),
                r0 = a.as_ptr(),
                r1 = b.as_ptr(),
                r2 = out.as_mut_ptr(),
                r3 = out.len(),
                r4 = mul.zero_points()[0],
                r5 = mul.zero_points()[1],
                r6 = mul.multiplier().mantissa(),
                r7 = mul.multiplier().shift(),
            },
            "vdup.32 q3, r7",
            split_shifts!("q4", "q3"),
            "dlstp.32 lr, r3",
            "2: vldrb.s32 q0, [r0], #4",
            "vsub.i32 q0, q0, r4",
            "vldrb.s32 q1, [r1], #4",
            "vsub.i32 q1, q1, r5",
            "vmul.i32 q0, q0, q1",
            "vshl.s32 q0, q0, q4",
            rescale!("q0", "r6", "q3", "q1"),
            finish!(32),
            "vstrb.32 q0, [r2], #4",
            "letp lr, 2b",
        );
    }
    true
}
