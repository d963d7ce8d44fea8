//! Functions of two arrays, which broadcast: arithmetic, comparisons and logic.

use super::{Entry, Lowered, NONE, Site, activate, entry, prepare};
use crate::ir::layer::{self, Arithmetic, Encoding, Function, Layer, Operation};
use crate::model::error::Classify;
use crate::model::tflite::Result;
use crate::{DType, Tensor};
use keepdim_kernels::int8::Activation;

pub(super) const OPERATORS: &[Entry] = &[
    // The second option of these two chooses a kernel that TensorFlow Lite Micro does not have.
    entry("ADD", (11, 2), 2..=2, |site| fused(site, Arithmetic::Add, |a, b| a + b)),
    entry("SUB", (28, 2), 2..=2, |site| fused(site, Arithmetic::Sub, |a, b| a - b)),
    entry("MUL", (21, 1), 2..=2, |site| fused(site, Arithmetic::Mul, |a, b| a * b)),
    entry("DIV", (29, 1), 2..=2, |site| fused(site, Arithmetic::Div, |a, b| a / b)),
    entry("SQUARED_DIFFERENCE", (76, 0), 2..=2, |site| {
        arithmetic(site, Arithmetic::SquaredDifference, Activation::None, |a, b| (a - b).square())
    }),
    entry("PRELU", NONE, 2..=2, prelu),
    entry("MAXIMUM", (39, 0), 2..=2, |site| extreme(site, |a, b| a.maximum(b))),
    entry("MINIMUM", (39, 0), 2..=2, |site| extreme(site, |a, b| a.minimum(b))),
    entry("POW", (56, 0), 2..=2, |site| plain(site, &[DType::F32], |a, b| a.pow(b))),
    entry("FLOOR_DIV", (65, 0), 2..=2, |site| plain(site, WIDE, floor_divide)),
    entry("FLOOR_MOD", (72, 0), 2..=2, |site| plain(site, WIDE, |a, b| a - floor_divide(a, b) * b)),
    entry("ADD_N", (82, 0), 1..=usize::MAX, add_all),
    entry("EQUAL", (53, 0), 2..=2, |site| compare(site, |a, b| a.eq(b))),
    entry("NOT_EQUAL", (54, 0), 2..=2, |site| compare(site, |a, b| a.ne(b))),
    entry("LESS", (41, 0), 2..=2, |site| compare(site, |a, b| a.lt(b))),
    entry("LESS_EQUAL", (46, 0), 2..=2, |site| compare(site, |a, b| a.le(b))),
    entry("GREATER", (44, 0), 2..=2, |site| compare(site, |a, b| a.gt(b))),
    entry("GREATER_EQUAL", (45, 0), 2..=2, |site| compare(site, |a, b| a.ge(b))),
    entry("LOGICAL_AND", (62, 0), 2..=2, |site| {
        plain(site, &[DType::Bool], |a, b| a.logical_and(b))
    }),
    entry("LOGICAL_OR", (60, 0), 2..=2, |site| plain(site, &[DType::Bool], |a, b| a.logical_or(b))),
    entry("SELECT", (47, 0), 3..=3, |site| select(site, true)),
    entry("SELECT_V2", (98, 0), 3..=3, |site| select(site, false)),
];

/// The dtypes that are never quantised in arithmetic.
const WIDE: &[DType] = &[DType::F32, DType::I32, DType::I64];

type Binary = fn(&Tensor, &Tensor) -> Tensor;

fn pair(f: Binary) -> Lowered {
    Lowered::new(0..2, move |x| f(&x[0], &x[1]))
}

fn plain(site: &Site<'_>, dtypes: &[DType], f: Binary) -> Result<Lowered> {
    site.require(2, dtypes).map(|()| pair(f))
}

fn fused(site: &Site<'_>, which: Arithmetic, f: Binary) -> Result<Lowered> {
    arithmetic(site, which, site.activation(0)?, f)
}

fn arithmetic(
    site: &Site<'_>,
    which: Arithmetic,
    activation: Activation,
    f: Binary,
) -> Result<Lowered> {
    if site.is_plain(2)? {
        return Ok(Lowered::new(0..2, move |x| activate(f(&x[0], &x[1]), activation)));
    }
    if which == Arithmetic::Div {
        site.require(2, &[DType::I8])?;
    }
    quantized(site, which, activation)
}

fn quantized(site: &Site<'_>, which: Arithmetic, activation: Activation) -> Result<Lowered> {
    let shape = site.inputs[0].shape().broadcast(site.inputs[1].shape()).or_malformed()?;
    let takes_any = site.output.dtype() == DType::I8
        && matches!(which, Arithmetic::Add | Arithmetic::Sub | Arithmetic::Mul);
    // An operand that the kernel cannot broadcast is expanded first.
    let operands = [0, 1].map(|k| match *site.inputs[k].shape() {
        own if takes_any || layer::stretch(&own, &shape).is_some() => (k, own),
        _ => (k, shape),
    });
    let layer = site.prepare(Operation::Arithmetic(which), activation, &operands, shape)?;
    Ok(Lowered::new(0..2, move |x| {
        layer.apply(&operands.map(|(k, shape)| x[k].broadcast_to(shape)))
    }))
}

/// The slopes of int16 activations may be int8.
fn prelu(site: &Site<'_>) -> Result<Lowered> {
    match (site.is_quantized([0])?, site.inputs[1].dtype()) {
        (false, DType::F32) => Ok(pair(|x, slope| x.relu() + x.minimum(0) * slope)),
        (true, DType::I8 | DType::I16) => quantized(site, Arithmetic::Prelu, Activation::None),
        _ => site.refuse_types(),
    }
}

fn extreme(site: &Site<'_>, f: Binary) -> Result<Lowered> {
    site.dtype(0..2)?;
    site.moving(pair(f))
}

fn floor_divide(a: &Tensor, b: &Tensor) -> Tensor {
    let quotient = a / b;
    match quotient.dtype() {
        // An integer quotient rounds toward zero, and so is 1 too high where the remainder has the wrong sign.
        Ok(dtype) if dtype.is_integer() => {
            &quotient - ((a - &quotient * b).sign() * b.sign()).lt(0).cast(dtype)
        }
        _ => quotient.floor(),
    }
}

fn add_all(site: &Site<'_>) -> Result<Lowered> {
    site.require(site.inputs.len(), WIDE)?;
    Ok(Lowered::new(0..site.inputs.len(), |x| x[1..].iter().fold(x[0].clone(), |sum, x| sum + x)))
}

/// As in TensorFlow Lite Micro, int8 operands are compared to the nearest 1/256 of what they stand for.
fn compare(site: &Site<'_>, f: Binary) -> Result<Lowered> {
    let [a, b] = [&site.inputs[0], &site.inputs[1]];
    if a.source.element != b.source.element || a.source.is("UINT32") || a.source.is("UINT64") {
        return site.refuse_types();
    }
    let mut lowered = pair(f);
    let scalings = [a.scaling()?, b.scaling()?];
    if scalings.contains(&None)
        || a.dtype() == DType::I32
        || a.dtype() == DType::I16 && scalings[0] == scalings[1]
    {
        return Ok(lowered);
    }
    for (k, operand) in [a, b].into_iter().enumerate() {
        let layer = Layer::new(
            Operation::Function(Function::Comparable),
            &[operand.encoding()?],
            Encoding::plain(DType::I32),
        );
        let layer = prepare(layer, &[*operand.shape()], operand.shape())?;
        lowered = lowered.before(k, move |x| layer.apply(std::slice::from_ref(x)));
    }
    Ok(lowered)
}

/// With `picks_rows`, a condition of one axis lies along the first.
fn select(site: &Site<'_>, picks_rows: bool) -> Result<Lowered> {
    let mut sizes = site.inputs[0].shape().to_vec();
    if picks_rows && sizes.len() == 1 {
        sizes.resize(site.inputs[1].shape().rank().max(1), 1);
    }
    site.moving(Lowered::new(0..3, move |x| x[0].reshape(&sizes[..]).select(&x[1], &x[2])))
}
