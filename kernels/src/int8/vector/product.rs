//! Convolution as a blocked matrix product, with im2col of one block at a time.
//!
//! A *block* of windows is widened to 16 bits, a *slice* of their depth at a time. Each [panel](super::panel) of filters is
//! transposed for that slice, and passes over the block a tile of windows at a time.

use super::panel::{Ends, Panel, Weights};
use super::{WIDTH, write};
use crate::int8::convolution::Plan;
use crate::int8::geometry::{Cursor, Patch};
use crate::int8::{Filters, Output};
use crate::simd::integers::{Integers, LANES};
use core::ops::Range;

/// The windows of a tile. Their sums take half of the registers.
const TILE: usize = 4;
/// The most windows in a block.
const BLOCK: usize = 64;
/// The most elements in a slice. A transposed panel then takes 8 KiB, and stays in the first-level cache.
const SLICE: usize = 256;
/// The panels whose sums are kept from one slice to the next. A longer window is widened again for each such group.
const PANELS: usize = 4;

/// A widened slice of a window, with room for the last write to overrun.
type Row = [[i16; 2]; (SLICE + WIDTH) / 2];
/// The first of some windows, and their number. If there are several, they are in one row and read no padding.
type Stretch = (Patch, usize);
/// The sums of a tile of windows and a panel.
type Sums<I> = [[<I as Integers>::Words; 2]; TILE];

/// [`convolve`](crate::int8::convolve), for an output that is not empty.
pub fn convolve<I: Integers>(
    isa: I,
    plan: &Plan,
    filters: &Filters<'_>,
    input: &[i8],
    out: &mut [i8],
) {
    let mut rows = [[[0; 2]; _]; BLOCK];
    let mut weights = [[isa.repeat(&[0; 2]); 2]; SLICE / 2];
    // Only a window of several slices has sums to keep, so the others skip clearing this.
    let mut kept = None;
    if filters.depth > SLICE {
        kept = Some([[[[isa.splat(0); 2]; TILE]; BLOCK / TILE]; PANELS]);
    }
    let (stride, groups) = (filters.count(), plan.geometry.channels / plan.channels);
    // Blocks are equally long, so that none is too short to repay its transposing.
    let length = plan.windows.div_ceil(plan.windows.div_ceil(BLOCK)).next_multiple_of(TILE);
    let mut cursor = Cursor::new(&plan.geometry);
    let mut stretches = [(cursor.patch(), 0); BLOCK];
    for out in out.chunks_mut(length * stride) {
        let windows = out.len() / stride;
        let stretches = next_stretches(&mut cursor, windows, &mut stretches);
        for group in 0..groups {
            let (input, offset) = (&input[group * plan.channels..], group * (stride / groups));
            let filters = &filters.part(offset, stride / groups);
            for lead in (0..filters.count()).step_by(PANELS * WIDTH) {
                for start in (0..filters.depth).step_by(SLICE) {
                    let slice = start..filters.depth.min(start + SLICE);
                    if lead == 0 || kept.is_some() {
                        let padding = filters.input_zero_point;
                        widen_windows(isa, plan, (input, padding), stretches, &slice, &mut rows);
                    }
                    let firsts = (lead..filters.count()).step_by(WIDTH).take(PANELS);
                    for (number, first) in firsts.enumerate() {
                        let (panel, pairs) =
                            (Panel { filters, first, step: 1 }, slice.len().div_ceil(2));
                        panel.transpose(isa, start, &mut weights[..pairs.next_multiple_of(LANES)]);
                        let pass = Pass {
                            rows: &rows,
                            windows,
                            weights: &weights[..pairs],
                            ends: panel.ends(isa),
                            output: filters.output,
                            is_first: start == 0,
                            is_last: slice.end == filters.depth,
                            width: WIDTH.min(filters.count() - first),
                            stride,
                        };
                        let kept = kept.as_mut().map_or(&mut [][..], |kept| &mut kept[number]);
                        let run = if pass.width > LANES { Pass::run::<2> } else { Pass::run::<1> };
                        run(&pass, isa, kept, &mut out[offset + first..]);
                    }
                }
            }
        }
    }
}

/// The product of one slice of a block with one panel.
struct Pass<'a, I: Integers> {
    rows: &'a [Row; BLOCK],
    windows: usize,
    weights: &'a [Weights<I>],
    ends: Ends<I>,
    output: Output,
    /// Whether the slice is the first of the windows, and whether it is the last.
    is_first: bool,
    is_last: bool,
    /// The number of filters in the panel.
    width: usize,
    /// The distance from one window's outputs to the next one's.
    stride: usize,
}

impl<I: Integers> Pass<'_, I> {
    /// The panel has `HALVES` vectors. `kept` has each tile's sums between slices, and the last slice writes `out`.
    #[inline(never)]
    fn run<const HALVES: usize>(&self, isa: I, kept: &mut [Sums<I>], out: &mut [i8]) {
        let Self { windows, width, stride, ref ends, .. } = *self;
        let weights = &self.weights[..self.weights.len().min(SLICE / 2)];
        let tiles = &self.rows.as_chunks::<TILE>().0[..windows.div_ceil(TILE)];
        isa.vectorize(
            #[inline(always)]
            || {
                // As a local, it is spread over vectors once, outside the loop.
                let output = self.output;
                for (tile, rows) in tiles.iter().enumerate() {
                    let mut sums = if self.is_first { [ends.bias; TILE] } else { kept[tile] };
                    for (k, weights) in weights.iter().enumerate().take(SLICE / 2) {
                        for row in 0..TILE {
                            let pair = isa.repeat(&rows[row][k]);
                            for half in 0..HALVES {
                                sums[row][half] = isa.dot(sums[row][half], pair, weights[half]);
                            }
                        }
                    }
                    if !self.is_last {
                        kept[tile] = sums;
                        continue;
                    }
                    for (row, sums) in sums.into_iter().enumerate() {
                        let window = tile * TILE + row;
                        if window < windows {
                            write(
                                ends.finish::<HALVES>(isa, sums, output),
                                &mut out[window * stride..][..width],
                            );
                        }
                    }
                }
            },
        );
    }
}

/// Moves `cursor` over so many `windows`, and lists them in `room`.
fn next_stretches<'a>(
    cursor: &mut Cursor<'_>,
    mut windows: usize,
    room: &'a mut [Stretch],
) -> &'a [Stretch] {
    let mut listed = 0;
    while windows > 0 {
        let count = cursor.clear_run().clamp(1, windows);
        room[listed] = (cursor.patch(), count);
        cursor.advance(count);
        (windows, listed) = (windows - count, listed + 1);
    }
    &room[..listed]
}

/// Writes the elements `slice` of each window to its row. `padding` is the value of those outside the image.
#[inline(never)]
fn widen_windows<I: Integers>(
    isa: I,
    plan: &Plan,
    (input, padding): (&[i8], i8),
    stretches: &[Stretch],
    &Range { start, end }: &Range<usize>,
    mut block: &mut [Row],
) {
    let (geometry, channels) = (&plan.geometry, plan.channels);
    for &(Patch { start: corner, rows, columns }, count) in stretches {
        let own = block.split_off_mut(..count).expect("a block has a row for each window");
        let (runs, len) =
            if plan.runs == 1 { (1, columns.count * channels) } else { (columns.count, channels) };
        // Runs are written in order, so each covers whatever the last one overran. Only a window by itself has gaps.
        let mut done = start;
        for y in 0..rows.count {
            for x in 0..runs {
                let at = ((rows.first + y) * geometry.across.taps + columns.first + x) * channels;
                let (from, to) = (at.max(start), (at + len).min(end));
                if from < to {
                    own[0].as_flattened_mut()[done - start..from - start].fill(padding.into());
                    let source =
                        corner + y * geometry.row_step() + x * geometry.tap_step() + (from - at);
                    widen_run(
                        isa,
                        &input[source..],
                        geometry.window_step(),
                        from - start..to - start,
                        own,
                    );
                    done = to;
                }
            }
        }
        own[0].as_flattened_mut()[done - start..end - start].fill(padding.into());
    }
}

/// Widens runs that are `step` apart into the elements `part` of each row. It may overrun those, up to a whole vector.
#[inline(always)]
fn widen_run<I: Integers>(isa: I, input: &[i8], step: usize, part: Range<usize>, rows: &mut [Row]) {
    isa.vectorize(
        #[inline(always)]
        move || {
            let padded = part.len().next_multiple_of(WIDTH);
            for (number, row) in rows.iter_mut().enumerate() {
                let (run, wide) =
                    (&input[number * step..], &mut row.as_flattened_mut()[part.start..][..padded]);
                let Some(whole) = run.get(..padded) else {
                    widen_last(run, wide);
                    continue;
                };
                for (wide, bytes) in wide.as_chunks_mut().0.iter_mut().zip(whole.as_chunks().0) {
                    isa.widen_into(bytes, wide);
                }
            }
        },
    );
}

/// Widens a run that is too near the end of the input to be read in whole vectors.
#[cold]
#[inline(never)]
fn widen_last(run: &[i8], wide: &mut [i16]) {
    wide.iter_mut().zip(run).for_each(|(wide, &byte)| *wide = byte.into());
}
