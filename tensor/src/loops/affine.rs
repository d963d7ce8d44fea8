//! Positions that are linear in the indices of a loop.

use keepdim_shape::{AxisSet, Layout, MAX_RANK};

/// `offset`, plus each index of a loop times its stride. It is either a position in a buffer, or the
/// row-major index of an element of an array, which a reshape leaves as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Affine {
    pub offset: usize,
    pub strides: [isize; MAX_RANK],
}

impl Affine {
    /// Turns row-major indices of an array into positions in its buffer, given its `layout`.
    ///
    /// Each loop axis needs a constant stride in `layout`. The scheduler guarantees that.
    pub fn in_layout(&self, layout: &Layout) -> Self {
        let position = |nth: usize| layout.nth_offset(nth).unwrap_or(layout.offset());
        let stride = |stride: isize| match stride {
            0 => 0,
            _ => {
                position(stride.unsigned_abs()).wrapping_sub(layout.offset()) as isize
                    * stride.signum()
            }
        };
        Self { offset: position(self.offset), strides: self.strides.map(stride) }
    }

    pub fn shifted(&self, steps: usize, stride: isize) -> Self {
        Self {
            offset: self.offset.wrapping_add_signed(stride.wrapping_mul(steps as isize)),
            ..*self
        }
    }

    /// The axes along which its stride is not 0.
    pub fn moving(&self) -> AxisSet {
        (0..MAX_RANK).filter(|&axis| self.strides[axis] != 0).collect()
    }

    /// Row-major positions over just `axes` of a loop with these sizes, and how many there are.
    pub fn dense(sizes: &[usize], axes: AxisSet) -> (Self, usize) {
        let (mut dense, mut count) = (Self::default(), 1);
        for axis in axes.iter().rev().filter(|&axis| sizes.get(axis).is_some_and(|&size| size > 1))
        {
            dense.strides[axis] = count as isize;
            count *= sizes[axis];
        }
        (dense, count)
    }
}
