//! Turns a quantised layer into a call of an int8 kernel: it picks the kernel, packs the weights, and works
//! out the multipliers and tables. The host and exported modules run the same kernels.

use super::eager;
use crate::ir::Layer;
use crate::ir::layer::{Function, Operation, Pool, Weights};
use crate::storage::{Buffer, Dense};
use crate::{ErrorKind, Type};
use bytemuck::{cast_slice, cast_slice_mut};
use keepdim_kernels::View;
use keepdim_kernels::int8::{
    self, Add, Filters, Geometry, Mean, Mul, Multiplier, Output, Quantization, Scratch, Softmax,
    Table,
};
use keepdim_shape::{Shape, Spacing};
use std::sync::Arc;

/// A kernel of [`int8`] with its arguments. It reads dense operands.
pub(crate) enum Kernel {
    Convolve(Geometry, PackedWeights),
    ConvolveDepthwise(Geometry, PackedWeights),
    /// A fully connected layer on one row.
    Dense(PackedWeights),
    Pool {
        geometry: Geometry,
        output: Output,
        is_max: bool,
        fill: Option<i8>,
    },
    Mean {
        mean: Mean,
        inner: usize,
    },
    Softmax {
        softmax: Softmax,
        size: usize,
    },
    Table(Box<Table>),
    /// Without `is_broadcast`, the shorter operand just repeats from end to end, which is faster.
    Add {
        add: Add,
        is_broadcast: bool,
    },
    Mul {
        mul: Mul,
        is_broadcast: bool,
    },
    Quantize(Quantization),
    Dequantize(Quantization),
}

/// What [`Filters`] borrows.
pub(crate) struct PackedWeights {
    pub packed: Vec<u32>,
    pub depth: usize,
    pub multipliers: Vec<Multiplier>,
    pub input_zero_point: i8,
    pub output: Output,
}

impl PackedWeights {
    fn filters(&self) -> Filters<'_> {
        let Self { packed, depth, multipliers, input_zero_point, output } = self;
        Filters::new(packed, *depth, multipliers, *input_zero_point, *output)
    }
}

impl PackedWeights {
    /// The filters of `weights` lie along `axis`, which is the first or the last.
    fn new(layer: &Layer, weights: &Weights, axis: usize) -> keepdim_kernels::Result<Self> {
        let (from, to, count) = (layer.inputs[0], layer.output, weights.shape[axis]);
        let multiplier = |&scale| Multiplier::of_product(from.scale(), scale, to.scale());
        let multipliers = weights.scales.iter().map(multiplier).collect::<Result<_, _>>()?;
        let depth = weights.shape.count() / count;
        let mut packed = vec![0; Filters::packed_len(count, depth)];
        let pack = if axis == 0 { Filters::pack } else { Filters::pack_depthwise };
        pack(&weights.values, &weights.bias, from.zero_point(), &mut packed)?;
        let output = Output::prepare(to, layer.activation)?;
        Ok(Self { packed, depth, multipliers, input_zero_point: from.zero_point(), output })
    }
}

/// Whether broadcasting `operand` to `result` only repeats it from end to end.
fn repeats(operand: &Shape, result: &Shape) -> bool {
    result.ends_with(&operand[operand.iter().take_while(|&&size| size == 1).count()..])
}

fn table(
    function: Function,
    from: Quantization,
    to: Quantization,
) -> keepdim_kernels::Result<Table> {
    match function {
        Function::Identity => Table::requantize(from, to),
        Function::Logistic => Table::logistic(from, to),
        Function::Tanh => Table::tanh(from, to),
        Function::Relu => Table::relu(from, to),
        Function::Relu6 => Table::relu6_rescaled(from, to),
        Function::LeakyRelu { slope } => Table::leaky_relu(from, to, slope),
        Function::HardSwish => Table::hard_swish(from, to),
    }
}

impl Kernel {
    /// The kernel for `layer` between arrays of these shapes. It fails if the scales are beyond it.
    pub fn new(layer: &Layer, inputs: &[Shape], result: &Shape) -> keepdim_kernels::Result<Self> {
        let (x, from, to, activation) = (&inputs[0], &layer.inputs, layer.output, layer.activation);
        let geometry = |spacing: &Spacing, taps| {
            let geometry = Geometry::new([x[0], x[1], x[2], x[3]], taps, [result[1], result[2]]);
            geometry
                .with_stride(spacing.stride())
                .with_dilation(spacing.dilation())
                .with_before(spacing.before())
        };
        let taps = |weights: &Weights| [weights.shape[1], weights.shape[2]];
        let is_broadcast = !inputs.iter().all(|input| repeats(input, result));
        let add = || Add::prepare([from[0], from[1]], to, activation);
        Ok(match &layer.operation {
            Operation::Convolve(spacing, weights) => Self::Convolve(
                geometry(spacing, taps(weights)),
                PackedWeights::new(layer, weights, 0)?,
            ),
            Operation::ConvolveDepthwise(spacing, weights) => {
                // With one channel it is a plain convolution, whose kernel is the faster for that.
                let kernel = if x[3] == 1 { Self::Convolve } else { Self::ConvolveDepthwise };
                kernel(geometry(spacing, taps(weights)), PackedWeights::new(layer, weights, 3)?)
            }
            Operation::FullyConnected(weights) => {
                let (packed, depth) = (PackedWeights::new(layer, weights, 0)?, weights.shape[1]);
                match x.count() / depth {
                    1 => Self::Dense(packed),
                    rows => {
                        Self::Convolve(Geometry::new([rows, 1, 1, depth], [1, 1], [1, 1]), packed)
                    }
                }
            }
            &Operation::Pool(Pool { ref spacing, taps, is_max, fill }) => Self::Pool {
                geometry: geometry(spacing, taps),
                output: Output::prepare(to, activation)?,
                is_max,
                fill,
            },
            &Operation::Mean { count, inner } => {
                Self::Mean { mean: Mean::prepare(from[0], to, count)?, inner }
            }
            &Operation::Softmax { beta } => {
                Self::Softmax { softmax: Softmax::prepare(from[0], to, beta)?, size: x.size(-1)? }
            }
            &Operation::Function(function) => Self::Table(Box::new(table(function, from[0], to)?)),
            Operation::Add => Self::Add { add: add()?, is_broadcast },
            Operation::Sub => Self::Add { add: add()?.difference(), is_broadcast },
            Operation::Mul => {
                Self::Mul { mul: Mul::prepare([from[0], from[1]], to, activation)?, is_broadcast }
            }
            Operation::Quantize => Self::Quantize(to),
            Operation::Dequantize => Self::Dequantize(from[0]),
        })
    }

    /// The method of `planned::Memory` that runs it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Convolve(..) => "convolve_int8",
            Self::ConvolveDepthwise(..) => "convolve_depthwise_int8",
            Self::Dense(_) => "dense_int8",
            Self::Pool { is_max: true, fill: None, .. } => "max_pool_int8",
            Self::Pool { is_max: true, .. } => "max_pool_filled_int8",
            Self::Pool { fill: None, .. } => "average_pool_int8",
            Self::Pool { .. } => "average_pool_filled_int8",
            Self::Mean { .. } => "mean_int8",
            Self::Softmax { .. } => "softmax_int8",
            Self::Table(_) => "look_up_int8",
            Self::Add { is_broadcast: false, .. } => "add_int8",
            Self::Add { .. } => "add_broadcast_int8",
            Self::Mul { is_broadcast: false, .. } => "mul_int8",
            Self::Mul { .. } => "mul_broadcast_int8",
            Self::Quantize(_) => "quantize",
            Self::Dequantize(_) => "dequantize",
        }
    }

    /// The scratch that it needs, if any. It is an error if its parts do not fit each other.
    pub fn scratch(&self) -> keepdim_kernels::Result<Option<Scratch>> {
        Ok(Some(match self {
            Self::Convolve(geometry, weights) => Scratch::convolve(geometry, &weights.filters())?,
            Self::ConvolveDepthwise(geometry, weights) => {
                Scratch::convolve_depthwise(geometry, &weights.filters())?
            }
            Self::Dense(weights) => Scratch::dense(&weights.filters(), 1)?,
            _ => return Ok(None),
        }))
    }

    /// Its result, which has type `ty`.
    pub fn evaluate(&self, inputs: &[Arc<Dense>], ty: &Type) -> Result<Arc<Dense>, ErrorKind> {
        let inputs = inputs.iter().map(eager::contiguous).collect::<Result<Vec<_>, _>>()?;
        let mut scratch = Buffer::new(self.scratch()?.map_or(0, Scratch::fastest))?;
        Dense::new(ty, |out| Ok(self.run(&inputs, out, cast_slice_mut(&mut scratch))?))
    }

    fn run(
        &self,
        inputs: &[Arc<Dense>],
        out: &mut [u8],
        scratch: &mut [i8],
    ) -> keepdim_kernels::Result {
        let slice = |k: usize| cast_slice::<u8, i8>(&inputs[k].bytes()[..inputs[k].ty().bytes()]);
        let view = |k: usize| View::new(slice(k), inputs[k].layout().shape());
        let (x, out) = (slice(0), cast_slice_mut::<u8, i8>(out));
        match self {
            Self::Convolve(geometry, weights) => {
                int8::convolve(geometry, &weights.filters(), x, out, scratch)
            }
            Self::ConvolveDepthwise(geometry, weights) => {
                int8::convolve_depthwise(geometry, &weights.filters(), x, out, scratch)
            }
            Self::Dense(weights) => int8::dense(&weights.filters(), x, out, scratch),
            &Self::Pool { ref geometry, output, is_max, fill } => match (is_max, fill) {
                (true, None) => int8::max_pool(geometry, output, x, out),
                (true, Some(fill)) => int8::max_pool_filled(geometry, output, fill, x, out),
                (false, None) => int8::average_pool(geometry, output, x, out),
                (false, Some(fill)) => int8::average_pool_filled(geometry, output, fill, x, out),
            },
            Self::Mean { mean, inner } => mean.run(x, *inner, out),
            Self::Softmax { softmax, size } => softmax.run(x, *size, out),
            Self::Table(table) => table.run(x, out),
            Self::Add { add, is_broadcast: false } => add.run(x, slice(1), out),
            Self::Add { add, .. } => add.broadcast(view(0)?, view(1)?, out),
            Self::Mul { mul, is_broadcast: false } => mul.run(x, slice(1), out),
            Self::Mul { mul, .. } => mul.broadcast(view(0)?, view(1)?, out),
            Self::Quantize(to) => to.quantize(cast_slice(x), out),
            Self::Dequantize(from) => from.dequantize(x, cast_slice_mut(out)),
        }
    }
}
