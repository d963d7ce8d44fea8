//! The address of each tap of a depthwise window. With these, one loop serves every size, dilation
//! and padding.

#![allow(unsafe_code)]

use super::{far, fits};
use crate::int8::depthwise::{Block, staged_taps};
use crate::int8::geometry::Patch;
use crate::int8::inner::fill;

pub struct Taps<'a> {
    pub block: &'a Block<'a>,
    /// The address of each staged tap's first channel.
    pub table: &'a mut [u32],
    /// A pixel of the input's zero point.
    padding: &'a [u32],
}

impl<'a> Taps<'a> {
    /// Takes the start of `scratch`, and gives back the rest.
    #[inline(always)]
    pub fn new(block: &'a Block<'a>, scratch: &'a mut [u32]) -> (Self, &'a mut [u32]) {
        let (table, rest) = scratch.split_at_mut(staged_taps(block.filters));
        let (padding, rest) = rest.split_at_mut(block.channels.div_ceil(4));
        fill(padding, block.filters.padding());
        (Self { block, table, padding }, rest)
    }

    /// Fills the table with addresses at which the block's channels of `windows` windows can be read.
    #[inline(always)]
    pub fn locate(&mut self, input: &[i8], patch: &Patch, windows: usize) {
        let (geometry, Patch { start, rows, columns }) = (self.block.geometry, *patch);
        let (row_step, tap_step, width) =
            (geometry.row_step(), geometry.tap_step(), geometry.across.taps);
        let (words, taps) = (self.table.len(), rows.count * columns.count);
        if taps < words {
            // An even number of taps has one more in front, whose weight is 0.
            let is_padded = taps < self.block.filters.depth;
            assert!(windows == 1 || !is_padded);
            fill(
                self.table,
                if is_padded {
                    self.padding.as_ptr() as u32
                } else {
                    input[start..].as_ptr() as u32
                },
            );
            if taps == 0 {
                return;
            }
        }
        let first = words - self.block.filters.depth + rows.first * width + columns.first;
        let (input, table) = (&input[start..], &mut self.table[first..]);
        let reach =
            far(rows.count, row_step) + far(columns.count, tap_step) + self.block.channels as u64;
        assert!(
            reach <= input.len() as u64
                && fits(windows, geometry.window_step(), reach as usize, input.len())
        );
        assert!(columns.count > 0 && fits(rows.count, width, columns.count, table.len()));
        // SAFETY: this writes the patch's rows of the table.
        unsafe {
            core::arch::asm!(
                "2: mov {left}, {columns}",
                "mov {address}, {row}",
                "3: str {address}, [{table}], #4",
                "add {address}, {tap_step}",
                "subs {left}, #1",
                "bne 3b",
                "add {row}, {row_step}",
                "add {table}, {table}, {skipped}, lsl #2",
                "subs {rows}, #1",
                "bne 2b",
                row = inout(reg) input.as_ptr() => _,
                table = inout(reg) table.as_mut_ptr() => _,
                rows = inout(reg) rows.count => _,
                columns = in(reg) columns.count,
                skipped = in(reg) width.wrapping_sub(columns.count),
                row_step = in(reg) row_step,
                tap_step = in(reg) tap_step,
                address = out(reg) _,
                left = out(reg) _,
                options(nostack),
            );
        }
    }
}
