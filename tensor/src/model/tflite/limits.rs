//! How much a file may ask for. Its sizes are only claims, and its parts can be shared any number of
//! times, so a small one could otherwise take any amount of memory or time.

use super::{ErrorKind, Result};
use std::cell::Cell;

/// The most that FlatBuffers' offsets can reach.
pub(super) const FILE_BYTES: u64 = i32::MAX as u64;
/// In all the graphs together.
pub(super) const OPERATORS: u64 = 4096;
/// For the operators of a run, counting each turn of a loop.
pub(super) const UNROLLED: u64 = 16_384;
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
pub(super) const POOLED_INT16: u64 = 1 << 16;

/// Refuses a `count` of `what` that is over `limit`.
pub(super) fn check(what: &str, count: impl TryInto<u64>, limit: u64) -> Result<()> {
    match count.try_into().unwrap_or(u64::MAX) {
        count if count <= limit => Ok(()),
        count => {
            Err(ErrorKind::TooLarge
                .because(format!("{count} {what} are over the limit of {limit}")))
        }
    }
}

/// The bytes that importing may still unpack from a file, or compute from its constants.
pub(super) struct Allowance(Cell<u64>);

impl Allowance {
    pub fn for_file(bytes: usize) -> Self {
        Self(Cell::new(64 * bytes as u64 + (16 << 20)))
    }

    pub fn spend(&self, bytes: impl TryInto<u64>) -> Result<()> {
        let left = bytes.try_into().ok().and_then(|bytes| self.0.get().checked_sub(bytes));
        left.map(|left| self.0.set(left)).ok_or_else(|| {
            ErrorKind::TooLarge.because("the file unpacks to over 64 times its size plus 16 MiB")
        })
    }
}
