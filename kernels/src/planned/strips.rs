//! What a loop needs to run a chain of steps a strip of rows at a time.

use super::{MISPLACED, Memory, Place};
use crate::int8::Geometry;
use crate::view::step;
use bytemuck::{Pod, cast_slice_mut};
use core::cell::Cell;
use core::ops::Range;

/// The rows of its result that a step computes in one turn of a loop.
///
/// ```
/// use keepdim_kernels::op;
/// use keepdim_kernels::planned::{Cut, Memory, Place, Strip, array};
///
/// // The squares of three rows pass through a buffer that holds one.
/// const X: Place<'_, f32> = Place::constant(&[1., 2., 3., 4., 5., 6.], 0, &[(3, 2), (2, 1)]);
/// const SQUARES: Place<'_, f32> = Place::arena(0, &[(3, 2), (2, 1)]);
/// const SUMS: Place<'_, f32> = Place::arena(2, &[(3, 1), (1, 0)]);
/// const WHOLE: Cut = Cut::along(0);
/// const BUFFER: Cut = Cut::along(0).sliding(0, 2);
///
/// let mut words = [0; 3];
/// let mut memory = Memory::new(&mut words);
/// for strip in (0..3).filter_map(|turn| Strip::at(turn, 3, 1, 0)) {
///     let [x, squares, sums] = &mut [[(0, 0); 2]; 3];
///     let squares = strip.place(&SQUARES, &BUFFER, squares);
///     memory.unary(op::Square, &strip.place(&X, &WHOLE, x), &squares);
///     memory.reduce(op::Sum, &squares, &[1], &strip.place(&SUMS, &WHOLE, sums));
/// }
/// memory.finish()?;
/// assert_eq!(array::<f32, 3>(&words, 2), &[5.0, 25.0, 61.0]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Strip {
    turn: usize,
    first: usize,
    last: usize,
}

/// Which part of an array a [`Strip`] reads or writes, and where that part lies in each turn.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Cut {
    axis: usize,
    stride: usize,
    before: usize,
    span: usize,
    ahead: usize,
    drift: usize,
}

impl Cut {
    /// Each row of the result takes its own position on `axis`, of an array that exists whole.
    pub const fn along(axis: usize) -> Self {
        Self { axis, stride: 1, before: 0, span: 1, ahead: 0, drift: 0 }
    }

    /// Row `r` takes `span` positions from `r * stride - before` on, apart from those outside the array.
    pub const fn with_window(self, stride: usize, before: usize, span: usize) -> Self {
        Self { stride, before, span, ..self }
    }

    /// The array passes through a line buffer. In turn `t`, each element lies `ahead - t * drift` elements after
    /// where its [`Place`] says.
    pub const fn sliding(self, ahead: usize, drift: usize) -> Self {
        Self { ahead, drift, ..self }
    }
}

impl Strip {
    /// The strip of a result that has `rows`, computes `each` of them in a turn, and starts `lag` rows late. It is
    /// `None` in the turns before the first row and after the last.
    #[inline(never)]
    pub fn at(turn: usize, rows: usize, each: usize, lag: usize) -> Option<Self> {
        let start = turn.checked_mul(each)?;
        let (first, end) = (start.saturating_sub(lag), start.checked_add(each)?.checked_sub(lag)?);
        let last = end.min(rows).checked_sub(1)?;
        (first <= last).then_some(Self { turn, first, last })
    }

    /// Whether it has any of these `rows`.
    #[inline(always)]
    pub fn meets(&self, rows: Range<usize>) -> bool {
        self.first < rows.end && rows.start <= self.last
    }

    /// The part of `whole` that this strip takes. `axes` is room for its axes, and has the rank of `whole`.
    #[inline(always)]
    pub fn place<'a, T>(
        &self,
        whole: &Place<'a, T>,
        cut: &Cut,
        axes: &'a mut [(usize, isize)],
    ) -> Place<'a, T> {
        let offset = whole.offset.wrapping_add(self.narrow(whole.axes, cut, axes));
        Place { constant: whole.constant, offset, axes }
    }

    /// The windows of `whole` that give this strip of its `axis`, which is 0 for the batch, 1 for the height and 2
    /// for the width. They are placed on just the part of the input that they read.
    #[inline(never)]
    pub fn geometry(&self, whole: &Geometry, axis: usize) -> Geometry {
        whole.part(axis, self.first, self.last)
    }

    /// Writes the axes of the part, and gives its distance from the offset of the whole.
    #[inline(never)]
    fn narrow(&self, whole: &[(usize, isize)], cut: &Cut, axes: &mut [(usize, isize)]) -> usize {
        axes.iter_mut().zip(whole).for_each(|(own, &whole)| *own = whole);
        let Some((size, pitch)) = axes.get_mut(cut.axis) else { return usize::MAX / 2 };
        let read = positions(self.first, self.last, [cut.stride, cut.before, cut.span], *size);
        *size = read.len();
        step(cut.ahead.wrapping_sub(self.turn.wrapping_mul(cut.drift)), read.start, *pitch)
    }
}

/// The positions, on an axis of `size`, that the windows from `first` to `last` reach over.
#[inline(always)]
pub(crate) fn positions(
    first: usize,
    last: usize,
    [stride, before, span]: [usize; 3],
    size: usize,
) -> Range<usize> {
    let end = last.wrapping_mul(stride).wrapping_add(span).saturating_sub(before);
    first.wrapping_mul(stride).saturating_sub(before)..end.min(size)
}

impl Memory<'_> {
    /// Moves `len` bytes of the arena from the byte `from` to the byte `to`. The two ranges may overlap. It is faster
    /// than a firmware's own `memmove` if all three are multiples of 4, and links far less code.
    #[inline(never)]
    pub fn relocate(&mut self, from: usize, to: usize, len: usize) {
        if self.outcome.is_ok() {
            let tail = if (from | to | len).is_multiple_of(4) { len % 32 } else { len };
            // The blocks go first, and so are at the end that the move is towards.
            let [blocks, bytes] = if to > from { [tail, 0] } else { [0, len - tail] };
            let part = |skipped: usize, len: usize, size: usize| {
                [from.saturating_add(skipped), to.saturating_add(skipped), len].map(|it| it / size)
            };
            let is_done = move_chunks::<u32, 8>(self.words, part(blocks, len - tail, 4))
                .and_then(|()| move_chunks::<u8, 1>(self.words, part(bytes, tail, 1)));
            self.outcome = is_done.ok_or(MISPLACED);
        }
    }
}

/// Moves `len` elements, `N` at a time, in the order that reads each before it is written over.
#[inline(always)]
fn move_chunks<T: Pod, const N: usize>(
    words: &mut [u64],
    [from, to, len]: [usize; 3],
) -> Option<()> {
    let cells = Cell::from_mut(cast_slice_mut::<_, T>(words)).as_slice_of_cells();
    let chunks = |start: usize| Some(cells.get(start..)?.get(..len)?.as_chunks::<N>().0);
    let (sources, targets) = (chunks(from)?, chunks(to)?);
    let (mut at, step) = if to > from { (sources.len().wrapping_sub(1), -1) } else { (0, 1) };
    while let Some((source, target)) = sources.get(at).zip(targets.get(at)) {
        let values = source.each_ref().map(Cell::get);
        target.iter().zip(values).for_each(|(cell, value)| cell.set(value));
        at = at.wrapping_add_signed(step);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::{cast, cast_slice};

    #[test]
    fn relocating_is_copying_within_the_arena() {
        let bytes: [u8; 128] = core::array::from_fn(|k| k as u8);
        for (from, to) in [(0, 8), (8, 0), (3, 16), (40, 5), (16, 16), (0, 56), (4, 12), (12, 8)] {
            for len in [0, 7, 8, 32, 36, 69, 72] {
                let (mut words, mut expected) = (cast::<_, [u64; 16]>(bytes), bytes);
                Memory::new(&mut words).relocate(from, to, len);
                expected.copy_within(from..from + len, to);
                assert_eq!(cast_slice::<_, u8>(&words), expected);
            }
        }
        let words = &mut [0; 2];
        let mut memory = Memory::new(words);
        memory.relocate(0, 9, 8);
        assert_eq!(memory.finish(), Err(MISPLACED));
    }

    #[test]
    fn strips_cover_each_row_once() {
        let strips = [0, 1, 2, 3, 4, usize::MAX].map(|turn| Strip::at(turn, 7, 3, 4));
        let rows = strips.map(|strip| strip.map(|it| (it.first, it.last)));
        assert_eq!(rows, [None, Some((0, 1)), Some((2, 4)), Some((5, 6)), None, None]);
    }

    #[test]
    fn a_strip_is_padded_only_at_the_edges_of_the_image() {
        let at = |rows, outputs, before| {
            Geometry::new([1, rows, 6, 2], [3, 3], [outputs, 6])
                .with_stride([2, 1])
                .with_before([before, 1])
        };
        let parts = [0, 1, 2].map(|turn| Some(Strip::at(turn, 5, 2, 0)?.geometry(&at(9, 5, 1), 1)));
        assert_eq!(parts, [at(4, 2, 1), at(5, 2, 0), at(2, 1, 0)].map(Some));
    }
}
