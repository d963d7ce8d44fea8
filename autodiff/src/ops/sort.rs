//! Sorting: a primitive finds positions, and a gather gives the values and their gradient.

use super::prelude::*;
use crate::backend::Source;
use crate::typed::ordered;

/// Which end comes first. NaN counts as the greatest, and equal elements keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The least first.
    Ascending,
    /// The greatest first.
    Descending,
}

impl Primitive for p::ArgTopK {
    fn scratch(&self, inputs: &[Source<'_>], output: &Shape) -> usize {
        let sizes = inputs.first().and_then(|x| x.shape().last()).zip(output.last());
        sizes.map_or(0, |(&len, &k)| kernels::arg_top_k_scratch(len, k))
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        let (x, k) = (call.input(0)?, call.ty.shape.size(-1)?);
        ordered!(B, x.dtype(), T => call.run(|call| {
            let (x, (out, scratch)) = (call.view::<T>(0), call.output_and_scratch());
            match self.largest {
                true => kernels::arg_top_k_with(op::Max, x, k, out, scratch),
                false => kernels::arg_top_k_with(op::Min, x, k, out, scratch),
            }
        }))
    }
}

impl<B: Backend> Array<B> {
    /// The first `k` elements along `axis` once sorted: the greatest with [`Order::Descending`].
    #[track_caller]
    pub fn topk(&self, k: usize, axis: impl Integer, order: Order) -> Self {
        self.op("topk", |_| Ok(self.gather(&self.argtopk(k, axis, order), axis)))
    }

    /// The `i64` positions of the elements of [`topk`](Self::topk).
    #[track_caller]
    pub fn argtopk(&self, k: usize, axis: impl Integer, order: Order) -> Self {
        self.op("argtopk", |ty| {
            let axis = ty.shape.require_size(axis, Need::AtLeast(k))?;
            let rows = self.detach().transpose(axis, -1);
            let output = Type::new(DType::I64, rows.shape()?.with_size(-1, k)?);
            let largest = order == Order::Descending;
            Ok(Self::apply_constant(p::ArgTopK { largest }, &[&rows], &output).transpose(axis, -1))
        })
    }

    /// The elements in order along `axis`.
    #[track_caller]
    pub fn sort(&self, axis: impl Integer, order: Order) -> Self {
        self.op("sort", |ty| Ok(self.topk(ty.shape.size(axis)?, axis, order)))
    }

    /// The `i64` positions that would [`sort`](Self::sort) it.
    #[track_caller]
    pub fn argsort(&self, axis: impl Integer, order: Order) -> Self {
        self.op("argsort", |ty| Ok(self.argtopk(ty.shape.size(axis)?, axis, order)))
    }
}
