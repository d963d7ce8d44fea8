//! An imported model as a function of tensors.

use super::decode::Input;
use super::import::{self, Imported};
use super::run::{ABSENT, Program, Run, Step, TOO_LARGE, TOO_MUCH_WORK, Value};
use super::{Error, ErrorKind, Result, ValueInfo, limits};
use crate::export::Port;
use crate::model::error::{Classify, quoted};
use crate::model::interpreter::{self, Slot, failed};
use crate::model::samples;
use crate::runtime::{next_serial, require_one_device, with_host_constants};
use crate::storage::with_buffer_limit;
use crate::{Caller, Dyn, Key, Node, Parameters, Tensor, Type};
use keepdim_shape::Shape;
use std::collections::BTreeMap;
use std::{fmt, fs, io, path::Path, sync::Arc};

const UNTRACEABLE: &str = "a shape or a loop of the model depends on the elements of a tensor, so it runs only \
    eagerly, and not under `jit`, `vmap` or export";

/// An ONNX model whose operators, attributes and types are all supported. A clone is cheap.
///
/// Its [weights](Self::weights) are its [`Parameters`], under their names in the file. So it can be trained, saved and
/// restored as any other model is.
#[derive(Clone)]
pub struct Model {
    pub(super) structure: Arc<Structure>,
    weights: BTreeMap<Arc<str>, Tensor>,
    limit: Option<usize>,
}

/// All that training leaves alone.
pub(super) struct Structure {
    pub program: Program,
    inputs: (Vec<Slot>, Vec<ValueInfo>),
    outputs: Vec<ValueInfo>,
    constants: Vec<(Slot, Tensor)>,
    /// In the order of the names.
    weights: Vec<Slot>,
    /// The bytes of its weights and constants.
    bytes: usize,
    /// By this `jit` tells models apart.
    serial: u64,
}

/// Why a run failed, for a failed tensor and for a reader.
pub(super) struct Failure {
    cause: crate::Error,
    pub report: Error,
}

/// Computes a node in the course of a run, and may watch it.
pub(super) type Apply<'a> =
    dyn FnMut(&Run, &interpreter::Node<Step>, Vec<Value>) -> crate::Result<Vec<Value>> + 'a;

impl Model {
    /// Reads an `.onnx` file, and the side files in its folder that hold its weights.
    ///
    /// One error lists every operator, attribute and type that is not supported.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with_shapes(path, &[])
    }

    /// As [`load`](Self::load), with a shape for each input. That fixes the sizes that the file leaves open, as
    /// [`export`](Self::export) needs. With no shapes they stay open.
    pub fn load_with_shapes(path: impl AsRef<Path>, shapes: &[Shape]) -> Result<Self> {
        let path = path.as_ref();
        let read = || Self::read(&mut fs::File::open(path)?, Some(path), shapes);
        read().map_err(|error| error.in_file(path))
    }

    /// Reads the contents of an `.onnx` file that has no side files.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_with_shapes(bytes, &[])
    }

    /// As [`from_bytes`](Self::from_bytes), with the `shapes` of [`load_with_shapes`](Self::load_with_shapes).
    pub fn from_bytes_with_shapes(bytes: &[u8], shapes: &[Shape]) -> Result<Self> {
        Self::read(&mut io::Cursor::new(bytes), None, shapes)
    }

    fn read(file: &mut dyn Input, path: Option<&Path>, shapes: &[Shape]) -> Result<Self> {
        let Imported { program, mut inputs, outputs, constants, weights } =
            import::import(file, path)?;
        samples::check_shapes(inputs.len(), shapes)?;
        inputs.iter_mut().zip(shapes).try_for_each(|((_, info), shape)| info.set_shape(shape))?;
        let bytes = bytes_of(constants.iter().chain(weights.values()).map(|(_, tensor)| tensor));
        let (slots, weights) =
            weights.into_iter().map(|(name, (slot, tensor))| (slot, (name, tensor))).unzip();
        let (inputs, serial) = (inputs.into_iter().unzip(), next_serial());
        let structure =
            Structure { program, inputs, outputs, constants, weights: slots, bytes, serial };
        Ok(Self { structure: Arc::new(structure), weights, limit: None })
    }

    /// Sets the most `bytes` in any one tensor of a run. The whole run may write 8 times
    /// that. By default it is 256 MiB, plus 256 times the bytes of the weights and the inputs.
    #[doc(alias = "tensor_limit")]
    #[must_use]
    pub fn with_limit(self, bytes: usize) -> Self {
        Self { limit: Some(bytes), ..self }
    }

    /// Its inputs, in the file's order.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.structure.inputs.1
    }

    /// Its outputs, likewise.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.structure.outputs
    }

    /// Its parameters, in the order of their names. They are its float initializers that have at least one axis,
    /// apart from settings, such as the scales of `Resize` and a batch norm's running statistics.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.weights.iter().map(|(name, tensor)| (&**name, tensor))
    }

    /// The output of a model that has one input and one output. See [`forward_all`](Self::forward_all).
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let (caller, counts) = (Caller::of("forward"), [self.inputs().len(), self.outputs().len()]);
        interpreter::single(counts, caller, || self.call(std::slice::from_ref(x), caller))
    }

    /// The outputs for `inputs`, both in the file's order. If anything fails, each output is a failed tensor.
    /// [`forward_named`](Self::forward_named) also says which node is at fault.
    #[track_caller]
    pub fn forward_all(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.call(inputs, Caller::of("forward_all"))
    }

    /// The outputs by name, for inputs by name. An `i16` input also takes `i32` that fit it, since that is how files load.
    pub fn forward_named<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<BTreeMap<String, Tensor>> {
        let given = BTreeMap::from_iter(inputs);
        let mismatch = || {
            let list = |names: Vec<&str>| Vec::from_iter(names.into_iter().map(quoted)).join(", ");
            let (taken, found) = (self.inputs().iter().map(ValueInfo::name), given.keys().copied());
            let (taken, found) = (list(taken.collect()), list(found.collect()));
            ErrorKind::Mismatch
                .because(format!("the model takes the inputs [{taken}], and got [{found}]"))
        };
        if given.len() > self.inputs().len() {
            return Err(mismatch());
        }
        let inputs = self.inputs().iter().map(|info| {
            let x = given.get(info.name()).ok_or_else(mismatch)?;
            samples::narrow(x, info.dtype().unwrap_or(x.dtype()?), info.name())
        });
        let outputs = self.try_call(&inputs.collect::<Result<Vec<_>>>()?)?;
        Ok(self.outputs().iter().map(|info| info.name().into()).zip(outputs).collect())
    }

    /// Runs the model on each sample along the first axis of `inputs`, and joins the results.
    ///
    /// An input of `[1, 49, 10]` takes `[n, 49, 10]` or `[n, 1, 49, 10]`, and an output of `[1, 12]` then gives
    /// `[n, 12]`. Open sizes are those of a sample, and an open batch is 1.
    pub fn run_samples(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        samples::check_count(self.inputs().len(), inputs.len())?;
        let sample_type = |(info, samples): (&ValueInfo, &Tensor)| {
            let found = samples.ty()?;
            let has_own_axis = info.sizes().is_some_and(|sizes| sizes.len() < found.shape().rank());
            let size = |axis: usize| match axis + usize::from(has_own_axis) {
                0 => 1,
                axis => found.shape().get(axis).copied().unwrap_or(1),
            };
            let shape = info
                .shape_with(|axis| Some(size(axis)))
                .unwrap_or_else(|| found.shape().with_size(0, 1));
            Ok(Type::new(
                info.dtype().unwrap_or(found.dtype()),
                shape.or_kind(ErrorKind::Mismatch)?,
            ))
        };
        let types =
            self.inputs().iter().zip(inputs).map(sample_type).collect::<Result<Vec<_>>>()?;
        samples::run(&ports(self.inputs(), &types, "input"), inputs, &|_| None, &mut |sample| {
            self.try_call(sample)
        })
    }

    fn call(&self, inputs: &[Tensor], caller: Caller) -> Vec<Tensor> {
        self.run(inputs, &mut |run, node, inputs| run.apply(node, inputs))
            .unwrap_or_else(|failure| vec![failed(failure.cause, caller); self.outputs().len()])
    }

    fn try_call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run(inputs, &mut |run, node, inputs| run.apply(node, inputs))
            .map_err(|failure| failure.report)
    }

    pub(super) fn stored(&self) -> impl Iterator<Item = (Slot, &Tensor)> {
        let constants = self.structure.constants.iter().map(|(slot, tensor)| (*slot, tensor));
        constants.chain(self.structure.weights.iter().copied().zip(self.weights.values()))
    }

    pub(super) fn run(
        &self,
        inputs: &[Tensor],
        apply: &mut Apply<'_>,
    ) -> Result<Vec<Tensor>, Box<Failure>> {
        self.check(inputs)?;
        // An input that is traced has only a declared size, and so must not raise the limit.
        let held = bytes_of(inputs.iter().filter(|x| !crate::runtime::is_exported(x)));
        let run = Run::new(
            self.limit.unwrap_or(limits::tensor_bytes(self.structure.bytes.saturating_add(held))),
        );
        let given = self.stored().chain(self.structure.inputs.0.iter().copied().zip(inputs));
        let given = given
            .map(|(slot, tensor)| (slot, Value::Tensor(tensor.clone())))
            .chain([(ABSENT, Value::Absent)]);
        let results = with_buffer_limit(run.limit, || {
            inputs.iter().try_for_each(|x| run.admit(&Value::Tensor(x.clone())))?;
            require_one_device(inputs.iter().chain(self.weights.values()))?;
            with_host_constants(|| {
                self.structure.program.run(given, |node, inputs| apply(&run, node, inputs))
            })
        });
        let outputs =
            results.and_then(|results| results.iter().map(|it| it.tensor().cloned()).collect());
        outputs.map_err(|error| explain(error, run))
    }

    fn check(&self, inputs: &[Tensor]) -> Result<(), Box<Failure>> {
        let cause = crate::ErrorKind::Argument("the model takes another number of inputs").into();
        samples::check_count(self.inputs().len(), inputs.len())
            .map_err(|report| Failure { cause, report })?;
        for (x, info) in inputs.iter().zip(self.inputs()) {
            let found = x.ty().map_err(|cause| Failure { cause, report: cause.into() })?;
            info.check(found).map_err(|cause| {
                let text = format!("input {} takes {info}, and got {found}", quoted(info.name()));
                Failure { cause, report: ErrorKind::Mismatch.because(text) }
            })?;
        }
        Ok(())
    }
}

fn bytes_of<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> usize {
    tensors.map(|tensor| tensor.ty().map_or(0, |ty| ty.bytes())).fold(0, usize::saturating_add)
}

/// The ports of a module. A model's only input is the field `input`, and its only output `output`.
pub(super) fn ports(infos: &[ValueInfo], types: &[Type], role: &str) -> Vec<Port> {
    let stem = |info: &ValueInfo| if infos.len() == 1 { String::new() } else { info.name().into() };
    let ports = Port::named(infos.iter().map(stem).zip(types.iter().copied()).collect(), role);
    ports
        .into_iter()
        .zip(infos)
        .map(|(port, info)| port.imported(info.name().into(), None))
        .collect()
}

/// Puts an operator's `error` in the model's terms. Its place in our own source would tell the user nothing.
fn explain(error: crate::Error, run: Run) -> Box<Failure> {
    use crate::ErrorKind::{Argument, OutOfMemory, Traced};
    let cause = match *error.kind() {
        Traced => Argument(UNTRACEABLE),
        OutOfMemory { bytes } if bytes > run.limit => Argument(TOO_LARGE),
        other => other,
    };
    let report = match cause {
        Argument(TOO_LARGE) => {
            ErrorKind::TooLarge.because(format!("{cause} of {} bytes", run.limit))
        }
        Argument(TOO_MUCH_WORK) => ErrorKind::TooLarge.because(cause),
        _ => ErrorKind::Tensor.because(cause),
    };
    let report = run.culprit.into_inner().into_iter().fold(report, Error::at);
    Box::new(Failure { cause: cause.into(), report })
}

impl Parameters for Model {
    type Backend = Dyn;

    fn child(&self, position: usize) -> Option<(Key, &Node<'_, Dyn>)> {
        (position == 0).then_some((Key::Inner, &self.weights))
    }

    fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, Dyn>)> {
        (position == 0).then_some((Key::Inner, &mut self.weights))
    }

    fn settings(&self, f: &mut dyn FnMut(&dyn fmt::Debug)) {
        f(&(self.structure.serial, self.limit));
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs()).field("outputs", &self.outputs());
        fields.finish_non_exhaustive()
    }
}
