//! A fused loop, as any target sees it: a space to loop over, terms to compute at each point of that, and
//! sinks that store or reduce some of the terms.

use super::{Affine, Operand, Slot};
use crate::{Caller, DType, Type};
use keepdim_autodiff::backend::Op;
use keepdim_shape::Shape;

pub(crate) struct Loop {
    /// The size of each of its axes.
    pub space: Shape,
    /// Each comes after its arguments. Some may be needed by no sink.
    pub terms: Vec<Term>,
    pub functions: Vec<Function>,
    /// Each with the term that it takes. The first are one for each result, in order.
    pub sinks: Vec<(TermId, Sink)>,
    pub results: Vec<(Slot, Type)>,
    /// The slots that it reads other than by [`Form::Load`]: indices, scattered values, and constants of functions.
    pub side_inputs: Vec<Slot>,
    /// These must pass before it runs.
    pub checks: Vec<IndexCheck>,
    /// The values of the graph that it computes.
    #[cfg(feature = "gpu")]
    pub values: Vec<crate::ir::Id>,
    /// For printing: the name of each primitive in it, and how often that occurs.
    pub summary: Vec<(&'static str, usize)>,
    pub caller: Option<Caller>,
}

/// The position of a term among those of its loop.
pub(crate) type TermId = usize;

/// One number for each point of the loop. A target may put its own instructions in place of `F`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Term<F = Form> {
    pub form: F,
    pub dtype: DType,
    pub arguments: Vec<TermId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Zero,
    /// The element of a slot at this position.
    Load(Slot, Affine),
    /// One of the loop's [`functions`](Loop::functions), of the arguments.
    Apply(usize),
    /// `sum + p * q` of the arguments `[sum, p, q]`. Only here may a target fuse a multiply with an add.
    MultiplyAdd,
    /// An element of a scatter-add: the sum of those values on the line whose index points here.
    Scatter(Box<(Picks, Line)>),
}

/// An elementwise primitive.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub op: Op,
    /// The bytes that a user's scalar function has captured.
    pub constants: Option<Operand>,
    pub caller: Option<Caller>,
}

/// For each point of a loop, a run of evenly spaced elements of a slot.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub slot: Slot,
    pub first: Affine,
    pub stride: isize,
}

/// For each point of a loop, the indices of a gather or a scatter-add that may point to it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Picks {
    pub indices: Line,
    /// The length of that line.
    pub count: usize,
    /// The point's own position on the indexed axis, with which each index is compared.
    pub positions: Affine,
}

/// Indices that must be within `axis` of `shape`.
pub(crate) struct IndexCheck {
    pub indices: Operand,
    pub shape: Shape,
    pub axis: usize,
    pub caller: Option<Caller>,
}

/// Writes a term to a result of the loop, or reduces it into one.
pub(crate) struct Sink {
    pub action: Action,
    /// The primitive of the reduction, or `Contiguous` for a store.
    pub op: Op,
    /// The dtype of the term.
    pub dtype: DType,
    /// Which of the loop's results it writes.
    pub output: usize,
    /// The element of that result to which each point contributes. The stride is 0 on a reduced axis.
    pub place: Affine,
    /// A top-k, a gather or an `ExpSum` writes `width` elements from there on, `stride` apart. The rest write one.
    pub width: usize,
    pub stride: isize,
}

pub(crate) enum Action {
    Store,
    /// A compensated sum of floats, which is at last multiplied by this signed power of 2.
    Sum(f64),
    /// A sum of integers, a maximum or a minimum.
    Fold,
    /// The greatest element, and then the sum of `exp(x - greatest)`.
    ExpSum,
    /// An argmax or an argmin. `positions` are the points' positions on the reduced axis.
    ArgBest {
        largest: bool,
        positions: Box<Affine>,
    },
    /// The positions of the best `width` elements.
    TopK {
        largest: bool,
        positions: Box<Affine>,
    },
    Gather(Box<Picks>),
}

impl Sink {
    /// All its positions that move with the loop.
    pub fn affines(&mut self) -> Vec<&mut Affine> {
        match &mut self.action {
            Action::ArgBest { positions, .. } | Action::TopK { positions, .. } => {
                vec![&mut self.place, positions]
            }
            Action::Gather(picks) => {
                vec![&mut self.place, &mut picks.positions, &mut picks.indices.first]
            }
            _ => vec![&mut self.place],
        }
    }

    pub fn reduces(&self, axis: usize) -> bool {
        self.place.strides[axis] == 0
    }

    /// Whether parts of a reduced axis can be reduced separately, and their results merged afterwards.
    pub fn merges(&self) -> bool {
        matches!(self.action, Action::Sum(_) | Action::Fold)
    }
}
