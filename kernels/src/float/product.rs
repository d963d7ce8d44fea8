//! The tiled product behind convolutions, dense layers and `matmul`.
//!
//! A few rows of the left operand are copied into a *panel* on the stack, interleaved. For a convolution that is im2col.
//! The panel then meets each block of columns of the right operand in turn.

use super::filters::Clamp;
use core::cell::Cell;
use core::ops::Range;

/// The rows and the columns of a whole tile. Its sums and operands take 24 of an FPU's 32 registers.
pub(super) const SIDE: usize = 4;

/// The most terms of each sum that a panel holds.
const DEPTH: usize = 64;

/// Where one row starts, in the left operand and in the result.
#[derive(Clone, Copy, Default)]
pub(super) struct Row {
    pub from: usize,
    pub to: usize,
}

/// The left operand.
pub(super) trait Rows {
    /// Copies `rows`, from element `start` of each on, until `panel` is full.
    fn read<const R: usize>(&self, rows: &[Row; R], start: usize, panel: &mut [[f32; R]]);
}

/// The right operand.
pub(super) trait Columns {
    /// The elements of `C` columns from `first` on, at each of `depths`.
    fn block<const C: usize>(
        &self,
        first: usize,
        depths: Range<usize>,
    ) -> impl Iterator<Item = [f32; C]>;

    /// Where every column's elements are, from depth `start` on.
    #[cfg(helium_float)]
    fn strided(&self, start: usize) -> super::helium::Strided<'_>;
}

/// The sizes of a product, and what is done to its sums.
pub(super) struct Product<'a> {
    /// At least 1.
    pub depth: usize,
    pub columns: usize,
    pub bias: Option<&'a [f32]>,
    pub clamp: Clamp,
}

/// Room for a panel.
pub(super) type Room = [f32; SIDE * DEPTH];

impl Product<'_> {
    /// Computes `count` rows, which `next` gives in the order of the result.
    #[inline(always)]
    pub fn run(
        &self,
        (count, mut next): (usize, impl FnMut() -> Row),
        left: &impl Rows,
        right: &impl Columns,
        room: &mut Room,
        out: &mut [f32],
    ) {
        for _ in 0..count / SIDE {
            self.band::<SIDE>(&core::array::from_fn(|_| next()), left, right, room, out);
        }
        for _ in 0..count % SIDE {
            self.band(&[next()], left, right, room, out);
        }
    }

    #[inline(always)]
    fn band<const R: usize>(
        &self,
        rows: &[Row; R],
        left: &impl Rows,
        right: &impl Columns,
        room: &mut Room,
        out: &mut [f32],
    ) {
        let whole = self.columns / SIDE * SIDE;
        for start in (0..self.depth).step_by(DEPTH) {
            let panel = &mut room.as_chunks_mut::<R>().0[..DEPTH.min(self.depth - start)];
            left.read(rows, start, panel);
            #[cfg(helium_float)]
            self.vector_tiles(rows, panel, start, &right.strided(start), out);
            #[cfg(not(helium_float))]
            self.tiles::<R, SIDE>(rows, panel, start, right, 0..whole, out);
            if whole < self.columns {
                self.tiles::<R, 1>(rows, panel, start, right, whole..self.columns, out);
            }
        }
    }

    /// Adds the terms from `start` on that `panel` holds to some `columns` of the result's `rows`.
    #[inline(never)]
    fn tiles<const R: usize, const C: usize>(
        &self,
        rows: &[Row; R],
        panel: &[[f32; R]],
        start: usize,
        right: &impl Columns,
        columns: Range<usize>,
        out: &mut [f32],
    ) {
        let (end, count) = (start + panel.len(), columns.len() / C);
        let out = Cell::from_mut(out).as_slice_of_cells();
        let rows: [&[[Cell<f32>; C]]; R] =
            core::array::from_fn(|k| &out[rows[k].to + columns.start..].as_chunks().0[..count]);
        let bias = self.bias.map(|bias| &bias[columns.start..].as_chunks().0[..count]);
        for block in 0..count {
            let first = bias.filter(|_| start == 0).map_or([0.0; C], |bias| bias[block]);
            let terms = right.block(columns.start + block * C, start..end);
            let mut sums = tile([first; R], panel, terms);
            // Each panel has a sum of its own, which keeps rounding errors down in a long product.
            for (sums, row) in sums.iter_mut().zip(rows).filter(|_| start > 0) {
                sums.iter_mut().zip(&row[block]).for_each(|(sum, earlier)| *sum += earlier.get());
            }
            if end == self.depth {
                self.clamp.apply(sums.as_flattened_mut());
            }
            for (row, sums) in rows.iter().zip(sums) {
                row[block].iter().zip(sums).for_each(|(out, sum)| out.set(sum));
            }
        }
    }
}

/// The inner loop. The multiply and the add stay apart, since a fused one takes more cycles on a Cortex-M4.
#[inline(always)]
fn tile<const R: usize, const C: usize>(
    mut sums: [[f32; C]; R],
    panel: &[[f32; R]],
    block: impl Iterator<Item = [f32; C]>,
) -> [[f32; C]; R] {
    for (left, right) in panel.iter().zip(block) {
        for (sums, left) in sums.iter_mut().zip(left) {
            sums.iter_mut().zip(&right).for_each(|(sum, right)| *sum += left * right);
        }
    }
    sums
}
