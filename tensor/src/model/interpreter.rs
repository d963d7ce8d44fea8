//! Runs an imported model, whatever its format.

use crate::export::{self, Export, Port};
use crate::ir::Liveness;
use crate::runtime::{Purpose, Trace, next_serial};
use crate::{Backend, Caller, Dyn, ErrorKind, Parameters, Tensor};

/// The number of one of a model's tensors.
pub(super) type Slot = usize;

/// An operator. It gives a tensor for each of its outputs.
pub(super) type Function = Box<dyn Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync>;

/// One operator, and the tensors that it connects.
pub(super) struct Node {
    /// The comment above its code in an exported module. It must hold no text from the file.
    pub heading: String,
    pub function: Function,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

/// What a reader makes of a file. Each slot is written once, before it is read.
pub(super) struct Imported {
    pub slots: usize,
    pub inputs: Vec<(Slot, Port)>,
    pub outputs: Vec<(Slot, Port)>,
    /// Each with its name.
    pub constants: Vec<(Slot, String, Tensor)>,
    pub nodes: Vec<Node>,
}

/// All of a model that training leaves alone. Its float constants are its *weights*, which each run is given.
pub(super) struct Interpreter {
    slots: usize,
    inputs: (Vec<Slot>, Vec<Port>),
    outputs: (Vec<Slot>, Vec<Port>),
    weights: Vec<(Slot, String)>,
    constants: Vec<(Slot, Tensor)>,
    nodes: Vec<Node>,
    liveness: Liveness,
}

impl Interpreter {
    /// The interpreter for what the outputs of `model` need, and the first values of its weights.
    pub fn new(
        Imported { slots, inputs, outputs, constants, mut nodes }: Imported,
    ) -> (Self, Vec<Tensor>) {
        let liveness_of = |nodes: &[Node]| {
            let uses = nodes
                .iter()
                .map(|node| (node.inputs.iter().copied(), node.outputs.iter().copied()));
            Liveness::new(slots, uses, outputs.iter().map(|&(slot, _)| slot))
        };
        let before = liveness_of(&nodes);
        nodes.retain(|node| node.outputs.iter().any(|&slot| before.is_needed(slot)));
        let liveness = liveness_of(&nodes);
        let (floats, others): (Vec<_>, Vec<_>) = (constants.into_iter())
            .filter(|&(slot, ..)| liveness.is_needed(slot))
            .partition(|(.., value)| value.dtype().is_ok_and(|dtype| dtype.is_float()));
        let (weights, values) =
            floats.into_iter().map(|(slot, name, value)| ((slot, name), value)).unzip();
        let constants = others.into_iter().map(|(slot, _, value)| (slot, value)).collect();
        let [inputs, outputs] = [inputs, outputs].map(|ends| ends.into_iter().unzip());
        (Self { slots, inputs, outputs, weights, constants, nodes, liveness }, values)
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs.1
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs.1
    }

    pub fn weight_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.weights.iter().map(|(_, name)| name.as_str())
    }

    /// The outputs for `inputs`. If those are not what the model takes, each output is a failed tensor.
    pub fn call(&self, weights: &[Tensor], inputs: &[Tensor], caller: Caller) -> Vec<Tensor> {
        let checked = if inputs.len() == self.inputs().len() {
            inputs.iter().zip(self.inputs()).try_for_each(|(x, port)| check(x, port, true))
        } else {
            Err(ErrorKind::Argument("the model takes another number of inputs").into())
        };
        match checked {
            Ok(()) => self.run(weights, inputs, &mut |_| {}),
            Err(error) => vec![failed(error, caller); self.outputs().len()],
        }
    }

    /// As [`call`](Self::call), for a model that must have one input and one output.
    pub fn call_single(&self, weights: &[Tensor], x: &Tensor, caller: Caller) -> Tensor {
        if self.inputs().len() == 1 && self.outputs().len() == 1 {
            return self.call(weights, std::slice::from_ref(x), caller).remove(0);
        }
        failed(
            ErrorKind::Argument("the model has several inputs or outputs: use `forward_all`")
                .into(),
            caller,
        )
    }

    /// Exporting a model is tracing a run of it.
    pub fn export(&self, weights: &[Tensor]) -> Result<Export, export::Error> {
        let blank = |port: &Port| Tensor::zeros(port.ty().shape(), port.ty().dtype());
        let (inputs, mut headings) = (Vec::from_iter(self.inputs().iter().map(blank)), Vec::new());
        let mut note = |node: &Node| headings.push((next_serial(), node.heading.clone()));
        let run = |inputs: &Vec<_>| self.run(weights, inputs, &mut note).lazy();
        let Trace { graph, result, .. } = Trace::new(run, &inputs, Purpose::Export);
        // The weights may have been replaced by any tensors.
        let is_sound = result
            .iter()
            .zip(self.outputs())
            .try_for_each(|(result, port)| check(result, port, false));
        Export::imported(is_sound.and(graph), [self.inputs(), self.outputs()], &headings)
    }

    /// Runs the nodes, and tells `before` of each as it starts. A tensor is dropped after its last reader.
    fn run(
        &self,
        weights: &[Tensor],
        inputs: &[Tensor],
        before: &mut dyn FnMut(&Node),
    ) -> Vec<Tensor> {
        let mut values = vec![None; self.slots];
        let constants = self.constants.iter().map(|(slot, value)| (slot, value));
        let weights = self.weights.iter().map(|(slot, _)| slot).zip(weights);
        for (&slot, value) in constants.chain(weights).chain(self.inputs.0.iter().zip(inputs)) {
            values[slot] = Some(value.clone());
        }
        let read =
            |values: &[Option<Tensor>], slots: &[Slot]| {
                Vec::from_iter(slots.iter().map(|&slot| {
                    values[slot].clone().expect("a slot is written before it is read")
                }))
            };
        for (position, node) in self.nodes.iter().enumerate() {
            before(node);
            let results = (node.function)(&read(&values, &node.inputs));
            node.outputs
                .iter()
                .zip(results)
                .for_each(|(&slot, result)| values[slot] = Some(result));
            for &slot in node.inputs.iter().chain(&node.outputs) {
                values[slot].take_if(|_| !self.liveness.outlives(slot, position));
            }
        }
        read(&values, &self.outputs.0)
    }
}

pub(super) const HOW_TO_QUANTIZE: &str = "the model takes quantised i8, not f32 or f64: convert real values with \
    `model.inputs()[0].quantize(&x)`, since a plain cast would ignore the scale";

/// Checks that `tensor` has the type of `port`, or with `takes_any_float`, differs only as `f64` does from `f32`.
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
