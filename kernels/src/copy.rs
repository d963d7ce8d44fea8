//! Strided copies.

use crate::odometer::{Odometer, Wheel};
use crate::simd::{cache::prefetch_row, dispatch};
use crate::view::{check_fit, step};
use crate::{Error, ROOMY, Result, View};
use core::ops::Range;
use keepdim_shape::{AxisSet, Layout, MAX_RANK};

/// Writes the elements of `x` to `out` in row-major order.
pub fn copy<T: Copy>(x: View<'_, T>, out: &mut [T]) -> Result {
    Error::check_length(x.shape().count(), out.len())?;
    copy_into(x, out, &Layout::contiguous(*x.shape()))
}

/// Writes `x`, broadcast to the shape of `layout`, to the elements of `out` that `layout` picks.
pub fn copy_into<T: Copy>(x: View<'_, T>, out: &mut [T], layout: &Layout) -> Result {
    check_fit(layout, out.len())?;
    x.shape().require_broadcast_to(layout.shape())?;
    if layout.shape().count() == 0 {
        return Ok(());
    }
    let mut walk = Odometer::new(layout.shape(), AxisSet::ALL, &[&x.layout, layout, layout]);
    if ROOMY {
        let mut axes = [Axis::UNIT; MAX_RANK];
        copy_axes(x.data, x.layout.offset(), out, layout.offset(), plan(&walk, &mut axes));
        return Ok(());
    }
    loop {
        copy_line(x.data, walk.at[0], out, walk.at[1], walk.row().into());
        if !walk.next_row() {
            return Ok(());
        }
    }
}

/// The loops of a copy, from the outermost, in the end of `axes`.
fn plan<'a>(walk: &Odometer, axes: &'a mut [Axis; MAX_RANK]) -> &'a [Axis] {
    let mut first = MAX_RANK;
    for wheel in walk.wheels() {
        first -= 1;
        axes[first] = wheel.into();
    }
    let axes = &mut axes[first..];
    // Make the axis that is dense in the source one of the inner two, which go by blocks.
    if let [outer @ .., _] = axes
        && let Some(dense) = outer.iter().position(|axis| axis.from == 1)
    {
        outer[dense..].rotate_left(1);
    }
    axes
}

/// One loop of a copy, with its stride in the source and in the destination.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub size: usize,
    pub from: isize,
    pub to: isize,
}

impl Axis {
    pub const UNIT: Self = Self { size: 1, from: 0, to: 1 };
}

impl From<Wheel> for Axis {
    fn from(Wheel { size, strides: [from, to, _] }: Wheel) -> Self {
        Self { size, from, to }
    }
}

/// The side of the blocks in which a transposing copy stays within the cache.
const BLOCK: usize = 16;

/// Copies the elements that `axes`, none empty, reach from `x[from]` and from `out[to]`.
pub(crate) fn copy_axes<T: Copy>(x: &[T], from: usize, out: &mut [T], to: usize, axes: &[Axis]) {
    match *axes {
        [] => out[to] = x[from],
        [line] if ROOMY => copy_line(x, from, out, to, line),
        [rows, line]
            if ROOMY && rows.from == 0 && line.to == 1 && rows.to == line.size as isize =>
        {
            copy_line(x, from, out, to, line);
            repeat(&mut out[to..][..rows.size * line.size], line.size);
        }
        [rows @ Axis { size: BLOCK.., from: 1, .. }, line @ Axis { size: 2..=4, to: 1, .. }]
            if const { ROOMY && size_of::<T>() == 4 } && rows.to == line.size as isize =>
        {
            let run = [interleave::<T, 2>, interleave::<T, 3>, interleave::<T, 4>][line.size - 2];
            run(x, from, line.from, &mut out[to..][..rows.size * line.size]);
        }
        [rows, line] if ROOMY && line.size < BLOCK / 2 && line.size < rows.size => {
            for first in (0..rows.size).step_by(BLOCK * BLOCK) {
                let part = Axis { size: (BLOCK * BLOCK).min(rows.size - first), ..rows };
                let (from, to) = (step(from, first, rows.from), step(to, first, rows.to));
                for k in 0..line.size {
                    copy_line(x, step(from, k, line.from), out, step(to, k, line.to), part);
                }
            }
        }
        [rows, line] if ROOMY && rows.from == 1 && line.from.unsigned_abs() > BLOCK => {
            // Blocks of blocks keep the pages in use few. Each goes along some lines of the source.
            for [row, column] in blocks([0..rows.size, 0..line.size], 8 * BLOCK) {
                for [column, row] in blocks([column, row], BLOCK) {
                    let (from, to) = (
                        step(from + row.start, column.start, line.from),
                        step(step(to, row.start, rows.to), column.start, line.to),
                    );
                    if row.len() == BLOCK && column.len() == BLOCK && line.to == 1 {
                        transpose(x, from, line.from, out, to, rows.to);
                    } else {
                        let part = Axis { size: column.len(), ..line };
                        (0..row.len())
                            .for_each(|k| copy_line(x, from + k, out, step(to, k, rows.to), part));
                    }
                }
            }
        }
        [outer, ref inner @ ..] => {
            for k in 0..outer.size {
                copy_axes(x, step(from, k, outer.from), out, step(to, k, outer.to), inner);
            }
        }
    }
}

/// From about 2 KiB on, `memcpy` uses a string instruction, which AMD's processors run at half the
/// speed of vectors. So this gives it less at a time.
#[inline(never)]
pub(crate) fn copy_dense<T: Copy>(x: &[T], out: &mut [T]) {
    let piece = (2048 / size_of::<T>().max(1)).max(1);
    out.chunks_mut(piece).zip(x.chunks(piece)).for_each(|(out, x)| out.copy_from_slice(x));
}

/// Cuts a rectangle into squares of at most `side`.
fn blocks(
    [rows, columns]: [Range<usize>; 2],
    side: usize,
) -> impl Iterator<Item = [Range<usize>; 2]> {
    let cut = move |all: Range<usize>| {
        all.clone().step_by(side).map(move |start| start..all.end.min(start + side))
    };
    cut(rows).flat_map(move |row| cut(columns.clone()).map(move |column| [row.clone(), column]))
}

/// Transposes one block. It goes through the stack, so that each line of memory is touched once.
#[inline(never)]
fn transpose<T: Copy>(
    x: &[T],
    from: usize,
    from_pitch: isize,
    out: &mut [T],
    to: usize,
    to_pitch: isize,
) {
    dispatch!(if size_of::<T>() == 4, _isa => {
        let mut block = [x[from]; BLOCK * BLOCK];
        for (k, line) in block.chunks_exact_mut(BLOCK).enumerate() {
            let source = &x[step(from, k, from_pitch)..][..BLOCK];
            line.copy_from_slice(source);
            prefetch_row(source, step(0, BLOCK * size_of::<T>(), from_pitch));
        }
        for (row, line) in riffle(&riffle(&block)).chunks_exact(BLOCK).enumerate() {
            out[step(to, row, to_pitch)..][..BLOCK].copy_from_slice(line);
        }
    });
}

/// Takes from the four quarters of `block` in turn, which vectorises. Twice transposes it.
#[inline(always)]
fn riffle<T: Copy>(block: &[T; BLOCK * BLOCK]) -> [T; BLOCK * BLOCK] {
    let (mut out, quarter) = ([block[0]; BLOCK * BLOCK], block.len() / 4);
    for (k, four) in out.as_chunks_mut().0.iter_mut().enumerate() {
        *four = [block[k], block[k + quarter], block[k + 2 * quarter], block[k + 3 * quarter]];
    }
    out
}

/// Takes from `N` dense runs in turn, which are `pitch` apart. With `N` known, the loop vectorises by shuffles.
#[inline(never)]
fn interleave<T: Copy, const N: usize>(x: &[T], from: usize, pitch: isize, out: &mut [T]) {
    let groups = out.as_chunks_mut::<N>().0;
    dispatch!(narrow if true, {
        let runs: [_; N] = core::array::from_fn(|run| &x[step(from, run, pitch)..][..groups.len()]);
        for (k, group) in groups.iter_mut().enumerate() {
            *group = core::array::from_fn(|run| runs[run][k]);
        }
    });
}

/// Copies every `STRIDE`th element. With that known, the loop vectorises by shuffles.
#[inline(never)]
fn deinterleave<T: Copy, const STRIDE: usize>(x: &[T], out: &mut [T]) {
    let Some((last, out)) = out.split_last_mut() else { return };
    *last = x[out.len() * STRIDE];
    dispatch!(_isa => for (out, group) in out.iter_mut().zip(x.as_chunks::<STRIDE>().0) { *out = group[0]; });
}

#[cfg_attr(not(target_os = "none"), inline(never))]
#[cfg_attr(target_os = "none", inline)]
pub(crate) fn copy_line<T: Copy>(x: &[T], from: usize, out: &mut [T], to: usize, line: Axis) {
    match (line.from, line.to) {
        (1, 1) if ROOMY => copy_dense(&x[from..][..line.size], &mut out[to..][..line.size]),
        (0, 1) if ROOMY => out[to..][..line.size].fill(x[from]),
        (2..=4, 1) if const { ROOMY && size_of::<T>() == 4 } && line.size >= 2 * BLOCK => {
            let run = [deinterleave::<T, 2>, deinterleave::<T, 3>, deinterleave::<T, 4>]
                [line.from as usize - 2];
            run(&x[from..], &mut out[to..][..line.size]);
        }
        (-1, 1) if ROOMY => {
            let reversed = x[from + 1 - line.size..=from].iter().rev();
            out[to..][..line.size].iter_mut().zip(reversed).for_each(|(out, &x)| *out = x);
        }
        _ => (0..line.size).for_each(|k| out[step(to, k, line.to)] = x[step(from, k, line.from)]),
    }
}

/// Fills `out` with copies of its first `done` elements, doubling them each time.
pub(crate) fn repeat<T: Copy>(out: &mut [T], mut done: usize) {
    while done < out.len() {
        let more = done.min(out.len() - done);
        out.copy_within(..more, done);
        done += more;
    }
}
