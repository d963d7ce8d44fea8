//! Tests of `Tensor` through the public API. The values of each op are in the conformance cases.

mod attention;
mod creation;
mod derivatives;
mod errors;
mod export;
mod fast_paths;
mod fusion;
#[cfg(feature = "gpu")]
mod gpu;
mod inference;
mod jit;
mod long_sums;
mod loops;
mod numerics;
mod pads;
mod primitives;
mod programs;
mod scalar_functions;
mod sequences;
mod solve;
mod strips;
mod support;
mod vmap;
