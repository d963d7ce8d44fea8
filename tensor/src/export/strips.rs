//! A [chain](super::chain) as instructions over parts of arrays, and as the text of its loop.

use super::calls::{Result, Writer};
use super::chain::{Overlap, Pace, Schedule};
use super::program::{Array, Instruction, Program, Storage, Work};
use super::rows::{Cut, Rows, Window};
use crate::Type;
use keepdim_shape::Shape;
use std::collections::HashMap;
use std::ops::Range;

/// Instructions that run in one loop.
#[derive(Clone)]
pub(super) struct Looped {
    pub instructions: Range<usize>,
    pub turns: usize,
    pub overlap: Option<Overlap>,
}

impl Program {
    /// Adds the `members` of a chain. The two storages of an overlap get twins that live only in the chain, with moves
    /// between, so that the rest of the program may place them anywhere.
    pub fn push_chain<'a>(
        &mut self,
        members: impl Iterator<Item = (Instruction, &'a Rows)>,
        schedule: &Schedule,
        overlap: Option<Overlap>,
    ) -> Option<()> {
        let mut twins = HashMap::new();
        let mut twin = |storage: usize| {
            let Storage::Arena(ty) = self.storages[storage] else { return None };
            let twin = self.fresh(&ty);
            twins.insert(storage, twin.storage);
            Some([Array { storage, ..twin }, twin])
        };
        let ends = match overlap {
            Some(overlap) => Some([twin(overlap.input)?, twin(overlap.output)?]),
            None => None,
        };
        if let Some([[input, twin], _]) = ends {
            // What the chain before has just left moves here directly.
            let is_left = |last: &mut Instruction| {
                matches!(last.work, Work::Move) && last.output.storage == input.storage
            };
            let source = self.instructions.pop_if(is_left).map_or(input, |last| last.inputs[0]);
            self.instructions.push(Instruction::new(Work::Move, vec![source], twin, None));
        }
        let (first, mut slides) = (self.instructions.len(), HashMap::new());
        for ((instruction, rows), &pace) in members.zip(&schedule.paces) {
            let Array { storage, dtype, .. } = rows.output;
            if let Some(buffer) = pace.buffer {
                let shape = Shape::new([buffer.kept + buffer.fresh]).ok()?;
                self.storages[storage] = Storage::Arena(Type::new(dtype, shape));
                slides.insert(storage, (buffer.kept + pace.lag * rows.width(), buffer.fresh));
            }
            let in_chain = |&array: &Array| {
                let (ahead, drift) = slides.get(&array.storage).copied().unwrap_or_default();
                let storage = twins.get(&array.storage).copied().unwrap_or(array.storage);
                Array { storage, cut: array.cut.map(|cut| Cut { ahead, drift, ..cut }), ..array }
            };
            let (inputs, output) =
                (rows.inputs.iter().map(in_chain).collect(), in_chain(&rows.output));
            self.instructions.push(Instruction { inputs, output, pace: Some(pace), ..instruction });
        }
        let overlap =
            overlap.map(|it| Overlap { input: twins[&it.input], output: twins[&it.output], ..it });
        let instructions = first..self.instructions.len();
        self.chains.push(Looped { instructions, turns: schedule.turns, overlap });
        if let Some([_, [output, twin]]) = ends {
            self.instructions.push(Instruction::new(Work::Move, vec![twin], output, None));
        }
        Some(())
    }

    /// The chain that the instruction at `position` is in.
    pub fn chain_at(&self, position: usize) -> Option<&Looped> {
        let next = self.chains.partition_point(|chain| chain.instructions.end <= position);
        self.chains.get(next).filter(|chain| chain.instructions.contains(&position))
    }
}

impl Writer<'_> {
    /// The statements of one turn of `instruction`, around the `calls` that compute a strip.
    pub fn turn(&self, instruction: &Instruction, pace: Pace, calls: Vec<String>) -> Vec<String> {
        let (Pace { rows, each, lag, buffer, .. }, output) = (pace, &instruction.output);
        let (size, start) = (output.dtype.bytes(), self.offset(output) * output.dtype.bytes());
        let slide = buffer.and_then(|it| relocate(start + it.fresh * size, start, it.kept * size));
        let open =
            format!("if let Some(strip) = planned::Strip::at(turn, {rows}, {each}, {lag}) {{");
        let calls = calls.into_iter().map(|call| format!("    {call}"));
        slide.into_iter().chain([open]).chain(calls).chain(["}".into()]).collect()
    }

    /// The statement, if any is needed, that moves the whole storage `from` to `to`.
    pub fn moving(&self, from: &Array, to: &Array) -> Option<String> {
        let [from, to, len] = [
            self.program.offsets[from.storage],
            self.program.offsets[to.storage],
            self.program.words_of(to.storage),
        ];
        relocate(8 * from, 8 * to, 8 * len)
    }

    /// An expression for the `Place` of the part of `array` that the current strip takes.
    pub fn part(&mut self, array: Array, cut: Cut) -> Result {
        let (whole, next) = (self.place(Array { cut: None, ..array })?, self.cuts.len());
        let number = *self.cuts.entry(cut).or_insert(next);
        if number == next {
            let Cut { axis, window: window @ Window { stride, before, span }, ahead, drift } = cut;
            let mut value = format!("Cut::along({axis})");
            if window != Window::OWN {
                value += &format!(".with_window({stride}, {before}, {span})");
            }
            if drift > 0 {
                value += &format!(".sliding({ahead}, {drift})");
            }
            self.places += &format!("    pub const K{number}: Cut = {value};\n");
        }
        let rank = array.layout.shape().rank();
        Ok(format!("&strip.place({whole}, &K{number}, &mut [(0, 0); {rank}])"))
    }
}

fn relocate(from: usize, to: usize, len: usize) -> Option<String> {
    (from != to && len > 0).then(|| format!("memory.relocate({from}, {to}, {len});"))
}
