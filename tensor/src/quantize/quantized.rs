//! A calibrated model, and training through its rounding.

use super::evaluate::{span, standing_in};
use super::lower::Lowered;
use super::network::Network;
use super::plan::Plan;
use super::weights::Rounded;
use super::{ErrorKind, Precision, Report, Result};
use crate::export::{self, Export, Port};
use crate::ir::Id;
use crate::model::{interpreter, samples, tflite};
use crate::runtime::next_serial;
use crate::{Caller, Dyn, Key, Node, Parameters, Tensor};
use std::collections::HashMap;
use std::{fmt, sync::Arc};

/// A model whose precisions and scales have been chosen. A clone is cheap.
///
/// It keeps its weights in floats, and rounds them whenever it is run or written. They are its [`Parameters`], so it can be
/// trained further, *through* its rounding:
///
/// ```
/// use keepdim::prelude::*;
/// use keepdim::quantize::{Quantized, Quantizer};
///
/// let layer = Linear::new(4, 1, &mut Init::new(0));
/// let x = Tensor::normal([32, 4], F32, &mut Rng::new(0));
/// let y = layer.forward(&x) * 0.5;
/// let quantizer = Quantizer::new(|x| Ok(layer.forward(x)), &x.slice(..1, 0))?;
/// let mut model = quantizer.calibrate(&[x.clone()])?;
///
/// let loss = |model: &Quantized| (model.forward(&x) - &y).square().mean(..);
/// let mut sgd = Sgd::new(&model, 0.1);
/// for _ in 0..30 {
///     let gradients = grad(loss, &model);
///     sgd.step(&mut model, &gradients)?;
/// }
/// assert!(loss(&model).item::<f32>()? < 1e-3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Quantized {
    network: Network,
    plan: Arc<Plan>,
    report: Arc<Report>,
    /// By this `jit` tells models apart.
    serial: u64,
}

impl Quantized {
    pub(super) fn new(network: Network, plan: Plan, report: Report) -> Self {
        Self { network, plan: Arc::new(plan), report: Arc::new(report), serial: next_serial() }
    }

    /// What calibration measured. Training does not change it.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The inputs of its source, which [`forward_all`](Self::forward_all) takes. Those in integers are on
    /// [`model`](Self::model).
    pub fn inputs(&self) -> &[Port] {
        &self.network.ports.inputs
    }

    /// Its outputs, likewise.
    pub fn outputs(&self) -> &[Port] {
        &self.network.ports.outputs
    }

    /// The model in integers, to run or to [export](tflite::Model::export). It is what the file of
    /// [`to_bytes`](Self::to_bytes) holds, and it also has the operations that a file cannot.
    pub fn model(&self) -> Result<tflite::Model> {
        Ok(Lowered::new(&self.network, &self.plan)?.model)
    }

    /// The contents of a `.tflite` file that TensorFlow Lite Micro runs. If that has no operator for something, such as an
    /// FFT, the error is [`ErrorKind::Unwritable`].
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Lowered { bytes, mut unwritable, .. } = Lowered::new(&self.network, &self.plan)?;
        unwritable.sort_unstable();
        unwritable.dedup();
        match &unwritable[..] {
            [] => Ok(bytes),
            names => Err(ErrorKind::Unwritable.because(format!(
                "TensorFlow Lite Micro has no operator for: {}",
                names.join(", ")
            ))),
        }
    }

    /// The [model in integers](Self::model) as a `no_std` Rust module. [`tflite`] lists what that has.
    pub fn export(&self) -> Result<Export, export::Error> {
        self.export_with(&export::Options::new())
    }

    /// As [`export`](Self::export), with `options` such as a bound on RAM.
    pub fn export_with(&self, options: &export::Options) -> Result<Export, export::Error> {
        self.model().map_err(|error| export::Error::of(Vec::new(), error))?.export_with(options)
    }

    /// [`run_samples`](Self::run_samples), for a model that has one input and one output.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let (caller, counts) = (Caller::of("forward"), [self.inputs().len(), self.outputs().len()]);
        interpreter::single(counts, caller, || self.call(std::slice::from_ref(x), caller))
    }

    /// As [`run_samples`](Self::run_samples), but if anything fails, each output is a failed tensor.
    #[track_caller]
    pub fn forward_all(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.call(inputs, Caller::of("forward_all"))
    }

    fn call(&self, inputs: &[Tensor], caller: Caller) -> Vec<Tensor> {
        self.run_samples(inputs).unwrap_or_else(|error| {
            let cause = crate::ErrorKind::Argument(match error.kind() {
                _ if inputs.len() != self.inputs().len() => {
                    "the model takes another number of inputs"
                }
                ErrorKind::Mismatch => {
                    "the input must be samples of the model's input, along its first axis"
                }
                _ => {
                    "the quantised model cannot run, as under `jit`: `run_samples` gives the cause"
                }
            });
            let cause = inputs.iter().find_map(|x| x.ty().err()).unwrap_or(cause.into());
            vec![interpreter::failed(cause, caller); self.outputs().len()]
        })
    }

    /// Runs the model on each sample along the first axis of `inputs`, as [`tflite::Model::run_samples`] does, but from
    /// real values to real values.
    ///
    /// The results are exactly those of the integer kernels, and so of a board. For derivatives, each rounding counts as the
    /// identity within its range, and as a constant beyond. It reads elements, and so does not work under `jit` or `vmap`.
    pub fn run_samples(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (network, plan) = (&self.network, &*self.plan);
        let lowered = Lowered::new(network, plan)?;
        let mut rounded = HashMap::new();
        for (id, value) in network
            .graph
            .values
            .iter()
            .enumerate()
            .filter(|&(id, _)| plan.precisions[id] != Precision::Float)
        {
            if let Some(position) = value
                .inputs
                .get(1)
                .and_then(|&it| network.position(it))
                .filter(|_| !rounded.contains_key(&value.inputs[1]))
            {
                let input = plan.encoding(network, value.inputs[0], plan.precisions[id]);
                let real = Rounded::new(network, id, input)?.real()?;
                rounded.insert(value.inputs[1], standing_in(&real, &network.weights[position]));
            }
        }
        let (mut state, mut integer_state) =
            (network.first_state.clone(), lowered.model.first_state());
        samples::run(&network.ports.inputs, inputs, &|_| None, &mut |sample| {
            let exact =
                lowered.values(&mut integer_state, sample, &|id| network.is_activation(id))?;
            let mut after = |id: Id, smooth: Tensor| {
                let Some(exact) = exact.get(&id) else { return Ok(smooth) };
                let within = match plan.precisions[id] {
                    Precision::Float => smooth,
                    precision => {
                        let encoding = plan.encoding(network, id, precision);
                        let ([low, high], half) = (span(encoding), encoding.scale() / 2.0);
                        smooth.clamp(low - half, high + half)
                    }
                };
                Ok(standing_in(&exact.reshape(network.graph.values[id].shape()), &within))
            };
            let mut before =
                |_, id: Id, constant| Ok(rounded.get(&id).cloned().unwrap_or(constant));
            Ok(network.run(&mut state, sample, &mut before, &mut after)?)
        })
    }
}

impl Parameters for Quantized {
    type Backend = Dyn;

    fn child(&self, position: usize) -> Option<(Key, &Node<'_, Dyn>)> {
        (position == 0).then_some((Key::Field("weights"), &self.network.weights))
    }

    fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, Dyn>)> {
        (position == 0).then_some((Key::Field("weights"), &mut self.network.weights))
    }

    fn settings(&self, f: &mut dyn FnMut(&dyn fmt::Debug)) {
        f(&self.serial);
    }
}

impl fmt::Debug for Quantized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantized").field("report", &self.report).finish_non_exhaustive()
    }
}
