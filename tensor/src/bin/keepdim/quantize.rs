//! `keepdim quantize`.

use crate::calibration::{Calibration, decibels, describe, read_samples};
use crate::model::{Model, Shapes};
use crate::paths::{require_extension, shown};
use crate::{Result, input, layers, output, progress};
use keepdim::firmware::ArrayFiles;
use keepdim::prelude::*;
use keepdim::quantize::{ErrorKind, Quantizer};
use keepdim::tflite;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx file, or a .tflite file of floats.
    model: PathBuf,
    /// The .tflite file to write, or to replace.
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// A .npy file with the class of each sample, as a number or a one-hot row, to print the accuracy before and after.
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The samples that the labels are for, given as for --calibration [default: the calibration samples].
    #[arg(long, value_name = "FILE", requires = "labels")]
    test: Vec<PathBuf>,
    /// Keeps the inputs and the outputs in floats. Without this, each has the type of the layers beside it.
    #[arg(long)]
    float_ends: bool,
    /// Starts each run from the model's first state, so that the result has no state.
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    shapes: Shapes,
    #[command(flatten)]
    calibration: Calibration,
}

pub fn run(arguments: &Arguments) -> Result {
    require_extension(&arguments.output, &["tflite"])?;
    let name = shown(&arguments.output);
    let place = |path: &PathBuf| path.canonicalize().ok();
    if place(&arguments.output).is_some_and(|output| Some(output) == place(&arguments.model)) {
        return Err(format!("{name}: that is the source, so give the result another name").into());
    } else if arguments.labels.is_some()
        && arguments.test.is_empty()
        && !arguments.calibration.is_given()
    {
        return Err("--labels needs samples: give them with --test".into());
    }
    let source = arguments.shapes.load(&arguments.model)?;
    let labels = ArrayFiles::new("labels", arguments.labels.as_slice()).each()?.pop();
    let adjust = |mut quantizer: Quantizer| {
        if arguments.reset {
            quantizer = quantizer.with_reset();
        }
        if arguments.float_ends { quantizer.with_float_ends() } else { quantizer }
    };
    let (quantized, samples) = arguments.calibration.quantize(&source, adjust)?;
    let bytes = quantized.to_bytes().map_err(|error| match error.kind() {
        ErrorKind::Unwritable => format!(
            "{error}; `keepdim compile` and `keepdim run` take this model with --calibration"
        ),
        _ => error.to_string(),
    })?;
    let model = tflite::Model::from_bytes(&bytes)?;
    let mut text = describe(quantized.report()) + &layers::sizes(&model);
    if let Some(labels) = labels {
        let test = if arguments.test.is_empty() {
            samples
        } else {
            read_samples(&arguments.test, model.inputs(), "test")?
        };
        text += &accuracy(&source, &model, &test, &labels, arguments.reset)?;
    }
    quantized.save(&arguments.output)?;
    Ok(output::print(format_args!("{text}{name}: {} bytes\n", bytes.len()))?)
}

/// How often the first output picks the label, before and after, and how far it moves.
fn accuracy(
    source: &Model,
    model: &tflite::Model,
    samples: &[Tensor],
    labels: &Tensor,
    resets: bool,
) -> Result<String> {
    let dtypes: Vec<Option<DType>> = match source {
        Model::Onnx(source) => source.inputs().iter().map(|it| it.dtype()).collect(),
        Model::Tflite(source) => source.inputs().iter().map(|it| Some(it.ty().dtype())).collect(),
    };
    let cast = |(x, dtype): (&Tensor, Option<DType>)| dtype.map_or(x.clone(), |it| x.cast(it));
    let (tell, count) = (progress::reporter(), samples[0].shape()?.first().copied().unwrap_or(1));
    tell("accuracy", 1, 2 * count);
    let before = source.run_samples(&Vec::from_iter(samples.iter().zip(dtypes).map(cast)), resets);
    let scores = &before.map_err(|error| format!("the labelled samples: {error}"))?[0];
    let labels = &numbered(labels, &scores.shape()?)?;
    let are_logits = scores.cast(F32).clamp(0, 1).ne(scores.cast(F32)).any(..).item()?;
    let before = share_right(scores, labels, are_logits)?;
    tell("accuracy", count, 2 * count);
    let inputs = Vec::from_iter(
        samples.iter().zip(model.inputs()).map(|(x, port)| input::admit_real(x, port)),
    );
    let rounded = model.outputs()[0].dequantize(&model.run_samples(&inputs)?[0]);
    let after = share_right(&rounded, labels, are_logits)?;
    let [signal, found] = [scores, &rounded].map(|it| it.cast(F64).reshape([-1]));
    let ratio: f64 = (signal.square().sum(..) / (found - &signal).square().sum(..)).item()?;
    Ok(format!(
        "accuracy {before:.1}% before, and {after:.1}% after, on {} labels, where the SNR is {}\n",
        labels.shape()?.count(),
        decibels(Some(10.0 * ratio.log10()).filter(|snr| !snr.is_nan())),
    ))
}

/// A percentage. `scores` has the classes on its last axis, or is the class itself if it holds integers. If there is one
/// score for each label, that is the logit of class 1, or its probability if `are_logits` is false.
fn share_right(scores: &Tensor, labels: &Tensor, are_logits: bool) -> Result<f64> {
    let (shape, count) = (scores.shape()?, labels.shape()?.count());
    let (picks, classes) = match shape.last() {
        _ if shape.count() == count && !scores.dtype()?.is_float() => (scores.clone(), i64::MAX),
        _ if shape.count() == count => (scores.gt(if are_logits { 0.0 } else { 0.5 }), 2),
        Some(&classes) if classes * count == shape.count() => (scores.argmax(-1), classes as i64),
        _ => {
            let labels = labels.shape()?;
            return Err(format!(
                "labels of {labels} do not fit scores of {shape}: there must be one for each row"
            )
            .into());
        }
    };
    let (labels, most) = (labels.reshape([count]), classes - 1);
    let numbers = labels.cast(I64);
    if !numbers.clamp(0, most).cast(labels.dtype()?).eq(labels).all(..).item::<bool>()? {
        return Err(format!("the labels must be whole numbers from 0 to {most}").into());
    }
    Ok(100.0 * picks.reshape([count]).cast(I64).eq(numbers).cast(F64).mean(..).item::<f64>()?)
}

/// `labels` as the numbers of their classes, if they are a one-hot row for each row of `scores`.
fn numbered(labels: &Tensor, scores: &Shape) -> Result<Tensor> {
    let (shape, rows) = (labels.shape()?, labels.cast(F32));
    let fits = shape.count() == scores.count() && shape.rank() > 1 && shape.last() == scores.last();
    // Smoothed labels add up to 1 too.
    let is_one_hot = fits
        && shape.last() > Some(&1)
        && (rows.sum(-1) - 1).abs().lt(0.01).all(..).item::<bool>()?;
    Ok(if is_one_hot { rows.argmax(-1) } else { labels.clone() })
}
