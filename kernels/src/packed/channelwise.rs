//! Windows over each channel by itself: depthwise convolution, its adjoint, and pools.
//!
//! Images are channels-last, so the lanes of a vector are channels, and any size, stride and dilation
//! vectorises. Taps that fall on the padding are skipped.

use super::Epilogue;
use super::epilogue::{Prepared, Source};
use super::spaced::Spaced;
use crate::Float;
use crate::number::Format;
use crate::simd::{FloatLanes, Isa, Lanes, dispatch};
use crate::view::step;
use core::ops::Range;
use keepdim_shape::Slide;

/// The pixels and the vectors of a tile. Its pixels share each load of the weights.
const PIXELS: usize = 3;
const VECTORS: usize = 4;
/// The results across that are planned at a time.
const COLUMNS: usize = 120;

/// How the results along one axis read their sources.
#[derive(Clone, Copy)]
pub struct Along {
    slide: Slide,
    is_adjoint: bool,
    /// From one tap of a result to its next, and from the source of one to that of the next.
    tap_step: usize,
    source_step: isize,
}

/// The taps of one result that are not padding.
#[derive(Clone, Copy, Default)]
struct Reach {
    tap: usize,
    source: usize,
    count: usize,
}

impl Along {
    /// The results are the outputs of `slide`.
    pub fn forward(slide: Slide) -> Self {
        Self { slide, is_adjoint: false, tap_step: 1, source_step: slide.dilation() as isize }
    }

    /// The results are its inputs, and each reads the outputs whose windows hold it.
    pub(crate) fn adjoint(slide: Slide) -> Self {
        let (mut common, mut rest) = (slide.stride(), slide.dilation());
        while rest > 0 {
            (common, rest) = (rest, common % rest);
        }
        let source_step = ((slide.dilation() / common) as isize).wrapping_neg();
        Self { slide, is_adjoint: true, tap_step: slide.stride() / common, source_step }
    }

    /// The numbers of sources and of results.
    pub(crate) fn sizes(&self) -> [usize; 2] {
        let [size, outputs] = [self.slide.size(), self.slide.outputs()];
        if self.is_adjoint { [outputs, size] } else { [size, outputs] }
    }

    /// Away from the edges, results this far apart have the same taps, and sources that far apart.
    fn period(&self) -> [usize; 2] {
        if self.is_adjoint { [self.slide.stride(), 1] } else { [1, self.slide.stride()] }
    }

    /// The sources that some of `results` may read.
    pub(crate) fn sources(&self, results: &Range<usize>) -> Range<usize> {
        let (slide, [size, _]) = (&self.slide, self.sizes());
        let (stride, before) = (slide.stride(), slide.before());
        let span = (slide.taps() - 1) * slide.dilation();
        let [start, end] = match self.is_adjoint {
            true => [
                (results.start + before).saturating_sub(span).div_ceil(stride),
                (results.end - 1 + before) / stride + 1,
            ],
            false => [results.start * stride, (results.end - 1) * stride + span + 1]
                .map(|cell| cell.saturating_sub(before)),
        };
        start.min(size)..end.min(size)
    }

    #[inline(never)]
    fn reach(&self, result: usize) -> Reach {
        let slide = &self.slide;
        if !self.is_adjoint {
            let taps = slide.taps_reading(result);
            let source = slide.source(result, taps.start).unwrap_or(0);
            return Reach { tap: taps.start, source, count: taps.len() };
        }
        let (cell, stride, dilation) = (result + slide.before(), slide.stride(), slide.dilation());
        let first = cell.saturating_sub((slide.outputs() - 1) * stride).div_ceil(dilation);
        let end = slide.taps().min(cell / dilation + 1);
        let mut taps = (first..end).take(self.tap_step);
        taps.find(|tap| (cell - tap * dilation) % stride == 0).map_or(Reach::default(), |tap| {
            let count = (end - tap).div_ceil(self.tap_step);
            Reach { tap, source: (cell - tap * dilation) / stride, count }
        })
    }
}

/// Some rows of the results of one image.
pub struct Sweep<'a, T> {
    /// The image, from its row `first_row` on.
    pub image: &'a [T],
    /// No result reads a row above it.
    pub first_row: usize,
    /// The elements of a pixel.
    pub channels: usize,
    /// Down, and across.
    pub axes: [Along; 2],
    /// The rows that are wanted.
    pub rows: Range<usize>,
}

/// Results in one row that have the same taps.
#[derive(Clone, Copy, Default)]
struct Span {
    column: usize,
    /// Whether it has [`PIXELS`] results, and not one.
    is_wide: bool,
    across: Reach,
}

/// The results of some spans in one row.
struct Line<'a, T> {
    spans: &'a [Span],
    down: Reach,
    out: &'a mut [T],
}

/// How the taps of a window lie, in elements.
#[derive(Clone, Copy)]
struct Strides {
    /// In the image and in the weights: from one row to the next.
    rows: [usize; 2],
    /// Likewise from one row of a window to its next, and from one of its taps to the next.
    down: [usize; 2],
    across: [usize; 2],
    /// In the image and in the result: from one pixel of a tile to the next.
    apart: [usize; 2],
}

impl<T: Float> Sweep<'_, T> {
    /// Weighted sums. `weights` has the channels of each tap in turn. The epilogue has no residual.
    pub fn sums(&self, weights: &[T], epilogue: Option<&Epilogue<'_, T>>, out: &mut [T]) {
        self.run(&Sums { weights, epilogue }, out);
    }

    /// The greatest element of each window, or NaN if it has one.
    pub fn maxima(&self, out: &mut [T]) {
        self.run(&Maxima, out);
    }

    /// The place in `image` of the pixel that has the first such element. To that may be added any number below `channels`.
    pub(crate) fn winners(&self, out: &mut [T]) {
        self.run(&Winners, out);
    }

    fn run<F: Fold<T>>(&self, fold: &F, out: &mut [T]) {
        let ([down, across], channels) = (&self.axes, self.channels);
        let rows = [across.sizes()[0] * channels, across.slide.taps() * channels];
        let steps = |axis: &Along, [image, weights]: [usize; 2]| {
            [step(0, image, axis.source_step), axis.tap_step.wrapping_mul(weights)]
        };
        let [results, sources] = across.period().map(|pixels| pixels.saturating_mul(channels));
        let strides = &Strides {
            rows,
            down: steps(down, rows),
            across: steps(across, [channels; 2]),
            apart: [sources, results],
        };
        self.for_each_line(F::IS_WIDE, out, &mut |mut line| {
            dispatch!(isa => self.line(isa, fold, strides, &mut line));
        });
    }

    #[inline(never)]
    fn for_each_line(&self, may_be_wide: bool, out: &mut [T], f: &mut dyn FnMut(Line<'_, T>)) {
        let [down, across] = &self.axes;
        let (width, [apart, _]) = (across.sizes()[1], across.period());
        let mut spans = [Span::default(); COLUMNS];
        for left in (0..width).step_by(COLUMNS) {
            let (right, mut count) = (width.min(left + COLUMNS), 0);
            for mut column in (left..right).take(apart) {
                while column < right {
                    let (first, last) = (across.reach(column), column + (PIXELS - 1) * apart);
                    let is_wide = may_be_wide && first.count > 0 && last < right && {
                        let last = across.reach(last);
                        (last.tap, last.count) == (first.tap, first.count)
                    };
                    spans[count] = Span { column, is_wide, across: first };
                    (column, count) = (if is_wide { last } else { column } + apart, count + 1);
                }
            }
            for (row, out) in self.rows.clone().zip(out.chunks_mut(width * self.channels)) {
                f(Line { spans: &spans[..count], down: down.reach(row), out });
            }
        }
    }

    /// A few vectors of channels go along the whole line together, so that their weights and inputs stay in the cache.
    #[inline(always)]
    fn line<I: Isa, F: Fold<T>>(
        &self,
        isa: I,
        fold: &F,
        strides: &Strides,
        line: &mut Line<'_, T>,
    ) {
        let mut channel = 0;
        while channel < self.channels {
            macro_rules! with {
                ($vectors:tt) => {
                    isa.vectorize(
                        #[inline(always)]
                        || {
                            self.spans::<_, F, $vectors>(
                                T::NOUGHT.spread_float(isa),
                                fold,
                                strides,
                                line,
                                channel,
                            )
                        },
                    )
                };
            }
            channel += match (self.channels - channel) / T::Floats::<I>::LEN {
                VECTORS.. if const { T::Floats::<I>::LEN > 1 } => with!(VECTORS),
                2.. if const { T::Floats::<I>::LEN > 1 && F::IS_WIDE } => with!(2),
                _ => with!(1),
            };
        }
    }

    /// Does up to `N` vectors of channels, from `channel` on, and says how many channels that was.
    #[inline(always)]
    fn spans<V: FloatLanes<Scalar = T>, F: Fold<T>, const N: usize>(
        &self,
        zero: V,
        fold: &F,
        strides: &Strides,
        line: &mut Line<'_, T>,
        channel: usize,
    ) -> usize {
        let (channels, down) = (self.channels, line.down);
        let len = (N * V::LEN).min(channels - channel);
        let first_row = down.source.wrapping_sub(self.first_row);
        let first = [
            first_row.wrapping_mul(strides.rows[0]).wrapping_add(channel),
            down.tap * strides.rows[1] + channel,
        ];
        let weights = Spaced::of(fold.weights(), 0, len);
        macro_rules! tiles {
            ($pixels:tt, $is_wide:literal) => {
                let image = Spaced::of(self.image, strides.apart[0], len);
                let mut out = Spaced::<_, V, $pixels, N>::of_mut(line.out, strides.apart[1], len);
                let mut epilogue: Option<Prepared<'_, V, $pixels, N>> = None;
                if let Some(it) = fold.epilogue() {
                    epilogue = Some(Epilogue { residual: None, ..*it }.prepare(zero, channel, len));
                }
                for &Span { column, across, .. } in
                    line.spans.iter().filter(|span| span.is_wide == $is_wide)
                {
                    let corner = [
                        first[0].wrapping_add(across.source * channels),
                        first[1] + across.tap * channels,
                    ];
                    let mut results = tile::<V, F, $pixels, N>(
                        zero,
                        &image,
                        &weights,
                        strides,
                        corner,
                        [down.count, across.count],
                    );
                    if let Some(epilogue) = &epilogue {
                        epilogue.apply(&mut results, 0);
                    }
                    out.store(column * channels + channel, &results);
                }
            };
        }
        if const { F::IS_WIDE } {
            tiles!(PIXELS, true);
        }
        tiles!(1, false);
        len
    }
}

/// The windows of so many `taps` down and across, from `corner` of the image and of the weights on.
#[inline(always)]
fn tile<V: FloatLanes<Scalar: Float>, F: Fold<V::Scalar>, const P: usize, const N: usize>(
    zero: V,
    image: &Source<'_, V, P, N>,
    weights: &Source<'_, V, 1, N>,
    &Strides { down, across, .. }: &Strides,
    mut corner: [usize; 2],
    taps: [usize; 2],
) -> [[V; N]; P] {
    let mut states = [[F::start(zero, corner[0]); N]; P];
    for _ in 0..taps[0] {
        let mut at = corner;
        for _ in 0..taps[1] {
            let (factors, inputs) = (F::factors(zero, weights, at), image.load(zero, at[0]));
            for p in 0..P {
                for k in 0..N {
                    states[p][k] = F::add(states[p][k], inputs[p][k], factors[k]);
                }
            }
            at = [at[0].wrapping_add(across[0]), at[1].wrapping_add(across[1])];
        }
        corner = [corner[0].wrapping_add(down[0]), corner[1].wrapping_add(down[1])];
    }
    let mut results = [[zero; N]; P];
    for p in 0..P {
        for k in 0..N {
            results[p][k] = states[p][k][0];
        }
    }
    results
}

/// How a window's elements are combined. The state is the result so far, and one more vector.
trait Fold<T: Float> {
    /// Whether a tile may have several pixels.
    const IS_WIDE: bool = false;

    /// The state before the first tap, which is at this `place` in the image.
    fn start<V: FloatLanes<Scalar = T>>(zero: V, place: usize) -> [V; 2];

    fn add<V: FloatLanes<Scalar = T>>(state: [V; 2], x: V, factor: V) -> [V; 2];

    /// What [`add`](Self::add) takes for the tap at these `places` in the image and in the weights.
    #[inline(always)]
    fn factors<V: FloatLanes<Scalar = T>, const N: usize>(
        zero: V,
        _weights: &Source<'_, V, 1, N>,
        places: [usize; 2],
    ) -> [V; N] {
        [numbered(zero, places[0]); N]
    }

    #[inline(always)]
    fn weights(&self) -> &[T] {
        &[]
    }

    #[inline(always)]
    fn epilogue(&self) -> Option<&Epilogue<'_, T>> {
        None
    }
}

#[inline(always)]
fn numbered<V: FloatLanes>(zero: V, place: usize) -> V {
    zero.splat(V::Scalar::from_count(place as u32 as usize))
}

struct Sums<'a, T> {
    weights: &'a [T],
    epilogue: Option<&'a Epilogue<'a, T>>,
}

impl<T: Float> Fold<T> for Sums<'_, T> {
    const IS_WIDE: bool = true;

    #[inline(always)]
    fn start<V: FloatLanes<Scalar = T>>(zero: V, _: usize) -> [V; 2] {
        [zero; 2]
    }

    #[inline(always)]
    fn add<V: FloatLanes<Scalar = T>>([sum, spare]: [V; 2], x: V, weight: V) -> [V; 2] {
        [x.mul_add(weight, sum), spare]
    }

    #[inline(always)]
    fn factors<V: FloatLanes<Scalar = T>, const N: usize>(
        zero: V,
        weights: &Source<'_, V, 1, N>,
        places: [usize; 2],
    ) -> [V; N] {
        weights.load(zero, places[1])[0]
    }

    #[inline(always)]
    fn weights(&self) -> &[T] {
        self.weights
    }

    #[inline(always)]
    fn epilogue(&self) -> Option<&Epilogue<'_, T>> {
        self.epilogue
    }
}

struct Maxima;

impl<T: Float> Fold<T> for Maxima {
    #[inline(always)]
    fn start<V: FloatLanes<Scalar = T>>(zero: V, _: usize) -> [V; 2] {
        [zero.splat(T::LOWEST); 2]
    }

    #[inline(always)]
    fn add<V: FloatLanes<Scalar = T>>([best, spare]: [V; 2], x: V, _: V) -> [V; 2] {
        [V::select(best.less(x) | x.is_nan(), x, best), spare]
    }
}

/// The state is the winner's place, and its element.
struct Winners;

impl<T: Float> Fold<T> for Winners {
    #[inline(always)]
    fn start<V: FloatLanes<Scalar = T>>(zero: V, place: usize) -> [V; 2] {
        [numbered(zero, place), zero.splat(T::LOWEST)]
    }

    #[inline(always)]
    fn add<V: FloatLanes<Scalar = T>>([winner, best]: [V; 2], x: V, place: V) -> [V; 2] {
        let stays = x.less_equal(best) | best.is_nan();
        [V::select(stays, winner, place), V::select(stays, best, x)]
    }
}
