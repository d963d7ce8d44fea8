//! An imported model with samples and their expected results, and how a board's are compared.

use super::arrays::{decode, interleave};
use super::{Job, Model};
use crate::export::{Export, Port};
use crate::prelude::*;
use anyhow::{Context, Result, ensure};

/// How far a float may be off. Above 1 it is relative, since from 128 on floats are further apart.
const TOLERANCE: f64 = 1e-5;

/// How far an output may be off where rounding is [allowed for](Vectors::allow_for_rounding), as a share of its largest
/// expected magnitude. A step of int8 is under 0.8% of that, if the samples span the calibrated range.
const ROUNDING: f64 = 0.02;

pub struct Vectors {
    pub export: Export,
    pub samples: usize,
    pub macs: u64,
    /// Whether each sample starts from the model's first state.
    resets: bool,
    inputs: Vec<Tensor>,
    expected: Vec<Vec<f64>>,
    /// For each output, a difference that matches though it is beyond the tolerance.
    allowances: Vec<f64>,
    /// What the host gives.
    host: Vec<Tensor>,
}

/// How many samples match in every output, and the first element that does not.
pub struct Verdict {
    pub matched: usize,
    /// How many of those need no allowance for rounding.
    pub strictly_matched: usize,
    pub mismatch: Option<String>,
    /// The largest difference of any element.
    pub gap: f64,
}

impl Vectors {
    /// `export` is the module of `model`. If no results are `given`, the host's are expected.
    pub fn new(
        model: &Model,
        export: Export,
        inputs: &[Tensor],
        given: &[Tensor],
        resets: bool,
    ) -> Result<Self> {
        let host = model.run_samples(inputs, resets)?;
        let inputs = Vec::from_iter(
            inputs.iter().zip(export.inputs()).map(|(x, port)| x.cast(port.ty().dtype())),
        );
        let first = export.inputs().first().context("the model has no input")?.ty().shape();
        let samples = inputs[0]
            .shape()?
            .count()
            .checked_div(first.count())
            .context("the model's input is empty")?;
        ensure!(
            given.is_empty() || given.len() == host.len(),
            "the model needs {} of --expect, and got {}",
            host.len(),
            given.len()
        );
        for (k, (given, host)) in given.iter().zip(&host).enumerate() {
            let (given, host) = (given.ty()?, host.ty()?);
            let sizes = |shape: &Shape| Vec::from_iter(shape.iter().copied().filter(|&n| n != 1));
            // A file of `i16` loads as `i32`.
            let is_same_dtype =
                given.dtype() == host.dtype() || (given.dtype(), host.dtype()) == (I32, DType::I16);
            ensure!(
                is_same_dtype && sizes(given.shape()) == sizes(host.shape()),
                "output {k} is expected to be {given}, and the model gives {host}"
            );
        }
        let expected = if given.is_empty() { &host } else { given };
        let expected = expected.iter().map(|it| it.cast(F64).to_vec()).collect::<Result<_, _>>()?;
        let (macs, allowances) = (model.macs(), vec![0.0; host.len()]);
        Ok(Self { export, samples, macs, resets, inputs, expected, allowances, host })
    }

    /// Loosens the comparison, for a model that rounds computed floats to integers. A board's floats differ from the host's in their last bits,
    /// so now and then an integer is one step away, and the outputs are off by about one step of their own.
    pub fn allow_for_rounding(&mut self) {
        let largest = |all: &Vec<f64>| {
            all.iter().filter(|it| it.is_finite()).fold(0.0, |most, it| it.abs().max(most))
        };
        self.allowances = self.expected.iter().map(|all| ROUNDING * largest(all)).collect();
    }

    pub fn job(&self) -> Result<Job> {
        let job = Job::of(&self.export, self.samples, interleave(&self.inputs, self.samples)?);
        Ok(Job { resets: self.resets && !self.export.state().is_empty(), ..job })
    }

    pub fn judge_host(&self) -> Result<Verdict> {
        self.judge(&interleave(&self.host, self.samples)?)
    }

    /// Compares the `bytes` of each output of each sample in turn.
    pub fn judge(&self, mut bytes: &[u8]) -> Result<Verdict> {
        let mut verdict = Verdict { matched: 0, strictly_matched: 0, mismatch: None, gap: 0.0 };
        for sample in 0..self.samples {
            let (mut is_right, mut is_strictly_right) = (true, true);
            let outputs = self.export.outputs().iter().zip(&self.expected);
            for ((port, expected), &allowance) in outputs.zip(&self.allowances) {
                let own = bytes.split_off(..port.ty().bytes()).context("an output is missing")?;
                let expected = &expected[sample * port.ty().shape().count()..];
                for (k, (found, &expected)) in
                    decode(port.ty().dtype(), own).zip(expected).enumerate()
                {
                    let (gap, agrees) = ((found - expected).abs(), agree(port, found, expected));
                    verdict.gap = verdict.gap.max(gap);
                    is_strictly_right &= agrees;
                    if !(agrees || gap <= allowance) {
                        is_right = false;
                        verdict.mismatch.get_or_insert(format!(
                            "sample {sample} has {found} at {}[{k}], where {expected} is expected",
                            port.field()
                        ));
                    }
                }
            }
            verdict.matched += usize::from(is_right);
            verdict.strictly_matched += usize::from(is_strictly_right);
        }
        Ok(verdict)
    }
}

fn agree(port: &Port, found: f64, expected: f64) -> bool {
    let is_near = (found - expected).abs() <= TOLERANCE * expected.abs().max(1.0);
    found == expected
        || found.is_nan() && expected.is_nan()
        || port.ty().dtype().is_float() && expected.is_finite() && is_near
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::Options;
    use crate::files::prelude::*;
    use crate::quantize::{Layers, Precision, Quantizer};
    use crate::tflite;

    fn path(name: &str, end: &str) -> String {
        format!("{}/tests/data/models/{name}.{end}", env!("CARGO_MANIFEST_DIR"))
    }

    fn load(name: &str) -> Result<Vectors> {
        let model = Model::Tflite(tflite::Model::load(path(name, "tflite"))?);
        let (x, y) = (Tensor::load(path(name, "in.npy"))?, Tensor::load(path(name, "out.npy"))?);
        Vectors::new(&model, model.export_with(&Options::new())?, &[x], &[y], false)
    }

    #[test]
    fn one_step_or_twice_the_tolerance_is_a_mismatch() -> Result<()> {
        for name in ["dense_int8", "dense_f32"] {
            let mut vectors = load(name)?;
            assert_eq!(vectors.judge_host()?.matched, 4);
            vectors.expected[0][7] += if name == "dense_f32" { 2e-5 } else { 1.0 };
            let Verdict { matched, mismatch, .. } = vectors.judge_host()?;
            assert_eq!(matched, 3);
            assert!(mismatch.is_some_and(|it| it.contains("sample 1") && it.contains("output[2]")));
        }
        Ok(())
    }

    #[test]
    fn rounding_is_allowed_two_percent_of_the_largest_output() -> Result<()> {
        for (share, matched) in [(0.019, 4), (0.021, 3), (f64::NAN, 3), (f64::INFINITY, 3)] {
            let mut vectors = load("dense_f32")?;
            let largest = vectors.expected[0].iter().copied().fold(0.0, f64::max);
            vectors.expected[0][7] -= share * largest;
            assert_eq!(vectors.judge_host()?.matched, 3);
            vectors.allow_for_rounding();
            let verdict = vectors.judge_host()?;
            assert_eq!((verdict.matched, verdict.strictly_matched), (matched, 3), "{share}");
            assert_eq!(verdict.mismatch.is_some(), matched == 3);
        }
        Ok(())
    }

    #[test]
    fn only_a_quantize_of_computed_floats_rounds_them() -> Result<()> {
        let rounds = |model| Model::Tflite(model).rounds_computed_floats();
        for name in ["dense_f32", "dense_int8"] {
            assert!(!rounds(tflite::Model::load(path(name, "tflite"))?)?);
        }
        let (init, x) = (&mut Init::new(0), Tensor::normal([8, 4], F32, &mut Rng::new(0)));
        let (first, second) = (Linear::new(4, 4, init), Linear::new(4, 2, init));
        for precision in [Precision::Int8, Precision::Float] {
            let forward = |x: &Tensor| Ok(second.forward(&first.forward(x).relu()));
            let quantizer = Quantizer::new(forward, &x.slice(0..1, 0))?
                .with_float_ends()
                .with_precision(Layers::All, Precision::Int8)
                .with_precision(Layers::Number(0), precision);
            let file = quantizer.calibrate(std::slice::from_ref(&x))?.to_bytes()?;
            assert_eq!(rounds(tflite::Model::from_bytes(&file)?)?, precision == Precision::Float);
        }
        Ok(())
    }
}
