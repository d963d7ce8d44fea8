//! An imported model with samples and their expected results, and how a board's are compared.

use crate::model::Job;
use crate::source::{Model, Source};
use anyhow::{Context, Result, ensure};
use keepdim::DType;
use keepdim::export::{Export, Port};
use keepdim::files::prelude::*;
use keepdim::prelude::*;
use keepdim::tflite::Operator;
use std::path::PathBuf;

/// How far a float may be off. Above 1 it is relative, since from 128 on floats are further apart.
const TOLERANCE: f64 = 1e-5;

pub struct Vectors {
    pub export: Export,
    pub samples: usize,
    pub macs: u64,
    /// Whether each sample starts from the model's first state.
    resets: bool,
    inputs: Vec<Tensor>,
    expected: Vec<Vec<f64>>,
    /// What the host gives.
    host: Vec<Tensor>,
}

/// How many samples match in every output, and the first element that does not.
pub struct Verdict {
    pub matched: usize,
    pub mismatch: Option<String>,
    /// The largest difference of any element.
    pub gap: f64,
}

impl Vectors {
    /// With no `expected` files, the host's results are expected.
    pub fn load(
        source: &Source,
        samples_at: &[PathBuf],
        expected: &[PathBuf],
        resets: bool,
    ) -> Result<Self> {
        let (model, export) = source.load()?;
        let mut inputs = read(samples_at, "input", export.inputs())?;
        if source.is_calibrated() {
            // They are real values in any dtype, as the calibration samples are.
            inputs
                .iter_mut()
                .zip(export.inputs())
                .for_each(|(x, port)| *x = x.cast(port.ty().dtype()));
        }
        let given = read(expected, "output", export.outputs())?;
        let total = |operators: &[Operator]| operators.iter().map(Operator::macs).sum();
        let (macs, host) = match model {
            Model::Onnx(model) => (total(&model.operators()), model.run_samples(&inputs)?),
            Model::Tflite(model) if resets => {
                (total(model.operators()), model.run_samples_with_reset(&inputs)?)
            }
            Model::Tflite(model) => (total(model.operators()), model.run_samples(&inputs)?),
        };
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
        let expected = if given.is_empty() { &host } else { &given };
        let expected = expected.iter().map(|it| it.cast(F64).to_vec()).collect::<Result<_, _>>()?;
        Ok(Self { export, samples, macs, resets, inputs, expected, host })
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
        let mut verdict = Verdict { matched: 0, mismatch: None, gap: 0.0 };
        for sample in 0..self.samples {
            let mut is_right = true;
            for (port, expected) in self.export.outputs().iter().zip(&self.expected) {
                let own = bytes.split_off(..port.ty().bytes()).context("an output is missing")?;
                let expected = &expected[sample * port.ty().shape().count()..];
                for (k, (found, &expected)) in decode(port, own).zip(expected).enumerate() {
                    verdict.gap = verdict.gap.max((found - expected).abs());
                    if !agree(port, found, expected) {
                        is_right = false;
                        verdict.mismatch.get_or_insert(format!(
                            "sample {sample} has {found} at {}[{k}], where {expected} is expected",
                            port.field()
                        ));
                    }
                }
            }
            verdict.matched += usize::from(is_right);
        }
        Ok(verdict)
    }
}

/// The array of each `.npy` file. An `.npz` file gives those that are named as the `ports` are, or else `stem` with a
/// number, from 0 up.
pub fn read(paths: &[PathBuf], stem: &str, ports: &[Port]) -> Result<Vec<Tensor>> {
    let mut arrays = Vec::new();
    for path in paths {
        let mut all = StateDict::load(path)?;
        if let Some(named) =
            ports.iter().map(|port| all.get(port.name()).cloned()).collect::<Option<Vec<_>>>()
        {
            arrays.extend(named);
            continue;
        }
        let numbered = Vec::from_iter((0..).map_while(|k| all.remove(&format!("{stem}{k}"))));
        arrays.extend(if numbered.is_empty() { vec![Tensor::load(path)?] } else { numbered });
    }
    Ok(arrays)
}

fn agree(port: &Port, found: f64, expected: f64) -> bool {
    let is_near = (found - expected).abs() <= TOLERANCE * expected.abs().max(1.0);
    found == expected
        || found.is_nan() && expected.is_nan()
        || port.ty().dtype().is_float() && expected.is_finite() && is_near
}

fn decode(port: &Port, bytes: &[u8]) -> impl Iterator<Item = f64> {
    let dtype = port.ty().dtype();
    bytes.chunks_exact(dtype.bytes()).map(move |bytes| match (dtype, bytes) {
        (F32, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]).into(),
        (U8, &[byte]) => byte.into(),
        // The highest byte carries the sign.
        _ => bytes
            .iter()
            .rev()
            .skip(1)
            .fold(f64::from(bytes[bytes.len() - 1] as i8), |high, &low| {
                high * 256.0 + f64::from(low)
            }),
    })
}

/// The little-endian bytes of each of `arrays` for the first sample, then for the second, and so on.
fn interleave(arrays: &[Tensor], samples: usize) -> Result<Vec<u8>> {
    let encode = |array: &Tensor| -> Result<Vec<u8>> {
        let size = array.dtype()?.bytes();
        Ok(if array.dtype()? == F32 {
            array.to_vec()?.into_iter().flat_map(f32::to_le_bytes).collect()
        } else {
            let integers = array.cast(I64).to_vec::<i64>()?.into_iter();
            integers.flat_map(|integer| integer.to_le_bytes().into_iter().take(size)).collect()
        })
    };
    let arrays = arrays.iter().map(encode).collect::<Result<Vec<_>>>()?;
    let sample = |k: usize| {
        arrays.iter().flat_map(move |all| &all[k * all.len() / samples..][..all.len() / samples])
    };
    Ok((0..samples).flat_map(sample).copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::root;

    #[test]
    fn one_step_or_twice_the_tolerance_is_a_mismatch() -> Result<()> {
        for name in ["dense_int8", "dense_f32"] {
            let path = |end| root().join(format!("tensor/tests/data/models/{name}.{end}"));
            let mut vectors = Vectors::load(
                &Source::at(path("tflite")),
                &[path("in.npy")],
                &[path("out.npy")],
                false,
            )?;
            assert_eq!(vectors.judge_host()?.matched, 4);
            vectors.expected[0][7] += if name == "dense_f32" { 2e-5 } else { 1.0 };
            let Verdict { matched, mismatch, .. } = vectors.judge_host()?;
            assert_eq!(matched, 3);
            assert!(mismatch.is_some_and(|it| it.contains("sample 1") && it.contains("output[2]")));
        }
        Ok(())
    }
}
