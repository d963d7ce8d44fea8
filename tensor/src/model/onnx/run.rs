//! One run of a model: its values, its subgraphs, and what it may still spend.

use super::attention::Scores;
use super::{ValueInfo, limits};
use crate::model::interpreter::{Interpreter, Node, Slot};
use crate::runtime::traced_values;
use crate::{ErrorKind, Result, Tensor};
use std::cell::{Cell, RefCell};
use std::sync::Arc;

/// The slot of each graph that stands for any input that is left out.
pub(super) const ABSENT: Slot = 0;

pub(super) const TOO_MUCH_WORK: &str =
    "the run does more work than the limit allows, and may never end";
pub(super) const TOO_LARGE: &str = "a tensor would be larger than the limit";

#[derive(Clone)]
pub(super) enum Value {
    /// An input that is left out, or an optional with no element.
    Absent,
    Tensor(Tensor),
    Sequence(Arc<Vec<Tensor>>),
    /// Only the nodes that [`attention::recover`](super::attention::recover) has joined make or read one.
    Scores(Arc<Scores>),
}

impl Value {
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Absent | Self::Scores(_) => {
                Err(ErrorKind::Argument("a tensor is needed, and is absent").into())
            }
            Self::Sequence(_) => {
                Err(ErrorKind::Argument("a tensor is needed, and not a sequence").into())
            }
        }
    }
}

pub(super) type Function = Box<dyn Fn(Vec<Value>, &Run) -> Result<Vec<Value>> + Send + Sync>;

pub(super) struct Step {
    /// The operator's name.
    pub name: &'static str,
    /// The node's name, ready to print.
    pub label: String,
    /// Its attributes, likewise.
    pub options: String,
    /// For a softmax, its axis.
    pub axis: Option<i64>,
    pub function: Function,
}

pub(super) type Program = Interpreter<Step>;

/// The body of an `If`, a `Loop` or a `Scan`.
pub(super) struct Subgraph {
    pub program: Program,
    /// Each with the rank that it declares, or else 0.
    pub inputs: Vec<(Slot, usize)>,
    /// The slot of each outer value that it reads, and where that is among the inputs of its node.
    pub captures: Vec<(Slot, usize)>,
    pub outputs: Vec<Option<ValueInfo>>,
}

impl Subgraph {
    /// `outer` are the inputs of its node.
    pub fn call(&self, inputs: Vec<Value>, outer: &[Value], run: &Run) -> Result<Vec<Value>> {
        let captured =
            self.captures.iter().map(|&(slot, position)| (slot, outer[position].clone()));
        let given = self.inputs.iter().map(|it| it.0).zip(inputs).chain(captured);
        self.program
            .run(given.chain([(ABSENT, Value::Absent)]), |node, inputs| run.apply(node, inputs))
    }
}

pub(super) struct Run {
    /// The most bytes in a tensor.
    pub limit: usize,
    work_left: Cell<usize>,
    turns_left: Cell<usize>,
    /// The count of traced values when it began.
    traced_before: usize,
    /// The innermost node that has failed.
    pub culprit: RefCell<Option<String>>,
}

impl Run {
    pub fn new(limit: usize) -> Self {
        let (work_left, turns_left) =
            (Cell::new(limit.saturating_mul(limits::WORK)), Cell::new(limits::TURNS));
        Self {
            limit,
            work_left,
            turns_left,
            traced_before: traced_values(),
            culprit: RefCell::default(),
        }
    }

    /// Refuses `count` things of `size` bytes each, if they are over the limit.
    pub fn check_size(&self, count: usize, size: usize) -> Result<()> {
        if count.saturating_mul(size) <= self.limit {
            Ok(())
        } else {
            Err(ErrorKind::Argument(TOO_LARGE).into())
        }
    }

    /// Counts work that takes about as long as writing `bytes` does.
    pub fn spend(&self, bytes: usize) -> Result<()> {
        take(&self.work_left, bytes)
    }

    /// Counts a product before it is computed. Each of `count` results is a sum of `terms`.
    pub fn spend_on_product(&self, count: usize, terms: usize) -> Result<()> {
        self.spend(count.saturating_mul(terms) / limits::MACS_PER_BYTE)
    }

    /// Counts one turn of a loop.
    pub fn turn(&self) -> Result<()> {
        take(&self.turns_left, 1)
    }

    pub fn apply(&self, node: &Node<Step>, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let Step { name, label, function, .. } = &node.function;
        let results = function(inputs, self).and_then(|results| {
            results.iter().try_for_each(|it| self.admit(it))?;
            if traced_values().wrapping_sub(self.traced_before) > limits::traced_values(self.limit)
            {
                return Err(ErrorKind::Argument(TOO_MUCH_WORK).into());
            }
            self.spend(limits::OPERATOR_COST + 16 * (node.inputs.len() + results.len()))
                .map(|()| results)
        });
        let inner = self.culprit.take();
        if results.is_err() {
            self.culprit.replace(inner.or_else(|| Some(format!("{name} {label}"))));
        }
        // An operator may leave out its last results, if the node gives them no names.
        let padded = |results: Vec<_>| results.into_iter().chain(std::iter::repeat(Value::Absent));
        Ok(padded(results?).take(node.outputs.len()).collect())
    }

    /// Checks an input or a result. Even one that takes no memory, as a broadcast does, would take time to read.
    pub fn admit(&self, result: &Value) -> Result<()> {
        let Value::Tensor(tensor) = result else { return Ok(()) };
        let ty = tensor.ty()?;
        self.check_size(ty.shape().iter().map(|&size| size.max(1)).product(), ty.dtype().bytes())
    }
}

fn take(left: &Cell<usize>, amount: usize) -> Result<()> {
    let rest = left.get().checked_sub(amount);
    left.set(rest.unwrap_or(0));
    rest.map(drop).ok_or(ErrorKind::Argument(TOO_MUCH_WORK).into())
}
