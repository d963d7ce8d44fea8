//! The product of filters with one row.
//!
//! A host widens the row to 16 bits, for its vectors. A microcontroller loads a byte as fast as anything else,
//! so it only copies the row, and shares each element among four filters.

use super::{add_product, byte_of};
use crate::ROOMY;
use crate::int8::Filters;
#[cfg(thumb1)]
use crate::int8::thumb::dot_four;
use bytemuck::{cast_slice, cast_slice_mut};

/// Widens a row that is not empty.
pub fn widen_row(row: &[i8], wide: &mut [u32]) {
    if ROOMY {
        let wide: &mut [i16] = cast_slice_mut(wide);
        (0..row.len()).for_each(|k| wide[byte_of(k)] = row[k] as i16);
    } else if cfg!(target_endian = "big") {
        (0..row.len()).for_each(|k| cast_slice_mut(wide)[byte_of(k)] = row[k]);
    } else {
        cast_slice_mut(wide)[..row.len()].copy_from_slice(row);
    }
}

/// Adds to each sum the product of a widened piece of a row with that filter's weights from word
/// `first` on. The first piece starts from the bias instead.
pub fn dot_row(filters: &Filters<'_>, first: usize, wide: &[u32], sums: &mut [i32]) {
    let words = wide.len() / 2;
    let start = |filter: usize, sum: i32| {
        let record = filters.record(filter);
        (cast_slice(&record[1 + first..][..words]), if first == 0 { record[0] as i32 } else { sum })
    };
    if ROOMY {
        for (filter, sum) in sums.iter_mut().enumerate() {
            let (weights, mut total): (&[i8], _) = start(filter, *sum);
            cast_slice(wide)
                .iter()
                .zip(weights)
                .for_each(|(&x, &weight)| add_product(&mut total, x, weight));
            *sum = total;
        }
        return;
    }
    for (block, sums) in sums.chunks_mut(4).enumerate() {
        let (mut weights, mut totals) = ([&[][..]; 4], [0; 4]);
        for lane in 0..4 {
            // Spare lanes repeat the last filter.
            let k = lane.min(sums.len() - 1);
            (weights[lane], totals[lane]) = start(4 * block + k, sums[k]);
        }
        dot_four(weights, cast_slice(&wide[..words]), &mut totals);
        (0..sums.len()).for_each(|k| sums[k] = totals[k]);
    }
}

/// Adds to each sum the product of one filter's weights with `row`, which is whole words.
#[cfg(not(thumb1))]
#[inline(never)]
fn dot_four(weights: [&[i8]; 4], row: &[i8], sums: &mut [i32; 4]) {
    let (row, mut totals) = (row.as_chunks::<4>().0, *sums);
    let mut words = [row; 4];
    unrolled!(filter in [0, 1, 2, 3] => words[filter] = &weights[filter].as_chunks().0[..row.len()]);
    for word in 0..row.len() {
        unrolled!(k in [0, 1, 2, 3] => unrolled!(filter in [0, 1, 2, 3] => {
            add_product(&mut totals[filter], row[word][k] as i16, words[filter][word][k])
        }));
    }
    *sums = totals;
}
