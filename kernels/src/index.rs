//! Reading and adding at positions that an array or a layout gives.

use crate::odometer::{Odometer, Wheel};
use crate::reduce::sums::{PLAIN_TERMS, Window};
use crate::view::{Line, check_fit, step};
use crate::{Error, Number, ROOMY, Result, TILE, View};
use keepdim_shape::{self as shape, AxisSet, Integer, Layout, Shape};

/// NumPy's `take_along_axis`: `out` has the shape of `indices`, which differs from that of `x`
/// only on `axis`. An index below 0 or past the end is an error.
pub fn gather<T: Copy, I: Copy + Into<i64>>(
    x: View<'_, T>,
    indices: View<'_, I>,
    axis: impl Integer,
    out: &mut [T],
) -> Result {
    Error::check_length(indices.shape().count(), out.len())?;
    let dense = Layout::contiguous(*indices.shape());
    for_each_run(&x.layout, &indices, &dense, axis.saturate(), &mut |(from, line), (to, _)| {
        let out = &mut out[to..][..line.len];
        if ROOMY && line.stride == 1 && line.len > 1 {
            out.copy_from_slice(&x.data[from..][..line.len]);
        } else {
            out.iter_mut().enumerate().for_each(|(k, out)| *out = x.data[line.at(from, k)]);
        }
    })
}

/// The adjoint of [`gather`]: adds each of `values` to the element of `out`, which has `shape`,
/// that its index picks. `indices` has the shape of `values`.
///
/// On a host, its error does not grow with the number of times that an index repeats.
pub fn scatter_add<T: Number, I: Copy + Into<i64>>(
    values: View<'_, T>,
    indices: View<'_, I>,
    axis: impl Integer,
    shape: &Shape,
    out: &mut [T],
) -> Result {
    scatter_add_with(values, indices, axis.saturate(), shape, out, &mut [])
}

/// The number of scratch elements with which [`scatter_add_with`] takes linear time.
#[doc(hidden)]
pub fn scatter_add_scratch(indices: &Shape, axis: usize, shape: &Shape) -> usize {
    let may_repeat = indices.get(axis).is_some_and(|&picks| picks > PLAIN_TERMS);
    if ROOMY && may_repeat { shape.count().min(indices.count()) } else { 0 }
}

/// As [`scatter_add`], with any amount of `scratch`. It changes no result.
#[doc(hidden)]
#[cfg_attr(target_os = "none", inline(always))]
pub fn scatter_add_with<T: Number, I: Copy + Into<i64>>(
    values: View<'_, T>,
    indices: View<'_, I>,
    axis: isize,
    shape: &Shape,
    out: &mut [T],
    scratch: &mut [T],
) -> Result {
    Error::check_length(shape.count(), out.len())?;
    values.shape().require_broadcast_to(indices.shape())?;
    let target = Layout::contiguous(*shape);
    if const { ROOMY && T::IS_FLOAT } && may_repeat_often(&target, &indices, axis)? {
        let stack = &mut [T::NOUGHT; 4 * TILE];
        let scratch = if scratch.len() > stack.len() { scratch } else { stack };
        return Window::for_each(out, scratch, |window| {
            for_each_run(
                &target,
                &indices,
                &values.layout,
                axis,
                &mut |(to, line), (from, stride)| {
                    if window.meets(to, line.at(to, line.len - 1)) {
                        for k in 0..line.len {
                            window.add(line.at(to, k), values.data[step(from, k, stride)]);
                        }
                    }
                },
            )
        });
    }
    for_each_run(&target, &indices, &values.layout, axis, &mut |(to, line), (from, stride)| {
        if ROOMY && line.len > 1 && [line.stride, stride] == [1, 1] {
            return add_dense(&values.data[from..][..line.len], &mut out[to..][..line.len]);
        }
        for k in 0..line.len {
            let sum = &mut out[line.at(to, k)];
            *sum = sum.plus(values.data[step(from, k, stride)]);
        }
    })
}

/// Sets each element of `out`, which has `shape`, to the largest of the `values` whose index picks it. NaN wins.
/// An element that nothing picks gets the type's lowest value. `indices` has the shape of `values`.
pub fn scatter_max<T: Number, I: Copy + Into<i64>>(
    values: View<'_, T>,
    indices: View<'_, I>,
    axis: impl Integer,
    shape: &Shape,
    out: &mut [T],
) -> Result {
    Error::check_length(shape.count(), out.len())?;
    values.shape().require_broadcast_to(indices.shape())?;
    out.fill(T::LOWEST);
    let (target, axis) = (Layout::contiguous(*shape), axis.saturate());
    for_each_run(&target, &indices, &values.layout, axis, &mut |(to, line), (from, stride)| {
        for k in 0..line.len {
            let (best, value) = (&mut out[line.at(to, k)], values.data[step(from, k, stride)]);
            if value > *best || value.partial_cmp(&value).is_none() {
                *best = value;
            }
        }
    })
}

/// Adds `x`, which has the shape of `layout`, to the elements of `out` that `layout` picks.
#[doc(hidden)]
pub fn add_into<T: Number>(x: View<'_, T>, out: &mut [T], layout: &Layout) -> Result {
    check_fit(layout, out.len())?;
    x.shape().require_broadcast_to(layout.shape())?;
    if layout.shape().count() == 0 {
        return Ok(());
    }
    let mut walk = Odometer::new(layout.shape(), AxisSet::ALL, &[&x.layout, layout, layout]);
    let Wheel { size: len, strides: [from, to, _] } = walk.row();
    loop {
        if [from, to] == [1, 1] {
            add_dense(&x.data[walk.at[0]..][..len], &mut out[walk.at[1]..][..len]);
        } else {
            for k in 0..len {
                let sum = &mut out[step(walk.at[1], k, to)];
                *sum = sum.plus(x.data[step(walk.at[0], k, from)]);
            }
        }
        if !walk.next_row() {
            return Ok(());
        }
    }
}

fn add_dense<T: Number>(x: &[T], out: &mut [T]) {
    out.iter_mut().zip(x).for_each(|(sum, &x)| *sum = sum.plus(x));
}

/// Whether some element of `target` may be picked more than [`PLAIN_TERMS`] times. The picks are counted
/// by a hash of their positions, so the answer errs toward yes.
fn may_repeat_often<I: Copy + Into<i64>>(
    target: &Layout,
    indices: &View<'_, I>,
    axis: isize,
) -> Result<bool> {
    if indices.shape().size(axis).is_ok_and(|picks| picks <= PLAIN_TERMS) {
        return Ok(false);
    }
    let mut counts = [0_u16; 1 << 12];
    for_each_run(target, indices, &indices.layout, axis, &mut |(to, _), _| {
        let count = &mut counts[((to as u32).wrapping_mul(0x9e37_79b9) >> 20) as usize];
        *count = count.saturating_add(1);
    })?;
    Ok(counts.iter().any(|&count| usize::from(count) > PLAIN_TERMS))
}

/// Pairs the elements of `indexed` that `indices` picks with those of `plain`, which broadcasts to
/// the shape of `indices`. `f` gets runs that share an index: each side's start and stride, and the
/// length.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn for_each_run<I: Copy + Into<i64>>(
    indexed: &Layout,
    indices: &View<'_, I>,
    plain: &Layout,
    axis: isize,
    f: &mut dyn FnMut((usize, Line), (usize, isize)),
) -> Result {
    let shape = indexed.shape();
    let axis = shape.require_match_except(indices.shape(), axis)?;
    if indices.shape().count() == 0 {
        return Ok(());
    }
    let layouts = [&indexed.first(axis), &indices.layout, plain];
    let mut walk = Odometer::new(indices.shape(), AxisSet::ALL, &layouts);
    let Wheel { size: len, strides: [along, pick, other] } = walk.row();
    let run = Line { len: if pick == 0 { len } else { 1 }, stride: along };
    let (size, stride) = (shape[axis], indexed.strides()[axis]);
    loop {
        let mut k = 0;
        while k < len {
            let index = indices.data[step(walk.at[1], k, pick)].into();
            let Some(position) = usize::try_from(index).ok().filter(|&position| position < size)
            else {
                return Err(shape::Error::Index { index, axis, shape: shape.into() }.into());
            };
            let start = step(run.at(walk.at[0], k), position, stride);
            f((start, run), (step(walk.at[2], k, other), other));
            k += run.len;
        }
        if !walk.next_row() {
            return Ok(());
        }
    }
}
