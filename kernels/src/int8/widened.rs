//! Products of filters with windows that are first widened to 16 bits, for scalar and DSP loops.
//!
//! The windows of a *tile* are widened once, and then every filter passes over them, so that one load
//! of a weight serves them all.

use super::convolution::{Plan, TILE};
use super::geometry::Cursor;
use super::{Filters, inner};
use bytemuck::cast_slice_mut;

/// The number of filters whose sums are kept on the stack.
const BLOCK: usize = 32;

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
        let (each, shared) = self.tile_words(filters);
        let most = scratch.len().saturating_sub(shared) / each;
        let (tiles, gathered) = scratch.split_at_mut(most * 2 * TILE * filters.words());
        while most > 0 && self.windows - done >= TILE {
            let mut count = self.widen_clear(filters, input, &mut cursor, most, gathered, tiles);
            if count == 0 {
                self.widen_each(filters, input, &mut cursor, gathered, tiles);
                count = 1;
            }
            inner::multiply_tiles(filters, tiles, count, &mut out[done * stride..], stride);
            done += count * TILE;
            // A tile costs less than all but one of its windows would alone.
            if self.windows - done == TILE - 1 {
                cursor.retreat();
                done -= 1;
            }
        }
        let (gathered, wide) =
            scratch.split_at_mut(if self.is_plain { 0 } else { filters.words() });
        while done < self.windows {
            let row = self.next_window(filters, input, &mut cursor, gathered);
            multiply_row(filters, row, &mut out[done * stride..][..filters.count()], wide);
            done += 1;
        }
    }

    /// Fills up to `most` tiles with the next windows, as long as those are evenly spaced and
    /// unpadded. Gives the number of tiles.
    #[inline(always)]
    fn widen_clear(
        &self,
        filters: &Filters<'_>,
        input: &[i8],
        cursor: &mut Cursor<'_>,
        most: usize,
        gathered: &mut [u32],
        tiles: &mut [u32],
    ) -> usize {
        let mut count = most.min(cursor.clear_run() / TILE);
        if count == 0 {
            return 0;
        }
        let (geometry, words) = (&self.geometry, filters.words());
        let (mut row_start, step) = (cursor.patch().start, geometry.window_step());
        // Widening reads whole words, which may reach past the end of the input.
        while self.run_len == filters.depth
            && row_start + (count * TILE - 1) * step + 4 * words > input.len()
        {
            count -= 1;
            if count == 0 {
                return 0;
            }
        }
        let (gathered, mut at) = (cast_slice_mut(gathered), 0);
        while at < filters.depth {
            let mut run = 0;
            while run < self.runs {
                let source = &input[row_start + run * geometry.tap_step()..];
                if self.is_aligned {
                    let part = at / 4..(at + self.run_len + 3) >> 2;
                    inner::widen_tiles(source, step, part, tiles, [count, words]);
                } else {
                    let to = &mut gathered[at..];
                    inner::copy_rows(source, step, to, 4 * words, [count * TILE, self.run_len]);
                }
                (at, run) = (at + self.run_len, run + 1);
            }
            row_start = row_start.wrapping_add(geometry.row_step());
        }
        if !self.is_aligned {
            inner::widen_tiles(gathered, 4 * words, 0..words, tiles, [count, words]);
        }
        cursor.advance(count * TILE);
        count
    }

    /// Fills the first tile with the next windows, one at a time.
    #[inline(never)]
    fn widen_each(
        &self,
        filters: &Filters<'_>,
        input: &[i8],
        cursor: &mut Cursor<'_>,
        gathered: &mut [u32],
        tiles: &mut [u32],
    ) {
        let tile = &mut tiles[..2 * TILE * filters.words()];
        for place in 0..TILE {
            inner::widen_into_tile(self.next_window(filters, input, cursor, gathered), tile, place);
        }
    }
}

/// Applies every filter to `row`, which is widened into `wide` as much at a time as fits.
pub(super) fn multiply_row(filters: &Filters<'_>, row: &[i8], out: &mut [i8], wide: &mut [u32]) {
    #[cfg(vectors)]
    if let Some(isa) = super::vector::current() {
        return super::vector::multiply_row(isa, filters, &row[..filters.depth], out);
    }
    let (words, most) = (filters.words(), wide.len() / 2);
    let mut sums = [0; BLOCK];
    let mut first = 0;
    while first < out.len() {
        let count = BLOCK.min(out.len() - first);
        let (block, sums) = (filters.part(first, count), &mut sums[..count]);
        let mut done = 0;
        while done < words {
            let wide = &mut wide[..2 * most.min(words - done)];
            // A row that fits is still there from the first block.
            if first == 0 || words > most {
                inner::widen_row(&row[4 * done..row.len().min(4 * done + 2 * wide.len())], wide);
            }
            inner::dot_row(&block, done, wide, sums);
            done += wide.len() / 2;
        }
        inner::finish_row(&block, sums, &mut out[first..][..count]);
        first += count;
    }
}

impl Filters<'_> {
    /// Writes the sums of the filters from `first` on with `row`, before they are requantised. It needs no
    /// scratch, since it widens the row on the stack, a piece at a time.
    #[inline(never)]
    pub(crate) fn sum_row(&self, first: usize, row: &[i8], sums: &mut [i32]) {
        const PIECE: usize = 32;
        #[cfg(vectors)]
        if let Some(isa) = super::vector::current() {
            return super::vector::sum_row(isa, self, first, row, sums);
        }
        let (block, mut wide) = (self.part(first, sums.len()), [0; 2 * PIECE]);
        for (index, piece) in row.chunks(4 * PIECE).enumerate() {
            let wide = &mut wide[..2 * piece.len().div_ceil(4)];
            inner::widen_row(piece, wide);
            inner::dot_row(&block, index * PIECE, wide, sums);
        }
    }
}
