//! Functions of one element.

use super::{Entry, Lowered, NONE, Site, activate, entry};
use crate::ir::layer::{Function, Operation};
use crate::model::tflite::Result;
use crate::{DType, Tensor};
use keepdim_kernels::int8::Activation;

pub(super) const OPERATORS: &[Entry] = &[
    entry("LOGISTIC", NONE, 1..=1, |site| function(site, Function::Logistic, Tensor::sigmoid)),
    entry("TANH", NONE, 1..=1, |site| function(site, Function::Tanh, Tensor::tanh)),
    entry("RELU", NONE, 1..=1, |site| clamp(site, Activation::Relu)),
    entry("RELU6", NONE, 1..=1, relu6),
    entry("RELU_N1_TO_1", NONE, 1..=1, |site| clamp(site, Activation::ReluMinus1To1)),
    entry("LEAKY_RELU", (75, 1), 1..=1, leaky_relu),
    entry("HARD_SWISH", (91, 0), 1..=1, |site| {
        function(site, Function::HardSwish, |x| x * activate(x + 3, Activation::Relu6) / 6)
    }),
    entry("ELU", NONE, 1..=1, |site| {
        tabulated(site, |x| if x < 0.0 { x.exp() - 1.0 } else { x }, |x| x.elu(1.0))
    }),
    entry("GELU", (116, 1), 1..=1, gelu),
    entry("EXP", (33, 0), 1..=1, |site| tabulated(site, f32::exp, Tensor::exp)),
    entry("LOG", NONE, 1..=1, |site| tabulated(site, |x| x.max(0.0).ln(), Tensor::log)),
    entry("SQRT", NONE, 1..=1, |site| function(site, Function::Sqrt, Tensor::sqrt)),
    entry("RSQRT", NONE, 1..=1, |site| function(site, Function::Rsqrt, Tensor::rsqrt)),
    entry("SIN", NONE, 1..=1, |site| tabulated(site, f32::sin, Tensor::sin)),
    entry("COS", (84, 0), 1..=1, |site| tabulated(site, f32::cos, Tensor::cos)),
    entry("ABS", (78, 0), 1..=1, |site| signed(site, Function::Abs, Tensor::abs)),
    entry("NEG", (42, 0), 1..=1, |site| {
        signed(site, Function::Tabulated(|x| -x), Tensor::negative)
    }),
    entry("SQUARE", (66, 0), 1..=1, |site| {
        signed(site, Function::Tabulated(|x| x * x), Tensor::square)
    }),
    entry("FLOOR", NONE, 1..=1, |site| only(site, DType::F32, Tensor::floor)),
    entry("CEIL", NONE, 1..=1, |site| only(site, DType::F32, Tensor::ceil)),
    entry("ROUND", NONE, 1..=1, |site| only(site, DType::F32, Tensor::round)),
    entry("LOGICAL_NOT", (63, 0), 1..=1, |site| only(site, DType::Bool, Tensor::logical_not)),
];

type Unary = fn(&Tensor) -> Tensor;

/// A function of quantised integers, or of floats.
fn function(
    site: &Site<'_>,
    quantized: Function,
    f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static,
) -> Result<Lowered> {
    if site.is_quantized([0])? {
        site.each(Operation::Function(quantized))
    } else {
        Ok(Lowered::unary(f))
    }
}

fn tabulated(site: &Site<'_>, real: fn(f32) -> f32, f: Unary) -> Result<Lowered> {
    function(site, Function::Tabulated(real), f)
}

/// A function that plain integers have too.
fn signed(site: &Site<'_>, quantized: Function, f: Unary) -> Result<Lowered> {
    if site.is_plain(1)? { Ok(Lowered::unary(f)) } else { function(site, quantized, f) }
}

fn only(site: &Site<'_>, dtype: DType, f: Unary) -> Result<Lowered> {
    site.require(1, &[dtype]).map(|()| Lowered::unary(f))
}

fn clamp(site: &Site<'_>, activation: Activation) -> Result<Lowered> {
    function(site, Function::Clamp(activation), move |x| activate(x.clone(), activation))
}

/// TensorFlow Lite Micro leaves its result in the input's scaling, whatever the file says.
fn relu6(site: &Site<'_>) -> Result<Lowered> {
    site.rescaler(0, site.inputs[0].shape())?;
    clamp(site, Activation::Relu6)
}

fn leaky_relu(site: &Site<'_>) -> Result<Lowered> {
    let slope: f32 = site.options.number(0)?;
    site.describe(true, format_args!("alpha {slope}"));
    function(site, Function::LeakyRelu { slope }, move |x| x.leaky_relu(slope.into()))
}

fn gelu(site: &Site<'_>) -> Result<Lowered> {
    fn at(x: f32, f: Unary) -> f32 {
        f(&Tensor::new(x)).item().unwrap_or(f32::NAN)
    }
    if site.options.flag(0)? {
        site.describe(true, "approximate");
        return tabulated(site, |x| at(x, Tensor::gelu_tanh), Tensor::gelu_tanh);
    }
    tabulated(site, |x| at(x, Tensor::gelu), Tensor::gelu)
}
