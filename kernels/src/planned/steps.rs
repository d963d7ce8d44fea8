//! The steps of a plan. Each calls the kernel of its name, with places for its arrays, and the
//! result's place last. A `bool` is a `u8` that is 0 or 1.

use super::{Memory, Place, layout};
use crate::op::{self, BinaryOp, CompareOp, Extreme, ReduceOp, UnaryOp};
use crate::{BinaryKernel, Error, Float, Number, ReduceKernel, Result, UnaryKernel, View};
use keepdim_shape::{Convolution, Spacing};
use num_traits::AsPrimitive;

type Single<'f, T, U> = dyn Fn(View<'_, T>, &mut [U]) -> Result + 'f;
type Pair<'f, T, I, U> = dyn Fn(View<'_, T>, View<'_, I>, &mut [U]) -> Result + 'f;

/// Each row: the kernel, and its operands `a` and `b` and its result `y` as input, weight and output.
macro_rules! convolutions {
    ($($kernel:ident: |$a:ident, $b:ident, $y:ident| $order:expr;)*) => {$(
        #[doc = concat!("[`", stringify!($kernel), "`](crate::", stringify!($kernel), "), with no scratch.")]
        pub fn $kernel<T: Float>(&mut self, a: &Place<'_, T>, b: &Place<'_, T>, spacing: &Spacing, groups: usize, out: &Place<'_, T>) {
            self.pair(a, b, out, &|a, b, elements| {
                let ($a, $b, $y) = (a.shape(), b.shape(), &out.shape()?);
                crate::$kernel(&Convolution::between($order, spacing, groups)?, a, b, elements, &mut [])
            });
        }
    )*};
}

// The kernel passes through these as a value, so that each is linked once for a type.
impl Memory<'_> {
    fn single<T: Number, U: Number>(
        &mut self,
        x: &Place<'_, T>,
        out: &Place<'_, U>,
        kernel: &Single<'_, T, U>,
    ) {
        self.step(out, &|rest, out| kernel(rest.view(x)?, out));
    }

    fn pair<T: Number, I: Number, U: Number>(
        &mut self,
        a: &Place<'_, T>,
        b: &Place<'_, I>,
        out: &Place<'_, U>,
        kernel: &Pair<'_, T, I, U>,
    ) {
        self.step(out, &|rest, out| kernel(rest.view(a)?, rest.view(b)?, out));
    }

    #[inline(never)]
    fn run_unary<T: Number>(
        &mut self,
        x: &Place<'_, T>,
        out: &Place<'_, T>,
        kernel: &UnaryKernel<T>,
    ) {
        self.step(out, &|rest, out| {
            kernel.run(rest.operand(x).as_ref().map_err(Clone::clone)?, out)
        });
    }

    #[inline(never)]
    fn run_binary<T: Number>(
        &mut self,
        a: &Place<'_, T>,
        b: &Place<'_, T>,
        out: &Place<'_, T>,
        kernel: &BinaryKernel<T>,
    ) {
        self.step(out, &|rest, out| {
            kernel.run(
                rest.operand(a).as_ref().map_err(Clone::clone)?,
                rest.operand(b).as_ref().map_err(Clone::clone)?,
                out,
            )
        });
    }

    #[inline(never)]
    fn run_reduce<T: Number>(
        &mut self,
        x: &Place<'_, T>,
        axes: &[usize],
        out: &Place<'_, T>,
        kernel: &ReduceKernel<T>,
    ) {
        self.step(out, &|rest, out| {
            kernel.run(
                rest.view(x).as_ref().map_err(Clone::clone)?,
                axes.iter().copied().collect(),
                out,
            )
        });
    }
}

impl Memory<'_> {
    /// [`unary`](crate::unary). `x` may be `out`.
    pub fn unary<T: Number, O: UnaryOp<T>>(
        &mut self,
        _op: O,
        x: &Place<'_, T>,
        out: &Place<'_, T>,
    ) {
        self.run_unary(x, out, &const { UnaryKernel::of::<O>() });
    }

    /// [`binary`](crate::binary). Either operand may be `out`.
    pub fn binary<T: Number, O: BinaryOp<T>>(
        &mut self,
        _op: O,
        a: &Place<'_, T>,
        b: &Place<'_, T>,
        out: &Place<'_, T>,
    ) {
        self.run_binary(a, b, out, &const { BinaryKernel::of::<O>() });
    }

    /// [`compare`](crate::compare).
    pub fn compare<T: Number>(
        &mut self,
        op: impl CompareOp + Copy,
        a: &Place<'_, T>,
        b: &Place<'_, T>,
        out: &Place<'_, u8>,
    ) {
        self.pair(a, b, out, &|a, b, out| crate::compare(op, a, b, out));
    }

    /// Whether each element is anything but 0.
    pub fn nonzero<T: Number>(&mut self, x: &Place<'_, T>, out: &Place<'_, u8>) {
        self.single(x, out, &|x, out| {
            crate::compare(op::NotEqual, x, View::scalar(&T::default()), out)
        });
    }

    /// [`select`](crate::select).
    pub fn select<T: Number>(
        &mut self,
        condition: &Place<'_, u8>,
        a: &Place<'_, T>,
        b: &Place<'_, T>,
        out: &Place<'_, T>,
    ) {
        self.step(out, &|rest, out| {
            crate::select(rest.view(condition)?, rest.view(a)?, rest.view(b)?, out)
        });
    }

    /// [`cast`](crate::cast).
    pub fn cast<T: Number + AsPrimitive<U>, U: Number>(
        &mut self,
        x: &Place<'_, T>,
        out: &Place<'_, U>,
    ) {
        self.single(x, out, &|x, out| crate::cast(x, out));
    }

    /// [`map_tiles`](crate::map_tiles).
    pub fn map<T: Number, const N: usize>(
        &mut self,
        f: impl Fn([&[T]; N], &mut [T]),
        operands: [&Place<'_, T>; N],
        out: &Place<'_, T>,
    ) {
        self.step(out, &|rest, out| {
            let mut views = [View::from(&[][..]); N];
            for (view, place) in views.iter_mut().zip(operands) {
                *view = rest.view(place)?;
            }
            crate::map_tiles(&views, out, |tiles, out| f(core::array::from_fn(|k| tiles[k]), out))
        });
    }

    /// [`reduce`](crate::reduce).
    pub fn reduce<T: Number, R: ReduceOp>(
        &mut self,
        _op: R,
        x: &Place<'_, T>,
        axes: &[usize],
        out: &Place<'_, T>,
    ) {
        self.run_reduce(x, axes, out, &const { ReduceKernel::of::<R>() });
    }

    /// [`arg_reduce`](crate::arg_reduce).
    pub fn arg_reduce<T: Number>(
        &mut self,
        op: impl Extreme + Copy,
        x: &Place<'_, T>,
        axis: usize,
        out: &Place<'_, i64>,
    ) {
        self.single(x, out, &|x, out| crate::arg_reduce(op, x, axis, out));
    }

    /// [`arg_top_k`](crate::arg_top_k).
    pub fn arg_top_k<T: Number>(
        &mut self,
        op: impl Extreme + Copy,
        x: &Place<'_, T>,
        k: usize,
        out: &Place<'_, i64>,
    ) {
        self.single(x, out, &|x, out| crate::arg_top_k(op, x, k, out));
    }

    /// [`cumsum`](crate::cumsum).
    pub fn cumsum<T: Number>(&mut self, x: &Place<'_, T>, axis: usize, out: &Place<'_, T>) {
        self.single(x, out, &|x, out| crate::cumsum(x, axis, out));
    }

    /// Sets every element to 0.
    pub fn clear<T: Number>(&mut self, out: &Place<'_, T>) {
        self.step(out, &|_, out| {
            out.fill(T::zeroed());
            Ok(())
        });
    }

    /// Fills `out` with `values`, over and over.
    pub fn repeat<T: Number>(&mut self, values: &[T], out: &Place<'_, T>) {
        self.step(out, &|_, out| {
            out.iter_mut().zip(values.iter().cycle()).for_each(|(out, &value)| *out = value);
            Ok(())
        });
    }

    /// [`copy`](crate::copy).
    pub fn copy<T: Number>(&mut self, x: &Place<'_, T>, out: &Place<'_, T>) {
        self.single(x, out, &|x, out| crate::copy(x, out));
    }

    /// [`copy_into`](crate::copy_into) the `part` of `out`. The rest of it stays.
    pub fn copy_into<T: Number>(
        &mut self,
        x: &Place<'_, T>,
        part: &Place<'_, T>,
        out: &Place<'_, T>,
    ) {
        self.single(x, out, &|x, elements| {
            let offset = part
                .offset
                .checked_sub(out.offset)
                .ok_or(Error::argument("the part is outside the result"))?;
            crate::copy_into(x, elements, &layout(part.axes, offset, elements.len())?)
        });
    }

    /// [`gather`](crate::gather).
    pub fn gather<T: Number>(
        &mut self,
        x: &Place<'_, T>,
        indices: &Place<'_, i64>,
        axis: usize,
        out: &Place<'_, T>,
    ) {
        self.pair(x, indices, out, &|x, indices, out| crate::gather(x, indices, axis, out));
    }

    /// [`scatter_add`](crate::scatter_add) into zeros.
    pub fn scatter_add<T: Number>(
        &mut self,
        values: &Place<'_, T>,
        indices: &Place<'_, i64>,
        axis: usize,
        out: &Place<'_, T>,
    ) {
        self.pair(values, indices, out, &|values, indices, elements| {
            elements.fill(T::zeroed());
            crate::scatter_add(values, indices, axis, &out.shape()?, elements)
        });
    }

    /// [`matmul`](crate::matmul), with no scratch.
    pub fn matmul<T: Number>(&mut self, a: &Place<'_, T>, b: &Place<'_, T>, out: &Place<'_, T>) {
        self.pair(a, b, out, &|a, b, out| crate::matmul(a, b, out, &mut []));
    }

    convolutions! {
        convolve_input_adjoint: |a, b, y| [y, b, a];
        convolve_weight_adjoint: |a, b, y| [a, y, b];
    }

    /// [`window_argmax`](crate::window_argmax).
    pub fn window_argmax<T: Number>(
        &mut self,
        x: &Place<'_, T>,
        spacing: &Spacing,
        taps: [usize; 2],
        out: &Place<'_, i64>,
    ) {
        self.single(x, out, &|x, elements| {
            crate::window_argmax(x, &spacing.slides(x.shape(), taps, &out.shape()?)?, elements)
        });
    }
}
