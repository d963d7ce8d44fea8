//! One value of a graph: an operation, its inputs, and the type of its result.

use super::inference::InferenceLayer;
use super::{Id, Layer, Recovered, Scan};
use crate::storage::Dense;
use crate::{Caller, Type};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{Shape, Spacing};
use std::sync::{Arc, OnceLock};

/// The most terms of a reduction that a fused loop unrolls into straight-line code.
pub(crate) const MOST_UNROLLED: usize = 4096;

/// `I` is how it refers to its inputs: by position in a [`Graph`](super::Graph), or by pointer while
/// a lazy tensor is still being built.
#[derive(Clone)]
pub(crate) struct Value<I = Id> {
    pub kind: Kind,
    pub inputs: Vec<I>,
    pub ty: Type,
    /// The number of elements in the largest array that a fused loop must read to compute it.
    pub footprint: usize,
    /// Rises in the order in which the program made its values.
    pub serial: u64,
    /// The user's call that made it, for errors and for comments in exported code.
    pub caller: OnceLock<Caller>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    /// The array at this position among the arguments of a traced function.
    Argument(usize),
    Constant(Arc<Dense>),
    /// A primitive.
    Op(Op),
    /// A quantised layer.
    Layer(Arc<Layer>),
    /// A loop.
    Scan(Arc<Scan>),
    /// The result of a `Scan` that begins at this byte.
    Part(usize),
    /// The last input plus this `Unslice` or `ScatterAdd` of the others. Only a pass makes one.
    Accumulate(Op),
    /// A `Concat` of any number of inputs along this axis. Only a pass makes one.
    Join(usize),
    /// The greatest element of each window on the last two axes. Only a pass makes one.
    #[cfg_attr(not(feature = "export"), expect(dead_code))]
    MaxPool {
        spacing: Spacing,
        taps: [usize; 2],
    },
    /// A layer with constant weights, or a pool between such layers. Only a pass makes one.
    Inference(Arc<InferenceLayer>),
    /// An elementwise primitive that the target cannot fuse. Only a pass makes one.
    #[cfg(feature = "gpu")]
    Opaque(Op),
    /// `f32`s from the generator whose state is the first two inputs, its low half first. Uniform ones have three more: the
    /// start of their range, its width, and its last value.
    #[cfg(feature = "gpu")]
    Random {
        is_normal: bool,
    },
    /// A whole layer on real numbers. Only a pass makes one.
    #[cfg_attr(not(feature = "quantize"), allow(dead_code))]
    Recovered(Recovered),
}

impl From<Recovered> for Kind {
    fn from(layer: Recovered) -> Self {
        Self::Recovered(layer)
    }
}

impl<I> Value<I> {
    pub fn op(&self) -> Option<&Op> {
        if let Kind::Op(op) = &self.kind { Some(op) } else { None }
    }

    #[cfg(feature = "quantize")]
    pub fn layer(&self) -> Option<&Recovered> {
        if let Kind::Recovered(layer) = &self.kind { Some(layer) } else { None }
    }

    /// The value of every element, if it is a constant whose elements are [all equal](Dense::uniform).
    pub fn uniform(&self) -> Option<f64> {
        if let Kind::Constant(dense) = &self.kind { dense.uniform() } else { None }
    }

    pub fn shape(&self) -> &Shape {
        self.ty.shape()
    }

    /// The number of its elements.
    pub fn count(&self) -> usize {
        self.ty.shape().count()
    }

    /// The inputs that a fused loop reads straight from memory, and not one element for each point:
    /// indices, the values of a scatter-add, and the constants of a scalar function.
    pub fn side_inputs(&self) -> &[I] {
        match self.op() {
            Some(Op::ScatterAdd { .. }) => &self.inputs,
            Some(Op::Gather { .. }) => &self.inputs[1..],
            Some(Op::Map { kernel, .. }) => &self.inputs[kernel.arity()..],
            _ => &[],
        }
    }

    pub fn caller(&self) -> Option<Caller> {
        self.caller.get().copied()
    }

    /// `error` as the failure of its caller.
    #[cfg(feature = "gpu")]
    pub fn blame(&self, error: crate::ErrorKind) -> crate::Error {
        self.caller().into_iter().fold(error.into(), crate::Error::blamed_on)
    }

    /// Its type without the axes along which it is only broadcast.
    pub fn stored_type(&self) -> Type {
        match &self.kind {
            Kind::Constant(dense) => {
                Type::new(self.ty.dtype(), self.shape().reduced(dense.stretched()))
            }
            _ => self.ty,
        }
    }

    /// Whether it is at least twice as large as any array that it is computed from, as the distances
    /// between all pairs of two lists are. Such an *expanded* value is better recomputed than stored.
    pub fn is_expanded(&self) -> bool {
        is_expanded(self.count(), self.footprint)
    }
}

pub(crate) fn is_expanded(count: usize, footprint: usize) -> bool {
    footprint > 0 && count / 2 >= footprint
}

/// The [`footprint`](Value::footprint) of a new value.
pub(crate) fn footprint<'a, I: 'a>(
    kind: &Kind,
    ty: &Type,
    inputs: impl Iterator<Item = &'a Value<I>> + Clone,
) -> usize {
    let count = ty.shape().count();
    let op = match kind {
        Kind::Op(op) => op,
        Kind::Constant(dense) => return ty.shape().reduced(dense.stretched()).count(),
        _ => return count,
    };
    let read = inputs.clone().map(|input| input.footprint).max().unwrap_or(0);
    let first = inputs.map(Value::count).next().unwrap_or(0);
    count.min(match op {
        Op::ScatterAdd { .. } => first,
        _ if op.is_elementwise() || op.is_view() || matches!(op, Op::Contiguous { .. }) => read,
        // A short reduction whose result is still expanded is unrolled into the loop that reads it.
        _ if op.combiner().is_some()
            && is_expanded(count, read)
            && first / count <= MOST_UNROLLED =>
        {
            read
        }
        _ => count,
    })
}
