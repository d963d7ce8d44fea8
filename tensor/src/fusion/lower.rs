//! Turns the values behind a loop's results into terms, each of which is one number for each point
//! of the loop.
//!
//! A view leaves no term: it changes which element of its input is wanted. A short reduction is
//! unrolled, so that the loop can vectorise along a long axis.

use super::affine::Affine;
use super::memory::{Memory, Slot};
use super::nest::is_reused;
use crate::DType;
use crate::graph::{Graph, Id};
use keepdim_autodiff::backend::{Op, Primitive};
use keepdim_kernels::fused::Step;
use keepdim_shape::{AxisSet, Layout, MAX_RANK, Shape};
use std::collections::HashMap;

/// Terms that are added one after another, before their sum joins the others'.
const RUN: usize = 64;

/// The place of a term among those of its loop.
pub(super) type TermId = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub form: Form,
    pub dtype: DType,
    pub arguments: Vec<TermId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Zero,
    /// A float may be loaded from a slot of `bool`, which is then converted before the loop.
    Load(Slot, Affine),
    /// A step of a chain, whose running value is the first argument. A comparison is a float here.
    Step(Step),
    /// The elementwise op of this value, or the one with which its reduction combines.
    Call(Id),
    /// An element of a scatter-add, with its values.
    Scatter(Box<(Picks, Line)>),
}

/// For each point of a loop, some evenly spaced elements of an array in memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Line {
    pub slot: Slot,
    pub first: Affine,
    pub stride: isize,
}

/// The indices of a gather or a scatter-add that may point to each point of a loop.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Picks {
    pub indices: Line,
    pub count: usize,
    pub positions: Affine,
}

pub(super) struct Lowering<'a> {
    graph: &'a Graph,
    memory: &'a Memory<'a>,
    stage: usize,
    /// The sizes of the loop.
    space: Shape,
    pub terms: Vec<Term>,
    known: HashMap<Term, TermId>,
    lowered: HashMap<(Id, Affine), TermId>,
    /// The values that it computes.
    pub fused: Vec<Id>,
}

impl<'a> Lowering<'a> {
    pub fn new(graph: &'a Graph, memory: &'a Memory<'a>, stage: usize, space: Shape) -> Self {
        let (terms, known, lowered, fused) = Default::default();
        Self { graph, memory, stage, space, terms, known, lowered, fused }
    }

    fn term(&mut self, form: Form, dtype: DType, arguments: &[TermId]) -> TermId {
        let term = Term { form, dtype, arguments: arguments.to_vec() };
        *self.known.entry(term).or_insert_with_key(|term| {
            self.terms.push(term.clone());
            self.terms.len() - 1
        })
    }

    /// The term for the elements of `id` that have the numbers `at`.
    pub fn lower(&mut self, id: Id, at: Affine) -> TermId {
        let mut waiting = vec![(id, at, None)];
        while let Some((id, at, wanted)) = waiting.pop() {
            if self.lowered.contains_key(&(id, at)) {
                continue;
            }
            let term = if let Some(operand) = self.memory.find(id, self.stage) {
                self.term(Form::Load(operand.slot, at.through(&operand.layout)), operand.dtype, &[])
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

    /// What the term for `id` is made from.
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
                let (first, factors) = (at.through(&kept), self.factors(id));
                let elements = reduced.offsets().map(|offset| first.shifted(offset, 1));
                elements.flat_map(|at| factors.iter().map(move |&factor| (factor, at))).collect()
            }
            _ if op.is_view() => {
                vec![(input, at.through(&op.view(&whole, value.ty.shape()).unwrap_or(whole)))]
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

    /// The sum of the products of successive pairs.
    fn dot(&mut self, factors: &[TermId], dtype: DType) -> TermId {
        let zero = self.term(Form::Zero, dtype, &[]);
        factors.chunks(2).fold(zero, |sum, pair| {
            let (step, [p, q]) = match self.arguments_of(pair[0], Step::Sub) {
                Some(ends) if pair[0] == pair[1] => (Step::AddSquaredDifference, ends),
                _ => (Step::AddProduct, [pair[0], pair[1]]),
            };
            self.term(Form::Step(step), dtype, &[sum, p, q])
        })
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

    fn arguments_of<const N: usize>(&self, term: TermId, step: Step) -> Option<[TermId; N]> {
        let term = &self.terms[term];
        term.arguments[..].try_into().ok().filter(|_| term.form == Form::Step(step))
    }

    fn constant(&self, term: TermId) -> Option<f64> {
        if let Form::Load(slot, _) = self.terms[term].form {
            self.memory.constant(slot)
        } else {
            None
        }
    }

    /// Takes signs and small powers of 2 out of `term`, and gives their product. A sum can apply that
    /// once, with no change to its rounding.
    pub fn unscale(&self, term: &mut TermId) -> f64 {
        let mut scale = 1.0_f64;
        loop {
            let scaled = || {
                self.arguments_of(*term, Step::Mul)
                    .and_then(|[x, factor]| Some((x, self.constant(factor)?)))
            };
            match self.arguments_of(*term, Step::Neg).map(|[x]| (x, -1.0)).or_else(scaled) {
                Some((x, factor)) if [1.0, 2.0, 4.0].contains(&(scale * factor).abs()) => {
                    (*term, scale) = (x, scale * factor)
                }
                _ => return scale,
            }
        }
    }

    fn elementwise(&mut self, id: Id, op: &Op, dtype: DType, arguments: &[TermId]) -> TermId {
        let step = match (op, arguments) {
            _ if !dtype.is_float() => None,
            (Op::Cast { .. }, &[condition]) => match self.flag(condition, dtype, 4) {
                Some(flag) => return flag,
                None => None,
            },
            (Op::Select { .. }, &[condition, a, b]) => match self.flag(condition, dtype, 4) {
                Some(flag) => return self.term(Form::Step(Step::KeepIf), dtype, &[a, flag, b]),
                None => None,
            },
            (Op::Add { .. }, &[sum, next]) => {
                let inner = self
                    .arguments_of(next, Step::Abs)
                    .and_then(|[x]| self.arguments_of(x, Step::Sub));
                match inner {
                    Some([p, q]) => {
                        return self.term(
                            Form::Step(Step::AddAbsoluteDifference),
                            dtype,
                            &[sum, p, q],
                        );
                    }
                    None => Some(Step::Add),
                }
            }
            _ => arithmetic(op),
        };
        self.term(step.map_or(Form::Call(id), Form::Step), dtype, arguments)
    }

    /// The `bool` term `condition` as 1 or 0 of `dtype`, if it comes from comparing such floats
    /// through at most `depth` logical operations, or from a mask that is read often. That keeps it in
    /// vector registers.
    fn flag(&mut self, condition: TermId, dtype: DType, depth: usize) -> Option<TermId> {
        if let Term { form: Form::Load(slot, at), dtype: DType::Bool, .. } = self.terms[condition] {
            let is_worth = dtype.is_float() && is_reused(&self.space, &at);
            return is_worth.then(|| self.term(Form::Load(slot, at), dtype, &[]));
        }
        let Term { form: Form::Call(id), dtype: DType::Bool, arguments } = &self.terms[condition]
        else {
            return None;
        };
        let (op, &[a, b]) = (self.graph.values[*id].op()?, &arguments[..]) else { return None };
        let (step, arguments) = match op {
            Op::Maximum { .. } | Op::Minimum { .. } => {
                let depth = depth.checked_sub(1)?;
                (arithmetic(op)?, [self.flag(a, dtype, depth)?, self.flag(b, dtype, depth)?])
            }
            _ if self.terms[a].dtype != dtype => return None,
            Op::Equal { .. } => (Step::Equal, [a, b]),
            Op::NotEqual { .. } => (Step::NotEqual, [a, b]),
            Op::Less { .. } => (Step::Less, [a, b]),
            Op::LessEqual { .. } => (Step::LessEqual, [a, b]),
            _ => return None,
        };
        Some(self.term(Form::Step(step), dtype, &arguments))
    }

    /// The lines along `axis` of `id`, which is in memory, for the elements `at` of an array of `shape`.
    fn line(&self, id: Id, shape: &Shape, axis: usize, at: Affine) -> Line {
        let operand = self.memory.operand(id);
        let starts =
            operand.layout.span((0..1).into(), axis).and_then(|first| first.broadcast_to(shape));
        let first = at.through(&starts.unwrap_or(operand.layout));
        Line { slot: operand.slot, first, stride: operand.layout.strides()[axis] }
    }

    /// The `indices` along `axis`, as the elements `at` of an array of `shape` see them.
    pub fn picks(&self, indices: Id, shape: &Shape, axis: usize, at: Affine) -> Picks {
        let count = self.graph.values[indices].ty.shape()[axis];
        Picks {
            indices: self.line(indices, shape, axis, at),
            count,
            positions: positions(shape, axis, at),
        }
    }

    /// For each axis of the loop, the number of computed terms that do not change along it.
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

/// The index on `axis` of the elements `at` of an array of `shape`.
pub(super) fn positions(shape: &Shape, axis: usize, at: Affine) -> Affine {
    let line = Layout::contiguous(shape.reduced(!AxisSet::single(axis)));
    at.through(&line.broadcast_to(shape).unwrap_or(line))
}

fn arithmetic(op: &Op) -> Option<Step> {
    Some(match op {
        Op::Neg { .. } => Step::Neg,
        Op::Abs { .. } => Step::Abs,
        Op::Square { .. } => Step::Square,
        Op::Relu { .. } => Step::Relu,
        Op::Sqrt { .. } => Step::Sqrt,
        Op::Exp { .. } => Step::Exp,
        Op::Expm1 { .. } => Step::Expm1,
        Op::Log { .. } => Step::Log,
        Op::Log1p { .. } => Step::Log1p,
        Op::Tanh { .. } => Step::Tanh,
        Op::Sigmoid { .. } => Step::Sigmoid,
        Op::Erf { .. } => Step::Erf,
        Op::Sign { .. } => Step::Sign,
        Op::Sub { .. } => Step::Sub,
        Op::Mul { .. } => Step::Mul,
        Op::Div { .. } => Step::Div,
        Op::Maximum { .. } => Step::Max,
        Op::Minimum { .. } => Step::Min,
        Op::Gate { .. } => Step::Gate,
        _ => return None,
    })
}
