//! Quantising float models. `cargo xtask conformance --mode networks` has TensorFlow Lite Micro run what it writes.

mod calibration;
mod layers;
mod sources;
mod training;
mod updates;

use keepdim::prelude::*;
use keepdim::quantize::{Precision, Quantized, Quantizer};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Unary = fn(&Tensor) -> Tensor;

fn normal(shape: &[usize], seed: u64) -> Tensor {
    Tensor::normal(shape, F32, &mut Rng::new(seed))
}

/// For `f` on one of `samples` at a time.
fn quantizer(f: impl Fn(&Tensor) -> Tensor, samples: &Tensor) -> Result<Quantizer> {
    Ok(Quantizer::new(|x| Ok(f(x)), &samples.slice(..1, 0))?)
}

fn calibrated(f: impl Fn(&Tensor) -> Tensor, samples: &Tensor) -> Result<Quantized> {
    Ok(quantizer(f, samples)?.calibrate(std::slice::from_ref(samples))?)
}

/// The signal-to-noise ratio of `found`, in decibels.
fn snr(found: &Tensor, real: &Tensor) -> Result<f32> {
    let ratio = real.square().sum(..) / (found - real).square().sum(..);
    Ok(10.0 * ratio.item::<f32>()?.log10())
}

fn precisions(quantized: &Quantized) -> Vec<Precision> {
    quantized.report().layers().iter().map(|layer| layer.precision()).collect()
}

/// The operators of its file, apart from those that only change a shape.
fn operators(quantized: &Quantized) -> Result<Vec<String>> {
    let model = keepdim::tflite::Model::from_bytes(&quantized.to_bytes()?)?;
    let names = model.operators().iter().map(|operator| operator.name().to_owned());
    Ok(names.filter(|name| name != "RESHAPE").collect())
}
