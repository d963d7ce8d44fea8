//! The inner loops of `keepdim`'s fuser, which work on one small tile of rows at a time.
//!
//! This is not part of the public API. It may change in any release, and it trusts its arguments:
//! wrong ones panic.

mod chain;
mod fold;
mod sparse;

use crate::copy::{Axis, copy_axes};
pub use crate::lookahead::Lookahead;
pub use crate::reduce::powers::Powers;
pub use crate::simd::cache::streaming_pays;
use crate::view::step;
pub use chain::{End, Link, Opcode, Room, SPILL, chain};
pub use fold::{add_exactly, fold, identity, locate, rank, settle};
pub use sparse::{Picks, pick, scatter};

/// The number of rows in a tile, and their length.
pub type Tile = [usize; 2];

/// Where a tile's elements lie in a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The position of the first.
    pub start: usize,
    /// From one row to the next, and along a row.
    pub strides: [isize; 2],
}

impl Grid {
    /// Rows of `len`, one after another.
    pub fn dense(len: usize) -> Self {
        Self { start: 0, strides: [len as isize, 1] }
    }

    #[inline(always)]
    pub(crate) fn at(&self, row: usize, column: usize) -> usize {
        step(step(self.start, row, self.strides[0]), column, self.strides[1])
    }

    /// Whether it stays in one place along each row.
    #[inline(always)]
    pub(crate) fn is_along(&self) -> bool {
        self.strides[1] == 0
    }
}

/// A tile that a vector loop can read where it lies.
#[derive(Clone, Copy, Debug)]
pub struct Plane<'a, T> {
    /// It starts at the first element.
    pub data: &'a [T],
    /// From one row to the next.
    pub pitch: usize,
    /// Whether each row is one value, repeated. Only the second operand of a [`Link`] may be.
    pub is_scalar: bool,
}

impl<'a, T> Plane<'a, T> {
    /// For an operand that is not read.
    pub const EMPTY: Self = Self { data: &[], pitch: 0, is_scalar: false };

    #[inline(always)]
    pub(crate) fn row(&self, row: usize, len: usize) -> &'a [T] {
        &self.data[row * self.pitch..][..len]
    }
}

/// Copies a tile.
pub fn copy<T: Copy>(x: &[T], from: Grid, out: &mut [T], to: Grid, tile: Tile) {
    let axes = [0, 1].map(|k| Axis { size: tile[k], from: from.strides[k], to: to.strides[k] });
    copy_axes(x, from.start, out, to.start, &axes);
}
