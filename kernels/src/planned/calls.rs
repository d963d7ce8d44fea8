//! The step that runs any function of slices, and those that a model's state needs.

use super::{MISPLACED, Memory, Place, Rest};
use crate::{Number, Result, View};
use bytemuck::{cast_slice, cast_slice_mut};
use core::cell::Cell;
use core::fmt;

/// The arrays that the function of a [`call`](Memory::call) may read.
pub struct Operands<'a>(&'a Rest<'a>);

impl fmt::Debug for Operands<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operands").finish_non_exhaustive()
    }
}

impl<'a> Operands<'a> {
    /// The elements of `place`, which is dense and row-major.
    #[inline(never)]
    pub fn get<T: Number>(&self, place: &Place<'a, T>) -> Result<&'a [T]> {
        self.0.slice(place)
    }

    /// The elements of `place`, in any layout.
    pub fn view<T: Number>(&self, place: &Place<'a, T>) -> Result<View<'a, T>> {
        self.0.view(place)
    }
}

impl<'a, T: Number> Place<'a, T> {
    /// The slice at `position` on the first axis, for a loop over a sequence.
    pub fn row(&self, position: usize) -> Self {
        let (&(_, stride), axes) = self.axes.split_first().unwrap_or((&(1, 0), &[]));
        Self { offset: crate::view::step(self.offset, position, stride), axes, ..*self }
    }

    /// The same array as elements of another type of the same size, such as `u32` for `i32`.
    pub fn cast<U: Number>(&self) -> Place<'a, U> {
        const { assert!(size_of::<T>() == size_of::<U>() && align_of::<T>() == align_of::<U>()) };
        Place { constant: self.constant.map(cast_slice), offset: self.offset, axes: self.axes }
    }
}

type Function<'f, U> = dyn Fn(&Operands<'_>, &mut [U]) -> Result + 'f;

impl Memory<'_> {
    /// Calls `function` with the elements of `out`, such as to run a [`quantized`](crate::quantized) layer.
    #[inline(never)]
    pub fn call<U: Number>(&mut self, out: &Place<'_, U>, function: &Function<'_, U>) {
        self.step(out, &|rest, out| function(&Operands(rest), out));
    }

    /// Sets every element to `value`.
    pub fn fill<T: Number>(&mut self, value: T, out: &Place<'_, T>) {
        self.step(out, &|_, out| {
            out.fill(value);
            Ok(())
        });
    }

    /// Copies the dense array `x` of the arena to the start of `out`, which it may overlap. That is how a
    /// state drops its oldest rows in place.
    #[inline(never)]
    pub fn shift<T: Number>(&mut self, x: &Place<'_, T>, out: &Place<'_, T>) {
        if self.outcome.is_ok() {
            let (len, from) = (size_of_val(self.words) / size_of::<T>(), x.range());
            if from.end.max(out.offset.saturating_add(from.len())) <= len && x.constant.is_none() {
                let [from, to, len] = [
                    from.start * size_of::<T>(),
                    out.offset * size_of::<T>(),
                    from.len() * size_of::<T>(),
                ];
                move_bytes(self.words, from, to, len);
            } else {
                self.outcome = Err(MISPLACED);
            }
        }
    }
}

/// A firmware's own `memmove` takes five instructions a word. So what it can, this moves in blocks.
#[inline(never)]
fn move_bytes(words: &mut [u64], from: usize, to: usize, len: usize) {
    let mut done = 0;
    if to <= from && (from | to).is_multiple_of(8) {
        let cells = Cell::from_mut(&mut *words).as_slice_of_cells();
        let [from, to] = [from, to].map(|start| cells[start / 8..][..len / 8].as_chunks::<4>().0);
        for ([a, b, c, d], to) in from.iter().zip(to) {
            to[0].set(a.get());
            to[1].set(b.get());
            to[2].set(c.get());
            to[3].set(d.get());
        }
        done = len / 32 * 32;
    }
    if done < len {
        cast_slice_mut::<_, u8>(words).copy_within(from + done..from + len, to + done);
    }
}
