//! Turns strided operands into plain slices, a tile at a time.
//!
//! Every elementwise loop is written once, over slices. An operand that is not dense within a
//! tile is first gathered onto the stack. A tile spans several axes when the last is short, so
//! the loop still vectorises.

use super::zip::{Feed, PERIOD};
use crate::copy::{Axis, copy_axes, copy_dense};
use crate::simd::cache::read_ahead;
use crate::view::step;
use crate::{Error, ROOMY, Result, TILE};
use keepdim_shape::{Layout, MAX_RANK, Shape, merge_axes};

/// A walk over an output in row-major order, and its current tile: `rows` positions of axis
/// `split`, and all positions of the axes after it.
pub(super) struct Tiles {
    sizes: [usize; MAX_RANK],
    index: [usize; MAX_RANK],
    split: usize,
    /// The number of elements in one position of `split`.
    row_len: usize,
    most_rows: usize,
    rows: usize,
    start: usize,
    count: usize,
}

impl Tiles {
    /// Broadcasts and merges `layouts`. `staged` says that some operand needs the stack even if it
    /// is dense or constant along a row.
    pub fn new(layouts: &mut [Layout], out_len: usize, staged: bool) -> Result<Self> {
        let first = layouts.first().map_or(Shape::SCALAR, |layout| *layout.shape());
        if layouts.iter().any(|layout| *layout.shape() != first) {
            let shape = Shape::broadcast_all(layouts.iter().map(Layout::shape))?;
            for layout in &mut *layouts {
                *layout = layout.broadcast_to(&shape)?;
            }
        }
        merge_axes(layouts)?;
        let shape = layouts.first().map_or(&Shape::SCALAR, Layout::shape);
        Error::check_length(shape.count(), out_len)?;

        let mut sizes = [1; MAX_RANK];
        sizes.iter_mut().zip(shape.iter()).for_each(|(slot, &size)| *slot = size.max(1));
        let (mut split, mut row_len) = (shape.rank().saturating_sub(1), 1);
        while ROOMY && split > 0 && row_len * sizes[split] <= TILE / 8 {
            row_len *= sizes[split];
            split -= 1;
        }
        let is_direct = |layout: &Layout| matches!(layout.strides().last(), None | Some(0 | 1));
        let whole_rows = ROOMY && !staged && row_len == 1 && layouts.iter().all(is_direct);
        let most_rows = if whole_rows { usize::MAX } else { TILE / row_len };
        let index = [0; MAX_RANK];
        Ok(Self { sizes, index, split, row_len, most_rows, rows: 0, start: 0, count: out_len })
    }

    /// Before the first tile: lets each span one more axis, if there is one, and gives the length of
    /// its rows. That is for operands which are read where they lie.
    pub fn widen(&mut self) -> Option<usize> {
        self.most_rows = usize::MAX;
        let outer = self.split.checked_sub(1)?;
        (self.row_len, self.split) = (self.row_len * self.sizes[self.split], outer);
        Some(self.row_len)
    }

    /// Moves to the next tile, and gives its place in the output.
    pub fn advance(&mut self) -> Option<core::ops::Range<usize>> {
        self.start += self.len();
        if self.start >= self.count {
            return None;
        }
        let mut carry = self.rows;
        for (index, &size) in self.index.iter_mut().zip(&self.sizes).take(self.split + 1).rev() {
            *index += carry;
            if *index < size {
                break;
            }
            (*index, carry) = (0, 1);
        }
        let split = self.split % MAX_RANK;
        self.rows = self.most_rows.min(self.sizes[split] - self.index[split]);
        Some(self.start..self.start + self.len())
    }

    fn len(&self) -> usize {
        self.rows * self.row_len
    }
}

/// Reads one operand's part of each tile.
pub(super) struct Reader<'a, T> {
    data: &'a [T],
    layout: &'a Layout,
    is_dense: bool,
    /// The number of adjacent elements that it repeats all through a tile, if it does.
    period: Option<usize>,
    stage: Option<[T; TILE]>,
    /// The offset and length of what `stage` holds. A broadcast operand often repeats it.
    staged: (usize, usize),
}

impl<'a, T: Copy> Reader<'a, T> {
    /// `layout` is one of those that `tiles` merged.
    #[inline(always)]
    pub fn new(data: &'a [T], layout: &'a Layout, tiles: &Tiles) -> Self {
        let (is_dense, period) = classify(layout, tiles.split);
        Self { data, layout, is_dense, period, stage: None, staged: (0, 0) }
    }

    fn offset(&self, tiles: &Tiles) -> usize {
        let steps = tiles.index.iter().zip(self.layout.strides());
        steps.fold(self.layout.offset(), |offset, (&index, &stride)| step(offset, index, stride))
    }

    /// Whether a [`Feed`] can read it where it lies.
    pub fn is_direct(&self) -> bool {
        self.is_dense || self.period.is_some_and(|period| PERIOD.is_multiple_of(period))
    }

    pub fn feed(&mut self, tiles: &Tiles) -> Feed<'_, T> {
        if !self.is_direct() {
            return Feed::dense(Some(self.slice(tiles)));
        }
        let pitch = self.layout.strides().get(tiles.split).copied().unwrap_or(0);
        Feed {
            data: Some(self.data),
            start: self.offset(tiles),
            pitch,
            period: self.period.unwrap_or(0),
        }
    }

    /// The tile, with one value for each element.
    pub fn slice(&mut self, tiles: &Tiles) -> &[T] {
        let offset = self.offset(tiles);
        if self.is_dense { &self.data[offset..][..tiles.len()] } else { self.gather(tiles, offset) }
    }

    fn gather(&mut self, tiles: &Tiles, offset: usize) -> &[T] {
        let len = tiles.len();
        let stage = stage(&mut self.stage, self.data[offset]);
        if self.staged.0 != offset || self.staged.1 < len {
            let mut axes = [Axis::UNIT; MAX_RANK];
            let mut to = 1;
            let inner = self.layout.axes().skip(tiles.split);
            let rank = inner.len();
            for (axis, (size, from)) in axes.iter_mut().zip(inner).rev() {
                *axis = Axis { size, from, to };
                to *= size as isize;
            }
            axes[0].size = tiles.rows;
            copy_axes(self.data, offset, stage, 0, &axes[..rank]);
            self.staged = (offset, len);
        }
        &stage[..len]
    }

    /// A copy of `out`, for an operand that is about to be overwritten.
    pub fn snapshot(&mut self, out: &[T]) -> &[T] {
        let stage = &mut stage(&mut self.stage, out[0])[..out.len()];
        copy_dense(out, stage);
        read_ahead(out);
        stage
    }
}

/// The buffer in `slot`, which costs nothing until it is first needed.
pub(crate) fn stage<T: Copy>(slot: &mut Option<[T; TILE]>, filler: T) -> &mut [T; TILE] {
    match slot {
        Some(stage) => stage,
        None => slot.insert([filler; TILE]),
    }
}

/// Whether the axes from `split` on are dense, and the length of the dense run that they repeat.
fn classify(layout: &Layout, split: usize) -> (bool, Option<usize>) {
    let mut axes = layout.axes().skip(split).rev().peekable();
    let mut run = 1;
    while let Some((size, _)) = axes.next_if(|&(_, stride)| stride == run as isize) {
        run *= size;
    }
    let is_dense = axes.peek().is_none();
    (is_dense, (!is_dense && axes.all(|(_, stride)| stride == 0)).then_some(run))
}
