//! Turns a quantised layer into a call of a kernel: it picks the kernel, packs the weights, and works
//! out the multipliers and tables. The host and exported modules make the same call.

/// A [`Kernel`] that calls a function of `keepdim_kernels`. The arguments are variables: first those that are
/// passed by value, and then those that are passed by reference. The element types of the inputs and of the
/// result follow.
macro_rules! function {
    ($($path:ident)::+($($number:ident),*; $($constant:ident),*), [$($input:ty),*] => $output:ty) => {{
        #[allow(unused_imports)]
        use $crate::cpu::layers::constant::{Describe, Lend};
        $(let $constant = std::sync::Arc::new($constant);)*
        let types = vec![$(std::any::type_name::<$input>(),)* std::any::type_name::<$output>()];
        Kernel::with(
            $crate::cpu::layers::Callee::Function { path: concat!($("::", stringify!($path)),+), types },
            vec![$(std::sync::Arc::new($number),)* $($constant.clone() as std::sync::Arc<dyn Describe>),*],
            move |inputs, out, _| {
                let mut inputs = inputs.iter().copied();
                keepdim_kernels::$($path)::+(
                    $($number,)*
                    $(&$constant.lend(),)*
                    $(bytemuck::cast_slice::<i8, $input>(inputs.next().unwrap_or_default()),)*
                    bytemuck::cast_slice_mut::<i8, $output>(out),
                )
            },
        )
    }};
}

/// Gives `body` the Rust type `T` of a dtype: one of those listed, or else any that `quantized::Integer` has.
macro_rules! integers {
    ($dtype:expr, $T:ident => $body:expr) => {
        integers!($dtype, $T => $body; I8 i8, U8 u8, I16 i16, I32 i32)
    };
    ($dtype:expr, $T:ident => $body:expr; $($tag:ident $element:ty),*) => {
        match $dtype {
            $($crate::DType::$tag => {
                type $T = $element;
                $body
            })*
            _ => return Err(Error::Argument("no kernel takes this type")),
        }
    };
}

/// As `integers!`, for the two types that layers compute in.
macro_rules! activations {
    ($dtype:expr, $T:ident => $body:expr) => {
        integers!($dtype, $T => $body; I8 i8, I16 i16)
    };
}

#[macro_use]
pub(crate) mod constant;
mod arithmetic;
mod filters;
mod floats;
mod functions;
mod recurrent;
mod reduce;
mod signal;

use super::eager;
use crate::ir::Layer;
use crate::ir::layer::{Encoding, Operation};
use crate::storage::{Buffer, Dense};
use crate::{ErrorKind, Type};
use bytemuck::{cast_slice, cast_slice_mut};
use constant::Describe;
use keepdim_kernels::int8::{Geometry, Multiplier, Output, Quantization, Scratch, Table};
use keepdim_kernels::quantized::Bounds;
use keepdim_kernels::{Error, Result};
use keepdim_shape::{Shape, Spacing};
use std::sync::Arc;

/// A kernel with its constant arguments. It reads dense operands, unless it says otherwise.
pub(crate) struct Kernel {
    pub callee: Callee,
    /// Those that go before its inputs.
    pub arguments: Vec<Arc<dyn Describe>>,
    pub scratch: Option<Scratch>,
    /// Whether it can write its result over its input.
    pub works_in_place: bool,
    /// Whether an exported module may pass it dense rows that are evenly spaced.
    pub takes_spaced_rows: bool,
    run: Box<Run>,
}

/// It takes the bytes of the inputs, of the result and of the scratch.
type Run = dyn Fn(&[&[i8]], &mut [i8], &mut [i8]) -> Result + Send + Sync;

/// What an exported module calls.
pub(crate) enum Callee {
    /// A method of `planned::Memory`, which the kernels of `int8` have. `size` goes after the inputs.
    Method { name: &'static str, size: Option<usize> },
    /// Any other function, by its path within the crate. `types` are those of its inputs' elements, and
    /// then of its result's.
    Function { path: &'static str, types: Vec<&'static str> },
}

/// A layer, and the shapes of its inputs and of its result.
struct Placed<'a> {
    layer: &'a Layer,
    shapes: &'a [Shape],
    result: &'a Shape,
}

impl Kernel {
    /// The kernel for `layer` between arrays of these shapes. It fails if the scales are beyond it, or if the
    /// layer's parts do not fit each other.
    pub fn new(layer: &Layer, shapes: &[Shape], result: &Shape) -> Result<Self> {
        let placed = &Placed { layer, shapes, result };
        match &layer.operation {
            Operation::Convolve(spacing, weights) => filters::convolve(placed, spacing, weights),
            Operation::ConvolveDepthwise(spacing, weights) => {
                filters::depthwise(placed, spacing, weights)
            }
            Operation::FullyConnected(weights) => filters::fully_connected(placed, weights),
            Operation::Matmul => filters::matmul(placed),
            Operation::Pool(pool) => reduce::pool(placed, pool),
            &Operation::Sum { count, inner, is_mean } => reduce::sum(placed, count, inner, is_mean),
            &Operation::Softmax { beta } => reduce::softmax(placed, beta),
            Operation::LogSoftmax => reduce::log_softmax(placed),
            Operation::Normalize => reduce::normalize(placed),
            &Operation::ResizeBilinear(alignment) => reduce::resize_bilinear(placed, alignment),
            &Operation::Function(function) => functions::function(placed, function),
            Operation::LookUp(entries) => {
                Ok(functions::look_up(Table::from_fn(|x| entries[(i32::from(x) + 128) as usize])))
            }
            Operation::Quantize => functions::quantize(layer.output),
            Operation::Dequantize => functions::dequantize(layer.inputs[0]),
            Operation::Reinterpret => Ok(function!(quantized::reinterpret(;), [i8] => i16)),
            &Operation::Arithmetic(which) => arithmetic::arithmetic(placed, which),
            &Operation::Suppress { least_score, most_overlap, per_class } => {
                let rule = built!(Suppression(least_score, most_overlap, per_class));
                Ok(function!(suppress(; rule), [f32, f32] => f32))
            }
            Operation::Recurrent(which) => recurrent::recurrent(placed, which),
            Operation::Signal(which) => signal::signal(which),
            Operation::Float(which) => Ok(floats::float(placed, which)),
        }
    }

    fn with(
        callee: Callee,
        arguments: Vec<Arc<dyn Describe>>,
        run: impl Fn(&[&[i8]], &mut [i8], &mut [i8]) -> Result + Send + Sync + 'static,
    ) -> Self {
        Self {
            callee,
            arguments,
            scratch: None,
            works_in_place: false,
            takes_spaced_rows: false,
            run: Box::new(run),
        }
    }

    /// A kernel of `int8` that has one constant argument, and no scratch.
    fn method<A: Describe>(
        (name, size): (&'static str, Option<usize>),
        argument: A,
        run: impl Fn(&A, &[&[i8]], &mut [i8]) -> Result + Send + Sync + 'static,
    ) -> Self {
        let argument = Arc::new(argument);
        Self::with(Callee::Method { name, size }, vec![argument.clone()], move |x, out, _| {
            run(&argument, x, out)
        })
    }

    pub fn name(&self) -> &'static str {
        match self.callee {
            Callee::Method { name, .. } => name,
            Callee::Function { path, .. } => path.trim_start_matches(':'),
        }
    }

    /// Its result, which has type `ty`.
    pub fn evaluate(&self, inputs: &[Arc<Dense>], ty: &Type) -> Result<Arc<Dense>, ErrorKind> {
        let inputs = inputs.iter().map(eager::contiguous).collect::<Result<Vec<_>, _>>()?;
        let inputs =
            Vec::from_iter(inputs.iter().map(|x| cast_slice(&x.bytes()[..x.ty().bytes()])));
        let mut scratch = Buffer::new(self.scratch.map_or(0, Scratch::fastest))?;
        Dense::new(ty, |out| {
            Ok((self.run)(&inputs, cast_slice_mut(out), cast_slice_mut(&mut scratch))?)
        })
    }
}

impl Placed<'_> {
    /// The encodings of the first input and of the result.
    fn ends(&self) -> (Encoding, Encoding) {
        (self.layer.inputs[0], self.layer.output)
    }

    /// A window of `taps` on the first input.
    fn geometry(&self, spacing: &Spacing, taps: [usize; 2]) -> Geometry {
        let (x, result) = (&self.shapes[0], self.result);
        Geometry::new([x[0], x[1], x[2], x[3]], taps, [result[1], result[2]])
            .with_stride(spacing.stride())
            .with_dilation(spacing.dilation())
            .with_before(spacing.before())
    }

    /// The result's zero point, and the range of its activation.
    fn bounds(&self) -> Result<Bounds> {
        let Layer { output, activation, .. } = *self.layer;
        integers!(output.dtype, T => Bounds::prepare::<T>(output.scaling, activation))
    }

    /// The same, for the kernels of `int8`.
    fn output(&self) -> Result<Output> {
        Output::prepare(narrow(self.layer.output), self.layer.activation)
    }
}

/// The quantisation of an `i8` array.
fn narrow(encoding: Encoding) -> Quantization {
    Quantization::new(encoding.scale(), encoding.zero_point() as i8)
}

/// The multiplier nearest to `real`.
///
/// TensorFlow Lite Micro works out some multipliers in `f32` and others in `f64`, and the last bits can move a
/// result. So each caller's choice of type is that runtime's.
fn multiplier(real: impl Into<f64>) -> Result<Multiplier> {
    Multiplier::from_real(real.into())
}

/// The multiplier from one scale to another, worked out in `f64`.
fn ratio(from: Encoding, to: Encoding) -> Result<Multiplier> {
    multiplier(f64::from(from.scale()) / f64::from(to.scale()))
}

/// Checks that an output has the one scale, within a thousandth, and the zero point that its kernel gives.
fn require_output(output: Encoding, scale: f32, zero_point: i32, message: &'static str) -> Result {
    let is_right = (output.scale() / scale - 1.0).abs() < 1e-3 && output.zero_point() == zero_point;
    if is_right { Ok(()) } else { Err(Error::Argument(message)) }
}
