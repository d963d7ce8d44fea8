//! The tiled product behind convolutions, dense layers and `matmul`.
//!
//! A few rows of the left operand are copied into a *panel* on the stack, interleaved. For a convolution that is im2col.
//! The panel then meets each block of columns of the right operand in turn.

use super::filters::Clamp;
use core::ops::Range;

/// The rows and the columns of a whole tile. Its sums and operands take 24 of an FPU's 32 registers.
pub(super) const SIDE: usize = 4;

/// The most terms of each sum that a panel holds.
const DEPTH: usize = 64;

/// The left operand.
pub(super) trait Rows {
    /// Copies the next `R` rows, from element `start` on, until `panel` is full.
    fn read<const R: usize>(&self, start: usize, panel: &mut [[f32; R]]);

    /// Moves on by `count` rows.
    fn skip(&mut self, count: usize);
}

/// The right operand.
pub(super) trait Columns {
    /// The elements of `C` columns from `first` on, at each of `depths`.
    fn block<const C: usize>(
        &self,
        first: usize,
        depths: Range<usize>,
    ) -> impl Iterator<Item = [f32; C]>;
}

/// The sizes of a product, and what is done to its sums.
pub(super) struct Product<'a> {
    pub rows: usize,
    /// At least 1.
    pub depth: usize,
    pub columns: usize,
    /// The distance from one row of the result to the next.
    pub pitch: usize,
    pub bias: Option<&'a [f32]>,
    pub clamp: Clamp,
}

impl Product<'_> {
    #[inline(always)]
    pub fn run(&self, left: &mut impl Rows, right: &impl Columns, out: &mut [f32]) {
        let (mut room, whole) = ([0.0; SIDE * DEPTH], self.rows / SIDE * SIDE);
        for row in (0..whole).step_by(SIDE) {
            self.band::<SIDE>(left, right, &mut room, &mut out[row * self.pitch..]);
        }
        for row in whole..self.rows {
            self.band::<1>(left, right, &mut room, &mut out[row * self.pitch..]);
        }
    }

    /// Computes the next `R` rows.
    #[inline(always)]
    fn band<const R: usize>(
        &self,
        left: &mut impl Rows,
        right: &impl Columns,
        room: &mut [f32; SIDE * DEPTH],
        out: &mut [f32],
    ) {
        let whole = self.columns / SIDE * SIDE;
        for start in (0..self.depth).step_by(DEPTH) {
            let panel = &mut room.as_chunks_mut::<R>().0[..DEPTH.min(self.depth - start)];
            left.read(start, panel);
            self.tiles::<R, SIDE>(panel, start, right, 0..whole, out);
            if whole < self.columns {
                self.tiles::<R, 1>(panel, start, right, whole..self.columns, out);
            }
        }
        left.skip(R);
    }

    /// Adds the terms from `start` on that `panel` holds to some `columns` of the result.
    #[inline(never)]
    fn tiles<const R: usize, const C: usize>(
        &self,
        panel: &[[f32; R]],
        start: usize,
        right: &impl Columns,
        columns: Range<usize>,
        out: &mut [f32],
    ) {
        let (end, mut first) = (start + panel.len(), columns.start);
        while first < columns.end {
            let mut sums = tile::<R, C>(panel, right.block(first, start..end));
            let add = |sums: &mut [f32; C], terms: &[f32]| {
                sums.iter_mut().zip(&terms[..C]).for_each(|(sum, term)| *sum += term);
            };
            if start > 0 {
                for (row, sums) in sums.iter_mut().enumerate() {
                    add(sums, &out[row * self.pitch + first..]);
                }
            } else if let Some(bias) = self.bias {
                sums.iter_mut().for_each(|sums| add(sums, &bias[first..]));
            }
            if end == self.depth {
                self.clamp.apply(sums.as_flattened_mut());
            }
            for (row, sums) in sums.iter().enumerate() {
                let out = &mut out[row * self.pitch + first..][..C];
                out.iter_mut().zip(sums).for_each(|(out, &sum)| *out = sum);
            }
            first += C;
        }
    }
}

/// The inner loop. The multiply and the add stay apart, since a fused one takes more cycles on a Cortex-M4.
#[inline(always)]
fn tile<const R: usize, const C: usize>(
    panel: &[[f32; R]],
    block: impl Iterator<Item = [f32; C]>,
) -> [[f32; C]; R] {
    let mut sums = [[0.0; C]; R];
    for (left, right) in panel.iter().zip(block) {
        for (sums, left) in sums.iter_mut().zip(left) {
            sums.iter_mut().zip(&right).for_each(|(sum, right)| *sum += left * right);
        }
    }
    sums
}
