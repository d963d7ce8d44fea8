//! The winner of each window, from which max pooling is a gather.

use crate::op::{Max, sealed::Extreme};
use crate::view::step;
use crate::{Error, Number, Result, View};
use keepdim_shape::{AxisSet, Need, Slide};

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
    let sources = |slide: &Slide, output| {
        let slide = *slide;
        slide.taps_reading(output).filter_map(move |tap| slide.source(output, tap))
    };
    for (plane, out) in planes.offsets().zip(out.chunks_mut(down.outputs() * across.outputs())) {
        for (out_row, out) in out.chunks_mut(across.outputs()).enumerate() {
            let window_rows = sources(down, out_row);
            for (out_column, out) in out.iter_mut().enumerate() {
                let window_columns = sources(across, out_column);
                let mut winner = None;
                for row in window_rows.clone() {
                    for column in window_columns.clone() {
                        let x =
                            x.data[step(step(plane, row, strides[rows]), column, strides[columns])];
                        if winner.is_none_or(|(best, _)| Max::beats(x, best)) {
                            winner = Some((x, row * across.size() + column));
                        }
                    }
                }
                *out = winner.ok_or(ONLY_PADDING)?.1 as i64;
            }
        }
    }
    Ok(())
}
