//! 3×3 convolutions by [Winograd's method](winograd), which wants channels-last images. Each band of the image is
//! transposed for it, and its results are transposed back.

use super::bands::flattened;
use super::planes::unstage;
use super::{INPUT, OUTPUT, Sum, WEIGHT, bands_per_part};
use crate::matmul::{Matrix, pack};
use crate::packed::winograd::{self, Grid, Images};
use crate::packed::{PANEL, Target, cut};
use crate::{Float, ROOMY, Result, View};
use core::ops::Range;
use keepdim_shape::{Convolution, Layout};

/// The tiles in a band, unless one row has more.
const TILES: usize = 96;

/// The scratch for a band that is read and one that is written, for the weights, and for the method itself. It is `None`
/// where that does not pay.
pub(super) fn scratch(plan: &Convolution) -> Option<[usize; 4]> {
    let (input, weight, output) = (plan.input(), plan.weight(), plan.output());
    let depths @ [channels, filters] = [weight[1], weight[0] / plan.groups()];
    let fits = plan.slides().iter().all(|s| [s.taps(), s.stride(), s.dilation()] == [3, 1, 1]);
    let (width, most) = (input[3].max(output[3]), filters.max(channels));
    // Smaller images do not repay the work on the weights, nor fewer channels that on the images.
    let pays = filters.min(channels) >= PANEL && output[2].saturating_mul(output[3]) >= 64;
    let is_modest = [2, 3]
        .iter()
        .all(|&axis| input[axis].abs_diff(output[axis]) <= 2 && input[axis].min(output[axis]) >= 4);
    if !(ROOMY && fits && pays && is_modest && most <= 1024 && width <= 2048) {
        return None;
    }
    // The images that are read have up to two more rows and columns than the four pixels of each tile.
    let band = (9 * TILES).max(4 * (width + 2)) * pitch(most);
    let weights = winograd::packed_len(depths).max(winograd::packed_len([filters, channels]));
    Some([band, band, weights, winograd::scratch(depths)])
}

/// From one pixel of a band to the next.
fn pitch(channels: usize) -> usize {
    channels.next_multiple_of(PANEL)
}

/// Some rows of one image, or some whole images.
#[derive(Clone)]
struct Band {
    images: Range<usize>,
    rows: Range<usize>,
}

pub(super) struct Winograd<'a, T> {
    sum: &'a Sum<'a>,
    /// The input and the output as images by channels by places, in their places among the layouts.
    planes: [Layout; 3],
    bands: [&'a mut [T]; 2],
    weights: &'a mut [T],
    scratch: &'a mut [T],
}

impl<'a, T: Float> Winograd<'a, T> {
    /// `None` if the shapes, the layouts or the scratch do not allow it.
    pub fn new(sum: &'a Sum<'a>, mut scratch: &'a mut [T]) -> Option<Self> {
        let lengths = self::scratch(sum.plan).filter(|_| !sum.is_empty())?;
        let mut take = |k: usize| scratch.split_off_mut(..lengths[k]);
        let [input, weight, output] = &sum.layouts;
        let planes = [flattened(input, 2)?, *weight, flattened(output, 2)?];
        Some(Self {
            sum,
            planes,
            bands: [take(0)?, take(1)?],
            weights: take(2)?,
            scratch: take(3)?,
        })
    }

    /// Convolves, if `from` is the input. If it is the output, gives the adjoint in the input, which is the same sum with
    /// the taps reversed, and with channels and filters changing places. Says whether the result is finite.
    pub fn correlate(self, from: usize, source: &[T], weight: &[T], out: &mut [T]) -> Result<bool> {
        let (sum, to, mut is_finite) = (self.sum, INPUT + OUTPUT - from, true);
        let (shape, filters) = (sum.layouts[to].shape(), channels(sum, to));
        let (Self { planes, bands: [read, written], weights, scratch, .. }, plane) =
            (self, shape[2] * shape[3]);
        for group in 0..sum.plan.groups() {
            let own = group * channels(sum, OUTPUT)..(group + 1) * channels(sum, OUTPUT);
            let order = if from == INPUT { [0, 1, 2, 3] } else { [1, 0, 2, 3] };
            let layout = sum.layouts[WEIGHT].span(own.into(), 0)?.permute(order)?;
            winograd::pack(View { data: weight, layout }, from == OUTPUT, weights);
            for band in bands(sum, to) {
                let images = stage(sum, (from, &planes[from], source), (group, &band), true, read);
                let (places, pitch) = (band.rows.len() * shape[3], pitch(filters));
                let target = &mut Target::plain(written, filters, pitch, false);
                is_finite &=
                    images.convolve(band.grid(shape[3]), (weights, filters), target, scratch);
                for (image, staged) in band.images.zip(written.chunks(places * pitch)) {
                    let out =
                        &mut out[sum.position(to, &[image, group * filters, band.rows.start])..];
                    unstage(staged, [places, pitch], out, [filters, plane]);
                }
            }
        }
        Ok(is_finite)
    }

    pub fn weight_adjoint(self, input: &[T], output: &[T], out: &mut [T]) {
        let Self { sum, planes, bands: [windows, results], weights, scratch } = self;
        let (depths, count) =
            ([channels(sum, INPUT), channels(sum, OUTPUT)], bands(sum, OUTPUT).count());
        let (sums, period) = (&mut weights[..winograd::packed_len(depths)], bands_per_part(count));
        out.fill(T::NOUGHT);
        for (group, out) in out.chunks_mut(depths[0] * depths[1] * 9).enumerate() {
            for (position, band) in bands(sum, OUTPUT).enumerate() {
                if position % period == 0 {
                    sums.fill(T::NOUGHT);
                }
                let windows =
                    stage(sum, (INPUT, &planes[INPUT], input), (group, &band), true, windows);
                let results =
                    stage(sum, (OUTPUT, &planes[OUTPUT], output), (group, &band), false, results);
                windows.weight_adjoint(band.grid(results.sizes[1]), &results, sums, scratch);
                if (position + 1) % period == 0 || position + 1 == count {
                    winograd::add_taps(sums, depths, out);
                }
            }
        }
    }
}

impl Band {
    fn grid(&self, width: usize) -> Grid {
        Grid([self.images.len(), self.rows.len(), width])
    }
}

/// Those of one group of the input or the output.
fn channels(sum: &Sum<'_>, array: usize) -> usize {
    sum.layouts[array].shape()[1] / sum.plan.groups()
}

/// The bands that cover `array`.
fn bands(sum: &Sum<'_>, array: usize) -> impl Iterator<Item = Band> + use<> {
    let shape = *sum.layouts[array].shape();
    let [down, across] = [shape[2], shape[3]].map(|size| size.div_ceil(2));
    cut(0..shape[0], (TILES / (down * across)).max(1), 1).flat_map(move |images| {
        cut(0..shape[2], 2 * (TILES / across).max(1), 2)
            .map(move |rows| Band { images: images.clone(), rows })
    })
}

/// Transposes one group's part of `array` into `out`: the windows behind `band` if it `has_windows`, or else the band itself.
fn stage<'a, T: Float>(
    sum: &Sum<'_>,
    (array, planes, data): (usize, &Layout, &[T]),
    (group, band): (usize, &Band),
    has_windows: bool,
    out: &'a mut [T],
) -> Images<'a, T> {
    let (shape, channels) = (sum.layouts[array].shape(), channels(sum, array));
    let before = sum.plan.slides().map(|slide| match array {
        _ if !has_windows => 0,
        INPUT => slide.before() as isize,
        _ => 2 - slide.before() as isize,
    });
    let [top, bottom] = [band.rows.start, band.rows.end + 2 * usize::from(has_windows)]
        .map(|row| row as isize - before[0]);
    let [start, end] = [top, bottom].map(|row| row.clamp(0, shape[2] as isize) as usize);
    let (sizes, pitch) = ([(end - start) * shape[3], channels], pitch(channels));
    for (k, image) in band.images.clone().enumerate().filter(|_| start < end) {
        let offset = sum.position(array, &[image, group * channels, start]);
        let strides = [planes.strides()[2], planes.strides()[1]];
        pack(
            Matrix { data, offset, sizes, strides },
            &mut out[k * sizes[0] * pitch..],
            Some(pitch),
        );
    }
    Images {
        data: out,
        sizes: [end - start, shape[3]],
        corner: [top - start as isize, -before[1]],
        channels,
        pitch,
    }
}
