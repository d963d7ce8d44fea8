//! Convolution as a product of the filters with a few windows at a time.
//!
//! This plans how windows are read, and the scratch that they need. `Plan::run` is in `widened`, or in
//! `unwidened` for Helium.

use super::dense::row_scratch;
use super::geometry::{Cursor, Patch};
use super::{Filters, Geometry, Scratch, inner};
use crate::{Error, Result};
use bytemuck::cast_slice_mut;

/// The number of windows in a tile. Their sums and operands just fill a Cortex-M's registers.
pub(super) const TILE: usize = 5;

/// Short windows are widened several tiles at a time, which spreads the cost of setting out. These
/// are the most tiles, and the most words of scratch, that are spent on that.
const MOST_TILES: usize = 8;
const BUDGET: usize = 384;

/// Cross-correlates `input` with `filters`, giving `[batch, height, width, filters]`.
///
/// Filters that span only some of the input's channels make a grouped convolution: the channels
/// and the filters are both cut into equal groups, and each filter sees its own.
///
/// ```
/// # use keepdim_kernels::int8::{self, Filters, Geometry, Multiplier, Output};
/// let mut packed = [0; Filters::packed_len(1, 4)];
/// Filters::pack(&[1, 0, 0, 1], &[0], 0, &mut packed)?;
/// let one = [Multiplier::from_real(1.0)?];
/// let filters = Filters::new(&packed, 4, &one, 0, Output::new(0, -128, 127));
///
/// let (geometry, mut out) = (Geometry::new([1, 2, 3, 1], [2, 2], [1, 2]), [0; 2]);
/// int8::convolve(&geometry, &filters, &[1, 2, 3, 10, 20, 30], &mut out, &mut [0; 64])?;
/// assert_eq!(out, [21, 32]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
#[inline(never)]
pub fn convolve(
    geometry: &Geometry,
    filters: &Filters<'_>,
    input: &[i8],
    out: &mut [i8],
    scratch: &mut [i8],
) -> Result {
    let plan = Plan::new(geometry, filters)?;
    geometry.check_slices(input, out, filters.count())?;
    let scratch = plan.scratch(filters).take(scratch)?;
    #[cfg(vectors)]
    if let Some(isa) = super::vector::current().filter(|_| !out.is_empty()) {
        super::vector::convolve(isa, &plan, filters, input, out);
        return Ok(());
    }
    let (groups, count) = (geometry.channels / plan.channels, filters.count());
    for group in 0..if out.is_empty() { 0 } else { groups } {
        let first = group * (count / groups);
        let filters = filters.part(first, count / groups);
        plan.run(&filters, &input[group * plan.channels..], &mut out[first..], count, scratch);
    }
    inner::settle(filters, out);
    Ok(())
}

impl Scratch {
    /// What [`convolve`] needs.
    pub fn convolve(geometry: &Geometry, filters: &Filters<'_>) -> Result<Self> {
        Ok(Plan::new(geometry, filters)?.scratch(filters))
    }
}

/// The number of input channels that each filter sees.
pub(super) fn check_groups(geometry: &Geometry, filters: &Filters<'_>) -> Result<usize> {
    geometry.check()?;
    filters.check()?;
    let taps = geometry.down.taps.saturating_mul(geometry.across.taps);
    let channels = filters.depth / taps;
    if channels * taps == filters.depth
        && geometry.channels.is_multiple_of(channels)
        && filters.count().is_multiple_of(geometry.channels / channels)
    {
        return Ok(channels);
    }
    Err(Error::argument("the filters do not fit the window and the input's channels"))
}

/// How windows are read. Each row of a window is one or more *runs* of adjacent input elements.
pub(super) struct Plan {
    pub geometry: Geometry,
    pub windows: usize,
    /// The number of channels in a group.
    pub channels: usize,
    /// The number of runs in a row, and their length.
    pub runs: usize,
    pub run_len: usize,
    /// Whether runs can be widened where they lie, since each starts a word of the filters.
    pub is_aligned: bool,
    /// Whether every window is just one run.
    pub is_plain: bool,
}

impl Plan {
    fn new(geometry: &Geometry, filters: &Filters<'_>) -> Result<Self> {
        let channels = check_groups(geometry, filters)?;
        let Geometry { batch, down, across, .. } = geometry;
        let windows = batch.saturating_mul(down.outputs).saturating_mul(across.outputs);
        let is_plain = down.is_pointwise() && across.is_pointwise();
        let is_joined = across.dilation == 1 && channels == geometry.channels;
        let (runs, run_len) =
            if is_joined { (1, across.taps * channels) } else { (across.taps, channels) };
        let is_aligned = run_len % 4 == 0 || run_len == filters.depth;
        let mut geometry = *geometry;
        if is_plain {
            // In one long row, no tile is broken by an edge.
            geometry = Geometry::new([1, 1, windows, geometry.channels], [1, 1], [1, windows]);
        }
        Ok(Self { geometry, windows, channels, runs, run_len, is_aligned, is_plain })
    }

    /// The words of scratch for some tiles: for each of them, and whatever their number. Beside the
    /// widened rows, that is the rows that are gathered.
    pub fn tile_words(&self, filters: &Filters<'_>) -> (usize, usize) {
        let (rows, shared) =
            if self.is_aligned { (2 * TILE, filters.words()) } else { (3 * TILE, 0) };
        (filters.words().saturating_mul(rows), shared)
    }

    fn scratch(&self, filters: &Filters<'_>) -> Scratch {
        let by_rows = row_scratch(filters, if self.is_plain { 0 } else { filters.words() });
        if self.windows < TILE {
            return by_rows;
        }
        let (each, shared) = self.tile_words(filters);
        let tiles = (BUDGET / each).min(MOST_TILES).min(self.geometry.across.outputs / TILE).max(1);
        Scratch::of_words(by_rows.least() / 4, (tiles * each).saturating_add(shared))
    }

    /// The elements of the next window, in the order of a filter's weights.
    #[inline(never)]
    pub fn next_window<'a>(
        &self,
        filters: &Filters<'_>,
        input: &'a [i8],
        cursor: &mut Cursor<'_>,
        gathered: &'a mut [u32],
    ) -> &'a [i8] {
        let (Patch { start, rows, columns }, geometry) = (cursor.patch(), &self.geometry);
        cursor.advance(1);
        if rows.count * columns.count * self.channels < filters.depth {
            inner::fill(&mut gathered[..filters.words()], filters.padding());
        } else if self.run_len == filters.depth {
            return &input[start..][..filters.depth];
        }
        let gathered = cast_slice_mut(gathered);
        if rows.count > 0 && columns.count > 0 {
            let row_len = geometry.across.taps * self.channels;
            let at = rows.first * row_len + columns.first * self.channels;
            let (runs, len) = if self.runs == 1 {
                (1, columns.count * self.channels)
            } else {
                (columns.count, self.channels)
            };
            let mut run = 0;
            while run < runs {
                let source = &input[start + run * geometry.tap_step()..];
                let to = &mut gathered[at + run * len..];
                inner::copy_rows(source, geometry.row_step(), to, row_len, [rows.count, len]);
                run += 1;
            }
        }
        &gathered[..filters.words() * 4]
    }
}
