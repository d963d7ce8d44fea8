//! Convolutions and dense layers.

use super::Filters;
use super::filters::Packed;
use super::product::{Product, Row, Rows};
use crate::int8::Geometry;
use crate::int8::geometry::{Patch, Region};
use crate::{Error, Result};

/// A convolution with [packed](Filters::pack) weights. If a filter has fewer channels than the images, the channels and
/// the filters are in groups. Padding is 0.
pub fn convolve(geometry: &Geometry, filters: &Filters<'_>, x: &[f32], out: &mut [f32]) -> Result {
    let (count, [height, width], [.., channels]) =
        (filters.bias.len(), geometry.taps(), geometry.input());
    geometry.check_slices(x, out, count)?;
    let seen = filters.weights.len() / count.max(1) / height / width;
    let groups = channels.checked_div(seen).unwrap_or(0);
    if groups * seen != channels
        || !count.is_multiple_of(groups)
        || seen * width * height * count != filters.weights.len()
    {
        return Err(Error::argument("the filters do not fit the window and the channels"));
    }
    let (depth, columns, room) = (height * width * seen, count / groups, &mut [0.0; _]);
    for group in (0..groups).filter(|_| geometry.input()[0] > 0) {
        let (first, x) = (group * columns, &x[group * seen..]);
        let product =
            Product { depth, columns, bias: Some(&filters.bias[first..]), clamp: filters.clamp };
        let weights = Packed { weights: &filters.weights[first * depth..], depth };
        geometry.each_region(|region| {
            let windows = Windows { geometry, x, seen, patch: region.patch };
            product.run(rows(geometry, region, count), &windows, &weights, room, &mut out[first..]);
        });
    }
    Ok(())
}

/// The number of windows in `region` of all the images, and a function that gives each in turn. A result has `count`
/// channels.
#[inline(always)]
fn rows(geometry: &Geometry, region: &Region, count: usize) -> (usize, impl FnMut() -> Row) {
    let ([batch, height, width, channels], [down, across]) = (geometry.input(), geometry.outputs());
    let ([tall, wide], [first_row, first_column]) = (region.sizes, region.first);
    // A step wraps only if it is never taken.
    let from_steps =
        [height * width, geometry.stride()[0].wrapping_mul(width), geometry.stride()[1]];
    let from_steps = from_steps.map(|step| step.wrapping_mul(channels));
    let corner = Row { from: region.patch.start, to: (first_row * across + first_column) * count };
    let (mut next, mut left, mut line) = (corner, wide, 0);
    let next = move || {
        if left == 0 {
            line += 1;
            let (image, row) = (line / tall, line % tall);
            next.from = corner.from + image * from_steps[0] + row * from_steps[1];
            (next.to, left) = (corner.to + (image * down + row) * across * count, wide);
        }
        let row = next;
        (next, left) =
            (Row { from: row.from.wrapping_add(from_steps[2]), to: row.to + count }, left - 1);
        row
    };
    (batch * tall * wide, next)
}

/// Windows that have the same taps inside the image, as the rows of a matrix.
struct Windows<'a> {
    geometry: &'a Geometry,
    x: &'a [f32],
    /// The channels of a group.
    seen: usize,
    patch: Patch,
}

impl Rows for Windows<'_> {
    #[inline(never)]
    fn read<const R: usize>(&self, windows: &[Row; R], start: usize, panel: &mut [[f32; R]]) {
        let Self { geometry, x, seen, patch: Patch { rows, columns, .. } } = *self;
        let ([height, width], end) = (geometry.taps(), start + panel.len());
        if rows.count < height || columns.count < width {
            panel.fill([0.0; R]);
        }
        // The taps of a row are one run of elements, unless dilation or other groups come between them.
        let (row_len, tap_step) = (width * seen, geometry.tap_step());
        let (runs, len) =
            if tap_step == seen { (1, columns.count * seen) } else { (columns.count, seen) };
        // `at` is a position in a window. The runs before the panel's start are passed over.
        let (origin, row_step) = (rows.first * row_len + columns.first * seen, geometry.row_step());
        let before = start.saturating_sub(origin);
        let Some(mut first_run) = (before % row_len).checked_div(len) else { return };
        for row in before / row_len..rows.count {
            for run in core::mem::take(&mut first_run)..runs {
                let at = origin + row * row_len + run * len;
                if at >= end {
                    return;
                }
                let skipped = start.saturating_sub(at);
                let terms = &mut panel[at + skipped - start..(at + len).min(end) - start];
                copy(x, windows, row * row_step + run * tap_step + skipped, terms);
            }
        }
    }
}

/// Fills `terms` from the elements that lie `offset` and more past the start of each of `windows`.
#[inline(always)]
fn copy<const R: usize>(x: &[f32], windows: &[Row; R], offset: usize, terms: &mut [[f32; R]]) {
    let runs = x[offset..].windows(terms.len());
    let sources: [&[f32]; R] = core::array::from_fn(|k| {
        runs.clone().nth(windows[k].from).expect("the run is in the images")
    });
    #[cfg(helium_float)]
    let (sources, terms) = super::helium::interleave(sources, terms);
    for (at, terms) in terms.iter_mut().enumerate() {
        terms.iter_mut().zip(sources).for_each(|(term, source)| *term = source[at]);
    }
}
