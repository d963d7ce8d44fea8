//! The running results of the sinks that reduce.

use super::Buffers;
use super::nest::{Indices, Nest, tile_at};
use crate::loops::{Action, Affine, Picks, Sink};
use crate::storage::Buffer;
use crate::{DType, ErrorKind};
use bytemuck::{Pod, cast_slice_mut};
use keepdim_autodiff::__private::{floats, movable, ordered};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::fused::{self, Plane, Powers, Tile};
use keepdim_kernels::{Float, Number, View, copy_into, op};
use keepdim_shape::{AxisSet, Layout, Shape};

/// The `picks` of the tile that starts at `indices`.
pub(super) fn picks_at<'a>(
    picks: &Picks,
    buffers: &'a Buffers,
    indices: &Indices,
    rank: usize,
) -> fused::Picks<'a> {
    fused::Picks {
        indices: bytemuck::cast_slice(buffers.bytes(picks.indices.slot)),
        first: tile_at(&picks.indices.first, indices, rank),
        count: picks.count,
        stride: picks.indices.stride,
        positions: tile_at(&picks.positions, indices, rank),
    }
}

/// The running results of a reducing sink, for one thread's part of the loop. They lie in the order
/// of the loop, so that they vectorise.
pub(super) struct Totals<'a> {
    sink: &'a Sink,
    nest: &'a Nest,
    /// The element of `values` to which each point contributes.
    at: Affine,
    /// Where its part begins on the axis of the nest's cut.
    start: usize,
    /// The places of `values` in the sink's result, for a part that begins at 0.
    target: Layout,
    values: Buffer,
    /// For a sum, the rounding error of each total. For an argmax or a top-k, the position of each value.
    notes: Buffer,
    /// A tile of plain sums, which have yet to join the compensated ones.
    pub recent: Buffer,
}

impl<'a> Totals<'a> {
    /// For parts with these `sizes`. Each begins with [`restart`](Self::restart).
    pub fn new(sink: &'a Sink, nest: &'a Nest, sizes: &[usize]) -> Result<Self, ErrorKind> {
        let kept =
            if matches!(sink.action, Action::Store) { AxisSet::EMPTY } else { sink.place.moving() };
        let (at, count) = Affine::dense(sizes, kept);
        let count = if matches!(sink.action, Action::Store) { 0 } else { count * sink.width };
        let mut axes: Vec<_> =
            kept.iter().map(|axis| (sizes[axis], sink.place.strides[axis])).collect();
        // The results of one output lie together. But all the peaks come before all the totals, to vectorise.
        let position = if matches!(sink.action, Action::ExpSum) { 0 } else { axes.len() };
        if sink.width > 1 {
            axes.insert(position, (sink.width, sink.stride));
        }
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let target =
            Layout::new(Shape::new(&shape[..])?, &strides[..], sink.place.offset, usize::MAX)?;
        let size = sink.dtype.bytes();
        let [rows, len] = nest.tile;
        let (notes, recent) = match sink.action {
            Action::Sum(_) if sink.reduces(nest.rank() - 1) => (count * size, rows),
            Action::Sum(_) if sink.reduces(nest.rank() - 2) && !nest.is_flat => (count * size, len),
            Action::Sum(_) => (count * size, rows * len),
            Action::ExpSum => (count / 2 * size, 0),
            Action::ArgBest { .. } | Action::TopK { .. } => (count * 8, 0),
            _ => (0, 0),
        };
        let (values, notes) = (Buffer::new(count.saturating_mul(size))?, Buffer::new(notes)?);
        let recent = Buffer::zeroed(recent * size)?;
        Ok(Self { sink, nest, at, start: 0, target, values, notes, recent })
    }

    /// Clears the results, for the part that begins at `start` on the axis of the cut.
    pub fn restart(&mut self, start: usize) {
        let Self { sink, values, .. } = self;
        ordered!(sink.dtype, T => cast_slice_mut(values).fill(match (&sink.action, sink.op) {
            (Action::Fold, Op::Max { .. }) => fused::identity::<T, op::Max>(),
            (Action::Fold, Op::Min { .. }) => fused::identity::<T, op::Min>(),
            _ => T::default(),
        }));
        self.notes.fill(0);
        if matches!(self.sink.action, Action::ExpSum) {
            floats!(self.sink.dtype, T => self.powers::<T>().peaks.fill(T::MIN));
        }
        self.start = start;
        self.at =
            Affine { offset: 0, ..self.at }.shifted(start, -self.at.strides[self.nest.cut.axis]);
    }

    fn powers<T: Pod>(&mut self) -> Powers<'_, T> {
        let lost = cast_slice_mut(&mut self.notes);
        let (peaks, totals) = cast_slice_mut(&mut self.values).split_at_mut(lost.len());
        Powers { peaks, totals, lost }
    }

    /// Takes in a tile of the term of an `ExpSum`.
    pub fn add_powers<T: Float + Pod>(&mut self, x: Plane<'_, T>, indices: &Indices, tile: Tile) {
        let to = tile_at(&self.at, indices, self.nest.rank());
        self.powers().add(x, tile, to);
    }

    /// Whether it reduces the vector axis, so that each row of a tile gives one number.
    fn reduces_columns(&self) -> bool {
        self.sink.reduces(self.nest.rank() - 1)
    }

    /// Whether successive tiles of a block add to the same sums.
    fn reduces_rows_only(&self) -> bool {
        !self.reduces_columns() && self.sink.reduces(self.nest.rank() - 2)
    }

    /// For a sum that keeps the vector axis: whether a chain adds to the recent sums or overwrites them, and
    /// the distance between their rows.
    #[inline]
    pub fn recent_layout(&self, [_, len]: Tile) -> (bool, usize) {
        if self.reduces_rows_only() { (true, 0) } else { (false, len) }
    }

    /// Adds the recent sums to the totals. It is called after each tile and, with `is_block`, after each
    /// block. A sum that only reduces rows acts on the second call, and any other on the first.
    #[inline]
    pub fn flush(&mut self, indices: &Indices, [rows, len]: Tile, is_block: bool) {
        if matches!(self.sink.action, Action::Sum(_)) && is_block == self.reduces_rows_only() {
            let mut to = tile_at(&self.at, indices, self.nest.rank());
            let tile = match self.reduces_columns() {
                true if to.strides[0] == 1 => {
                    to.strides = [0, 1];
                    [1, rows]
                }
                true => [rows, 1],
                false if is_block && !self.nest.is_flat => [1, len],
                false => [rows, len],
            };
            floats!(self.sink.dtype, T => {
                let [recent, sums, lost] = [&mut self.recent, &mut self.values, &mut self.notes].map(|x| cast_slice_mut::<u8, T>(x));
                fused::add_exactly(recent, tile, sums, lost, to);
            });
        }
    }

    /// Takes in a tile of the term.
    #[inline(never)]
    pub fn add<T: Number + Pod>(
        &mut self,
        x: Plane<'_, T>,
        indices: &Indices,
        tile: Tile,
        buffers: &Buffers,
    ) {
        let (rank, sink) = (self.nest.rank(), self.sink);
        let (to, values) =
            (tile_at(&self.at, indices, rank), cast_slice_mut::<u8, T>(&mut self.values));
        match &self.sink.action {
            Action::Fold if matches!(sink.op, Op::Max { .. }) => {
                fused::fold(op::Max, x, tile, values, to)
            }
            Action::Fold if matches!(sink.op, Op::Min { .. }) => {
                fused::fold(op::Min, x, tile, values, to)
            }
            Action::Store | Action::Sum(_) | Action::Fold => {
                fused::fold(op::Sum, x, tile, values, to)
            }
            Action::ExpSum => unreachable!("it takes only floats, by `add_powers`"),
            Action::Gather(picks) => {
                fused::pick(x, &picks_at(picks, buffers, indices, rank), tile, values, to)
            }
            Action::ArgBest { largest, positions } | Action::TopK { largest, positions } => {
                let (positions, best) =
                    (tile_at(positions, indices, rank), (values, cast_slice_mut(&mut self.notes)));
                match (&self.sink.action, largest) {
                    (Action::ArgBest { .. }, true) => {
                        fused::locate(op::Max, x, positions, tile, best, to)
                    }
                    (Action::ArgBest { .. }, false) => {
                        fused::locate(op::Min, x, positions, tile, best, to)
                    }
                    (_, true) => {
                        fused::rank(op::Max, self.sink.width, x, positions, tile, best, to)
                    }
                    (_, false) => {
                        fused::rank(op::Min, self.sink.width, x, positions, tile, best, to)
                    }
                }
            }
        }
    }

    /// Writes the totals to their places in `out`, which is the result from element `start` on.
    pub fn finish(&mut self, out: &mut [u8], start: usize) -> Result<(), ErrorKind> {
        let (dtype, totals) = match self.sink.action {
            Action::Store => return Ok(()),
            Action::ArgBest { .. } | Action::TopK { .. } => (DType::I64, &self.notes),
            Action::Sum(scale) => {
                floats!(self.sink.dtype, T => fused::settle::<T>(cast_slice_mut(&mut self.values), bytemuck::cast_slice(&self.notes), scale as T));
                (self.sink.dtype, &self.values)
            }
            _ => (self.sink.dtype, &self.values),
        };
        let skipped = self.start * self.sink.place.strides[self.nest.cut.axis] as usize - start;
        let (out, target) = (&mut out[skipped * dtype.bytes()..], &self.target);
        if target.is_contiguous() {
            out[target.offset() * dtype.bytes()..][..totals.len()].copy_from_slice(totals);
            return Ok(());
        }
        Ok(
            movable!(dtype, T => copy_into::<T>(View::new(bytemuck::cast_slice(totals), target.shape())?, cast_slice_mut(out), target))?,
        )
    }
}
