//! Runs a model, whose shapes are fixed, on any number of samples.

use super::error::{ErrorKind, Result, quoted};
use crate::export::Port;
use crate::{DType, Parameters, Tensor};
use keepdim_shape::Shape;

pub(super) const HOW_TO_QUANTIZE: &str = "the model takes quantised integers, not f32 or f64: convert real values with \
    `model.inputs()[0].quantize(&x)`, since a plain cast would ignore the scale";

/// Samples for each of a model's inputs, along their first axes.
#[derive(Clone)]
pub(crate) struct Samples<'a> {
    ports: &'a [Port],
    inputs: Vec<Tensor>,
    /// The number of runs that they make.
    pub count: usize,
}

impl<'a> Samples<'a> {
    /// `hint` may say more of an input that does not fit its port.
    pub fn new(
        ports: &'a [Port],
        inputs: &[Tensor],
        hint: &dyn Fn(usize) -> Option<String>,
    ) -> Result<Self> {
        check_count(ports.len(), inputs.len())?;
        let narrowed =
            inputs.iter().zip(ports).map(|(x, port)| narrow(x, port.ty().dtype(), name(port)));
        let inputs = narrowed.collect::<Result<Vec<_>>>()?;
        let counts = inputs.iter().zip(ports).enumerate().map(|(k, (input, port))| {
            count(input, port).map_err(|error| match hint(k) {
                Some(hint) => ErrorKind::Mismatch.because(format_args!("{error}; {hint}")),
                None => error,
            })
        });
        let counts = counts.collect::<Result<Vec<_>>>()?;
        let count = counts.first().copied().unwrap_or(1);
        if counts.iter().any(|&other| other != count) {
            let cause = format!("the inputs hold different numbers of samples: {counts:?}");
            return Err(ErrorKind::Mismatch.because(cause));
        }
        Ok(Self { ports, inputs, count })
    }

    /// The inputs of one run.
    pub fn get(&self, run: usize) -> Result<Vec<Tensor>> {
        let sample = |(input, port): (&Tensor, &Port)| {
            let rows = input.shape()?[0] / self.count;
            Ok(input.slice(run * rows..(run + 1) * rows, 0).reshape(port.ty().shape()))
        };
        self.inputs.iter().zip(self.ports).map(sample).collect()
    }
}

/// Calls `step` on each of the [`Samples`] of `inputs`, and joins the results.
pub(crate) fn run(
    ports: &[Port],
    inputs: &[Tensor],
    hint: &dyn Fn(usize) -> Option<String>,
    step: &mut dyn FnMut(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let (samples, mut results) = (Samples::new(ports, inputs, hint)?, Vec::new());
    if ports.is_empty() {
        return step(&[]);
    }
    for run in 0..samples.count {
        let mut outputs = step(&samples.get(run)?)?;
        // On a GPU, each sample is then the same plan, and not a part of one long formula.
        if inputs.iter().any(|x| !x.device().handle().is_host()) {
            outputs = outputs.eval()?;
        }
        results.resize(outputs.len(), Vec::new());
        results.iter_mut().zip(outputs).for_each(|(all, y)| all.push(y));
    }
    let taken = ports[0].ty().shape();
    let has_own_axis = inputs[0].shape()?.rank() > taken.rank();
    let join = |parts: &Vec<Tensor>| match parts[0].shape()?.sizes() {
        [batch, rest @ ..]
            if *batch == 1 || !has_own_axis && (*batch == taken[0] || !rest.is_empty()) =>
        {
            Ok(Tensor::concat(parts, 0).check()?)
        }
        _ => Ok(Tensor::stack(parts, 0).check()?),
    };
    results.iter().map(join).collect()
}

pub(crate) fn check_count(expected: usize, found: usize) -> Result<()> {
    if expected == found {
        return Ok(());
    }
    Err(ErrorKind::Mismatch
        .because(format!("the number of inputs must be {expected}, and is {found}")))
}

/// Checks that a model with this many `inputs` got a shape for each, or none.
pub(super) fn check_shapes(inputs: usize, shapes: &[Shape]) -> Result<()> {
    if shapes.is_empty() || shapes.len() == inputs {
        return Ok(());
    }
    let cause =
        format!("the model needs {inputs} shapes, one for each input, and got {}", shapes.len());
    Err(ErrorKind::Mismatch.because(cause))
}

/// The `input` of this `name` as `i16`, if that is `taken` and it is `i32`, as it is when it comes from a file.
pub(super) fn narrow(input: &Tensor, taken: DType, name: &str) -> Result<Tensor> {
    if (input.dtype()?, taken) != (DType::I32, DType::I16) {
        return Ok(input.clone());
    }
    let narrowed = input.cast(DType::I16);
    if narrowed.cast(DType::I32).eq(input).all(..).item()? {
        return Ok(narrowed);
    }
    Err(ErrorKind::Mismatch
        .because(format!("input {} takes i16, and got values beyond that", quoted(name))))
}

/// What messages and files call `port`. A model's file may leave its name empty.
pub(crate) fn name(port: &Port) -> &str {
    if port.name().is_empty() { port.field() } else { port.name() }
}

/// The number of runs that `input` has samples for.
fn count(input: &Tensor, port: &Port) -> Result<usize> {
    let (found, expected) = (input.ty()?, port.ty());
    let runs = match (found.shape().sizes(), expected.shape().sizes()) {
        ([runs, sample @ ..], shape) if sample == shape => *runs,
        ([rows, sample @ ..], [batch, rest @ ..])
            if sample == rest && rows.checked_rem(*batch) == Some(0) =>
        {
            rows / batch
        }
        _ => 0,
    };
    if runs > 0 && found.dtype() == expected.dtype() {
        return Ok(runs);
    }
    let needs_quantizing = port.scaling().is_some() && found.dtype().is_float();
    let hint = if needs_quantizing { format!("; {HOW_TO_QUANTIZE}") } else { String::new() };
    Err(ErrorKind::Mismatch.because(format!(
        "input {} takes one or more samples of {expected} along the first axis, and got {found}{hint}",
        quoted(name(port))
    )))
}
