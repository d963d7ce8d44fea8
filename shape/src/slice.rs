//! Python-style slices of one axis.

use crate::{Error, Integer, Result};
use core::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// Part of an axis, as in Python: negative bounds count from the end, and bounds past the ends
/// are clipped. Rust ranges convert to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    start: Option<isize>,
    stop: Option<isize>,
    step: isize,
    includes_stop: bool,
}

/// Gives a range a step. A negative one walks from the start down to the stop, as in Python, so
/// `step(.., -1)` reverses an axis.
pub fn step(range: impl Into<Slice>, step: impl Integer) -> Slice {
    Slice { step: step.saturate(), ..range.into() }
}

impl Slice {
    /// Python's `start:stop:step`.
    pub const fn new(start: Option<isize>, stop: Option<isize>, step: isize) -> Self {
        Self { start, stop, step, includes_stop: false }
    }

    /// The positions that it picks on an axis of this size.
    pub fn resolve(&self, size: usize) -> Result<Span> {
        if self.step == 0 {
            return Err(Error::Argument("a slice's step must not be 0"));
        }
        let (size, direction) = (size.saturate(), self.step.signum());
        // Going down, -1 stands for the place before the first element.
        let (low, high) = if direction > 0 { (0, size) } else { (-1, size - 1) };
        let (first, past) = if direction > 0 { (low, high) } else { (high, low) };
        let place = |bound: isize, shift: isize| {
            let absolute = if bound < 0 { bound + size } else { bound };
            absolute.saturating_add(shift).clamp(low, high)
        };
        let start = self.start.map_or(first, |start| place(start, 0));
        let shift = if self.includes_stop { direction } else { 0 };
        let stop = self.stop.map_or(past, |stop| place(stop, shift));
        let distance = ((stop - start) * direction).max(0).unsigned_abs();
        let len = distance.div_ceil(self.step.unsigned_abs());
        Ok(Span {
            start: if len == 0 { 0 } else { start.unsigned_abs() },
            step: if len > 1 { self.step } else { 1 },
            len,
        })
    }
}

/// Evenly spaced positions on an axis: a [`Slice`] once the size is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    start: usize,
    step: isize,
    len: usize,
}

impl Span {
    /// The first position, or 0 if there is none.
    pub fn start(&self) -> usize {
        self.start
    }

    /// The distance from each position to the next.
    pub fn step(&self) -> isize {
        self.step
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no position.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The highest position, if there is one.
    pub(crate) fn highest(&self) -> Option<usize> {
        let steps = self.len.checked_sub(1)?;
        Some(self.start + steps * self.step.max(0).unsigned_abs())
    }
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: if range.is_empty() { 0 } else { range.start }, step: 1, len: range.len() }
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::new(None, None, 1)
    }
}

impl<I: Integer> From<Range<I>> for Slice {
    fn from(range: Range<I>) -> Self {
        Self::new(Some(range.start.saturate()), Some(range.end.saturate()), 1)
    }
}

impl<I: Integer> From<RangeFrom<I>> for Slice {
    fn from(range: RangeFrom<I>) -> Self {
        Self::new(Some(range.start.saturate()), None, 1)
    }
}

impl<I: Integer> From<RangeTo<I>> for Slice {
    fn from(range: RangeTo<I>) -> Self {
        Self::new(None, Some(range.end.saturate()), 1)
    }
}

impl<I: Integer> From<RangeInclusive<I>> for Slice {
    fn from(range: RangeInclusive<I>) -> Self {
        Self { includes_stop: true, ..Self::from(*range.start()..*range.end()) }
    }
}

impl<I: Integer> From<RangeToInclusive<I>> for Slice {
    fn from(range: RangeToInclusive<I>) -> Self {
        Self { includes_stop: true, ..Self::from(..range.end) }
    }
}
