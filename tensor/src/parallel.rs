//! Cuts a large operation into parts, and shares them among threads.
//!
//! Where the cut could change the order of a sum, it depends on the shapes alone, and one thread
//! works through the same parts. So results never depend on the number of threads.

use crate::buffer::Buffer;
use crate::typed::numbers;
use crate::{DType, Dyn, ErrorKind, Type};
use keepdim_autodiff::backend::{Call, Op, Primitive, Source};
use keepdim_kernels::{View, op, reduce};
use keepdim_shape::{AxisSet, Layout, Shape};
use std::ops::Range;

/// The least work in a part, in units of one element added. An operation is cut from twice this.
/// Measured on two cores, adding or summing 2^19 elements loses by threads, and 2^20 gains 1.8 times.
pub(crate) const GRAIN: usize = 1 << 19;
pub(crate) const MOST_PARTS: usize = 64;
/// A part of a reduction over an outer axis needs rows this long to read memory well.
const SHORTEST_ROW: usize = 4096;

/// The bytes of one array in a band. A few of these fit a second-level cache.
pub(crate) const BAND_BYTES: usize = 256 << 10;

type Outcome = Result<(), ErrorKind>;

/// Writes `op` of `inputs` to `output`.
pub(crate) fn evaluate(op: &Op, inputs: &[Source<'_>], ty: &Type, output: &mut [u8]) -> Outcome {
    let parts = (work(op, inputs, ty.shape()) / GRAIN).min(MOST_PARTS);
    let cut = match transposed(op, inputs) {
        Some(position) => Cut::in_bands(&inputs[position], arity(op, inputs)),
        None => {
            if parts < 2 {
                None
            } else {
                Cut::choose(op, inputs, ty.shape(), parts)
            }
        }
    };
    let outcome = match cut {
        None => return evaluate_whole(op, inputs, ty, output),
        Some(cut) if cut.is_reduced => cut.in_two_stages(op, inputs, ty, output),
        Some(cut) => cut.by_output(op, inputs, ty, output),
    };
    // A part's error names the part's shape, so the error to report is that of the whole.
    outcome.map_err(|error| evaluate_whole(op, inputs, ty, output).err().unwrap_or(error))
}

pub(crate) fn evaluate_whole(
    op: &Op,
    inputs: &[Source<'_>],
    ty: &Type,
    output: &mut [u8],
) -> Outcome {
    if let Some(position) = transposed(op, inputs) {
        // A blocked copy and a dense pass beat a pass that takes each element from another line.
        let (input, layout) = (&inputs[position], Layout::contiguous(*ty.shape()));
        let copied = Type::new(input.dtype(), *ty.shape());
        let mut dense = Buffer::new(copied.bytes())?;
        evaluate_whole(&Op::COPY, &[*input], &copied, &mut dense)?;
        let mut inputs = inputs.to_vec();
        inputs[position] = Source::new(input.dtype(), &layout, &dense);
        return evaluate_whole(op, &inputs, ty, output);
    }
    let mut scratch =
        Buffer::new(op.scratch(inputs, ty.shape()).saturating_mul(ty.dtype().bytes()))?;
    op.evaluate::<Dyn>(&mut Call::new(inputs, ty, output).with_scratch(&mut scratch))
}

/// The position of a large input of an elementwise `op` that is best copied first.
#[inline]
fn transposed(op: &Op, inputs: &[Source<'_>]) -> Option<usize> {
    let is_worth = inputs[0].layout().shape().count() >= 1 << 14 && op.is_elementwise();
    inputs.iter().filter(|_| is_worth).position(is_transposed)
}

fn is_transposed(input: &Source<'_>) -> bool {
    let mut axes = input.layout().axes().filter(|&(size, _)| size >= 16);
    axes.next_back().is_some_and(|(_, stride)| stride.unsigned_abs() >= 16)
        && input.layout().strides().last().is_some_and(|stride| stride.unsigned_abs() >= 16)
        && axes.any(|(_, stride)| stride == 1)
}

/// Writes the elements of `input` in row-major order.
pub(crate) fn copy(input: &Source<'_>, output: &mut [u8]) -> Outcome {
    evaluate(&Op::COPY, &[*input], &Type::new(input.dtype(), *input.layout().shape()), output)
}

/// The number of inputs of an elementwise `op` that have the shape of its result.
fn arity(op: &Op, inputs: &[Source<'_>]) -> usize {
    if let Op::Map { kernel, .. } = op { kernel.arity() } else { inputs.len() }
}

/// The rough cost of `op`.
fn work(op: &Op, inputs: &[Source<'_>], output: &Shape) -> usize {
    let first = inputs[0].layout().shape();
    let convolution = |output: &Shape, weight: &Shape| {
        output.count().saturating_mul(weight[1..].iter().product()) / 4
    };
    let weight = match op {
        Op::Matmul { transposes, .. } => {
            return output
                .count()
                .saturating_mul(first[first.rank() - 1 - usize::from(transposes[0])])
                / 4;
        }
        Op::Convolve { .. } => return convolution(output, inputs[1].layout().shape()),
        Op::ConvolveInputAdjoint { .. } => return convolution(first, inputs[1].layout().shape()),
        Op::ConvolveWeightAdjoint { .. } => return convolution(inputs[1].layout().shape(), output),
        Op::Gather { .. } => return output.count(),
        Op::Sin { .. }
        | Op::Cos { .. }
        | Op::Pow { .. }
        | Op::Atan2 { .. }
        | Op::Map { .. }
        | Op::ArgTopK { .. } => 64,
        Op::Exp { .. } | Op::Expm1 { .. } | Op::Log { .. } | Op::Log1p { .. } | Op::Tanh { .. } => {
            4
        }
        Op::Erf { .. } | Op::Sigmoid { .. } | Op::Softmax { .. } | Op::LogSoftmax { .. } => 4,
        _ => 1,
    };
    first.count().saturating_mul(weight)
}

/// Parts of `step` positions along `axis`, of the result and of the first `followers` inputs.
struct Cut {
    axis: usize,
    step: usize,
    followers: usize,
    /// Whether `axis` is one that is being reduced, so that the parts' results need combining.
    is_reduced: bool,
}

impl Cut {
    /// Parts whose copies of the transposed `input` stay in the cache.
    fn in_bands(input: &Source<'_>, followers: usize) -> Option<Self> {
        let shape = input.layout().shape();
        let axis = shape.iter().position(|&size| size > 1)?;
        let bytes = shape.count() / shape[axis] * input.dtype().bytes();
        let unit = if input.layout().strides()[axis] == 1 { 128 } else { 1 };
        let step = (BAND_BYTES / bytes).max(1).next_multiple_of(unit);
        (step < shape[axis]).then_some(Self { axis, step, followers, is_reduced: false })
    }

    fn choose(op: &Op, inputs: &[Source<'_>], output: &Shape, parts: usize) -> Option<Self> {
        let input = inputs[0].layout().shape();
        let outermost = |shape: &Shape| shape.iter().position(|&size| size > 1);
        let along = |shape: &Shape, axis: usize, parts: usize, followers| {
            let step = shape[axis].div_ceil(parts.max(1));
            (step < shape[axis]).then_some(Self { axis, step, followers, is_reduced: false })
        };
        // Cutting the outermost axis keeps each part of the result dense.
        let axis = outermost(output).unwrap_or(0);
        let reduction = |axes: AxisSet, combines: bool| {
            let (first, long_rows) = (outermost(input)?, output.count() / SHORTEST_ROW);
            match axes.contains(first) {
                false => along(output, axis, parts, 1),
                true if long_rows >= 2 || !combines => along(output, axis, parts.min(long_rows), 1),
                true => along(input, first, parts, 1).map(|cut| Self { is_reduced: true, ..cut }),
            }
        };
        // These cuts leave every sum as it is, so they can suit the threads.
        let free = |parts: usize, followers| {
            along(output, axis, if threads() > 1 { parts } else { 1 }, followers)
        };
        let is_last = axis + 1 == output.rank();
        match *op {
            Op::Sum { axes, .. } | Op::Max { axes, .. } | Op::Min { axes, .. } => {
                reduction(axes, true)
            }
            Op::Variance { axes, .. } => reduction(axes, false),
            Op::ArgMax { axis, .. } | Op::ArgMin { axis, .. } => {
                reduction(AxisSet::single(axis), false)
            }
            Op::Softmax { .. }
            | Op::LogSoftmax { .. }
            | Op::Standardize { .. }
            | Op::ArgTopK { .. }
                if !is_last =>
            {
                free(parts, 1)
            }
            Op::Matmul { .. } if axis + 2 < output.rank() => free(parts, 2),
            // Each part packs the right operand again, so there are few. None has so few rows that
            // the kernel would sum in another order.
            Op::Matmul { .. } if !is_last => free(parts.min(threads()).min(output[axis] / 12), 1)
                .filter(|cut| !(1..=8).contains(&(output[axis] % cut.step))),
            // Each part may prepare the weight again.
            Op::Convolve { .. } | Op::ConvolveInputAdjoint { .. } if axis == 0 => {
                free(parts.min(2 * threads()), 1)
            }
            // Each part sums its images into a weight of its own.
            Op::ConvolveWeightAdjoint { .. } => {
                along(input, 0, parts.min(8).min(input.count() / output.count()), 2)
                    .map(|cut| Self { is_reduced: true, ..cut })
            }
            Op::Gather { axis: picked, .. } if picked != axis => free(parts, 2),
            Op::Contiguous { .. } => free(parts, 1),
            _ if op.is_elementwise() => free(parts, arity(op, inputs)),
            _ => None,
        }
    }

    fn part(&self, part: usize, size: usize) -> Range<usize> {
        part * self.step..size.min((part + 1) * self.step)
    }

    fn by_output(&self, op: &Op, inputs: &[Source<'_>], ty: &Type, output: &mut [u8]) -> Outcome {
        let size = ty.shape()[self.axis];
        share(output, output.len() / size * self.step, &|part, output| {
            let range = self.part(part, size);
            let narrow = |(position, input): (usize, &Source<'_>)| {
                // The rows of a transposed left operand are its last axis.
                let is_across =
                    matches!(op, Op::Matmul { transposes: [true, _], .. }) && self.followers == 1;
                let axis = self.axis + usize::from(is_across);
                if position < self.followers {
                    input.layout().span(range.clone().into(), axis)
                } else {
                    Ok(*input.layout())
                }
            };
            let layouts =
                inputs.iter().enumerate().map(narrow).collect::<Result<Vec<Layout>, _>>()?;
            let inputs: Vec<_> = inputs
                .iter()
                .zip(&layouts)
                .map(|(input, layout)| input.with_layout(layout))
                .collect();
            let ty = Type::new(ty.dtype(), ty.shape().with_size(self.axis, range.len())?);
            evaluate_whole(op, &inputs, &ty, output)
        })
    }

    /// Reduces each part of the `inputs`, and then their results.
    fn in_two_stages(
        &self,
        op: &Op,
        inputs: &[Source<'_>],
        ty: &Type,
        output: &mut [u8],
    ) -> Outcome {
        let size = inputs[0].layout().shape()[self.axis];
        let mut partials = Buffer::new(size.div_ceil(self.step) * output.len())?;
        share(&mut partials, output.len(), &|part, output| {
            let narrow =
                |input: &Source<'_>| input.layout().span(self.part(part, size).into(), self.axis);
            let layouts = inputs.iter().map(narrow).collect::<Result<Vec<_>, _>>()?;
            let inputs: Vec<_> = inputs
                .iter()
                .zip(&layouts)
                .map(|(input, layout)| input.with_layout(layout))
                .collect();
            evaluate_whole(op, &inputs, ty, output)
        })?;
        merge(op, ty.dtype(), &partials, output)
    }
}

/// Combines the results that lie one after another in `partials`: by `op` if that is `Max` or `Min`,
/// and otherwise as a sum.
pub(crate) fn merge(op: &Op, dtype: DType, partials: &[u8], output: &mut [u8]) -> Outcome {
    Ok(numbers!(dtype, T => {
        let (partials, output) = (bytemuck::cast_slice::<u8, T>(partials), bytemuck::cast_slice_mut(output));
        let stacked = View::new(partials, [partials.len() / output.len(), output.len()])?;
        match op {
            Op::Max { .. } => reduce(op::Max, stacked, 0, output),
            Op::Min { .. } => reduce(op::Min, stacked, 0, output),
            _ => reduce(op::Sum, stacked, 0, output),
        }
    })?)
}

/// The number of threads that work is shared among.
pub(crate) fn threads() -> usize {
    #[cfg(feature = "threads")]
    return rayon_core::current_num_threads();
    #[cfg(not(feature = "threads"))]
    1
}

/// Calls `f` on each chunk of `output` with its number.
pub(crate) fn share<T: Send>(
    output: &mut [T],
    chunk: usize,
    f: &(dyn Fn(usize, &mut [T]) -> Outcome + Sync),
) -> Outcome {
    let mut parts = output.chunks_mut(chunk.max(1)).enumerate();
    #[cfg(feature = "threads")]
    if let helpers @ 1.. = threads().min(parts.len()).saturating_sub(1) {
        use std::sync::{Mutex, PoisonError};
        let (parts, first_error) = (Mutex::new(parts), std::sync::OnceLock::new());
        let next = || parts.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || {
            if let Err(error) =
                std::iter::from_fn(next).try_for_each(|(part, output)| f(part, output))
            {
                first_error.get_or_init(|| error);
            }
        };
        // The caller works too, and so loses nothing while the helpers wake.
        rayon_core::in_place_scope(|scope| {
            (0..helpers).for_each(|_| scope.spawn(|_| work()));
            work();
        });
        return first_error.into_inner().map_or(Ok(()), Err);
    }
    parts.try_for_each(|(part, output)| f(part, output))
}
