//! Instruction selection: maps a loop's terms to the operations of `keepdim_kernels::fused`.
//!
//! Float arithmetic becomes links of chains, whose values stay in vector registers. So does a condition,
//! as a *flag*: a float that is 1 or 0. Anything else is a call of the primitive's eager kernel on a tile.

use super::nest::is_reused;
use crate::DType;
use crate::loops::{Affine, Form, Line, Loop, Picks, Slot, Term, TermId};
use keepdim_autodiff::backend::Op;
use keepdim_kernels::fused::Opcode;
use std::collections::HashMap;

/// The most nested logical operations in a condition that becomes a flag.
const MOST_LOGIC: usize = 4;

#[derive(PartialEq)]
pub(super) enum Selected {
    Zero,
    /// A flag may be loaded from a slot of `bool`, which is then converted before the loop.
    Load(Slot, Affine),
    /// A link of a chain, whose running value is the first argument.
    Link(Opcode),
    /// One of the loop's functions.
    Call(usize),
    Scatter(Box<(Picks, Line)>),
}

/// The new terms, and the one that each sink takes.
pub(super) fn select(fused: &Loop) -> (Vec<Term<Selected>>, Vec<TermId>) {
    let mut selector =
        Selector { fused, terms: Vec::with_capacity(fused.terms.len()), flags: HashMap::new() };
    let mut new_ids = Vec::with_capacity(fused.terms.len());
    for Term { form, dtype, arguments } in &fused.terms {
        let arguments = arguments.iter().map(|&argument| new_ids[argument]).collect();
        new_ids.push(selector.select(form, *dtype, arguments));
    }
    (selector.terms, fused.sinks.iter().map(|&(term, _)| new_ids[term]).collect())
}

struct Selector<'a> {
    fused: &'a Loop,
    terms: Vec<Term<Selected>>,
    /// The flag of each dtype that a `bool` term has so far.
    flags: HashMap<(TermId, DType), TermId>,
}

impl Selector<'_> {
    fn push(&mut self, form: Selected, dtype: DType, arguments: Vec<TermId>) -> TermId {
        self.terms.push(Term { form, dtype, arguments });
        self.terms.len() - 1
    }

    fn select(&mut self, form: &Form, dtype: DType, arguments: Vec<TermId>) -> TermId {
        let selected = match *form {
            Form::Zero => Selected::Zero,
            Form::Load(slot, at) => Selected::Load(slot, at),
            Form::Scatter(ref parts) => Selected::Scatter(parts.clone()),
            Form::MultiplyAdd => match self.arguments_of(arguments[1], Opcode::Sub) {
                Some([p, q]) if arguments[1] == arguments[2] => {
                    return self.push(
                        Selected::Link(Opcode::AddSquaredDifference),
                        dtype,
                        vec![arguments[0], p, q],
                    );
                }
                _ => Selected::Link(Opcode::AddProduct),
            },
            Form::Apply(function) if dtype.is_float() => {
                let op = &self.fused.functions[function].op;
                if let Some(term) = self.combined(op, dtype, &arguments) {
                    return term;
                }
                opcode(op).map_or(Selected::Call(function), Selected::Link)
            }
            Form::Apply(function) => Selected::Call(function),
        };
        self.push(selected, dtype, arguments)
    }

    /// `op` together with what computes its arguments, if a chain has a better form for that.
    fn combined(&mut self, op: &Op, dtype: DType, arguments: &[TermId]) -> Option<TermId> {
        let (opcode, arguments) = match (op, arguments) {
            (Op::Cast { .. }, &[condition]) => return self.flag(condition, dtype, MOST_LOGIC),
            (Op::Select { .. }, &[condition, a, b]) => {
                (Opcode::KeepIf, [a, self.flag(condition, dtype, MOST_LOGIC)?, b])
            }
            (Op::Add { .. }, &[sum, next]) => {
                let [difference] = self.arguments_of(next, Opcode::Abs)?;
                let [p, q] = self.arguments_of(difference, Opcode::Sub)?;
                (Opcode::AddAbsoluteDifference, [sum, p, q])
            }
            _ => return None,
        };
        Some(self.push(Selected::Link(opcode), dtype, arguments.into()))
    }

    fn arguments_of<const N: usize>(&self, term: TermId, opcode: Opcode) -> Option<[TermId; N]> {
        let term = &self.terms[term];
        term.arguments[..].try_into().ok().filter(|_| term.form == Selected::Link(opcode))
    }

    /// The `bool` term `condition` as a flag of `dtype`. It must come from a mask that is read often, or
    /// from comparing such floats, through at most `depth` logical operations.
    fn flag(&mut self, condition: TermId, dtype: DType, depth: usize) -> Option<TermId> {
        if let Some(&flag) = self.flags.get(&(condition, dtype)) {
            return Some(flag);
        }
        let term = Some(&self.terms[condition]).filter(|term| term.dtype == DType::Bool)?;
        let (form, arguments) = match (&term.form, &term.arguments[..]) {
            (&Selected::Load(slot, at), _) if is_reused(&self.fused.space, &at) => {
                (Selected::Load(slot, at), Vec::new())
            }
            (&Selected::Call(function), &[a, b]) => match &self.fused.functions[function].op {
                op @ (Op::Maximum { .. } | Op::Minimum { .. }) => {
                    let depth = depth.checked_sub(1)?;
                    (
                        Selected::Link(opcode(op)?),
                        vec![self.flag(a, dtype, depth)?, self.flag(b, dtype, depth)?],
                    )
                }
                op if self.terms[a].dtype == dtype => (Selected::Link(comparison(op)?), vec![a, b]),
                _ => return None,
            },
            _ => return None,
        };
        let flag = self.push(form, dtype, arguments);
        self.flags.insert((condition, dtype), flag);
        Some(flag)
    }
}

fn comparison(op: &Op) -> Option<Opcode> {
    Some(match op {
        Op::Equal { .. } => Opcode::Equal,
        Op::NotEqual { .. } => Opcode::NotEqual,
        Op::Less { .. } => Opcode::Less,
        Op::LessEqual { .. } => Opcode::LessEqual,
        _ => return None,
    })
}

fn opcode(op: &Op) -> Option<Opcode> {
    Some(match op {
        Op::Neg { .. } => Opcode::Neg,
        Op::Abs { .. } => Opcode::Abs,
        Op::Square { .. } => Opcode::Square,
        Op::Relu { .. } => Opcode::Relu,
        Op::Sqrt { .. } => Opcode::Sqrt,
        Op::Exp { .. } => Opcode::Exp,
        Op::Expm1 { .. } => Opcode::Expm1,
        Op::Log { .. } => Opcode::Log,
        Op::Log1p { .. } => Opcode::Log1p,
        Op::Tanh { .. } => Opcode::Tanh,
        Op::Sigmoid { .. } => Opcode::Sigmoid,
        Op::Erf { .. } => Opcode::Erf,
        Op::Gelu { .. } => Opcode::Gelu,
        Op::GeluSlope { .. } => Opcode::GeluSlope,
        Op::Sin { .. } => Opcode::Sin,
        Op::Cos { .. } => Opcode::Cos,
        Op::Sign { .. } => Opcode::Sign,
        Op::Add { .. } => Opcode::Add,
        Op::Sub { .. } => Opcode::Sub,
        Op::Mul { .. } => Opcode::Mul,
        Op::Div { .. } => Opcode::Div,
        Op::Maximum { .. } => Opcode::Max,
        Op::Minimum { .. } => Opcode::Min,
        Op::Gate { .. } => Opcode::Gate,
        _ => return None,
    })
}
