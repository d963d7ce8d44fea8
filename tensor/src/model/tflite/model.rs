//! An imported model as a function of tensors.

use super::{Error, Operator, Result, import, limits, schema};
use crate::export::{self, Export, Port};
use crate::model::interpreter::Interpreter;
use crate::{Caller, Dyn, Key, Node, Parameters, Tensor};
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
    interpreter: Interpreter,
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
        let (imported, operators) = import::import(bytes)?;
        let ((interpreter, weights), mut hasher) =
            (Interpreter::new(imported), DefaultHasher::new());
        bytes.hash(&mut hasher);
        let structure = Structure { interpreter, operators, fingerprint: hasher.finish() };
        Ok(Self { structure: Arc::new(structure), weights })
    }

    /// Its inputs, in the file's order, each under its tensor's name.
    pub fn inputs(&self) -> &[Port] {
        self.structure.interpreter.inputs()
    }

    /// Its outputs, likewise.
    pub fn outputs(&self) -> &[Port] {
        self.structure.interpreter.outputs()
    }

    /// Its operators, in the file's order.
    pub fn operators(&self) -> &[Operator] {
        &self.structure.operators
    }

    /// Its parameters in order, each with its tensor's name.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.structure.interpreter.weight_names().zip(&self.weights)
    }

    /// The output of a model that has one input and one output. See
    /// [`forward_all`](Self::forward_all).
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.structure.interpreter.call_single(&self.weights, x, Caller::of("forward"))
    }

    /// The outputs for `inputs`, which have exactly the types of [`inputs`](Self::inputs). If they
    /// do not, each output is a failed tensor. A float model also runs in `f64`, once its
    /// parameters are cast to that.
    #[track_caller]
    pub fn forward_all(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.structure.interpreter.call(&self.weights, inputs, Caller::of("forward_all"))
    }

    /// The model as a `no_std` Rust module. The [module's page](super) lists what that has.
    pub fn export(&self) -> Result<Export, export::Error> {
        self.structure.interpreter.export(&self.weights)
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
