//! The steps that run [`int8`] layers. Their operands are dense and row-major, at any offset,
//! except those of a copy, of a broadcast and of frames.

use super::{MISPLACED, Memory, Place, Rest};
use crate::int8::{
    self, Add, Filters, FrameFilters, Geometry, Mean, Mul, Output, Quantization, Softmax, Table,
};
use crate::view::step;
use crate::{Error, Number, Result};
use bytemuck::cast_slice_mut;
use core::ops::Range;

/// A shorter run is not worth a call of `memcpy`.
const SHORTEST_RUN: usize = 8;

type Plain<'f, T, U> = dyn Fn(&[T], &mut [U]) -> Result + 'f;
/// It takes the input, the result and the scratch.
type WithScratch<'f> = dyn Fn(&[i8], &mut [i8], &mut [i8]) -> Result + 'f;

impl<T> Place<'_, T> {
    /// The elements of a dense array. If it is not dense, they are a range that no slice has.
    #[inline(never)]
    pub(super) fn range(&self) -> Range<usize> {
        let len = self.axes.iter().rev().fold(1, |len: usize, &(size, stride)| {
            if size == 1 || stride as usize == len { len.saturating_mul(size) } else { usize::MAX }
        });
        self.offset..self.offset.saturating_add(len)
    }
}

impl<'a> Rest<'a> {
    /// As [`view`](Self::view), for a dense array. It links none of the code for layouts.
    pub(super) fn slice<T: Number>(&self, place: &Place<'a, T>) -> Result<&'a [T]> {
        let (elements, offset) = self.locate(place);
        elements.get(offset..).and_then(|rest| rest.get(..place.range().len())).ok_or(MISPLACED)
    }
}

/// An offset, and the axes that are still to be walked from it.
type Walk<'a> = (usize, &'a [(usize, isize)]);

/// Copies a run at a time where it can. It gives `None` for a position that is out of range.
fn copy_runs(
    x: &[i8],
    (from, axes): Walk<'_>,
    out: &mut [i8],
    (to, to_axes): Walk<'_>,
) -> Option<()> {
    match (axes, to_axes) {
        ([], []) => *out.get_mut(to)? = *x.get(from)?,
        (&[(len, 0)], [(_, 1)]) => out.get_mut(to..)?.get_mut(..len)?.fill(*x.get(from)?),
        (&[(len, 1)], [(_, 1)]) if len >= SHORTEST_RUN => {
            out.get_mut(to..)?.get_mut(..len)?.copy_from_slice(x.get(from..)?.get(..len)?);
        }
        (&[(len, stride), ref inner @ ..], &[(_, to_stride), ref to_inner @ ..]) => {
            for k in 0..len {
                let (from, to) = (step(from, k, stride), step(to, k, to_stride));
                if inner.is_empty() {
                    *out.get_mut(to)? = *x.get(from)?;
                } else {
                    copy_runs(x, (from, inner), out, (to, to_inner))?;
                }
            }
        }
        _ => return None,
    }
    Some(())
}

impl Memory<'_> {
    #[inline(never)]
    fn layer<T: Number, U: Number>(
        &mut self,
        x: &Place<'_, T>,
        out: &Place<'_, U>,
        kernel: &Plain<'_, T, U>,
    ) {
        self.step(out, &|rest, out| kernel(rest.slice(x)?, out));
    }

    #[inline(never)]
    fn layer_with_scratch(&mut self, places: [&Place<'_, i8>; 3], kernel: &WithScratch<'_>) {
        if self.outcome.is_ok() {
            let [x, scratch, out] = places;
            let ranges =
                [if x.constant.is_some() { 0..0 } else { x.range() }, scratch.range(), out.range()];
            self.outcome = match cast_slice_mut(self.words).get_disjoint_mut(ranges) {
                Ok([input, scratch, out]) => x
                    .constant
                    .map_or(Some(&*input), |elements| elements.get(x.range()))
                    .map_or(Err(MISPLACED), |input| kernel(input, out, scratch)),
                Err(_) => Err(MISPLACED),
            };
        }
    }
}

macro_rules! convolutions {
    ($($step:ident: $kernel:ident;)*) => {$(
        #[doc = concat!("[`int8::", stringify!($kernel), "`].")]
        #[inline(never)]
        pub fn $step(&mut self, geometry: &Geometry, filters: &Filters<'_>, x: &Place<'_, i8>, scratch: &Place<'_, i8>, out: &Place<'_, i8>) {
            self.layer_with_scratch([x, scratch, out], &|x, out, scratch| int8::$kernel(geometry, filters, x, out, scratch));
        }
    )*};
}

macro_rules! pools {
    ($($step:ident: $kernel:ident($($fill:ident)?);)*) => {$(
        #[doc = concat!("[`int8::", stringify!($kernel), "`].")]
        #[inline(never)]
        pub fn $step(&mut self, geometry: &Geometry, output: &Output, $($fill: i8,)? x: &Place<'_, i8>, out: &Place<'_, i8>) {
            self.layer(x, out, &|x, out| int8::$kernel(geometry, *output, $($fill,)? x, out));
        }
    )*};
}

/// Each row: the step, the method that it calls, and how that takes its operands.
macro_rules! arithmetic {
    ($($step:ident: $layer:ident::$method:ident, $operand:ident;)*) => {$(
        #[doc = concat!("[`", stringify!($layer), "::", stringify!($method), "`].")]
        #[inline(never)]
        pub fn $step(&mut self, layer: &$layer, a: &Place<'_, i8>, b: &Place<'_, i8>, out: &Place<'_, i8>) {
            self.step(out, &|rest, out| layer.$method(rest.$operand(a)?, rest.$operand(b)?, out));
        }
    )*};
}

// None is inlined, so that a run's stack is that of its deepest step and not the sum of several.
impl Memory<'_> {
    convolutions! {
        convolve_int8: convolve;
        convolve_depthwise_int8: convolve_depthwise;
    }

    /// [`int8::dense`] of one row. Several rows are a [convolution](Self::convolve_int8) of images
    /// with one pixel.
    #[inline(never)]
    pub fn dense_int8(
        &mut self,
        filters: &Filters<'_>,
        x: &Place<'_, i8>,
        scratch: &Place<'_, i8>,
        out: &Place<'_, i8>,
    ) {
        self.layer_with_scratch([x, scratch, out], &|x, out, scratch| {
            if x.len() != filters.depth() {
                return Err(Error::Length { expected: filters.depth(), found: x.len() });
            }
            int8::dense(filters, x, out, scratch)
        });
    }

    /// [`FrameFilters::run`]. Each row of `x` is dense, and they are evenly spaced.
    #[inline(never)]
    pub fn filter_frames_int8(
        &mut self,
        filters: &FrameFilters<'_>,
        x: &Place<'_, i8>,
        out: &Place<'_, i8>,
    ) {
        self.step(out, &|rest, out| {
            let rows = x.axes.iter().rev().skip(1).find(|&&(size, _)| size > 1);
            let (elements, offset) = rest.locate(x);
            filters.run(
                elements.get(offset..).ok_or(MISPLACED)?,
                rows.map_or(0, |&(_, step)| step as usize),
                out,
            )
        });
    }

    pools! {
        max_pool_int8: max_pool();
        max_pool_filled_int8: max_pool_filled(fill);
        average_pool_int8: average_pool();
        average_pool_filled_int8: average_pool_filled(fill);
    }

    arithmetic! {
        add_int8: Add::run, slice;
        mul_int8: Mul::run, slice;
        add_broadcast_int8: Add::broadcast, view;
        mul_broadcast_int8: Mul::broadcast, view;
    }

    /// As [`copy_into`](Self::copy_into), for `x` of the shape of `part`, and much faster where the
    /// last axis of both is dense. The exporter merges axes so that it is as long as it can be.
    #[inline(never)]
    pub fn copy_int8(&mut self, x: &Place<'_, i8>, part: &Place<'_, i8>, out: &Place<'_, i8>) {
        self.step(out, &|rest, elements| {
            let ((source, from), to) = (rest.locate(x), part.offset.wrapping_sub(out.offset));
            copy_runs(source, (from, x.axes), elements, (to, part.axes)).ok_or(MISPLACED)
        });
    }

    /// [`Mean::run`].
    #[inline(never)]
    pub fn mean_int8(&mut self, mean: &Mean, x: &Place<'_, i8>, inner: usize, out: &Place<'_, i8>) {
        self.layer(x, out, &|x, out| mean.run(x, inner, out));
    }

    /// [`Softmax::run`].
    #[inline(never)]
    pub fn softmax_int8(
        &mut self,
        softmax: &Softmax,
        x: &Place<'_, i8>,
        size: usize,
        out: &Place<'_, i8>,
    ) {
        self.layer(x, out, &|x, out| softmax.run(x, size, out));
    }

    /// [`Table::run`]. `x` may be `out`.
    #[inline(never)]
    pub fn look_up_int8(&mut self, table: &Table, x: &Place<'_, i8>, out: &Place<'_, i8>) {
        let is_in_place = x.constant.is_none() && x.range() == out.range();
        self.step(out, &|rest, out| {
            if is_in_place {
                table.run_in_place(out);
                return Ok(());
            }
            table.run(rest.slice(x)?, out)
        });
    }

    /// [`Quantization::quantize`].
    #[inline(never)]
    pub fn quantize(&mut self, to: &Quantization, x: &Place<'_, f32>, out: &Place<'_, i8>) {
        self.layer(x, out, &|x, out| to.quantize(x, out));
    }

    /// [`Quantization::dequantize`].
    #[inline(never)]
    pub fn dequantize(&mut self, from: &Quantization, x: &Place<'_, i8>, out: &Place<'_, f32>) {
        self.layer(x, out, &|x, out| from.dequantize(x, out));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::int8::Multiplier;
    use crate::planned::array;

    /// One filter that adds its two inputs.
    const SUM: Filters<'_> =
        Filters::new(&[0, 0x0101], 2, &[Multiplier::new(1 << 30, 1)], 0, Output::new(0, -128, 127));

    #[test]
    fn a_wrong_plan_is_an_error() {
        let run = |x: Place<'_, i8>, scratch| {
            let mut words = [u64::from_ne_bytes([1, 2, 3, 4, 5, 6, 7, 8]); 4];
            let mut memory = Memory::new(&mut words);
            let (scratch, out) = (Place::arena(scratch, &[(16, 1)]), Place::arena(8, &[]));
            memory.dense_int8(&SUM, &x, &scratch, &out);
            memory.finish().map(|()| array::<i8, 1>(&words, 8)[0])
        };
        assert_eq!(run(Place::arena(3, &[(2, 1)]), 16), Ok(4 + 5));
        assert_eq!(run(Place::constant(&[10, 20, 30], 1, &[(2, 1)]), 16), Ok(50));
        // A strided input, one under the result, and scratch over the result or past the end.
        for (offset, stride, scratch) in [(0, 2, 16), (7, 1, 16), (0, 1, 8), (0, 1, 17)] {
            assert_eq!(run(Place::arena(offset, &[(2, stride)]), scratch), Err(MISPLACED));
        }
    }
}
