//! Bilinear interpolation of images.

use super::{Integer, rows};
use crate::{Error, Result};

/// Positions are in steps of `1 / ONE` of a pixel.
const ONE: i64 = 1 << 10;

/// Where the pixels of a result fall along one axis of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sampling {
    size: usize,
    outputs: usize,
    first: i32,
    step: i32,
}

impl Sampling {
    /// From `size` pixels to `outputs`. Output `k` lies at `(first + k * step) / 1024`.
    pub const fn new(size: usize, outputs: usize, first: i32, step: i32) -> Self {
        Self { size, outputs, first, step }
    }

    /// The pixels on either side of `output`, each with its weight.
    #[inline(always)]
    fn neighbours(&self, output: usize) -> [(usize, i64); 2] {
        let last = (self.size as i64 - 1) * ONE;
        let at = (i64::from(self.first) + output as i64 * i64::from(self.step)).clamp(0, last);
        let (before, fraction) = ((at / ONE) as usize, at % ONE);
        [(before, ONE - fraction), (before + usize::from(fraction > 0), fraction)]
    }
}

/// Resizes images of `[batch, height, width, channels]`. Halves are rounded away from zero.
pub fn resize_bilinear<T: Integer>(
    channels: usize,
    axes: &[Sampling; 2],
    x: &[T],
    out: &mut [T],
) -> Result {
    let [down, across] = axes;
    if down.outputs.max(across.outputs) > i32::MAX as usize {
        return Err(Error::argument("an image's side must be below 2^31"));
    }
    let len = |height: usize, width: usize| height.saturating_mul(width).saturating_mul(channels);
    for (image, out) in
        rows((x, len(down.size, across.size)), (out, len(down.outputs, across.outputs)))?
    {
        for (pixel, out) in out.chunks_exact_mut(channels).enumerate() {
            let [above, below] = down.neighbours(pixel / across.outputs);
            let [left, right] = across.neighbours(pixel % across.outputs);
            let corners = [(above, left), (above, right), (below, left), (below, right)].map(
                |(row, column)| {
                    (
                        &image[(row.0 * across.size + column.0) * channels..][..channels],
                        (row.1 * column.1) as i32,
                    )
                },
            );
            for (channel, out) in out.iter_mut().enumerate() {
                let term = |&(cell, weight): &(&[T], i32)| {
                    i64::from(cell[channel].into()) * i64::from(weight)
                };
                let total: i64 = corners.iter().map(term).sum();
                *out = T::truncate(((total + ONE * ONE / 2 - i64::from(total < 0)) >> 20) as i32);
            }
        }
    }
    Ok(())
}
