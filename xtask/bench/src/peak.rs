//! The time of a matrix product's multiply-adds alone, on the widest registers. It shares no code
//! with keepdim, not even the choice of those.

#![allow(unsafe_code)]

use crate::table::Workload;
use std::hint::black_box;

/// Enough independent sums to fill the pipelines, and few enough for 16 registers.
const SUMS: usize = 12;

pub fn work(workload: &Workload) -> Option<impl Fn() -> Vec<()>> {
    let [a, b] = &workload.shapes[..] else { return None };
    let (count, multiply) = (a.iter().product::<usize>() * b.last()?, widest()?);
    Some(move || {
        // SAFETY: `widest` found the features that the function enables.
        unsafe { multiply(count) };
        Vec::new()
    })
}

/// A function that does so many multiply-adds on vectors of `$len`.
macro_rules! multiply {
    ($feature:literal, $len:literal, $splat:ident, $mul_add:ident) => {{
        #[target_feature(enable = $feature)]
        fn multiply(count: usize) {
            let (factor, term) = black_box(($splat(0.5), $splat(0.25)));
            let mut sums = black_box([term; SUMS]);
            for _ in 0..count / (SUMS * $len) {
                for sum in &mut sums {
                    *sum = $mul_add(*sum, factor, term);
                }
            }
            black_box(sums);
        }
        Some(multiply as unsafe fn(usize))
    }};
}

fn widest() -> Option<unsafe fn(usize)> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::*;
        if is_x86_feature_detected!("avx512f") {
            return multiply!("avx512f", 16, _mm512_set1_ps, _mm512_fmadd_ps);
        }
        if is_x86_feature_detected!("fma") {
            return multiply!("fma", 8, _mm256_set1_ps, _mm256_fmadd_ps);
        }
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("neon") {
        use std::arch::aarch64::*;
        return multiply!("neon", 4, vdupq_n_f32, vfmaq_f32);
    }
    None
}
