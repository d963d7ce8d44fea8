//! Runs a model whose shapes are fixed, and carries its state.

use crate::export::{Port, Ports, Traced};
pub(super) use crate::model::interpreter::Slot;
use crate::model::interpreter::{self, Interpreter, failed};
use crate::model::samples::HOW_TO_QUANTIZE;
use crate::runtime::{Purpose, Trace, next_serial};
use crate::runtime::{require_one_device, with_host_constants};
use crate::{Caller, DType, ErrorKind, Parameters, Tensor};
use std::convert::Infallible;

/// An operator. It gives a tensor for each of its outputs.
pub(super) type Function = Box<dyn Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync>;

pub(super) type Node = interpreter::Node<Function>;

/// What the reader makes of a file.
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
pub(super) struct Runner {
    inputs: (Vec<Slot>, Vec<Port>),
    outputs: Vec<Port>,
    state: (Vec<Carried>, Vec<Port>),
    weights: Vec<(Slot, String)>,
    constants: Vec<(Slot, Tensor)>,
    /// Its results are the next state, and then the outputs.
    interpreter: Interpreter<Function>,
}

impl Runner {
    /// The runner for what the outputs of `model` need, and the first values of its weights.
    pub fn new(
        Imported { slots, inputs, outputs, constants, nodes, state: mut unread }: Imported,
    ) -> (Self, Vec<Tensor>) {
        let results = |state: &[Carried]| {
            Vec::from_iter(state.iter().map(|it| it.left).chain(outputs.iter().map(|it| it.0)))
        };
        // An array of the state is needed if an output reads it, or if one that is needed does.
        let mut state = Vec::new();
        loop {
            let (liveness, count) =
                (interpreter::liveness(slots, &nodes, &results(&state)), state.len());
            state.extend(unread.extract_if(.., |it| liveness.is_needed(it.found)));
            if state.len() == count {
                break;
            }
        }
        state.sort_by_key(|it| it.found);
        let interpreter = Interpreter::new(slots, nodes, results(&state));
        let (floats, others): (Vec<_>, Vec<_>) = (constants.into_iter())
            .filter(|&(slot, ..)| interpreter.needs(slot))
            .partition(|(.., value)| value.dtype().is_ok_and(|dtype| dtype.is_float()));
        let (weights, values) =
            floats.into_iter().map(|(slot, name, value)| ((slot, name), value)).unzip();
        let constants = others.into_iter().map(|(slot, _, value)| (slot, value)).collect();
        let (inputs, outputs) =
            (inputs.into_iter().unzip(), outputs.into_iter().map(|it| it.1).collect());
        let ports = state.iter().map(|it| it.port.clone()).collect();
        (Self { inputs, outputs, state: (state, ports), weights, constants, interpreter }, values)
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs.1
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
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
            .and_then(|()| require_one_device(inputs.iter().chain(weights)))
            .map(|()| {
                with_host_constants(|| {
                    self.run(weights, state, inputs, &mut |node, x| (node.function)(x))
                })
            })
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

    pub fn trace(&self, weights: &[Tensor], purpose: Purpose) -> crate::Result<Traced> {
        let blank = |port: &Port| Tensor::zeros(port.ty().shape(), port.ty().dtype());
        let (inputs, mut headings) = (Vec::from_iter(self.inputs().iter().map(blank)), Vec::new());
        let mut note = |node: &Node, inputs: &[Tensor]| {
            headings.push((next_serial(), node.heading.clone()));
            (node.function)(inputs)
        };
        let run =
            |(state, inputs): &(Vec<_>, Vec<_>)| self.run(weights, state, inputs, &mut note).lazy();
        let Trace { graph, result: (next, outputs), .. } =
            Trace::new(run, &(self.first_state(), inputs), purpose);
        // The weights may have been replaced by any tensors.
        let mut results = next.iter().zip(self.state()).chain(outputs.iter().zip(self.outputs()));
        results.try_for_each(|(result, port)| check(result, port, false))?;
        let [inputs, outputs, state] = [self.inputs(), self.outputs(), self.state()].map(Vec::from);
        let first_state = self.first_state().into_iter().map(|it| it.value().dense().cloned());
        let first_state = first_state.collect::<crate::Result<_>>()?;
        Ok(Traced { graph: graph?, ports: Ports { inputs, outputs, state }, first_state, headings })
    }

    /// Runs the nodes, each by a call of `apply`. It gives the next state, and the outputs.
    pub fn run(
        &self,
        weights: &[Tensor],
        state: &[Tensor],
        inputs: &[Tensor],
        apply: &mut dyn FnMut(&Node, &[Tensor]) -> Vec<Tensor>,
    ) -> (Vec<Tensor>, Vec<Tensor>) {
        let constants = self.constants.iter().map(|(slot, value)| (slot, value));
        let weights = self.weights.iter().map(|(slot, _)| slot).zip(weights);
        let state = self.state.0.iter().map(|it| &it.found).zip(state);
        let given = constants.chain(weights).chain(state).chain(self.inputs.0.iter().zip(inputs));
        let apply = |node: &Node, inputs: Vec<Tensor>| Ok::<_, Infallible>(apply(node, &inputs));
        let Ok(mut next) =
            self.interpreter.run(given.map(|(&slot, value)| (slot, value.clone())), apply);
        let outputs = next.split_off(self.state.0.len());
        (next, outputs)
    }
}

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
