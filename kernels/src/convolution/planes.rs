//! Depthwise convolutions and pools, in which each plane of an image is on its own.
//!
//! The rows of a plane are too short to vectorise well, and strides make that worse. So a band of rows of a few
//! dozen planes is transposed, which puts one plane in each lane, and goes through the channels-last kernel.

use super::{INPUT, OUTPUT, Sum, WEIGHT};
use crate::packed::{Along, Sweep};
use crate::reduce::sums::PLAIN_TERMS;
use crate::simd::{Lanes, MAX_LANES, dispatch};
use crate::view::step;
use crate::{Float, ROOMY, View};
use core::ops::Range;
use keepdim_shape::{Convolution, Layout, Slide};

/// The most planes that go together, which is four of the longest vectors.
const MOST_PLANES: usize = 4 * MAX_LANES;
/// About how many pixels of the input a band has.
const PIXELS: usize = 768;
/// The most pixels in the bands of the input and the output together.
const MOST_PIXELS: usize = 1 << 17;

/// The output rows in a band, and the pixels that the input, the weight and the output need room for. It is `None` for
/// rows that are too long, or windows whose sums need compensating.
fn sizes([down, across]: &[Slide; 2]) -> Option<(usize, [usize; 3])> {
    let taps = down.taps().checked_mul(across.taps()).filter(|&n| ROOMY && n <= 4 * PLAIN_TERMS)?;
    let rows = (PIXELS / across.size().max(1) / down.stride()).max(4).min(down.outputs());
    let span = (down.taps() - 1) * down.dilation() + 1;
    let input = down.size().min(rows.checked_mul(down.stride())?.checked_add(span)?);
    let output = down.outputs().min(rows.checked_add(span)?);
    let [input, output] =
        [input.checked_mul(across.size())?, output.checked_mul(across.outputs())?];
    let is_near = across.stride().max(across.dilation()) <= MOST_PIXELS;
    (is_near && input.checked_add(output)? <= MOST_PIXELS).then_some((rows, [input, taps, output]))
}

/// The scratch for so many `planes`, or `None` if the windows do not suit this method.
pub(crate) fn scratch(slides: &[Slide; 2], planes: usize) -> Option<usize> {
    let pitch = planes.clamp(MAX_LANES, MOST_PLANES).next_power_of_two();
    Some(sizes(slides)?.1.iter().sum::<usize>() * pitch)
}

/// The same for a convolution. It does not turn on the size of the batch, which threads may split.
pub(super) fn convolution_scratch(plan: &Convolution) -> Option<usize> {
    let (input, weight, across) = (plan.input(), plan.weight(), &plan.slides()[1]);
    // A few planes leave most lanes empty, so there the plain loops win if their rows are long and dense.
    let is_plain_faster = input[1] < 4 && across.stride() == 1 && across.outputs() >= 64;
    (weight[1] == 1 && weight[0] == input[1] && !is_plain_faster).then_some(())?;
    scratch(plan.slides(), input[0] * input[1])?.checked_add(weight.count())
}

/// Planes that go together, and the room in which their bands are channels-last.
struct Planes<'a, T> {
    /// The output rows in a band.
    rows: usize,
    /// The most planes at a time.
    most: usize,
    input: &'a mut [T],
    weights: &'a mut [T],
    output: &'a mut [T],
    rest: &'a mut [T],
}

impl<'a, T: Float> Planes<'a, T> {
    fn new(slides: &[Slide; 2], planes: usize, mut scratch: &'a mut [T]) -> Option<Self> {
        let (rows, pixels) = sizes(slides)?;
        let most = planes.clamp(lanes::<T>(), 4 * lanes::<T>()).next_power_of_two();
        let mut take = |array: usize| scratch.split_off_mut(..pixels[array] * most);
        let (input, weights, output) = (take(INPUT)?, take(WEIGHT)?, take(OUTPUT)?);
        Some(Self { rows, most, input, weights, output, rest: scratch })
    }
}

fn lanes<T: Float>() -> usize {
    dispatch!(isa => T::NOUGHT.spread(isa).len())
}

/// `0..count`, so many at a time.
fn parts(count: usize, each: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(each).map(move |start| start..count.min(start + each))
}

/// Some planes of an array.
struct Group<'a, T> {
    data: &'a [T],
    layout: &'a Layout,
    starts: [usize; MOST_PLANES],
    /// The planes, and as many copies of the last as fill 1, 2 or 4 vectors.
    pitch: usize,
}

impl<'a, T: Float> Group<'a, T> {
    fn new(data: &'a [T], layout: &'a Layout, planes: impl Iterator<Item = usize>) -> Self {
        let (mut starts, mut count) = ([0; MOST_PLANES], 0_usize);
        for start in planes.take(MOST_PLANES) {
            (starts[count], count) = (start, count + 1);
        }
        let last = starts[count - 1];
        starts[count..].fill(last);
        Self { data, layout, starts, pitch: count.next_power_of_two().max(lanes::<T>()) }
    }

    /// Writes some `rows` of the planes to `out`, channels-last.
    #[inline(never)]
    fn stage(&self, rows: &Range<usize>, out: &mut [T]) {
        let (&[.., width], &[.., down, across]) =
            (self.layout.shape().sizes(), self.layout.strides())
        else {
            return;
        };
        let (count, pitch, starts) = (rows.len() * width, self.pitch, &self.starts[..self.pitch]);
        let is_dense = (across == 1 || width == 1) && (down == width as isize || rows.len() == 1);
        if is_dense && count >= lanes::<T>() {
            let first = step(0, rows.start, down);
            return dispatch!(isa => interleave(T::NOUGHT.spread(isa), self.data, starts, first, count, out));
        }
        let mut pixels = out.chunks_exact_mut(pitch);
        for row in rows.clone() {
            for (column, out) in (0..width).zip(&mut pixels) {
                let place = step(step(0, row, down), column, across);
                for (out, start) in out.iter_mut().zip(starts) {
                    *out = self.data[start.wrapping_add(place)];
                }
            }
        }
    }
}

/// The places of vectors that cover `count` elements. The last overlaps the one before.
#[inline(always)]
fn vectors(count: usize, len: usize) -> impl Iterator<Item = usize> {
    (0..count.div_ceil(len)).map(move |k| (k * len).min(count - len))
}

/// Transposes `count` elements, from `first` past each of `starts` on.
#[inline(always)]
fn interleave<V: Lanes>(
    zero: V,
    data: &[V::Scalar],
    starts: &[usize],
    first: usize,
    count: usize,
    out: &mut [V::Scalar],
) {
    for (group, own) in starts.chunks_exact(V::LEN).enumerate() {
        // Slices of one length share one bounds check.
        let mut planes: [&[V::Scalar]; MAX_LANES] = [&[]; MAX_LANES];
        for k in 0..V::LEN {
            planes[k] = &data[own[k].wrapping_add(first)..][..count];
        }
        for place in vectors(count, V::LEN) {
            let mut square = [zero; MAX_LANES];
            for k in 0..V::LEN {
                square[k] = zero.load(&planes[k][place..]);
            }
            store_transposed(
                square,
                &mut out[place * starts.len() + group * V::LEN..],
                starts.len(),
            );
        }
    }
}

#[inline(always)]
fn store_transposed<V: Lanes>(square: [V; MAX_LANES], out: &mut [V::Scalar], apart: usize) {
    let (square, out) = (V::transposed(square), &mut out[..(V::LEN - 1) * apart + V::LEN]);
    for k in 0..V::LEN {
        square[k].store(&mut out[k * apart..]);
    }
}

/// Writes `count` pixels of `staged`, which are `pitch` apart, to so many `planes` of `out`, which are `apart`.
#[inline(never)]
pub(super) fn unstage<T: Float>(
    staged: &[T],
    [count, pitch]: [usize; 2],
    out: &mut [T],
    [planes, apart]: [usize; 2],
) {
    let whole = if count < lanes::<T>() { 0 } else { planes - planes % lanes::<T>() };
    dispatch!(isa => {
        let zero = T::NOUGHT.spread(isa);
        for plane in (0..whole).step_by(zero.len()) {
            for place in vectors(count, zero.len()) {
                transpose(zero, &staged[place * pitch + plane..], pitch, &mut out[plane * apart + place..], apart);
            }
        }
    });
    for plane in whole..planes {
        let pixels = staged[plane..].iter().step_by(pitch);
        out[plane * apart..][..count].iter_mut().zip(pixels).for_each(|(out, &x)| *out = x);
    }
}

#[inline(always)]
fn transpose<V: Lanes>(
    zero: V,
    x: &[V::Scalar],
    pitch: usize,
    out: &mut [V::Scalar],
    apart: usize,
) {
    let (mut square, x) = ([zero; MAX_LANES], &x[..(V::LEN - 1) * pitch + V::LEN]);
    for k in 0..V::LEN {
        square[k] = zero.load(&x[k * pitch..]);
    }
    store_transposed(square, out, apart);
}

/// A depthwise convolution, and its adjoints.
pub(super) struct Depthwise<'a, T> {
    sum: &'a Sum<'a>,
    planes: Planes<'a, T>,
}

impl<'a, T: Float> Depthwise<'a, T> {
    /// `None` if the shapes or the scratch do not allow it.
    pub fn new(sum: &'a Sum<'a>, scratch: &'a mut [T]) -> Option<Self> {
        convolution_scratch(sum.plan).filter(|&len| len <= scratch.len() && !sum.is_empty())?;
        let input = sum.plan.input();
        Some(Self { sum, planes: Planes::new(sum.plan.slides(), input[0] * input[1], scratch)? })
    }

    /// The planes that go together, numbered through all the images.
    fn groups(&self) -> impl Iterator<Item = Range<usize>> + use<T> {
        let input = self.sum.plan.input();
        parts(input[0] * input[1], self.planes.most)
    }

    fn group(&self, array: usize, data: &'a [T], planes: &Range<usize>) -> Group<'a, T> {
        let (sum, channels) = (self.sum, self.sum.plan.groups());
        let start = |plane: usize| match array {
            WEIGHT => sum.position(WEIGHT, &[plane % channels]),
            _ => sum.position(array, &[plane / channels, plane % channels]),
        };
        Group::new(data, &sum.layouts[array], planes.clone().map(start))
    }

    /// Convolves, if `from` is the input. If it is the output, gives the adjoint in the input.
    pub fn correlate(self, from: usize, source: &'a [T], weight: &'a [T], out: &mut [T]) {
        let slides = self.sum.plan.slides();
        let axes = slides.map(if from == INPUT { Along::forward } else { Along::adjoint });
        let ([height, width], mut this) = (axes.map(|axis| axis.sizes()[1]), self);
        for planes in this.groups() {
            let (group, filters) =
                (this.group(from, source, &planes), this.group(WEIGHT, weight, &planes));
            let Planes { rows, input, weights, output, .. } = &mut this.planes;
            let (read, written, rows) = match from {
                INPUT => (input, output, *rows),
                _ => (output, input, *rows * slides[0].stride()),
            };
            filters.stage(&(0..slides[0].taps()), weights);
            for rows in parts(height, rows) {
                let (sources, channels) = (axes[0].sources(&rows), group.pitch);
                let (first, count) =
                    ((planes.start * height + rows.start) * width, rows.len() * width);
                group.stage(&sources, read);
                Sweep { image: read, first_row: sources.start, channels, axes, rows }
                    .sums(weights, None, written);
                unstage(
                    written,
                    [count, channels],
                    &mut out[first..],
                    [planes.len(), height * width],
                );
            }
        }
    }

    /// Each plane sums a few rows in the plain way. Those sums join a compensated total.
    pub fn weight_adjoint(mut self, input: &'a [T], output: &'a [T], out: &mut [T]) {
        let (slides @ [down, across], channels) = (self.sum.plan.slides(), self.sum.plan.groups());
        let taps = down.taps() * across.taps();
        out.fill(T::NOUGHT);
        self.planes.rest[..out.len()].fill(T::NOUGHT);
        for planes in self.groups() {
            let (x, y) = (self.group(INPUT, input, &planes), self.group(OUTPUT, output, &planes));
            let Planes { rows, input, weights: sums, output, rest: lost, .. } = &mut self.planes;
            for rows in parts(down.outputs(), *rows) {
                let sources = Along::forward(*down).sources(&rows);
                x.stage(&sources, input);
                y.stage(&rows, output);
                let band =
                    Band { slides, input, first_row: sources.start, output, rows, pitch: x.pitch };
                band.tap_sums(sums);
                for (lane, plane) in planes.clone().enumerate() {
                    let totals = out.iter_mut().zip(&mut **lost).skip(plane % channels * taps);
                    let parts = sums[lane..].iter().step_by(x.pitch).take(taps);
                    for ((total, lost), &part) in totals.zip(parts) {
                        let (term, before) = (part + *lost, *total);
                        *total = before + term;
                        *lost =
                            if total.is_finite() { term - (*total - before) } else { T::NOUGHT };
                    }
                }
            }
        }
    }
}

/// Some output rows, and the input rows behind them, both channels-last.
struct Band<'a, T> {
    slides: &'a [Slide; 2],
    input: &'a [T],
    first_row: usize,
    output: &'a [T],
    rows: Range<usize>,
    pitch: usize,
}

impl<T: Float> Band<'_, T> {
    /// For each tap, the sum of the products of the outputs with the inputs that it reads.
    #[inline(never)]
    fn tap_sums(&self, sums: &mut [T]) {
        let ([down, across], pitch) = (self.slides, self.pitch);
        sums.fill(T::NOUGHT);
        for tap in across.useful_taps() {
            let columns = across.outputs_reading(tap);
            for start in columns.clone().step_by(PLAIN_TERMS) {
                let (len, first) =
                    (PLAIN_TERMS.min(columns.end - start), across.source(start, tap));
                let Some(first) = first else { continue };
                dispatch!(isa => for row in self.rows.clone() {
                    let y = &self.output[((row - self.rows.start) * across.outputs() + start) * pitch..];
                    for tap_row in 0..down.taps() {
                        let Some(source) = down.source(row, tap_row) else { continue };
                        let x = &self.input[((source - self.first_row) * across.size() + first) * pitch..];
                        let sums = &mut sums[(tap_row * across.taps() + tap) * pitch..][..pitch];
                        let (zero, apart) = (T::NOUGHT.spread(isa), [across.stride() * pitch, pitch]);
                        if pitch == 4 * zero.len() {
                            add_dots::<_, 4>(zero, [x, y], apart, len, sums);
                        } else {
                            for lane in (0..pitch).step_by(zero.len()) {
                                add_dots::<_, 1>(zero, [&x[lane..], &y[lane..]], apart, len, &mut sums[lane..]);
                            }
                        }
                    }
                });
            }
        }
    }
}

/// Adds to `N` vectors of `sums` the products of `len` pixels of `x` and `y`.
#[inline(always)]
fn add_dots<V: Lanes, const N: usize>(
    zero: V,
    [x, y]: [&[V::Scalar]; 2],
    apart: [usize; 2],
    len: usize,
    sums: &mut [V::Scalar],
) {
    let mut dots = [zero; N];
    for pixel in 0..len {
        let (x, y) = (&x[pixel * apart[0]..][..N * V::LEN], &y[pixel * apart[1]..][..N * V::LEN]);
        for k in 0..N {
            dots[k] = zero.load(&x[k * V::LEN..]).mul_add(zero.load(&y[k * V::LEN..]), dots[k]);
        }
    }
    for (dot, sums) in dots.into_iter().zip(sums.chunks_exact_mut(V::LEN)) {
        (zero.load(sums) + dot).store(sums);
    }
}

/// Does the work of `window_argmax` on the planes of `x` that begin at `starts`, and says whether it could.
pub(crate) fn winners<T: Float>(
    x: &View<'_, T>,
    mut starts: impl ExactSizeIterator<Item = usize>,
    slides: &[Slide; 2],
    out: &mut [i64],
    scratch: &mut [T],
) -> bool {
    let Some(Planes { rows, most, input, output, .. }) = Planes::new(slides, starts.len(), scratch)
    else {
        return false;
    };
    let (axes, [height, width]) = (slides.map(Along::forward), slides.map(|slide| slide.outputs()));
    for out in out.chunks_mut(most * height * width) {
        let group = Group::new(x.data, &x.layout, starts.by_ref().take(most));
        for rows in parts(height, rows) {
            let (sources, channels) = (axes[0].sources(&rows), group.pitch);
            let places = rows.start * width..rows.end * width;
            group.stage(&sources, input);
            Sweep { image: input, first_row: sources.start, channels, axes, rows }.winners(output);
            let above = (sources.start * slides[1].size()) as i64;
            for (lane, out) in out.chunks_mut(height * width).enumerate() {
                let winners = output[lane..].iter().step_by(channels);
                for (out, &winner) in out[places.clone()].iter_mut().zip(winners) {
                    // A band has so few elements that a float holds their places exactly.
                    *out = above + (winner.to_i32().map_or(0, i64::from) >> channels.ilog2());
                }
            }
        }
    }
    true
}
