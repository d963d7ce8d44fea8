//! Copies slices out of a large array, where they alone would keep it live through the peak.
//!
//! A view costs no time, but holds the whole of its storage.

use super::arena;
use super::program::{Array, Instruction, Program, Work};
use crate::Type;
use std::collections::{HashMap, HashSet};

/// Each round must lower the peak by one part in this many, and by this many words.
const LEAST_SHARE: usize = 32;
const LEAST_WORDS: usize = 1024 / 8;

/// Some views of one storage, to be copied before the instruction at `position`. From there on, nothing else of it is read.
struct Slices {
    position: usize,
    views: Vec<Array>,
}

impl Program {
    pub fn detach_slices(mut self) -> Self {
        loop {
            let peak = arena::most_live(&self.blocks().0);
            let Some(goal) = peak.checked_sub(LEAST_WORDS.max(peak / LEAST_SHARE)) else {
                return self;
            };
            let slices = self.slices_above(goal);
            match (!slices.is_empty()).then(|| self.with_copies(&slices)) {
                Some(copied) if arena::most_live(&copied.blocks().0) <= goal => self = copied,
                _ => return self,
            }
        }
    }

    /// The slices that hold a larger storage at some time when more than `goal` words are live, in order.
    fn slices_above(&self, goal: usize) -> Vec<Slices> {
        let (end, (blocks, homes)) = (self.instructions.len(), self.blocks());
        let [before, during] = arena::live_at_steps(&blocks, end);
        // For each storage, the position after its producer, and each of its reads.
        let (mut starts, mut reads) = (vec![0; homes.len()], vec![Vec::new(); homes.len()]);
        for (position, Instruction { inputs, output, .. }) in self.instructions.iter().enumerate() {
            starts[output.storage] = position + 1;
            inputs.iter().for_each(|&input| reads[input.storage].push((position, input)));
        }
        self.outputs.iter().for_each(|&output| reads[output.storage].push((end, output)));
        let crowded = Vec::from_iter((0..end).filter(|&position| during[position] > goal));
        let of_storage = |storage: usize| {
            let (reads, mut seen, mut views) = (&reads[storage], HashSet::new(), Vec::new());
            let (mut words, mut found) = (0, None);
            for (k, &(reader, view)) in reads.iter().enumerate().rev() {
                if seen.insert(view) {
                    words += view.ty().bytes().div_ceil(8).max(1);
                    views.push(view);
                }
                let position = k.checked_sub(1).map_or(starts[storage], |k| reads[k].0 + 1);
                let next_crowded = crowded.get(crowded.partition_point(|&it| it < position));
                if words >= self.words_of(storage) {
                    break;
                } else if next_crowded.is_some_and(|&it| it <= reader)
                    && before[position] + words <= goal
                {
                    found = Some((position, views.len()));
                }
            }
            found.map(|(position, count)| Slices { position, views: views[..count].into() })
        };
        let is_plain = |&storage: &usize| {
            homes[storage].is_some_and(|home| home >= self.state.len())
                && self.next.iter().all(|next| next.storage != storage)
        };
        let mut slices = Vec::from_iter((0..homes.len()).filter(is_plain).filter_map(of_storage));
        slices.sort_by_key(|slices| slices.position);
        slices
    }

    fn with_copies(&self, mut slices: &[Slices]) -> Self {
        let (mut program, mut copies) = (self.clone(), HashMap::new());
        for (position, mut instruction) in
            std::mem::take(&mut program.instructions).into_iter().enumerate()
        {
            let due = slices.split_off(..slices.partition_point(|it| it.position <= position));
            for &view in due.unwrap_or_default().iter().flat_map(|slices| &slices.views) {
                let copy = program.fresh(&view.ty());
                program.instructions.push(Instruction::new(Work::Copy, vec![view], copy, None));
                copies.insert(view, copy);
            }
            instruction.inputs.iter_mut().for_each(|it| *it = *copies.get(it).unwrap_or(it));
            program.instructions.push(instruction);
        }
        program.outputs.iter_mut().for_each(|it| *it = *copies.get(it).unwrap_or(it));
        program
    }
}

impl Array {
    pub fn ty(&self) -> Type {
        Type::new(self.dtype, *self.layout.shape())
    }
}
