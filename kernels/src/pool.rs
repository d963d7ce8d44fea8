//! The winner of each window, from which max pooling is a gather.

use crate::convolution::planes;
use crate::op::{Max, sealed::Extreme};
use crate::view::step;
use crate::{Error, Float, Number, Result, View};
use keepdim_shape::{AxisSet, Need, Shape, Slide};

/// Fewer planes than this leave too many lanes of a vector empty.
const FEWEST_PLANES: usize = 3;

/// For each window over the last two axes of `x`, the place `row * width + column` of its greatest
/// element. The first wins a tie, NaN beats every number, and padding never wins.
pub fn window_argmax<T: Number>(
    x: View<'_, T>,
    [down, across]: &[Slide; 2],
    out: &mut [i64],
) -> Result {
    let rows = x.shape().require_size(-2, Need::Exactly(down.size()))?;
    let columns = x.shape().require_size(-1, Need::Exactly(across.size()))?;
    let shape = x.shape().splice(rows..columns + 1, &[down.outputs(), across.outputs()])?;
    Error::check_length(shape.count(), out.len())?;
    const ONLY_PADDING: Error = Error::argument("a window holds nothing but padding");
    if out.is_empty() {
        return Ok(());
    }
    let planes = x.layout.select(AxisSet::all(rows)).ok_or(ONLY_PADDING)?;
    let strides = x.layout.strides();
    for (plane, out) in planes.offsets().zip(out.chunks_mut(down.outputs() * across.outputs())) {
        for (out_row, out) in out.chunks_mut(across.outputs()).enumerate() {
            let (top, height) = sources(down, out_row).ok_or(ONLY_PADDING)?;
            for (out_column, out) in out.iter_mut().enumerate() {
                let (left, width) = sources(across, out_column).ok_or(ONLY_PADDING)?;
                let at = |row, column| {
                    let x = x.data[step(step(plane, row, strides[rows]), column, strides[columns])];
                    (x, row * across.size() + column)
                };
                let mut winner = at(top, left);
                for row in 0..height {
                    for column in 0..width {
                        let next =
                            at(top + row * down.dilation(), left + column * across.dilation());
                        winner = if Max::beats(next.0, winner.0) { next } else { winner };
                    }
                }
                *out = winner.1 as i64;
            }
        }
    }
    Ok(())
}

/// The number of scratch elements with which [`window_argmax_with`] is fastest, for an `x` of this shape.
pub fn window_argmax_scratch(x: &Shape, slides: &[Slide; 2]) -> usize {
    let planes = x.iter().rev().skip(2).product();
    planes::scratch(slides, planes).filter(|_| planes >= FEWEST_PLANES).unwrap_or(0)
}

/// As [`window_argmax`], and with vectors if there is enough `scratch`.
pub fn window_argmax_with<T: Float>(
    x: View<'_, T>,
    slides: &[Slide; 2],
    out: &mut [i64],
    scratch: &mut [T],
) -> Result {
    let is_whole = |slide: &Slide| (0..slide.outputs()).all(|k| sources(slide, k).is_some());
    if let Some((batch, &sizes)) = x.shape().split_last_chunk()
        && sizes == slides.map(|slide| slide.size())
        && let Some(planes) = x.layout.select(AxisSet::all(batch.len()))
        && planes.shape().count() >= FEWEST_PLANES
        && slides.iter().try_fold(planes.shape().count(), |n, it| n.checked_mul(it.outputs()))
            == Some(out.len())
        && slides.iter().all(is_whole)
        && planes::winners(&x, planes.offsets(), slides, out, scratch)
    {
        return Ok(());
    }
    window_argmax(x, slides, out)
}

/// The first position that `output` reads, and how many it does.
fn sources(slide: &Slide, output: usize) -> Option<(usize, usize)> {
    let taps = Some(slide.taps_reading(output)).filter(|taps| !taps.is_empty())?;
    Some((slide.source(output, taps.start)?, taps.len()))
}
