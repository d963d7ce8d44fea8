//! Reading and adding at positions that an array gives.

use crate::view::{Line, step};
use crate::{Error, Number, ROOMY, Result, View};
use keepdim_shape::{self as shape, Integer, Layout, Shape, merge_axes};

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
    for_each_run(
        &x.layout,
        &indices,
        &dense,
        x.shape().axis(axis)?,
        &mut |(from, line), (to, _)| {
            let out = &mut out[to..][..line.len];
            if ROOMY && line.stride == 1 && line.len > 1 {
                out.copy_from_slice(&x.data[from..][..line.len]);
            } else {
                out.iter_mut().enumerate().for_each(|(k, out)| *out = x.data[line.at(from, k)]);
            }
        },
    )
}

/// The adjoint of [`gather`]: adds each of `values` to the element of `out`, which has `shape`,
/// that its index picks. `indices` has the shape of `values`.
pub fn scatter_add<T: Number, I: Copy + Into<i64>>(
    values: View<'_, T>,
    indices: View<'_, I>,
    axis: impl Integer,
    shape: &Shape,
    out: &mut [T],
) -> Result {
    Error::check_length(shape.count(), out.len())?;
    let layout = values.layout.broadcast_to(indices.shape())?;
    let target = Layout::contiguous(*shape);
    for_each_run(
        &target,
        &indices,
        &layout,
        shape.axis(axis)?,
        &mut |(to, line), (from, stride)| {
            for k in 0..line.len {
                let sum = &mut out[line.at(to, k)];
                *sum = sum.plus(values.data[step(from, k, stride)]);
            }
        },
    )
}

/// Pairs the elements of `indexed` that `indices` picks with those of `plain`, which has the shape
/// of `indices`. `f` gets runs that share an index: each side's start and stride, and the length.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn for_each_run<I: Copy + Into<i64>>(
    indexed: &Layout,
    indices: &View<'_, I>,
    plain: &Layout,
    axis: usize,
    f: &mut dyn FnMut((usize, Line), (usize, isize)),
) -> Result {
    let shape = indexed.shape();
    shape.require_match_except(indices.shape(), axis)?;
    let outside =
        |index: i64| Error::Shape(shape::Error::Index { index, axis, shape: shape.into() });
    match indices.iter().next() {
        None => return Ok(()),
        Some(&index) if shape[axis] == 0 => return Err(outside(index.into())),
        Some(_) => {}
    }
    let first = indexed.span(axis, (0..1).into())?.broadcast_to(indices.shape())?;
    let mut layouts = [first, indices.layout, *plain];
    merge_axes(&mut layouts)?;
    let [(targets, target), (picks, pick), (others, other)] =
        layouts.each_ref().map(Line::split_last);
    let run = Line { len: if pick.stride == 0 { pick.len } else { 1 }, ..target };
    for ((start, pick_start), other_start) in
        targets.offsets().zip(picks.offsets()).zip(others.offsets())
    {
        for k in (0..pick.len).step_by(run.len) {
            let index = indices.data[pick.at(pick_start, k)].into();
            let position = usize::try_from(index).ok().filter(|&position| position < shape[axis]);
            let position = position.ok_or_else(|| outside(index))?;
            let start = step(target.at(start, k), position, indexed.strides()[axis]);
            f((start, run), (other.at(other_start, k), other.stride));
        }
    }
    Ok(())
}
