//! The source, the options, and the order of the work.

use super::lower::Lowered;
use super::network::Network;
use super::noise;
use super::plan::Plan;
use super::ranges::{self, Histogram};
use super::report::{self, Report};
use super::runs::{Progress, Runs};
use super::search::{Trial, search};
use super::{ErrorKind, Precision, Quantized, Result};
use crate::export::{Port, Traced};
use crate::ir::{Id, Kind, Recovered};
use crate::model::error::quoted;
use crate::model::tflite;
use crate::runtime::Purpose;
use crate::{Dyn, Parameters, Tensor, ToDevice};
use std::{fmt, sync::Arc};

/// Ranges come from all the samples. What takes longer goes by no more than this many.
const MOST_MEASURED: usize = 128;

/// A float model that is ready to be calibrated.
#[derive(Clone)]
#[must_use]
pub struct Quantizer {
    traced: Traced,
    min_snr: f64,
    precisions: Vec<(Layers, Precision)>,
    has_float_ends: bool,
    keeps_outliers: bool,
    progress: Option<Arc<Progress>>,
}

/// Some of a model's layers, as its [`Report`] lists them. A number or a kind converts to this.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layers {
    /// Every layer.
    All,
    /// The layer at this position.
    Number(usize),
    /// Those of this [kind](super::Layer::kind).
    Kind(String),
}

impl From<usize> for Layers {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Layers {
    fn from(kind: &str) -> Self {
        Self::Kind(kind.into())
    }
}

impl Quantizer {
    /// The signal-to-noise ratio that outputs are held to by default, in decibels.
    pub const MIN_SNR: f64 = 25.0;

    /// For the function `f`, on arguments of the types of `x`, whose elements do not matter. It is traced as by
    /// [`Export::new`](crate::export::Export::new), so the tensors that it captures become constants.
    pub fn new<X, Y>(f: impl FnOnce(&X) -> crate::Result<Y>, x: &X) -> Result<Self>
    where
        X: Parameters<Backend = Dyn> + Clone,
        Y: Parameters<Backend = Dyn> + Clone,
    {
        let traced = Traced::of_function(|_, x| f(x), &None::<Tensor>, x, Purpose::Quantize);
        Ok(Self::of(traced.map_err(|error| ErrorKind::Tensor.listing(error.problems().into()))?))
    }

    /// For an ONNX model, at its [fixed inputs](crate::onnx::Model::fixed_inputs). What it has quantised already keeps
    /// its scales. It needs the feature `onnx`.
    #[cfg(feature = "onnx")]
    pub fn from_onnx(model: &crate::onnx::Model) -> Result<Self> {
        model.trace(Purpose::Quantize).map(Self::of)
    }

    /// For a float TensorFlow Lite model. If that has state, so does the result, and the calibration samples are taken to
    /// follow each other in time.
    pub fn from_tflite(model: &tflite::Model) -> Result<Self> {
        if let Some(open) = model.open_axes().first() {
            return Err(ErrorKind::OpenSize.because(open));
        }
        let traced = model.trace(Purpose::Quantize)?;
        if traced.graph.values.iter().any(
            |value| matches!(&value.kind, Kind::Layer(layer) if layer.output.dtype.is_integer()),
        ) {
            return Err(ErrorKind::Mismatch.because("the model is quantised already"));
        }
        Ok(Self::of(traced))
    }

    fn of(traced: Traced) -> Self {
        let (precisions, has_float_ends, keeps_outliers, progress) = Default::default();
        Self {
            traced,
            min_snr: Self::MIN_SNR,
            precisions,
            has_float_ends,
            keeps_outliers,
            progress,
        }
    }

    /// Its inputs, in the order in which [`calibrate`](Self::calibrate) takes their samples.
    pub fn inputs(&self) -> &[Port] {
        &self.traced.ports.inputs
    }

    /// Layers go to int16 or to floats until each output has this signal-to-noise ratio, in `decibels`.
    pub fn with_min_snr(self, decibels: f64) -> Self {
        Self { min_snr: decibels, ..self }
    }

    /// Has some `layers` compute in `precision`, whatever is measured. Those that have no kernel for it use floats. A later
    /// call overrides an earlier one.
    pub fn with_precision(mut self, layers: impl Into<Layers>, precision: Precision) -> Self {
        self.precisions.push((layers.into(), precision));
        self
    }

    /// Keeps the inputs and the outputs in floats. Otherwise each has the precision of the layers beside it.
    pub fn with_float_ends(self) -> Self {
        Self { has_float_ends: true, ..self }
    }

    /// Calibrates on every sample. Otherwise, up to a tenth are left out if they are over three times as large as any other.
    #[doc(alias = "keep_outliers")]
    pub fn with_outliers(self) -> Self {
        Self { keeps_outliers: true, ..self }
    }

    /// Has each run start from the source's first state, so that the result has no state.
    pub fn with_reset(mut self) -> Self {
        let Traced { graph, ports, first_state, .. } = &mut self.traced;
        for value in &mut graph.values {
            if let Kind::Argument(position) = value.kind {
                let input = || Kind::Argument(position - first_state.len());
                value.kind = first_state.get(position).cloned().map_or_else(input, Kind::Constant);
            }
        }
        graph.outputs.drain(..first_state.len());
        (ports.state, *first_state) = Default::default();
        self
    }

    /// Calls `progress` after each sample, with the name of the stage, the samples done in it, and its total.
    pub fn with_progress(
        self,
        progress: impl Fn(&str, usize, usize) + Send + Sync + 'static,
    ) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// Quantises the model. `samples` has an array for each input, with real inputs of any dtype along its first axis.
    /// A hundred or so that are like those in use are enough.
    ///
    /// A model that is quantised already needs no arrays. What it gives no scale for then stays in floats.
    pub fn calibrate(&self, samples: &[Tensor]) -> Result<Quantized> {
        if self.min_snr.is_nan() {
            return Err(ErrorKind::Calibration.because("the least signal-to-noise ratio is NaN"));
        } else if self.inputs().is_empty() || self.traced.ports.outputs.is_empty() {
            return Err(ErrorKind::Unsupported.because("the model needs an input and an output"));
        }
        let (network, samples) =
            (Network::new(self.traced.clone())?, &samples.to_vec().to_cpu()[..]);
        let pinned = self.pinned(&network)?;
        let plan_with = |ranges| Plan::new(&network, ranges, pinned.clone(), self.has_float_ends);
        if samples.is_empty() {
            return with_own_scales(plan_with(vec![None; network.graph.values.len()]), network);
        }
        let has_state = !network.first_state.is_empty();
        let (mut runs, mut outliers) =
            Runs::new(self.inputs(), samples, has_state, self.progress.as_deref())?;
        outliers.retain(|_| !self.keeps_outliers);
        runs.leave_out(&outliers);
        let (histograms, runs) = (ranges::observe(&network, &runs)?, runs.at_most(MOST_MEASURED));
        let ranges = histograms.iter().map(|it| it.as_ref().map(Histogram::range));
        let Trial { plan, network: corrected, lowered, worst, .. } =
            search(&network, plan_with(ranges.collect()), &runs, self.min_snr)?;

        let groups = &network.groups;
        let layer_of = |id: Id| (!groups.traits[id].name.is_empty()).then_some(groups.layers[id]);
        let powers = noise::measure(&network, &plan, &lowered, &runs, "layers", &layer_of)?;
        let report = Report {
            layers: report::layers(&network, &plan, Some(&powers)),
            snr: Some(worst.decibels()),
            outliers,
        };
        Ok(Quantized::new(corrected, plan, report))
    }

    /// The precision that the user has chosen for each layer.
    fn pinned(&self, network: &Network) -> Result<Vec<Option<Precision>>> {
        let (listed, mut pinned) =
            (report::listed(network), vec![None; network.graph.values.len()]);
        for (layers, precision) in &self.precisions {
            let chosen = Vec::from_iter(listed.iter().enumerate().filter(
                |(position, (_, own))| match layers {
                    Layers::All => true,
                    Layers::Number(number) => number == position,
                    Layers::Kind(kind) => kind == own,
                },
            ));
            chosen.iter().for_each(|(_, (id, _))| pinned[*id] = Some(*precision));
            let cause = match layers {
                Layers::Number(number) if chosen.is_empty() => {
                    format!("there is no layer {number}: the model has {}, from 0 on", listed.len())
                }
                Layers::Kind(kind) if chosen.is_empty() => {
                    let kinds = std::collections::BTreeSet::from_iter(
                        listed.iter().map(|(_, kind)| &kind[..]),
                    );
                    format!(
                        "no layer is of the kind {}: the model has {}",
                        quoted(kind),
                        Vec::from_iter(kinds).join(", ")
                    )
                }
                _ => continue,
            };
            return Err(ErrorKind::Calibration.because(cause));
        }
        Ok(pinned)
    }
}

/// A model that was quantised already, with no samples to measure it by.
fn with_own_scales(plan: Plan, network: Network) -> Result<Quantized> {
    if !network.graph.values.iter().any(|it| matches!(it.layer(), Some(Recovered::Rounding(_)))) {
        return Err(ErrorKind::Mismatch
            .because("the model has no scales of its own, and so needs calibration samples"));
    }
    let layers = report::layers(&network, &plan, None);
    let report = Report { layers, snr: None, outliers: Vec::new() };
    Lowered::new(&network, &plan).map(|_| Quantized::new(network, plan, report))
}

impl fmt::Debug for Quantizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantizer").field("inputs", &self.inputs()).finish_non_exhaustive()
    }
}
