//! Products of filters with a tile, and with one row.

use super::{Ending, first_turn, fits};
use crate::int8::Filters;
use crate::int8::convolution::TILE;

/// The number of filters whose raw sums are kept on the stack.
const RAW_FILTERS: usize = 8;

/// The steps in one turn of the unrolled loop, and the bytes of code in each.
const STEPS: usize = 8;
const STEP_BYTES: usize = 60;

#[inline(always)]
pub fn multiply_tiles(
    filters: &Filters<'_>,
    tiles: &[u32],
    count: usize,
    out: &mut [i8],
    stride: usize,
) {
    if matches!(filters.ending, Ending::Raw) {
        return multiply_raw(filters, tiles, count, out, stride);
    }
    assert!(count <= out.len() / TILE && fits(count * TILE, stride, filters.count(), out.len()));
    // SAFETY: `out` has five rows for each tile, of one element for each filter.
    unsafe { multiply(filters, tiles, count, out.as_mut_ptr().cast(), stride) }
}

#[inline(never)]
fn multiply_raw(filters: &Filters<'_>, tiles: &[u32], count: usize, out: &mut [i8], stride: usize) {
    let mut sums = [[0; TILE]; RAW_FILTERS];
    for index in 0..count {
        let (tile, out) =
            (&tiles[index * 2 * TILE * filters.words()..], &mut out[index * TILE * stride..]);
        let mut first = 0;
        while first < filters.count() {
            let part = filters.part(first, RAW_FILTERS.min(filters.count() - first));
            // SAFETY: the ending is raw, and `sums` has room for every filter of the part.
            unsafe { multiply(&part, tile, 1, sums.as_mut_ptr().cast(), 0) };
            for (filter, sums) in sums[..part.count()].iter().enumerate() {
                part.finish_one(filter, sums, &mut out[first + filter..], stride);
            }
            first += part.count();
        }
    }
}

/// Multiplies one word of weights, in `r5`, with the tile's five rows. The sums are `r8` to `r12`,
/// and are added to the registers named.
macro_rules! tile_step {
    ($a:literal, $b:literal, $c:literal, $d:literal) => {
        concat!(
            "sxtb16 r6, r5\n",
            "sxtb16 r5, r5, ror #8\n",
            "ldm lr!, {{r0-r4}}\n",
            concat!("smlad r8, r0, r6, ", $a, "\n"),
            "smlad r8, r1, r5, r8\n",
            concat!("smlad r9, r2, r6, ", $b, "\n"),
            "smlad r9, r3, r5, r9\n",
            concat!("smlad r10, r4, r6, ", $c, "\n"),
            "ldm lr!, {{r0-r4}}\n",
            "smlad r10, r0, r5, r10\n",
            concat!("smlad r11, r1, r6, ", $d, "\n"),
            "smlad r11, r2, r5, r11\n",
            "smlad r12, r3, r6, r12\n",
            "smlad r12, r4, r5, r12",
        )
    };
}

/// Leaves the two operands of the multiplier at `r5` in `r6` and `lr`, and steps `r5` by `r3`.
macro_rules! next_multiplier {
    () => {
        "ldrd r6, lr, [r5]\n add r5, r3\n lsls r6, #1\n mov r3, #-1\n lsl lr, r3, lr"
    };
}

/// # Safety
///
/// With a raw ending, `count` must be 1, and `out` must have five aligned words for each filter.
/// Otherwise it must have five rows for each tile, `stride` apart, of one byte for each filter.
#[inline(never)]
unsafe fn multiply(
    filters: &Filters<'_>,
    tiles: &[u32],
    count: usize,
    out: *mut u8,
    stride: usize,
) {
    let words = filters.words();
    assert!(words > 0 && fits(count, words, words, tiles.len() / (2 * TILE)));
    let Sources { records, multipliers, multiplier_step } = Sources::of(filters);
    let (start, tile_bytes) = (tiles.as_ptr() as usize, 8 * TILE * words);
    let mut frame = [
        filters.ending as usize,
        filters.output.zero_point() as usize,
        stride,
        multiplier_step,
        out as usize,
        multipliers,
        records[0],
        start,
        records[1],
        start + tile_bytes,
        first_turn(words - 1, STEPS) * STEP_BYTES,
        0,
    ];
    for _ in 0..count {
        // SAFETY: the frame has one of the checked tiles, and its rows of `out`.
        unsafe { multiply_tile(&frame) };
        frame[4] = frame[4].wrapping_add(stride.wrapping_mul(TILE));
        (frame[7], frame[9]) = (frame[9], frame[9].wrapping_add(tile_bytes));
    }
}

/// # Safety
///
/// `frame` must be as [`multiply`] makes it.
#[inline(always)]
unsafe fn multiply_tile(frame: &[usize; 12]) {
    // SAFETY: for each record, this reads its words, a step of the tile for each word of weights,
    // and one multiplier. It writes five results. Every word that it loads is aligned.
    unsafe {
        with_frame!(
            *frame,
            store_entry!("r11", 40),
            "mov lr, r8",
            // Each filter. Its first step starts all five sums from the bias.
            "2: ldrd r12, r5, [r7], #8",
            tile_step!("r12", "r12", "r12", "r12"),
            "ldr pc, [sp, #40]",
            unrolled!("{steps}", "{bytes}", "ldr r5, [r7], #4", tile_step!("r8", "r9", "r10", "r11")),
            "ldr r0, [sp, #36]",
            "cmp lr, r0",
            "bne 3b",
            // The ending, the zero point, the stride, the multipliers' step, `out`, the multiplier.
            "ldm sp, {{r0-r5}}",
            "cbz r0, 6f",
            "cmp r0, #1",
            "beq 5f",
            "stm r4!, {{r8-r12}}",
            "b 8f",
            "5:",
            next_multiplier!(),
            each!("r8, r9, r10, r11, r12": r"smmlar \x, \x, r6, \x; add \x, \x, \x, asr #31"),
            "b 7f",
            "6:",
            next_multiplier!(),
            each!("r8, r9, r10, r11, r12": r"smmlar \x, \x, r6, \x"),
            "7:",
            each!("r8, r9, r10, r11, r12": r"smmlsr \x, \x, lr, r1; ssat \x, #8, \x"),
            "add r3, r2, r2, lsl #1",
            "strb r9, [r4, r2]",
            "strb r10, [r4, r2, lsl #1]",
            "strb r11, [r4, r3]",
            "strb r12, [r4, r2, lsl #2]",
            "strb r8, [r4], #1",
            "8: strd r4, r5, [sp, #16]",
            "ldrd lr, r0, [sp, #28]",
            "cmp r7, r0",
            "bne 2b";
            steps = const STEPS,
            bytes = const STEP_BYTES,
        );
    }
}

/// The addresses of whole records, at least one, and of a multiplier for each.
struct Sources {
    /// Where they start and end.
    records: [usize; 2],
    multipliers: usize,
    multiplier_step: usize,
}

impl Sources {
    #[inline(always)]
    fn of(filters: &Filters<'_>) -> Self {
        let (count, step) = (filters.count(), filters.is_per_channel() as usize);
        assert!(fits(count, step, 1, filters.multipliers.len()));
        // `Filters` counts only the records that are whole, so this cannot overflow.
        let records = filters.packed[..count * filters.record_len()].as_ptr_range();
        Self {
            records: [records.start as usize, records.end as usize],
            multipliers: filters.multipliers.as_ptr() as usize,
            multiplier_step: 8 * step,
        }
    }
}

/// Adds to `r0` the product of a word of weights with two of the row. It overwrites `r8`.
macro_rules! row_step {
    ($weights:literal, $even:literal, $odd:literal) => {
        concat!(
            concat!("sxtb16 r8, ", $weights, "\n smlad r0, r8, ", $even, ", r0\n"),
            concat!("sxtb16 r8, ", $weights, ", ror #8\n smlad r0, r8, ", $odd, ", r0"),
        )
    };
}

#[inline(never)]
pub fn dot_row(filters: &Filters<'_>, first: usize, wide: &[u32], sums: &mut [i32]) {
    let (words, records) = (wide.len() / 2, Sources::of(filters).records);
    assert!(
        first < filters.words()
            && words <= filters.words() - first
            && sums.len() == filters.count()
    );
    let (sums, wide) = (sums.as_mut_ptr() as usize, wide.as_ptr() as usize);
    let (record_step, start) = (4 * filters.record_len(), records[0] + 4 + 4 * first);
    let frame = [
        sums,
        start,
        if first == 0 { records[0] } else { sums },
        if first == 0 { record_step } else { 4 },
        record_step,
        wide,
        wide + words / 8 * 64,
        wide + words * 8,
        sums + 4 * filters.count(),
        0,
        0,
        0,
    ];
    // SAFETY: for each record, this reads `words` of its words from `first` on, twice as many of
    // `wide`, and its bias or its sum. It writes that sum. Every word is aligned.
    unsafe {
        with_frame!(
            frame,
            // The sum, the weights, the value to start from, the steps of those two, and the row.
            "2: ldm sp, {{r1-r7}}",
            "ldr r0, [r3]",
            "add r3, r4",
            "add r5, r2",
            "strd r5, r3, [sp, #4]",
            "mov lr, r7",
            "mov r1, r6",
            "cmp r1, lr",
            "beq 4f",
            "3:",
            ".rept 2",
            "ldm r2!, {{r9-r12}}",
            "ldm r1!, {{r4-r7}}",
            row_step!("r9", "r4", "r5"),
            row_step!("r10", "r6", "r7"),
            "ldm r1!, {{r4-r7}}",
            row_step!("r11", "r4", "r5"),
            row_step!("r12", "r6", "r7"),
            ".endr",
            "cmp r1, lr",
            "bne 3b",
            "4: ldrd lr, r6, [sp, #28]",
            "b 6f",
            "5: ldr r9, [r2], #4",
            "ldm r1!, {{r4, r5}}",
            row_step!("r9", "r4", "r5"),
            "6: cmp r1, lr",
            "bne 5b",
            "ldr r1, [sp]",
            "str r0, [r1], #4",
            "str r1, [sp]",
            "cmp r1, r6",
            "bne 2b",
        );
    }
}

#[inline(always)]
pub fn finish_row(filters: &Filters<'_>, sums: &[i32], out: &mut [i8]) {
    if matches!(filters.ending, Ending::Raw) {
        return filters.finish(0, 1, sums, out);
    }
    let Sources { multipliers, multiplier_step, .. } = Sources::of(filters);
    assert!(sums.len() == filters.count() && out.len() == filters.count());
    // SAFETY: this reads one sum and one multiplier for each element of `out`, and writes that.
    unsafe {
        dsp_asm!(
            "2: ldrd {sum}, {power}, [{multipliers}]",
            "add {multipliers}, {step}",
            "lsl {mantissa}, {sum}, #1",
            "mov {sum}, #-1",
            "lsl {power}, {sum}, {power}",
            "ldr {sum}, [{sums}], #4",
            "smmlar {sum}, {sum}, {mantissa}, {sum}",
            "add {sum}, {sum}, {sum}, asr #31",
            "smmlsr {sum}, {sum}, {power}, {zero}",
            "ssat {sum}, #8, {sum}",
            "strb {sum}, [{out}], #1",
            "subs {count}, #1",
            "bne 2b",
            multipliers = inout(reg) multipliers => _,
            sums = inout(reg) sums.as_ptr() => _,
            out = inout(reg) out.as_mut_ptr() => _,
            count = inout(reg) out.len() => _,
            step = in(reg) multiplier_step,
            zero = in(reg) filters.output.zero_point() as i32,
            sum = out(reg) _,
            mantissa = out(reg) _,
            power = out(reg) _,
            options(nostack),
        );
    }
}
