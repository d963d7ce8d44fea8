//! Lowering: turns the values behind a loop's results into terms.
//!
//! A view leaves no term: it only changes which element of its input is wanted. A short reduction is
//! unrolled into a term for each element, so that the loop can vectorise along a long axis.

use super::slots::Slots;
use super::{Affine, Form, Function, Fusion, Line, Picks, Term, TermId};
use crate::DType;
use crate::ir::{Graph, Id, Kind};
use keepdim_autodiff::backend::{Op, Primitive};
use keepdim_shape::{AxisSet, Layout, MAX_RANK, Shape};
use std::collections::HashMap;

/// An unrolled sum adds this many terms in a row, and then adds up those runs, to stay accurate.
const RUN: usize = 64;

pub(super) struct Lowering<'a> {
    graph: &'a Graph,
    slots: &'a Slots,
    /// What is in memory before this stage is loaded, and the rest is computed.
    stage: usize,
    pub terms: Vec<Term>,
    pub functions: Vec<Function>,
    /// The values that the terms compute, perhaps with repeats.
    pub fused: Vec<Id>,
    known_terms: HashMap<Term, TermId>,
    /// By the primitive's name, and by the value too if it needs a function of its own.
    known_functions: HashMap<(&'static str, Option<Id>), usize>,
    lowered: HashMap<(Id, Affine), TermId>,
}

impl<'a> Lowering<'a> {
    pub fn new(Fusion { graph, slots, .. }: &'a Fusion<'_>, stage: usize) -> Self {
        let (terms, functions, fused, known_terms, known_functions, lowered) = Default::default();
        Self { graph, slots, stage, terms, functions, fused, known_terms, known_functions, lowered }
    }

    /// Adds a term, unless there is an equal one.
    fn term(&mut self, form: Form, dtype: DType, arguments: &[TermId]) -> TermId {
        let term = Term { form, dtype, arguments: arguments.to_vec() };
        *self.known_terms.entry(term).or_insert_with_key(|term| {
            self.terms.push(term.clone());
            self.terms.len() - 1
        })
    }

    /// The term for the elements of `id` whose row-major indices are `at`. It walks the graph with a stack of
    /// its own, since a long chain would overflow the thread's.
    pub fn lower(&mut self, id: Id, at: Affine) -> TermId {
        let mut waiting = vec![(id, at, None)];
        while let Some((id, at, wanted)) = waiting.pop() {
            if self.lowered.contains_key(&(id, at)) {
                continue;
            }
            let term = if let Some(operand) = self.slots.find(id, self.stage) {
                self.term(
                    Form::Load(operand.slot, at.in_layout(&operand.layout)),
                    operand.dtype,
                    &[],
                )
            } else if let Some(wanted) = wanted {
                let wanted: Vec<(Id, Affine)> = wanted;
                let arguments: Vec<_> = wanted.iter().map(|key| self.lowered[key]).collect();
                self.build(id, at, &arguments)
            } else {
                let wanted = self.wanted(id, at);
                waiting.push((id, at, Some(wanted.clone())));
                waiting.extend(wanted.into_iter().rev().map(|(id, at)| (id, at, None)));
                continue;
            };
            self.lowered.insert((id, at), term);
        }
        self.lowered[&(id, at)]
    }

    /// The inputs that the term for `id` is made from, each with the elements that are wanted of it.
    fn wanted(&self, id: Id, at: Affine) -> Vec<(Id, Affine)> {
        let value = &self.graph.values[id];
        let (Some(op), Some(&input)) = (value.op(), value.inputs.first()) else {
            return Vec::new();
        };
        let whole = Layout::contiguous(*self.graph.values[input].ty.shape());
        let each = |inputs: &[Id]| inputs.iter().map(|&input| (input, at)).collect();
        match op {
            Op::ScatterAdd { .. } => Vec::new(),
            Op::Reshape { .. } => each(&value.inputs),
            Op::Map { kernel, .. } => each(&value.inputs[..kernel.arity()]),
            Op::Sum { axes, .. } | Op::Max { axes, .. } | Op::Min { axes, .. } => {
                let [kept, reduced] =
                    [!*axes, *axes].map(|axes| whole.select(axes).unwrap_or(whole));
                let (first, factors) = (at.in_layout(&kept), self.factors(id));
                let elements = reduced.offsets().map(|offset| first.shifted(offset, 1));
                elements.flat_map(|at| factors.iter().map(move |&factor| (factor, at))).collect()
            }
            _ if op.is_view() => {
                vec![(input, at.in_layout(&op.view(&whole, value.ty.shape()).unwrap_or(whole)))]
            }
            _ => each(&value.inputs),
        }
    }

    /// The input of the reduction `id`, or its two factors if it is a sum of products of floats.
    ///
    /// This looks at the graph alone. Every loop must round a value in the same way, since the
    /// gradient of a minimum finds the winner by computing the candidates again.
    fn factors(&self, id: Id) -> Vec<Id> {
        let value = &self.graph.values[id];
        let input = &self.graph.values[value.inputs[0]];
        match (value.op(), input.op()) {
            _ if !value.ty.dtype().is_float() => value.inputs.clone(),
            (Some(Op::Sum { .. }), Some(Op::Mul { .. })) => input.inputs.clone(),
            (Some(Op::Sum { .. }), Some(Op::Square { .. })) => vec![input.inputs[0]; 2],
            _ => value.inputs.clone(),
        }
    }

    /// The term for `id`, given the terms of what it [`wanted`](Self::wanted).
    fn build(&mut self, id: Id, at: Affine, arguments: &[TermId]) -> TermId {
        let value = &self.graph.values[id];
        let dtype = value.ty.dtype();
        let Some(op) =
            value.op().filter(|op| !op.is_view() && !matches!(op, Op::Contiguous { .. }))
        else {
            return arguments[0];
        };
        self.fused.push(id);
        match op {
            Op::ScatterAdd { axis, .. } => {
                let (shape, picks) = (value.ty.shape(), value.inputs[1]);
                let parts = (
                    self.picks(picks, shape, *axis, at),
                    self.line(value.inputs[0], shape, *axis, at),
                );
                self.term(Form::Scatter(Box::new(parts)), dtype, &[])
            }
            Op::Sum { .. } if self.factors(id).len() == 2 => {
                self.fused.push(value.inputs[0]);
                let runs: Vec<_> =
                    arguments.chunks(2 * RUN).map(|run| self.dot(run, dtype)).collect();
                self.combine(id, &runs)
            }
            _ if op.combiner().is_some() => self.combine(id, arguments),
            _ => self.elementwise(id, op, dtype, arguments),
        }
    }

    /// The sum of the products of successive pairs of `factors`.
    fn dot(&mut self, factors: &[TermId], dtype: DType) -> TermId {
        let zero = self.term(Form::Zero, dtype, &[]);
        factors
            .chunks(2)
            .fold(zero, |sum, pair| self.term(Form::MultiplyAdd, dtype, &[sum, pair[0], pair[1]]))
    }

    /// Combines `terms` as the reduction `id` does.
    pub fn combine(&mut self, id: Id, terms: &[TermId]) -> TermId {
        let value = &self.graph.values[id];
        let (Some(op), [_, _, ..]) = (value.op().and_then(Op::combiner), terms) else {
            return terms[0];
        };
        let run = |run: &[TermId]| {
            run[1..].iter().fold(run[0], |total, &next| {
                self.elementwise(id, &op, value.ty.dtype(), &[total, next])
            })
        };
        let runs: Vec<_> = terms.chunks(RUN).map(run).collect();
        self.combine(id, &runs)
    }

    /// The term for the elementwise `op`, which computes the value `id` or is a part of that.
    fn elementwise(&mut self, id: Id, op: &Op, dtype: DType, arguments: &[TermId]) -> TermId {
        let value = &self.graph.values[id];
        // Float arithmetic has no settings and cannot fail, so its terms can be shared among values.
        let is_plain = dtype.is_float() && !matches!(op, Op::Cast { .. } | Op::Map { .. });
        let function = *self
            .known_functions
            .entry((op.name(), (!is_plain).then_some(id)))
            .or_insert_with(|| {
                let constants =
                    value.inputs.get(arguments.len()).map(|&input| self.slots.operand(input));
                self.functions.push(Function { op: *op, constants, caller: value.caller() });
                self.functions.len() - 1
            });
        self.term(Form::Apply(function), dtype, arguments)
    }

    /// The value of `term`, if it loads a constant that is one float.
    fn constant(&self, term: TermId) -> Option<f64> {
        let Form::Load(slot, _) = self.terms[term].form else { return None };
        let Kind::Constant(dense) = &self.graph.values[self.slots.owners[slot]].kind else {
            return None;
        };
        dense.only_float()
    }

    /// Splits `term` into another and a factor that is a sign times a small power of 2. A sum can apply
    /// such a factor once, at its end, with no change to its rounding.
    pub fn split_exact_factor(&self, mut term: TermId) -> (TermId, f64) {
        let mut scale = 1.0_f64;
        while let Term { form: Form::Apply(function), arguments, .. } = &self.terms[term] {
            let factor = match self.functions[*function].op {
                Op::Neg { .. } => Some(-1.0),
                Op::Mul { .. } => self.constant(arguments[1]),
                _ => None,
            };
            match factor.map(|factor| scale * factor) {
                Some(next) if [1.0, 2.0, 4.0].contains(&next.abs()) => {
                    (term, scale) = (arguments[0], next)
                }
                _ => break,
            }
        }
        (term, scale)
    }

    /// For each element `at` of an array of `shape`: the line of the stored value `id` that runs along `axis`
    /// and has the same position on the other axes.
    fn line(&self, id: Id, shape: &Shape, axis: usize, at: Affine) -> Line {
        let operand = self.slots.operand(id);
        let starts =
            operand.layout.span((0..1).into(), axis).and_then(|first| first.broadcast_to(shape));
        let first = at.in_layout(&starts.unwrap_or(operand.layout));
        Line { slot: operand.slot, first, stride: operand.layout.strides()[axis] }
    }

    /// The same for the `indices` of a gather from, or a scatter-add into, an array of `shape`.
    pub fn picks(&self, indices: Id, shape: &Shape, axis: usize, at: Affine) -> Picks {
        let count = self.graph.values[indices].ty.shape()[axis];
        Picks {
            indices: self.line(indices, shape, axis, at),
            count,
            positions: positions(shape, axis, at),
        }
    }

    /// For each axis of the loop, how many computed terms are invariant along it, and so would be repeated.
    pub fn repeats(&self) -> [usize; MAX_RANK] {
        let (mut moving, mut repeats) = (Vec::<AxisSet>::new(), [0; MAX_RANK]);
        for term in &self.terms {
            let axes = match &term.form {
                Form::Load(_, at) => at.moving(),
                Form::Scatter(parts) => parts
                    .0
                    .positions
                    .moving()
                    .union(parts.0.indices.first.moving())
                    .union(parts.1.first.moving()),
                _ => term
                    .arguments
                    .iter()
                    .map(|&argument| moving[argument])
                    .fold(AxisSet::EMPTY, AxisSet::union),
            };
            if !term.arguments.is_empty() && !axes.is_empty() {
                (!axes).iter().for_each(|axis| repeats[axis] += 1);
            }
            moving.push(axes);
        }
        repeats
    }
}

/// The position on `axis` of each element `at` of an array of `shape`.
pub(super) fn positions(shape: &Shape, axis: usize, at: Affine) -> Affine {
    let line = Layout::contiguous(shape.reduced(!AxisSet::single(axis)));
    at.in_layout(&line.broadcast_to(shape).unwrap_or(line))
}
