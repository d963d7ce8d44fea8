//! The two primitives of attention, in host memory.

use crate::backend::Source;
use crate::ops::prelude::*;
use crate::typed::floats;

/// The operands of a `call`, whose masks are its inputs from `first_mask` on.
fn operands<'a, T: kernels::Float>(
    call: &mut Call<'a>,
    p::Attend { scale, fill, reach }: p::Attend,
    first_mask: usize,
) -> kernels::Attention<'a, T> {
    let inputs = call.inputs;
    let mask = |is_bool: bool| {
        (first_mask..inputs.len()).find(|&k| (inputs[k].dtype() == DType::Bool) == is_bool)
    };
    kernels::Attention {
        query: call.view(0),
        key: call.view(1),
        value: call.view(2),
        scale: T::nearest(scale),
        allowed: mask(true).map(|position| call.view(position)),
        fill: T::nearest(fill),
        bias: mask(false).map(|position| call.view(position)),
        reach,
    }
}

fn scratch(inputs: &[Source<'_>]) -> usize {
    let [query, _, value, ..] = inputs else { return 0 };
    kernels::attention_scratch(query.shape(), value.shape())
}

impl Primitive for p::Attend {
    fn scratch(&self, inputs: &[Source<'_>], _: &Shape) -> usize {
        scratch(inputs)
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let attention = operands::<T>(call, *self, 3);
            let (out, scratch) = call.output_and_scratch();
            attention.run(out, scratch)
        }))
    }
}

impl Primitive for p::AttendAdjoint {
    fn scratch(&self, inputs: &[Source<'_>], _: &Shape) -> usize {
        scratch(inputs)
    }

    fn evaluate<B: Backend>(&self, call: &mut Call<'_>) -> Result<(), ErrorKind> {
        let Self { scale, fill, reach } = *self;
        floats!(B, call.ty.dtype, T => call.run(|call| {
            let attention = operands::<T>(call, p::Attend { scale, fill, reach }, 5);
            let (gradient, statistics) = (call.view(3), call.view(4));
            let (out, scratch) = call.output_and_scratch();
            attention.adjoint(gradient, statistics, out, scratch)
        }))
    }
}
