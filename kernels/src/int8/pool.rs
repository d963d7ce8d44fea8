//! The greatest and the average of each window. Padding takes no part, unless it is given a value.

use super::geometry::{Cursor, Patch};
use super::{Geometry, Output, inner};
use crate::{Error, Result};

/// Writes the greatest element of each window and channel, clamped to the range of `output`.
///
/// The result has the input's quantisation, so the zero point of `output` is not used.
///
/// ```
/// # use keepdim_kernels::int8::{self, Geometry, Output};
/// let geometry = Geometry::new([1, 1, 5, 1], [1, 2], [1, 3]).with_stride([1, 2]);
/// let mut out = [0; 3];
/// int8::max_pool(&geometry, Output::new(0, -128, 127), &[1, 4, 3, 2, -5], &mut out)?;
/// assert_eq!(out, [4, 3, -5]);
/// # Ok::<(), keepdim_kernels::Error>(())
/// ```
pub fn max_pool(geometry: &Geometry, output: Output, input: &[i8], out: &mut [i8]) -> Result {
    pool::<false>(geometry, input, out, |cells, out| {
        inner::greatest(cells, output, out);
        Ok(())
    })
}

/// Like [`max_pool`], but writes the average, with halves rounded away from zero.
pub fn average_pool(geometry: &Geometry, output: Output, input: &[i8], out: &mut [i8]) -> Result {
    pool::<false>(geometry, input, out, |cells, out| {
        check_count(cells.count())?;
        let divide = rounded_division(cells.count());
        cells.finish_totals(out, |sum| output.clamp(divide(sum)));
        Ok(())
    })
}

/// Like [`max_pool`], but each cell of padding holds `fill` and takes part. It gives what padding the
/// images first would, with no padded copy.
pub fn max_pool_filled(
    geometry: &Geometry,
    output: Output,
    fill: i8,
    input: &[i8],
    out: &mut [i8],
) -> Result {
    let (taps, floor) =
        (geometry.down.taps.saturating_mul(geometry.across.taps), output.clamp(fill.into()));
    let at_border = Output::new(output.zero_point(), floor, output.max());
    pool::<true>(geometry, input, out, |cells, out| {
        match cells.count() {
            0 => out.fill(floor),
            count => inner::greatest(cells, if count < taps { at_border } else { output }, out),
        }
        Ok(())
    })
}

/// Like [`average_pool`], but each cell of padding holds `fill` and is counted.
pub fn average_pool_filled(
    geometry: &Geometry,
    output: Output,
    fill: i8,
    input: &[i8],
    out: &mut [i8],
) -> Result {
    let taps = geometry.down.taps.saturating_mul(geometry.across.taps);
    check_count(taps)?;
    pool::<true>(geometry, input, out, |cells, out| {
        let padding = (taps - cells.count()) as i32 * i32::from(fill);
        let average = |sum: i32| output.clamp(rounded_division(taps)(sum + padding));
        match cells.count() {
            0 => out.fill(average(0)),
            _ => cells.finish_totals(out, average),
        }
        Ok(())
    })
}

/// Division by `count`, with halves rounded away from zero.
#[inline(always)]
fn rounded_division(count: usize) -> impl Fn(i32) -> i32 {
    let (count, half) = (count as i32, (count / 2) as i32);
    move |sum| (if sum > 0 { sum + half } else { sum - half }) / count
}

/// The number of channels whose sums are kept on the stack.
const BLOCK: usize = 32;

/// The pixels of a window that lie in the image. The loops over them need at least one.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    /// The input, from the first pixel on.
    pub input: &'a [i8],
    pub rows: usize,
    pub row_step: usize,
    pub columns: usize,
    pub column_step: usize,
}

impl Cells<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.rows * self.columns
    }

    /// Writes `finish` of the sum of each channel.
    #[inline(always)]
    pub fn finish_totals(&self, out: &mut [i8], finish: impl Fn(i32) -> i8) {
        let mut sums = [0; BLOCK];
        for (block, out) in out.chunks_mut(BLOCK).enumerate() {
            let sums = &mut sums[..out.len()];
            inner::total(&Cells { input: &self.input[block * BLOCK..], ..*self }, sums);
            for k in 0..out.len() {
                out[k] = finish(sums[k]);
            }
        }
    }
}

#[cfg(not(helium))]
impl Cells<'_> {
    /// Folds the pixels' channels into one element of `results` each.
    #[inline(always)]
    fn fold<T: Copy>(&self, results: &mut [T], f: impl Fn(T, i8) -> T) {
        for row in 0..self.rows {
            for column in 0..self.columns {
                let start = row * self.row_step + column * self.column_step;
                let pixel = &self.input[start..][..results.len()];
                for k in 0..results.len() {
                    results[k] = f(results[k], pixel[k]);
                }
            }
        }
    }

    /// Writes the sum of each channel.
    #[inline(always)]
    pub fn total(&self, sums: &mut [i32]) {
        sums.fill(0);
        self.fold(sums, |sum, x| sum + x as i32);
    }

    /// Writes the greatest of each channel, clamped.
    #[inline(always)]
    pub fn greatest(&self, output: Output, out: &mut [i8]) {
        out.fill(i8::MIN);
        self.fold(out, |a, b| if a > b { a } else { b });
        output.narrow(out);
    }
}

/// Calls `window` for each output pixel. Only with `FILLS` may one have no cells.
#[inline(always)]
fn pool<const FILLS: bool>(
    geometry: &Geometry,
    input: &[i8],
    out: &mut [i8],
    window: impl Fn(&Cells<'_>, &mut [i8]) -> Result,
) -> Result {
    geometry.check_slices(input, out, geometry.channels)?;
    let (row_step, column_step) = (geometry.row_step(), geometry.tap_step());
    let mut cursor = Cursor::new(geometry);
    for out in out.chunks_exact_mut(geometry.channels) {
        let Patch { start, rows, columns } = cursor.patch();
        let (rows, columns) = (rows.count, columns.count);
        if !FILLS && (rows == 0 || columns == 0) {
            return Err(Error::argument("a pool's window lies wholly in the padding"));
        }
        window(&Cells { input: &input[start..], rows, row_step, columns, column_step }, out)?;
        cursor.advance(1);
    }
    Ok(())
}

/// Holds a number of terms to those whose sum cannot overflow.
pub(super) fn check_count(count: usize) -> Result {
    if (1..=1 << 23).contains(&count) {
        return Ok(());
    }
    Err(Error::argument("a mean must have from 1 to 2^23 terms"))
}
