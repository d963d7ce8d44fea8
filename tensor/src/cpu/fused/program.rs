//! Turns a loop's selected terms into instructions over *registers*, each of which is memory for one tile.
//!
//! A term with one reader needs no such register: it becomes a link of its reader's chain, and stays in
//! the processor's vector registers. A chain is *open* while links can still be added to it.

use super::nest::Nest;
use super::select::Selected;
use crate::DType;
use crate::loops::{Action, Affine, Function, Line, Picks, Sink, Slot, Term, TermId};
use keepdim_kernels::fused::Opcode;

pub(super) const MOST_LINKS: usize = 32;

/// The most registers that one chain reads. They all stay live for as long as the chain is open.
const MOST_HELD: usize = 6;

/// Where an instruction finds a tile, or puts one.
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
    /// The dtype of its result.
    pub dtype: DType,
    pub reads: Vec<Place>,
    pub to: Place,
    /// For a chain: a sink that takes the sum of each row of the result.
    pub sums: Option<usize>,
}

pub(super) enum Work {
    /// Copies a tile: from any layout to a register, or into a sink.
    Move,
    /// Each link has two of the reads.
    Chain(Vec<Opcode>),
    /// A function such as `exp`, on the whole tile.
    Function(Opcode),
    Call(Box<Call>),
    Scatter(Box<(Picks, Line)>),
}

pub(super) struct Call {
    pub function: Function,
    /// The dtype of each of the reads.
    pub dtypes: Vec<DType>,
}

#[derive(Default)]
pub(super) struct Program {
    pub instructions: Vec<Instruction>,
    pub loads: Vec<(Slot, Affine)>,
    /// The bytes in an element of each load.
    pub load_bytes: Vec<usize>,
    pub registers: usize,
    /// The bytes for each element of a register, which fit the widest dtype.
    pub element_bytes: usize,
}

/// The terms that `ends` need, each after its arguments and as late as it can be.
pub(super) fn needed(terms: &[Term<Selected>], ends: &[TermId]) -> Vec<TermId> {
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
    opcodes: Vec<Opcode>,
    reads: Vec<Place>,
}

impl Chain {
    fn then(mut self, opcode: Opcode, reads: [Place; 2]) -> Self {
        self.opcodes.push(opcode);
        self.reads.extend(reads);
        self
    }

    fn is_full(&self) -> bool {
        let held = self.reads.iter().filter(|place| matches!(place, Place::Register(_))).count();
        self.opcodes.len() == MOST_LINKS || held >= MOST_HELD
    }
}

/// Where the value of a term is so far.
enum State {
    /// It is not computed yet, or it is the zero that every chain starts from.
    Unused,
    /// It is the running value of a chain that has not been emitted.
    Open(Chain),
    At(Place),
}

pub(super) struct Assembler<'a> {
    terms: &'a [Term<Selected>],
    nest: &'a Nest,
    states: Vec<State>,
    program: Program,
}

impl<'a> Assembler<'a> {
    pub fn new(terms: &'a [Term<Selected>], nest: &'a Nest) -> Self {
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
        functions: &[Function],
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
        // A function runs faster on a whole tile than on a piece of a chain. That outweighs the registers
        // that it then needs, except for a lone one, whose loop may well be one chain.
        let calls = order.iter().filter(
            |&&id| matches!(&self.terms[id].form, Selected::Link(opcode) if is_function(opcode)),
        );
        let has_functions = calls.count() > 1;
        for &id in order {
            let Term { form, dtype, arguments } = &self.terms[id];
            self.states[id] = match form {
                Selected::Load(slot, at) => {
                    self.program.loads.push((*slot, *at));
                    self.program.load_bytes.push(dtype.bytes());
                    State::At(Place::Memory(self.program.loads.len() - 1))
                }
                Selected::Zero => State::Unused,
                Selected::Link(opcode) if has_functions && is_function(opcode) => {
                    let reads = vec![self.vector(arguments[0])];
                    State::At(self.emit(Work::Function(*opcode), *dtype, reads))
                }
                Selected::Link(opcode) => State::Open(self.link(*opcode, arguments)),
                Selected::Scatter(parts) => {
                    State::At(self.emit(Work::Scatter(parts.clone()), *dtype, Vec::new()))
                }
                Selected::Call(function) => {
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
                    let call = Call { function: functions[*function], dtypes };
                    State::At(self.emit(Work::Call(Box::new(call)), *dtype, reads))
                }
            };
            // A chain can sum each row of its result as well as write it. So a sum along rows is attached
            // to that chain, as its `rider`, and takes no instruction of its own.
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
        self.program.load_bytes.shrink_to_fit();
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

    /// Where a vector loop can read the term. It emits the term's chain, or a copy, if that is needed.
    fn place(&mut self, id: TermId) -> Place {
        let dtype = self.terms[id].dtype;
        let place = match std::mem::replace(&mut self.states[id], State::Unused) {
            State::At(from @ Place::Memory(load))
                if !self.nest.is_direct(&self.program.loads[load].1) =>
            {
                self.emit(Work::Move, dtype, vec![from])
            }
            State::At(place) => place,
            State::Open(chain) => self.emit(Work::Chain(chain.opcodes), dtype, chain.reads),
            State::Unused => Place::Nowhere,
        };
        self.states[id] = State::At(place);
        place
    }

    /// As [`place`](Self::place), but a load that is constant along a row is first spread over the row.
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
            State::At(_) => Chain::default().then(Opcode::Load, [Place::Nowhere, self.place(id)]),
        }
    }

    /// The chain of one of `arguments`, with one more link that reads the others.
    fn link(&mut self, mut opcode: Opcode, arguments: &[TermId]) -> Chain {
        let (mut running, mut last) = (arguments[0], arguments[arguments.len() - 1]);
        if let Some(mirrored) =
            mirror(opcode).filter(|_| !self.is_open(running) && self.is_open(last))
        {
            (opcode, running, last) = (mirrored, last, running);
        }
        let reads = match *arguments {
            [_] => [Place::Nowhere; 2],
            [_, p, _] => {
                let is_symmetric = !matches!(opcode, Opcode::KeepIf | Opcode::ReplaceIf);
                let first = self.place(p);
                let [p, q] =
                    if is_symmetric && self.is_scalar(first) { [last, p] } else { [p, last] };
                [self.vector(p), self.place(q)]
            }
            _ => [Place::Nowhere, self.place(last)],
        };
        self.open(running).then(opcode, reads)
    }

    /// Emits the instruction that gives the term to `sink`, which is at `position` among the sinks.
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
                (Work::Chain(chain.opcodes), chain.reads)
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

    /// Register allocation. Until now, each result has had the number of its instruction as its register.
    fn allocate(&mut self) {
        let Program { instructions, registers, element_bytes: element, .. } = &mut self.program;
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
            Work::Chain(opcodes) => {
                opcodes.len().div_ceil(4) + 3 * opcodes.iter().filter(|it| is_function(it)).count()
            }
            Work::Function(_) | Work::Call(_) => 3,
            _ => 1,
        };
        self.instructions.iter().map(cost).sum()
    }
}

fn is_function(opcode: &Opcode) -> bool {
    opcode.function::<f32>().is_some()
}

/// The opcode that gives the same result when its running value and its last operand change places.
fn mirror(opcode: Opcode) -> Option<Opcode> {
    Some(match opcode {
        Opcode::Add | Opcode::Mul | Opcode::Equal | Opcode::NotEqual => opcode,
        Opcode::Sub => Opcode::SubFrom,
        Opcode::Div => Opcode::DivInto,
        Opcode::Less => Opcode::Greater,
        Opcode::LessEqual => Opcode::GreaterEqual,
        Opcode::KeepIf => Opcode::ReplaceIf,
        _ => return None,
    })
}
