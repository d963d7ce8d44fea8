//! Moves the windows of a band between the input and a matrix of taps by places (im2col, and col2im).

use super::bands::PITCH;
use super::{INPUT, Sum};
use crate::Float;
use crate::simd::{Lanes, dispatch};
use crate::view::step;
use core::ops::Range;
use keepdim_shape::Layout;

/// Some places of one group.
pub(super) struct Band {
    pub group: usize,
    /// They are numbered through all the images, and are either whole images or part of one.
    pub places: Range<usize>,
}

impl Band {
    /// Where it starts in an `output` of images by filters by places, whose groups have so many `filters`.
    pub fn start_in(&self, output: &Layout, filters: usize) -> usize {
        let plane = output.shape()[2];
        let indices = [self.places.start / plane, self.group * filters, self.places.start % plane];
        indices
            .into_iter()
            .zip(output.strides())
            .fold(output.offset(), |at, (k, &stride)| step(at, k, stride))
    }

    /// Gives `f` the lines of each tap in the order of their places, for the first of `channels`. Each tap ends in an
    /// empty line, after its last place.
    #[inline(always)]
    fn for_each_line(&self, sum: &Sum<'_>, channels: &Range<usize>, mut f: impl FnMut(Line)) {
        let ([down, across], strides) = (sum.plan.slides(), sum.layouts[INPUT].strides());
        let [height, width, down_taps, across_taps] =
            [down.outputs(), across.outputs(), down.taps(), across.taps()];
        let first = [
            self.places.start / width / height,
            self.places.start / width % height,
            self.places.start % width,
        ];
        let plane = sum.position(INPUT, &[0, self.group * sum.plan.weight()[1] + channels.start]);
        for tap_row in 0..down_taps {
            for tap_column in 0..across_taps {
                let columns = across.outputs_reading(tap_column);
                let start = (tap_row * across_taps + tap_column) * PITCH;
                let ([mut image, mut row, mut left], mut at, mut done) = (first, start, start);
                let end = start + self.places.len();
                while at < end {
                    let right = width.min(left + end - at);
                    let seen = left.max(columns.start)..right.min(columns.end);
                    if !seen.is_empty()
                        && let (Some(y), Some(x)) =
                            (down.source(row, tap_row), across.source(seen.start, tap_column))
                    {
                        let source = step(
                            step(step(plane, image, strides[0]), y, strides[2]),
                            x,
                            strides[3],
                        );
                        let place = at + seen.start - left;
                        f(Line { padding: done..place, len: seen.len(), source });
                        done = place + seen.len();
                    }
                    (at, left) = (at + right - left, 0);
                    [image, row] = if row + 1 < height { [image, row + 1] } else { [image + 1, 0] };
                }
                f(Line { padding: done..end, len: 0, source: 0 });
            }
        }
    }
}

/// The places in one output row at which one tap reads the input.
struct Line {
    /// The places in the matrix since the last line. This one follows them.
    padding: Range<usize>,
    len: usize,
    /// Where it starts in the input.
    source: usize,
}

/// From one channel to the next in the input and in the matrix, and from one place to the next in the input.
fn strides(sum: &Sum<'_>) -> (isize, usize, isize) {
    let ([down, across], strides) = (sum.plan.slides(), sum.layouts[INPUT].strides());
    (
        strides[1],
        down.taps() * across.taps() * PITCH,
        strides[3].wrapping_mul(across.stride() as isize),
    )
}

/// Writes the windows of `band` in some `channels` to `matrix`.
///
/// Lines are short, so each is written in whole vectors. The next line writes over what goes past the end.
#[inline(never)]
pub(super) fn unfold<T: Float>(
    sum: &Sum<'_>,
    band: &Band,
    channels: Range<usize>,
    input: &[T],
    matrix: &mut [T],
) {
    let (apart, each, stride) = strides(sum);
    let matrix = &mut matrix[..channels.len() * each];
    dispatch!(isa => band.for_each_line(sum, &channels, #[inline(always)] |Line { padding, len, mut source }| {
        let zero = T::NOUGHT.spread(isa);
        let (lanes, whole) = (zero.len(), len.next_multiple_of(zero.len()));
        for place in padding.clone().step_by(lanes) {
            matrix.chunks_exact_mut(each).for_each(#[inline(always)] |rows| zero.store(&mut rows[place..]));
        }
        for rows in matrix.chunks_exact_mut(each).filter(|_| len > 0) {
            let (line, out) = (&input[source..], &mut rows[padding.end..][..whole]);
            if stride == 1 && line.len() >= whole {
                for (out, line) in out.chunks_exact_mut(lanes).zip(line.chunks_exact(lanes)) {
                    // The addition changes nothing, but keeps this from becoming a call of `memcpy`.
                    (zero.load(line) + zero.splat(-T::NOUGHT)).store(out);
                }
            } else if stride == 2 && line.len() >= 2 * whole {
                for (out, line) in out.chunks_exact_mut(lanes).zip(line.chunks_exact(2 * lanes)) {
                    zero.load(line).deinterleave(zero.load(&line[lanes..]))[0].store(out);
                }
            } else {
                out[..len].iter_mut().enumerate().for_each(|(k, out)| *out = input[step(source, k, stride)]);
            }
            source = step(source, 1, apart);
        }
    }));
}

/// The adjoint of [`unfold`]. It adds to `input`.
#[inline(never)]
pub(super) fn fold<T: Float>(
    sum: &Sum<'_>,
    band: &Band,
    channels: Range<usize>,
    matrix: &[T],
    input: &mut [T],
) {
    let (apart, each, stride) = strides(sum);
    let matrix = &matrix[..channels.len() * each];
    dispatch!(isa => band.for_each_line(sum, &channels, #[inline(always)] |Line { padding, len, mut source }| {
        let zero = T::NOUGHT.spread(isa);
        let Some(last) = len.checked_sub(1).map(|last| last - last % zero.len()) else { return };
        let (lanes, is_wanted) = (zero.len(), zero.first_lanes(len - last, zero.splat(T::UNIT)).equal(zero));
        for rows in matrix.chunks_exact(each) {
            let (line, out) = (&rows[padding.end..][..last + lanes], &mut input[source..]);
            if stride == 1 && out.len() >= last + lanes {
                for (out, line) in out.chunks_exact_mut(lanes).zip(line[..last].chunks_exact(lanes)) {
                    (zero.load(out) + zero.load(line)).store(out);
                }
                let rest = Lanes::select(is_wanted, zero.load(&line[last..]), zero);
                (zero.load(&out[last..]) + rest).store(&mut out[last..]);
            } else {
                for (k, &term) in line[..len].iter().enumerate() {
                    let out = &mut input[step(source, k, stride)];
                    *out = *out + term;
                }
            }
            source = step(source, 1, apart);
        }
    }));
}
