//! Reductions and running sums.
//!
//! A primitive reduction always keeps its axes, and dropping them is a reshape afterwards. So no
//! rule ever has to put an axis back.

use super::prelude::*;
use crate::typed::{numbers, ordered};
use keepdim_shape::{Permutation, Reduction, step};

impl Primitive for p::Sum {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        numbers!(B, call.ty.dtype, T => call.reduce::<T>(&const { kernels::ReduceKernel::of::<op::Sum>() }, self.axes))
    }
}

impl Rule for p::Sum {
    fn rule<B: Backend>(&self, g: Array<B>, _: &Saved<B>) -> Array<B> {
        g.stretch(&self.from)
    }
}

macro_rules! extremes {
    ($($name:ident $position:ident),*) => {$(
        impl Primitive for p::$name {
            fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
                ordered!(B, call.ty.dtype, T => call.reduce::<T>(&const { kernels::ReduceKernel::of::<op::$name>() }, self.axes))
            }
        }

        impl Rule for p::$name {
            fn saves(_: usize) -> Saves {
                Saves::input(0).and(Saves::OUTPUT)
            }

            fn rule<B: Backend>(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
                let x = at.input(0);
                let wins = x.eq(at.output()).logical_or(x.isnan());
                let winners = wins.select(g.full_like(1), 0).sum(keep(self.axes));
                wins.select(g / winners, 0)
            }
        }

        impl Primitive for p::$position {
            fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
                let x = call.input(0)?;
                ordered!(B, x.dtype(), T => call.run(|call| kernels::arg_reduce(op::$name, call.view::<T>(0), self.axis, call.output())))
            }
        }
    )*};
}
extremes!(Max ArgMax, Min ArgMin);

impl Primitive for p::CumSum {
    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        numbers!(B, call.ty.dtype, T => call.run(|call| kernels::cumsum(call.view::<T>(0), self.axis, call.output())))
    }
}

impl Rule for p::CumSum {
    fn rule<B: Backend>(&self, g: Array<B>, _: &Saved<B>) -> Array<B> {
        g.flip(self.axis).cumsum(self.axis).flip(self.axis)
    }
}

impl<B: Backend> Array<B> {
    /// Runs a public reduction. `body` gets the plan and the type of its result, which keeps its axes.
    #[track_caller]
    #[inline(always)]
    pub(crate) fn reduction(
        &self,
        name: &'static str,
        axes: Axes,
        takes: Takes,
        body: impl FnOnce(&Reduction, &Type) -> Result<Self>,
    ) -> Self {
        self.op(name, |ty| {
            takes.check(ty.dtype)?;
            let plan = Reduction::new(&ty.shape, axes)?;
            Ok(body(&plan, &ty.with_shape(plan.kept()))?.reshaped(plan.output()))
        })
    }

    /// The sum over `axes`, which stay.
    pub(crate) fn summed(&self, axes: AxisSet) -> Self {
        let mut ty = self.known();
        let from = ty.shape;
        ty.shape = from.reduced(axes);
        if ty.shape == from {
            self.clone()
        } else {
            Self::apply(p::Sum { axes, from }, &[self], &ty)
        }
    }

    /// The array with `axes` moved to the end as one.
    fn with_last(&self, plan: &Reduction) -> Result<Self> {
        let order = Permutation::move_last(plan.axes(), &self.shape()?);
        Ok(self.permuted(order).reshaped(&Shape::new([plan.kept().count(), plan.count()])?))
    }

    /// The sum over `axes`: `-1`, `[0, 2]`, `..` for all, or any of those inside [`keep`], which leaves
    /// them with size 1. It stays accurate however long they are.
    ///
    /// ```
    /// # use keepdim::prelude::*;
    /// let x = Tensor::new([[1.0, 3.0], [2.0, 6.0]]);
    /// assert_eq!(x.sum(0).to_vec::<f64>()?, [3.0, 9.0]);
    /// assert_eq!((&x / x.sum(keep(-1))).to_vec::<f64>()?, [0.25, 0.75, 0.25, 0.75]);
    /// # Ok::<(), keepdim::Error>(())
    /// ```
    #[track_caller]
    pub fn sum(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("sum", axes.into(), Takes::Numbers, |plan, _| Ok(self.summed(plan.axes())))
    }

    /// The product over `axes`. No derivative divides by an element, so all are exact at zeros.
    #[track_caller]
    pub fn prod(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("prod", axes.into(), Takes::Numbers, |plan, kept| {
            let (mut factors, mut len) = (self.with_last(plan)?, plan.count());
            let mut product = self.device().full([kept.shape.count(), 1], 1, kept.dtype);
            while len > 0 {
                if len % 2 == 1 {
                    product *= factors.slice(-1.., 1);
                }
                len /= 2;
                // Neighbours pair up, so partial products stay near those of a running product.
                factors =
                    factors.slice(step(..2 * len, 2), 1) * factors.slice(step(1..2 * len, 2), 1);
            }
            Ok(product.reshaped(&kept.shape))
        })
    }

    /// The greatest element over `axes`. NaN wins, ties share the gradient evenly, and an empty
    /// axis is an error.
    #[track_caller]
    pub fn max(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("max", axes.into(), Takes::Any, |plan, kept| {
            plan.require_elements()?;
            Ok(Self::apply(p::Max { axes: plan.axes() }, &[self], kept))
        })
    }

    /// The least element over `axes`. See [`max`](Self::max).
    #[track_caller]
    pub fn min(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("min", axes.into(), Takes::Any, |plan, kept| {
            plan.require_elements()?;
            Ok(Self::apply(p::Min { axes: plan.axes() }, &[self], kept))
        })
    }

    /// The `i64` position of the greatest element. The first wins a tie, and NaN beats every number.
    /// Over several axes, it counts through them in row-major order.
    #[track_caller]
    pub fn argmax(&self, axes: impl Into<Axes>) -> Self {
        self.locate("argmax", axes.into(), |axis| p::ArgMax { axis })
    }

    /// The `i64` position of the least element. See [`argmax`](Self::argmax).
    #[track_caller]
    pub fn argmin(&self, axes: impl Into<Axes>) -> Self {
        self.locate("argmin", axes.into(), |axis| p::ArgMin { axis })
    }

    #[track_caller]
    fn locate<P: Primitive>(
        &self,
        name: &'static str,
        axes: Axes,
        primitive: fn(usize) -> P,
    ) -> Self {
        self.reduction(name, axes, Takes::Any, |plan, kept| {
            plan.require_elements()?;
            let (x, axis) = match plan.axes().iter().next() {
                Some(axis) if plan.axes() == AxisSet::single(axis) => (self.clone(), axis),
                _ => (self.detach().with_last(plan)?, 1),
            };
            let output = Type::new(DType::I64, x.shape()?.reduced(AxisSet::single(axis)));
            Ok(Self::apply_constant(primitive(axis), &[&x], &output).reshaped(&kept.shape))
        })
    }

    /// Whether any `bool` over `axes` is true.
    #[track_caller]
    pub fn any(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("any", axes.into(), Takes::Bools, |plan, kept| match plan.count() {
            0 => Ok(self.device().constant(kept, false.into())),
            _ => Ok(self.max(keep(plan.axes()))),
        })
    }

    /// Whether every `bool` over `axes` is true.
    #[track_caller]
    pub fn all(&self, axes: impl Into<Axes>) -> Self {
        self.reduction("all", axes.into(), Takes::Bools, |plan, kept| match plan.count() {
            0 => Ok(self.device().constant(kept, true.into())),
            _ => Ok(self.min(keep(plan.axes()))),
        })
    }

    /// The running sum along `axis`.
    #[track_caller]
    pub fn cumsum(&self, axis: impl Integer) -> Self {
        self.op("cumsum", |ty| {
            Takes::Numbers.check(ty.dtype)?;
            Ok(Self::apply(p::CumSum { axis: ty.shape.axis(axis)? }, &[self], ty))
        })
    }

    /// The running product along `axis`. No derivative divides by an element, so all are exact at zeros.
    #[track_caller]
    pub fn cumprod(&self, axis: impl Integer) -> Self {
        self.op("cumprod", |ty| {
            Takes::Numbers.check(ty.dtype)?;
            Ok(self.running_product(ty.shape.axis(axis)?))
        })
    }

    /// The running product of neighbouring pairs is the result at the odd positions. One more factor gives the others.
    fn running_product(&self, axis: usize) -> Self {
        let size = self.known().shape.size(axis).unwrap_or(0);
        if size < 2 {
            return self.clone();
        }
        let every_other = |range| self.slice(step(range, 2), axis);
        let odd = (every_other(0..size - 1) * every_other(1..size)).running_product(axis);
        let even = odd.slice(..(size - 1) / 2, axis) * every_other(2..size);
        let mut product = self.clone();
        product.set_slice(step(1.., 2), axis, odd);
        product.set_slice(step(2.., 2), axis, even);
        product
    }
}
