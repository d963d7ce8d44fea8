//! Depthwise convolution, with a channel in each lane and two taps in each multiplication.
//!
//! The weights of several [panels](super::panel) of channels are transposed, and then every window passes under them.

use super::panel::{Ends, Panel, Weights};
use super::{WIDTH, read, write};
use crate::int8::geometry::{Patch, Region};
use crate::int8::{Filters, Geometry};
use crate::simd::integers::{Integers, LANES};

/// A larger window is left to the portable loops.
const MOST_TAPS: usize = 256;
/// The most panels at a time. Their channels fill two cache lines of each pixel.
const PANELS: usize = 8;

/// Whether these loops suit a layer. One channel would fill only one lane, and the offsets of taps have 32 bits.
pub fn takes_depthwise(geometry: &Geometry, filters: &Filters<'_>, input: &[i8]) -> bool {
    geometry.channels > 1 && filters.depth <= MOST_TAPS && u32::try_from(input.len()).is_ok()
}

/// [`convolve_depthwise`](crate::int8::convolve_depthwise), for an output that is not empty.
pub fn convolve_depthwise<I: Integers>(
    isa: I,
    geometry: &Geometry,
    filters: &Filters<'_>,
    input: &[i8],
    out: &mut [i8],
) {
    let (channels, step) = (geometry.channels, filters.count() / geometry.channels);
    let width = if channels < WIDTH { channels.min(LANES) } else { WIDTH };
    let length = filters.depth.div_ceil(2).next_multiple_of(LANES);
    let mut weights = [[isa.repeat(&[0; 2]); 2]; MOST_TAPS / 2];
    let mut panels = [(0, Panel { filters, first: 0, step }.ends(isa)); PANELS];
    let most = PANELS.min(weights.len() / length);
    for lead in (0..channels).step_by(most * width) {
        let panels = &mut panels[..most.min((channels - lead).div_ceil(width))];
        // With several filters for each channel, this takes one of each at a time.
        for copy in 0..step {
            for (number, weights) in weights.chunks_exact_mut(length).take(panels.len()).enumerate()
            {
                // The last panel may overlap the one before.
                let channel = (lead + number * width).min(channels - width);
                let panel = Panel { filters, first: channel * step + copy, step };
                panel.transpose(isa, 0, weights);
                panels[number] = (channel, panel.ends(isa));
            }
            let staged = Staged { geometry, filters, panels, weights: &weights, length, step };
            let run = if width == WIDTH { Staged::run::<2> } else { Staged::run::<1> };
            let images = input.chunks_exact(input.len() / geometry.batch);
            for (image, out) in images.zip(out.chunks_exact_mut(out.len() / geometry.batch)) {
                geometry.each_region(|region| run(&staged, isa, region, image, &mut out[copy..]));
            }
        }
    }
}

struct Staged<'a, I: Integers> {
    geometry: &'a Geometry,
    filters: &'a Filters<'a>,
    /// Each with its first channel.
    panels: &'a [(usize, Ends<I>)],
    /// `length` for each panel.
    weights: &'a [Weights<I>],
    length: usize,
    /// The number of filters for each channel.
    step: usize,
}

impl<I: Integers> Staged<'_, I> {
    /// Convolves a region of one image. Each panel has `HALVES` vectors.
    #[inline(never)]
    fn run<const HALVES: usize>(&self, isa: I, region: &Region, image: &[i8], out: &mut [i8]) {
        let Self { geometry, filters, panels, weights, length, step } = *self;
        let mut offsets = [[u32::MAX; 2]; MOST_TAPS / 2];
        locate(geometry, &region.patch, offsets.as_flattened_mut());
        let (offsets, count) = (&offsets[..filters.depth.div_ceil(2)], filters.count());
        let (padding, across) =
            ([[filters.input_zero_point; LANES]; HALVES], geometry.window_step());
        let down = geometry.down.stride.wrapping_mul(geometry.across.size * geometry.channels);
        isa.vectorize(
            #[inline(always)]
            move || {
                let (output, [mut spare_a, mut spare_b]) = (filters.output, [[0; WIDTH]; 2]);
                let width = if HALVES == 2 { WIDTH } else { geometry.channels.min(LANES) };
                for y in 0..region.sizes[0] {
                    let first = (region.first[0] + y) * geometry.across.outputs + region.first[1];
                    for (number, (channel, ends)) in panels.iter().enumerate() {
                        let weights = &weights[number * length..][..offsets.len()];
                        // A window that is all padding has no place in the image, and reads none of it.
                        let mut start =
                            (region.patch.start + channel).wrapping_add(y.wrapping_mul(down));
                        for x in 0..region.sizes[1] {
                            let (window, mut sums) =
                                (image.get(start..).unwrap_or_default(), ends.bias);
                            for (&[a, b], weights) in offsets.iter().zip(weights) {
                                let (a, b) = (
                                    pixel(window, a, &padding, &mut spare_a),
                                    pixel(window, b, &padding, &mut spare_b),
                                );
                                for half in 0..HALVES {
                                    sums[half] = isa.dot(
                                        sums[half],
                                        isa.zip(&a[half], &b[half]),
                                        weights[half],
                                    );
                                }
                            }
                            let bytes = ends.finish::<HALVES>(isa, sums, output);
                            let out = &mut out[(first + x) * count + channel * step..];
                            if step == 1 {
                                write(bytes, &mut out[..width]);
                            } else {
                                scatter(&{ bytes }[..width], step, out);
                            }
                            start = start.wrapping_add(across);
                        }
                    }
                }
            },
        );
    }
}

/// Writes how far each tap inside the image is from the first. The others keep an offset that is out of range.
#[inline(never)]
fn locate(geometry: &Geometry, Patch { rows, columns, .. }: &Patch, offsets: &mut [u32]) {
    for row in 0..rows.count {
        let first = (rows.first + row) * geometry.across.taps + columns.first;
        for (column, offset) in offsets[first..][..columns.count].iter_mut().enumerate() {
            *offset = (row * geometry.row_step() + column * geometry.tap_step()) as u32;
        }
    }
}

/// The channels at `offset`. One comparison serves both as the bounds check and as the test for padding.
#[inline(always)]
fn pixel<'a, const HALVES: usize>(
    window: &'a [i8],
    offset: u32,
    padding: &'a [[i8; LANES]; HALVES],
    spare: &'a mut [i8; WIDTH],
) -> &'a [[i8; LANES]] {
    match window.get(offset as usize..offset as usize + HALVES * LANES) {
        Some(bytes) => bytes.as_chunks().0,
        // With fewer channels than lanes, the image's last pixels are too near its end for a whole vector.
        None if HALVES == 1 && (offset as usize) < window.len() => {
            *spare = read(window, offset as usize);
            &spare.as_chunks().0[..HALVES]
        }
        None => padding,
    }
}

#[inline(never)]
fn scatter(bytes: &[i8], step: usize, out: &mut [i8]) {
    bytes.iter().enumerate().for_each(|(k, &byte)| out[k * step] = byte);
}
