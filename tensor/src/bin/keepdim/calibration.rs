//! Quantises a float model, with the options of every command that does so.

use crate::model::{Model, hint_if_open};
use crate::output::{self, Table};
use crate::{Result, progress};
use keepdim::Tensor;
use keepdim::export::Port;
use keepdim::firmware::ArrayFiles;
use keepdim::quantize::{ErrorKind, Layers, Precision, Quantized, Quantizer, Report};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Quantising")]
pub struct Calibration {
    /// A .npy file of real inputs along its first axis, by which a float model is quantised. About 100 are enough. Give one
    /// file for each input, or one .npz or .safetensors file that has them by name.
    #[arg(long, value_name = "FILE")]
    calibration: Vec<PathBuf>,
    /// Layers go to int16 or to floats until each output has this signal-to-noise ratio [default: 25].
    #[arg(long, value_name = "DECIBELS")]
    min_snr: Option<f64>,
    /// Sets the type of a layer by its number, of all layers of a kind, or of all: 3=int16, softmax=float, int8. It can be
    /// repeated, and the last counts.
    #[arg(long, value_name = "[LAYER=]TYPE", value_parser = parse)]
    precision: Vec<(Layers, Precision)>,
    /// Calibrates on every sample, even on a few that are far larger than the rest.
    #[arg(long)]
    keep_outliers: bool,
}

fn parse(text: &str) -> std::result::Result<(Layers, Precision), String> {
    let (layers, name) = match text.split_once('=') {
        Some((layer, name)) => (layer.parse().map_or(layer.into(), Layers::Number), name),
        None => (Layers::All, text),
    };
    let mut all = [Precision::Int8, Precision::Int16, Precision::Float].into_iter();
    let precision = all.find(|precision| precision.to_string() == name);
    Ok((layers, precision.ok_or("the type must be int8, int16 or float")?))
}

/// With fewer samples than this, ranges are likely to be too narrow.
const FEWEST_SAMPLES: usize = 10;

/// The samples for each of a model's `inputs`, from the `paths` that `flag` gave.
pub fn read_samples(paths: &[PathBuf], inputs: &[Port], flag: &str) -> Result<Vec<Tensor>> {
    let arrays = ArrayFiles::new(flag, paths).inputs(inputs)?;
    arrays.into_iter().zip(inputs).map(|(x, port)| with_unit_axes(x, port)).collect()
}

/// `samples` with the axes of size 1 that `port` has, if they differ from it in nothing else. Data sets often leave out a
/// single channel, or put it last.
fn with_unit_axes(samples: Tensor, port: &Port) -> Result<Tensor> {
    let (found, taken) = (samples.shape()?, port.ty().shape());
    let long = |sizes: &[usize]| Vec::from_iter(sizes.iter().copied().filter(|&size| size != 1));
    let count = match found.split_first() {
        // Such samples fit as they are.
        Some((_, rest)) if rest == taken.sizes() || Some(rest) == taken.get(1..) => {
            return Ok(samples);
        }
        Some((&count, rest)) if long(rest) == long(taken) => count,
        _ if long(&found) == long(taken) => 1,
        _ => return Ok(samples),
    };
    Ok(samples.reshape(taken.splice(0..0, &[count])?))
}

impl Calibration {
    pub fn is_given(&self) -> bool {
        !self.calibration.is_empty()
    }

    /// It also gives the samples. `adjust` sets the options that differ between commands.
    pub fn quantize(
        &self,
        model: &Model,
        adjust: impl FnOnce(Quantizer) -> Quantizer,
    ) -> Result<(Quantized, Vec<Tensor>)> {
        let quantizer = match model {
            Model::Tflite(model) => Quantizer::from_tflite(model),
            Model::Onnx(model) => Quantizer::from_onnx(model),
        };
        let mut quantizer =
            adjust(quantizer.map_err(hint_if_open)?).with_progress(progress::reporter());
        quantizer = self.min_snr.into_iter().fold(quantizer, Quantizer::with_min_snr);
        for (layers, precision) in &self.precision {
            quantizer = quantizer.with_precision(layers.clone(), *precision);
        }
        if self.keep_outliers {
            quantizer = quantizer.with_outliers();
        }
        let samples = read_samples(&self.calibration, quantizer.inputs(), "calibration")?;
        let quantized = quantizer.calibrate(&samples).map_err(|error| match error.kind() {
            ErrorKind::Mismatch if samples.is_empty() => {
                format!("{error}: give them with --calibration")
            }
            _ => error.to_string(),
        })?;

        let (report, least) = (quantized.report(), self.min_snr.unwrap_or(Quantizer::MIN_SNR));
        if let outliers @ [_, ..] = report.outliers() {
            let (first, more) = (
                &outliers[..outliers.len().min(8)],
                if outliers.len() > 8 { " and more" } else { "" },
            );
            let advice = "if such inputs are real, add --keep-outliers";
            output::tell(
                "note",
                format_args!(
                    "calibration left out samples {first:?}{more}, which are far larger than the rest; {advice}"
                ),
            );
        }
        if let Some((x, port)) = samples.first().zip(quantizer.inputs().first()) {
            let count = x.shape()?.count() / port.ty().shape().count().max(1);
            if count < FEWEST_SAMPLES {
                let risk = "so other inputs may be clipped, and have more noise than was measured";
                output::tell(
                    "note",
                    format_args!(
                        "calibration had {count} of the 100 or so samples that it needs, {risk}"
                    ),
                );
            }
        }
        if let Some(snr) = report.snr().filter(|&snr| snr < least) {
            output::tell(
                "note",
                format_args!("the output reaches {snr:.1} dB, which is short of {least}"),
            );
        }
        Ok((quantized, samples))
    }

    /// `model` as it is, or with --calibration, quantised between inputs and outputs that stay floats, with its report.
    /// With `reset`, it is calibrated for runs that each start from the first state.
    pub fn apply(&self, model: Model, reset: bool) -> Result<(Model, Option<Report>)> {
        if self.is_given() {
            let (quantized, _) = self.quantize(&model, |quantizer| {
                if reset { quantizer.with_reset() } else { quantizer }.with_float_ends()
            })?;
            Ok((Model::Tflite(quantized.model()?), Some(quantized.report().clone())))
        } else if self.min_snr.is_some() || !self.precision.is_empty() || self.keep_outliers {
            Err("--min-snr, --precision and --keep-outliers need --calibration".into())
        } else {
            Ok((model, None))
        }
    }
}

/// A signal-to-noise ratio, as text.
pub fn decibels(snr: Option<f64>) -> String {
    match snr {
        Some(snr) if snr > 150.0 => "exact".into(),
        Some(snr) => format!("{snr:.1} dB"),
        None => "-".into(),
    }
}

/// The table of layers, and the output's signal-to-noise ratio.
pub fn describe(report: &Report) -> String {
    let mut table = Table::new(["", "layer", "output", "type", "SNR"]);
    for (number, layer) in report.layers().iter().enumerate() {
        let steps = if layer.steps() > 1 { format!(" x {}", layer.steps()) } else { String::new() };
        let (shape, precision) =
            (format!("{}{steps}", layer.shape()), layer.precision().to_string());
        table.push([&number.to_string(), layer.kind(), &shape, &precision, &decibels(layer.snr())]);
    }
    format!(
        "{table}\nSNR      {} at the output, on the calibration samples\n",
        decibels(report.snr())
    )
}
