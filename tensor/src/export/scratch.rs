//! How much scratch each int8 layer gets.

use super::arena::{self, Block};
use keepdim_kernels::int8::Scratch;

/// The words by which scratch may always raise the peak. Any depthwise layer of up to 5 by 5 taps,
/// and any other layer whose filters have up to 200 weights, is at its fastest within this.
const ALLOWANCE: usize = 2304 / 8;

/// The words of scratch for each of `needs`, which is a time and what the layer at that time asks for.
///
/// A layer gets all that it can use, unless that would raise the peak of `blocks` by more than an
/// eighth and more than the allowance. Then it gets what is free under the peak, or its least.
pub(super) fn share(blocks: &[Block], needs: &[(usize, Scratch)]) -> Vec<usize> {
    let peak = arena::most_live(blocks);
    let words = |&(time, scratch): &(usize, Scratch)| {
        let live = blocks.iter().filter(|block| block.life.contains(&time));
        let free = peak - live.map(|block| block.words).sum::<usize>();
        let (least, fastest) = (scratch.least().div_ceil(8), scratch.fastest().div_ceil(8));
        if fastest <= free + ALLOWANCE.max(peak / 8) { fastest } else { free.max(least) }
    };
    needs.iter().map(words).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use keepdim_kernels::int8::{Filters, Geometry, Multiplier, Output};

    #[test]
    fn only_scratch_that_would_swell_the_arena_is_cut() {
        let (packed, by) = ([0; Filters::packed_len(1, 3 * 3 * 64)], [Multiplier::new(1 << 30, 0)]);
        let filters = Filters::new(&packed, 3 * 3 * 64, &by, 0, Output::new(0, -128, 127));
        let scratch =
            Scratch::convolve(&Geometry::new([1, 9, 9, 64], [3, 3], [7, 7]), &filters).unwrap();
        let (least, fastest) = (scratch.least().div_ceil(8), scratch.fastest().div_ceil(8));
        let blocks = |peak: usize| {
            [(peak, 1), (peak - 200, 2), (100, 3)].map(|(words, at)| Block { words, life: at..=at })
        };
        let needs = [1, 2, 3].map(|time| (time, scratch));
        assert_eq!(share(&blocks(1000), &needs), [least, 200, fastest]);
        assert_eq!(share(&blocks(8000), &needs), [fastest; 3]);
    }
}
