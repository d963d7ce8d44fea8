//! Multipliers lie in a file as they do in memory: the mantissa, and then the shift plus 32.

#![allow(unsafe_code)]

use super::File;
use crate::int8::Multiplier;

impl<'a> File<'a> {
    /// The `len` multipliers that `slot` points to.
    pub fn multipliers(&self, slot: usize, len: usize) -> &'a [Multiplier] {
        let pairs = self.array::<[i32; 2]>(slot, len);
        // SAFETY: a `Multiplier` is two `i32` in `repr(C)`. The range of each matters to results, and not to memory.
        unsafe { core::slice::from_raw_parts(pairs.as_ptr().cast(), pairs.len()) }
    }
}

impl Multiplier {
    /// As [`File::multipliers`] reads it.
    #[doc(hidden)]
    pub fn to_pair(self) -> [i32; 2] {
        [self.mantissa(), self.shift() + 32]
    }
}
