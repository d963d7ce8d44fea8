//! A loop in the form that a shader is written from.
//!
//! It differs from [`loops::Loop`](crate::loops::Loop) in that a position may depend on another term. So a gather computes
//! only the elements that it picks.

use super::reducer::Reducer;
use super::shader::Slots;
use crate::DType;
use crate::loops::{self, Action, Affine, Loop, Operand, Picks, Slot, TermId};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Layout, Shape};

pub(super) type Term = loops::Term<Form>;

#[derive(Clone)]
pub(super) enum Form {
    Zero,
    /// The least value of its dtype.
    Lowest,
    /// The element of a slot at a position, to which the argument is added if there is one.
    Load(Slot, Affine),
    /// Such a position itself.
    Position(Affine),
    /// The argument, which is an index that is held below `size`, times `stride`.
    Offset {
        size: usize,
        stride: isize,
    },
    Apply(Op),
    /// `sum + p * q` of the arguments `[sum, p, q]`.
    MultiplyAdd,
    /// The sum of those of `count` values whose index is the third argument. The first two are the positions of the first
    /// index and of the first value, and each line has its slot and its stride here.
    Scatter {
        lines: [(Slot, isize); 2],
        count: usize,
    },
}

/// Where some terms go.
#[derive(Clone)]
pub(super) struct Output {
    pub reducer: Reducer,
    /// The value, and then any other fields of the reducer.
    pub terms: Vec<TermId>,
    pub slot: Slot,
    /// The stride is 0 on a reduced axis.
    pub place: Affine,
}

#[derive(Clone, Default)]
pub(super) struct Part {
    pub space: Shape,
    /// Each comes after its arguments.
    pub terms: Vec<Term>,
    pub outputs: Vec<Output>,
    /// Whether every operation must round by itself, since another shader computes the same values and compares them.
    pub is_exact: bool,
    /// Whether other work writes to its slots too.
    pub is_partial: bool,
}

impl From<&Layout> for Affine {
    fn from(layout: &Layout) -> Self {
        let mut affine = Self { offset: layout.offset(), ..Self::default() };
        for (stride, (size, own)) in affine.strides.iter_mut().zip(layout.axes()) {
            *stride = if size > 1 { own } else { 0 };
        }
        affine
    }
}

/// Row-major positions in an array of this shape.
pub(super) fn dense(shape: &Shape) -> Affine {
    Affine::from(&Layout::contiguous(*shape))
}

/// The same, with this stride on `axis`.
pub(super) fn with_stride(mut at: Affine, axis: usize, stride: isize) -> Affine {
    at.strides[axis] = stride;
    at
}

impl Part {
    pub fn over(space: Shape) -> Self {
        Self { space, ..Self::default() }
    }

    pub fn term(&mut self, form: Form, dtype: DType, arguments: &[TermId]) -> TermId {
        self.terms.push(Term { form, dtype, arguments: arguments.to_vec() });
        self.terms.len() - 1
    }

    /// The elements of an operand that has the shape of the space.
    pub fn load(&mut self, operand: &Operand) -> TermId {
        self.term(Form::Load(operand.slot, (&operand.layout).into()), operand.dtype, &[])
    }

    /// Each point's coordinate on `axis`.
    pub fn coordinate(&mut self, axis: usize) -> TermId {
        self.term(Form::Position(with_stride(Affine::default(), axis, 1)), DType::I32, &[])
    }

    pub fn output(mut self, reducer: Reducer, terms: &[TermId], slot: Slot, place: Affine) -> Self {
        self.outputs.push(Output { reducer, terms: terms.to_vec(), slot, place });
        self
    }

    /// Writes `term` to `slot`, in row-major order.
    pub fn store(self, term: TermId, slot: Slot) -> Self {
        let place = dense(&self.space);
        self.output(Reducer::Store, &[term], slot, place)
    }

    /// Copies `operand` to these positions of `slot`.
    pub fn copy(operand: &Operand, slot: Slot, place: Affine) -> Self {
        let mut part = Self::over(*operand.layout.shape());
        let term = part.load(operand);
        part.output(Reducer::Store, &[term], slot, place)
    }

    /// The parts of a fused loop: one for each gather, and one for the rest.
    pub fn of(fused: &Loop, is_exact: bool) -> Vec<Self> {
        let mut whole = Self { is_exact, ..Self::over(fused.space) };
        let mut ids = Vec::with_capacity(fused.terms.len());
        for loops::Term { form, dtype, arguments } in &fused.terms {
            let mut arguments = Vec::from_iter(arguments.iter().map(|&term| ids[term]));
            let form = match form {
                loops::Form::Zero => Form::Zero,
                &loops::Form::Load(slot, at) => Form::Load(slot, at),
                &loops::Form::Apply(function) => Form::Apply(fused.functions[function].op),
                loops::Form::MultiplyAdd => Form::MultiplyAdd,
                loops::Form::Scatter(parts) => {
                    let (Picks { indices, count, positions }, values) = &**parts;
                    let starts = [indices.first, values.first, *positions];
                    arguments
                        .extend(starts.map(|at| whole.term(Form::Position(at), DType::I32, &[])));
                    let lines = [indices, values].map(|line| (line.slot, line.stride));
                    Form::Scatter { lines, count: *count }
                }
            };
            ids.push(whole.term(form, *dtype, &arguments));
        }
        let mut parts = Vec::new();
        for (term, sink) in &fused.sinks {
            let (slot, mut terms) = (fused.results[sink.output].0, vec![ids[*term]]);
            if let Action::ArgBest { positions, .. } | Action::TopK { positions, .. } = &sink.action
            {
                terms.push(whole.term(Form::Position(**positions), DType::I32, &[]));
            }
            let reducer = match sink.action {
                Action::Store | Action::Gather(_) => Reducer::Store,
                Action::Sum(scale) => Reducer::Sum(scale),
                Action::Fold => Reducer::folding(&sink.op),
                Action::ExpSum => Reducer::ExpSum { stride: sink.stride },
                Action::ArgBest { largest, .. } => Reducer::ArgBest { largest },
                Action::TopK { largest, .. } => {
                    Reducer::TopK { largest, width: sink.width, stride: sink.stride }
                }
            };
            let output = Output { reducer, terms, slot, place: sink.place };
            match &sink.action {
                Action::Gather(picks) => {
                    parts.push(whole.with_only([&output]).picking(picks, sink.stride))
                }
                _ => whole.outputs.push(output),
            }
        }
        parts.extend((!whole.outputs.is_empty()).then_some(whole));
        parts
    }

    /// Makes the indexed axis count the picks, whose results are `stride` apart.
    fn picking(self, picks: &Picks, stride: isize) -> Self {
        let axis = picks.positions.moving().iter().next().unwrap_or(0);
        let (size, space) = (self.space[axis], self.space.with_size(axis, picks.count));
        let mut part = Self { space: space.unwrap_or(self.space), terms: Vec::new(), ..self };
        let indices = with_stride(picks.indices.first, axis, picks.indices.stride);
        let index = part.term(Form::Load(picks.indices.slot, indices), DType::I64, &[]);
        let mut ids = Vec::new();
        for Term { mut form, dtype, mut arguments } in self.terms {
            arguments.iter_mut().for_each(|term| *term = ids[*term]);
            if let Form::Load(_, at) | Form::Position(at) = &mut form
                && at.strides[axis] != 0
            {
                let stride = std::mem::take(&mut at.strides[axis]);
                arguments.push(part.term(Form::Offset { size, stride }, DType::I32, &[index]));
            }
            ids.push(part.term(form, dtype, &arguments));
        }
        for output in &mut part.outputs {
            (output.terms[0], output.place.strides[axis]) = (ids[output.terms[0]], stride);
        }
        part
    }

    /// The terms that `roots` need, in order. The search stops once it has found more than `most`.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = TermId>, most: usize) -> Vec<TermId> {
        let mut waiting = std::collections::BinaryHeap::from_iter(roots);
        let mut needed = Vec::new();
        while let Some(term) = waiting.pop().filter(|_| needed.len() <= most) {
            if needed.last() != Some(&term) {
                needed.push(term);
                waiting.extend(&self.terms[term].arguments);
            }
        }
        needed.reverse();
        needed
    }

    /// The same loop with just these outputs, and the terms that they need.
    pub fn with_only<'a>(&self, outputs: impl IntoIterator<Item = &'a Output>) -> Self {
        let mut outputs = Vec::from_iter(outputs.into_iter().cloned());
        let needed = self.needed_by(outputs.iter().flat_map(|it| it.terms.clone()), usize::MAX);
        let mut terms = Vec::from_iter(needed.iter().map(|&term| self.terms[term].clone()));
        let arguments = terms.iter_mut().flat_map(|term| &mut term.arguments);
        for term in arguments.chain(outputs.iter_mut().flat_map(|output| &mut output.terms)) {
            *term = needed.partition_point(|earlier| earlier < term);
        }
        Self { terms, outputs, ..*self }
    }

    /// The slots that it reads, perhaps with repeats.
    pub fn inputs(&self) -> impl Iterator<Item = Slot> {
        self.terms.iter().flat_map(slots_of)
    }

    /// The slots that it must bind, perhaps with repeats.
    pub fn arrays(&self, slots: &Slots) -> impl Iterator<Item = Slot> {
        let inputs = self.inputs().filter(|&slot| !slots.is_scalar[slot]);
        inputs.chain(self.outputs.iter().map(|output| output.slot))
    }

    /// The axes that are longer than 1.
    pub fn axes(&self) -> AxisSet {
        (0..self.space.rank()).filter(|&axis| self.space[axis] > 1).collect()
    }

    /// Those of them along which `at` moves.
    pub fn moving(&self, at: &Affine) -> AxisSet {
        self.axes().iter().filter(|&axis| at.strides[axis] != 0).collect()
    }

    /// For each term, the axes along which it changes.
    pub fn movements(&self) -> Vec<AxisSet> {
        let mut all = Vec::<AxisSet>::with_capacity(self.terms.len());
        for term in &self.terms {
            let own = match &term.form {
                Form::Load(_, at) | Form::Position(at) => self.moving(at),
                _ => AxisSet::EMPTY,
            };
            all.push(term.arguments.iter().map(|&term| all[term]).fold(own, AxisSet::union));
        }
        all
    }

    /// The first output that reduces.
    pub fn reduction(&self) -> Option<&Output> {
        self.outputs.iter().find(|output| output.reducer != Reducer::Store)
    }

    /// About how many turns of inner loops each point takes, and how many operations.
    pub fn cost(&self) -> [usize; 2] {
        let turns = self.terms.iter().map(|term| match term.form {
            Form::Scatter { count, .. } => count,
            Form::Apply(Op::Sin { .. } | Op::Cos { .. } | Op::Lgamma { .. }) => 128,
            Form::Apply(Op::Remainder { .. }) => 256,
            Form::Apply(Op::Pow { .. }) => 8,
            _ => 0,
        });
        let insertions = self.outputs.iter().map(|output| match output.reducer {
            Reducer::TopK { width, .. } => width,
            _ => 0,
        });
        let turns = 1 + turns.chain(insertions).sum::<usize>();
        [turns, 4 * (self.terms.len() + self.outputs.len()) + turns]
    }
}

/// The slots that a term reads.
pub(super) fn slots_of(term: &Term) -> impl Iterator<Item = Slot> + use<> {
    let slots = match term.form {
        Form::Load(slot, _) => [Some(slot), None],
        Form::Scatter { lines, .. } => lines.map(|(slot, _)| Some(slot)),
        _ => [None; 2],
    };
    slots.into_iter().flatten()
}
