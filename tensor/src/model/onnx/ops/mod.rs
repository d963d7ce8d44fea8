//! ONNX's operators, a file for each family.
//!
//! An operator's entry reads its attributes from the [`Site`] once, as the model loads, and gives a function of tensors.
//! Shapes are known only when that is called.

mod activation;
mod attention;
mod bits;
mod control;
mod convolution;
mod create;
mod detection;
mod index;
mod inputs;
mod loss;
mod math;
mod movement;
mod normalize;
mod pool;
mod product;
mod quantize;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod scatter;
mod search;
mod sequence;
mod signal;
mod site;
mod window;

use super::limits;
use super::run::{Function, Run, Value};
use crate::Tensor;
use crate::model::error::{self, ErrorKind, quoted};
use crate::runtime::is_traced;
use inputs::Inputs;
pub(super) use inputs::known;
pub(super) use site::{Attribute, Site, describe};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

/// What each family's file uses.
mod prelude {
    pub(super) use super::inputs::{
        Inputs, ensure, invalid, known, positions, rank, size, sizes_of,
    };
    pub(super) use super::{ANY, Entry, Lowered, Site, entry, map, one, several};
    pub(super) use crate::DType::{Bool, F32, F64, I32, I64, U8};
    pub(super) use crate::{DType, Result, Tensor};
    pub(super) use keepdim_shape::{Axes, Shape, keep, step};
}

const FAMILIES: [&[Entry]; 23] = [
    activation::ENTRIES,
    attention::ENTRIES,
    bits::ENTRIES,
    control::ENTRIES,
    convolution::ENTRIES,
    create::ENTRIES,
    detection::ENTRIES,
    index::ENTRIES,
    loss::ENTRIES,
    math::ENTRIES,
    movement::ENTRIES,
    normalize::ENTRIES,
    pool::ENTRIES,
    product::ENTRIES,
    quantize::ENTRIES,
    recurrent::ENTRIES,
    reduce::ENTRIES,
    resize::ENTRIES,
    sample::ENTRIES,
    scatter::ENTRIES,
    search::ENTRIES,
    sequence::ENTRIES,
    signal::ENTRIES,
];

pub(super) struct Entry {
    name: &'static str,
    /// The first opset in which it has a meaning that `lower` knows.
    since: i64,
    /// How many inputs it needs, and how many it can take.
    inputs: RangeInclusive<usize>,
    lower: fn(&mut Site<'_>) -> Lowered,
}

/// No bound on a number of inputs.
const ANY: usize = usize::MAX;

const fn entry(
    name: &'static str,
    since: i64,
    inputs: RangeInclusive<usize>,
    lower: fn(&mut Site<'_>) -> Lowered,
) -> Entry {
    Entry { name, since, inputs, lower }
}

pub(super) enum Lowered {
    /// With the most outputs that it has.
    Function(Function, usize),
    Constant(Tensor),
}

/// The entry of an operator, and the opset that gives it its meaning.
pub(super) fn find(
    domain: &str,
    name: &str,
    opset: Option<i64>,
) -> error::Result<(&'static Entry, i64)> {
    static ALL: LazyLock<HashMap<&str, &Entry>> =
        LazyLock::new(|| FAMILIES.into_iter().flatten().map(|entry| (entry.name, entry)).collect());
    let what = match (ALL.get(name), opset) {
        _ if !domain.is_empty() => {
            format!("the operator {} of the domain {}", quoted(name), quoted(domain))
        }
        (None, _) => format!("the operator {}", quoted(name)),
        (_, None) => return error::malformed("the model names no opset for ONNX's own operators"),
        (_, Some(opset)) if opset > limits::OPSET => {
            format!("opset {opset}, where the newest is {}", limits::OPSET)
        }
        (Some(entry), Some(opset)) if opset < entry.since => {
            format!(
                "{name} in opset {opset}: it needs opset {}, which `onnx.version_converter` can give",
                entry.since
            )
        }
        (Some(entry), Some(opset)) => return Ok((entry, opset)),
    };
    Err(ErrorKind::Unsupported.because(what))
}

/// An operator on any values, which has up to this many `outputs`.
fn general(
    outputs: usize,
    f: impl Fn(Vec<Value>, &Run) -> crate::Result<Vec<Value>> + Send + Sync + 'static,
) -> Lowered {
    Lowered::Function(Box::new(f), outputs)
}

/// An operator on tensors, likewise.
fn several(
    outputs: usize,
    f: impl Fn(&Inputs<'_>) -> crate::Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Lowered {
    general(outputs, move |values, run| {
        let inputs = Inputs::new(values, run)?;
        let results = f(&inputs)?;
        // One that is over the limit for a tensor is refused for that, and so counts for nothing here.
        let bytes = |x: &Tensor| {
            x.ty().ok().map(|ty| ty.bytes()).filter(|&bytes| bytes <= run.limit && !is_traced(x))
        };
        let read = inputs.given().filter_map(bytes).map(|bytes| bytes / limits::READS_PER_BYTE);
        read.chain(results.iter().filter_map(bytes)).try_for_each(|cost| run.spend(cost))?;
        Ok(results.into_iter().map(Value::Tensor).collect())
    })
}

/// An operator on tensors that has one output.
fn one(f: impl Fn(&Inputs<'_>) -> crate::Result<Tensor> + Send + Sync + 'static) -> Lowered {
    several(1, move |x| Ok(vec![f(x)?]))
}

/// A function of one tensor.
fn map(f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Lowered {
    one(move |x| Ok(f(&x[0])))
}
