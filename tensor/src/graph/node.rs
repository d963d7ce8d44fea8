//! The formula behind a lazy tensor.

use super::Layer;
use crate::dense::Dense;
use crate::fusion::{self, MOST_UNROLLED};
use crate::{Caller, Error, Type};
use keepdim_autodiff::backend::Op;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) struct Node {
    pub kind: Kind,
    pub inputs: Vec<Arc<Node>>,
    pub ty: Type,
    /// The number of elements in the largest array that a loop must read to compute it.
    pub footprint: usize,
    /// What it is traced for, if it depends on an argument.
    pub purpose: Option<Purpose>,
    /// It rises in the order in which the program made its nodes.
    pub serial: u64,
    pub caller: OnceLock<Caller>,
    /// What the first read found. Other formulas never use it: a gradient compares a recomputed
    /// array with its maximum, so both must come from one plan.
    result: OnceLock<Box<Result<Arc<Dense>, Error>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Fusion,
    /// Exported code uses the fewest kernels, and so no fast path.
    Export,
}

#[derive(Clone)]
pub(crate) enum Kind {
    /// It stands for the array at this position among the arguments of a traced function.
    Argument(usize),
    Constant(Arc<Dense>),
    Op(Op),
    /// The last input plus this `Unslice` or `ScatterAdd` of the others. Only a pass makes one.
    Accumulate(Op),
    /// A `Concat` of any number of inputs along this axis. Only a pass makes one.
    Join(usize),
    Layer(Arc<Layer>),
}

impl Node {
    fn new(kind: Kind, inputs: Vec<Arc<Self>>, ty: Type, footprint: usize) -> Self {
        let (purpose, serial) =
            (inputs.iter().filter_map(|input| input.purpose).max(), Self::next_serial());
        let (caller, result) = Default::default();
        Self { kind, inputs, ty, footprint, purpose, serial, caller, result }
    }

    /// A number above the serial of each node so far, and below that of each later one.
    pub fn next_serial() -> u64 {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        SERIAL.fetch_add(1, Relaxed)
    }

    pub fn argument(position: usize, ty: Type, purpose: Purpose) -> Arc<Self> {
        let mut node = Self::new(Kind::Argument(position), Vec::new(), ty, ty.shape().count());
        node.purpose = Some(purpose);
        Arc::new(node)
    }

    pub fn constant(dense: &Arc<Dense>) -> Arc<Self> {
        let (ty, repeats) = (dense.ty(), dense.stretched());
        Arc::new(Self::new(
            Kind::Constant(dense.clone()),
            Vec::new(),
            ty,
            ty.shape().reduced(repeats).count(),
        ))
    }

    pub fn op(op: &Op, inputs: Vec<Arc<Self>>, ty: &Type) -> Arc<Self> {
        let count = ty.shape().count();
        let read = inputs.iter().map(|input| input.footprint).max().unwrap_or(0);
        let given = inputs[0].ty.shape().count();
        let footprint = match op {
            Op::ScatterAdd { .. } => given,
            _ if op.is_elementwise() || op.is_view() || matches!(op, Op::Contiguous { .. }) => read,
            // A short reduction of an expanded array to another is part of the loop that reads it.
            _ if op.combiner().is_some()
                && is_expanded(count, read)
                && given / count <= MOST_UNROLLED =>
            {
                read
            }
            _ => count,
        };
        Arc::new(Self::new(Kind::Op(*op), inputs, *ty, footprint.min(count)))
    }

    pub fn layer(layer: &Arc<Layer>, inputs: Vec<Arc<Self>>, ty: &Type) -> Arc<Self> {
        Arc::new(Self::new(Kind::Layer(layer.clone()), inputs, *ty, ty.shape().count()))
    }

    pub fn is_expanded(&self) -> bool {
        is_expanded(self.ty.shape().count(), self.footprint)
    }

    pub fn is_exported(&self) -> bool {
        self.purpose == Some(Purpose::Export)
    }

    /// Its elements, which are computed at the first call.
    pub fn read(self: &Arc<Self>) -> Result<&Arc<Dense>, Error> {
        // `get_or_init` would hold a lock while this thread helps rayon, perhaps with the same read.
        let result = self.result.get().unwrap_or_else(|| {
            let result = fusion::evaluate(vec![self.clone()]).map(|mut all| all.remove(0));
            self.result.get_or_init(|| Box::new(result))
        });
        (**result).as_ref().map_err(|error| *error)
    }

    /// Names `caller` as the cause of this node, and of those behind it that have none yet.
    pub fn blame(&self, caller: Caller) {
        if caller.is_internal() || caller.location().file().starts_with(crate::SOURCES) {
            return;
        }
        let (mut next, mut waiting) = (Some(self), Vec::new());
        while let Some(node) = next {
            if node.caller.set(caller).is_ok() {
                waiting.extend(
                    node.inputs
                        .iter()
                        .map(|input| &**input)
                        .filter(|input| input.caller.get().is_none()),
                );
            }
            next = waiting.pop();
        }
    }
}

/// Frees a chain in a loop, since a recursive drop would overflow the stack.
impl Drop for Node {
    fn drop(&mut self) {
        while let Some(input) = self.inputs.pop() {
            if let Some(mut input) = Arc::into_inner(input) {
                self.inputs.append(&mut input.inputs);
            }
        }
    }
}

/// Whether an array is so much larger than what it is made from that it is better made again than
/// stored. All pairs of two lists are such an array.
pub(crate) fn is_expanded(count: usize, footprint: usize) -> bool {
    footprint > 0 && count / 2 >= footprint
}
