//! Processors with no vector level.

use super::Level;

pub(super) fn has(_: Level) -> bool {
    false
}

macro_rules! native_dispatch {
    ($done:lifetime, narrow $isa:ident => $body:expr) => {};
    ($done:lifetime, $isa:ident => $body:expr) => {};
    ($done:lifetime, narrow $body:expr) => {};
}
pub(crate) use native_dispatch;
