//! A layer's constants.

#[cfg(helium_float)]
use super::helium::Strided;
use super::product::{Columns, SIDE};
use core::ops::Range;

/// The weights of a layer, a bias for each filter, and the range that its results are clamped to.
#[derive(Clone, Copy, Debug)]
pub struct Filters<'a> {
    pub(super) weights: &'a [f32],
    pub(super) bias: &'a [f32],
    pub(super) clamp: Clamp,
}

impl<'a> Filters<'a> {
    /// `range` is the least and the greatest result, either of which may be infinite. NaN stays NaN. It accepts anything:
    /// the kernel that uses the filters checks them.
    pub const fn new(weights: &'a [f32], bias: &'a [f32], range: [f32; 2]) -> Self {
        Self { weights, bias, clamp: Clamp::new(range) }
    }

    /// The weights in the order that [`convolve`](super::convolve) reads, for `[groups, filters in a group, depth]`.
    /// `weight` gives element `k` of a filter, which is `[height, width, channels of a group]`.
    ///
    /// Each four filters of a group are interleaved, and those that are left over follow one by one.
    pub fn pack(
        [groups, count, depth]: [usize; 3],
        weight: impl Fn(usize, usize) -> f32,
    ) -> impl Iterator<Item = f32> {
        (0..groups * count * depth).map(move |at| {
            let (filter, own) = (at / depth, at / depth % count);
            let width = if own < count / SIDE * SIDE { SIDE } else { 1 };
            let first = filter - own % width;
            weight(first + (at - first * depth) % width, (at - first * depth) / width)
        })
    }
}

/// The packed weights of one group.
pub(super) struct Packed<'a> {
    pub weights: &'a [f32],
    pub depth: usize,
}

impl Columns for Packed<'_> {
    #[inline(always)]
    fn block<const C: usize>(
        &self,
        first: usize,
        depths: Range<usize>,
    ) -> impl Iterator<Item = [f32; C]> {
        self.weights[first * self.depth..].as_chunks().0[depths].iter().copied()
    }

    #[cfg(helium_float)]
    #[inline(always)]
    fn strided(&self, start: usize) -> Strided<'_> {
        let (down, block_step) = (SIDE as isize, (SIDE * self.depth) as isize);
        Strided { data: self.weights, start: SIDE * start, down, across: 1, block_step }
    }
}

/// An activation. A bound that is infinite costs nothing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clamp {
    pub low: Option<f32>,
    pub high: Option<f32>,
}

impl Clamp {
    pub const NONE: Self = Self { low: None, high: None };

    const fn new([low, high]: [f32; 2]) -> Self {
        Self {
            low: if low > f32::NEG_INFINITY { Some(low) } else { None },
            high: if high < f32::INFINITY { Some(high) } else { None },
        }
    }

    #[inline(always)]
    pub fn apply(&self, values: &mut [f32]) {
        if let Some(low) = self.low {
            values.iter_mut().for_each(|x| *x = if *x <= low { low } else { *x });
        }
        if let Some(high) = self.high {
            values.iter_mut().for_each(|x| *x = if *x >= high { high } else { *x });
        }
    }
}
