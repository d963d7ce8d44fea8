//! Quantises networks, and has TensorFlow Lite Micro run the files.

use super::{Network, Report, relative_gap};
use crate::python;
use crate::shell::{root, target};
use anyhow::{Result, ensure};
use keepdim::files::prelude::*;
use keepdim::firmware::ArrayFiles;
use keepdim::prelude::*;
use keepdim::quantize::{Layers, Precision, Quantized, Quantizer};
use keepdim::tflite::Model;
use std::fs;
use std::path::Path;

const SUITE: &str = "quantised networks";

/// The project's float models, with the number of their inputs. The last has state.
const MODELS: [(&str, usize); 11] = [
    ("arithmetic", 3),
    ("attention", 1),
    ("convolutions", 1),
    ("decoder", 1),
    ("dense", 1),
    ("depthwise", 1),
    ("functions", 1),
    ("movement", 1),
    ("padded", 1),
    ("pools", 1),
    ("recurrent", 1),
];

/// Each source is quantised in each of these ways. With no precision, it is measured.
const WAYS: [(&str, Option<Precision>); 4] = [
    ("measured", None),
    ("int8", Some(Precision::Int8)),
    ("int16", Some(Precision::Int16)),
    ("float", Some(Precision::Float)),
];

/// A float model, with some samples to calibrate on, and others with their results.
struct Source {
    quantizer: Quantizer,
    calibration: Vec<Tensor>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Source {
    fn of_network(network: Network) -> Result<Self> {
        let x = network.samples(4, 1);
        let each =
            (0..4).map(|k| network.forward(&x.reshape((4, -1)).index(k).reshape(network.input())));
        let each = each.collect::<Result<Vec<_>, _>>()?;
        let joined = |k: usize| Tensor::concat(&Vec::from_iter(each.iter().map(|it| &it[k])), 0);
        Ok(Self {
            quantizer: Quantizer::new(|x| network.forward(x), &network.samples(1, 0))?,
            calibration: vec![Tensor::concat(&[network.samples(28, 2), x.clone()], 0)],
            outputs: (0..each[0].len()).map(joined).collect(),
            inputs: vec![x],
        })
    }

    fn of_file(name: &str, count: usize) -> Result<Self> {
        let path = |end: String| root().join(format!("tensor/tests/data/models/{name}_f32.{end}"));
        let model = Model::load(path("tflite".into()))?;
        let number = |k: usize| if count > 1 { k.to_string() } else { String::new() };
        let inputs = (0..count).map(|k| Tensor::load(path(format!("in{}.npy", number(k)))));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let (quantizer, outputs) = (Quantizer::from_tflite(&model)?, model.run_samples(&inputs)?);
        Ok(Self { quantizer, calibration: inputs.clone(), inputs, outputs })
    }

    /// Writes `path` as a `.tflite` file, and its inputs as an `.npz` file. It gives the model and its results.
    fn write(&self, precision: Option<Precision>, path: &Path) -> Result<(Model, Vec<Tensor>)> {
        let set =
            |quantizer: Quantizer, precision| quantizer.with_precision(Layers::All, precision);
        let quantized =
            precision.into_iter().fold(self.quantizer.clone(), set).calibrate(&self.calibration)?;
        quantized.save(path.with_extension("tflite"))?;
        let model = Model::load(path.with_extension("tflite"))?;
        let ports = self.inputs.iter().zip(model.inputs());
        let inputs = Vec::from_iter(ports.map(|(x, port)| port.quantize(x)));
        let results = model.run_samples(&inputs)?;
        self.check(&quantized, precision, &model, &results)?;
        let shaped = inputs.iter().zip(model.inputs()).enumerate().map(|(k, (x, port))| {
            let sizes = [&[x.shape()?.count() / port.ty().shape().count()], &port.ty().shape()[..]];
            anyhow::Ok((format!("input{k}"), x.reshape(&sizes.concat()[..])))
        });
        StateDict::from_iter(shaped.collect::<Result<Vec<_>>>()?)
            .save(path.with_extension("npz"))?;
        Ok((model, results))
    }

    /// The file's `results` must be near the source's, and be exactly those that training sees.
    fn check(
        &self,
        quantized: &Quantized,
        precision: Option<Precision>,
        model: &Model,
        results: &[Tensor],
    ) -> Result<()> {
        let least = match precision {
            Some(Precision::Float) => 90.0,
            Some(Precision::Int8) => 10.0,
            _ => 20.0,
        };
        let in_training = quantized.run_samples(&self.inputs)?;
        for (k, port) in model.outputs().iter().enumerate() {
            let [found, real] =
                [&port.dequantize(&results[k]), &self.outputs[k]].map(|it| it.cast(F64));
            let ratio = ((&found - &real).square().sum(..) / (real.square().sum(..) + 1e-30))
                .item::<f64>()?;
            let snr = -10.0 * ratio.log10();
            ensure!(snr >= least, "output {k} has {snr:.1} dB, and {least} is the least");
            ensure!(
                relative_gap(&in_training[k], &found)? < 1e-6,
                "training sees another output {k}"
            );
        }
        Ok(())
    }
}

pub fn run(networks: &[Network], report: &mut Report) -> Result<()> {
    let (folder, cell) = (target().join("quantized"), report.cell(SUITE, "tflite-micro"));
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let drawn = networks.iter().map(|&it| (it.0.to_string(), Source::of_network(it)));
    let files = MODELS.iter().map(|&(name, inputs)| (name.into(), Source::of_file(name, inputs)));
    let mut written = Vec::new();
    for (name, source) in drawn.chain(files) {
        let source = source.map_err(|error| error.context(name.clone()))?;
        for (way, precision) in WAYS {
            let name = format!("{name}_{way}");
            match source.write(precision, &folder.join(&name)) {
                Ok(both) => written.push((name, both)),
                Err(error) => cell.check(&name, Err(error)),
            }
        }
    }
    python::run_micro(&folder)?;
    for (name, (model, results)) in written {
        cell.check(&name, compare(&model, &results, &folder.join(format!("{name}.out.npz"))));
    }
    Ok(())
}

/// Integers must be equal. Floats differ in their last bits, and where they are rounded to integers, that can move a step.
fn compare(model: &Model, results: &[Tensor], theirs: &Path) -> Result<()> {
    let types = || model.operators().iter().flat_map(|it| it.outputs()).map(|ty| ty.dtype());
    let has_floats = types().any(|dtype| dtype.is_float());
    let tolerance = match types().any(|dtype| [I8, DType::I16].contains(&dtype)) {
        true if has_floats => 1e-2,
        true => 0.0,
        false => 1e-5,
    };
    let theirs = ArrayFiles::new("expect", &[theirs.into()]).outputs(model.outputs())?;
    for (k, port) in model.outputs().iter().enumerate() {
        let [own, theirs] = [&results[k], &theirs[k]]
            .map(|it| port.dequantize(&it.cast(port.ty().dtype())).reshape([-1]));
        let gap = relative_gap(&own, &theirs)?;
        ensure!(gap <= tolerance, "output {k} differs by {gap:e} of its largest element");
    }
    Ok(())
}
