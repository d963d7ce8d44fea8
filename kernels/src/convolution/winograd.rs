//! 3×3 convolution by Winograd's minimal filtering, F(2×2, 3×3), as Lavin and Gray apply it.
//!
//! A tile of 2×2 outputs needs 16 products where the plain sum has 36. Inputs and weights are each
//! spread over 16 planes by additions, each pair of planes is one matrix product, and more additions
//! gather the outputs. The constants are 1 and 1/2, so it rounds about as well as the plain sum. An
//! infinity can turn into NaN, though, so callers do again whatever is not finite.

use super::{INPUT, OUTPUT, Sum, WEIGHT};
use crate::copy::{Axis, copy_line};
use crate::lookahead::Lookahead;
use crate::matmul::{Matrix, Product, scratch_for};
use crate::simd::cache::Hints;
use crate::simd::{Lanes, MAX_LANES, Single, Two, dispatch, map_lanes};
use crate::view::step;
use crate::{Float, ROOMY};
use core::ops::Range;
use keepdim_shape::Convolution;

/// The tiles in a band, unless one row has more.
const TILES: usize = 64;

/// The scratch for the padded rows of a band, for the planes of what is read, of what is written and
/// of the weights, and for packing. It is `None` where this method does not pay.
pub(super) fn scratch(plan: &Convolution) -> Option<[usize; 5]> {
    let (input, weight, output) = (plan.input(), plan.weight(), plan.output());
    let (filters, channels) = (weight[0] / plan.groups(), weight[1]);
    let fits = plan.slides().iter().all(|s| [s.taps(), s.stride(), s.dilation()] == [3, 1, 1]);
    let (width, most) = (input[3].max(output[3]).div_ceil(2), filters.max(channels));
    // Smaller images do not repay the work on the weights, nor fewer channels that on the images.
    let pays = filters.min(channels) >= 16 && output[2].saturating_mul(output[3]) >= 512;
    if !(ROOMY && fits && pays && output[3] >= 8 && most <= 1024 && width <= 1024) {
        return None;
    }
    let tiles = width.max(TILES);
    let padded = [input[3], output[3]].map(|width| Band::padded(width.div_ceil(2).max(1))[0]);
    let planes = 16 * plane(most, tiles.next_multiple_of(MAX_LANES));
    Some([
        (filters + channels) * padded[0].max(padded[1]),
        planes,
        planes,
        16 * plane(filters, channels),
        scratch_for(most.max(tiles), most.max(tiles)),
    ])
}

/// From one plane to the next. The extra line keeps them off the same sets of the cache.
#[inline]
fn plane(rows: usize, pitch: usize) -> usize {
    (rows * pitch).next_multiple_of(MAX_LANES) + MAX_LANES
}

/// Some rows of tiles, of one group of one image.
struct Band {
    image: usize,
    group: usize,
    rows: Range<usize>,
    /// The tiles in a row.
    width: usize,
}

impl Band {
    fn rows(width: usize) -> usize {
        (TILES / width).max(1)
    }

    /// In padded rows: from one channel to the next, and from one row to the next. No vector reads
    /// past the end of a row.
    fn padded(width: usize) -> [usize; 2] {
        let pitch = 2 * width.next_multiple_of(MAX_LANES) + MAX_LANES;
        [(2 * Self::rows(width) + 2) * pitch, pitch]
    }

    #[inline]
    fn tiles(&self) -> usize {
        self.rows.len() * self.width
    }

    /// Plane `number` of `planes`, as channels by tiles.
    fn matrix<'a, T>(&self, planes: &'a [T], channels: usize, number: usize) -> Matrix<'a, T> {
        let pitch = self.tiles().next_multiple_of(MAX_LANES);
        let (offset, sizes) = (number * plane(channels, pitch), [channels, self.tiles()]);
        Matrix { data: planes, offset, sizes, strides: [pitch as isize, 1] }
    }

    /// Visits each vector of tiles: its channel, row and first column, and its place in each plane.
    #[inline(always)]
    fn for_each_vector(
        &self,
        channels: usize,
        lanes: usize,
        mut f: impl FnMut([usize; 3], Places),
    ) {
        let pitch = self.tiles().next_multiple_of(MAX_LANES);
        for channel in 0..channels {
            for row in 0..self.rows.len() {
                for column in (0..self.width).step_by(lanes) {
                    let start = channel * pitch + row * self.width + column;
                    let (len, apart) = (lanes.min(self.width - column), plane(channels, pitch));
                    f([channel, row, column], Places { start, len, apart });
                }
            }
        }
    }
}

/// Where one vector of tiles lies in each of the 16 planes.
#[derive(Clone, Copy)]
struct Places {
    start: usize,
    len: usize,
    apart: usize,
}

impl Places {
    #[inline(always)]
    fn load<V: Lanes>(self, zero: V, planes: &[V::Scalar]) -> [[V; 4]; 4] {
        // Each plane has a spare vector at its end.
        let (mut vectors, planes) =
            ([[zero; 4]; 4], &planes[self.start..][..15 * self.apart + V::LEN]);
        for number in 0..16 {
            vectors[number / 4][number % 4] = zero.load(&planes[number * self.apart..]);
        }
        vectors
    }

    #[inline(always)]
    fn store<V: Lanes>(self, vectors: [[V; 4]; 4], planes: &mut [V::Scalar]) {
        let planes = &mut planes[self.start..][..15 * self.apart + V::LEN];
        for number in 0..16 {
            // What goes past the end of a row is written over by the next.
            vectors[number / 4][number % 4].store(&mut planes[number * self.apart..]);
        }
    }
}

/// Applies `f` along the rows of `square`, and then down its columns.
#[inline(always)]
fn both_ways<V: Copy, const N: usize, const M: usize>(
    square: [[V; N]; N],
    f: impl Fn([V; N]) -> [V; M],
) -> [[V; M]; M] {
    let (mut turned, mut out) = ([[square[0][0]; N]; M], [[square[0][0]; M]; M]);
    for row in 0..N {
        let line = f(square[row]);
        (0..M).for_each(|column| turned[column][row] = line[column]);
    }
    for column in 0..M {
        let line = f(turned[column]);
        (0..M).for_each(|row| out[row][column] = line[row]);
    }
    out
}

pub(super) struct Winograd<'a, T> {
    sum: &'a Sum<'a>,
    /// For windows, and for tiles. What lies outside the image stays 0.
    padded: [&'a mut [T]; 2],
    read: &'a mut [T],
    written: &'a mut [T],
    weights: &'a mut [T],
    packed: &'a mut [T],
}

impl<'a, T: Float> Winograd<'a, T> {
    /// `None` if the shapes or the scratch do not allow it.
    pub fn new(sum: &'a Sum<'a>, mut scratch: &'a mut [T]) -> Option<Self> {
        let lengths = self::scratch(sum.plan).filter(|_| !sum.is_empty())?;
        let mut take = |k: usize| scratch.split_off_mut(..lengths[k]);
        let (padded, read, written, weights) = (take(0)?, take(1)?, take(2)?, take(3)?);
        padded.fill(T::NOUGHT);
        let padded = [padded, &mut []];
        Some(Self { sum, padded, read, written, weights, packed: take(4)? })
    }

    /// Says whether the result is certainly finite.
    pub fn convolve(self, input: &[T], weight: &[T], out: &mut [T]) -> bool {
        self.correlate([INPUT, OUTPUT], input, weight, out)
    }

    /// The same sum with the filters turned round, and with channels and filters changing places.
    pub fn input_adjoint(self, output: &[T], weight: &[T], out: &mut [T]) -> bool {
        self.correlate([OUTPUT, INPUT], output, weight, out)
    }

    fn correlate(
        mut self,
        [from, to]: [usize; 2],
        source: &[T],
        weight: &[T],
        out: &mut [T],
    ) -> bool {
        let (sum, sizes) = (self.sum, [self.channels(to), self.channels(from)]);
        let (mut ahead, mut is_finite) = (Lookahead::default(), true);
        for group in 0..sum.plan.groups() {
            self.spread_weights(group, weight, from == OUTPUT);
            for band in bands(sum, to, group) {
                self.spread_windows(&band, from, source);
                for number in 0..16 {
                    ahead.clear();
                    self.foresee(&mut ahead, &band, from, source, 1, number);
                    self.foresee(&mut ahead, &band, to, out, 0, number);
                    let a =
                        Matrix::dense(&self.weights[number * plane(sizes[0], sizes[1])..], sizes);
                    let (b, target) = (
                        band.matrix(self.read, sizes[1], number),
                        band.matrix::<T>(&[], sizes[0], number),
                    );
                    let (out, out_stride) =
                        (&mut self.written[target.offset..], target.strides[0] as usize);
                    Product { a, b, out, out_stride, accumulates: false }
                        .run_fetching(self.packed, &mut ahead);
                }
                is_finite &= self.gather_tiles(&band, to, out);
            }
        }
        is_finite
    }

    /// The adjoint of each step of [`convolve`](Self::convolve) that follows the weights.
    pub fn weight_adjoint(mut self, input: &[T], output: &[T], out: &mut [T]) {
        let (sum, filters, channels) = (self.sum, self.channels(OUTPUT), self.channels(INPUT));
        let (apart, half) = (plane(filters, channels), Single(T::nearest(0.5)));
        let windows = channels * Band::padded(sum.layouts[OUTPUT].shape()[3].div_ceil(2))[0];
        self.padded = core::mem::take(&mut self.padded[0]).split_at_mut(windows).into();
        let mut ahead = Lookahead::default();
        let count = bands(sum, OUTPUT, 0).count();
        let period = super::bands_per_part(count);
        out.fill(T::NOUGHT);
        for (group, out) in out.chunks_mut(filters * channels * 9).enumerate() {
            for (position, band) in bands(sum, OUTPUT, group).enumerate() {
                self.spread_windows(&band, INPUT, input);
                self.spread_tiles(&band, output);
                for number in 0..16 {
                    ahead.clear();
                    self.foresee(&mut ahead, &band, INPUT, input, 1, number);
                    self.foresee(&mut ahead, &band, OUTPUT, output, 1, number);
                    let a = band.matrix(self.written, filters, number);
                    let b = band.matrix(self.read, channels, number).transposed();
                    let out = &mut self.weights[number * apart..];
                    Product { a, b, out, out_stride: channels, accumulates: position % period > 0 }
                        .run_fetching(self.packed, &mut ahead);
                }
                if (position + 1) % period > 0 && position + 1 < count {
                    continue;
                }
                for (start, out) in out.chunks_exact_mut(9).enumerate() {
                    let planes = Places { start, len: 1, apart }.load(half, self.weights);
                    let taps = both_ways(planes, |[a, b, c, d]| {
                        [a + (b + c) * half, (b - c) * half, (b + c) * half + d]
                    });
                    out.iter_mut()
                        .zip(taps.as_flattened())
                        .for_each(|(out, tap)| *out = *out + tap.0);
                }
            }
        }
    }

    /// Queues sixteenth `number` of what lies so many bands `ahead` in `array`, so that it comes
    /// during the products.
    fn foresee(
        &self,
        queue: &mut Lookahead,
        band: &Band,
        array: usize,
        data: &[T],
        ahead: usize,
        number: usize,
    ) {
        let (layout, channels) = (&self.sum.layouts[array], self.channels(array));
        let (shape, rows) = (layout.shape(), 2 * band.rows.len());
        let top = 2 * band.rows.start + ahead * rows;
        let [image, top] = if top < shape[2] { [band.image, top] } else { [band.image + 1, 0] };
        if image < shape[0] && layout.is_contiguous() {
            for channel in (number..channels).step_by(16) {
                let start =
                    self.sum.position(array, &[image, band.group * channels + channel, top]);
                queue.push_all(&data[start..][..(rows + 1).min(shape[2] - top) * shape[3]]);
            }
        }
    }

    /// Those of one group of the input or the output.
    fn channels(&self, array: usize) -> usize {
        self.sum.layouts[array].shape()[1] / self.sum.plan.groups()
    }

    fn spread_weights(&mut self, group: usize, weight: &[T], is_turned: bool) {
        let (filters, channels, half) =
            (self.channels(OUTPUT), self.channels(INPUT), Single(T::nearest(0.5)));
        let (strides, apart) = (self.sum.layouts[WEIGHT].strides(), plane(filters, channels));
        for start in 0..filters * channels {
            let [filter, channel] = if is_turned {
                [start % filters, start / filters]
            } else {
                [start / channels, start % channels]
            };
            let first = self.sum.position(WEIGHT, &[group * filters + filter, channel]);
            let mut taps = [[half; 3]; 3];
            for (number, tap) in taps.as_flattened_mut().iter_mut().enumerate() {
                let number = if is_turned { 8 - number } else { number };
                *tap = Single(
                    weight[step(step(first, number / 3, strides[2]), number % 3, strides[3])],
                );
            }
            let planes =
                both_ways(taps, |[a, b, c]| [a, (a + c + b) * half, (a + c - b) * half, c]);
            Places { start, len: 1, apart }.store(planes, self.weights);
        }
    }

    /// Copies the rows behind `band` to `padded[half]`, from `before` its own first row and column.
    fn pad(&mut self, band: &Band, array: usize, source: &[T], before: [isize; 2], half: usize) {
        let (layout, channels) = (&self.sum.layouts[array], self.channels(array));
        let (shape, strides, reach) = (layout.shape(), layout.strides(), 2 * band.width + 2);
        let (left, skipped) =
            (before[1].clamp(0, reach as isize) as usize, before[1].min(0).unsigned_abs());
        let len = shape[3].saturating_sub(skipped).min(reach - left);
        let first = self.sum.position(array, &[band.image, band.group * channels, 0, skipped]);
        let ([apart, pitch], padded) = (Band::padded(band.width), &mut *self.padded[half]);
        let rows = 2 * (band.rows.len() + 1 - half);
        dispatch!(isa => for (channel, padded) in padded.chunks_exact_mut(apart).take(channels).enumerate() {
            let mut row = (2 * band.rows.start).wrapping_add_signed(-before[0]);
            for out in padded.chunks_exact_mut(pitch).take(rows) {
                let (start, out) = (step(step(first, channel, strides[1]), row, strides[2]), &mut out[left..][..len]);
                if row >= shape[2] || len == 0 {
                    out.fill(T::NOUGHT);
                } else if strides[3] == 1 {
                    let hints = Hints::ahead_of(out, out);
                    map_lanes(Two::of(T::NOUGHT.spread(isa)), &source[start..][..len], out, hints, #[inline(always)] |x| x);
                } else {
                    copy_line(source, start, out, 0, Axis { size: len, from: strides[3], to: 1 });
                }
                row = row.wrapping_add(1);
            }
        });
    }

    /// Spreads the 4×4 window behind each tile over `read`.
    fn spread_windows(&mut self, band: &Band, array: usize, source: &[T]) {
        let before = self.sum.plan.slides().each_ref().map(|slide| slide.before() as isize);
        let [apart, pitch] = Band::padded(band.width);
        self.pad(
            band,
            array,
            source,
            if array == INPUT { before } else { before.map(|n| 2 - n) },
            0,
        );
        dispatch!(isa => {
            let zero = T::NOUGHT.spread(isa);
            band.for_each_vector(self.channels(array), zero.len(), #[inline(always)] |[channel, row, column], places| {
                let mut window = [[zero; 4]; 4];
                for (k, line) in window.iter_mut().enumerate() {
                    let padded = &self.padded[0][channel * apart + (2 * row + k) * pitch + 2 * column..];
                    let ([a, b], [c, d]) = (pairs(zero, padded), pairs(zero, &padded[2..]));
                    *line = [a, b, c, d];
                }
                places.store(both_ways(window, #[inline(always)] |[a, b, c, d]| [a - c, b + c, c - b, b - d]), self.read);
            });
        });
    }

    /// Spreads each tile of the output over `written`.
    fn spread_tiles(&mut self, band: &Band, output: &[T]) {
        let [apart, pitch] = Band::padded(band.width);
        self.pad(band, OUTPUT, output, [0; 2], 1);
        dispatch!(isa => {
            let zero = T::NOUGHT.spread(isa);
            band.for_each_vector(self.channels(OUTPUT), zero.len(), #[inline(always)] |[channel, row, column], places| {
                let padded = &self.padded[1][channel * apart + 2 * row * pitch + 2 * column..];
                let tile = [pairs(zero, padded), pairs(zero, &padded[pitch..])];
                places.store(both_ways(tile, #[inline(always)] |[a, b]| [a, a + b, a - b, zero - b]), self.written);
            });
        });
    }

    /// Gathers each tile from `written` into `out`, which is dense. Says whether their sum is finite.
    fn gather_tiles(&self, band: &Band, array: usize, out: &mut [T]) -> bool {
        let (shape, channels) = (self.sum.layouts[array].shape(), self.channels(array));
        let (height, width) = (shape[2], shape[3]);
        let out = &mut out[self.sum.position(array, &[band.image, band.group * channels])..];
        dispatch!(isa => {
            let zero = T::NOUGHT.spread(isa);
            let mut total = zero;
            band.for_each_vector(channels, zero.len(), #[inline(always)] |[channel, row, column], places| {
                let tile = both_ways(places.load(zero, self.written), #[inline(always)] |[a, b, c, d]| [a + b + c, b - c - d]);
                let sum = total + ((tile[0][0] + tile[0][1]) + (tile[1][0] + tile[1][1]));
                total = if places.len == zero.len() { sum } else { sum.first_lanes(places.len, total) };
                let len = (2 * places.len).min(width - 2 * column);
                for (row, [even, odd]) in (2 * (band.rows.start + row)..height).zip(tile) {
                    let ([first, second], out) = (even.interleave(odd), &mut out[(channel * height + row) * width + 2 * column..][..len]);
                    if len == 2 * zero.len() { Two(first, second).store(out) } else { Two(first, second).store_part(out) }
                }
            });
            total.fold_lanes(#[inline(always)] |a, b| a + b).is_finite()
        })
    }
}

/// The even elements and the odd ones of the first two vectors of `values`.
#[inline(always)]
fn pairs<V: Lanes>(zero: V, values: &[V::Scalar]) -> [V; 2] {
    zero.load(values).deinterleave(zero.load(&values[V::LEN..]))
}

/// The bands whose tiles cover one group of `array`.
fn bands(sum: &Sum<'_>, array: usize, group: usize) -> impl Iterator<Item = Band> + use<> {
    let shape = sum.layouts[array].shape();
    let [height, width] = [shape[2], shape[3]].map(|size| size.div_ceil(2));
    let rows = Band::rows(width);
    (0..shape[0]).flat_map(move |image| {
        (0..height).step_by(rows).map(move |top| Band {
            image,
            group,
            rows: top..height.min(top + rows),
            width,
        })
    })
}
