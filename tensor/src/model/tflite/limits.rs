//! How much a file may ask for.

pub(super) use crate::model::limits::{Allowance, check};

/// The most that FlatBuffers' offsets can reach.
pub(crate) const FILE_BYTES: u64 = i32::MAX as u64;
/// For those of all the graphs together, and for those of a run, counting each turn of a loop.
pub(crate) const OPERATORS: u64 = 16_384;
/// For graphs that call graphs.
pub(super) const NESTING: u64 = 8;
/// For a model's inputs, for its outputs, and for the inputs of one operator.
pub(super) const ARRAYS: u64 = 256;
/// For the inputs and every operator's result together.
pub(super) const ACTIVATION_BYTES: u64 = 1 << 30;
/// For the multiplications of one run, and the elements that it reads and writes.
pub(super) const WORK: u64 = 1 << 34;
/// For the cells from a window's first tap to its last, and for its stride.
pub(super) const REACH: u64 = 1 << 16;
/// For the cells of a pool's window, so that their sum fits 32 bits.
pub(super) const POOLED: u64 = 1 << 23;
pub(crate) const POOLED_INT16: u64 = 1 << 16;
