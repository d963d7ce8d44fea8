//! Calls the kernel of one primitive, on this thread.

use crate::storage::Buffer;
use crate::{Backend, DType, Error, ErrorKind, Type};
use keepdim_autodiff::backend::{Call, NoTape, Op, Primitive, Source};
use keepdim_shape::Layout;
use std::convert::Infallible;

/// Writes `op` of `inputs`, which has type `ty`, to `output`.
pub(super) fn evaluate(
    op: &Op,
    inputs: &[Source<'_>],
    ty: &Type,
    output: &mut [u8],
) -> Result<(), ErrorKind> {
    // A blocked copy and a dense pass beat a pass that takes each element from another cache line.
    if let Some(position) = transposed_input(op, inputs).or_else(|| strided_rows(op, inputs)) {
        let input = &inputs[position];
        let copied = Type::new(input.dtype(), *input.layout().shape());
        let layout = Layout::contiguous(*copied.shape());
        let mut dense = Buffer::new(copied.bytes())?;
        evaluate(&Op::COPY, &[*input], &copied, &mut dense)?;
        let mut inputs = inputs.to_vec();
        inputs[position] = Source::new(input.dtype(), &layout, &dense);
        return evaluate(op, &inputs, ty, output);
    }
    let mut scratch =
        Buffer::new(op.scratch(inputs, ty.shape()).saturating_mul(ty.dtype().bytes()))?;
    run(op, &mut Call::new(inputs, ty, output).with_scratch(&mut scratch))
}

/// Runs a `call` that is ready, with no preparation.
#[inline]
pub(super) fn run(op: &Op, call: &mut Call<'_>) -> Result<(), ErrorKind> {
    op.evaluate::<AllKernels>(call)
}

/// The position of a large input of an elementwise `op` that is transposed, and so is best copied first.
#[inline]
pub(super) fn transposed_input(op: &Op, inputs: &[Source<'_>]) -> Option<usize> {
    let is_worth = inputs[0].layout().shape().count() >= 1 << 14 && op.is_elementwise();
    inputs.iter().filter(|_| is_worth).position(is_transposed)
}

/// The position of an input whose last axis is not dense, if `op` needs it to be.
#[inline]
fn strided_rows(op: &Op, inputs: &[Source<'_>]) -> Option<usize> {
    let is_strided = |layout: &Layout| {
        layout.shape().count() > 0
            && layout.axes().next_back().is_some_and(|(size, stride)| size > 1 && stride != 1)
    };
    op.needs_dense_rows().then(|| inputs.iter().position(|input| is_strided(input.layout())))?
}

fn is_transposed(input: &Source<'_>) -> bool {
    let mut axes = input.layout().axes().filter(|&(size, _)| size >= 16);
    axes.next_back().is_some_and(|(_, stride)| stride.unsigned_abs() >= 16)
        && input.layout().strides().last().is_some_and(|stride| stride.unsigned_abs() >= 16)
        && axes.any(|(_, stride)| stride == 1)
}

/// [`Primitive::evaluate`] asks a back end which kernels to link. This one wants them all, and has no values.
#[derive(Clone, Debug)]
enum AllKernels {}

impl Backend for AllKernels {
    type Device = Infallible;
    type Value = Infallible;
    type Tape = NoTape;
    const DTYPES: &'static [DType] = DType::ALL;
    const MAY_ALLOCATE: bool = true;

    fn device(value: &Infallible) -> Infallible {
        *value
    }

    fn inspect(value: &Infallible) -> Result<Type, Error> {
        match *value {}
    }

    fn fail(device: &Infallible, _: Error) -> Infallible {
        *device
    }

    fn upload(
        device: &Infallible,
        _: &Type,
        _: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Infallible, ErrorKind> {
        match *device {}
    }

    fn download(value: &Infallible, _: usize, _: &mut [u8]) -> Result<(), Error> {
        match *value {}
    }

    fn apply<P: Primitive>(
        _: &P,
        inputs: &[&Infallible],
        _: &Type,
    ) -> Result<Infallible, ErrorKind> {
        match *inputs[0] {}
    }
}
