//! The ends of a loop: what is done with the tiles of a term.

use super::affine::{Affine, Indices};
use super::lower::Picks;
use super::memory::Buffers;
use super::nest::Nest;
use crate::buffer::Buffer;
use crate::typed::{floats, movable, numbers};
use crate::{DType, ErrorKind};
use bytemuck::{Pod, cast_slice_mut};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::fused::{self, Plane, Tile};
use keepdim_kernels::{Number, View, copy_into, op};
use keepdim_shape::{AxisSet, Layout, Shape};

pub(super) struct Sink {
    pub action: Action,
    /// The op of its result.
    pub op: Op,
    /// That of the term.
    pub dtype: DType,
    /// Which result of the loop it writes.
    pub output: usize,
    /// Where in that result each point of the loop counts.
    pub place: Affine,
    /// The number of elements that it writes there, and the distance between them.
    pub width: usize,
    pub stride: isize,
}

pub(super) enum Action {
    Store,
    /// A sum of floats, which is compensated, and at last multiplied by this power of 2.
    Sum(f64),
    /// Any other `Sum`, a `Max` or a `Min`.
    Fold,
    Locate {
        largest: bool,
        positions: Box<Affine>,
    },
    Rank {
        largest: bool,
        positions: Box<Affine>,
    },
    Pick(Box<Picks>),
}

impl Sink {
    pub fn affines(&mut self) -> Vec<&mut Affine> {
        match &mut self.action {
            Action::Locate { positions, .. } | Action::Rank { positions, .. } => {
                vec![&mut self.place, positions]
            }
            Action::Pick(picks) => {
                vec![&mut self.place, &mut picks.positions, &mut picks.indices.first]
            }
            _ => vec![&mut self.place],
        }
    }

    pub fn reduces(&self, axis: usize) -> bool {
        self.place.strides[axis] == 0
    }

    /// Whether threads can share `axis`, each with results of its own that are merged afterwards.
    pub fn merges(&self) -> bool {
        matches!(self.action, Action::Sum(_) | Action::Fold)
    }
}

impl Picks {
    pub fn tile<'a>(
        &self,
        buffers: &'a Buffers,
        indices: &Indices,
        rank: usize,
    ) -> fused::Picks<'a> {
        fused::Picks {
            indices: bytemuck::cast_slice(buffers.bytes(self.indices.slot)),
            first: self.indices.first.grid(indices, rank),
            count: self.count,
            stride: self.indices.stride,
            positions: self.positions.grid(indices, rank),
        }
    }
}

/// The running results of a reducing sink, for one thread's part of the loop. They lie in the order
/// of the loop, so that they vectorise.
pub(super) struct Totals<'a> {
    sink: &'a Sink,
    nest: &'a Nest,
    /// Which result each point belongs to.
    at: Affine,
    /// Where its part begins on the axis that is shared out.
    start: usize,
    /// Where they all go in the end, if that is 0.
    target: Layout,
    values: Buffer,
    /// What each sum has lost, or where each value was found.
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
        axes.extend((sink.width > 1).then_some((sink.width, sink.stride)));
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let target =
            Layout::new(Shape::new(&shape[..])?, &strides[..], sink.place.offset, usize::MAX)?;
        let size = sink.dtype.bytes();
        let [rows, len] = nest.tile;
        let (notes, recent) = match sink.action {
            Action::Sum(_) if sink.reduces(nest.rank() - 1) => (count * size, rows),
            Action::Sum(_) if sink.reduces(nest.rank() - 2) && !nest.is_flat => (count * size, len),
            Action::Sum(_) => (count * size, rows * len),
            Action::Locate { .. } | Action::Rank { .. } => (count * 8, 0),
            _ => (0, 0),
        };
        let (values, notes) = (Buffer::new(count.saturating_mul(size))?, Buffer::new(notes)?);
        let recent = Buffer::zeroed(recent * size)?;
        Ok(Self { sink, nest, at, start: 0, target, values, notes, recent })
    }

    /// Clears the results, for the part that begins at `start` on the axis that is shared out.
    pub fn restart(&mut self, start: usize) {
        let Self { sink, values, .. } = self;
        numbers!(sink.dtype, T => cast_slice_mut(values).fill(match (&sink.action, sink.op) {
            (Action::Fold, Op::Max { .. }) => fused::identity::<T, op::Max>(),
            (Action::Fold, Op::Min { .. }) => fused::identity::<T, op::Min>(),
            _ => T::default(),
        }));
        self.notes.fill(0);
        self.start = start;
        self.at =
            Affine { offset: 0, ..self.at }.shifted(start, -self.at.strides[self.nest.cut.axis]);
    }

    fn is_along(&self) -> bool {
        self.sink.reduces(self.nest.rank() - 1)
    }

    /// Whether successive tiles of a block add to the same sums.
    fn gathers(&self) -> bool {
        !self.is_along() && self.sink.reduces(self.nest.rank() - 2)
    }

    /// For a sum across rows: whether a chain adds to the recent sums, and their pitch.
    #[inline]
    pub fn across(&self, [_, len]: Tile) -> (bool, usize) {
        if self.gathers() { (true, 0) } else { (false, len) }
    }

    /// Adds the recent sums to the totals, if that is due after a tile, or else after a block.
    #[inline]
    pub fn flush(&mut self, indices: &Indices, [rows, len]: Tile, is_block: bool) {
        if matches!(self.sink.action, Action::Sum(_)) && is_block == self.gathers() {
            let mut to = self.at.grid(indices, self.nest.rank());
            let tile = match self.is_along() {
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
        let (to, values) = (self.at.grid(indices, rank), cast_slice_mut::<u8, T>(&mut self.values));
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
            Action::Pick(picks) => {
                fused::pick(x, &picks.tile(buffers, indices, rank), tile, values, to)
            }
            Action::Locate { largest, positions } | Action::Rank { largest, positions } => {
                let (positions, best) =
                    (positions.grid(indices, rank), (values, cast_slice_mut(&mut self.notes)));
                match (&self.sink.action, largest) {
                    (Action::Locate { .. }, true) => {
                        fused::locate(op::Max, x, positions, tile, best, to)
                    }
                    (Action::Locate { .. }, false) => {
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
            Action::Locate { .. } | Action::Rank { .. } => (DType::I64, &self.notes),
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
