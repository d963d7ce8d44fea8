//! Depthwise convolution, with a vector of sums for each four channels.

use super::bounds;
use crate::float::Filters;
use crate::int8::Geometry;
use crate::int8::geometry::Patch;

/// Computes the channels from `first` on of one window, `C` at a time. That is one vector, or four. The window must
/// have a tap inside the image.
#[inline(never)]
pub fn convolve_window<const C: usize>(
    geometry: &Geometry,
    &Patch { start, rows, columns }: &Patch,
    filters: &Filters<'_>,
    x: &[f32],
    first: usize,
    out: &mut [[f32; C]],
) {
    let ([_, width], [.., channels]) = (geometry.taps(), geometry.input());
    let (len, row_len) = (out.len() * C, width * channels);
    assert!(matches!(C, 4 | 16) && len > 0 && rows.count > 0 && columns.count > 0);
    let x = &x[start + first..];
    let weights = &filters.weights[rows.first * row_len + columns.first * channels + first..];
    // Whether the last tap's channels lie within `room`, and what takes the end of a row of taps to the next row.
    let walk = |row_step: usize, tap_step: usize, room: usize| {
        let down = (rows.count - 1) as u64 * row_step as u64;
        let across = (columns.count - 1) as u64 * tap_step as u64 + len as u64;
        assert!(down.checked_add(across).is_some_and(|reach| reach <= room as u64));
        row_step.wrapping_sub(columns.count.wrapping_mul(tap_step)).wrapping_mul(4)
    };
    let ([low, high], flags) = bounds(filters.clamp);
    // SAFETY: for each element of `out`, this reads a bias, and that channel of each tap's pixel and weights, which
    // `walk` checks. It writes the element.
    unsafe {
        with_registers!(
            {
                [q5, q6, q7] = [low, high, 0],
                r0 = x.as_ptr(),
                r1 = weights.as_ptr(),
                r2 = rows.count,
                r3 = filters.bias[first..][..len].as_ptr(),
                r4 = out.as_mut_ptr(),
                r5 = out.len(),
                r6 = columns.count,
                r7 = flags,
                r8 = geometry.tap_step().wrapping_mul(4),
                r9 = channels.wrapping_mul(4),
                r10 = walk(geometry.row_step(), geometry.tap_step(), x.len()),
                r11 = walk(row_len, channels, weights.len()),
            },
            "2: push {{r0-r2}}",
            first!("{vectors}": r"vldrw.u32 q\n, [r3], #16"),
            "3: dls lr, r6",
            "4:",
            first!("{vectors}": r"vldrw.u32 q4, [r0, #16 * \n]; vldrw.u32 q7, [r1, #16 * \n]; vfma.f32 q\n, q4, q7"),
            "add r0, r8",
            "add r1, r9",
            "le lr, 4b",
            "add r0, r10",
            "add r1, r11",
            "subs r2, #1",
            "bne 3b",
            clamp!("{vectors}", "r7"),
            first!("{vectors}": r"vstrw.32 q\n, [r4], #16"),
            "pop {{r0-r2}}",
            "adds r0, #16 * {vectors}",
            "adds r1, #16 * {vectors}",
            "subs r5, #1",
            "bne 2b";
            vectors = const C / 4,
        );
    }
}
