//! A convolution as matrix products. A few output rows at a time are unfolded into a matrix of taps
//! by places, which stays in the cache and is narrow enough to be multiplied where it lies.

use super::{INPUT, OUTPUT, Sum, WEIGHT, bands_per_part};
use crate::copy::{Axis, copy_axes, copy_line};
use crate::lookahead::Lookahead;
use crate::matmul::{Matrix, Product, scratch_for};
use crate::simd::{Lanes, MAX_LANES, dispatch};
use crate::view::{Line, step};
use crate::{Float, ROOMY};
use core::ops::Range;
use keepdim_shape::{Convolution, Layout, Shape, Slide};

/// The places in a band, unless one output row has more.
const PLACES: usize = 128;

/// The most elements of scratch for one purpose.
const MOST: usize = 1 << 24;

/// The output rows in a band, and the scratch for its unfolded matrix, for one group's weights, and
/// for packing. It is `None` where bands do not pay.
pub(super) fn scratch(plan: &Convolution) -> Option<(usize, [usize; 3])> {
    let (weight, output) = (plan.weight(), plan.output());
    let (filters, taps) = (weight[0] / plan.groups(), weight[1..].iter().product::<usize>());
    taps.checked_mul(output[3]).filter(|&n| ROOMY && filters >= 4 && (1..=MOST).contains(&n))?;
    let rows = (PLACES / output[3]).clamp(1, output[2].max(1));
    let longest = taps.max(filters).max(rows * output[3]);
    Some((
        rows,
        [
            taps * pitch(rows * output[3]),
            Some(filters * taps).filter(|&n| n <= MOST)?,
            scratch_for(longest, longest),
        ],
    ))
}

/// From one row of the unfolded matrix to the next. Long rows each start on a cache line.
#[inline]
fn pitch(places: usize) -> usize {
    if places < MAX_LANES { places } else { places.next_multiple_of(MAX_LANES) }
}

pub(super) struct Bands<'a, T> {
    sum: &'a Sum<'a>,
    rows: usize,
    /// The weight as filters by taps, and the output as images by filters by places.
    weight: Layout,
    output: Layout,
    /// The input likewise, if the window is one element, so that it needs no unfolding.
    pointwise: Option<Layout>,
    unfolded: &'a mut [T],
    /// The places of the band that was last unfolded.
    last_places: usize,
    weights: &'a mut [T],
    packed: &'a mut [T],
}

/// Some output rows of one group of one image.
struct Band {
    image: usize,
    group: usize,
    rows: Range<usize>,
    places: usize,
}

impl<'a, T: Float> Bands<'a, T> {
    /// `None` if the scratch or the layouts do not allow it.
    pub fn new(sum: &'a Sum<'a>, scratch: &'a mut [T]) -> Option<Self> {
        let (rows, [unfolded, weights, _]) =
            self::scratch(sum.plan).filter(|_| ROOMY && !sum.is_empty())?;
        let flatten = |layout: &Layout, first| {
            layout.reshape(&Shape::flatten(layout.shape(), first, -1).ok()?)
        };
        let (unfolded, rest) = scratch.split_at_mut_checked(unfolded)?;
        let (weights, packed) = rest.split_at_mut_checked(weights)?;
        let (weight, output) =
            (flatten(&sum.layouts[WEIGHT], 1)?, flatten(&sum.layouts[OUTPUT], 2)?);
        let is_point = |slide: &Slide| {
            (slide.taps(), slide.stride(), slide.before(), slide.outputs())
                == (1, 1, 0, slide.size())
        };
        let pointwise =
            flatten(&sum.layouts[INPUT], 2).filter(|_| sum.plan.slides().iter().all(is_point));
        let rows = if pointwise.is_some() { sum.plan.output()[2] } else { rows };
        Some(Self {
            sum,
            rows,
            weight,
            output,
            pointwise,
            unfolded,
            last_places: 0,
            weights,
            packed,
        })
    }

    pub fn convolve(mut self, input: &[T], weight: &[T], out: &mut [T]) {
        let mut queue = Lookahead::default();
        for band in (0..self.sum.plan.groups()).flat_map(self.bands()) {
            let (a, target) = (self.weight(band.group, weight), self.output(&band, &[]));
            let (out, out_stride) = (&mut out[target.offset..], target.strides[0].unsigned_abs());
            let b = match self.lying(&band, input) {
                Some(lying) => lying,
                None => {
                    self.unfold(&band, input);
                    band.unfolded(self.unfolded, a.sizes[1])
                }
            };
            Product { a, b, out, out_stride, accumulates: false }.run_cold(
                self.packed,
                &mut queue,
                0,
            );
        }
    }

    pub fn input_adjoint(self, output: &[T], weight: &[T], out: &mut [T]) {
        if self.pointwise.is_none() {
            out.fill(T::NOUGHT);
        }
        for band in (0..self.sum.plan.groups()).flat_map(self.bands()) {
            let (a, b) = (self.weight(band.group, weight).transposed(), self.output(&band, output));
            if let Some(Matrix { offset, .. }) = self.lying(&band, &[]) {
                let (out, out_stride) = (&mut out[offset..], band.places);
                Product { a, b, out, out_stride, accumulates: false }.run(self.packed);
                continue;
            }
            Product {
                a,
                b,
                out: self.unfolded,
                out_stride: pitch(band.places),
                accumulates: false,
            }
            .run(self.packed);
            dispatch!(isa => band.for_each_line(self.sum, #[inline(always)] |to, line, from| {
                let source = &self.unfolded[from..][..line.len];
                if line.stride == 1 {
                    update(T::NOUGHT.spread(isa), source, &mut out[to..][..line.len], #[inline(always)] |x, sum| x + sum);
                } else {
                    source.iter().enumerate().for_each(|(k, &x)| out[line.at(to, k)] = out[line.at(to, k)] + x);
                }
            }));
        }
    }

    /// This sums the transposed weight, so that the operand that must be packed is the small one.
    pub fn weight_adjoint(mut self, input: &[T], output: &[T], out: &mut [T]) {
        for group in 0..self.sum.plan.groups() {
            let Matrix { offset, sizes: [filters, taps], .. } = self.weight(group, &[]);
            let count = self.bands()(group).next.len();
            let period = bands_per_part(count);
            for (position, band) in self.bands()(group).enumerate() {
                let b = self.output(&band, output).transposed();
                let a = match self.lying(&band, input) {
                    Some(lying) => lying,
                    None => {
                        self.unfold(&band, input);
                        band.unfolded(self.unfolded, taps)
                    }
                };
                let accumulates = position % period > 0;
                Product { a, b, out: self.weights, out_stride: filters, accumulates }
                    .run(self.packed);
                if (position + 1) % period > 0 && position + 1 < count {
                    continue;
                }
                if position >= period {
                    for (filter, row) in out[offset..].chunks(taps).take(filters).enumerate() {
                        let sums = self.weights[filter..].iter_mut().step_by(filters);
                        sums.zip(row).for_each(|(sum, &earlier)| *sum = *sum + earlier);
                    }
                }
                let axes = [
                    Axis { size: filters, from: 1, to: taps as isize },
                    Axis { size: taps, from: filters as isize, to: 1 },
                ];
                copy_axes(self.weights, 0, out, offset, &axes);
            }
        }
    }

    /// What gives the bands of a group.
    fn bands(&self) -> impl Fn(usize) -> BandsOfGroup + use<T> {
        let ([height, width], images, rows) = (
            self.sum.plan.slides().map(|slide| slide.outputs()),
            self.output.shape()[0],
            self.rows,
        );
        move |group| BandsOfGroup {
            group,
            next: 0..images * height.div_ceil(rows),
            height,
            width,
            rows,
        }
    }

    fn filters(&self) -> usize {
        self.weight.shape()[0] / self.sum.plan.groups()
    }

    /// One group's filters by taps.
    fn weight<'d>(&self, group: usize, data: &'d [T]) -> Matrix<'d, T> {
        let (offset, sizes) = (
            self.sum.position(WEIGHT, &[group * self.filters()]),
            [self.filters(), self.weight.shape()[1]],
        );
        Matrix {
            data,
            offset,
            sizes,
            strides: self.weight.strides().last_chunk().copied().unwrap_or_default(),
        }
    }

    /// One band's filters by places.
    fn output<'d>(&self, band: &Band, data: &'d [T]) -> Matrix<'d, T> {
        let offset =
            self.sum.position(OUTPUT, &[band.image, band.group * self.filters(), band.rows.start]);
        Matrix {
            data,
            offset,
            sizes: [self.filters(), band.places],
            strides: self.output.strides().last_chunk().copied().unwrap_or_default(),
        }
    }

    /// One band's taps by places, if the input has them in that form.
    fn lying<'d>(&self, band: &Band, data: &'d [T]) -> Option<Matrix<'d, T>> {
        let (strides, channels) =
            (*self.pointwise?.strides().last_chunk()?, self.weight.shape()[1]);
        let offset = self.sum.position(INPUT, &[band.image, band.group * channels]);
        Some(Matrix { data, offset, sizes: [channels, band.places], strides })
    }

    fn unfold(&mut self, band: &Band, input: &[T]) {
        let unfolded = &mut self.unfolded[..self.weight.shape()[1] * pitch(band.places)];
        // The padding at the sides is in the same places as in the band before.
        let down = &self.sum.plan.slides()[0];
        let is_padded = |row: usize| down.taps_reading(row).len() < down.taps();
        if core::mem::replace(&mut self.last_places, band.places) != band.places
            || band.rows.clone().any(is_padded)
        {
            unfolded.fill(T::NOUGHT);
        }
        dispatch!(isa => band.for_each_line(self.sum, #[inline(always)] |from, line, to| {
            if line.stride == 1 {
                update(T::NOUGHT.spread(isa), &input[from..][..line.len], &mut unfolded[to..][..line.len], #[inline(always)] |x, _| x);
            } else {
                copy_line(input, from, unfolded, to, Axis { size: line.len, from: line.stride, to: 1 });
            }
        }));
    }
}

struct BandsOfGroup {
    group: usize,
    next: Range<usize>,
    height: usize,
    width: usize,
    rows: usize,
}

impl Iterator for BandsOfGroup {
    type Item = Band;

    fn next(&mut self) -> Option<Band> {
        let (number, each) = (self.next.next()?, self.height.div_ceil(self.rows));
        let rows = number % each * self.rows..self.height.min((number % each + 1) * self.rows);
        Some(Band {
            image: number / each,
            group: self.group,
            places: rows.len() * self.width,
            rows,
        })
    }
}

impl Band {
    /// Its taps by places, once they are in `data`.
    fn unfolded<'d, T>(&self, data: &'d [T], taps: usize) -> Matrix<'d, T> {
        Matrix::dense(data, [taps, pitch(self.places)]).part([0; 2], [taps, self.places])
    }

    /// Visits each line of inputs behind it: where that starts, and where in the unfolded matrix.
    #[inline(always)]
    fn for_each_line(&self, sum: &Sum<'_>, mut f: impl FnMut(usize, Line, usize)) {
        let ([down, across], channels) = (sum.plan.slides(), sum.layouts[WEIGHT].shape()[1]);
        let (plane, apart) = (
            sum.position(INPUT, &[self.image, self.group * channels]),
            sum.layouts[INPUT].strides()[1],
        );
        let per_channel = down.taps() * across.taps() * pitch(self.places);
        sum.for_each_tap_row(
            plane,
            &self.rows,
            #[inline(always)]
            |[tap_row, tap_column, row, column], (start, line)| {
                let first = (tap_row * across.taps() + tap_column) * pitch(self.places)
                    + (row - self.rows.start) * across.outputs()
                    + column;
                for channel in 0..channels {
                    f(step(start, channel, apart), line, first + channel * per_channel);
                }
            },
        );
    }
}

/// `out[k] = f(x[k], out[k])`. The lines are short, so the last vector overlaps the others in place
/// of a loop over the rest.
#[inline(always)]
fn update<V: Lanes>(lanes: V, x: &[V::Scalar], out: &mut [V::Scalar], f: impl Fn(V, V) -> V) {
    let Some(last) = x.len().checked_sub(V::LEN) else {
        return f(lanes.load_part(x), lanes.load_part(out)).store_part(out);
    };
    let end = f(lanes.load(&x[last..]), lanes.load(&out[last..]));
    let mut k = 0;
    while k < last {
        f(lanes.load(&x[k..]), lanes.load(&out[k..])).store(&mut out[k..]);
        k += V::LEN;
    }
    end.store(&mut out[last..]);
}
