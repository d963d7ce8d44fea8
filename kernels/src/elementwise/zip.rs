//! The inner loops of arithmetic on two operands.
//!
//! A row goes a chunk at a time, which is a few vectors. One loop serves operands that are dense, that
//! repeat, and that are the output itself.

use crate::copy::repeat;
use crate::op::sealed::Basic;
use crate::simd::cache::{Writer, write_ahead};
use crate::simd::{Isa, Lanes, Two, dispatch};
use crate::view::step;
use crate::{Error, Number, Result};

const CHUNK: usize = 64;

/// What a row may repeat has a length that divides this.
pub(super) const PERIOD: usize = 8;

/// One operand's elements for some rows of the output.
#[derive(Clone, Copy)]
pub struct Feed<'a, T> {
    /// Nothing stands for the output.
    pub data: Option<&'a [T]>,
    pub start: usize,
    /// From one row to the next.
    pub pitch: isize,
    /// The number of elements that a row repeats, or 0 if it is dense.
    pub period: usize,
}

impl<'a, T> Feed<'a, T> {
    /// One dense row.
    pub fn dense(data: Option<&'a [T]>) -> Self {
        Self { data, start: 0, pitch: 0, period: 0 }
    }

    /// Element `k` of a first row that is dense or one value.
    #[inline(always)]
    pub fn at<'b>(&'b self, k: usize, out: &'b [T]) -> &'b T {
        &self.data.unwrap_or(out)[self.start + if self.period == 0 { k } else { 0 }]
    }
}

/// A repeating row, long enough for a chunk to start anywhere in its first period.
#[repr(align(64))]
struct Cycle<T>([T; CHUNK + 2 * PERIOD]);

impl<T: Copy> Cycle<T> {
    #[inline(always)]
    fn set(&mut self, values: &[T]) {
        match *values {
            [a] => self.0 = [a; CHUNK + 2 * PERIOD],
            [a, b] => self.0.as_chunks_mut().0.fill([a, b]),
            [a, b, c, d] => self.0.as_chunks_mut().0.fill([a, b, c, d]),
            [a, b, c, d, e, f, g, h] => self.0.as_chunks_mut().0.fill([a, b, c, d, e, f, g, h]),
            _ => {}
        }
    }
}

/// One operand's elements for one row: element `k` is at `k & mask` of `values`, or else of the output.
#[derive(Clone, Copy)]
struct Row<'a, T> {
    values: Option<&'a [T]>,
    mask: usize,
}

impl<'a, T> Row<'a, T> {
    #[inline(always)]
    fn from(self, start: usize, out: &'a [T]) -> &'a [T] {
        &self.values.unwrap_or(out)[start & self.mask..]
    }

    /// The chunks from `start` on, unless it is the output, and the mask for the number of one.
    #[inline(always)]
    fn chunks(self, start: usize) -> (Option<&'a [[T; CHUNK]]>, usize) {
        (self.values.map(|values| values[start & self.mask..].as_chunks().0), self.mask / CHUNK)
    }
}

/// Writes `count` elements of `op(a, b)` in rows of `len`, if there are vectors for that. It says whether there were.
#[inline(never)]
pub(super) fn by_vectors<T: Number>(
    op: Basic,
    feeds: &[Feed<'_, T>; 2],
    [count, len]: [usize; 2],
    writer: &mut Writer<'_, T>,
) -> bool {
    dispatch!(isa => zip(isa, op, feeds, [count, len], writer))
}

#[inline(always)]
fn zip<T: Number, I: Isa>(
    isa: I,
    op: Basic,
    feeds: &[Feed<'_, T>; 2],
    [count, len]: [usize; 2],
    writer: &mut Writer<'_, T>,
) -> bool {
    if const { T::Vector::<I>::LEN == 1 } {
        return false;
    }
    let lanes = T::NOUGHT.spread(isa);
    if let [Feed { data: Some(_), period: a, .. }, Feed { data: Some(_), period: b, .. }] = *feeds
        && let (0, 1 | 2) | (1 | 2, 0) = (a, b)
        && len.is_multiple_of(CHUNK)
        && !writer.is_streamed()
    {
        by_register(lanes, op, feeds, len, writer.take(count));
        return true;
    }
    let mut cycles = [const { Cycle([T::NOUGHT; CHUNK + 2 * PERIOD]) }; 2];
    for number in 0..if count == len { count.min(1) } else { count / len } {
        let mut rows = [Row { values: None, mask: usize::MAX }; 2];
        for ((feed, cycle), row) in feeds.iter().zip(&mut cycles).zip(&mut rows) {
            row.values = feed.data.map(|data| &data[step(feed.start, number, feed.pitch)..]);
            match row.values {
                Some(values) if feed.period > 0 => {
                    if number == 0 || feed.pitch != 0 {
                        cycle.set(&values[..feed.period]);
                    }
                    *row = Row { values: Some(&cycle.0), mask: feed.period - 1 };
                }
                values => row.values = values.map(|values| &values[..len]),
            }
        }
        match rows {
            [Row { values: Some(_), .. }, Row { values: Some(_), .. }]
                if writer.is_streamed() && len >= CHUNK =>
            {
                stream_row(isa, op, rows, len, writer);
            }
            _ => zip_row(isa, op, rows, writer.take(len)),
        }
    }
    true
}

/// Rows of whole chunks, where one operand is dense and the other repeats one value or a pair. That one stays
/// in a register, and a row costs next to nothing to start.
#[inline(always)]
fn by_register<V: Lanes>(
    lanes: V,
    op: Basic,
    feeds: &[Feed<'_, V::Scalar>; 2],
    len: usize,
    out: &mut [V::Scalar],
) {
    let is_left = feeds[0].period > 0;
    let (short, dense) = (feeds[usize::from(!is_left)], feeds[usize::from(is_left)]);
    let (pairs, values) = (short.data.unwrap_or_default(), dense.data.unwrap_or_default());
    for (number, out) in out.chunks_exact_mut(len.max(1)).enumerate() {
        let start = step(short.start, number, short.pitch);
        let [pair, _] =
            lanes.splat(pairs[start]).interleave(lanes.splat(pairs[start + short.period - 1]));
        let (pair, x) =
            (Two::of(Two::of(pair)), &values[step(dense.start, number, dense.pitch)..][..len]);
        for (x, out) in x.chunks_exact(pair.len()).zip(out.chunks_exact_mut(pair.len())) {
            write_ahead(out);
            let [a, b] = if is_left { [pair, pair.load(x)] } else { [pair.load(x), pair] };
            op.lanes(a, b).store(out);
        }
    }
}

/// With no vectors of ours, the compiler does best with `run` over plain slices. It says whether its
/// operands were acceptable.
#[inline(never)]
pub(super) fn by_tiles<T: Number>(
    feeds: &[Feed<'_, T>; 2],
    len: usize,
    out: &mut [T],
    run: fn(&[T], &[T], &mut [T]) -> bool,
) -> Result {
    const TILE: usize = 4 * CHUNK;
    let mut stages = [[T::NOUGHT; TILE]; 2];
    for (number, out) in out.chunks_mut(len.max(1)).enumerate() {
        for (tile, out) in out.chunks_mut(TILE).enumerate() {
            let mut slices: [&[T]; 2] = [&[]; 2];
            for ((feed, stage), slice) in feeds.iter().zip(&mut stages).zip(&mut slices) {
                let (start, stage) =
                    (step(feed.start, number, feed.pitch), &mut stage[..out.len()]);
                *slice = match feed.data {
                    Some(data) if feed.period == 0 => &data[start + tile * TILE..][..out.len()],
                    Some(_) if tile > 0 => stage,
                    Some(data) => {
                        stage[..feed.period].copy_from_slice(&data[start..][..feed.period]);
                        repeat(stage, feed.period);
                        stage
                    }
                    None => {
                        stage.copy_from_slice(out);
                        stage
                    }
                };
            }
            if !run(slices[0], slices[1], out) {
                return Err(Error::DivisionByZero);
            }
        }
    }
    Ok(())
}

/// `op` of the first `CHUNK` of `a` and `b`.
#[inline(always)]
fn chunk<T: Number>(isa: impl Isa, op: Basic, a: &[T], b: &[T]) -> [T; CHUNK] {
    let zero = Two::of(Two::of(T::NOUGHT.spread(isa)));
    let (a, b, mut results) = (&a[..CHUNK], &b[..CHUNK], [T::NOUGHT; CHUNK]);
    for k in (0..CHUNK / zero.len()).map(|k| k * zero.len()) {
        op.lanes(zero.load(&a[k..]), zero.load(&b[k..])).store(&mut results[k..]);
    }
    results
}

/// As [`zip_row`], for a row of at least a chunk that goes past the cache. Neither operand is the output.
#[inline(always)]
fn stream_row<T: Number>(
    isa: impl Isa,
    op: Basic,
    [a, b]: [Row<'_, T>; 2],
    len: usize,
    writer: &mut Writer<'_, T>,
) {
    // The ends are parts of chunks that overlap the whole ones between them.
    let head = if len >= 9 * CHUNK { writer.until_line() } else { 0 };
    let tail = (len - head) % CHUNK;
    if head > 0 {
        writer.take(head).copy_from_slice(&chunk(isa, op, a.from(0, &[]), b.from(0, &[]))[..head]);
    }
    for start in (head..len - tail).step_by(CHUNK) {
        writer.push(isa, &chunk(isa, op, a.from(start, &[]), b.from(start, &[])));
    }
    if tail > 0 {
        let last = chunk(isa, op, a.from(len - CHUNK, &[]), b.from(len - CHUNK, &[]));
        writer.take(tail).copy_from_slice(&last[CHUNK - tail..]);
    }
}

#[inline(always)]
fn zip_row<T: Number>(isa: impl Isa, op: Basic, [a, b]: [Row<'_, T>; 2], out: &mut [T]) {
    let zero = T::NOUGHT.spread(isa);
    let Some(last) = out.len().checked_sub(CHUNK) else {
        for k in (0..out.len()).step_by(zero.len()) {
            let (a, b) = (zero.load_part(a.from(k, out)), zero.load_part(b.from(k, out)));
            op.lanes(a, b).store_part(&mut out[k..]);
        }
        return;
    };
    // The chunks between start on a cache line. The two at the ends overlap them, and are stored last.
    // Operands are read in order, which the processor's prefetcher needs.
    let aligned = if last >= 8 * CHUNK { out.as_ptr().align_offset(64) % CHUNK } else { 0 };
    let is_ragged = !(out.len() - aligned).is_multiple_of(CHUNK);
    let head =
        if aligned > 0 { Some(chunk(isa, op, a.from(0, out), b.from(0, out))) } else { None };
    let is_in_place = a.values.is_none() || b.values.is_none();
    let old_tail = if is_ragged && is_in_place { out.last_chunk::<CHUNK>().copied() } else { None };
    let ((a_chunks, a_mask), (b_chunks, b_mask)) = (a.chunks(aligned), b.chunks(aligned));
    for (number, out) in out[aligned..].as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
        let results = chunk(
            isa,
            op,
            a_chunks.map_or(&*out, |a| &a[number & a_mask]),
            b_chunks.map_or(&*out, |b| &b[number & b_mask]),
        );
        write_ahead(out);
        *out = results;
    }
    let old_tail = old_tail.as_ref().map_or(&[][..], |values| values);
    let [a, b] = [a, b].map(|row| row.values.map_or(old_tail, |values| &values[last & row.mask..]));
    if is_ragged {
        let tail = chunk(isa, op, a, b);
        out[last..].copy_from_slice(&tail);
    }
    if let Some(head) = head {
        out[..CHUNK].copy_from_slice(&head);
    }
}
