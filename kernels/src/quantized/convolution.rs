//! Convolutions with 8-bit weights, on activations of any width.
//!
//! Filters are taken four at a time, so that one load of an input serves four sums.

use super::{Bounds, Integer};
use crate::int8::geometry::{Cursor, Patch};
use crate::int8::{Geometry, Multiplier};
use crate::{Error, Number, Result};

const LANES: usize = 4;

/// The most products of 16 bits by 8 whose sum is sure to fit 32 bits.
const SAFE_TERMS: usize = 511;

/// The type of a layer's biases and sums: `i32` or `i64`. Each has its own way to round. It is sealed.
pub trait Accumulator: Number + From<i32> {
    /// This sum times `by`.
    fn rescale(self, by: Multiplier) -> i32;
}

impl Accumulator for i32 {
    #[inline(always)]
    fn rescale(self, by: Multiplier) -> i32 {
        by.apply(self)
    }
}

impl Accumulator for i64 {
    /// The mantissa is cut to 16 bits, and there is one rounding.
    #[inline(always)]
    fn rescale(self, by: Multiplier) -> i32 {
        let scaled = self.wrapping_mul((by.mantissa().saturating_add(1 << 15) >> 16).into());
        let shifted = match 14 - by.shift() {
            right @ 0.. => ((scaled >> right) >> 1) + ((scaled >> right) & 1),
            left => scaled.saturating_mul(1 << (-1 - left)),
        };
        shifted.clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }
}

/// The weights, biases and multipliers of a layer whose input has the zero point 0.
///
/// The weights are packed in blocks of four filters, as `[blocks, depth, 4]`. Each group of filters
/// starts a new block, and zeros fill its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weights<'a, S> {
    packed: &'a [i8],
    depth: usize,
    bias: &'a [S],
    multipliers: &'a [Multiplier],
}

impl<'a, S: Accumulator> Weights<'a, S> {
    /// Filters of `depth` weights each. There is one bias for each, and one multiplier for each or for all.
    pub const fn new(
        packed: &'a [i8],
        depth: usize,
        bias: &'a [S],
        multipliers: &'a [Multiplier],
    ) -> Self {
        Self { packed, depth, bias, multipliers }
    }

    /// The packed weights of `groups` groups of `filters` each. `weight(filter, k)` is one of `depth`, in
    /// `[height, width, channel]` order. The filters of a depthwise convolution count as one group.
    pub fn pack(
        [groups, filters, depth]: [usize; 3],
        weight: impl Fn(usize, usize) -> i8 + Copy,
    ) -> impl Iterator<Item = i8> {
        let blocks = (0..groups)
            .flat_map(move |group| (0..filters).step_by(LANES).map(move |first| (group, first)));
        blocks.flat_map(move |(group, first)| {
            (0..depth * LANES).map(move |at| match first + at % LANES {
                filter if filter < filters => weight(group * filters + filter, at / LANES),
                _ => 0,
            })
        })
    }

    pub(super) fn count(&self) -> usize {
        self.bias.len()
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    pub(super) fn check(&self, groups: usize) -> Result {
        if self.depth == 0 || self.count() == 0 || !self.count().is_multiple_of(groups) {
            return Err(Error::argument("each group needs a filter, and a filter needs a weight"));
        }
        let blocks = groups * (self.count() / groups).div_ceil(LANES);
        Error::check_length(
            blocks.saturating_mul(self.depth).saturating_mul(LANES),
            self.packed.len(),
        )?;
        match self.multipliers.len() {
            1 => Ok(()),
            found => Error::check_length(self.count(), found),
        }
    }

    #[inline(always)]
    fn block(&self, block: usize) -> &'a [[i8; LANES]] {
        &self.packed.as_chunks().0[block * self.depth..][..self.depth]
    }

    /// Writes the results of the filters from `first` on, whose sums lack their biases.
    #[inline(always)]
    fn finish<T: Integer>(&self, first: usize, sums: &[S; LANES], bounds: &Bounds, out: &mut [T]) {
        let step = usize::from(self.multipliers.len() > 1);
        for (lane, (out, &sum)) in out.iter_mut().zip(sums).enumerate() {
            let by = self.multipliers[(first + lane) * step];
            *out = bounds.finish(sum.plus(self.bias[first + lane]).rescale(by));
        }
    }

    /// Writes the results of the filters from `first` on, which starts a block, for one `row`.
    pub(super) fn apply<T: Integer>(
        &self,
        first: usize,
        row: &[T],
        bounds: &Bounds,
        out: &mut [i16],
    ) {
        for (first, out) in (first..).step_by(LANES).zip(out.chunks_mut(LANES)) {
            let mut sums = [S::from(0); LANES];
            add_products(&mut sums, row, self.block(first / LANES));
            self.finish(first, &sums, bounds, out);
        }
    }
}

/// Adds the product of `run` with each of four filters.
#[inline(always)]
fn add_products<T: Integer, S: Accumulator>(
    sums: &mut [S; LANES],
    run: &[T],
    weights: &[[i8; LANES]],
) {
    for (run, weights) in run.chunks(SAFE_TERMS).zip(weights.chunks(SAFE_TERMS)) {
        add_part(sums, dot(run, weights));
    }
}

#[inline(always)]
fn add_part<S: Accumulator>(sums: &mut [S; LANES], [a, b, c, d]: [i32; LANES]) {
    *sums = [
        sums[0].plus(a.into()),
        sums[1].plus(b.into()),
        sums[2].plus(c.into()),
        sums[3].plus(d.into()),
    ];
}

/// Multiplies lane by lane, and adds. It is written out, so that it is unrolled in a build for size too.
#[inline(always)]
fn accumulate<T: Integer>(
    sums: [i32; LANES],
    x: [T; LANES],
    weights: &[i8; LANES],
) -> [i32; LANES] {
    macro_rules! lanes {
        ($($k:literal)*) => { [$(sums[$k].wrapping_add(x[$k].into().wrapping_mul(weights[$k] as i32))),*] };
    }
    lanes!(0 1 2 3)
}

#[inline(never)]
fn dot<T: Integer>(run: &[T], weights: &[[i8; LANES]]) -> [i32; LANES] {
    let mut sums = [0; LANES];
    for (&x, weights) in run.iter().zip(weights) {
        sums = accumulate(sums, [x; LANES], weights);
    }
    sums
}

/// The products of four filters with four adjacent channels of pixels that are `step` apart.
#[inline(never)]
fn dot_lanes<T: Integer>(x: &[T], step: usize, weights: &[[i8; LANES]]) -> [i32; LANES] {
    let (mut sums, mut at) = ([0; LANES], 0_usize);
    // Only a last block that is not full can reach past the end.
    let whole = x.len().saturating_sub(LANES - 1);
    for weights in weights {
        let lanes = match x.get(at..).and_then(<[T]>::first_chunk).filter(|_| at < whole) {
            Some(&lanes) => lanes,
            None => last_lanes(x, at),
        };
        (sums, at) = (accumulate(sums, lanes, weights), at.wrapping_add(step));
    }
    sums
}

#[cold]
fn last_lanes<T: Integer>(x: &[T], at: usize) -> [T; LANES] {
    core::array::from_fn(|lane| x.get(at + lane).copied().unwrap_or_default())
}

/// Cross-correlates images of `[batch, height, width, channels]` with filters. Padding is 0.
///
/// Filters that span only some of the channels make a grouped convolution. A fully connected layer is
/// a convolution of images that have one pixel.
pub fn convolve<T: Integer, S: Accumulator>(
    geometry: &Geometry,
    weights: &Weights<'_, S>,
    bounds: &Bounds,
    x: &[T],
    out: &mut [T],
) -> Result {
    geometry.check_slices(x, out, weights.count())?;
    let ([.., channels], [height, width]) = (geometry.input(), geometry.taps());
    let seen = weights.depth / height / width;
    if seen * height * width != weights.depth || !channels.is_multiple_of(seen) {
        return Err(Error::argument("the filters do not fit the window and the input's channels"));
    }
    weights.check(channels / seen)?;
    let (filters, mut cursor) = (weights.count() / (channels / seen), Cursor::new(geometry));
    for out in out.chunks_exact_mut(weights.count()) {
        let Patch { start, rows, columns } = cursor.patch();
        // Where the taps of a row are adjacent in the input, they are one run.
        let (runs, len) = if geometry.tap_step() == seen {
            (1, columns.count * seen)
        } else {
            (columns.count, seen)
        };
        let mut block = 0;
        for (group, out) in out.chunks_exact_mut(filters).enumerate() {
            for (first, out) in (group * filters..).step_by(LANES).zip(out.chunks_mut(LANES)) {
                let mut sums = [S::from(0); LANES];
                for row in 0..rows.count {
                    for run in 0..runs {
                        let at = start + row * geometry.row_step() + run * geometry.tap_step();
                        let tap = (rows.first + row) * width + columns.first + run;
                        let part = &weights.block(block)[tap * seen..][..len];
                        add_products(&mut sums, &x[at + group * seen..][..len], part);
                    }
                }
                weights.finish(first, &sums, bounds, out);
                block += 1;
            }
        }
        cursor.advance(1);
    }
    Ok(())
}

/// A faster [`convolve`] for one filter on each channel.
pub fn convolve_depthwise<T: Integer, S: Accumulator>(
    geometry: &Geometry,
    weights: &Weights<'_, S>,
    bounds: &Bounds,
    x: &[T],
    out: &mut [T],
) -> Result {
    let ([.., channels], [height, width]) = (geometry.input(), geometry.taps());
    geometry.check_slices(x, out, channels)?;
    weights.check(1)?;
    if [channels, height.saturating_mul(width)] != [weights.count(), weights.depth] {
        return Err(Error::argument("each channel needs one filter, with one weight for each tap"));
    }
    let (mut cursor, step) = (Cursor::new(geometry), geometry.tap_step());
    for out in out.chunks_exact_mut(channels) {
        let Patch { start, rows, columns } = cursor.patch();
        for (block, out) in out.chunks_mut(LANES).enumerate() {
            let (mut sums, first, filters) =
                ([S::from(0); LANES], block * LANES, weights.block(block));
            for row in 0..rows.count {
                let mut at = start + row * geometry.row_step() + first;
                let taps = &filters[(rows.first + row) * width + columns.first..][..columns.count];
                for taps in taps.chunks(SAFE_TERMS) {
                    add_part(&mut sums, dot_lanes(&x[at..], step, taps));
                    at = at.wrapping_add(step.wrapping_mul(SAFE_TERMS));
                }
            }
            weights.finish(first, &sums, bounds, out);
        }
        cursor.advance(1);
    }
    Ok(())
}
