//! The CPU as a target: eager kernels, threads, and compiled plans of fused loops.

pub(crate) mod accumulate;
pub(crate) mod eager;
pub(crate) mod fused;
pub(crate) mod int8;
mod kernel;
mod split;
mod threads;
