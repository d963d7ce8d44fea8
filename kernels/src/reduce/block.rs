//! How a reduction walks its input.
//!
//! Outputs are computed a block at a time. A block of one output vectorises *along* the reduced
//! axes. A block of many vectorises *across* its outputs, which suits an outer or a short axis.

use super::fold::{Plain, Term, Total, fold_row, fold_tiles};
use super::rows::{BATCH, batch};
use super::short;
use crate::copy::{Axis, copy_line};
use crate::elementwise::stage;
use crate::number::Number;
use crate::op::{Extreme, ReduceOp, Sum};
use crate::simd::{Single, cache::follows_rows, dispatch};
use crate::view::Line;
use crate::{ROOMY, Result, TILE, View};
use core::cmp::Reverse;
use keepdim_shape::{AxisSet, Layout, MAX_RANK, merge_axes};

/// Rows that are added plainly, across a block, before their sum joins the compensated total.
const ROWS_PER_PART: usize = 32;

/// Some adjacent outputs, and the inputs behind them.
pub(super) struct Block<'a, T> {
    data: &'a [T],
    /// The first input of each output.
    start: usize,
    outputs: Line,
    /// From the first input of an output to the rest, as starts of lines.
    starts: &'a Layout,
    line: Line,
}

/// Gets a block, and its part of the output.
type Visitor<'f, T, U> = dyn FnMut(&Block<'_, T>, &mut [U]) + 'f;

/// Gets some rows, and gives a result for each.
type Batch<'f, T, U> = dyn Fn(&[&[T]]) -> [U; BATCH] + 'f;

/// The reduction of an input that has elements.
pub(super) struct Walk<'a, T> {
    data: &'a [T],
    /// The first input of each output, as starts of lines.
    kept: (Layout, Line),
    /// From the first input of an output to the rest, likewise.
    reduced: (Layout, Line),
}

impl<'a, T: Number> Walk<'a, T> {
    pub fn new(x: &View<'a, T>, axes: AxisSet) -> Result<Self> {
        let [kept, reduced] = plan(&x.layout, axes)?;
        Ok(Self { data: x.data, kept, reduced })
    }

    fn is_along(&self) -> bool {
        let (kept, line) = (self.kept.1, self.reduced.1);
        let is_inner = line.stride != 0 && line.stride.unsigned_abs() <= kept.stride.unsigned_abs();
        !ROOMY || if kept.len < 16 { line.len > kept.len } else { line.len >= 32 && is_inner }
    }

    /// Whether it goes along one dense row for each output.
    pub fn has_dense_rows(&self) -> bool {
        self.is_along() && self.reduced.1.stride == 1 && self.reduced.0.shape().rank() == 0
    }

    /// Gives such rows to `f` a few at a time, from distant parts of memory.
    #[inline(never)]
    pub fn for_each_batch<U>(&self, out: &mut [U], f: &Batch<'_, T, U>) {
        let ((kept_starts, kept), len) = (&self.kept, self.reduced.1.len);
        let share = kept.len.div_ceil(batch(len));
        for (start, out) in kept_starts.offsets().zip(out.chunks_mut(kept.len)) {
            for first in 0..share {
                let (picks, mut rows) = ((first..kept.len).step_by(share), [&[][..]; BATCH]);
                for (row, pick) in rows.iter_mut().zip(picks.clone()) {
                    *row = &self.data[kept.at(start, pick)..][..len];
                }
                let results = f(&rows[..picks.len()]);
                picks.zip(results).for_each(|(pick, result)| out[pick] = result);
            }
        }
    }

    #[inline(never)]
    pub fn for_each_block<U>(&self, out: &mut [U], f: &mut Visitor<'_, T, U>) {
        let ((kept_starts, kept), (starts, line)) = (&self.kept, &self.reduced);
        let width = if self.is_along() { 1 } else { TILE };
        for (row, out) in kept_starts.offsets().zip(out.chunks_mut(kept.len)) {
            for (block, out) in out.chunks_mut(width).enumerate() {
                let (start, outputs) =
                    (kept.at(row, block * width), Line { len: out.len(), ..*kept });
                f(&Block { data: self.data, start, outputs, starts, line: *line }, out);
            }
        }
    }

    /// Writes the position of each output's best input, the first on a tie.
    pub fn locate<E: Extreme>(&self, out: &mut [i64]) {
        if const { ROOMY && T::IS_FLOAT } && self.has_dense_rows() && self.reduced.1.len <= TILE {
            return self.for_each_batch(out, &locate_rows::<T, E>);
        }
        self.for_each_block(out, erased!(|block, out| block.locate::<E>(out)));
    }

    /// Folds the elements behind each output.
    pub fn fold<R: ReduceOp>(&self, out: &mut [T]) {
        let ((kept_starts, kept), (starts, line)) = (&self.kept, &self.reduced);
        if const { ROOMY && T::IS_FLOAT } && starts.shape().rank() == 0 {
            let rows = kept_starts.offsets().zip(out.chunks_mut(kept.len));
            if line.stride == 1 && (2..=short::LONGEST).contains(&line.len) && kept.len >= 8 {
                return rows.for_each(|(start, out)| {
                    short::fold::<T, R>(self.data, start, kept.stride, line.len, out)
                });
            }
            if (kept.stride, line.stride) == (1, kept.len as isize)
                && (2..64).contains(&kept.len)
                && line.len >= 64
            {
                return rows.for_each(|(start, out)| {
                    fold_narrow::<T, R>(&self.data[start..][..line.len * kept.len], out)
                });
            }
        }
        if const { ROOMY && T::IS_FLOAT && R::ADDS } && self.has_dense_rows() && kept.len >= 4 {
            if follows_rows() {
                return self.for_each_batch(out, &sum_rows);
            }
            // Otherwise memory serves four distant rows at once faster than one after another.
            let quarter = kept.len.div_ceil(4);
            for (start, out) in kept_starts.offsets().zip(out.chunks_mut(kept.len)) {
                dispatch!(isa => for first in 0..quarter {
                    let picks = [0, 1, 2, 3].map(|n| (first + n * quarter).min(kept.len - 1));
                    let rows = picks.map(|pick| &self.data[kept.at(start, pick)..][..line.len]);
                    let totals = Total::each_with_all::<R, Plain, _, 4>([Total::new::<R>(); 4], rows, [T::NOUGHT.spread(isa); 2]);
                    picks.into_iter().zip(totals).for_each(|(pick, total)| out[pick] = total.get::<R>());
                });
            }
            return;
        }
        self.for_each_block(
            out,
            erased!(|block, out| match out {
                [_, _, ..] if ROOMY => block.fold_across::<R>(out),
                _ => out[0] = block.fold_along::<R, Plain>([T::NOUGHT; 2]),
            }),
        );
    }
}

/// Folds dense rows that are as short as `out`. Several side by side make one that fills the vectors.
#[inline(never)]
fn fold_narrow<T: Number, R: ReduceOp>(x: &[T], out: &mut [T]) {
    let (mut parts, len) = ([T::NOUGHT; TILE], out.len());
    let width = (TILE / 4 / len).max(1).next_multiple_of(16) * len;
    let (outputs, line) =
        (Line { len: width, stride: 1 }, Line { len: x.len() / width, stride: width as isize });
    Block { data: x, start: 0, outputs, starts: &Layout::SCALAR, line }
        .fold_across::<R>(&mut parts[..width]);
    for (part, &x) in parts.iter_mut().zip(&x[line.len * width..]) {
        *part = R::combine(Single(*part), Single(x)).0;
    }
    // By halves, so that each term goes through few additions.
    let mut rows = width / len;
    while rows > 1 {
        let (kept, rest) = parts[..rows * len].split_at_mut(rows.div_ceil(2) * len);
        for (part, &mut x) in kept.iter_mut().zip(rest) {
            *part = R::combine(Single(*part), Single(x)).0;
        }
        rows = rows.div_ceil(2);
    }
    out.copy_from_slice(&parts[..len]);
}

#[inline(never)]
fn sum_rows<T: Number>(rows: &[&[T]]) -> [T; BATCH] {
    let mut sums = [T::NOUGHT; BATCH];
    dispatch!(if T::IS_FLOAT, isa => for (row, sum) in rows.iter().zip(&mut sums) {
        *sum = fold_row::<Sum, Plain, _>(row, [T::NOUGHT.spread(isa); 2]);
    });
    sums
}

/// The position of the best element in each of `rows`.
#[inline(never)]
fn locate_rows<T: Number, E: Extreme>(rows: &[&[T]]) -> [i64; BATCH] {
    let (mut leaders, mut positions) = ([T::NOUGHT; BATCH], [0; BATCH]);
    dispatch!(if T::IS_FLOAT, isa => {
        for (&row, leader) in rows.iter().zip(&mut leaders) {
            [*leader] = fold_tiles::<E, Plain, _, 1>([row], [T::NOUGHT.spread(isa); 2]);
        }
        for ((row, leader), position) in rows.iter().zip(leaders).zip(&mut positions) {
            *position = find(row, leader) as i64;
        }
    });
    positions
}

/// The kept axes and the reduced axes, each merged and split into starts and a line.
fn plan(layout: &Layout, axes: AxisSet) -> Result<[(Layout, Line); 2]> {
    let mut parts = [!axes, axes].map(|axes| layout.select(axes).unwrap_or(Layout::SCALAR));
    let reduced = &mut parts[1];
    if ROOMY && reduced.shape().rank() > 1 {
        // The order of the reduced axes is free, so take the one that follows memory.
        let mut order: [usize; MAX_RANK] = core::array::from_fn(|axis| axis);
        let order = &mut order[..reduced.shape().rank()];
        order.sort_unstable_by_key(|&axis| (Reverse(reduced.strides()[axis].unsigned_abs()), axis));
        *reduced = reduced.permute(&*order)?;
    }
    for part in &mut parts {
        merge_axes(core::slice::from_mut(part))?;
    }
    Ok([Line::split_last(&parts[0]), Line::split_last(&parts[1])])
}

/// The elements of `line` from `start`, through `slot` unless they are dense.
#[inline(never)]
pub(super) fn read<'a, T: Copy>(
    data: &'a [T],
    start: usize,
    line: Line,
    slot: &'a mut Option<[T; TILE]>,
) -> &'a [T] {
    if ROOMY && line.stride == 1 {
        return &data[start..][..line.len];
    }
    let stage = stage(slot, data[start]);
    copy_line(data, start, stage, 0, Axis { size: line.len, from: line.stride, to: 1 });
    &stage[..line.len]
}

impl<T: Number> Block<'_, T> {
    /// Where each line of the first output begins.
    #[inline(always)]
    fn line_starts(&self) -> impl Iterator<Item = usize> {
        let shift = self.start.wrapping_sub(self.starts.offset());
        self.starts.offsets().map(move |offset| offset.wrapping_add(shift))
    }

    /// Visits the inputs of the first output, in order, a tile at a time.
    #[inline(never)]
    fn along(&self, f: &mut dyn FnMut(&[T])) {
        let mut slot = None;
        for start in self.line_starts() {
            for first in (0..self.line.len).step_by(TILE) {
                let tile = Line { len: TILE.min(self.line.len - first), ..self.line };
                f(read(self.data, self.line.at(start, first), tile, &mut slot));
            }
        }
    }

    /// Visits rows of one input for each output, in order, with the number of each row.
    #[inline(never)]
    fn across(&self, f: &mut dyn FnMut(usize, &[T])) {
        let mut slot = None;
        for (line, start) in self.line_starts().enumerate() {
            for k in 0..self.line.len {
                f(
                    line * self.line.len + k,
                    read(self.data, self.line.at(start, k), self.outputs, &mut slot),
                );
            }
        }
    }

    /// Writes the first input of each output.
    #[inline(never)]
    pub fn first(&self, out: &mut [T]) {
        copy_line(
            self.data,
            self.start,
            out,
            0,
            Axis { size: out.len(), from: self.outputs.stride, to: 1 },
        );
    }

    /// Visits the rows of [`across`](Self::across) in any order: `N` at a time while they are dense,
    /// and the rest one by one. Memory serves several distant rows faster than one after another.
    #[inline(never)]
    pub fn for_each_group<const N: usize>(&self, f: &mut dyn FnMut(&[&[T]])) {
        let share = if self.outputs.stride == 1 { self.line.len / N } else { 0 };
        let mut slot = None;
        for start in self.line_starts() {
            for first in 0..share {
                let row =
                    |n| &self.data[self.line.at(start, first + n * share)..][..self.outputs.len];
                f(&core::array::from_fn::<_, N, _>(row));
            }
            for row in N * share..self.line.len {
                f(&[read(self.data, self.line.at(start, row), self.outputs, &mut slot)]);
            }
        }
    }

    /// Folds the terms of the first output. `centre` has its origin and its mean, if `M` uses them.
    pub fn fold_along<R: ReduceOp, M: Term>(&self, [origin, mean]: [T; 2]) -> T {
        let mut total = Total::new::<R>();
        self.along(erased!(|tile| {
            dispatch!(if T::IS_FLOAT, isa => {
                total = total.with_all::<R, M, _>(tile, [origin.spread(isa), mean.spread(isa)]);
            })
        }));
        total.get::<R>()
    }

    #[inline(never)]
    fn fold_across<R: ReduceOp>(&self, out: &mut [T]) {
        let compensates =
            R::ADDS && T::IS_FLOAT && self.starts.shape().count() * self.line.len > ROWS_PER_PART;
        let mut totals = if compensates { Some([[T::NOUGHT; TILE]; 2]) } else { None };
        let (combine, mut added) = (|a, b| R::combine(Single(a), Single(b)).0, 0);
        out.fill(R::identity());
        self.for_each_group::<4>(erased!(|rows| {
            dispatch!(narrow if T::IS_FLOAT, {
                if let [a, b, c, d] = *rows {
                    let (len, out) = (out.len(), &mut *out);
                    let (a, b, c, d) = (&a[..len], &b[..len], &c[..len], &d[..len]);
                    for k in 0..len {
                        out[k] = combine(out[k], combine(combine(a[k], b[k]), combine(c[k], d[k])));
                    }
                } else {
                    out.iter_mut().zip(rows[0]).for_each(|(part, &x)| *part = combine(*part, x));
                }
                added += 1;
                if let Some([values, lost]) = &mut totals && R::ADDS && added % ROWS_PER_PART == 0 {
                    for ((part, value), lost) in out.iter_mut().zip(values).zip(lost) {
                        let total = Total { value: *value, lost: *lost }.with::<R>(*part);
                        (*value, *lost, *part) = (total.value, total.lost, T::NOUGHT);
                    }
                }
            })
        }));
        if let Some([values, lost]) = &totals {
            for ((part, &value), &lost) in out.iter_mut().zip(values).zip(lost) {
                *part = Total { value, lost }.with::<R>(*part).get::<R>();
            }
        }
    }

    fn locate<E: Extreme>(&self, out: &mut [i64]) {
        out.fill(0);
        if ROOMY && out.len() > 1 {
            let mut best = [T::NOUGHT; TILE];
            self.first(&mut best[..out.len()]);
            return self.across(erased!(|row, x| {
                dispatch!(if T::IS_FLOAT, _isa => {
                    for ((position, best), &x) in out.iter_mut().zip(&mut best).zip(x) {
                        let beats = E::beats(x, *best);
                        *position = if beats { row as i64 } else { *position };
                        *best = if beats { x } else { *best };
                    }
                })
            }));
        }
        let (mut best, mut seen) = (self.data[self.start], 0);
        self.along(erased!(|tile| {
            let position = locate_rows::<T, E>(&[tile])[0] as usize;
            if E::beats(tile[position], best) {
                (best, out[0]) = (tile[position], (seen + position) as i64);
            }
            seen += tile.len();
        }));
    }
}

/// The first position of `wanted`, or of a NaN. Groups are tested whole, so that it vectorises.
#[inline(always)]
pub(crate) fn find<T: Number>(x: &[T], wanted: T) -> usize {
    let matches = |&x: &T| (x == wanted) | x.is_unordered();
    let misses = |group: &&[T]| !group.iter().fold(false, |any, x| any | matches(x));
    let skipped = if ROOMY { 16 * x.chunks_exact(16).take_while(misses).count() } else { 0 };
    skipped + x[skipped..].iter().position(matches).unwrap_or(0)
}
