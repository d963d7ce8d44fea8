//! Each operator as a function of tensors: ordinary operations for floats and for moving elements,
//! and a quantised [`Layer`] for arithmetic on integers that have a scale.
//!
//! Each family of operators has a file, which starts with a table of them. The numbers of options are
//! those of TensorFlow Lite's `schema.fbs`.

mod arithmetic;
mod convert;
mod detection;
mod filters;
mod functions;
mod indexing;
mod joining;
mod movement;
mod recurrent;
mod reduce;
mod resize;
mod signal;
mod site;

pub(super) use convert::unsigned_values;
pub(super) use joining::pairs;
pub(super) use site::{Dilation, Site};

use super::{ErrorKind, Result};
use crate::Tensor;
use crate::ir::Layer;
use crate::model::error::Classify;
use crate::model::tflite::runner::Function;
use crate::runtime::PreparedLayer;
use keepdim_kernels::int8::Activation;
use keepdim_shape::{IntoIntegers, Shape};
use std::ops::RangeInclusive;

/// One row of a family's table.
pub(super) struct Entry {
    pub name: &'static str,
    /// The tag of its options in `BuiltinOptions`, and how many fields those have.
    pub options: (u8, usize),
    /// How many inputs it takes.
    pub arity: RangeInclusive<usize>,
    pub lower: fn(&Site<'_>) -> Result<Lowered>,
    /// Whether an input before the last may be left out.
    pub allows_gaps: bool,
    /// Whether its operands may have no elements.
    pub allows_empty: bool,
}

/// For an operator that has no options.
const NONE: (u8, usize) = (0, 0);

const fn entry(
    name: &'static str,
    options: (u8, usize),
    arity: RangeInclusive<usize>,
    lower: fn(&Site<'_>) -> Result<Lowered>,
) -> Entry {
    Entry { name, options, arity, lower, allows_gaps: false, allows_empty: false }
}

impl Entry {
    const fn with_gaps(self) -> Self {
        Self { allows_gaps: true, ..self }
    }

    const fn or_empty(self) -> Self {
        Self { allows_empty: true, ..self }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        let families = [
            arithmetic::OPERATORS,
            convert::OPERATORS,
            detection::OPERATORS,
            filters::OPERATORS,
            functions::OPERATORS,
            indexing::OPERATORS,
            joining::OPERATORS,
            movement::OPERATORS,
            recurrent::OPERATORS,
            reduce::OPERATORS,
            resize::OPERATORS,
            signal::OPERATORS,
        ];
        families.into_iter().flatten().find(|entry| entry.name == name)
    }
}

pub(super) struct Lowered {
    /// It takes the operands and then the state, and gives the outputs and then the next state.
    pub function: Function,
    /// The positions of the inputs that the function takes. It has absorbed the others.
    pub operands: Vec<usize>,
    /// The first value of each array that the operator keeps from run to run.
    pub state: Vec<Tensor>,
    pub macs: u64,
    /// How many elements it reads, if that is many more than its operands have.
    pub visits: u64,
}

impl Lowered {
    fn several(
        operands: impl IntoIterator<Item = usize>,
        f: impl Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self {
            function: Box::new(f),
            operands: operands.into_iter().collect(),
            state: Vec::new(),
            macs: 0,
            visits: 0,
        }
    }

    pub fn new(
        operands: impl IntoIterator<Item = usize>,
        f: impl Fn(&[Tensor]) -> Tensor + Send + Sync + 'static,
    ) -> Self {
        Self::several(operands, move |x| vec![f(x)])
    }

    /// A function of the first input.
    fn unary(f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        Self::new([0], move |x| f(&x[0]))
    }

    /// A layer on the first `count` inputs.
    fn layer(count: usize, layer: PreparedLayer) -> Self {
        Self::new(0..count, move |x| layer.apply(x))
    }

    /// Applies `f` to operand `k` first.
    pub fn before(self, k: usize, f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        let inner = self.function;
        let function = Box::new(move |x: &[Tensor]| {
            let mut x = x.to_vec();
            x[k] = f(&x[k]);
            inner(&x)
        });
        Self { function, ..self }
    }

    /// Applies `f` to the first result.
    pub fn then(self, f: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        let inner = self.function;
        let function = Box::new(move |x: &[Tensor]| {
            let mut results = inner(x);
            results[0] = f(&results[0]);
            results
        });
        Self { function, ..self }
    }
}

/// Prepares `layer` between arrays of these shapes. An error means that the model's scales are beyond its kernel.
fn prepare(layer: Layer, inputs: &[Shape], result: impl IntoIntegers) -> Result<PreparedLayer> {
    let prepared = PreparedLayer::new(layer, inputs, Shape::new(result).or_malformed()?);
    prepared
        .map_err(|error| format!("scales or sizes that do not suit it: {error}"))
        .or_kind(ErrorKind::Unsupported)
}

/// A fused activation of floats or plain integers. Unlike `clamp`, each of these works in place when exported.
pub(crate) fn activate(x: Tensor, activation: Activation) -> Tensor {
    match activation {
        Activation::Relu => x.relu(),
        Activation::Relu6 => x.relu().minimum(6),
        Activation::ReluMinus1To1 => x.maximum(-1).minimum(1),
        _ => x,
    }
}

/// Applies `f`, which wants channels first, to images that have them last. Both changes are views,
/// so a chain of such operators moves nothing.
fn channels_first(x: &Tensor, f: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    f(x.permute([0, 3, 1, 2])).permute([0, 2, 3, 1])
}

/// The product of some sizes. It saturates, so that a limit can refuse it.
fn product(sizes: impl IntoIterator<Item = usize>) -> u64 {
    sizes.into_iter().fold(1, |product, size| product.saturating_mul(size as u64))
}
