//! Moves the windows of a band between the input and a matrix of taps by places (im2col, and col2im).

use super::bands::PITCH;
use super::{INPUT, Sum};
use crate::Float;
use crate::matmul::{Matrix, pack};
use crate::simd::{Lanes, Two, dispatch};
use crate::view::step;
use core::ops::Range;
use keepdim_shape::{Layout, Slide};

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

    /// The parts of output rows that it is made of.
    #[inline(always)]
    fn runs(&self, sum: &Sum<'_>) -> impl Iterator<Item = Run> + Clone + use<> {
        let ([height, width], Range { start, end }) =
            (sum.plan.slides().map(|slide| slide.outputs()), self.places.clone());
        let run = move |image, row, left: usize, place: usize| {
            (place < end - start).then(|| Run {
                image,
                row,
                columns: left..width.min(left + end - start - place),
                place,
            })
        };
        let first = run(start / width / height, start / width % height, start % width, 0);
        core::iter::successors(first, move |last| match last.row + 1 < height {
            true => run(last.image, last.row + 1, 0, last.place + last.columns.len()),
            false => run(last.image + 1, 0, 0, last.place + last.columns.len()),
        })
    }

    /// Where the first of `channels` starts in the first image of the input.
    fn plane(&self, sum: &Sum<'_>, channels: &Range<usize>) -> usize {
        sum.position(INPUT, &[0, self.group * sum.plan.weight()[1] + channels.start])
    }

    /// Gives `f` the lines of each tap in the order of their places, for the first of `channels`. Each tap ends in an
    /// empty line, after its last place.
    #[inline(always)]
    fn for_each_line(&self, sum: &Sum<'_>, channels: &Range<usize>, mut f: impl FnMut(Line)) {
        let ([down, across], strides) = (sum.plan.slides(), sum.layouts[INPUT].strides());
        let (plane, runs, taps) = (self.plane(sum, channels), self.runs(sum), across.taps());
        for tap_row in 0..down.taps() {
            for tap_column in 0..taps {
                let (start, inside) =
                    ((tap_row * taps + tap_column) * PITCH, across.outputs_reading(tap_column));
                let (mut done, mut runs) = (start, runs.clone());
                loop {
                    let mut line =
                        Line { padding: done..start + self.places.len(), len: 0, source: 0 };
                    for Run { image, row, columns, place } in &mut runs {
                        let seen = columns.start.max(inside.start)..columns.end.min(inside.end);
                        if !seen.is_empty()
                            && let (Some(y), Some(x)) =
                                (down.source(row, tap_row), across.source(seen.start, tap_column))
                        {
                            let source = step(
                                step(step(plane, image, strides[0]), y, strides[2]),
                                x,
                                strides[3],
                            );
                            line = Line {
                                padding: done..start + place + seen.start - columns.start,
                                len: seen.len(),
                                source,
                            };
                            break;
                        }
                    }
                    let is_last = line.len == 0;
                    done = line.padding.end + line.len;
                    f(line);
                    if is_last {
                        break;
                    }
                }
            }
        }
    }
}

/// Some columns of one output row.
#[derive(Clone)]
struct Run {
    image: usize,
    row: usize,
    columns: Range<usize>,
    /// The number of the first among the places of its band.
    place: usize,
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
    let (matrix, slides @ [_, across]) = (&mut matrix[..channels.len() * each], sum.plan.slides());
    let is_whole = |slide: &Slide| {
        [0, slide.outputs() - 1].iter().all(|&k| slide.taps_reading(k).len() == slide.taps())
    };
    let is_dense = (across.dilation(), sum.layouts[INPUT].strides()[3]) == (1, 1);
    if stride > 2 && across.taps() >= 8 && is_dense && slides.iter().all(is_whole) {
        return unfold_patches(sum, band, channels, input, matrix);
    }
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

/// The same for wide windows that lie far apart and read no padding, as in a vision transformer. A line of those is
/// strided, but a row of each window is dense. So the rows of some windows are transposed together.
fn unfold_patches<T: Float>(
    sum: &Sum<'_>,
    band: &Band,
    channels: Range<usize>,
    data: &[T],
    matrix: &mut [T],
) {
    let ([down, across], strides) = (sum.plan.slides(), sum.layouts[INPUT].strides());
    let (plane, runs) = (band.plane(sum, &channels), band.runs(sum));
    for (number, out) in matrix.chunks_exact_mut(across.taps() * PITCH).enumerate() {
        let (plane, tap_row) =
            (step(plane, number / down.taps(), strides[1]), number % down.taps());
        for Run { image, row, columns, place } in runs.clone() {
            let row = step(
                step(plane, image, strides[0]),
                row * down.stride() + tap_row * down.dilation(),
                strides[2],
            );
            let (offset, sizes) =
                (row + columns.start * across.stride(), [across.taps(), columns.len()]);
            pack(
                Matrix { data, offset, sizes, strides: [1, across.stride() as isize] },
                &mut out[place..],
                Some(PITCH),
            );
        }
    }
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
        let (lanes, whole) = (zero.len(), len.next_multiple_of(zero.len()));
        // Adding -0 changes nothing, so whole vectors may go past the end of a line, and between its places.
        let nothing = zero.splat(-T::NOUGHT);
        let is_wanted = zero.first_lanes(lanes + len - whole, zero.splat(T::UNIT)).equal(zero);
        for rows in matrix.chunks_exact(each).filter(|_| len > 0) {
            let (line, out) = (&rows[padding.end..][..whole], &mut input[source..]);
            if matches!(stride, 1 | 2) && out.len() >= whole * stride as usize {
                for place in (0..whole).step_by(lanes) {
                    let mut terms = zero.load(&line[place..]);
                    if place + lanes == whole {
                        terms = Lanes::select(is_wanted, terms, nothing);
                    }
                    if stride == 1 {
                        (zero.load(&out[place..]) + terms).store(&mut out[place..]);
                    } else {
                        let ([low, high], out) = (terms.interleave(nothing), &mut out[2 * place..]);
                        (Two::of(zero).load(out) + Two(low, high)).store(out);
                    }
                }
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
