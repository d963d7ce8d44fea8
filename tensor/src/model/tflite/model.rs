//! An imported model as a function of tensors.

use super::{Error, Operator, Result, import, limits, schema};
use crate::export::{self, Export, Port, Traced};
use crate::model::tflite::runner::Runner;
use crate::model::{interpreter, samples};
use crate::runtime::Purpose;
use crate::{Caller, Dyn, Key, Node, Parameters, Tensor};
use keepdim_shape::Shape;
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

/// All that training leaves alone.
struct Structure {
    runner: Runner,
    description: import::Description,
    /// A hash of the file and the shapes, by which `jit` tells models apart.
    fingerprint: u64,
}

/// An axis of an input whose size the file leaves open, other than the batch. It prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenAxis {
    pub(super) input: usize,
    pub(super) axis: usize,
    /// The input's name, ready to print.
    pub(super) name: String,
}

impl OpenAxis {
    /// The input's position among the model's.
    pub fn input(&self) -> usize {
        self.input
    }

    /// The axis of that input.
    pub fn axis(&self) -> usize {
        self.axis
    }
}

impl fmt::Display for OpenAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "input {} leaves the size of axis {} open", self.name, self.axis)
    }
}

impl Model {
    /// Reads a `.tflite` file. See [`from_bytes`](Self::from_bytes).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with_shapes(path, &[])
    }

    /// As [`load`](Self::load), with a shape for each input. That sets the sizes that the file leaves open, such as the
    /// length of a sequence or the batch, and must agree with its others. With no shapes, an open size is 1.
    pub fn load_with_shapes(path: impl AsRef<Path>, shapes: &[Shape]) -> Result<Self> {
        let read = || {
            let (file, mut bytes) = (fs::File::open(&path)?, Vec::new());
            // Something else may be large, or have no end.
            (&file).take(64).read_to_end(&mut bytes)?;
            schema::check_start(&bytes)?;
            limits::check("bytes of file", file.metadata()?.len(), limits::FILE_BYTES)?;
            file.take(limits::FILE_BYTES).read_to_end(&mut bytes)?;
            Self::from_bytes_with_shapes(&bytes, shapes)
        };
        read().map_err(|error: Error| error.in_file(path.as_ref()))
    }

    /// Reads the contents of a `.tflite` file, which need no alignment.
    ///
    /// One error lists every operator, option and type that is not supported. A model that loads
    /// can run, and be exported. A run fails only for an index out of range, or an integer division by zero.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_with_shapes(bytes, &[])
    }

    /// As [`from_bytes`](Self::from_bytes), with the `shapes` of [`load_with_shapes`](Self::load_with_shapes).
    pub fn from_bytes_with_shapes(bytes: &[u8], shapes: &[Shape]) -> Result<Self> {
        Self::read(bytes, shapes, &[])
    }

    pub(crate) fn read(
        bytes: &[u8],
        shapes: &[Shape],
        supplied: &[import::Supplied],
    ) -> Result<Self> {
        let (imported, description) = import::import(bytes, shapes, supplied)?;
        let ((runner, weights), mut hasher) = (Runner::new(imported), DefaultHasher::new());
        (bytes, shapes).hash(&mut hasher);
        let structure = Structure { runner, description, fingerprint: hasher.finish() };
        Ok(Self { structure: Arc::new(structure), weights })
    }

    /// Its inputs, in the file's order, each under its tensor's name.
    pub fn inputs(&self) -> &[Port] {
        self.structure.runner.inputs()
    }

    /// Its outputs, likewise.
    pub fn outputs(&self) -> &[Port] {
        self.structure.runner.outputs()
    }

    /// The axes whose sizes were left open, and so are 1. An open batch is not listed.
    pub fn open_axes(&self) -> &[OpenAxis] {
        &self.structure.description.open_axes
    }

    /// The arrays that one run leaves for the next. Most models have none. See [`step`](Self::step).
    pub fn state(&self) -> &[Port] {
        self.structure.runner.state()
    }

    /// What those hold before the first run.
    pub fn first_state(&self) -> Vec<Tensor> {
        self.structure.runner.first_state()
    }

    /// Its operators, in the file's order. Those of its subgraphs come after its own.
    pub fn operators(&self) -> &[Operator] {
        &self.structure.description.operators
    }

    /// Its parameters in order, each with its tensor's name.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.structure.runner.weight_names().zip(&self.weights)
    }

    /// The output of a model that has one input and one output. See
    /// [`forward_all`](Self::forward_all).
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let (caller, inputs) = (Caller::of("forward"), std::slice::from_ref(x));
        interpreter::single([self.inputs().len(), self.outputs().len()], caller, || {
            self.structure.runner.call_afresh(&self.weights, inputs, caller)
        })
    }

    /// The outputs for `inputs`, which have exactly the types of [`inputs`](Self::inputs). If they
    /// do not, each output is a failed tensor. A float model also runs in `f64`, once its
    /// parameters are cast to that.
    ///
    /// A model that has state starts from its first state at each call.
    #[track_caller]
    pub fn forward_all(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.structure.runner.call_afresh(&self.weights, inputs, Caller::of("forward_all"))
    }

    /// As [`forward_all`](Self::forward_all), but it starts from `state`, and leaves the next state there. If an
    /// output fails, the state stays as it was.
    ///
    /// ```
    /// use keepdim::prelude::*;
    /// use keepdim::tflite::Model;
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/operators/wake_word.tflite");
    ///
    /// let model = Model::load(path)?;
    /// let (mut state, frame) = (model.first_state(), [Tensor::full([1, 1, 1, 8], 40, I8)]);
    /// let first = model.step(&mut state, &frame)[0].to_vec::<u8>()?;
    /// let second = model.step(&mut state, &frame)[0].to_vec::<u8>()?;
    /// assert_ne!(first, second);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn step(&self, state: &mut [Tensor], inputs: &[Tensor]) -> Vec<Tensor> {
        self.structure.runner.call(&self.weights, state, inputs, Caller::of("step"))
    }

    /// Runs the model on each sample along the first axis of `inputs`, and joins the results.
    ///
    /// An input of `[1, 49, 10]` takes `[n, 49, 10]` or `[n, 1, 49, 10]`, and an output of `[1, 12]`
    /// then gives `[n, 12]`. If the model's batch is larger than 1, `n` is a multiple of it. If it
    /// has no batch axis, the samples have one axis more than it does, and so do the results.
    ///
    /// The model's state carries over from each sample to the next. An `i16` input also takes `i32` that fit it,
    /// since that is how files load.
    pub fn run_samples(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_each(inputs, false)
    }

    /// As [`run_samples`](Self::run_samples), but each sample starts from the first state.
    pub fn run_samples_with_reset(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_each(inputs, true)
    }

    fn run_each(&self, inputs: &[Tensor], resets: bool) -> Result<Vec<Tensor>> {
        let mut state = self.first_state();
        let open =
            |input| self.open_axes().iter().find(|it| it.input == input).map(OpenAxis::to_string);
        samples::run(self.inputs(), inputs, &open, &mut |sample| {
            Ok(if resets { self.forward_all(sample) } else { self.step(&mut state, sample) })
        })
    }

    /// The model as a `no_std` Rust module. The [module's page](super) lists what that has.
    pub fn export(&self) -> Result<Export, export::Error> {
        self.export_with(&export::Options::new())
    }

    /// As [`export`](Self::export), with `options` such as a bound on RAM.
    pub fn export_with(&self, options: &export::Options) -> Result<Export, export::Error> {
        let traced = self.trace(Purpose::Export);
        Export::of_traced(traced.map_err(|error| export::Error::of(Vec::new(), error))?, options)
    }

    pub(crate) fn trace(&self, purpose: Purpose) -> crate::Result<Traced> {
        self.structure.runner.trace(&self.weights, purpose)
    }

    /// Runs it on inputs of the right types, and tells `watch` of each tensor of the file that an operator computes. It
    /// gives the next state, and the outputs.
    #[cfg(feature = "quantize")]
    pub(crate) fn watch(
        &self,
        state: &[Tensor],
        inputs: &[Tensor],
        watch: &mut dyn FnMut(usize, &Tensor),
    ) -> (Vec<Tensor>, Vec<Tensor>) {
        self.structure.runner.run(&self.weights, state, inputs, &mut |node, inputs| {
            let results = (node.function)(inputs);
            node.outputs.iter().zip(&results).for_each(|(&slot, result)| watch(slot, result));
            results
        })
    }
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
