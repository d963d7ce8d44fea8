//! Runs a model, whose shapes are fixed, on any number of samples.

use super::error::quoted;
use super::{ErrorKind, Model, Result};
use crate::export::Port;
use crate::model::interpreter::HOW_TO_QUANTIZE;
use crate::{DType, Tensor};

impl Model {
    /// Runs the model on each sample along the first axis of `inputs`, and joins the results.
    ///
    /// An input of `[1, 49, 10]` takes `[n, 49, 10]` or `[n, 1, 49, 10]`, and an output of `[1, 12]`
    /// then gives `[n, 12]`. If the model's batch is larger than 1, `n` is a multiple of it. If it
    /// has no batch axis, the samples have one axis more than it does, and so do the results.
    ///
    /// The model's state carries over from each sample to the next. An `i16` input also takes `i32` that fit it,
    /// since that is how files load.
    pub fn run_samples(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_each(inputs, false)
    }

    /// As [`run_samples`](Self::run_samples), but each sample starts from the first state.
    pub fn run_samples_with_reset(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_each(inputs, true)
    }

    fn run_each(&self, inputs: &[Tensor], resets: bool) -> Result<Vec<Tensor>> {
        let mismatch = |cause: String| Err(ErrorKind::Mismatch.because(cause));
        if let (expected, found) = (self.inputs().len(), inputs.len())
            && expected != found
        {
            return mismatch(format!("the number of inputs must be {expected}, and is {found}"));
        }
        let inputs = inputs.iter().zip(self.inputs()).map(narrow).collect::<Result<Vec<_>>>()?;
        let counts = inputs.iter().zip(self.inputs()).enumerate().map(|(k, (input, port))| {
            let open = self.open_axes().iter().find(|open| open.input() == k);
            count(input, port).map_err(|error| match open {
                Some(open) => ErrorKind::Mismatch.because(format_args!("{error}; {open}")),
                None => error,
            })
        });
        let counts = counts.collect::<Result<Vec<_>>>()?;
        if counts.iter().any(|&runs| runs != counts[0]) {
            return mismatch(format!("the inputs hold different numbers of samples: {counts:?}"));
        }
        let (mut results, mut state) = (vec![Vec::new(); self.outputs().len()], self.first_state());
        for run in 0..counts[0] {
            let sample = |(input, port): (&Tensor, &Port)| {
                let rows = input.shape()?[0] / counts[0];
                Ok(input.slice(run * rows..(run + 1) * rows, 0).reshape(port.ty().shape()))
            };
            let sample =
                inputs.iter().zip(self.inputs()).map(sample).collect::<Result<Vec<_>>>()?;
            let outputs =
                if resets { self.forward_all(&sample) } else { self.step(&mut state, &sample) };
            results.iter_mut().zip(outputs).for_each(|(all, y)| all.push(y));
        }
        let taken = self.inputs()[0].ty().shape();
        let has_own_axis = inputs[0].shape()?.rank() > taken.rank();
        let join = |(parts, port): (&Vec<Tensor>, &Port)| match port.ty().shape().first() {
            Some(&batch)
                if batch == 1
                    || !has_own_axis && (batch == taken[0] || port.ty().shape().rank() > 1) =>
            {
                Ok(Tensor::concat(parts, 0).check()?)
            }
            _ => Ok(Tensor::stack(parts, 0).check()?),
        };
        results.iter().zip(self.outputs()).map(join).collect()
    }
}

/// `input` as `i16`, if that is what `port` takes and it is `i32`.
fn narrow((input, port): (&Tensor, &Port)) -> Result<Tensor> {
    if (input.dtype()?, port.ty().dtype()) != (DType::I32, DType::I16) {
        return Ok(input.clone());
    }
    let narrowed = input.cast(DType::I16);
    if narrowed.cast(DType::I32).eq(input).all(..).item()? {
        return Ok(narrowed);
    }
    Err(ErrorKind::Mismatch
        .because(format!("input {} takes i16, and got values beyond that", quoted(port.name()))))
}

/// The number of runs that `input` has samples for.
fn count(input: &Tensor, port: &Port) -> Result<usize> {
    let (found, expected) = (input.ty()?, port.ty());
    let runs = match (found.shape().sizes(), expected.shape().sizes()) {
        ([runs, sample @ ..], shape) if sample == shape => *runs,
        ([rows, sample @ ..], [batch, rest @ ..]) if sample == rest && rows % batch == 0 => {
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
        quoted(port.name())
    )))
}
