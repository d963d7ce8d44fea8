//! What the loops in `dsp` and in `helium` share: the checks of their addresses, and a table of taps.

mod taps;

pub use taps::Taps;

/// Whether `count` runs of `len` elements, `step` apart, are some, and lie within `room`.
#[inline(always)]
pub fn fits(count: usize, step: usize, len: usize, room: usize) -> bool {
    count > 0 && far(count, step) + len as u64 <= room as u64
}

/// The distance from the first of `count` places, `step` apart, to the last.
#[inline(always)]
fn far(count: usize, step: usize) -> u64 {
    count.wrapping_sub(1) as u64 * step as u64
}
