//! The vectors of the int8 kernels. They have eight lanes on every instruction set.
//!
//! Products are of 16-bit numbers, two to a lane. The instructions that multiply bytes directly either saturate
//! or are missing from many processors, and results must be the same everywhere.

use super::Isa;
use crate::int8::{Multiplier, Output};

pub(crate) const LANES: usize = 8;

/// An instruction set with integer vectors. Its arithmetic wraps.
pub(crate) trait Integers: Isa {
    /// An `i32` in each lane.
    type Words: Copy;
    /// Two `i16` in each lane.
    type Pairs: Copy;
    /// A [`Multiplier`] in each lane.
    type Scale: Copy;

    fn splat(self, value: i32) -> Self::Words;
    fn load(self, values: &[i32; LANES]) -> Self::Words;
    fn store(self, words: Self::Words, values: &mut [i32; LANES]);
    fn widen(self, bytes: &[i8; LANES]) -> Self::Words;
    fn add(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn mul(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// Lane `k` is the sum of all the lanes of vector `k`.
    fn totals(self, vectors: [Self::Words; LANES]) -> Self::Words;

    /// Writes each byte as 16 bits.
    fn widen_into(self, bytes: &[i8; 2 * LANES], wide: &mut [i16; 2 * LANES]);
    /// The same pair in every lane.
    fn repeat(self, pair: &[i16; 2]) -> Self::Pairs;
    /// Each two neighbours make a pair.
    fn neighbours(self, bytes: &[i8; 2 * LANES]) -> Self::Pairs;
    /// Lane `k` is the pair of `first[k]` and `second[k]`.
    fn zip(self, first: &[i8; LANES], second: &[i8; LANES]) -> Self::Pairs;
    /// Lane `j` of vector `k` becomes lane `k` of vector `j`.
    fn transpose(self, vectors: [Self::Pairs; LANES]) -> [Self::Pairs; LANES];
    /// In each lane, `sums + a[0] * b[0] + a[1] * b[1]`.
    fn dot(self, sums: Self::Words, a: Self::Pairs, b: Self::Pairs) -> Self::Words;

    /// From each [`Multiplier::mantissa`] and [`Multiplier::shift`].
    fn scale(self, mantissas: Self::Words, shifts: Self::Words) -> Self::Scale;
    /// [`Multiplier::apply`] in each lane.
    fn rescale(self, words: Self::Words, by: &Self::Scale) -> Self::Words;
    /// Adds the output's zero point to each lane of both vectors, and clamps it.
    fn finish(self, words: [Self::Words; 2], output: Output) -> [i8; 2 * LANES];

    /// The same multiplier in every lane.
    #[inline(always)]
    fn uniform_scale(self, by: Multiplier) -> Self::Scale {
        self.scale(self.splat(by.mantissa()), self.splat(by.shift()))
    }
}

/// The integer vectors of the current [`Level`](super::Level), unless that is the portable one.
#[inline]
pub(crate) fn current() -> Option<impl Integers> {
    #[cfg(target_arch = "x86_64")]
    return super::narrow();
    #[cfg(target_arch = "aarch64")]
    super::current()
}
