//! Gathering windows.

use super::{fits, onwards};

#[inline(always)]
pub fn fill(row: &mut [u32], word: u32) {
    assert!(!row.is_empty());
    // SAFETY: this writes each word of `row`.
    unsafe {
        vector_loop!(
            "vdup.32 q0, {word}",
            "dlstp.32 lr, {words}",
            "2: vstrw.32 q0, [{row}], #16",
            "letp lr, 2b";
            row = inout(reg) row.as_mut_ptr() => _,
            word = in(reg) word,
            words = in(reg) row.len(),
        );
    }
}

#[inline(always)]
pub fn copy_rows(
    from: &[i8],
    from_step: usize,
    to: &mut [i8],
    to_step: usize,
    [rows, len]: [usize; 2],
) {
    assert!(
        len > 0 && fits(rows, from_step, len, from.len()) && fits(rows, to_step, len, to.len())
    );
    // SAFETY: this reads and writes the `len` elements of each row.
    unsafe {
        vector_loop!(
            "2: dlstp.8 lr, {len}",
            "3: vldrb.u8 q0, [{from}], #16",
            "vstrb.8 q0, [{to}], #16",
            "letp lr, 3b",
            "add {from}, {from_onwards}",
            "add {to}, {to_onwards}",
            "subs {rows}, #1",
            "bne 2b";
            from = inout(reg) from.as_ptr() => _,
            to = inout(reg) to.as_mut_ptr() => _,
            rows = inout(reg) rows => _,
            from_onwards = in(reg) onwards(from_step, len),
            to_onwards = in(reg) onwards(to_step, len),
            len = in(reg) len,
        );
    }
}
