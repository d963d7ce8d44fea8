//! Turns a loop's terms into instructions over registers, each of which holds one tile.
//!
//! A term with one reader stays in the processor's own registers, as a link of its reader's chain.

use super::affine::Affine;
use super::lower::{Form, Line, Picks, Term, TermId};
use super::memory::{Memory, Operand, Slot};
use super::nest::Nest;
use super::sink::{Action, Sink};
use crate::graph::Graph;
use crate::{Caller, DType};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::fused::Step;

pub(super) const MOST_LINKS: usize = 32;

/// A chain that waits for its reader keeps the registers that it reads, so it may read only so many.
const MOST_HELD: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Nowhere,
    /// One of the program's loads.
    Memory(usize),
    Register(usize),
    Sink(usize),
}

pub(super) struct Instruction {
    pub work: Work,
    /// That of its result.
    pub dtype: DType,
    pub reads: Vec<Place>,
    pub to: Place,
    /// For a chain: a sink that takes the sum of each row of the result.
    pub sums: Option<usize>,
}

pub(super) enum Work {
    /// Moves a tile: from any layout to a register, or into a sink.
    Move,
    /// Each step has two of the reads.
    Chain(Vec<Step>),
    Call(Box<Call>),
    Scatter(Box<(Picks, Line)>),
}

pub(super) struct Call {
    pub op: Op,
    pub dtypes: Vec<DType>,
    /// Those of a scalar function.
    pub constants: Option<Operand>,
    pub caller: Option<Caller>,
}

#[derive(Default)]
pub(super) struct Program {
    pub instructions: Vec<Instruction>,
    pub loads: Vec<(Slot, Affine)>,
    /// The bytes in an element of each.
    pub sizes: Vec<usize>,
    pub registers: usize,
    /// The bytes for each element of a register.
    pub element: usize,
}

/// The terms that `ends` need, each after its arguments and as late as it can be.
pub(super) fn needed(terms: &[Term], ends: &[TermId]) -> Vec<TermId> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; terms.len()]);
    let mut waiting: Vec<_> = ends.iter().rev().map(|&end| (end, false)).collect();
    while let Some((term, has_arguments)) = waiting.pop() {
        if has_arguments {
            order.push(term);
        } else if !std::mem::replace(&mut is_seen[term], true) {
            waiting.push((term, true));
            waiting.extend(terms[term].arguments.iter().rev().map(|&argument| (argument, false)));
        }
    }
    order
}

#[derive(Default)]
struct Chain {
    steps: Vec<Step>,
    reads: Vec<Place>,
}

impl Chain {
    fn then(mut self, step: Step, reads: [Place; 2]) -> Self {
        self.steps.push(step);
        self.reads.extend(reads);
        self
    }

    fn is_full(&self) -> bool {
        let held = self.reads.iter().filter(|place| matches!(place, Place::Register(_))).count();
        self.steps.len() == MOST_LINKS || held >= MOST_HELD
    }
}

enum State {
    Unused,
    Open(Chain),
    At(Place),
}

pub(super) struct Assembler<'a> {
    terms: &'a [Term],
    nest: &'a Nest,
    states: Vec<State>,
    program: Program,
}

impl<'a> Assembler<'a> {
    pub fn new(terms: &'a [Term], nest: &'a Nest) -> Self {
        Self {
            terms,
            nest,
            states: terms.iter().map(|_| State::Unused).collect(),
            program: Program::default(),
        }
    }

    /// The program that computes the terms of `order`, and gives each of `ends` to its sink.
    pub fn assemble(
        mut self,
        graph: &Graph,
        memory: &Memory<'_>,
        order: &[TermId],
        ends: &[TermId],
        sinks: &[Sink],
    ) -> Program {
        let (mut readers, mut fed) =
            (vec![0; self.terms.len()], vec![Vec::new(); self.terms.len()]);
        order
            .iter()
            .flat_map(|&id| &self.terms[id].arguments)
            .chain(ends)
            .for_each(|&id| readers[id] += 1);
        ends.iter().enumerate().for_each(|(sink, &id)| fed[id].push(sink));
        for &id in order {
            let Term { form, dtype, arguments } = &self.terms[id];
            self.states[id] = match form {
                Form::Load(slot, at) => {
                    self.program.loads.push((*slot, *at));
                    self.program.sizes.push(dtype.bytes());
                    State::At(Place::Memory(self.program.loads.len() - 1))
                }
                Form::Zero => State::Unused,
                Form::Step(step) => State::Open(self.link(*step, arguments)),
                Form::Scatter(parts) => {
                    State::At(self.emit(Work::Scatter(parts.clone()), *dtype, Vec::new()))
                }
                Form::Call(value) => {
                    let value = &graph.values[*value];
                    let op = value
                        .op()
                        .map(|op| op.combiner().unwrap_or(*op))
                        .expect("only ops are called");
                    let constants =
                        value.inputs.get(arguments.len()).map(|&input| memory.operand(input));
                    let dtypes =
                        arguments.iter().map(|&argument| self.terms[argument].dtype).collect();
                    let place = |&argument: &TermId| {
                        if arguments.len() == 1 {
                            self.vector(argument)
                        } else {
                            self.place(argument)
                        }
                    };
                    let reads = arguments.iter().map(place).collect();
                    let call = Call { op, dtypes, constants, caller: value.caller };
                    State::At(self.emit(Work::Call(Box::new(call)), *dtype, reads))
                }
            };
            // A sum along rows rides on the chain that does something else with the same result.
            let is_row_sum = |&sink: &usize| self.is_row_sum(&sinks[sink]);
            let can_ride = self.is_open(id) && !self.nest.is_flat && readers[id] > 1;
            let rider = fed[id].iter().position(is_row_sum).filter(|_| can_ride);
            let is_direct =
                readers[id] == 2 && fed[id].len() == 2 && !fed[id].iter().all(is_row_sum);
            let (rider, next) =
                (rider.map(|position| fed[id].remove(position)), self.program.instructions.len());
            let is_shared = readers[id] > 1 && !(rider.is_some() && is_direct);
            if matches!(&self.states[id], State::Open(chain) if is_shared || chain.is_full()) {
                self.place(id);
            }
            fed[id].iter().for_each(|&sink| self.feed(id, sink, &sinks[sink]));
            if rider.is_some() {
                self.program.instructions[next].sums = rider;
            }
        }
        self.allocate();
        self.program.instructions.iter_mut().for_each(|it| it.reads.shrink_to_fit());
        self.program.sizes.shrink_to_fit();
        self.program.instructions.shrink_to_fit();
        self.program.loads.shrink_to_fit();
        self.program
    }

    fn emit(&mut self, work: Work, dtype: DType, reads: Vec<Place>) -> Place {
        let to = Place::Register(self.program.instructions.len());
        self.program.instructions.push(Instruction { work, dtype, reads, to, sums: None });
        to
    }

    fn is_open(&self, id: TermId) -> bool {
        matches!(self.states[id], State::Open(_))
    }

    fn is_row_sum(&self, sink: &Sink) -> bool {
        matches!(sink.action, Action::Sum(_)) && sink.reduces(self.nest.rank() - 1)
    }

    fn is_scalar(&self, place: Place) -> bool {
        matches!(place, Place::Memory(load) if self.program.loads[load].1.strides[self.nest.rank() - 1] == 0)
    }

    /// Where a vector loop can read the term.
    fn place(&mut self, id: TermId) -> Place {
        let dtype = self.terms[id].dtype;
        let place = match std::mem::replace(&mut self.states[id], State::Unused) {
            State::At(from @ Place::Memory(load))
                if !self.nest.is_direct(&self.program.loads[load].1) =>
            {
                self.emit(Work::Move, dtype, vec![from])
            }
            State::At(place) => place,
            State::Open(chain) => self.emit(Work::Chain(chain.steps), dtype, chain.reads),
            State::Unused => Place::Nowhere,
        };
        self.states[id] = State::At(place);
        place
    }

    /// As [`place`](Self::place), with an element for each column.
    fn vector(&mut self, id: TermId) -> Place {
        let place = self.place(id);
        if self.is_scalar(place) {
            self.emit(Work::Move, self.terms[id].dtype, vec![place])
        } else {
            place
        }
    }

    /// A chain whose running value is the term.
    fn open(&mut self, id: TermId) -> Chain {
        match &mut self.states[id] {
            State::Open(chain) => std::mem::take(chain),
            State::Unused => Chain::default(),
            State::At(_) => Chain::default().then(Step::Load, [Place::Nowhere, self.place(id)]),
        }
    }

    fn link(&mut self, mut step: Step, arguments: &[TermId]) -> Chain {
        let (mut running, mut last) = (arguments[0], arguments[arguments.len() - 1]);
        if let Some(mirrored) =
            mirror(step).filter(|_| !self.is_open(running) && self.is_open(last))
        {
            (step, running, last) = (mirrored, last, running);
        }
        let reads = match *arguments {
            [_] => [Place::Nowhere; 2],
            [_, p, _] => {
                let is_symmetric = !matches!(step, Step::KeepIf | Step::ReplaceIf);
                let first = self.place(p);
                let [p, q] =
                    if is_symmetric && self.is_scalar(first) { [last, p] } else { [p, last] };
                [self.vector(p), self.place(q)]
            }
            _ => [Place::Nowhere, self.place(last)],
        };
        self.open(running).then(step, reads)
    }

    fn feed(&mut self, id: TermId, position: usize, sink: &Sink) {
        let (last, dtype) = (self.nest.rank() - 1, sink.dtype);
        let is_dense = sink.place.strides[last] == 1 && self.nest.is_direct(&sink.place);
        let (work, reads) = match sink.action {
            Action::Sum(_) | Action::Store
                if dtype.is_float() && (is_dense || matches!(sink.action, Action::Sum(_))) =>
            {
                if self.nest.is_flat && sink.reduces(last) {
                    // The sum goes a short row at a time, which the rest of the chain need not.
                    self.place(id);
                }
                let chain = self.open(id);
                (Work::Chain(chain.steps), chain.reads)
            }
            _ => (Work::Move, vec![self.vector(id)]),
        };
        let (to, sums) = if self.is_row_sum(sink) {
            (Place::Nowhere, Some(position))
        } else {
            (Place::Sink(position), None)
        };
        self.program.instructions.push(Instruction { work, dtype, reads, to, sums });
    }

    /// Gives each result a register that is free from then until its last reader.
    fn allocate(&mut self) {
        let Program { instructions, registers, element, .. } = &mut self.program;
        let (mut assigned, mut free) = (vec![None; instructions.len()], Vec::new());
        for (position, instruction) in instructions.iter_mut().enumerate().rev() {
            let mut register = |result: usize, free: &mut Vec<usize>| {
                *assigned[result].get_or_insert_with(|| {
                    free.pop().unwrap_or_else(|| std::mem::replace(registers, *registers + 1))
                })
            };
            let written =
                matches!(instruction.to, Place::Register(_)).then(|| register(position, &mut free));
            for place in &mut instruction.reads {
                if let Place::Register(result) = place {
                    *result = register(*result, &mut free);
                }
            }
            if let Some(written) = written {
                (instruction.to, *element) =
                    (Place::Register(written), instruction.dtype.bytes().max(*element));
                free.push(written);
            }
        }
    }
}

impl Program {
    /// The rough cost of one point, in units of one element added.
    pub fn cost(&self) -> usize {
        let cost = |instruction: &Instruction| match &instruction.work {
            Work::Chain(steps) => {
                let is_function = |step: &&Step| step.function::<f32>().is_some();
                steps.len().div_ceil(4) + 3 * steps.iter().filter(is_function).count()
            }
            Work::Call(_) => 3,
            _ => 1,
        };
        self.instructions.iter().map(cost).sum()
    }
}

/// The step that gives the same result when its running value and its last operand change places.
fn mirror(step: Step) -> Option<Step> {
    Some(match step {
        Step::Add | Step::Mul | Step::Equal | Step::NotEqual => step,
        Step::Sub => Step::SubFrom,
        Step::Div => Step::DivInto,
        Step::Less => Step::Greater,
        Step::LessEqual => Step::GreaterEqual,
        Step::KeepIf => Step::ReplaceIf,
        _ => return None,
    })
}
