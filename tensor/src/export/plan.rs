//! Chooses which instructions run in [chains](super::chain), and how much scratch each layer gets.
//!
//! Between chains every array is whole. So the memory of one stretch of instructions does not depend on how the others
//! run, and the fastest plan within a bound is a shortest path over the stretches that fit.

use super::chain::{Chain, Stage, Survey};
use super::cost::{self, Cost};
use super::program::Program;
use super::rows::Rows;
use super::{Options, arena};

/// The most instructions in a chain, which keeps the time to plan linear in the length of the program.
const LONGEST_CHAIN: usize = 24;

/// With no bound, a plan may take longer by one part in this many.
const NEGLIGIBLE: u64 = 200;

/// Or by one part in this many, to need no more RAM than an interpreter would. That has at least this many words of its
/// own beside its arrays.
const TOLERABLE: u64 = 10;
const INTERPRETER: usize = 1024 / 8;

/// With no bound, strips must save this many words, and an eighth of the arena, to be worth their flash.
const LEAST_SAVING: usize = 4096 / 8;

/// How many plans are tried when gaps between blocks make an arena larger than what is live in it.
const MOST_TRIES: usize = 8;

/// One way to run the instructions from some position up to `end`.
#[derive(Clone, Copy)]
struct Stretch {
    end: usize,
    /// The most words that are live.
    words: usize,
    /// The time that it takes beyond the fastest way.
    time: u64,
    /// `None` for one instruction that runs whole.
    strips: Option<Strips>,
}

#[derive(Clone, Copy)]
struct Strips {
    multiple: usize,
    overlaps: bool,
}

struct Planner<'a> {
    survey: &'a Survey<'a>,
    /// For each position, the stretches that start there. Of two with one end, the smaller is the slower.
    stretches: Vec<Vec<Stretch>>,
}

impl Program {
    /// The allocated program that `options` ask for. If none fits their bound, it is the smallest. For an imported
    /// model, `interpreted` is the bytes that are live when it runs an operator at a time.
    pub fn plan(self, options: &Options, interpreted: Option<usize>) -> Self {
        if options.has_small_code && options.max_ram.is_none() {
            return self.allocate(None);
        }
        let program = self.detach_slices();
        let (plain, survey) = (program.clone().allocate(None), Survey::new(&program));
        match options.max_ram {
            Some(bytes) => Planner::new(&survey).within(bytes / 8, plain),
            None if plain.words <= INTERPRETER => plain,
            None => Planner::new(&survey).unbounded(plain, interpreted.map(|bytes| bytes / 8)),
        }
    }
}

impl<'a> Survey<'a> {
    fn new(program: &'a Program) -> Self {
        let (blocks, homes) = program.blocks();
        let [before, during] = arena::live_at_steps(&blocks, program.instructions.len());
        let (mut producers, mut stages) = (vec![None; program.storages.len()], Vec::new());
        for (position, instruction) in program.instructions.iter().enumerate() {
            let storage = instruction.output.storage;
            producers[storage] = Some(position);
            let is_state = homes[storage].is_some_and(|home| home < program.state.len());
            stages.push(Stage {
                rows: Rows::of(instruction).filter(|_| !is_state),
                cost: Cost::of(instruction),
                words_before: before[position],
                words_during: during[position],
            });
        }
        Self { program, liveness: program.liveness(&program.results()), producers, stages }
    }

    /// The stretches that start at `first`.
    fn stretches(&self, first: usize) -> Vec<Stretch> {
        let whole = Stretch { end: first + 1, words: 0, time: 0, strips: None };
        let mut all = self.with_scratch(whole, &[self.stages[first].words_during]);
        let mut chain = Chain::new(self, first);
        while chain.end() - first < LONGEST_CHAIN && chain.grow().is_some() {
            let mut found = Vec::new();
            for multiple in chain.multiples() {
                let Some(schedule) = chain.schedule(multiple) else { continue };
                let (mut words, time) = (chain.words(&schedule), chain.time(&schedule));
                let stretch = |time, overlaps| {
                    let strips = Some(Strips { multiple, overlaps });
                    Stretch { end: chain.end(), words: 0, time, strips }
                };
                found.extend(self.with_scratch(stretch(time, false), &words));
                if let Some((overlap, saved)) = chain.overlap(&schedule) {
                    let moves = [overlap.input, overlap.output]
                        .map(|storage| cost::of_move(8 * self.program.words_of(storage)));
                    words.iter_mut().for_each(|words| *words -= saved);
                    let time = time.saturating_add(moves[0] + moves[1] / 2);
                    found.extend(self.with_scratch(stretch(time, true), &words));
                }
            }
            found.sort_by_key(|stretch| (stretch.words, stretch.time));
            found.dedup_by(|larger, smaller| larger.time >= smaller.time);
            all.extend(found);
        }
        all
    }

    /// `stretch` at each size that its layers' scratch can give it. `live` is the words beside the scratch of each.
    fn with_scratch(&self, stretch: Stretch, live: &[usize]) -> Vec<Stretch> {
        let costs = self.stages[stretch.end - live.len()..].iter().map(|stage| &stage.cost);
        let (mut least, mut cuts) = (0, Vec::new());
        for (cost, live) in costs.zip(live) {
            least = least.max(live + cost.scratch_within(0));
            // Below this size, the layer takes its next amount, and loses this much more time.
            cuts.extend(cost.scratch.windows(2).map(|it| (live + it[0].0, it[1].1 - it[0].1)));
        }
        cuts.retain(|&(words, _)| words > least);
        cuts.sort_unstable_by_key(|&(words, _)| std::cmp::Reverse(words));
        let mut time = stretch.time;
        let sized = |(words, lost): (usize, u64)| {
            let own = Stretch { words, time, ..stretch };
            time = time.saturating_add(lost);
            own
        };
        cuts.into_iter().chain([(least, 0)]).map(sized).collect()
    }
}

impl<'a> Planner<'a> {
    fn new(survey: &'a Survey<'a>) -> Self {
        let stretches = (0..survey.stages.len()).map(|first| survey.stretches(first)).collect();
        Self { survey, stretches }
    }

    /// The smallest plan that is all but as fast as `plain`, if that is much smaller. A slower one is taken only to
    /// keep the arrays within the words that are live when the model is `interpreted`.
    fn unbounded(&self, plain: Program, interpreted: Option<usize>) -> Program {
        let stages = &self.survey.stages;
        let work = stages.iter().map(|stage| stage.cost.work).fold(0, u64::saturating_add);
        let time = self.fastest(plain.words).map_or(0, |(time, _)| time);
        let goal = |parts: u64| self.least_goal(time.saturating_add(work / parts), plain.words);
        let arrays = stages.iter().map(|stage| stage.words_during).max().unwrap_or(0);
        let scratch = plain.most_live.saturating_sub(arrays);
        let ceiling = interpreted.map_or(usize::MAX, |words| words + scratch + INTERPRETER);

        let (free, most) =
            (goal(NEGLIGIBLE), plain.words.saturating_sub(LEAST_SAVING.max(plain.words / 8)));
        let mut best =
            (free <= most).then(|| self.build(free)).flatten().filter(|it| it.words <= most);
        if best.as_ref().unwrap_or(&plain).words > ceiling && goal(TOLERABLE) <= ceiling {
            best = self.fitting(ceiling).or(best);
        }
        best.unwrap_or(plain)
    }

    /// The fastest plan whose arena is within `bound` words, or else the smallest.
    fn within(&self, bound: usize, plain: Program) -> Program {
        // The smallest is found in the same way for every bound, so that it is the least bound that succeeds.
        let smallest = self.smallest(plain);
        (smallest.words <= bound).then(|| self.fitting(bound)).flatten().unwrap_or(smallest)
    }

    /// The fastest plan whose arena, gaps and all, is within `bound` words.
    fn fitting(&self, bound: usize) -> Option<Program> {
        let mut goal = bound;
        for _ in 0..MOST_TRIES {
            let program = self.build(goal)?;
            let Some(excess @ 1..) = program.words.checked_sub(bound) else { return Some(program) };
            goal = goal.min(program.most_live).saturating_sub(excess.div_ceil(2));
        }
        None
    }

    fn smallest(&self, mut best: Program) -> Program {
        let mut goal = self.least_goal(u64::MAX, best.words);
        for _ in 0..MOST_TRIES {
            if goal >= best.words {
                break;
            }
            best = self.build(goal).filter(|it| it.words < best.words).unwrap_or(best);
            goal += best.words.saturating_sub(goal).div_ceil(4);
        }
        best
    }

    /// The fewest live words, up to `most`, with which a plan loses no more than `time`.
    fn least_goal(&self, time: u64, mut most: usize) -> usize {
        let mut least = 0;
        while least < most {
            let goal = least.midpoint(most);
            match self.fastest(goal) {
                Some((lost, _)) if lost <= time => most = goal,
                _ => least = goal + 1,
            }
        }
        most
    }

    /// The time that the fastest plan loses if at most `goal` words are live, and its stretch from each position.
    fn fastest(&self, goal: usize) -> Option<(u64, Vec<Option<Stretch>>)> {
        let count = self.stretches.len();
        let (mut times, mut choices) = (vec![Some(0); count + 1], vec![None; count]);
        for (first, stretches) in self.stretches.iter().enumerate().rev() {
            let total = |it: &Stretch| Some((it.time.saturating_add(times[it.end]?), *it));
            let fitting = stretches.iter().filter(|stretch| stretch.words <= goal);
            (times[first], choices[first]) =
                fitting.filter_map(total).min_by_key(|it| it.0).unzip();
        }
        Some((times[0]?, choices))
    }

    /// The allocated program of the fastest plan in which at most `goal` words are live.
    fn build(&self, goal: usize) -> Option<Program> {
        let (survey, (_, choices)) = (self.survey, self.fastest(goal)?);
        let mut program = survey.program.clone();
        let mut instructions = std::mem::take(&mut program.instructions).into_iter();
        let mut first = 0;
        while let Some(&Some(Stretch { end, strips, .. })) = choices.get(first) {
            let members = instructions.by_ref().take(end - first);
            if let Some(Strips { multiple, overlaps }) = strips {
                let mut chain = Chain::new(survey, first);
                (first..end).try_for_each(|_| chain.grow())?;
                let schedule = chain.schedule(multiple)?;
                let overlap = chain.overlap(&schedule).filter(|_| overlaps).map(|it| it.0);
                let rows = survey.stages[first..end].iter().filter_map(|it| it.rows.as_ref());
                program.push_chain(members.zip(rows), &schedule, overlap)?;
            } else {
                program.instructions.extend(members);
            }
            first = end;
        }
        Some(program.allocate(Some(goal)))
    }
}
