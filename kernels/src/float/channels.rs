//! The layers in which each channel keeps to itself: depthwise convolutions and pools.

use super::Filters;
use crate::int8::Geometry;
use crate::int8::geometry::{Cursor, Patch};
use crate::op::Max;
use crate::{Error, Result};
use core::cmp::Ordering;

/// A convolution with one filter for each channel. The weights are `[height, width, channels]`, and padding is 0.
pub fn convolve_depthwise(
    geometry: &Geometry,
    filters: &Filters<'_>,
    x: &[f32],
    out: &mut [f32],
) -> Result {
    let ([height, width], [.., channels]) = (geometry.taps(), geometry.input());
    Error::check_length(channels, filters.bias.len())?;
    let len = channels.saturating_mul(height).saturating_mul(width);
    Error::check_length(len, filters.weights.len())?;
    slide(geometry, filters, x, out)
}

/// The greatest element of each window. NaN wins, and padding takes no part.
pub fn max_pool(geometry: &Geometry, x: &[f32], out: &mut [f32]) -> Result {
    slide(geometry, &Max, x, out)
}

/// The sum of each window, times `factor`. Padding is 0.
pub fn sum_pool(factor: f32, geometry: &Geometry, x: &[f32], out: &mut [f32]) -> Result {
    slide(geometry, &ScaledSum(factor), x, out)
}

/// How the taps of a window are combined, for `C` adjacent channels.
trait Combine {
    const START: f32 = 0.0;

    /// `at` is the position of the first of `x` in a window of `[height, width, channels]`.
    fn add<const C: usize>(&self, totals: &mut [f32; C], x: &[f32], at: usize);

    fn finish<const C: usize>(&self, _totals: &mut [f32; C], _channel: usize) {}

    /// The filters, if this is a convolution.
    #[cfg(helium_float)]
    fn filters(&self) -> Option<&Filters<'_>> {
        None
    }
}

impl Combine for Filters<'_> {
    #[inline(always)]
    fn add<const C: usize>(&self, totals: &mut [f32; C], x: &[f32], at: usize) {
        let terms = x.iter().zip(&self.weights[at..at + C]);
        totals.iter_mut().zip(terms).for_each(|(total, (x, weight))| *total += x * weight);
    }

    #[inline(always)]
    fn finish<const C: usize>(&self, totals: &mut [f32; C], channel: usize) {
        let bias = &self.bias[channel..channel + C];
        totals.iter_mut().zip(bias).for_each(|(total, bias)| *total += bias);
        self.clamp.apply(totals);
    }

    #[cfg(helium_float)]
    #[inline(always)]
    fn filters(&self) -> Option<&Filters<'_>> {
        Some(self)
    }
}

impl Combine for Max {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn add<const C: usize>(&self, totals: &mut [f32; C], x: &[f32], _: usize) {
        for (most, &x) in totals.iter_mut().zip(x) {
            // One comparison serves all three cases.
            *most = match x.partial_cmp(most) {
                Some(Ordering::Greater) => x,
                Some(_) => *most,
                None => f32::NAN,
            };
        }
    }
}

struct ScaledSum(f32);

impl Combine for ScaledSum {
    #[inline(always)]
    fn add<const C: usize>(&self, totals: &mut [f32; C], x: &[f32], _: usize) {
        totals.iter_mut().zip(x).for_each(|(total, x)| *total += x * self.0);
    }
}

fn slide(geometry: &Geometry, how: &impl Combine, x: &[f32], out: &mut [f32]) -> Result {
    let [.., channels] = geometry.input();
    geometry.check_slices(x, out, channels)?;
    let mut cursor = Cursor::new(geometry);
    for out in out.chunks_exact_mut(channels) {
        let patch = cursor.patch();
        let (wide, rest) = out.as_chunks_mut::<16>();
        let (narrow, single) = rest.as_chunks_mut::<4>();
        blocks(geometry, &patch, how, x, 0, wide);
        blocks(geometry, &patch, how, x, channels / 16 * 16, narrow);
        blocks(geometry, &patch, how, x, channels / 4 * 4, single.as_chunks_mut::<1>().0);
        cursor.advance(1);
    }
    Ok(())
}

/// Computes the channels from `first` on of one window, `C` at a time.
#[inline(always)]
fn blocks<H: Combine, const C: usize>(
    geometry: &Geometry,
    patch: &Patch,
    how: &H,
    x: &[f32],
    first: usize,
    out: &mut [[f32; C]],
) {
    let Patch { start, rows, columns } = *patch;
    #[cfg(helium_float)]
    if let Some(filters) =
        how.filters().filter(|_| C > 1 && !out.is_empty() && rows.count * columns.count > 0)
    {
        return super::helium::convolve_window(geometry, patch, filters, x, first, out);
    }
    let ([_, width], [.., channels]) = (geometry.taps(), geometry.input());
    for (block, out) in out.iter_mut().enumerate() {
        let (channel, mut totals) = (first + block * C, [H::START; C]);
        for row in 0..rows.count {
            let from = start + row * geometry.row_step() + channel;
            let at = ((rows.first + row) * width + columns.first) * channels + channel;
            for tap in 0..columns.count {
                let from = from + tap * geometry.tap_step();
                how.add(&mut totals, &x[from..from + C], at + tap * channels);
            }
        }
        how.finish(&mut totals, channel);
        out.iter_mut().zip(totals).for_each(|(out, total)| *out = total);
    }
}
