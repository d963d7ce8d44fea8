//! `keepdim run`.

use crate::calibration::Calibration;
use crate::model::{Model, Shapes, hint_if};
use crate::paths::{has_extension, shown};
use crate::{Result, device, input};
use keepdim::export::Port;
use keepdim::files::prelude::*;
use keepdim::firmware::{ArrayFiles, array_names};
use keepdim::prelude::*;
use keepdim::{Device, Dyn, onnx, tflite};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .tflite or .onnx file.
    model: PathBuf,
    /// A .npy file with samples along its first axis. Give one for each input, in the order that
    /// `keepdim inspect` lists them, or one .npz or .safetensors file that has them by name. For an .onnx model, that
    /// file is one run.
    #[arg(long, short, value_name = "FILE", required = true)]
    input: Vec<PathBuf>,
    /// The .npy file to write, or to replace. Give one for each output, or one .npz or .safetensors file for all
    /// of them by name.
    #[arg(long, short, value_name = "FILE", required = true)]
    output: Vec<PathBuf>,
    /// Takes real values of any dtype and quantises or casts them, and dequantises the results.
    #[arg(long)]
    real: bool,
    /// Starts each sample from the model's first state. Without this, state carries over from one to the next.
    #[arg(long)]
    reset: bool,
    /// Where the model runs.
    #[arg(long, value_enum, default_value = "cpu")]
    device: device::Choice,
    #[command(flatten)]
    shapes: Shapes,
    /// The most bytes to unpack from an input [default: 1 GiB, or 100 times its size if that is more].
    #[arg(long, value_name = "BYTES")]
    limit: Option<u64>,
    /// The most bytes in a tensor that an .onnx model computes, which also bounds its work [default: 256 MiB, plus 256
    /// times its weights and inputs].
    #[arg(long, value_name = "BYTES")]
    tensor_limit: Option<usize>,
    #[command(flatten)]
    calibration: Calibration,
}

pub fn run(arguments: &Arguments) -> Result {
    let device = &arguments.device.open()?;
    match arguments.calibration.apply(arguments.shapes.load(&arguments.model)?, arguments.reset)?.0
    {
        Model::Tflite(_) if arguments.tensor_limit.is_some() => {
            Err("--tensor-limit is for an .onnx model that runs as it is".into())
        }
        Model::Tflite(model) => arguments.run_tflite(&place(model, device)?, device),
        Model::Onnx(model) => {
            let model = arguments.tensor_limit.into_iter().fold(model, onnx::Model::with_limit);
            arguments.run_onnx(&place(model, device)?, device)
        }
    }
}

/// `tensors` on `device`, or the reason why one cannot go there.
fn place<P: ToDevice + Clone>(tensors: P, device: &Device<Dyn>) -> Result<P> {
    Ok(tensors.into_device(device).eval().map_err(|error| error.kind().to_string())?)
}

fn check_count(flag: &str, paths: &[PathBuf], needed: usize) -> Result {
    if paths.len() == needed {
        return Ok(());
    }
    Err(format!("the model needs {needed} of --{flag}, and got {}", paths.len()).into())
}

/// The only one of `paths`, if it is a file of arrays by name.
fn named(paths: &[PathBuf]) -> Option<&Path> {
    let [path] = paths else { return None };
    has_extension(path, &["npz", "safetensors"]).then_some(path)
}

impl Arguments {
    /// `array`, which is from `path`, for an input of the dtype `taken`.
    fn admit(&self, array: Tensor, path: &Path, taken: Option<DType>) -> Result<Tensor> {
        let found = array.dtype()?;
        match taken {
            Some(taken) if self.real => Ok(array.cast(taken).check()?),
            // A file of `i16` loads as `i32`.
            Some(taken) if found != taken && (found, taken) != (I32, DType::I16) => {
                let (name, hint) = (shown(path), "if these are real values, add --real");
                Err(format!("{name}: the model takes {taken}, not {found}; {hint}").into())
            }
            _ => Ok(array),
        }
    }

    fn run_tflite(&self, model: &tflite::Model, device: &Device<Dyn>) -> Result {
        // The only output of a .tflite file is saved as any lone tensor is. A model that was quantised just now gives
        // arrays by name, as its source does.
        let outputs = model.outputs();
        let to = named(&self.output).filter(|_| outputs.len() > 1 || self.calibration.is_given());
        if to.is_none() {
            check_count("output", &self.output, outputs.len())?;
        }
        let admit = |((samples, port), path): ((Tensor, &Port), &PathBuf)| -> Result<Tensor> {
            if self.real || self.calibration.is_given() {
                return Ok(input::admit_real(&samples, port).check()?);
            }
            self.admit(samples, path, Some(port.ty().dtype()))
        };
        let files = ArrayFiles::new("input", &self.input).with_limit(self.limit);
        let arrays = files.inputs(model.inputs())?.into_iter().zip(model.inputs());
        let inputs =
            arrays.zip(self.input.iter().cycle()).map(admit).collect::<Result<Vec<_>>>()?;
        let inputs = place(inputs, device)?;
        let results = if self.reset {
            model.run_samples_with_reset(&inputs)
        } else {
            model.run_samples(&inputs)
        };
        let results = results.map_err(|error| hint_if(!model.open_axes().is_empty(), error))?;
        let mut results = place(results, &Device::default())?;
        if self.real {
            results.iter_mut().zip(outputs).for_each(|(y, port)| *y = port.dequantize(y));
        }
        self.save(results, array_names("output", outputs), to)
    }

    /// Saves `results` under their `names` in the file `to`, or if there is none, each in its own --output.
    fn save(&self, results: Vec<Tensor>, names: Vec<String>, to: Option<&Path>) -> Result {
        Ok(match to {
            Some(path) => StateDict::from_iter(names.into_iter().zip(results)).save(path),
            None => results.iter().zip(&self.output).try_for_each(|(y, path)| y.save(path)),
        }?)
    }

    fn run_onnx(&self, model: &onnx::Model, device: &Device<Dyn>) -> Result {
        if named(&self.output).is_none() {
            check_count("output", &self.output, model.outputs().len())?;
        }
        let explain = |error: onnx::Error| match error.kind() {
            onnx::ErrorKind::TooLarge => format!("{error}; --tensor-limit sets that"),
            _ => error.to_string(),
        };
        let results = if let Some(path) = named(&self.input) {
            let (arrays, mut inputs) = (input::open(path, self.limit)?.read_all()?, Vec::new());
            for (name, array) in arrays.iter() {
                let taken = model
                    .inputs()
                    .iter()
                    .find(|info| info.name() == name)
                    .and_then(onnx::ValueInfo::dtype);
                inputs.push((name, place(self.admit(array.clone(), path, taken)?, device)?));
            }
            let outputs = model
                .forward_named(inputs.iter().map(|(name, array)| (*name, array)))
                .map_err(explain)?;
            model.outputs().iter().map(|info| outputs[info.name()].clone()).collect()
        } else {
            check_count("input", &self.input, model.inputs().len())?;
            let load = |(path, info): (&PathBuf, &onnx::ValueInfo)| {
                self.admit(input::open(path, self.limit)?.read_sole()?, path, info.dtype())
            };
            let inputs =
                self.input.iter().zip(model.inputs()).map(load).collect::<Result<Vec<_>>>()?;
            model.run_samples(&place(inputs, device)?).map_err(explain)?
        };
        let names = Vec::from_iter(model.outputs().iter().map(|info| info.name().to_owned()));
        self.save(place(results, &Device::default())?, names, named(&self.output))
    }
}
