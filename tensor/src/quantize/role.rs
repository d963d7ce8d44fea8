//! What each kind of value is to the quantiser, and which integers TensorFlow Lite Micro can compute it in.

use super::Precision;
use crate::DType;
use crate::ir::layer::{Encoding, Function, Operation};
use crate::ir::{Filter, Graph, Id, Kind, Recovered};
use crate::model::tflite::POOLED_INT16;
use keepdim_autodiff::backend::Op;
use keepdim_kernels::int8::Activation;
use keepdim_kernels::quantized::Scaling;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Argument,
    Constant,
    /// It moves, picks or averages elements, and so keeps their encoding.
    Move,
    /// A filter or a product of matrices. These gain the most from integers.
    Product,
    /// A sum, a difference or a product of elements.
    Arithmetic,
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Traits {
    /// It is empty unless it is a layer that users would expect to see listed.
    pub name: &'static str,
    pub role: Role,
    /// The widest integers that it has, if it has any. It has all that are narrower, and floats.
    pub widest: Option<Precision>,
}

impl Traits {
    pub fn of(graph: &Graph, id: Id) -> Self {
        use Role::*;
        const FLOAT: Option<Precision> = None;
        const NARROW: Option<Precision> = Some(Precision::Int8);
        const ANY: Option<Precision> = Some(Precision::Int16);
        let (value, input) =
            (&graph.values[id], |k: usize| &graph.values[graph.values[id].inputs[k]]);
        let summing = |terms: usize| if terms as u64 <= POOLED_INT16 { ANY } else { NARROW };
        let (name, role, widest) = match &value.kind {
            Kind::Argument(_) => ("", Argument, ANY),
            Kind::Constant(_) => ("", Constant, ANY),
            Kind::Join(_) => ("", Move, ANY),
            Kind::Op(op) => match op {
                _ if op.is_view() => ("", Move, ANY),
                Op::Matmul { .. } => ("matmul", Product, ANY),
                Op::Sum { .. } => ("sum", Other, summing(input(0).count() / value.count().max(1))),
                Op::Max { .. } | Op::Min { .. } => (op.name(), Move, NARROW),
                _ => (op.name(), Other, FLOAT),
            },
            Kind::Recovered(layer) => match layer {
                Recovered::Filter(Filter::Dense, _) => ("dense", Product, ANY),
                Recovered::Filter(Filter::Convolve(_), _)
                    if input(1).shape()[3] == 1 && input(0).shape()[3] > 1 =>
                {
                    ("depthwise", Product, ANY)
                }
                Recovered::Filter(Filter::Convolve(_), _) => ("conv", Product, ANY),
                Recovered::Filter(..) => ("conv_transpose", Product, ANY),
                Recovered::Pool { spacing, .. } if spacing.dilation() != [1; 2] => {
                    ("max_pool", Other, FLOAT)
                }
                Recovered::Pool { is_max: true, .. } => ("max_pool", Move, ANY),
                Recovered::Pool { taps, .. } => ("avg_pool", Move, summing(taps[0] * taps[1])),
                Recovered::Mean(_) => ("mean", Other, summing(input(0).count() / value.count())),
                Recovered::Softmax { .. } => ("softmax", Other, ANY),
                Recovered::LogSoftmax => ("log_softmax", Other, FLOAT),
                Recovered::Elementwise(op, _) => match op {
                    Op::Add { .. } | Op::Sub { .. } | Op::Mul { .. } => {
                        (op.name(), Arithmetic, ANY)
                    }
                    Op::Maximum { .. } | Op::Minimum { .. } => (op.name(), Move, ANY),
                    _ => (op.name(), Other, FLOAT),
                },
                Recovered::Prelu => ("prelu", Arithmetic, NARROW),
                Recovered::Affine => ("affine", Other, FLOAT),
                Recovered::Function { known_as, .. } => match known_as {
                    Some(Function::Logistic) => ("sigmoid", Other, ANY),
                    Some(Function::Tanh) => ("tanh", Other, ANY),
                    Some(Function::Clamp(Activation::Relu)) => ("relu", Other, ANY),
                    Some(Function::LeakyRelu { .. }) => ("leaky_relu", Other, ANY),
                    Some(Function::HardSwish) => ("hard_swish", Other, NARROW),
                    _ => ("function", Other, NARROW),
                },
                Recovered::Take(_) if matches!(input(0).kind, Kind::Constant(_)) => {
                    ("embedding", Other, NARROW)
                }
                Recovered::Take(_) => ("", Move, NARROW),
                Recovered::Rounding(_) => ("", Other, ANY),
            },
            Kind::Layer(layer) if matches!(layer.operation, Operation::Suppress { .. }) => {
                ("non_max_suppression", Other, FLOAT)
            }
            _ => ("layer", Other, FLOAT),
        };
        let is_real = value.ty.dtype() == DType::F32 && value.count() > 0;
        Self { name: if is_real { name } else { "" }, role, widest: widest.filter(|_| is_real) }
    }

    /// The first of its precisions that is at least `least`.
    pub fn at_least(&self, least: Precision) -> Precision {
        if Some(least) <= self.widest { least } else { Precision::Float }
    }
}

/// The one encoding in which the kernel for `layer` gives its result, if it allows no other.
pub(super) fn fixed_encoding(layer: &Recovered, precision: Precision) -> Option<Encoding> {
    let (steps, zero_point) = match layer {
        Recovered::Softmax { .. }
        | Recovered::Function { known_as: Some(Function::Logistic), .. } => (256.0, -128),
        Recovered::Function { known_as: Some(Function::Tanh), .. } => (128.0, 0),
        _ => return None,
    };
    let (steps, zero_point) =
        if precision == Precision::Int8 { (steps, zero_point) } else { (32768.0, 0) };
    Some(Encoding { dtype: precision.dtype(), scaling: Scaling::new(1.0 / steps, zero_point) })
}
