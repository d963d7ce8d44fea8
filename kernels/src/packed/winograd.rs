//! 3×3 convolution by Winograd's minimal filtering, F(2×2, 3×3), as Lavin and Gray apply it.
//!
//! A tile of 2×2 results needs 16 products where the plain sum has 36. Windows and weights are each
//! spread over 16 planes by additions, each pair of planes is one matrix product, and more additions
//! gather the results. The constants are 1 and 1/2, so it rounds about as well as the plain sum. An
//! infinity can turn into NaN, though, so callers do again whatever is not finite.
//!
//! Images are channels-last, with at least a [`PANEL`] of channels.

use super::product::{cut, panel_row};
use super::spaced::Spaced;
use super::{PANEL, Panels, Rows, Target, multiply};
use crate::simd::{FloatLanes, Lanes, MAX_LANES, dispatch};
use crate::view::step;
use crate::{Float, View};
use core::ops::Range;

/// The most tiles that go through the three steps together.
const MOST_TILES: usize = 96;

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

/// The layout of 16 matrices.
#[derive(Clone, Copy)]
struct Planes {
    /// From one row to the next.
    pitch: usize,
    /// From one plane to the next.
    apart: usize,
}

impl Planes {
    /// An odd number of cache lines keeps the planes, and the rows, off the same sets of the cache.
    fn new(rows: usize, columns: usize) -> Self {
        let odd = |len: usize| (len.div_ceil(PANEL) | 1) * PANEL;
        Self { pitch: odd(columns), apart: odd(rows * odd(columns)) }
    }

    #[inline(always)]
    fn load<V: Lanes>(&self, zero: V, data: &[V::Scalar], start: usize) -> [[V; 4]; 4] {
        let (mut square, lines) =
            ([[zero; 4]; 4], Spaced::<_, V, 4, 1>::of(data, self.apart, V::LEN));
        for (row, line) in square.iter_mut().enumerate() {
            let [[a], [b], [c], [d]] = lines.load(zero, 4 * row * self.apart + start);
            *line = [a, b, c, d];
        }
        square
    }

    #[inline(always)]
    fn store<V: Lanes>(&self, [a, b, c, d]: [[V; 4]; 4], data: &mut [V::Scalar], start: usize) {
        let mut columns = Spaced::<_, V, 4, 1>::of_mut(data, 4 * self.apart, V::LEN);
        for k in 0..4 {
            columns.store(k * self.apart + start, &[[a[k]], [b[k]], [c[k]], [d[k]]]);
        }
    }
}

/// The number of elements that weights of these channels and filters are spread over.
pub fn packed_len([channels, filters]: [usize; 2]) -> usize {
    16 * Planes::new(channels, filters).apart
}

/// Spreads and packs `weights`, which are `[filters, channels, 3, 3]`. If it `is_turned`, their taps are reversed.
pub fn pack<T: Float>(weights: View<'_, T>, is_turned: bool, out: &mut [T]) {
    let (&[filters, channels, ..], &[apart, deeper, down, across]) =
        (weights.shape().sizes(), weights.layout.strides())
    else {
        return;
    };
    let planes = Planes::new(channels, filters);
    let place =
        |filter, channel| step(step(weights.layout.offset(), filter, apart), channel, deeper);
    let tap = |first: usize, channel: usize, tap: usize| -> [T; MAX_LANES] {
        let at = |filter| step(step(place(filter, channel), tap / 3, down), tap % 3, across);
        core::array::from_fn(|k| {
            if first + k < filters { weights.data[at(first + k)] } else { T::NOUGHT }
        })
    };
    let (tap, row): (&dyn Fn(_, _, _) -> _, _) = (&tap, panel_row([channels, filters]));
    dispatch!(isa => {
        let half = T::nearest(0.5).spread(isa);
        let lanes = half.len();
        for panel in (0..filters).step_by(PANEL) {
            for channel in 0..channels {
                for first in (panel..filters.min(panel + PANEL)).step_by(lanes) {
                    let (mut taps, start) = ([half; 9], place(first, channel));
                    // Vectors reach past the ninth tap, which the last kernels have no room for.
                    let end = start.max(step(start, lanes - 1, apart)).saturating_add(9 + lanes);
                    if [down, across] == [3, 1] && first + lanes <= filters && end <= weights.data.len() {
                        transpose_taps(weights.data, start, apart, &mut taps);
                    } else {
                        for (number, vector) in taps.iter_mut().enumerate() {
                            *vector = half.load(&tap(first, channel, number));
                        }
                    }
                    let [a, b, c, d, e, f, g, h, i] = taps;
                    let taps = if is_turned { [[i, h, g], [f, e, d], [c, b, a]] } else { [[a, b, c], [d, e, f], [g, h, i]] };
                    let spread = both_ways(taps, #[inline(always)] |[a, b, c]| [a, (a + c + b) * half, (a + c - b) * half, c]);
                    planes.store(spread, out, row(channel, panel) + first - panel);
                }
            }
        }
    });
}

/// Each of the nine `taps` of a vector of kernels, which are `apart`.
#[inline(always)]
fn transpose_taps<V: Lanes>(data: &[V::Scalar], start: usize, apart: isize, taps: &mut [V; 9]) {
    let mut first = 0;
    while first < 9 {
        let mut square = [taps[0]; MAX_LANES];
        for (k, row) in square.iter_mut().enumerate().take(V::LEN) {
            *row = row.load(&data[step(start + first, k, apart)..]);
        }
        let square = V::transposed(square);
        for k in 0..V::LEN {
            if first + k < 9 {
                taps[first + k] = square[k];
            }
        }
        first += V::LEN;
    }
}

/// Some images, or some rows of one.
#[derive(Clone, Copy)]
pub struct Images<'a, T> {
    /// Their pixels.
    pub data: &'a [T],
    /// The rows and the columns that `data` has of each. What lies beyond is 0.
    pub sizes: [usize; 2],
    /// The row and the column at which the first window starts. They may be outside.
    pub corner: [isize; 2],
    /// The channels that are read.
    pub channels: usize,
    /// From one pixel to the next.
    pub pitch: usize,
}

/// The number of images, and the height and width of their results.
#[derive(Clone, Copy)]
pub struct Grid(pub [usize; 3]);

impl Grid {
    /// Small weights stay in the cache beside a few tiles. Large ones are read again for each block, and so want many.
    fn blocks(
        &self,
        [channels, filters]: [usize; 2],
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let [images, height, width] = self.0;
        let most = if channels * filters <= 64 * 64 { MOST_TILES / 2 } else { MOST_TILES };
        cut(0..images * height.div_ceil(2) * width.div_ceil(2), most, 6)
    }

    /// For each of `tiles`: its image, and the row and the column of its first result.
    fn corners<'a>(
        &self,
        tiles: Range<usize>,
        out: &'a mut [[usize; 3]; MOST_TILES],
    ) -> &'a [[usize; 3]] {
        let ([_, height, width], tile) = (self.0, tiles.start);
        let [down, across] = [height, width].map(|size| size.div_ceil(2));
        let mut next = [tile / across / down, tile / across % down * 2, tile % across * 2];
        for out in &mut out[..tiles.len()] {
            *out = next;
            next = match next {
                [image, top, left] if left + 2 < width => [image, top, left + 2],
                [image, top, _] if top + 2 < height => [image, top + 2, 0],
                [image, ..] => [image + 1, 0, 0],
            };
        }
        &out[..tiles.len()]
    }
}

/// The number of scratch elements that are needed for so many channels and filters.
pub fn scratch(depths: [usize; 2]) -> usize {
    depths.map(|len| 16 * Planes::new(MOST_TILES, len).apart).iter().sum()
}

impl<T: Float> Images<'_, T> {
    /// Spreads the `N`×`N` pixels behind each tile over `planes`, by `f`.
    #[inline(always)]
    fn spread<V: Lanes<Scalar = T>, const N: usize>(
        &self,
        zero: V,
        corners: &[[usize; 3]],
        (planes, out): (Planes, &mut [T]),
        f: impl Fn([V; N]) -> [V; 4] + Copy,
    ) {
        let Self { data, sizes: [height, width], corner, channels, pitch } = *self;
        let lines = Spaced::<_, V, N, 1>::of(data, pitch, V::LEN);
        for (number, &[image, top, left]) in corners.iter().enumerate() {
            // A place before the image wraps round, and so is past its end.
            let (top, left) =
                (top.wrapping_add_signed(corner[0]), left.wrapping_add_signed(corner[1]));
            let is_inside =
                top < height.saturating_sub(N - 1) && left < width.saturating_sub(N - 1);
            let first = (image * height)
                .wrapping_add(top)
                .wrapping_mul(width)
                .wrapping_add(left)
                .wrapping_mul(pitch);
            for vector in 0..channels.div_ceil(V::LEN) {
                // The last vector overlaps the one before.
                let (mut window, channel) =
                    ([[zero; N]; N], (vector * V::LEN).min(channels - V::LEN));
                for (row, line) in window.iter_mut().enumerate() {
                    let start = first.wrapping_add(row * width * pitch + channel);
                    if is_inside {
                        let pixels = lines.load(zero, start);
                        (0..N).for_each(|k| line[k] = pixels[k][0]);
                    } else if top.wrapping_add(row) < height {
                        for (k, vector) in line.iter_mut().enumerate() {
                            if left.wrapping_add(k) < width {
                                *vector = zero.load(&data[start.wrapping_add(k * pitch)..]);
                            }
                        }
                    }
                }
                planes.store(both_ways(window, f), out, number * planes.pitch + channel);
            }
        }
    }

    #[inline(never)]
    fn spread_windows(&self, corners: &[[usize; 3]], planes: Planes, out: &mut [T]) {
        dispatch!(isa => self.spread(T::NOUGHT.spread(isa), corners, (planes, out), #[inline(always)] |[a, b, c, d]| {
            [a - c, b + c, c - b, b - d]
        }));
    }

    /// Convolves them with `weights`, which [`pack`] wrote for so many `filters`. It says whether every sum is finite.
    pub fn convolve(
        &self,
        grid: Grid,
        (weights, filters): (&[T], usize),
        target: &mut Target<'_, T>,
        scratch: &mut [T],
    ) -> bool {
        let (depths, mut is_finite) = ([self.channels, filters], true);
        let mut corners = [[0; 3]; MOST_TILES];
        for tiles in grid.blocks([self.channels, target.columns.len()]) {
            let [read, written] =
                [self.channels, target.columns.len()].map(|len| Planes::new(tiles.len(), len));
            let ((windows, sums), corners) =
                (scratch.split_at_mut(16 * read.apart), grid.corners(tiles, &mut corners));
            self.spread_windows(corners, read, windows);
            for (plane, weights) in weights.chunks(packed_len(depths) / 16).take(16).enumerate() {
                let a = Rows::matrix(
                    &windows[plane * read.apart..],
                    [corners.len(), self.channels],
                    [read.pitch, 1],
                );
                let plain =
                    Target::plain(&mut sums[plane * written.apart..], 0, written.pitch, false);
                multiply(
                    &a,
                    Panels::new(weights, depths),
                    &mut Target { columns: target.columns.clone(), ..plain },
                );
            }
            is_finite &= dispatch!(isa => gather(T::NOUGHT.spread_float(isa), grid, corners, (written, sums), target));
        }
        is_finite
    }

    /// The adjoint of each step of [`convolve`](Self::convolve) that follows the weights. `results` has their gradients.
    /// It adds to the gradient of the spread weights in `sums`, which has [`packed_len`] elements.
    pub(crate) fn weight_adjoint(
        &self,
        grid: Grid,
        results: &Images<'_, T>,
        sums: &mut [T],
        scratch: &mut [T],
    ) {
        let (depths @ [channels, filters], mut corners) =
            ([self.channels, results.channels], [[0; 3]; MOST_TILES]);
        for tiles in grid.blocks(depths) {
            let (count, total) = (tiles.len(), Planes::new(channels, filters));
            let [read, written] = depths.map(|len| Planes::new(count, len));
            let ((windows, slopes), corners) =
                (scratch.split_at_mut(16 * read.apart), grid.corners(tiles, &mut corners));
            self.spread_windows(corners, read, windows);
            dispatch!(isa => {
                let zero = T::NOUGHT.spread(isa);
                results.spread(zero, corners, (written, slopes), #[inline(always)] |[a, b]| [a, a + b, a - b, zero - b]);
            });
            for (plane, sums) in sums.chunks_mut(total.apart).take(16).enumerate() {
                let a = Rows::matrix(
                    &windows[plane * read.apart..],
                    [channels, count],
                    [1, read.pitch],
                );
                let b = Panels::lying(
                    &slopes[plane * written.apart..],
                    [count, filters],
                    written.pitch,
                );
                multiply(&a, b, &mut Target::plain(sums, filters, total.pitch, true));
            }
        }
    }
}

/// Gathers the tiles at `corners` from the 16 planes of `sums`. Says whether all the results were finite.
#[inline(always)]
fn gather<V: FloatLanes>(
    zero: V,
    Grid([_, height, width]): Grid,
    corners: &[[usize; 3]],
    (planes, sums): (Planes, &[V::Scalar]),
    target: &mut Target<'_, V::Scalar>,
) -> bool {
    let (columns, stride, mut total) = (target.columns.len(), target.stride, zero);
    for column in (0..columns).step_by(V::LEN) {
        let (len, mut own, mut epilogue) = (V::LEN.min(columns - column), zero, None);
        if let Some(it) = &target.epilogue {
            epilogue = Some(it.prepare::<V, 1, 1>(zero, column, len));
        }
        let mut out = Spaced::<_, V, 1, 1>::of_mut(target.out, 0, len);
        for (number, &[image, top, left]) in corners.iter().enumerate() {
            let square = planes.load(zero, sums, number * planes.pitch + column);
            let [[a, b], [c, d]] = both_ways(
                square,
                #[inline(always)]
                |[a, b, c, d]| [a + b + c, b - c - d],
            );
            // A product with 0 is NaN unless its factor is finite, and cannot overflow.
            own = own + (a.mul_add(zero, b * zero) + c.mul_add(zero, d * zero));
            let (first, is_wide, is_tall) =
                ((image * height + top) * width + left, left + 1 < width, top + 1 < height);
            macro_rules! finish {
                ($($sum:ident at $pixel:expr, if $is_inside:expr;)*) => {$(
                    if $is_inside {
                        let result = &mut [[$sum]];
                        if let Some(epilogue) = &epilogue {
                            epilogue.apply(result, $pixel);
                        }
                        out.store($pixel * stride + column, result);
                    }
                )*};
            }
            finish! {
                a at first, if true;
                b at first + 1, if is_wide;
                c at first + width, if is_tall;
                d at first + width + 1, if is_wide && is_tall;
            }
        }
        total = total + own.first_lanes(len, zero);
    }
    total.sum_lanes() == zero.first()
}

/// Gathers the gradient of the spread weights in `sums`, and adds it to `out`, which is `[filters, channels, 3, 3]`.
pub(crate) fn add_taps<T: Float>(sums: &[T], [channels, filters]: [usize; 2], out: &mut [T]) {
    let planes = Planes::new(channels, filters);
    dispatch!(narrow if true, for first in (0..filters).step_by(PANEL) {
        for channel in 0..channels {
            let mut taps = [[T::NOUGHT; PANEL]; 9];
            let (sums, half) = (&sums[channel * planes.pitch + first..], T::nearest(0.5));
            let rows: [&[T]; 16] = core::array::from_fn(|plane| &sums[plane * planes.apart..][..PANEL]);
            for lane in 0..PANEL {
                let square = [0, 4, 8, 12].map(|row| [0, 1, 2, 3].map(|column| rows[row + column][lane]));
                let nine = both_ways(square, #[inline(always)] |[a, b, c, d]| {
                    [a + (b + c) * half, (b - c) * half, (b + c) * half + d]
                });
                (0..9).for_each(|tap| taps[tap][lane] = nine[tap / 3][tap % 3]);
            }
            for (lane, filter) in (first..filters).take(PANEL).enumerate() {
                let out = &mut out[(filter * channels + channel) * 9..][..9];
                (0..9).for_each(|tap| out[tap] = out[tap] + taps[tap][lane]);
            }
        }
    });
}
