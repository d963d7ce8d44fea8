//! Memory planning: gives each array of a program a block of the arena, for as long as it is live.
//!
//! An instruction writes over an input that nothing reads later, if its kernel can. Instruction `k` happens
//! at time `k + 1`, and the inputs are written at time 0.
//!
//! A streaming model joins a new frame to its state, and keeps the newest rows of that as the next state. The
//! joined array is built in the state's own block, so the old rows move once, and are never held twice.
//!
//! A chain goes round its instructions many times. So what it reads or writes is live through all of them, unless
//! that is a transient strip.

use super::arena::{self, Block};
use super::cost::Cost;
use super::program::{Array, Instruction, Program, Storage, Work};
use super::scratch;
use crate::ir::Liveness;
use crate::{DType, Type};
use keepdim_autodiff::backend::Op;
use keepdim_shape::Shape;

impl Program {
    /// Sets the offsets, and adds the instructions that copy the next state into place. With a `goal`, scratch takes no
    /// more than leaves that many words live.
    pub fn allocate(mut self, goal: Option<usize>) -> Self {
        // The block that holds each storage, if that is in the arena.
        let (mut blocks, mut homes) = self.blocks();
        for (&state, &array) in self.state.iter().zip(&self.next) {
            if homes[array.storage] != homes[state.storage] || array.layout != state.layout {
                self.instructions.push(Instruction::new(Work::Copy, vec![array], state, None));
            }
        }
        self.lend_scratch(&mut blocks, &mut homes, goal);
        self.most_live = arena::most_live(&blocks);
        let (offsets, words) = arena::place(&blocks);
        (self.offsets, self.words) =
            (homes.iter().map(|home| home.map_or(0, |home| offsets[home])).collect(), words);
        for overlap in self.chains.iter().filter_map(|chain| chain.overlap) {
            self.offsets[overlap.input] += overlap.gap;
        }
        for instruction in &self.instructions {
            if let (Work::Loop(scan), Some(arena)) = (&instruction.work, instruction.scratch) {
                let start = self.offsets[arena.storage];
                self.offsets[scan.first..]
                    .iter_mut()
                    .zip(&scan.body.offsets)
                    .for_each(|(own, inner)| *own = start + inner);
            }
        }
        self
    }

    /// The blocks, and which of them holds each storage. The state's come first.
    pub fn blocks(&self) -> (Vec<Block>, Vec<Option<usize>>) {
        let (states, next, liveness) =
            (self.state.len(), &self.next, self.liveness(&self.results()));
        let mut is_transient = vec![false; self.storages.len()];
        for Instruction { output, pace, .. } in &self.instructions {
            is_transient[output.storage] = pace.is_some_and(|pace| pace.is_transient());
        }
        let last_time = |storage: usize| {
            let Some(last) = liveness.last_read(storage) else { return 0 };
            let chain = self.chain_at(last).filter(|_| !is_transient[storage]);
            chain.map_or(last.saturating_add(1), |chain| chain.instructions.end)
        };
        // The state may change only once nothing more can fail.
        let last_failure = self
            .instructions
            .iter()
            .rposition(Instruction::may_fail)
            .map_or(0, |instruction| instruction + 1);
        // For each storage, the array of the state whose next value it is. It is best computed right there.
        let mut next_of = vec![None; self.storages.len()];
        for (state, array) in next.iter().enumerate().rev() {
            if array.layout == self.state[state].layout {
                next_of[array.storage] = Some(state);
            }
        }

        let (mut blocks, mut homes) = (Vec::new(), vec![None; self.storages.len()]);
        for (position, array) in self.state.iter().chain(&self.inputs).enumerate() {
            homes[array.storage] = Some(position);
            let end = if position < states { Liveness::END } else { last_time(array.storage) };
            blocks.push(Block { words: self.words_of(array.storage), life: 0..=end });
        }
        for (time, instruction) in (1..).zip(&self.instructions) {
            let (storage, end) =
                (instruction.output.storage, last_time(instruction.output.storage));
            let chain = self.chain_at(time - 1);
            let is_free = |old: &usize| {
                last_time(*old) <= time
                    && (chain.is_none() || is_transient[*old] && is_transient[storage])
                    && self.may_overwrite(instruction, *old)
            };
            let is_extended =
                |&state: &usize| last_time(state) == time && self.extends(instruction, state, next);
            let extended =
                instruction.inputs.first().map(|input| input.storage).filter(is_extended);
            let state = next_of[storage]
                .filter(is_free)
                .or(extended)
                .filter(|_| time > last_failure && chain.is_none());
            let operand = || {
                instruction
                    .inputs
                    .iter()
                    .map(|input| input.storage)
                    .filter(|&old| old >= states)
                    .find(is_free)
            };
            let overlap = chain.and_then(|chain| chain.overlap).filter(|it| it.output == storage);
            let shared = overlap.map(|overlap| overlap.input).or_else(operand);
            let home = state.or_else(|| homes[shared?]).unwrap_or(blocks.len());
            let under = overlap.map_or(0, |overlap| overlap.gap + self.words_of(overlap.input));
            let words = self.words_of(storage).max(under);
            let start = match (&instruction.work, chain) {
                // The source is dead by then, so the two may overlap.
                (Work::Move, _) => time + 1,
                (_, Some(chain)) if !is_transient[storage] => chain.instructions.start + 1,
                _ => time,
            };
            match blocks.get_mut(home) {
                Some(block) => {
                    block.life = *block.life.start()..=end.max(*block.life.end());
                    block.words = block.words.max(words);
                }
                None => blocks.push(Block { words, life: start..=end }),
            }
            homes[storage] = Some(home);
        }
        (blocks, homes)
    }

    /// Whether `instruction` appends to a dense part of the array `state`, and only the next value of that array
    /// outlives the run in the result.
    fn extends(&self, instruction: &Instruction, state: usize, next: &[Array]) -> bool {
        let (Work::Op(Op::Concat { axis, .. }), [first, rest @ ..], Some(kept)) =
            (&instruction.work, &instruction.inputs[..], next.get(state))
        else {
            return false;
        };
        let joined = instruction.output;
        let survivors =
            next.iter().chain(&self.outputs).filter(|array| array.storage == joined.storage);
        joined.layout.shape()[..*axis].iter().all(|&size| size == 1)
            && first.layout.is_contiguous()
            && rest.iter().all(|input| input.storage != state)
            && kept.layout.is_contiguous()
            && survivors.eq([kept])
    }

    /// Whether `instruction` can write its result where `storage` is, if nothing reads that later.
    pub fn may_overwrite(&self, instruction: &Instruction, storage: usize) -> bool {
        let [Storage::Arena(old), Storage::Arena(new)] =
            [storage, instruction.output.storage].map(|it| &self.storages[it])
        else {
            return false;
        };
        let is_same = |input: &Array| {
            instruction.works_in_place() && input.layout == instruction.output.layout
        };
        (old.dtype(), old.shape().count()) == (new.dtype(), new.shape().count())
            && instruction.inputs.iter().filter(|input| input.storage == storage).all(is_same)
    }

    /// Gives each loop, and each layer that needs scratch, a storage with a block that lives for just that instruction.
    fn lend_scratch(
        &mut self,
        blocks: &mut Vec<Block>,
        homes: &mut Vec<Option<usize>>,
        goal: Option<usize>,
    ) {
        let (mut loops, mut layers) = (Vec::new(), Vec::new());
        for (time, instruction) in (1..).zip(&self.instructions) {
            match &instruction.work {
                Work::Loop(scan) => loops.push((time, scan.body.words)),
                Work::Layer(kernel) => layers.extend(kernel.scratch.map(|scratch| (time, scratch))),
                _ => {}
            }
        }
        let [_, live] = arena::live_at_steps(blocks, self.instructions.len());
        let within = |goal: usize, time: usize| {
            Cost::of(&self.instructions[time - 1])
                .scratch_within(goal.saturating_sub(live[time - 1]))
        };
        let shares = match goal {
            Some(goal) => layers.iter().map(|&(time, _)| within(goal, time)).collect(),
            None => scratch::share(blocks, &layers),
        };
        for (time, words) in layers.iter().map(|&(time, _)| time).zip(shares).chain(loops) {
            let shape = Shape::new([words * 8]).unwrap_or_default();
            self.instructions[time - 1].scratch = Some(self.fresh(&Type::new(DType::I8, shape)));
            homes.push(Some(blocks.len()));
            blocks.push(Block { words, life: time..=time });
        }
    }
}
