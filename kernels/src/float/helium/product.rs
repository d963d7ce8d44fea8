//! The tiles of a product. Each row of a tile is one vector of sums, and the panel's terms are scalars.

use super::bounds;
use crate::float::filters::Clamp;
use crate::float::product::{Product, Row, SIDE};

/// Part of the right operand, in blocks of [`SIDE`] columns.
pub struct Strided<'a> {
    pub data: &'a [f32],
    /// The position of the first term of the first column.
    pub start: usize,
    /// The distances to the next term, to the next column of a block, and to the next block.
    pub down: isize,
    pub across: isize,
    pub block_step: isize,
}

impl Strided<'_> {
    /// Whether `data` holds `depth` terms of every column of `count` blocks. Neither is 0.
    #[inline(always)]
    fn holds(&self, depth: usize, count: usize) -> bool {
        let (mut least, mut most) = (self.start as i64, self.start as i64);
        for (size, step) in [(depth, self.down), (SIDE, self.across), (count, self.block_step)] {
            // A size is that of a slice of floats, so below 2^29, and the sums cannot overflow.
            *(if step < 0 { &mut least } else { &mut most }) += (size - 1) as i64 * step as i64;
        }
        least >= 0 && most < self.data.len() as i64
    }
}

/// How a block's four elements of one term are loaded. The assembly knows these by number.
const PACKED: u8 = 0;
const ADJACENT: u8 = 1;
const GATHERED: u8 = 2;

impl Product<'_> {
    /// What `tiles` does, for every whole block of columns. `right` begins at the term `start`.
    #[inline(always)]
    pub fn vector_tiles<const R: usize>(
        &self,
        rows: &[Row; R],
        panel: &[[f32; R]],
        start: usize,
        right: &Strided<'_>,
        out: &mut [f32],
    ) {
        match (right.across, right.down) {
            (1, 4) => self.multiply::<R, PACKED>(rows, panel, start, right, out),
            (1, _) => self.multiply::<R, ADJACENT>(rows, panel, start, right, out),
            _ => self.multiply::<R, GATHERED>(rows, panel, start, right, out),
        }
    }

    #[inline(never)]
    fn multiply<const R: usize, const LOAD: u8>(
        &self,
        rows: &[Row; R],
        panel: &[[f32; R]],
        start: usize,
        right: &Strided<'_>,
        out: &mut [f32],
    ) {
        const { assert!(R == 1 || R == 4) };
        let (count, len) = (self.columns / SIDE, self.columns / SIDE * SIDE);
        if count == 0 {
            return;
        }
        assert!(rows.iter().all(|row| row.to <= out.len() && len <= out.len() - row.to));
        assert!(!panel.is_empty() && right.holds(panel.len(), count));
        let (bias, bias_step) = match self.bias {
            Some(bias) if start == 0 => (&bias[..len], size_of::<[f32; SIDE]>()),
            _ => (&[0.0; SIDE][..], 0),
        };
        let ([low, high], flags) =
            bounds(if start + panel.len() == self.depth { self.clamp } else { Clamp::NONE });
        let out = out.as_mut_ptr();
        let row = |k: usize| out.wrapping_add(rows[k % R].to);
        // SAFETY: for each block, this reads the panel, a vector of the bias, and the block's part of `right`. It
        // reads and writes a vector of each row.
        unsafe {
            with_registers!(
                {
                    [q5, q6, q7] = [low, high, right.across.wrapping_mul(4) as u32],
                    r0 = right.data.as_ptr().add(right.start),
                    r1 = bias.as_ptr(),
                    r2 = count,
                    r3 = panel.as_ptr(),
                    r4 = panel.len(),
                    r5 = right.block_step.wrapping_mul(4),
                    r6 = bias_step,
                    // Bit 2 is set if the rows already hold the sums of earlier panels.
                    r7 = flags | ((start > 0) as usize) << 2,
                    r8 = row(0),
                    r9 = row(1),
                    r10 = row(2),
                    r11 = row(3),
                    r12 = right.down.wrapping_mul(4),
                },
                "push {{r3-r7}}",
                "movs r4, #0; vidup.u32 q4, r4, #1; vmul.i32 q7, q7, q4",
                // Each block. lr counts its terms, r3 walks the panel, and r0 the right operand.
                "2: ldm sp, {{r3-r6}}",
                "dls lr, r4",
                "add r5, r0",
                "push {{r5}}",
                first!("{rows}": r"vldrw.u32 q\n, [r1]"),
                "add r1, r6",
                "3:",
                ".if {load} == {packed}",
                "vldrw.u32 q4, [r0], #16",
                ".elseif {load} == {adjacent}",
                "vldrw.u32 q4, [r0]; add r0, r12",
                ".else",
                "vldrw.u32 q4, [r0, q7]; add r0, r12",
                ".endif",
                ".if {rows} == 1",
                "ldr r4, [r3], #4",
                "vfma.f32 q0, q4, r4",
                ".else",
                "ldm r3!, {{r4-r7}}",
                "vfma.f32 q0, q4, r4; vfma.f32 q1, q4, r5; vfma.f32 q2, q4, r6; vfma.f32 q3, q4, r7",
                ".endif",
                "le lr, 3b",
                "pop {{r0}}",
                "ldr r7, [sp, #16]",
                "tst r7, #4",
                "beq 4f",
                "vldrw.u32 q4, [r8]; vadd.f32 q0, q0, q4",
                ".if {rows} > 1",
                "vldrw.u32 q4, [r9]; vadd.f32 q1, q1, q4",
                "vldrw.u32 q4, [r10]; vadd.f32 q2, q2, q4",
                "vldrw.u32 q4, [r11]; vadd.f32 q3, q3, q4",
                ".endif",
                "4:",
                clamp!("{rows}", "r7"),
                "vstrw.32 q0, [r8], #16",
                ".if {rows} > 1",
                "vstrw.32 q1, [r9], #16; vstrw.32 q2, [r10], #16; vstrw.32 q3, [r11], #16",
                ".endif",
                "subs r2, #1",
                "bne 2b",
                "add sp, #20";
                rows = const R,
                load = const LOAD,
                packed = const PACKED,
                adjacent = const ADJACENT,
            );
        }
    }
}

/// Fills `terms` from one source for each row, as far as that is whole vectors. Gives what is left of both.
#[inline(always)]
pub fn interleave<'a, 'b, const R: usize>(
    sources: [&'a [f32]; R],
    terms: &'b mut [[f32; R]],
) -> ([&'a [f32]; R], &'b mut [[f32; R]]) {
    let ([a, b, c, d], vectors @ 1..) = (&sources[..], terms.len() / 4) else {
        return (sources, terms);
    };
    // SAFETY: this reads `vectors` vectors of each of the four sources, and writes four times as many to `terms`.
    unsafe {
        vector_loop!(
            "dls lr, {vectors}",
            "2: vldrw.u32 q0, [{a}], #16",
            "vldrw.u32 q1, [{b}], #16",
            "vldrw.u32 q2, [{c}], #16",
            "vldrw.u32 q3, [{d}], #16",
            "vst40.32 {{q0-q3}}, [{terms}]",
            "vst41.32 {{q0-q3}}, [{terms}]",
            "vst42.32 {{q0-q3}}, [{terms}]",
            "vst43.32 {{q0-q3}}, [{terms}]!",
            "le lr, 2b";
            a = inout(reg) a[..4 * vectors].as_ptr() => _,
            b = inout(reg) b[..4 * vectors].as_ptr() => _,
            c = inout(reg) c[..4 * vectors].as_ptr() => _,
            d = inout(reg) d[..4 * vectors].as_ptr() => _,
            terms = inout(reg) terms.as_mut_ptr() => _,
            vectors = in(reg) vectors,
        );
    }
    (sources.map(|source| &source[4 * vectors..]), &mut terms[4 * vectors..])
}
