//! A convolution as matrix products (im2col).
//!
//! A *band* is a run of output places: part of a large image, or several small ones. Its windows are unfolded, a few
//! channels at a time, into a matrix of taps by places that stays in the cache and is multiplied where it lies.

use super::unfold::{Band, fold, unfold};
use super::{OUTPUT, Sum, WEIGHT, bands_per_part};
use crate::copy::{Axis, copy_axes};
use crate::matmul::Matrix;
use crate::packed::{PANEL, Panels, Rows, Target, cut, multiply};
use crate::{Float, ROOMY};
use core::ops::Range;
use keepdim_shape::{Convolution, Layout, Shape};

/// The most places in a band.
const PLACES: usize = 256;
/// The most taps that are unfolded at a time, unless one channel has more.
const TAPS: usize = 384;
/// From one row of a band's matrices to the next. An odd number of cache lines spreads a column over the whole cache.
/// The last is spare, so that a line may end in a whole vector.
pub(super) const PITCH: usize = PLACES + PANEL;
/// Longer sums need compensating.
const MOST_TERMS: usize = 1 << 16;
/// The most weights in a group.
const MOST_WEIGHTS: usize = 1 << 24;

/// The scratch for the unfolded matrix, for a band of the output both plain and packed, and for one group's weights. It is
/// `None` where bands do not pay.
pub(super) fn scratch(plan: &Convolution) -> Option<[usize; 4]> {
    let weight = plan.weight();
    let (filters, taps) = (weight[0] / plan.groups(), weight[1..].iter().product::<usize>());
    let pays = ROOMY && filters >= 2 && taps >= 1 && filters.max(taps) <= MOST_TERMS;
    let weights = filters.checked_mul(taps).filter(|&count| pays && count <= MOST_WEIGHTS)?;
    let unfolded = taps.min(TAPS.max(weight[2] * weight[3]));
    Some([unfolded * PITCH, filters * PITCH, PLACES * filters.next_multiple_of(PANEL), weights])
}

pub(super) struct Bands<'a, T> {
    sum: &'a Sum<'a>,
    /// The weight as filters by taps, and the output as images by filters by places.
    weight: Layout,
    output: Layout,
    unfolded: &'a mut [T],
    staged: &'a mut [T],
    packed: &'a mut [T],
    weights: &'a mut [T],
}

impl<'a, T: Float> Bands<'a, T> {
    /// `None` if the scratch or the layouts do not allow it.
    pub fn new(sum: &'a Sum<'a>, mut scratch: &'a mut [T]) -> Option<Self> {
        let lengths = self::scratch(sum.plan).filter(|_| ROOMY && !sum.is_empty())?;
        let mut take = |k: usize| scratch.split_off_mut(..lengths[k]);
        let (unfolded, staged, packed, weights) = (take(0)?, take(1)?, take(2)?, take(3)?);
        let (weight, output) =
            (flattened(&sum.layouts[WEIGHT], 1)?, flattened(&sum.layouts[OUTPUT], 2)?);
        Some(Self { sum, weight, output, unfolded, staged, packed, weights })
    }

    pub fn convolve(self, input: &[T], weight: &[T], out: &mut [T]) {
        let (bands, chunks, (filters, plane)) = (self.bands(), self.chunks(), self.sizes());
        for group in 0..self.sum.plan.groups() {
            let weight = rows_of(self.group_weights(group, weight), false, self.weights);
            for places in bands.clone() {
                let (band, image) = (Band { group, places }, |place: usize| place / plane);
                let is_inside = image(band.places.start) == image(band.places.end - 1);
                for (channels, taps) in chunks.clone() {
                    unfold(self.sum, &band, channels, input, self.unfolded);
                    let (out, stride) = match is_inside {
                        true => (&mut out[band.start_in(&self.output, filters)..], plane),
                        false => (&mut *self.staged, PITCH),
                    };
                    let b = Panels::lying(self.unfolded, [taps.len(), band.places.len()], PITCH);
                    let target = &mut Target::plain(out, band.places.len(), stride, taps.start > 0);
                    multiply(&part(weight, 0..filters, taps), b, target);
                }
                if !is_inside {
                    let axes = [
                        [filters, PITCH, plane],
                        [band.places.len() / plane, plane, self.output.strides()[0] as usize],
                        [plane, 1, 1],
                    ];
                    let axes = axes.map(|[size, from, to]| Axis {
                        size,
                        from: from as isize,
                        to: to as isize,
                    });
                    copy_axes(self.staged, 0, out, band.start_in(&self.output, filters), &axes);
                }
            }
        }
    }

    pub fn input_adjoint(mut self, output: &[T], weight: &[T], out: &mut [T]) {
        let (bands, chunks, (filters, _)) = (self.bands(), self.chunks(), self.sizes());
        let room = core::mem::take(&mut self.weights);
        out.fill(T::NOUGHT);
        for group in 0..self.sum.plan.groups() {
            // A column of the weights takes a cache line for each filter, so many bands repay a transposed copy.
            let weight = rows_of(
                self.group_weights(group, weight).transposed(),
                bands.clone().nth(3).is_some(),
                room,
            );
            for places in bands.clone() {
                let band = Band { group, places };
                self.stage(&band, output);
                let b = Panels::lying(self.staged, [filters, band.places.len()], PITCH);
                for (channels, taps) in chunks.clone() {
                    let target = &mut Target::plain(self.unfolded, band.places.len(), PITCH, false);
                    multiply(&part(weight, taps, 0..filters), b, target);
                    fold(self.sum, &band, channels, self.unfolded, out);
                }
            }
        }
    }

    /// This sums the transposed weight, so that the operand that must be packed is the small one.
    pub fn weight_adjoint(mut self, input: &[T], output: &[T], out: &mut [T]) {
        let (bands, chunks, (filters, _)) = (self.bands(), self.chunks(), self.sizes());
        let (count, taps) = (bands.clone().count(), self.weight.shape()[1]);
        let period = bands_per_part(count);
        for (group, out) in out.chunks_mut(filters * taps).enumerate() {
            for (position, places) in bands.clone().enumerate() {
                let (len, band) = (places.len(), Band { group, places });
                self.stage(&band, output);
                let staged =
                    Matrix::dense(self.staged, [filters, PITCH]).part([0; 2], [filters, len]);
                let b = Panels::pack_matrix(staged.transposed(), self.packed);
                for (channels, taps) in chunks.clone() {
                    unfold(self.sum, &band, channels, input, self.unfolded);
                    let sums = &mut self.weights[taps.start * filters..];
                    let target = &mut Target::plain(sums, filters, filters, position % period > 0);
                    multiply(
                        &Rows::matrix(self.unfolded, [taps.len(), len], [PITCH, 1]),
                        b,
                        target,
                    );
                }
                if (position + 1) % period > 0 && position + 1 < count {
                    continue;
                }
                if position >= period {
                    for (filter, row) in out.chunks(taps).enumerate() {
                        let sums = self.weights[filter..].iter_mut().step_by(filters);
                        sums.zip(row).for_each(|(sum, &earlier)| *sum = *sum + earlier);
                    }
                }
                let axes = [
                    Axis { size: filters, from: 1, to: taps as isize },
                    Axis { size: taps, from: filters as isize, to: 1 },
                ];
                copy_axes(self.weights, 0, out, 0, &axes);
            }
        }
    }

    /// The filters of a group, and the places of an image.
    fn sizes(&self) -> (usize, usize) {
        (self.weight.shape()[0] / self.sum.plan.groups(), self.output.shape()[2])
    }

    /// The places of each band, numbered through all the images.
    fn bands(&self) -> impl Iterator<Item = Range<usize>> + Clone + use<T> {
        let (images, plane) = (self.output.shape()[0], self.output.shape()[2]);
        let together = cut(0..images, (PLACES / plane).max(1), 1);
        together
            .flat_map(move |images| cut(images.start * plane..images.end * plane, PLACES, PANEL))
    }

    /// The channels that are unfolded together, and their taps.
    fn chunks(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> + Clone + use<T> {
        let channels = self.sum.plan.weight()[1];
        let each = self.weight.shape()[1] / channels;
        cut(0..channels, (TAPS / each).max(1), 1)
            .map(move |own| (own.clone(), own.start * each..own.end * each))
    }

    /// One group's filters by taps.
    fn group_weights<'d>(&self, group: usize, data: &'d [T]) -> Matrix<'d, T> {
        let (filters, _) = self.sizes();
        let strides = self.weight.strides().last_chunk().copied().unwrap_or_default();
        let offset = self.sum.position(WEIGHT, &[group * filters]);
        Matrix { data, offset, sizes: [filters, self.weight.shape()[1]], strides }
    }

    /// Copies a band of the output to `staged`, as filters by places.
    fn stage(&mut self, band: &Band, output: &[T]) {
        let ((filters, plane), strides) = (self.sizes(), self.output.strides());
        let len = band.places.len().min(plane);
        let axes = [
            Axis { size: filters, from: strides[1], to: PITCH as isize },
            Axis { size: band.places.len() / len, from: strides[0], to: len as isize },
            Axis { size: len, from: strides[2], to: 1 },
        ];
        copy_axes(output, band.start_in(&self.output, filters), self.staged, 0, &axes);
    }
}

/// `layout` with its axes from `first` on as one.
pub(super) fn flattened(layout: &Layout, first: isize) -> Option<Layout> {
    layout.reshape(&Shape::flatten(layout.shape(), first, -1).ok()?)
}

/// `matrix`, or a dense copy in `room` if that `is_wanted` or if it runs backwards.
fn rows_of<'a, T: Float>(
    matrix: Matrix<'a, T>,
    is_wanted: bool,
    room: &'a mut [T],
) -> Matrix<'a, T> {
    let Matrix { data, offset, sizes, strides } = matrix;
    if !is_wanted && strides[0].min(strides[1]) >= 0 {
        return matrix;
    }
    let axes = [
        Axis { size: sizes[0], from: strides[0], to: sizes[1] as isize },
        Axis { size: sizes[1], from: strides[1], to: 1 },
    ];
    copy_axes(data, offset, room, 0, &axes);
    Matrix::dense(room, sizes)
}

/// Some `rows` and `terms` of a matrix that [`rows_of`] gave.
fn part<T>(matrix: Matrix<'_, T>, rows: Range<usize>, terms: Range<usize>) -> Rows<'_, T> {
    let data = &matrix.data[matrix.position(rows.start, terms.start)..];
    Rows::matrix(data, [rows.len(), terms.len()], matrix.strides.map(isize::unsigned_abs))
}
