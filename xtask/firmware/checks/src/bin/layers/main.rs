//! The host's int8 checks, and random float layers, on a board. The portable loops, the DSP ones and those in Helium
//! must all equal the same naive loops on the same cases.

#![no_std]
#![no_main]

mod floats;
#[path = "../../../../../../kernels/tests/suite/int8/hostile.rs"]
mod hostile;
#[path = "../../../../../../kernels/tests/suite/int8/naive.rs"]
mod naive;

use floats::{float_convolutions, float_depthwise, float_products};
use hostile::{extremes, mismatches, wild_multipliers, wild_scales, wild_windows};
use keepdim_board_checks::suite;

macro_rules! checks {
    ($($naive:ident),*; $($other:ident),*) => {
        $(fn $naive() {
            naive::$naive(400);
        })*
        suite!($($naive,)* $($other),*);
    };
}

checks!(
    multipliers, convolutions, depthwise, dense, frames, pools, arithmetic, means;
    wild_windows, wild_multipliers, wild_scales, mismatches, extremes,
    float_convolutions, float_depthwise, float_products, takes_the_path_asked_for
);

fn takes_the_path_asked_for() {
    // Of the emulated boards, those with the DSP extension are those with hardware floating point.
    let is_expected = cfg!(target_abi = "eabihf") && option_env!("KEEPDIM_DSP") != Some("0");
    assert_eq!(keepdim_kernels::int8::USES_DSP, is_expected);
    let is_for_helium = ["cortex-m52", "cortex-m55", "cortex-m85"].contains(&env!("TARGET_CPU"));
    assert_eq!(keepdim_kernels::int8::USES_HELIUM, is_expected && is_for_helium);
}
