//! Memory that will be wanted next, asked for a little at a time while a loop computes.
//!
//! A burst of requests would stall the processor, and leave the memory idle afterwards.

use crate::simd::cache::{Hints, LINE, prefetch_line};
use core::ops::Range;

const MOST_RUNS: usize = 32;

/// A line, in the fixed point of [`Lookahead::rate`].
const ONE: usize = 1 << 12;

/// A queue of addresses, and the pace at which they are asked for.
#[derive(Debug, Default)]
pub struct Lookahead {
    runs: [Range<usize>; MOST_RUNS],
    /// Those of `runs` that are left.
    left: Range<usize>,
    /// The lines for each element that is computed, and the part of a line that is still due.
    rate: usize,
    due: usize,
    /// The bytes that [`Hints`] have asked for before they were due.
    early: usize,
}

impl Lookahead {
    /// Forgets what is left.
    pub fn clear(&mut self) {
        (self.left, self.early) = (0..0, 0);
    }

    /// Queues `range` of `bytes`, as far as they reach and there is room.
    #[inline]
    pub fn push(&mut self, bytes: &[u8], range: Range<usize>) {
        let (start, end) = (bytes.as_ptr().addr(), range.end.min(bytes.len()));
        if range.start < end {
            self.push_addresses(start + range.start, end - range.start);
        }
    }

    /// Queues `len` bytes from `start`, which need not be valid.
    #[inline]
    pub(crate) fn push_addresses(&mut self, start: usize, len: usize) {
        if self.left.end < MOST_RUNS {
            self.runs[self.left.end] = start / LINE * LINE..start.saturating_add(len);
            self.left.end += 1;
        }
    }

    /// Spreads the queue over the work on so many elements.
    #[inline]
    pub fn spread(&mut self, elements: usize) {
        let lines: usize =
            self.runs[self.left.clone()].iter().map(|run| run.len().div_ceil(LINE)).sum();
        self.rate = lines.saturating_mul(ONE).div_ceil(elements.max(1));
    }

    /// How often so many `elements` can be doubled, up to three times, with their share still a few lines.
    #[inline(always)]
    pub(crate) fn leisure(&self, elements: usize) -> u32 {
        (8 * ONE).ilog2().saturating_sub((elements * self.rate).max(1).ilog2() + 1).min(3)
    }

    /// Up to `bytes` from the first run, which then goes last. The processor runs ahead in each run that
    /// it sees being read, and so keeps the memory busy between two requests.
    #[inline(always)]
    fn take(&mut self, bytes: usize) -> Option<Range<usize>> {
        let Range { start, end } = self.runs[self.left.next()? % MOST_RUNS];
        let cut = start + bytes.min(end - start);
        if cut < end {
            self.runs[self.left.end % MOST_RUNS] = cut..end;
            self.left.end += 1;
        }
        Some(start..cut)
    }

    /// Hands its next `bytes`, twice, to a loop that will ask for them more evenly than this can. With
    /// nothing left, that is `idle`, which is in the cache.
    #[inline(always)]
    pub(crate) fn hints(&mut self, bytes: usize, idle: usize) -> Hints {
        let mut hints = Hints([idle; 2]);
        for start in &mut hints.0 {
            if let Some(taken) = self.take(bytes) {
                (*start, self.early) = (taken.start, self.early + bytes);
            }
        }
        hints
    }

    /// Asks for the share of so many elements.
    #[inline(always)]
    pub fn advance(&mut self, elements: usize) {
        let due = self.due + elements * self.rate;
        let (owed, early) = (due / ONE * LINE, self.early);
        (self.due, self.early) = (due % ONE, early.saturating_sub(owed));
        let mut bytes = owed.saturating_sub(early);
        while bytes > 0
            && let Some(taken) = self.take(bytes)
        {
            bytes = bytes.saturating_sub(taken.len().next_multiple_of(LINE));
            taken.step_by(LINE).for_each(prefetch_line);
        }
    }
}
