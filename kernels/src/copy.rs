//! Strided copies.

use crate::view::{check_fit, step};
use crate::{Error, ROOMY, Result, View};
use keepdim_shape::{Layout, MAX_RANK, merge_axes};

/// Writes the elements of `x` to `out` in row-major order.
pub fn copy<T: Copy>(x: View<'_, T>, out: &mut [T]) -> Result {
    Error::check_length(x.shape().count(), out.len())?;
    copy_into(x, out, &Layout::contiguous(*x.shape()))
}

/// Writes `x`, broadcast to the shape of `layout`, to the elements of `out` that `layout` picks.
pub fn copy_into<T: Copy>(x: View<'_, T>, out: &mut [T], layout: &Layout) -> Result {
    check_fit(layout, out.len())?;
    let mut axes = [Axis::UNIT; MAX_RANK];
    if let Some(rank) = plan(&x.layout, layout, &mut axes)? {
        copy_axes(x.data, x.layout.offset(), out, layout.offset(), &axes[..rank]);
    }
    Ok(())
}

/// Writes the loops of a copy to `axes`, and gives their number, unless there is nothing to copy.
fn plan(from: &Layout, to: &Layout, axes: &mut [Axis; MAX_RANK]) -> Result<Option<usize>> {
    let mut layouts = [from.broadcast_to(to.shape())?, *to];
    merge_axes(&mut layouts)?;
    let [from, to] = &layouts;
    for (axis, ((size, from), (_, to))) in axes.iter_mut().zip(from.axes().zip(to.axes())) {
        *axis = Axis { size, from, to };
    }
    // Make the axis that is dense in the source one of the inner two, which go by blocks.
    if ROOMY
        && let [outer @ .., _] = &mut axes[..from.shape().len()]
        && let Some(dense) = outer.iter().position(|axis| axis.from == 1)
    {
        outer[dense..].rotate_left(1);
    }
    Ok((from.shape().count() > 0).then_some(from.shape().len()))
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
            for row in (0..rows.size).step_by(BLOCK) {
                for first in (0..line.size).step_by(BLOCK) {
                    let part = Axis { size: BLOCK.min(line.size - first), ..line };
                    let (from, to) = (step(from, first, line.from), step(to, first, line.to));
                    for row in row..rows.size.min(row + BLOCK) {
                        copy_line(x, from + row, out, step(to, row, rows.to), part);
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

#[inline]
pub(crate) fn copy_line<T: Copy>(x: &[T], from: usize, out: &mut [T], to: usize, line: Axis) {
    match (line.from, line.to) {
        (1, 1) if ROOMY => out[to..][..line.size].copy_from_slice(&x[from..][..line.size]),
        (0, 1) if ROOMY => out[to..][..line.size].fill(x[from]),
        (-1, 1) if ROOMY => {
            let reversed = x[from + 1 - line.size..=from].iter().rev();
            out[to..][..line.size].iter_mut().zip(reversed).for_each(|(out, &x)| *out = x);
        }
        _ => (0..line.size).for_each(|k| out[step(to, k, line.to)] = x[step(from, k, line.from)]),
    }
}

/// Fills `out` with copies of its first `done` elements, doubling them each time.
fn repeat<T: Copy>(out: &mut [T], mut done: usize) {
    while done < out.len() {
        let more = done.min(out.len() - done);
        out.copy_within(..more, done);
        done += more;
    }
}
