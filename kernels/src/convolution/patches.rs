//! Convolution and max pooling, a window at a time.
//!
//! The other kernels go a row at a time, which suits vectors. On a microcontroller rows are short,
//! and it is several times faster to keep a window's sums in registers until they are done.

use crate::op::{Max, sealed::Extreme};
use crate::view::step;
use crate::{Error, Float, Number, Result, View};
use keepdim_shape::{Convolution, Slide};

/// The number of filters that share each load of the input.
const BLOCK: usize = 4;

/// One loop over a window: its count, and its strides in the input and in a filter.
#[derive(Clone, Copy)]
struct Loop {
    count: usize,
    input: isize,
    filter: isize,
}

/// The part of a window that is not padding.
struct Patch {
    /// From the start of a plane to its first cell, and from the start of a filter to that tap.
    input: usize,
    filter: usize,
    rows: Loop,
    columns: Loop,
}

impl Patch {
    /// Calls `f` on each window in the order of the output. `strides` are the input's and a filter's.
    fn for_each(slides: &[Slide; 2], strides: [[isize; 4]; 2], f: &mut dyn FnMut(usize, &Self)) {
        let along = |axis: usize, output: usize| {
            let (slide, [input, filter]) = (&slides[axis], strides.map(|all| all[2 + axis]));
            let taps = slide.taps_reading(output);
            let first = slide.source(output, taps.start).unwrap_or(0);
            let starts = [step(0, first, input), step(0, taps.start, filter)];
            let input = input.wrapping_mul(slide.dilation() as isize);
            (starts, Loop { count: taps.len(), input, filter })
        };
        for row in 0..slides[0].outputs() {
            let (top, rows) = along(0, row);
            for column in 0..slides[1].outputs() {
                let (left, columns) = along(1, column);
                let (input, filter) = (top[0].wrapping_add(left[0]), top[1].wrapping_add(left[1]));
                f(row * slides[1].outputs() + column, &Self { input, filter, rows, columns });
            }
        }
    }
}

fn strides<T>(view: &View<'_, T>) -> Result<[isize; 4]> {
    view.layout().strides().try_into().or(Err(Error::argument("images and filters have 4 axes")))
}

/// The sum of products for each of `N` filters, which start at `filters`.
#[inline(never)]
fn dot<T: Float, const N: usize>(
    [x, weights]: [&[T]; 2],
    (start, filters): (usize, [usize; N]),
    [outer, middle, inner]: &[Loop; 3],
) -> [T; N] {
    let mut sums = [T::NOUGHT; N];
    for i in 0..outer.count {
        for j in 0..middle.count {
            let mut at = step(step(start, i, outer.input), j, middle.input);
            let mut tap = step(step(0, i, outer.filter), j, middle.filter);
            for _ in 0..inner.count {
                let value = x[at];
                for k in 0..N {
                    sums[k] = sums[k] + value * weights[filters[k].wrapping_add(tap)];
                }
                at = at.wrapping_add_signed(inner.input);
                tap = tap.wrapping_add_signed(inner.filter);
            }
        }
    }
    sums
}

pub(crate) fn convolve<T: Float>(
    plan: &Convolution,
    [x, weights]: [&View<'_, T>; 2],
    out: &mut [T],
) -> Result {
    let ([image, channel, ..], [filter, depth, ..]) = (strides(x)?, strides(weights)?);
    let (images, count, channels) = (x.shape()[0], weights.shape()[0], weights.shape()[1]);
    Error::check_length(plan.output().count(), out.len())?;
    if out.is_empty() {
        return Ok(());
    }
    let (each, plane) = (count / plan.groups(), out.len() / (images * count));
    let (data, channels) =
        ([x.data(), weights.data()], Loop { count: channels, input: channel, filter: depth });
    Patch::for_each(plan.slides(), [strides(x)?, strides(weights)?], &mut |place, patch| {
        // The longer loop goes inside.
        let loops = match channels.count < patch.columns.count {
            true => [channels, patch.rows, patch.columns],
            false => [patch.rows, patch.columns, channels],
        };
        let taps = weights.layout().offset().wrapping_add(patch.filter);
        for k in 0..images {
            let corner = step(x.layout().offset().wrapping_add(patch.input), k, image);
            let (out, mut done) = (&mut out[k * count * plane + place..], 0);
            for group in 0..plan.groups() {
                let (start, end) = (step(corner, group * channels.count, channel), done + each);
                while done < end {
                    if each < BLOCK {
                        [out[done * plane]] =
                            dot(data, (start, [step(taps, done, filter)]), &loops);
                        done += 1;
                        continue;
                    }
                    // The last block may overlap the one before.
                    let first = done.min(end - BLOCK);
                    let filters = core::array::from_fn(|k| step(taps, first + k, filter));
                    let sums: [T; BLOCK] = dot(data, (start, filters), &loops);
                    (0..BLOCK).for_each(|k| out[(first + k) * plane] = sums[k]);
                    done = first + BLOCK;
                }
            }
        }
    });
    Ok(())
}

pub(crate) fn max_pool<T: Number>(x: &View<'_, T>, slides: &[Slide; 2], out: &mut [T]) -> Result {
    let (strides, plane) = (strides(x)?, slides[0].outputs() * slides[1].outputs());
    let (planes, data, mut outcome) = (x.shape()[0], x.data(), Ok(()));
    Error::check_length(x.shape()[1], 1)
        .and(Error::check_length(planes.saturating_mul(plane), out.len()))?;
    Patch::for_each(slides, [strides, [0; 4]], &mut |place, Patch { input, rows, columns, .. }| {
        if rows.count == 0 || columns.count == 0 {
            return outcome = Err(Error::argument("a window holds nothing but padding"));
        }
        for k in 0..planes {
            let corner = step(x.layout().offset().wrapping_add(*input), k, strides[0]);
            let mut best = data[corner];
            for row in 0..rows.count {
                for column in 0..columns.count {
                    let value = data[step(step(corner, row, rows.input), column, columns.input)];
                    best = if Max::beats(value, best) { value } else { best };
                }
            }
            out[k * plane + place] = best;
        }
    });
    outcome
}
