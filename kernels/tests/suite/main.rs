//! Each kernel against a naive loop, on seeded random strided inputs, at every level.

mod attention;
mod elementwise;
mod float;
mod fused;
mod index;
mod int8;
mod math;
mod numerics;
mod packed;
mod products;
mod reduce;
mod signal;
mod support;
mod wild;
