//! Holds a file to its format's limits. Its sizes are only claims, and its parts can be shared any number of
//! times, so a small one could otherwise take any amount of memory or time.

use super::error::{ErrorKind, Result};
use std::cell::Cell;

/// Refuses a `count` of `what` that is over `limit`.
pub(crate) fn check(what: &str, count: impl TryInto<u64>, limit: u64) -> Result<()> {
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
    pub fn for_file(bytes: u64) -> Self {
        let allowance = Self(Cell::new(16 << 20));
        allowance.add_file(bytes);
        allowance
    }

    pub fn add_file(&self, bytes: u64) {
        self.0.set(self.0.get().saturating_add(bytes.saturating_mul(64)));
    }

    pub fn spend(&self, bytes: impl TryInto<u64>) -> Result<()> {
        let left = bytes.try_into().ok().and_then(|bytes| self.0.get().checked_sub(bytes));
        left.map(|left| self.0.set(left)).ok_or_else(|| {
            ErrorKind::TooLarge.because("the file unpacks to over 64 times its size plus 16 MiB")
        })
    }
}
