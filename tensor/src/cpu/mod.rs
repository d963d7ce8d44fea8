//! The CPU as a target: eager kernels, threads, and compiled plans of fused loops.

pub(crate) mod accumulate;
pub(crate) mod descent;
pub(crate) mod eager;
pub(crate) mod fused;
mod inference;
mod kernel;
#[cfg(feature = "export")]
pub(crate) mod layers;
mod small;
mod split;
mod threads;
