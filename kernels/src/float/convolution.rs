//! Convolutions and dense layers.

use super::Filters;
use super::filters::Packed;
use super::product::{Product, Rows, SIDE};
use crate::int8::Geometry;
use crate::int8::geometry::{Cursor, Patch};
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
    let (rows, depth, columns) = (out.len() / count, height * width * seen, count / groups);
    for group in (0..groups).filter(|_| rows > 0) {
        let (first, bias) = (group * columns, Some(&filters.bias[group * columns..]));
        let product = Product { rows, depth, columns, pitch: count, bias, clamp: filters.clamp };
        let weights = Packed { weights: &filters.weights[first * depth..], depth };
        let mut windows = Windows::new(geometry, &x[group * seen..], seen);
        product.run(&mut windows, &weights, &mut out[first..]);
    }
    Ok(())
}

/// The windows of one group of channels, as the rows of a matrix.
struct Windows<'a> {
    geometry: &'a Geometry,
    x: &'a [f32],
    /// The channels of the group.
    seen: usize,
    /// The next windows. Those past the last of the images are never read.
    ahead: [Patch; SIDE],
    cursor: Cursor<'a>,
}

impl<'a> Windows<'a> {
    fn new(geometry: &'a Geometry, x: &'a [f32], seen: usize) -> Self {
        let cursor = Cursor::new(geometry);
        let mut windows = Self { geometry, x, seen, ahead: [cursor.patch(); SIDE], cursor };
        windows.skip(SIDE);
        windows
    }
}

impl Rows for Windows<'_> {
    #[inline(never)]
    fn read<const R: usize>(&self, start: usize, panel: &mut [[f32; R]]) {
        let (geometry, seen, patches) = (self.geometry, self.seen, &self.ahead[..R]);
        let ([height, width], end) = (geometry.taps(), start + panel.len());
        if patches.iter().any(|it| it.rows.count < height || it.columns.count < width) {
            panel.fill([0.0; R]);
        }
        let (row_len, row_step, tap_step) =
            (width * seen, geometry.row_step(), geometry.tap_step());
        let (first_row, last_row) = (start / row_len, (end - 1) / row_len);
        for (lane, &Patch { start: origin, rows, columns }) in patches.iter().enumerate() {
            // Copies the part that the panel holds of `len` elements, which are those from `k` on of the window.
            let mut copy = |k: usize, from: usize, len: usize| {
                let (first, last) = (k.max(start), (k + len).min(end));
                if first < last {
                    let run = &self.x[from + first - k..][..last - first];
                    panel[first - start..].iter_mut().zip(run).for_each(|(to, &x)| to[lane] = x);
                }
            };
            for row in first_row.max(rows.first)..(last_row + 1).min(rows.first + rows.count) {
                let (k, from) =
                    (row * row_len + columns.first * seen, origin + (row - rows.first) * row_step);
                if tap_step == seen {
                    copy(k, from, columns.count * seen);
                    continue;
                }
                let taps = start.saturating_sub(k) / seen..end.saturating_sub(k).div_ceil(seen);
                for tap in taps.start..taps.end.min(columns.count) {
                    copy(k + tap * seen, from + tap * tap_step, seen);
                }
            }
        }
    }

    #[inline(never)]
    fn skip(&mut self, count: usize) {
        for slot in 0..SIDE {
            self.ahead[slot] = self.ahead.get(slot + count).copied().unwrap_or_else(|| {
                let patch = self.cursor.patch();
                self.cursor.advance(1);
                patch
            });
        }
    }
}
