//! The prepared weights of a convolution or a dense layer.

use super::{Multiplier, Output, inner};
use crate::{Error, Result};

/// The weights, biases and scaling of a layer: one filter for each output channel.
///
/// # Packed layout
///
/// The layout is the same on every target, and will not change. It is one record after another,
/// each of `1 + depth.div_ceil(4)` words, where `depth` is the number of weights in a filter:
///
/// | words | hold |
/// |---|---|
/// | the first | `bias - input_zero_point * sum(weights)`, wrapping, in two's complement |
/// | the rest | the weights in `[height, width, channel]` order, four to a word from the low byte up, and then zeros |
///
/// Weights are symmetric: their zero point is 0.
///
/// ```
/// # use keepdim_kernels::int8::{Filters, Multiplier, Output};
/// const PACKED: [u32; 3] = [115, 0x0403_0201, 0x0000_0005];
/// static FILTERS: Filters =
///     Filters::new(&PACKED, 5, &[Multiplier::new(1 << 30, -3)], -1, Output::new(0, -128, 127));
///
/// let mut packed = [0; Filters::packed_len(1, 5)];
/// Filters::pack(&[1, 2, 3, 4, 5], &[100], -1, &mut packed)?;
/// assert_eq!(packed, FILTERS.packed());
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filters<'a> {
    pub(super) packed: &'a [u32],
    pub(super) multipliers: &'a [Multiplier],
    pub(super) depth: usize,
    count: usize,
    pub(super) input_zero_point: i8,
    pub(super) output: Output,
    pub(super) ending: inner::Ending,
}

impl<'a> Filters<'a> {
    /// Filters of `depth` weights each, packed for `input_zero_point`. There is one multiplier for
    /// each filter, or one for them all.
    pub const fn new(
        packed: &'a [u32],
        depth: usize,
        multipliers: &'a [Multiplier],
        input_zero_point: i8,
        output: Output,
    ) -> Self {
        let count = packed.len() / Self::packed_len(1, depth);
        let ending = inner::Ending::of(multipliers, output);
        Self { packed, multipliers, depth, count, input_zero_point, output, ending }
    }

    /// The number of words that `count` filters of `depth` weights pack into. It saturates.
    pub const fn packed_len(count: usize, depth: usize) -> usize {
        count.saturating_mul(1 + depth.div_ceil(4))
    }

    /// Packs weights of `[filters, height, width, channels]`, or of `[filters, inputs]`. There is
    /// one bias for each filter: a layer without any has zeros.
    pub fn pack(weights: &[i8], bias: &[i32], input_zero_point: i8, packed: &mut [u32]) -> Result {
        let depth = check_packing(weights, bias, packed)?;
        pack_with(|filter, k| weights[filter * depth + k], depth, bias, input_zero_point, packed);
        Ok(())
    }

    /// Like [`Filters::pack`], for weights of `[height, width, filters]`, which is how a model
    /// stores those of a depthwise convolution.
    pub fn pack_depthwise(
        weights: &[i8],
        bias: &[i32],
        input_zero_point: i8,
        packed: &mut [u32],
    ) -> Result {
        let depth = check_packing(weights, bias, packed)?;
        pack_with(
            |filter, k| weights[k * bias.len() + filter],
            depth,
            bias,
            input_zero_point,
            packed,
        );
        Ok(())
    }

    /// The packed records.
    pub const fn packed(&self) -> &'a [u32] {
        self.packed
    }

    /// The number of weights in each filter.
    pub const fn depth(&self) -> usize {
        self.depth
    }

    /// The number of filters.
    #[inline(always)]
    pub const fn count(&self) -> usize {
        self.count
    }

    /// What takes each filter's sum to the output's scale.
    pub const fn multipliers(&self) -> &'a [Multiplier] {
        self.multipliers
    }

    /// The input's zero point, which is also the value of padding.
    pub const fn input_zero_point(&self) -> i8 {
        self.input_zero_point
    }

    /// The output's zero point and range.
    pub const fn output(&self) -> Output {
        self.output
    }

    pub(crate) fn check(&self) -> Result {
        if self.depth == 0 || self.count == 0 {
            return Err(Error::argument("a layer needs a filter, and a filter needs a weight"));
        }
        Error::check_length(self.count * self.record_len(), self.packed.len())?;
        match self.multipliers.len() {
            1 => Ok(()),
            found => Error::check_length(self.count, found),
        }
    }

    /// The number of words of weights in a checked filter.
    #[inline(always)]
    pub(super) fn words(&self) -> usize {
        (self.depth + 3) >> 2
    }

    #[inline(always)]
    pub(super) fn record_len(&self) -> usize {
        1 + self.words()
    }

    /// Four elements of padding.
    #[inline(always)]
    pub(super) fn padding(&self) -> u32 {
        self.input_zero_point as u8 as u32 * 0x0101_0101
    }

    /// The bias and the weights of `filter`.
    #[cfg(not(helium))]
    #[inline(always)]
    pub(super) fn record(&self, filter: usize) -> &'a [u32] {
        &self.packed[filter * self.record_len()..][..self.record_len()]
    }

    /// Whether each filter has a multiplier of its own.
    #[inline(always)]
    pub(super) fn is_per_channel(&self) -> bool {
        self.multipliers.len() > 1
    }

    #[inline(always)]
    pub(crate) fn multiplier(&self, filter: usize) -> Multiplier {
        self.multipliers[filter * self.is_per_channel() as usize]
    }

    /// `count` of these filters, from `first` on.
    #[inline(always)]
    pub(super) fn part(&self, first: usize, count: usize) -> Self {
        let packed = &self.packed[first * self.record_len()..][..count * self.record_len()];
        let multipliers = if self.is_per_channel() {
            &self.multipliers[first..][..count]
        } else {
            self.multipliers
        };
        Self { packed, multipliers, count, ..*self }
    }

    /// Requantises the sums of filters `first`, `first + step` and so on, into every `step`th
    /// element of `out`.
    #[cfg(not(helium))]
    #[inline(never)]
    pub(super) fn finish(&self, first: usize, step: usize, sums: &[i32], out: &mut [i8]) {
        let output = self.output;
        for k in 0..sums.len() {
            out[k * step] = output.finish(self.multiplier(first + k * step).apply(sums[k]));
        }
    }

    /// Requantises sums of one filter into every `step`th element of `out`.
    #[cfg(not(helium))]
    #[inline(always)]
    pub(super) fn finish_one(&self, filter: usize, sums: &[i32], out: &mut [i8], step: usize) {
        let (multiplier, output) = (self.multiplier(filter), self.output);
        for k in 0..sums.len() {
            out[k * step] = output.finish(multiplier.apply(sums[k]));
        }
    }
}

/// The depth of the filters.
pub(super) fn check_packing(weights: &[i8], bias: &[i32], packed: &[u32]) -> Result<usize> {
    if weights.is_empty() || !weights.len().is_multiple_of(bias.len()) {
        return Err(Error::argument("the weights must be one whole filter for each bias"));
    }
    let depth = weights.len() / bias.len();
    Error::check_length(Filters::packed_len(bias.len(), depth), packed.len()).map(|()| depth)
}

fn pack_with(
    weight: impl Fn(usize, usize) -> i8,
    depth: usize,
    bias: &[i32],
    input_zero_point: i8,
    packed: &mut [u32],
) {
    packed.fill(0);
    for (filter, record) in packed.chunks_exact_mut(Filters::packed_len(1, depth)).enumerate() {
        let mut folded = bias[filter];
        for k in 0..depth {
            let weight = weight(filter, k);
            record[1 + k / 4] |= u32::from(weight as u8) << (k % 4 * 8);
            folded = folded.wrapping_sub(i32::from(weight) * i32::from(input_zero_point));
        }
        record[0] = folded as u32;
    }
}
