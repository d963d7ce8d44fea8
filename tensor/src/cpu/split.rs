//! Chooses how to cut one large primitive into parts, each of which is a smaller call of the same kernel.

use super::kernel;
use super::threads::{self, BAND_BYTES, Cut, Output};
use crate::{ErrorKind, Result, Type};
use keepdim_autodiff::backend::{MAX_INPUTS, Op, Source};
use keepdim_kernels::distance;
use keepdim_shape::{AxisSet, Shape};

/// A part of a reduction over an outer axis needs rows this long to read memory well.
const SHORTEST_ROW: usize = 4096;

/// Writes `op` of `inputs`, which has type `ty`, to `output`. It uses threads if that pays.
pub(super) fn evaluate(
    op: &Op,
    inputs: &[Source<'_>],
    ty: &Type,
    output: &mut [u8],
) -> Result<(), ErrorKind> {
    let split = match (
        kernel::transposed_input(op, inputs),
        threads::parts_for(work(op, inputs, ty.shape())),
    ) {
        (Some(position), _) => {
            Split::in_bands(&inputs[position], op.elementwise_inputs(inputs.len()))
        }
        (None, 1) => None,
        (None, parts) => Split::choose(op, inputs, ty.shape(), parts),
    };
    let Some(split) = split else { return kernel::evaluate(op, inputs, ty, output) };
    // A part's error names the part's shape, so the error to report is that of the whole.
    let outcome = split.run(op, inputs, ty, output);
    outcome.map_err(|error| kernel::evaluate(op, inputs, ty, output).err().unwrap_or(*error.kind()))
}

/// Writes the elements of `input` in row-major order.
pub(super) fn copy(input: &Source<'_>, output: &mut [u8]) -> Result<(), ErrorKind> {
    evaluate(&Op::COPY, &[*input], &Type::new(input.dtype(), *input.layout().shape()), output)
}

/// The rough cost of `op`, in units of one element added.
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
        Op::Attend { .. } => inputs[1].layout().shape()[first.rank() - 2] / 2 + 1,
        Op::AttendAdjoint { .. } => inputs[1].layout().shape()[first.rank() - 2] + 1,
        Op::WindowArgMax { .. } => 4,
        Op::Gather { .. } => return output.count(),
        Op::Cholesky { .. } | Op::Lu { .. } | Op::TriangularSolve { .. } | Op::LuSolve { .. } => {
            return output.count().saturating_mul(first[first.rank() - 1] / 4 + 16);
        }
        Op::Qr { .. } | Op::Eigh { .. } | Op::Svd { .. } => 4 * first[first.rank() - 1] + 64,
        Op::Fft { .. } => 4,
        Op::Distances { .. } => output[output.rank() - 1] / 4 + 1,
        Op::Lgamma { .. } | Op::Remainder { .. } | Op::Map { .. } => 64,
        Op::ArgTopK { .. } => return output.count().saturating_mul(64).max(first.count()),
        Op::Pow { .. } | Op::Atan2 { .. } | Op::Gelu { .. } | Op::GeluSlope { .. } => 8,
        Op::Sin { .. } | Op::Cos { .. } | Op::ExpSum { .. } => 4,
        Op::Normalize { .. } | Op::NormalizeAdjoint { .. } => 2,
        Op::Exp { .. } | Op::Expm1 { .. } | Op::Log { .. } | Op::Log1p { .. } | Op::Tanh { .. } => {
            4
        }
        Op::Erf { .. } | Op::Sigmoid { .. } | Op::Softmax { .. } | Op::LogSoftmax { .. } => 4,
        _ => 1,
    };
    first.count().saturating_mul(weight)
}

struct Split {
    cut: Cut,
    /// This many of the inputs, from the first on, are cut. Each part reads all of the others.
    cut_inputs: usize,
    /// Whether the axis is one that is being reduced, so that the parts' results must be merged. If not,
    /// the result is cut along it too.
    is_reduced: bool,
}

impl Split {
    /// `None` if there would be only one part.
    fn new(cut: Cut, cut_inputs: usize) -> Option<Self> {
        (cut.parts() > 1).then_some(Self { cut, cut_inputs, is_reduced: false })
    }

    /// Parts whose copies of the transposed `input` stay in the cache.
    fn in_bands(input: &Source<'_>, cut_inputs: usize) -> Option<Self> {
        let shape = input.layout().shape();
        let axis = shape.iter().position(|&size| size > 1)?;
        let bytes = shape.count() / shape[axis] * input.dtype().bytes();
        let unit = if input.layout().strides()[axis] == 1 { 128 } else { 1 };
        let step = (BAND_BYTES / bytes).max(1).next_multiple_of(unit);
        Self::new(Cut { axis, size: shape[axis], step }, cut_inputs)
    }

    fn choose(op: &Op, inputs: &[Source<'_>], output: &Shape, parts: usize) -> Option<Self> {
        let input = inputs[0].layout().shape();
        let outermost = |shape: &Shape| shape.iter().position(|&size| size > 1);
        let along = |shape: &Shape, axis: usize, parts: usize, cut_inputs| {
            Self::new(Cut::into_parts(axis, shape[axis], parts, 1), cut_inputs)
        };
        // Cutting the outermost axis keeps each part of the result dense.
        let axis = outermost(output).unwrap_or(0);
        let reduction = |axes: AxisSet, combines: bool| {
            let (first, long_rows) = (outermost(input)?, output.count() / SHORTEST_ROW);
            match axes.contains(first) {
                false => along(output, axis, parts, 1),
                true if long_rows >= 2 || !combines => along(output, axis, parts.min(long_rows), 1),
                true => {
                    along(input, first, parts, 1).map(|split| Self { is_reduced: true, ..split })
                }
            }
        };
        // These cuts leave every sum as it is, so they may depend on the number of threads.
        let free = |parts: usize, cut_inputs| {
            along(output, axis, if threads::count() > 1 { parts } else { 1 }, cut_inputs)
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
            | Op::Normalize { .. }
            | Op::ArgTopK { .. }
                if !is_last =>
            {
                free(parts, 1)
            }
            Op::Matmul { .. } if axis + 2 < output.rank() => free(parts, 2),
            Op::Cholesky { .. }
            | Op::Lu { .. }
            | Op::Qr { .. }
            | Op::Eigh { .. }
            | Op::Svd { .. }
            | Op::TriangularSolve { .. }
            | Op::LuSolve { .. }
                if axis + 2 < output.rank() =>
            {
                free(parts, inputs.len())
            }
            Op::Attend { .. } | Op::AttendAdjoint { .. } if axis + 2 < input.rank() => {
                free(parts, inputs.len())
            }
            // One head is cut by its queries. Each part packs the keys again, and none has so few queries that the
            // kernel would sum in another order.
            Op::Attend { .. } if !is_last => free(parts.min(output[axis] / 192), inputs.len())
                .filter(|split| !(1..=8).contains(&(output[axis] % split.cut.step))),
            Op::WindowArgMax { .. } if axis == 0 => free(parts.min(2 * threads::count()), 1),
            // The kernel takes rows in groups of up to 16, and rounds the others differently.
            Op::Fft { .. }
                if axis + 2 < output.rank().max(input.rank()) && threads::count() > 1 =>
            {
                Self::new(Cut::into_parts(axis, output[axis], parts, 16), 1)
            }
            // Each part packs the right operand again, so there are few. None has so few rows that
            // the kernel would sum in another order.
            Op::Matmul { .. } if !is_last => {
                free(parts.min(threads::count()).min(output[axis] / 12), 1)
                    .filter(|split| !(1..=8).contains(&(output[axis] % split.cut.step)))
            }
            // Each part may prepare the weight again.
            Op::Convolve { .. } | Op::ConvolveInputAdjoint { .. } if axis == 0 => {
                free(parts.min(2 * threads::count()), 1)
            }
            // Each part sums its images into a weight of its own.
            Op::ConvolveWeightAdjoint { .. } => {
                along(input, 0, parts.min(8).min(input.count() / output.count()), 2)
                    .map(|split| Self { is_reduced: true, ..split })
            }
            Op::NormalizeAdjoint { .. } if !is_last => free(parts, 2),
            Op::ExpSum { axis: summed, .. } if summed != axis => free(parts, 1),
            Op::Distances { .. } if axis + 2 < output.rank() => free(parts, 2),
            // Each part centres the second list again, so there are few.
            Op::Distances { .. } if !is_last && threads::count() > 1 => {
                let parts = parts.min(2 * threads::count());
                Self::new(Cut::into_parts(axis, output[axis], parts, distance::BLOCK), 1)
            }
            Op::Gather { axis: picked, .. } if picked != axis => free(parts, 2),
            Op::Contiguous { .. } => free(parts, 1),
            _ if op.is_elementwise() => free(parts, op.elementwise_inputs(inputs.len())),
            _ => None,
        }
    }

    fn run(&self, op: &Op, inputs: &[Source<'_>], ty: &Type, output: &mut [u8]) -> Result<()> {
        let Self { cut, cut_inputs, is_reduced } = *self;
        let run_bytes = output.len() / cut.size * cut.step;
        let output = if is_reduced {
            Output::Copies(output, ty.dtype(), op)
        } else {
            Output::Runs(output, run_bytes)
        };
        // The rows of a transposed left operand are its last axis.
        let is_across = matches!(op, Op::Matmul { transposes: [true, _], .. }) && cut_inputs == 1;
        threads::share(cut.parts(), &mut [output], &|part, outputs| {
            let mut layouts = Vec::from_iter(inputs.iter().map(|input| *input.layout()));
            let mut op = *op;
            let mut is_whole = [false; MAX_INPUTS];
            // Some of a head's queries read all its keys and values, and see as far as their own positions allow.
            if let Op::Attend { reach, .. } = &mut op
                && cut.axis + 2 == ty.shape().rank()
            {
                *reach = reach.map(|reach| reach.saturating_add(cut.range(part).start));
                is_whole[1..3].fill(true);
            }
            for (layout, _) in layouts[..cut_inputs].iter_mut().zip(is_whole).filter(|it| !it.1) {
                *layout = layout.span(cut.range(part).into(), cut.axis + usize::from(is_across))?;
            }
            let inputs = Vec::from_iter(
                inputs.iter().zip(&layouts).map(|(input, layout)| input.with_layout(layout)),
            );
            let shape = if is_reduced {
                *ty.shape()
            } else {
                ty.shape().with_size(cut.axis, cut.range(part).len())?
            };
            Ok(kernel::evaluate(&op, &inputs, &Type::new(ty.dtype(), shape), outputs[0])?)
        })
    }
}
