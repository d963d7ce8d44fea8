//! Sixteen filters side by side, one in each lane of two vectors.
//!
//! The packed layout has one filter after another. Transposing some weights costs about as much as applying them to
//! three windows, and spares every result a sum across the lanes.

use super::{WIDTH, read};
use crate::int8::{Filters, Output};
use crate::simd::integers::{Integers, LANES};
use bytemuck::cast_slice;

/// Two neighbouring weights of each filter.
pub type Weights<I> = [<I as Integers>::Pairs; 2];

/// Which filters a panel has: `first`, `first + step` and so on. Lanes past the last filter repeat that one.
#[derive(Clone, Copy)]
pub struct Panel<'a> {
    pub filters: &'a Filters<'a>,
    pub first: usize,
    pub step: usize,
}

/// What the sums of a panel start from, and how they are requantised.
#[derive(Clone, Copy)]
pub struct Ends<I: Integers> {
    pub bias: [I::Words; 2],
    scales: [I::Scale; 2],
}

impl Panel<'_> {
    #[inline(always)]
    fn filter(&self, lane: usize) -> usize {
        (self.first + lane * self.step).min(self.filters.count() - 1)
    }

    /// Fills `out` with the weights from number `start` on. Its length is a multiple of [`LANES`], and the pairs that lie past a
    /// filter's depth hold anything.
    #[inline(never)]
    pub fn transpose<I: Integers>(&self, isa: I, start: usize, out: &mut [Weights<I>]) {
        let bytes: &[i8] = cast_slice(self.filters.packed);
        isa.vectorize(
            #[inline(always)]
            || {
                for half in 0..2 {
                    let mut places = [0; LANES];
                    for (lane, place) in places.iter_mut().enumerate() {
                        let record = self.filter(half * LANES + lane) * self.filters.record_len();
                        *place = 4 * (record + 1) + start;
                    }
                    for (piece, out) in out.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                        let mut rows = [isa.repeat(&[0; 2]); LANES];
                        for lane in 0..LANES {
                            rows[lane] = isa.neighbours(&read(bytes, places[lane] + piece * WIDTH));
                        }
                        let columns = isa.transpose(rows);
                        for pair in 0..LANES {
                            out[pair][half] = columns[pair];
                        }
                    }
                }
            },
        );
    }

    #[inline(never)]
    pub fn ends<I: Integers>(&self, isa: I) -> Ends<I> {
        let [mut bias, mut mantissas, mut shifts] = [[[0; LANES]; 2]; 3];
        for lane in 0..WIDTH {
            let (filter, half, k) = (self.filter(lane), lane / LANES, lane % LANES);
            let by = self.filters.multiplier(filter);
            bias[half][k] = self.filters.packed[filter * self.filters.record_len()] as i32;
            (mantissas[half][k], shifts[half][k]) = (by.mantissa(), by.shift());
        }
        isa.vectorize(
            #[inline(always)]
            || Ends {
                bias: [isa.load(&bias[0]), isa.load(&bias[1])],
                scales: [
                    isa.scale(isa.load(&mantissas[0]), isa.load(&shifts[0])),
                    isa.scale(isa.load(&mantissas[1]), isa.load(&shifts[1])),
                ],
            },
        )
    }
}

impl<I: Integers> Ends<I> {
    /// The results for the first `HALVES` vectors of sums. The other bytes hold anything.
    #[inline(always)]
    pub fn finish<const HALVES: usize>(
        &self,
        isa: I,
        sums: [I::Words; 2],
        output: Output,
    ) -> [i8; WIDTH] {
        let low = isa.rescale(sums[0], &self.scales[0]);
        let high = if HALVES == 2 { isa.rescale(sums[1], &self.scales[1]) } else { low };
        isa.finish([low, high], output)
    }
}
