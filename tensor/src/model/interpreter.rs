//! Runs an imported model, whatever its format.

use crate::export::{self, Export, Port};
use crate::ir::Liveness;
use crate::runtime::{Purpose, Trace, next_serial};
use crate::{Backend, Caller, DType, Dyn, ErrorKind, Parameters, Tensor};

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
    pub state: Vec<Carried>,
}

/// An array that one run leaves for the next.
pub(super) struct Carried {
    pub port: Port,
    /// Where a run finds it, and where a run leaves it.
    pub found: Slot,
    pub left: Slot,
    /// Its value before the first run.
    pub first: Tensor,
}

/// All of a model that training leaves alone. Its float constants are its *weights*, which each run is given.
pub(super) struct Interpreter {
    slots: usize,
    inputs: (Vec<Slot>, Vec<Port>),
    outputs: (Vec<Slot>, Vec<Port>),
    state: (Vec<Carried>, Vec<Port>),
    weights: Vec<(Slot, String)>,
    constants: Vec<(Slot, Tensor)>,
    nodes: Vec<Node>,
    liveness: Liveness,
}

impl Interpreter {
    /// The interpreter for what the outputs of `model` need, and the first values of its weights.
    pub fn new(
        Imported { slots, inputs, outputs, constants, mut nodes, state: mut unread }: Imported,
    ) -> (Self, Vec<Tensor>) {
        let liveness_of = |nodes: &[Node], state: &[Carried]| {
            let uses = nodes
                .iter()
                .map(|node| (node.inputs.iter().copied(), node.outputs.iter().copied()));
            let results =
                outputs.iter().map(|&(slot, _)| slot).chain(state.iter().map(|it| it.left));
            Liveness::new(slots, uses, results)
        };
        // An array of the state is needed if an output reads it, or if one that is needed does.
        let mut state = Vec::new();
        let before = loop {
            let (liveness, count) = (liveness_of(&nodes, &state), state.len());
            state.extend(unread.extract_if(.., |it| liveness.is_needed(it.found)));
            if state.len() == count {
                break liveness;
            }
        };
        state.sort_by_key(|it| it.found);
        nodes.retain(|node| node.outputs.iter().any(|&slot| before.is_needed(slot)));
        let liveness = liveness_of(&nodes, &state);
        let (floats, others): (Vec<_>, Vec<_>) = (constants.into_iter())
            .filter(|&(slot, ..)| liveness.is_needed(slot))
            .partition(|(.., value)| value.dtype().is_ok_and(|dtype| dtype.is_float()));
        let (weights, values) =
            floats.into_iter().map(|(slot, name, value)| ((slot, name), value)).unzip();
        let constants = others.into_iter().map(|(slot, _, value)| (slot, value)).collect();
        let [inputs, outputs] = [inputs, outputs].map(|ends| ends.into_iter().unzip());
        let ports = state.iter().map(|it| it.port.clone()).collect();
        (
            Self {
                slots,
                inputs,
                outputs,
                state: (state, ports),
                weights,
                constants,
                nodes,
                liveness,
            },
            values,
        )
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs.1
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs.1
    }

    pub fn state(&self) -> &[Port] {
        &self.state.1
    }

    pub fn first_state(&self) -> Vec<Tensor> {
        self.state.0.iter().map(|it| it.first.clone()).collect()
    }

    pub fn weight_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.weights.iter().map(|(_, name)| name.as_str())
    }

    /// The outputs for `inputs`. If those or `state` are not what the model takes, each output is a failed tensor.
    /// The state moves on unless something fails.
    pub fn call(
        &self,
        weights: &[Tensor],
        state: &mut [Tensor],
        inputs: &[Tensor],
        caller: Caller,
    ) -> Vec<Tensor> {
        let check_all = |tensors: &[Tensor], ports: &[Port], miscounted| {
            if tensors.len() != ports.len() {
                return Err(ErrorKind::Argument(miscounted).into());
            }
            tensors.iter().zip(ports).try_for_each(|(x, port)| check(x, port, true))
        };
        let outcome = check_all(inputs, self.inputs(), "the model takes another number of inputs")
            .and_then(|()| {
                check_all(
                    state,
                    self.state(),
                    "the state has another number of arrays: start from `first_state()`",
                )
            })
            .map(|()| self.run(weights, state, inputs, &mut |_| {}))
            .and_then(|(next, outputs)| {
                next.iter().try_for_each(|it| it.ty().map(drop)).map(|()| (next, outputs))
            });
        match outcome {
            Ok((next, outputs)) => {
                if outputs.iter().all(|output| output.ty().is_ok()) {
                    state.clone_from_slice(&next);
                }
                outputs
            }
            Err(error) => vec![failed(error, caller); self.outputs().len()],
        }
    }

    /// As [`call`](Self::call), from the first state. Its floats take the precision of the inputs.
    pub fn call_afresh(
        &self,
        weights: &[Tensor],
        inputs: &[Tensor],
        caller: Caller,
    ) -> Vec<Tensor> {
        let mut state = self.first_state();
        if inputs.iter().any(|input| input.dtype() == Ok(DType::F64)) {
            state
                .iter_mut()
                .filter(|it| it.dtype() == Ok(DType::F32))
                .for_each(|it| *it = it.cast(DType::F64));
        }
        self.call(weights, &mut state, inputs, caller)
    }

    /// As [`call_afresh`](Self::call_afresh), for a model that must have one input and one output.
    pub fn call_single(&self, weights: &[Tensor], x: &Tensor, caller: Caller) -> Tensor {
        if self.inputs().len() == 1 && self.outputs().len() == 1 {
            return self.call_afresh(weights, std::slice::from_ref(x), caller).remove(0);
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
        let run =
            |(state, inputs): &(Vec<_>, Vec<_>)| self.run(weights, state, inputs, &mut note).lazy();
        let Trace { graph, result: (next, outputs), .. } =
            Trace::new(run, &(self.first_state(), inputs), Purpose::Export);
        // The weights may have been replaced by any tensors.
        let mut results = next.iter().zip(self.state()).chain(outputs.iter().zip(self.outputs()));
        let is_sound = results.try_for_each(|(result, port)| check(result, port, false));
        let ports = [self.inputs(), self.outputs(), self.state()];
        Export::imported(is_sound.and(graph), ports, &self.first_state(), &headings)
    }

    /// Runs the nodes, and tells `before` of each as it starts. A tensor is dropped after its last reader.
    /// It gives the next state, and the outputs.
    fn run(
        &self,
        weights: &[Tensor],
        state: &[Tensor],
        inputs: &[Tensor],
        before: &mut dyn FnMut(&Node),
    ) -> (Vec<Tensor>, Vec<Tensor>) {
        let mut values = vec![None; self.slots];
        let constants = self.constants.iter().map(|(slot, value)| (slot, value));
        let weights = self.weights.iter().map(|(slot, _)| slot).zip(weights);
        let state = self.state.0.iter().map(|it| &it.found).zip(state);
        for (&slot, value) in
            constants.chain(weights).chain(state).chain(self.inputs.0.iter().zip(inputs))
        {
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
        let left = Vec::from_iter(self.state.0.iter().map(|it| it.left));
        (read(&values, &left), read(&values, &self.outputs.0))
    }
}

pub(super) const HOW_TO_QUANTIZE: &str = "the model takes quantised integers, not f32 or f64: convert real values with \
    `model.inputs()[0].quantize(&x)`, since a plain cast would ignore the scale";

/// Checks that `tensor` has the type of `port`, or with `takes_any_float`, differs only as `f64` does from `f32`.
fn check(tensor: &Tensor, port: &Port, takes_any_float: bool) -> crate::Result<()> {
    let (expected, found) = (port.ty(), tensor.ty()?);
    let are_floats = expected.dtype().is_float() && found.dtype().is_float();
    if takes_any_float && port.scaling().is_some() && found.dtype().is_float() {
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
