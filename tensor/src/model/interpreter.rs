//! Runs a graph of operators, whatever its format.

use crate::ir::Liveness;
use crate::{Backend, Caller, Dyn, Tensor};

/// The number of one of a graph's values.
pub(super) type Slot = usize;

/// One operator, and the values that it connects.
pub(super) struct Node<F> {
    /// The comment above its code in an exported module. It must hold no text from the file.
    pub heading: String,
    pub function: F,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

/// The nodes that some results need, in order. Each slot is written once, before it is read.
pub(super) struct Interpreter<F> {
    slots: usize,
    nodes: Vec<Node<F>>,
    results: Vec<Slot>,
    liveness: Liveness,
}

pub(super) fn liveness<F>(slots: usize, nodes: &[Node<F>], results: &[Slot]) -> Liveness {
    let uses = nodes.iter().map(|it| (it.inputs.iter().copied(), it.outputs.iter().copied()));
    Liveness::new(slots, uses, results.iter().copied())
}

impl<F> Interpreter<F> {
    pub fn new(slots: usize, mut nodes: Vec<Node<F>>, results: Vec<Slot>) -> Self {
        let before = liveness(slots, &nodes, &results);
        nodes.retain(|node| node.outputs.iter().any(|&slot| before.is_needed(slot)));
        Self { slots, liveness: liveness(slots, &nodes, &results), nodes, results }
    }

    pub fn needs(&self, slot: Slot) -> bool {
        self.liveness.is_needed(slot)
    }

    #[cfg(feature = "onnx")]
    pub fn nodes(&self) -> &[Node<F>] {
        &self.nodes
    }

    /// Starts from the `given` values, and has `apply` compute each node in turn. A value is handed over to its
    /// last reader, and so is freed when that is done.
    pub fn run<V: Clone, E>(
        &self,
        given: impl IntoIterator<Item = (Slot, V)>,
        mut apply: impl FnMut(&Node<F>, Vec<V>) -> Result<Vec<V>, E>,
    ) -> Result<Vec<V>, E> {
        let mut values = vec![None; self.slots];
        given.into_iter().for_each(|(slot, value)| values[slot] = Some(value));
        let read = |values: &[Option<V>], slots: &[Slot]| {
            let one =
                |&slot: &Slot| values[slot].clone().expect("a slot is written before it is read");
            Vec::from_iter(slots.iter().map(one))
        };
        for (position, node) in self.nodes.iter().enumerate() {
            let (inputs, lives) =
                (read(&values, &node.inputs), |slot| self.liveness.outlives(slot, position));
            node.inputs.iter().filter(|&&slot| !lives(slot)).for_each(|&slot| values[slot] = None);
            for (&slot, result) in node.outputs.iter().zip(apply(node, inputs)?) {
                values[slot] = lives(slot).then_some(result);
            }
        }
        Ok(read(&values, &self.results))
    }
}

pub(crate) fn failed(error: crate::Error, caller: Caller) -> Tensor {
    Tensor::from_value(Dyn::fail(&crate::Place::HOST, error.or_blamed_on(caller)))
}

/// The one output of a model that must have one input and one output.
pub(crate) fn single(
    [inputs, outputs]: [usize; 2],
    caller: Caller,
    call: impl FnOnce() -> Vec<Tensor>,
) -> Tensor {
    if inputs == 1 && outputs == 1 {
        return call().remove(0);
    }
    let cause = "the model has several inputs or outputs: use `forward_all`";
    failed(crate::ErrorKind::Argument(cause).into(), caller)
}
