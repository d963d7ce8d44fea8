//! The product of filters with one row. Each weight is used once, so it is multiplied where it lies.

use super::{WIDTH, read};
use crate::int8::{Filters, inner};
use crate::simd::integers::{Integers, LANES};
use bytemuck::cast_slice;

/// The number of filters whose sums are kept on the stack.
const BLOCK: usize = 8 * LANES;

/// Applies every filter to `row`.
pub fn multiply_row<I: Integers>(isa: I, filters: &Filters<'_>, row: &[i8], out: &mut [i8]) {
    for (number, out) in out.chunks_mut(BLOCK).enumerate() {
        let (first, sums) = (number * BLOCK, &mut [0; BLOCK][..out.len()]);
        sum_row(isa, filters, first, row, sums);
        inner::finish_row(&filters.part(first, out.len()), sums, out);
    }
}

/// Writes the sums of the filters from `first` on with `row`, before they are requantised.
#[inline(never)]
pub fn sum_row<I: Integers>(
    isa: I,
    filters: &Filters<'_>,
    first: usize,
    row: &[i8],
    sums: &mut [i32],
) {
    let (bytes, (pieces, rest)) = (cast_slice::<_, i8>(filters.packed), row.as_chunks::<WIDTH>());
    // The zeros after the row's end cancel whatever lies after a filter's last weight.
    let tail = read(rest, 0);
    isa.vectorize(
        #[inline(always)]
        || {
            for (number, sums) in sums.chunks_mut(LANES).enumerate() {
                let (mut weights, mut places) = ([pieces; LANES], [0; LANES]);
                for lane in 0..LANES {
                    // Spare lanes repeat the last filter.
                    let filter = first + number * LANES + lane.min(sums.len() - 1);
                    places[lane] = filter * filters.record_len();
                    weights[lane] = &bytes[4 * (places[lane] + 1)..].as_chunks().0[..pieces.len()];
                }
                let mut partial = [isa.splat(0); LANES];
                for (k, piece) in pieces.iter().enumerate() {
                    let x = isa.neighbours(piece);
                    for lane in 0..LANES {
                        partial[lane] =
                            isa.dot(partial[lane], x, isa.neighbours(&weights[lane][k]));
                    }
                }
                if !rest.is_empty() {
                    let x = isa.neighbours(&tail);
                    for lane in 0..LANES {
                        let last = read(bytes, 4 * (places[lane] + 1) + WIDTH * pieces.len());
                        partial[lane] = isa.dot(partial[lane], x, isa.neighbours(&last));
                    }
                }
                let mut totals = [0; LANES];
                isa.store(isa.totals(partial), &mut totals);
                for ((sum, total), place) in sums.iter_mut().zip(totals).zip(places) {
                    *sum = total.wrapping_add(filters.packed[place] as i32);
                }
            }
        },
    );
}
