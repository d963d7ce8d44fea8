//! Convolution in which each filter sees one channel.
//!
//! A window is too short to be worth widening, so this goes across the channels instead. The
//! weights of a *block* of channels are staged in the scratch in the order that the inner loop
//! wants, and then every window passes under them.

use super::convolution::check_groups;
use super::geometry::{Cursor, Patch};
use super::{Filters, Geometry, Scratch, convolve, inner};
use crate::{Error, Result};

/// The most channels in a block.
pub(super) const WIDEST: usize = 64;

/// The fewest channels that the scratch must have room for: the most that any inner loop takes.
const NARROWEST: usize = 8;

/// The words of staged weights beyond which a block is not made wider.
const BUDGET: usize = 512;

/// A faster [`convolve`] for filters that each see one channel. With `m` filters for each channel,
/// filter `f` sees channel `f / m`.
///
/// ```
/// # use keepdim_kernels::int8::{self, Filters, Geometry, Multiplier, Output};
/// let mut packed = [0; Filters::packed_len(2, 2)];
/// Filters::pack_depthwise(&[1, 1, 1, -1], &[0, 0], 0, &mut packed)?;
/// let one = [Multiplier::from_real(1.0)?];
/// let filters = Filters::new(&packed, 2, &one, 0, Output::new(0, -128, 127));
///
/// let (geometry, mut out) = (Geometry::new([1, 1, 2, 2], [1, 2], [1, 1]), [0; 2]);
/// int8::convolve_depthwise(&geometry, &filters, &[1, 50, 2, 20], &mut out, &mut [0; 256])?;
/// assert_eq!(out, [1 + 2, 50 - 20]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
pub fn convolve_depthwise(
    geometry: &Geometry,
    filters: &Filters<'_>,
    input: &[i8],
    out: &mut [i8],
    scratch: &mut [i8],
) -> Result {
    let words = Scratch::convolve_depthwise(geometry, filters)?.take(scratch)?;
    #[cfg(vectors)]
    if let Some(isa) = super::vector::current()
        && super::vector::takes_depthwise(geometry, filters, input)
    {
        geometry.check_slices(input, out, filters.count())?;
        if !out.is_empty() {
            super::vector::convolve_depthwise(isa, geometry, filters, input, out);
        }
        return Ok(());
    }
    // The tables of taps hold 32-bit positions.
    if geometry.channels < inner::FEWEST_CHANNELS || u32::try_from(input.len()).is_err() {
        return convolve(geometry, filters, input, out, scratch);
    }
    geometry.check_slices(input, out, filters.count())?;
    if !out.is_empty() {
        run(geometry, filters, input, out, words);
    }
    inner::settle(filters, out);
    Ok(())
}

impl Scratch {
    /// What [`convolve_depthwise`] needs.
    pub fn convolve_depthwise(geometry: &Geometry, filters: &Filters<'_>) -> Result<Self> {
        if check_groups(geometry, filters)? != 1 {
            return Err(Error::argument("a depthwise filter has one weight for each tap"));
        }
        let (shared, each) = (shared_words(filters), channel_words(filters));
        let words = |channels: usize| each.saturating_mul(channels).saturating_add(shared);
        let widest = (BUDGET / each).min(WIDEST).min(geometry.channels);
        let (least, mut fastest) = (words(NARROWEST), words(widest));
        if geometry.channels < NARROWEST {
            fastest = Self::convolve(geometry, filters)?.fastest() / 4;
        }
        Ok(Self::of_words(least, fastest))
    }
}

/// The number of taps that are staged: one alone, and then pairs.
#[inline(always)]
pub(super) fn staged_taps(filters: &Filters<'_>) -> usize {
    filters.depth | 1
}

/// The words for a table of taps, and for a pixel of padding.
fn shared_words(filters: &Filters<'_>) -> usize {
    staged_taps(filters) + WIDEST / 4
}

/// The words for one channel's bias, multiplier and widened weights.
fn channel_words(filters: &Filters<'_>) -> usize {
    3 + staged_taps(filters).div_ceil(2)
}

/// The filters `first`, `first + step` and so on, which see adjacent channels.
pub(super) struct Block<'a> {
    pub geometry: &'a Geometry,
    pub filters: &'a Filters<'a>,
    pub first: usize,
    pub step: usize,
    /// A multiple of `inner::LANES`, or all the channels if they are fewer.
    pub channels: usize,
}

#[inline(never)]
fn run(
    geometry: &Geometry,
    filters: &Filters<'_>,
    input: &[i8],
    out: &mut [i8],
    scratch: &mut [u32],
) {
    let (count, step) = (filters.count(), filters.count() / geometry.channels);
    let widest = ((scratch.len() - shared_words(filters)) / channel_words(filters)).min(WIDEST);
    let is_narrow = inner::FEWEST_CHANNELS < inner::LANES && geometry.channels < inner::LANES;
    let (lanes, mut done) = (if is_narrow { geometry.channels } else { inner::LANES }, 0);
    while done < geometry.channels {
        // The last block may overlap the one before.
        let channel = done.min(geometry.channels - lanes);
        let channels = widest.min(geometry.channels - channel) / lanes * lanes;
        for first in channel * step..(channel + 1) * step {
            let block = Block { geometry, filters, first, step, channels };
            let mut staged = inner::Staged::new(&block, scratch);
            let (mut cursor, mut at) = (Cursor::new(geometry), first);
            while at < out.len() {
                let (patch, windows) = (cursor.patch(), cursor.clear_run().max(1));
                let patch = Patch { start: patch.start + channel, ..patch };
                staged.convolve(input, &patch, windows, &mut out[at..]);
                cursor.advance(windows);
                at += windows * count;
            }
        }
        done = channel + channels;
    }
}
