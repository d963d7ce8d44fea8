//! Runs kernels on arrays whose places in one buffer were planned ahead of time.
//!
//! This is what the modules that `keepdim` exports call. Each step is one short call, which keeps
//! firmware small. A wrong plan gives an error or wrong numbers, and is never undefined behaviour.
//!
//! ```
//! use keepdim_kernels::op;
//! use keepdim_kernels::planned::{Memory, Place, array};
//!
//! const X: Place<'_, f32> = Place::constant(&[1.0, 2.0, 3.0], 0, &[(3, 1)]);
//! const SQUARES: Place<'_, f32> = Place::arena(0, &[(3, 1)]);
//! const TOTAL: Place<'_, f32> = Place::arena(4, &[(1, 0)]);
//!
//! let mut words = [0; 3];
//! let mut memory = Memory::new(&mut words);
//! memory.unary(op::Square, &X, &SQUARES);
//! memory.reduce(op::Sum, &SQUARES, &[0], &TOTAL);
//! memory.finish()?;
//! assert_eq!(array::<f32, 1>(&words, 4), &[14.0]);
//! # Ok::<(), keepdim_kernels::Error>(())
//! ```

mod calls;
mod floats;
mod layers;
mod steps;
pub(crate) mod strips;
mod windows;

pub use calls::Operands;
pub use strips::{Cut, Strip};

use crate::{Error, Number, Operand, Result, View};
use bytemuck::{cast_slice, cast_slice_mut};
use core::ops::Range;
use keepdim_shape::{Integers, Layout, Shape};

const MISPLACED: Error =
    Error::argument("a planned array is outside the arena, or overlaps the result");

/// Where an array lies: an offset, and a size and a stride for each axis, all in elements.
///
/// The result of a step is dense and row-major, and shares no word of 8 bytes with another operand.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a, T> {
    constant: Option<&'a [T]>,
    offset: usize,
    axes: &'a [(usize, isize)],
}

impl<'a, T> Place<'a, T> {
    /// An array in the arena.
    pub const fn arena(offset: usize, axes: &'a [(usize, isize)]) -> Self {
        Self { constant: None, offset, axes }
    }

    /// An array within `elements`.
    pub const fn constant(elements: &'a [T], offset: usize, axes: &'a [(usize, isize)]) -> Self {
        Self { constant: Some(elements), offset, axes }
    }

    fn shape(&self) -> Result<Shape> {
        shape(self.axes)
    }
}

fn shape(axes: &[(usize, isize)]) -> Result<Shape> {
    Ok(Shape::new(axes.iter().map(|&(size, _)| size).collect::<Integers>())?)
}

fn layout(axes: &[(usize, isize)], offset: usize, len: usize) -> Result<Layout> {
    Ok(Layout::new(
        shape(axes)?,
        axes.iter().map(|&(_, stride)| stride).collect::<Integers>(),
        offset,
        len,
    )?)
}

/// An arena during one run. After a step fails, the later ones do nothing.
#[derive(Debug)]
pub struct Memory<'a> {
    words: &'a mut [u64],
    outcome: Result,
}

/// What a step may read: the arena but for its result.
struct Rest<'a> {
    before: &'a [u64],
    /// The words of the result.
    gap: Range<usize>,
    after: &'a [u64],
}

type Kernel<'f, U> = dyn Fn(&Rest<'_>, &mut [U]) -> Result + 'f;

impl<'a> Memory<'a> {
    /// Starts a run over `words`.
    pub fn new(words: &'a mut [u64]) -> Self {
        Self { words, outcome: Ok(()) }
    }

    /// The error of the step that failed, if one did.
    pub fn finish(self) -> Result {
        self.outcome
    }

    // Where it is inlined, the compiler sees which kernel it calls, and with which constants.
    #[inline]
    fn step<U: Number>(&mut self, out: &Place<'_, U>, step: &Kernel<'_, U>) {
        if self.outcome.is_ok() {
            let len = out.axes.iter().fold(1, |len: usize, &(size, _)| len.saturating_mul(size));
            let (each, start) = (8 / size_of::<U>(), out.offset % (8 / size_of::<U>()));
            let end = start.wrapping_add(len);
            self.outcome = match split(self.words, out.offset / each, end.div_ceil(each)) {
                Some((rest, words)) if start <= end => {
                    step(&rest, &mut cast_slice_mut(words)[start..end])
                }
                _ => Err(MISPLACED),
            };
        }
    }
}

/// The `len` words from `start` on, and the others.
fn split(words: &mut [u64], start: usize, len: usize) -> Option<(Rest<'_>, &mut [u64])> {
    let (before, rest) = words.split_at_mut_checked(start)?;
    let (middle, after) = rest.split_at_mut_checked(len)?;
    Some((Rest { gap: before.len()..before.len() + middle.len(), before, after }, middle))
}

impl<'a> Rest<'a> {
    /// The elements among which `place` lies, and its offset in those.
    fn locate<T: Number>(&self, place: &Place<'a, T>) -> (&'a [T], usize) {
        match (place.constant, place.offset.checked_sub(self.gap.end * (8 / size_of::<T>()))) {
            (Some(elements), _) => (elements, place.offset),
            (None, Some(offset)) => (cast_slice(self.after), offset),
            (None, None) => (cast_slice(self.before), place.offset),
        }
    }

    fn view<T: Number>(&self, place: &Place<'a, T>) -> Result<View<'a, T>> {
        let (data, offset) = self.locate(place);
        View::strided(data, layout(place.axes, offset, data.len())?)
    }

    /// As [`view`](Self::view), for a kernel that can work in place.
    fn operand<T: Number>(&self, place: &Place<'a, T>) -> Result<Operand<'a, T>> {
        if place.constant.is_none() && self.gap.contains(&(place.offset / (8 / size_of::<T>()))) {
            return place.shape().map(Operand::output);
        }
        self.view(place).map(Operand::from)
    }
}

/// What a module tells its hook. The number is a position in the module's `LAYERS`. A layer that runs in strips begins and
/// ends once for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The layer is about to run.
    Begin(usize),
    /// It has run.
    End(usize),
}

/// The first `len` words of an `arena` that a caller has lent, if it has so many.
pub fn first_words(arena: &mut [u64], len: usize) -> Result<&mut [u64]> {
    let found = arena.len();
    arena.get_mut(..len).ok_or(Error::Length { expected: len, found })
}

/// The `N` elements of `words` from `offset` on.
///
/// # Panics
/// If they are not all there. An exported module passes constants that fit.
pub fn array<T: Number, const N: usize>(words: &[u64], offset: usize) -> &[T; N] {
    cast_slice(words)[offset..].first_chunk().expect("the array is in the arena")
}

/// Lends several arrays of an arena at once, to be written.
#[derive(Debug)]
pub struct Arrays<'a> {
    rest: &'a mut [u64],
    start: usize,
}

impl<'a> Arrays<'a> {
    /// Starts before the first of `words`.
    pub fn new(words: &'a mut [u64]) -> Self {
        Self { rest: words, start: 0 }
    }

    /// The `N` elements from `offset` on, which starts a word.
    ///
    /// # Panics
    /// If they are not all there, or not after those that were taken before.
    pub fn take<T: Number, const N: usize>(&mut self, offset: usize) -> &'a mut [T; N] {
        let (first, len) = (offset * size_of::<T>() / 8, (N * size_of::<T>()).div_ceil(8));
        let (taken, rest) = core::mem::take(&mut self.rest)[first - self.start..].split_at_mut(len);
        (self.rest, self.start) = (rest, first + len);
        cast_slice_mut(taken).first_chunk_mut().expect("the words hold the array")
    }
}
