//! Products of filters with windows that stay 8 bits wide, since Helium multiplies those directly.
//!
//! A window that is one run of the input is read where it lies. The others are gathered into the
//! scratch (im2col), as many at a time as fit.

use super::Filters;
use super::convolution::Plan;
use super::geometry::Cursor;
use super::helium::{Rows, copy_rows, multiply_rows, sum_row};
use bytemuck::{cast_slice, cast_slice_mut};

impl Plan {
    /// Convolves one group. The outputs of each window are `stride` after those of the last.
    pub fn run(
        &self,
        filters: &Filters<'_>,
        input: &[i8],
        out: &mut [i8],
        stride: usize,
        scratch: &mut [u32],
    ) {
        let (mut cursor, mut done) = (Cursor::new(&self.geometry), 0);
        while done < self.windows {
            let rows = if self.run_len == filters.depth && cursor.clear_run() > 0 {
                let (elements, count) = (&input[cursor.patch().start..], cursor.clear_run());
                cursor.advance(count);
                Rows { elements, count, step: self.geometry.window_step() }
            } else {
                let count = self.gather(filters, input, &mut cursor, self.windows - done, scratch);
                Rows { elements: cast_slice(scratch), count, step: 4 * filters.words() }
            };
            multiply_rows(filters, &rows, &mut out[done * stride..], stride);
            done += rows.count;
        }
    }

    /// Gathers at most `left` windows, each into whole words of `scratch`, and gives their number. It stops
    /// at one that needs no gathering.
    #[inline(never)]
    fn gather(
        &self,
        filters: &Filters<'_>,
        input: &[i8],
        cursor: &mut Cursor<'_>,
        left: usize,
        scratch: &mut [u32],
    ) -> usize {
        let (most, mut done) = (left.min(scratch.len() / filters.words()), 0);
        while done < most {
            let (to, clear) = (&mut scratch[done * filters.words()..], cursor.clear_run());
            if clear == 0 {
                self.next_window(filters, input, cursor, to);
                done += 1;
            } else if self.run_len == filters.depth {
                break;
            } else {
                let count = clear.min(most - done);
                self.gather_clear(
                    filters,
                    &input[cursor.patch().start..],
                    count,
                    cast_slice_mut(to),
                );
                cursor.advance(count);
                done += count;
            }
        }
        done
    }

    /// Gathers `count` neighbouring windows that have no padding, one run of them all at a time.
    #[inline(always)]
    fn gather_clear(&self, filters: &Filters<'_>, input: &[i8], count: usize, to: &mut [i8]) {
        let (geometry, mut at) = (&self.geometry, 0);
        for row in 0..geometry.down.taps {
            for run in 0..self.runs {
                let source = &input[row * geometry.row_step() + run * geometry.tap_step()..];
                let (step, to_step) = (geometry.window_step(), 4 * filters.words());
                copy_rows(source, step, &mut to[at..], to_step, [count, self.run_len]);
                at += self.run_len;
            }
        }
    }
}

/// Applies every filter to `row`. It needs no scratch.
#[inline(always)]
pub fn multiply_row(filters: &Filters<'_>, row: &[i8], out: &mut [i8], _: &mut [u32]) {
    multiply_rows(filters, &Rows { elements: row, count: 1, step: 0 }, out, 0);
}

impl Filters<'_> {
    /// Writes the sums of the filters from `first` on with `row`, before they are requantised.
    pub(crate) fn sum_row(&self, first: usize, row: &[i8], sums: &mut [i32]) {
        sum_row(&self.part(first, sums.len()), row, sums);
    }
}
