//! Fixed-point functions that round at the same steps as gemmlowp's, which TensorFlow Lite uses.
//!
//! `Qn` is an `i32` with `n` integer bits and `31 - n` fractional ones.

use super::Multiplier;

/// The nearest that Q0 comes to 1.
pub const ONE: i32 = i32::MAX;

/// `a * b / 2^31`, with halves rounded up. The integer bits of the two add.
#[inline(always)]
pub fn multiply(a: i32, b: i32) -> i32 {
    // Only `i32::MIN` squared would overflow, and no caller has that on both sides.
    if cfg!(thumb1) {
        return multiply_by_halves(a, b);
    }
    ((a as i64 * b as i64 + (1 << 30)) >> 31) as i32
}

/// [`multiply`], for a `b` that is not negative.
#[cfg(not(any(dsp, helium)))]
#[inline(always)]
pub fn multiply_positive(a: i32, b: i32) -> i32 {
    if cfg!(thumb1) {
        return multiply_by_halves(a, b);
    }
    let doubled = a as i64 * ((b as u32) << 1) as i64;
    (doubled >> 32) as i32 + (doubled as u32 >> 31) as i32
}

/// [`multiply`] by four products of 16-bit halves, for a processor with no 64-bit product.
#[inline(always)]
fn multiply_by_halves(a: i32, b: i32) -> i32 {
    let ([a_high, a_low], [b_high, b_low]) = ([a >> 16, a & 0xffff], [b >> 16, b & 0xffff]);
    // Both are in steps of 2^16, and neither can overflow.
    let first = a_high * b_low + ((a_low as u32 * b_low as u32) >> 16) as i32;
    let second = a_low * b_high + (first & 0xffff) + (1 << 14);
    (a_high * b_high + (first >> 16)).wrapping_mul(2).wrapping_add(second >> 15)
}

/// `x / 2^bits`, with halves rounded away from zero. `bits` is below 32.
#[inline(always)]
pub fn shift_right(x: i32, bits: u32) -> i32 {
    let mask = !(u32::MAX << bits) as i32;
    (x >> bits) + ((x & mask) > (mask >> 1) - (x >> 31)) as i32
}

/// e to a power that is not positive and has `integer_bits` of at most 5, in Q0.
pub fn exp(x: i32, integer_bits: u32) -> i32 {
    /// e to the powers -1/4, -1/2, -1 and so on.
    const FACTORS: [i32; 7] =
        [1_672_461_947, 1_302_514_674, 790_015_084, 290_630_308, 39_332_535, 720_401, 242];
    if x == 0 {
        return ONE;
    }
    let quarter = 1 << (29 - integer_bits);
    let rest = (x & (quarter - 1)) - quarter;
    let mut quarters = rest.wrapping_sub(x) >> (29 - integer_bits);
    let mut result = exp_of_last_quarter(rest << integer_bits);
    for &factor in &FACTORS {
        if quarters & 1 == 1 {
            result = multiply(result, factor);
        }
        quarters >>= 1;
    }
    result
}

/// e to a power in `-1/4..0`, from five terms of its series around -1/8. Both are Q0.
fn exp_of_last_quarter(x: i32) -> i32 {
    const AT_CENTRE: i32 = 1_895_147_668;
    const THIRD: i32 = 715_827_883;
    let x = x + (1 << 28);
    let square = multiply(x, x);
    let (cube, fourth) = (multiply(square, x), multiply(square, square));
    let higher = shift_right(multiply(shift_right(fourth, 2) + cube, THIRD) + square, 1);
    AT_CENTRE.wrapping_add(multiply(AT_CENTRE, x + higher))
}

/// `2 / (1 + x)` in Q2, for `x` from 0 to 1 in Q0, by three steps of Newton's method.
fn two_over_one_plus(x: i32) -> i32 {
    let half = (x >> 1) + (1 << 30);
    // The first guess is 48/17 - 32/17 * half.
    let mut guess = 1_515_870_810 + multiply(half, -1_010_580_540);
    for _ in 0..3 {
        guess += 4 * multiply(guess, (1 << 29) - multiply(half, guess));
    }
    guess
}

/// `1 / (1 + x)` for `x` from 0 to 1. Both are Q0.
pub fn one_over_one_plus(x: i32) -> i32 {
    two_over_one_plus(x).saturating_mul(2)
}

/// The logistic function, from Q4 to Q0.
pub fn logistic(x: i32) -> i32 {
    let of_magnitude = one_over_one_plus(exp(x.wrapping_abs().wrapping_neg(), 4));
    match x {
        0 => 1 << 30,
        1.. => of_magnitude,
        _ => ONE - of_magnitude,
    }
}

/// The hyperbolic tangent, from Q4 to Q0.
pub fn tanh(x: i32) -> i32 {
    // Reading Q4 as Q5 doubles it.
    let decay = exp(x.wrapping_abs().wrapping_neg(), 5);
    (two_over_one_plus(decay) - (1 << 29)).saturating_mul(4).saturating_mul(x.signum())
}

/// `1 / sqrt(x)` for a whole number, by five steps of Newton's method. An `x` below 1 counts as 1.
pub fn inverse_sqrt(x: i32) -> Multiplier {
    const SQRT_HALF: i32 = 1_518_500_250;
    if x <= 1 {
        return Multiplier::new(ONE, 0);
    }
    // Powers of 4 bring it to 2^27..2^29, where half of it is from 1/4 to 1 in Q3.
    let pairs = (x.leading_zeros() as i32 - 1) / 2 - 1;
    let scaled = if pairs < 0 { x >> 2 } else { x << (2 * pairs) };
    let (half, mut root) = (shift_right(scaled >> 1, 1), 1 << 28);
    for _ in 0..5 {
        let cube = multiply(multiply(root, root), root).saturating_mul(1 << 6);
        root = (multiply(3 << 27, root) - multiply(half, cube)).saturating_mul(1 << 3);
    }
    let (mantissa, shift) = (multiply(root, SQRT_HALF), pairs - 11);
    Multiplier::new(mantissa << shift.max(0), shift.min(0))
}

/// The natural logarithm of a Q12 that is at least 1, in Q5.
///
/// The argument is split into a power of √2 and a rest near the fourth root of 1/2. A rational function gives
/// the logarithm of the rest.
pub fn log(x: i32) -> i32 {
    const LN_2: i32 = 1_488_522_236;
    const SQRT_HALF: i32 = 1_518_500_250;
    const CENTRE: i32 = 1_805_811_301;
    const NUMERATOR: i32 = 117_049_297;
    const DENOMINATOR: [i32; 3] = [1_057_819_769, 127_690_142, 638_450_708];
    let double = |x: i32, times: u32| (i64::from(x) << times).min(ONE.into()) as i32;
    // There are two ways to split it. The powers are Q6, and each includes the centre's quarter.
    let (zeros, other_zeros) = (x.leading_zeros(), multiply(x, SQRT_HALF).leading_zeros() - 1);
    let rest = double(multiply(x << (zeros - 1), SQRT_HALF), 1).min(double(x, other_zeros));
    let power = (4 * (12 - zeros as i32) + 1).max(4 * (12 - other_zeros as i32) - 1) << 23;

    let (mean, gap) = (((i64::from(rest) + i64::from(CENTRE) + 1) / 2) as i32, 2 * (rest - CENTRE));
    let square = multiply(gap, gap);
    let numerator = multiply(gap, rest) + multiply(multiply(gap, square), NUMERATOR);
    let [constant, of_square, of_gap] = DENOMINATOR;
    let excess =
        multiply(mean, constant + gap + multiply(of_square, square)) + multiply(of_gap, gap);
    let of_rest = multiply(shift_right(numerator, 6), one_over_one_plus(excess));
    (multiply(power, LN_2) + of_rest).saturating_mul(2)
}
