//! The loop nest: the order of a loop's axes, the size of its tiles, and how threads share it.
//!
//! A tile is some rows of the last axis, which is the one that vectorises. All of this depends on
//! shapes alone, so results never depend on the number of threads.

use super::program::Program;
use crate::cpu::threads::{self, Cut};
use crate::loops::{Action, Affine, Sink};
use keepdim_kernels::fused::{Grid, Tile};
use keepdim_shape::MAX_RANK;

/// The bytes of the first-level cache that the registers of a tile may take.
const REGISTER_BYTES: usize = 24 << 10;

/// A chain holds up to this many elements in vector registers at a time, so tiles are multiples of it.
const PIECE: usize = 256;

/// The most rows that are added up plainly before their sum joins a compensated total.
const PLAIN_ADDITIONS: usize = 64;

/// The most bytes for the threads' own copies of results that they all add to.
pub(super) const PARTIAL_BYTES: usize = 16 << 20;

pub(super) struct Nest {
    /// The size of each axis, outermost first. There are at least two, and a tile spans the last two.
    pub sizes: Vec<usize>,
    /// For each axis, the axis of the loop's space whose strides it takes. An axis of padding has none.
    sources: Vec<Option<usize>>,
    /// Whether rows are so short that a tile is computed as one long row.
    pub is_flat: bool,
    pub tile: Tile,
    pub cut: Cut,
}

/// An index for each axis of a nest.
pub(super) type Indices = [usize; MAX_RANK];

/// Where the tile that starts at `indices` is in the buffer of `at`, for a nest of `rank` axes.
#[inline]
pub(super) fn tile_at(at: &Affine, indices: &Indices, rank: usize) -> Grid {
    let steps = indices.iter().zip(&at.strides).take(rank);
    let start = steps.fold(at.offset, |start, (&index, &stride)| {
        start.wrapping_add_signed(index as isize * stride)
    });
    Grid { start, strides: [at.strides[rank - 2], at.strides[rank - 1]] }
}

impl Nest {
    /// Merges and orders the axes of `space`. `loads` are the positions that it reads, and `others` are all
    /// the other positions that move with the loop. Axes merge only where all of those allow it.
    pub fn new(space: &[usize], loads: &[Affine], others: &[Affine], sinks: &[Sink]) -> Self {
        let mut axes: Vec<(usize, usize)> = Vec::new();
        for (axis, &size) in space.iter().enumerate() {
            let is_even = |at: &Affine| at.strides[axis - 1] == at.strides[axis] * size as isize;
            match axes.last_mut() {
                Some(last) if loads.iter().chain(others).all(is_even) => {
                    *last = (axis, last.1 * size)
                }
                _ => axes.push((axis, size)),
            }
        }
        let cost = |&(axis, size): &(usize, usize)| cost(space, axis, size, loads, sinks);
        let best = (0..axes.len()).rev().min_by(|&a, &b| cost(&axes[a]).total_cmp(&cost(&axes[b])));
        if let Some(best) = best {
            let vector = axes.remove(best);
            // The next axis keeps a tile dense, unless it is too short to fill one.
            if axes.last().is_some_and(|next| next.1 * vector.1 < 2 * PIECE) {
                let longest = (0..axes.len()).max_by_key(|&k| axes[k].1).unwrap_or(0);
                axes[longest..].rotate_left(1);
            }
            axes.push(vector);
        }
        let padding = std::iter::repeat_n((None, 1), 2_usize.saturating_sub(axes.len()));
        let (sources, sizes): (Vec<_>, Vec<_>) =
            padding.chain(axes.iter().map(|&(axis, size)| (Some(axis), size))).unzip();
        let is_flat = axes.len() > 1 && sizes[sizes.len() - 1] < PIECE / 2;
        let cut = Cut::into_parts(0, sizes[0], 1, 1);
        Self { sizes, sources, is_flat, tile: [1; 2], cut }
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The axis that was the first of the space.
    pub fn outermost(&self) -> usize {
        (0..self.rank()).min_by_key(|&axis| self.sources[axis].unwrap_or(usize::MAX)).unwrap_or(0)
    }

    /// Rewrites `at` from the axes of the space to those of the nest.
    pub fn reorder(&self, at: &mut Affine) {
        let stride = |axis: usize| {
            self.sources.get(axis).copied().flatten().map_or(0, |source| at.strides[source])
        };
        at.strides = std::array::from_fn::<_, MAX_RANK, _>(stride);
    }

    /// Whether a vector loop can read or write the tiles of `at` in place, with no copy.
    pub fn is_direct(&self, at: &Affine) -> bool {
        match [at.strides[self.rank() - 2], at.strides[self.rank() - 1]] {
            [0, 0] => true,
            [rows, 1] if self.is_flat => rows == self.sizes[self.rank() - 1] as isize,
            [(0..), 0 | 1] => !self.is_flat,
            _ => false,
        }
    }

    /// The shape in which elementwise work sees `tile`.
    #[inline]
    pub fn flattened(&self, [rows, len]: Tile) -> Tile {
        if self.is_flat { [1, rows * len] } else { [rows, len] }
    }

    /// The number of rows in a *block*, after each of which plain sums join the compensated totals.
    pub fn block(&self) -> usize {
        if self.is_flat {
            PLAIN_ADDITIONS * self.tile[0]
        } else {
            PLAIN_ADDITIONS.next_multiple_of(self.tile[0])
        }
    }

    /// Sizes the tile for `program`.
    pub fn size_tile(&mut self, program: &Program, sinks: &[Sink]) {
        let (rows, last) = (self.rank() - 2, self.rank() - 1);
        let bytes = program.registers * program.element_bytes;
        let elements = 1 << (REGISTER_BYTES / bytes.max(4)).max(PIECE).ilog2();
        // Operands that every row reads must stay in the cache. Those read once want long runs.
        let vectors = || program.loads.iter().map(|(_, at)| at).filter(|at| at.strides[last] != 0);
        let streams = vectors().any(|at| at.strides[rows] != 0)
            || sinks.iter().any(|sink| matches!(sink.action, Action::Store));
        let longest = match vectors().count() + sinks.len() {
            // A transposed operand is dense across the rows, and wants a cache line of them.
            _ if vectors().any(|at| at.strides[rows] == 1) => PIECE,
            _ if streams || self.sizes[rows] == 1 => elements,
            ..=6 => 4 * PIECE,
            7..=12 => 2 * PIECE,
            _ => PIECE,
        };

        let len = self.sizes[last].min(longest).min(elements);
        // One instruction leaves nothing in the cache for another, so more rows only save its setup.
        let most = match program.instructions.len() {
            _ if self.is_flat => elements / len,
            1 => (4 * elements / len).min(PLAIN_ADDITIONS),
            _ => (elements / len).min(PLAIN_ADDITIONS),
        };
        self.tile = [most.min(self.sizes[rows]), len];
    }

    /// Takes rows from the tile until it fits the first-level cache with `bytes` for each element.
    pub fn shrink_tile(&mut self, bytes: usize) {
        self.tile[0] = (2 * REGISTER_BYTES / (bytes * self.tile[1])).clamp(1, self.tile[0]);
    }

    /// Chooses the cut, given the `cost` of one point and the `bytes` of each result. The best has the most
    /// parts, up to 8, and then needs no copies of a result.
    pub fn cut_for_threads(&mut self, cost: usize, sinks: &[Sink], bytes: &[usize]) {
        let count: usize = self.sizes.iter().product();
        let wanted = threads::parts_for(count.saturating_mul(cost));
        let cut = |axis: usize| {
            let (size, mut partial) = (self.sizes[axis], vec![0; bytes.len()]);
            for sink in sinks {
                match sink.action {
                    // Each part must write a run of its own.
                    Action::Store if sink.place.strides[axis] as usize * size != count => {
                        return None;
                    }
                    _ if sink.reduces(axis) && !sink.merges() => return None,
                    _ if sink.reduces(axis) => partial[sink.output] = bytes[sink.output],
                    _ => {}
                }
            }
            let partial: usize = partial.iter().sum();
            // Merging the copies must cost little beside the loop.
            let most = PARTIAL_BYTES
                .min(count / 4)
                .checked_div(partial)
                .map_or(wanted, |most| most.min(16));
            let parts = 1 << wanted.min(most).max(1).ilog2();
            let unit = if axis + 1 == self.rank() {
                4 * PIECE
            } else if axis + 2 == self.rank() {
                self.tile[0]
            } else {
                1
            };
            let cut = Cut::into_parts(axis, size, parts, unit);
            Some((cut.parts().min(8), partial == 0, cut))
        };
        let best = (0..self.rank())
            .rev()
            .filter_map(cut)
            .max_by_key(|&(parts, is_free, _)| (parts, is_free));
        self.cut = best.filter(|&(parts, ..)| parts > 1).map_or(self.cut, |(.., cut)| cut);
    }
}

/// Whether the loop reads each element of `at` so often that copying them first costs little.
pub(super) fn is_reused(sizes: &[usize], at: &Affine) -> bool {
    sizes
        .iter()
        .zip(at.strides)
        .filter(|&(_, stride)| stride == 0)
        .map(|(size, _)| size)
        .product::<usize>()
        >= 8
}

/// The rough cost for each point of vectorising along `axis`, which has `size` once it is merged.
fn cost(space: &[usize], axis: usize, size: usize, loads: &[Affine], sinks: &[Sink]) -> f64 {
    let is_strided = |at: &Affine| !matches!(at.strides[axis], 0 | 1);
    let loads = loads.iter().filter(|at| is_strided(at) && !is_reused(space, at)).count() as f64;
    let shortness = 48.0 / size as f64;
    let sink = |sink: &Sink| match &sink.action {
        Action::Store if is_strided(&sink.place) => 1.5,
        Action::TopK { .. } | Action::Gather(_) if !sink.reduces(axis) => 8.0,
        _ if sink.reduces(axis) => shortness / 4.0,
        _ => 0.0,
    };
    loads + sinks.iter().map(sink).sum::<f64>() + shortness.min(1.25)
}
