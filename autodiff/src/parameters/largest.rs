//! The order in which arrays are replaced, so that all fit if the first does.

use crate::{Result, Type};

/// Finds the largest of some arrays, so that it can be replaced before the others.
#[derive(Default)]
pub(crate) struct Largest {
    seen: usize,
    position: usize,
    size: (usize, usize, usize),
}

impl Largest {
    pub fn offer(&mut self, ty: &Type) {
        // Within one block of 8 bytes, stretching a scalar to more elements or axes takes more slots.
        let size = (ty.bytes().div_ceil(8), ty.shape.count(), ty.shape.rank());
        if size > self.size {
            (self.position, self.size) = (self.seen, size);
        }
        self.seen += 1;
    }

    /// Runs `pass` twice. It asks about each array in turn, and is told to do the largest the first
    /// time, and the rest the second.
    pub fn first(&self, mut pass: impl FnMut(&mut Turn) -> Result<()>) -> Result<()> {
        (0..2).try_for_each(|round| {
            pass(&mut Turn { until_largest: self.position, is_first: round == 0 })
        })
    }
}

/// One of the two passes of [`Largest::first`].
pub(crate) struct Turn {
    until_largest: usize,
    is_first: bool,
}

impl Turn {
    /// Whether the next array is to be done in this pass.
    pub fn is_due(&mut self) -> bool {
        let is_largest = self.until_largest == 0;
        self.until_largest = self.until_largest.wrapping_sub(1);
        is_largest == self.is_first
    }
}
