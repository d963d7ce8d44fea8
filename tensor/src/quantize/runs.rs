//! The calibration samples: checking them, leaving out outliers, and going through them.

use super::{ErrorKind, Result};
use crate::export::Port;
use crate::model::error::quoted;
use crate::model::samples::{self, Samples};
use crate::{DType, Tensor};

/// It is told the name of a stage, how many of its samples are done, and how many there are.
pub(super) type Progress = dyn Fn(&str, usize, usize) + Send + Sync;

/// A sample is an outlier if its peak lies beyond a gap of this factor from those of the rest.
const GAP: f32 = 3.0;
/// No more than one sample in this many is taken to be an outlier.
const RAREST: usize = 10;

#[derive(Clone)]
pub(super) struct Runs<'a> {
    samples: Samples<'a>,
    chosen: Vec<usize>,
    /// Whether they follow each other in time, as they do for a model that has state.
    are_in_sequence: bool,
    progress: Option<&'a Progress>,
}

impl<'a> Runs<'a> {
    /// Checks `inputs`, and casts them for their `ports`. It also gives the samples that look like outliers.
    pub fn new(
        ports: &'a [Port],
        inputs: &[Tensor],
        are_in_sequence: bool,
        progress: Option<&'a Progress>,
    ) -> Result<(Self, Vec<usize>)> {
        samples::check_count(ports.len(), inputs.len()).map_err(|error| error.at("calibration"))?;
        let refuse = |port: &Port, what: &str| {
            let input = if ports.len() > 1 {
                format!(" of input {}", quoted(samples::name(port)))
            } else {
                String::new()
            };
            ErrorKind::Calibration.because(format!("the calibration samples{input} {what}"))
        };
        let mut cast = Vec::new();
        for (x, port) in inputs.iter().zip(ports) {
            let taken = port.ty().dtype();
            if x.shape()?.count() == 0 {
                return Err(refuse(port, &format!("are empty: they are {}", x.ty()?)));
            } else if !taken.is_float()
                && !x.cast(taken).cast(x.dtype()?).eq(x).all(..).item::<bool>()?
            {
                return Err(refuse(
                    port,
                    &format!("do not all fit the {taken} that the model takes"),
                ));
            }
            cast.push(x.cast(taken));
        }
        let samples =
            Samples::new(ports, &cast, &|_| None).map_err(|error| error.at("calibration"))?;
        let (mut outliers, mut varies) = (Vec::new(), false);
        for (x, port) in cast.iter().zip(ports) {
            let rows = x.cast(DType::F32).reshape((samples.count, -1));
            if let Some(sample) =
                rows.isfinite().all(1).to_vec()?.iter().position(|is_finite: &bool| !is_finite)
            {
                return Err(refuse(
                    port,
                    &format!("must be finite, and sample {sample} holds a NaN or an infinity"),
                ));
            }
            let (lows, highs) = (rows.min(1), rows.max(1));
            varies |= lows.min(..).lt(highs.max(..)).item::<bool>()?;
            if port.ty().dtype().is_float() {
                outliers.extend(beyond_gap(&highs.maximum(-lows).to_vec()?));
            }
        }
        if let (Some(port), false) = (ports.first(), varies) {
            return Err(refuse(
                port,
                "hold one value throughout: use real inputs, such as some from training",
            ));
        }
        outliers.sort_unstable();
        outliers.dedup();
        Ok((
            Self { chosen: (0..samples.count).collect(), samples, are_in_sequence, progress },
            outliers,
        ))
    }

    /// Leaves out some `samples`, which are in order.
    pub fn leave_out(&mut self, samples: &[usize]) {
        self.chosen.retain(|sample| samples.binary_search(sample).is_err());
    }

    /// No more than `count` of them. They are spread evenly, in case the samples are sorted.
    pub fn at_most(&self, count: usize) -> Self {
        let (all, count) = (self.chosen.len(), count.min(self.chosen.len()));
        let chosen =
            (0..count).map(|k| self.chosen[if self.are_in_sequence { k } else { k * all / count }]);
        Self { chosen: chosen.collect(), ..self.clone() }
    }

    pub fn len(&self) -> usize {
        self.chosen.len()
    }

    /// Calls `run` on the inputs of each.
    pub fn each(
        &self,
        stage: &str,
        mut run: impl FnMut(&[Tensor]) -> crate::Result<()>,
    ) -> Result<()> {
        for (done, &sample) in self.chosen.iter().enumerate() {
            let failure = |error: crate::Error| {
                ErrorKind::Tensor.because(format!("calibration sample {sample}: {}", error.kind()))
            };
            run(&self.samples.get(sample)?).map_err(failure)?;
            self.progress.inspect(|progress| progress(stage, done + 1, self.chosen.len()));
        }
        Ok(())
    }
}

/// The few of `peaks` that a wide gap sets apart from the rest. A glitch or a recording at the wrong gain is like that,
/// and signals that are merely loud are not.
fn beyond_gap(peaks: &[f32]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..peaks.len());
    order.sort_by(|&a, &b| peaks[b].total_cmp(&peaks[a]));
    let is_gap = |&count: &usize| {
        let (above, below) = (peaks[order[count - 1]], peaks[order[count]]);
        below > 0.0 && above > GAP * below
    };
    let count = (1..=peaks.len() / RAREST).rfind(is_gap).unwrap_or(0);
    order[..count].into()
}
