//! The streams of `keepdim`'s generator, SplitMix64, many numbers at a time.
//!
//! This is not part of the public API. The state only counts, so each draw can be made without those before
//! it. The loops have no branches, and the compiler vectorises them.

use crate::TILE;
use crate::simd::{FloatLanes, Isa, Lanes, dispatch};
use core::f32::consts::{FRAC_2_PI, TAU};
use core::f64::consts::FRAC_PI_2;

/// What each draw adds to the state.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// The state after so many `draws`.
#[inline]
pub fn skip(state: u64, draws: u64) -> u64 {
    state.wrapping_add(draws.wrapping_mul(STEP))
}

/// Moves `state` on, and gives 64 random bits.
#[inline(always)]
pub fn next(state: &mut u64) -> u64 {
    *state = state.wrapping_add(STEP);
    let bits = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// A float in `[0, 1)`, from the top 24 bits of a draw.
#[inline(always)]
fn unit(state: &mut u64) -> f32 {
    (next(state) >> 40) as i32 as f32 * (f32::EPSILON / 2.0)
}

/// Fills `out` with floats in `[0, 1)`, from one draw each.
#[inline(never)]
pub fn uniform(state: &mut u64, out: &mut [f32]) {
    *state = dispatch!(_isa => {
        let mut state = *state;
        for out in &mut *out {
            *out = unit(&mut state);
        }
        state
    });
}

/// Fills `out` with standard normal floats, by the Box-Muller transform of two draws each.
#[inline(never)]
pub fn normal(state: &mut u64, out: &mut [f32]) {
    let mut squares = [0.0; TILE / 2];
    for out in out.chunks_mut(TILE / 2) {
        // Each of these loops takes every other draw. Short loops let the processor overlap more of their turns.
        *state = dispatch!(isa => {
            let [mut first, mut second] = [*state; 2];
            for square in &mut squares[..out.len()] {
                *square = 1.0 - unit(&mut first);
                next(&mut first);
            }
            for out in &mut *out {
                next(&mut second);
                *out = TAU * unit(&mut second);
            }
            for square in &mut squares[..out.len()] {
                *square = -2.0 * log(*square);
            }
            for out in &mut *out {
                *out = cos(*out);
            }
            let zero = isa.f32s(0.0);
            for (out, squares) in out.chunks_mut(zero.len()).zip(squares.chunks_exact(zero.len())) {
                (zero.load(squares).sqrt() * zero.load_some(out)).store_some(out);
            }
            second
        });
    }
}

// A seed must give the same numbers here as one at a time, where `libm` computes them. So these two use the
// coefficients of its polynomials, and have its bits for each of the 2^24 arguments that a draw can give.

/// `libm::logf` of a positive, normal `x`.
#[inline(always)]
fn log(x: f32) -> f32 {
    const ROOT_HALF: u32 = 0x3f35_04f3;
    const SERIES: [u32; 4] = [0x3f2a_aaaa, 0x3ecc_ce13, 0x3e91_e9ee, 0x3e78_9e26];
    let ([a, b, c, d], [high, low]) =
        (SERIES.map(f32::from_bits), [0x3f31_7180, 0x3717_f7d1].map(f32::from_bits));
    // x = 2^n (1 + f), and `high + low` is ln 2.
    let moved = x.to_bits().wrapping_sub(ROOT_HALF);
    let (n, f) =
        ((moved as i32 >> 23) as f32, f32::from_bits((moved & 0x7f_ffff) + ROOT_HALF) - 1.0);
    let s = f / (2.0 + f);
    let (z, half_square) = (s * s, 0.5 * f * f);
    let w = z * z;
    let series = z * (a + w * c) + w * (b + w * d);
    s * (half_square + series) + n * low - half_square + f + n * high
}

/// `libm::cosf` of an `x` from 0 to 2π.
#[inline(always)]
fn cos(x: f32) -> f32 {
    /// Adding this rounds to a whole number, which is left in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    const COS: [f64; 4] = [
        -0.499_999_997_251_031,
        0.041_666_623_323_739_06,
        -0.001_388_676_377_460_993,
        2.439_044_879_627_741e-5,
    ];
    const SIN: [f64; 4] = [
        -0.166_666_666_416_265_24,
        0.008_333_329_385_889_463,
        -1.983_933_483_609_663_2e-4,
        2.718_311_493_989_822e-6,
    ];
    let rounded = x * FRAC_2_PI + ROUNDER;
    let r = f64::from(x) - f64::from(rounded - ROUNDER) * FRAC_PI_2;
    let (quadrant, z) = (rounded.to_bits(), r * r);
    let series = |[a, b, c, d]: [f64; 4]| (1.0 + z * a) + z * z * (b + z * (c + z * d));
    let (cosine, sine) = (series(COS) as f32, (r * series(SIN)) as f32);
    let y = if quadrant & 1 == 0 { cosine } else { sine };
    f32::from_bits(y.to_bits() ^ ((quadrant + 1) & 2) << 30)
}

#[test]
fn the_logarithm_and_the_cosine_have_the_bits_of_libm_for_every_draw() {
    // Other processors are tested under slow emulation.
    let step = if cfg!(target_arch = "x86_64") { 1 } else { 61 };
    for draw in (0..1 << 24).step_by(step).map(|k| k as f32 * (f32::EPSILON / 2.0)) {
        assert_eq!(log(1.0 - draw).to_bits(), libm::logf(1.0 - draw).to_bits());
        assert_eq!(cos(TAU * draw).to_bits(), libm::cosf(TAU * draw).to_bits());
    }
}
