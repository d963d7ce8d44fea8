//! An imported model as a function of tensors.

use super::import::{self, Step};
use super::{Error, Operator, Result, limits, schema};
use crate::export::{self, Export, Port};
use crate::graph::{self, Purpose, Trace};
use crate::{Backend, Caller, Dyn, ErrorKind, Key, Node, Parameters, Tensor};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::{fmt, fs, path::Path, sync::Arc};

/// A TensorFlow Lite model that has been checked from end to end. A clone is cheap.
///
/// Its float constants are its [`Parameters`], as `weights.0`, `weights.1` and so on, in the file's
/// layouts. So a float model can be trained further, and then exported:
///
/// ```
/// use keepdim::prelude::*;
/// use keepdim::tflite::Model;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/models/dense_f32.tflite");
///
/// let mut model = Model::load(path)?;
/// let (x, mut sgd) = (Tensor::ones([1, 6, 13], F32), Sgd::new(&model, 0.01));
/// let loss = |model: &Model| -model.forward(&x).index((0, 3)).log();
/// let (before, gradients) = value_and_grad(loss, &model);
/// sgd.step(&mut model, &gradients)?;
/// assert!(loss(&model).item::<f32>()? < before.item::<f32>()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// What has been quantised is a constant to every derivative, as after a cast to an integer.
#[derive(Clone)]
pub struct Model {
    structure: Arc<Structure>,
    weights: Vec<Tensor>,
}

/// All that training leaves alone. Tensors are known by their numbers in the file.
struct Structure {
    inputs: (Vec<usize>, Vec<Port>),
    outputs: (Vec<usize>, Vec<Port>),
    /// The number and the name of each weight.
    weights: Vec<(usize, String)>,
    constants: Vec<(usize, Tensor)>,
    steps: Vec<Step>,
    operators: Vec<Operator>,
    /// A hash of the file, by which `jit` tells models apart.
    fingerprint: u64,
}

impl Model {
    /// Reads a `.tflite` file. See [`from_bytes`](Self::from_bytes).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let read = || {
            let (file, mut bytes) = (fs::File::open(&path)?, Vec::new());
            // Something else may be large, or have no end.
            (&file).take(64).read_to_end(&mut bytes)?;
            schema::check_start(&bytes)?;
            limits::check("bytes of file", file.metadata()?.len(), limits::FILE_BYTES)?;
            file.take(limits::FILE_BYTES).read_to_end(&mut bytes)?;
            Self::from_bytes(&bytes)
        };
        read().map_err(|error: Error| error.in_file(path.as_ref()))
    }

    /// Reads the contents of a `.tflite` file, which need no alignment.
    ///
    /// One error lists every operator, option and type that is not supported. A model that loads
    /// can run, and be exported.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let import::Imported { inputs, outputs, constants: all, steps, operators } =
            import::import(bytes)?;
        let (mut values, mut weights, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        for (tensor, name, value) in all {
            if value.dtype()?.is_float() {
                weights.push((tensor, name));
                values.push(value);
            } else {
                constants.push((tensor, value));
            }
        }
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        let [inputs, outputs] = [inputs, outputs].map(|ends| ends.into_iter().unzip());
        let fingerprint = hasher.finish();
        let structure =
            Structure { inputs, outputs, weights, constants, steps, operators, fingerprint };
        Ok(Self { structure: Arc::new(structure), weights: values })
    }

    /// Its inputs, in the file's order, each under its tensor's name.
    pub fn inputs(&self) -> &[Port] {
        &self.structure.inputs.1
    }

    /// Its outputs, likewise.
    pub fn outputs(&self) -> &[Port] {
        &self.structure.outputs.1
    }

    /// Its operators, in the file's order.
    pub fn operators(&self) -> &[Operator] {
        &self.structure.operators
    }

    /// Its parameters in order, each with its tensor's name.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.structure.weights.iter().map(|(_, name)| name.as_str()).zip(&self.weights)
    }

    /// The output of a model that has one input and one output. See
    /// [`forward_all`](Self::forward_all).
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let caller = Caller::of("forward");
        match <[_; 1]>::try_from(self.call(std::slice::from_ref(x), caller)) {
            Ok([output]) if self.inputs().len() == 1 => output,
            _ => {
                let reason = "the model has several inputs or outputs: use `forward_all`";
                failed(crate::ErrorKind::Argument(reason).into(), caller)
            }
        }
    }

    /// The outputs for `inputs`, which have exactly the types of [`inputs`](Self::inputs). If they
    /// do not, each output is a failed tensor. A float model also runs in `f64`, once its
    /// parameters are cast to that.
    #[track_caller]
    pub fn forward_all(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.call(inputs, Caller::of("forward_all"))
    }

    /// The model as a `no_std` Rust module. The [module's page](super) lists what that has.
    pub fn export(&self) -> Result<Export, export::Error> {
        let blank = |port: &Port| Tensor::zeros(port.ty().shape(), port.ty().dtype());
        let (inputs, mut headings) = (Vec::from_iter(self.inputs().iter().map(blank)), Vec::new());
        let mut note = |position: usize| {
            let Operator { name, output, .. } = &self.operators()[position];
            headings.push((graph::Node::next_serial(), format!("{position}: {name} to {output}")));
        };
        let Trace { graph, result, .. } = Trace::new(
            |inputs: &Vec<_>| self.run(inputs, &mut note).lazy(),
            &inputs,
            Purpose::Export,
        );
        // Parameters may have been replaced by any tensors.
        let mut results = result.iter().zip(self.outputs());
        let is_sound = results.try_for_each(|(result, port)| check(result, port, false));
        Export::imported(is_sound.and(graph), [self.inputs(), self.outputs()], &headings)
    }

    fn call(&self, inputs: &[Tensor], caller: Caller) -> Vec<Tensor> {
        let (expected, found) = (self.inputs().len(), inputs.len());
        let checked = if expected == found {
            inputs.iter().zip(self.inputs()).try_for_each(|(x, port)| check(x, port, true))
        } else {
            Err(crate::ErrorKind::Argument("the model takes another number of inputs").into())
        };
        match checked {
            Ok(()) => self.run(inputs, &mut |_| {}),
            Err(error) => vec![failed(error, caller); self.outputs().len()],
        }
    }

    /// Runs the steps, and tells `before` of each operator as it starts.
    fn run(&self, inputs: &[Tensor], before: &mut dyn FnMut(usize)) -> Vec<Tensor> {
        let structure = &*self.structure;
        let weights = structure.weights.iter().map(|&(tensor, _)| tensor).zip(&self.weights);
        let given = structure.inputs.0.iter().copied().zip(inputs).chain(weights);
        let mut values: HashMap<_, _> = structure.constants.iter().cloned().collect();
        values.extend(given.map(|(tensor, value)| (tensor, value.clone())));
        for step in &structure.steps {
            before(step.operator);
            let operands = Vec::from_iter(step.inputs.iter().map(|tensor| values[tensor].clone()));
            step.frees.iter().for_each(|tensor| drop(values.remove(tensor)));
            values.insert(step.output, (step.function)(&operands));
        }
        structure.outputs.0.iter().map(|tensor| values[tensor].clone()).collect()
    }
}

pub(super) const HOW_TO_QUANTIZE: &str = "the model takes quantised i8, not f32 or f64: convert real values with \
    `model.inputs()[0].quantize(&x)`, since a plain cast would ignore the scale";

/// Checks that `tensor` has the type of `port`.
fn check(tensor: &Tensor, port: &Port, takes_any_float: bool) -> crate::Result<()> {
    let (expected, found) = (port.ty(), tensor.ty()?);
    let are_floats = expected.dtype().is_float() && found.dtype().is_float();
    if takes_any_float && port.quantization().is_some() && found.dtype().is_float() {
        Err(ErrorKind::Argument(HOW_TO_QUANTIZE).into())
    } else if expected.dtype() != found.dtype() && !(are_floats && takes_any_float) {
        Err(ErrorKind::DType { expected: expected.dtype().name(), found: found.dtype() }.into())
    } else if expected.shape() != found.shape() {
        let (expected, found) = (expected.shape().into(), found.shape().into());
        Err(ErrorKind::Shapes { expected, found }.into())
    } else {
        Ok(())
    }
}

fn failed(error: crate::Error, caller: Caller) -> Tensor {
    Tensor::from_value(Dyn::fail(&crate::Cpu, error.or_blamed_on(caller)))
}

impl Parameters for Model {
    type Backend = Dyn;

    fn child(&self, position: usize) -> Option<(Key, &Node<'_, Dyn>)> {
        (position == 0).then_some((Key::Field("weights"), &self.weights))
    }

    fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, Dyn>)> {
        (position == 0).then_some((Key::Field("weights"), &mut self.weights))
    }

    fn settings(&self, f: &mut dyn FnMut(&dyn fmt::Debug)) {
        f(&self.structure.fingerprint);
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs()).field("outputs", &self.outputs());
        fields.finish_non_exhaustive()
    }
}
