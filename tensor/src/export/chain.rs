//! Schedules a *chain*: consecutive instructions that run in one loop, each computing a strip of rows in each turn.
//!
//! An instruction's *rate* is the rows that it computes in a turn, which is just what its readers advance by. Its *lead*
//! is how many rows it runs ahead, so that their windows are complete. A result that nothing after the chain reads
//! then needs only a *line buffer*, with the new rows and the old ones that are still to be read. No row is computed twice.
//!
//! The chain's largest result may also *overlap* its largest input, starting far enough before it that no row is
//! written over one that is still to be read. That is how one layer alone writes over its input.

use super::cost::{self, Cost};
use super::program::{MOST_BYTES, Program};
use super::rows::{Reach, Rows};
use crate::ir::Liveness;

/// No loop is longer than this, which keeps the arithmetic on its offsets from overflowing.
const MOST_TURNS: usize = 1 << 20;

/// What the planner knows of a program that is not yet cut into strips.
pub(super) struct Survey<'a> {
    pub program: &'a Program,
    pub liveness: Liveness,
    /// The instruction that computes each storage.
    pub producers: Vec<Option<usize>>,
    pub stages: Vec<Stage>,
}

/// One instruction of a [`Survey`].
pub(super) struct Stage {
    pub rows: Option<Rows>,
    pub cost: Cost,
    /// The words that are live before it starts, and while it runs whole with no scratch.
    pub words_before: usize,
    pub words_during: usize,
}

/// A chain with its least rates. It grows by one instruction at a time.
pub(super) struct Chain<'a> {
    survey: &'a Survey<'a>,
    first: usize,
    members: Vec<Member<'a>>,
    reads: Vec<Read>,
}

struct Member<'a> {
    rows: &'a Rows,
    rate: i64,
    /// Members that pass rows to each other have one group, and rates in fixed ratios.
    group: usize,
    lead: i64,
    /// The elements that its line buffer keeps from turn to turn, or `None` if its result outlives the chain.
    kept: Option<i64>,
}

/// One input of a member. Members are numbered from the chain's first.
struct Read {
    reader: usize,
    storage: usize,
    producer: Option<usize>,
    reach: Option<Reach>,
}

/// A chain at chosen rates.
pub(super) struct Schedule {
    pub turns: usize,
    pub paces: Vec<Pace>,
}

/// In turn `t`, an instruction computes the rows from `t * each - lag` on.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub rows: usize,
    pub each: usize,
    pub lag: usize,
    /// As in [`Rows`].
    pub axis: usize,
    pub buffer: Option<Buffer>,
}

/// A line buffer. It holds `kept` old elements, and then the `fresh` ones of this turn.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub kept: usize,
    pub fresh: usize,
}

/// Two storages in one block, where the input starts `gap` words after the output.
#[derive(Clone, Copy)]
pub(super) struct Overlap {
    pub input: usize,
    pub output: usize,
    pub gap: usize,
}

impl Pace {
    /// Whether the result is all read in the turn that computes it, so that its memory is free in between.
    pub fn is_transient(&self) -> bool {
        self.buffer.is_some_and(|buffer| buffer.kept == 0)
    }
}

impl<'a> Chain<'a> {
    /// An empty chain that starts at the instruction `first`.
    pub fn new(survey: &'a Survey<'a>, first: usize) -> Self {
        Self { survey, first, members: Vec::new(), reads: Vec::new() }
    }

    /// The instruction after its last.
    pub fn end(&self) -> usize {
        self.first + self.members.len()
    }

    /// Adds the next instruction. If that fails, no longer chain starts here, and this one is spoilt.
    pub fn grow(&mut self) -> Option<()> {
        let (rows, reader) =
            (self.survey.stages.get(self.end())?.rows.as_ref()?, self.members.len());
        self.members.push(Member { rows, rate: 1, group: reader, lead: 0, kept: None });
        for input in &rows.inputs {
            let (storage, reach) = (input.storage, input.reach());
            let producer = self.survey.producers[storage].and_then(|it| it.checked_sub(self.first));
            if let Some(producer) = producer {
                (input.dtype == self.members[producer].rows.output.dtype).then_some(())?;
                self.match_rates(producer, reader, reach?.advance)?;
            }
            self.reads.push(Read { reader, storage, producer, reach });
        }
        self.set_leads()
    }

    /// Scales the rates of two groups so that `producer` makes in each turn what `reader` advances by.
    fn match_rates(&mut self, producer: usize, reader: usize, advance: i64) -> Option<()> {
        let (producer, reader) = (&self.members[producer], &self.members[reader]);
        let made = producer.rate * producer.rows.width() as i64;
        let used = reader.rate.checked_mul(advance)?;
        let (groups, common) = ([producer.group, reader.group], gcd(made, used));
        if groups[0] == groups[1] {
            return (made == used).then_some(());
        }
        for member in self.members.iter_mut().filter(|member| groups.contains(&member.group)) {
            let factor = if member.group == groups[0] { used } else { made } / common;
            let rate = member.rate.checked_mul(factor);
            (member.rate, member.group) =
                (rate.filter(|&it| it <= member.rows.count as i64)?, groups[0]);
        }
        Some(())
    }

    /// Works back from the members that nothing in the chain reads, whose lead is 0.
    fn set_leads(&mut self) -> Option<()> {
        // For each member, the elements that its readers need in the turn in which those with no lead start: from the
        // first that they read in that turn, to the end of what they read in the turn before.
        let mut needs = vec![None; self.members.len()];
        let (end, mut reads) = (self.end(), self.reads.iter().rev().peekable());
        for (number, member) in self.members.iter_mut().enumerate().rev() {
            let width = member.rows.width() as i64;
            let need: Option<[i64; 2]> = needs[number];
            member.lead = need.map_or(0, |[_, to]| (to + width - 1).div_euclid(width));
            (member.lead.abs() <= MOST_BYTES as i64 / width).then_some(())?;
            let is_local = !self.survey.liveness.outlives(member.rows.output.storage, end - 1);
            member.kept =
                need.filter(|_| is_local).map(|[from, _]| (member.lead * width - from).max(0));
            while let Some(read) = reads.next_if(|read| read.reader == number) {
                if let Some((producer, reach)) = read.producer.zip(read.reach) {
                    let from = reach.start + member.lead.checked_mul(reach.advance)?;
                    let to = from - reach.advance + reach.len;
                    let [old_from, old_to] = needs[producer].unwrap_or([from, to]);
                    needs[producer] = Some([from.min(old_from), to.max(old_to)]);
                }
            }
        }
        Some(())
    }

    /// For each group, the turns that it takes at its least rates, apart from its leads.
    fn lengths(&self) -> Vec<usize> {
        let mut lengths = vec![0; self.members.len()];
        for Member { rows, rate, group, .. } in &self.members {
            lengths[*group] = rows.count.div_ceil(*rate as usize).max(lengths[*group]);
        }
        lengths
    }

    /// The multiples of the least rates that are worth trying: thin strips, and even shares of the whole.
    pub fn multiples(&self) -> Vec<usize> {
        let length = self.lengths().into_iter().max().unwrap_or(0);
        let shares = std::iter::successors(Some(4), |parts| Some(parts * 3 / 2));
        let shares = [2, 3].into_iter().chain(shares.take_while(|&parts| parts < length));
        let mut multiples = Vec::from_iter((1..=5).chain(shares.map(|it| length.div_ceil(it))));
        multiples.retain(|&multiple| multiple < length);
        multiples.sort_unstable();
        multiples.dedup();
        multiples
    }

    /// The schedule at `multiple` times the least rates of the longest group. The others keep up with that.
    pub fn schedule(&self, multiple: usize) -> Option<Schedule> {
        let lengths = self.lengths();
        let longest = lengths.iter().copied().max()?;
        let each =
            |it: &Member<'_>| it.rate * (multiple * lengths[it.group]).div_ceil(longest) as i64;
        let start = self.members.iter().map(|it| (-it.lead).div_euclid(each(it))).min()?;
        let pace = |member: &Member<'_>| {
            let (Rows { count: rows, axis, .. }, width) = (member.rows, member.rows.width());
            let lag = (-start).checked_mul(each(member))? - member.lead;
            let (each, lag) = (each(member) as usize, lag as usize);
            let buffer =
                member.kept.map(|kept| Buffer { kept: kept as usize, fresh: each * width });
            let buffer = buffer.filter(|buffer| buffer.kept + buffer.fresh < rows * width);
            (lag <= MOST_BYTES / width).then_some(Pace {
                rows: *rows,
                each,
                lag,
                axis: *axis,
                buffer,
            })
        };
        let paces = self.members.iter().map(pace).collect::<Option<Vec<_>>>()?;
        let turns = paces.iter().map(|pace| (pace.rows + pace.lag).div_ceil(pace.each)).max()?;
        (turns <= MOST_TURNS).then_some(Schedule { turns, paces })
    }

    /// The overlap of its largest input that nothing later reads with its largest whole result, and the words that
    /// this saves.
    pub fn overlap(&self, Schedule { turns, paces }: &Schedule) -> Option<(Overlap, usize)> {
        let Survey { program, liveness, .. } = self.survey;
        let is_spent = |read: &&Read| {
            read.producer.is_none()
                && read.storage >= program.state.len()
                && !liveness.outlives(read.storage, self.end() - 1)
        };
        let spent = self.reads.iter().filter(is_spent).map(|read| read.storage);
        let input = spent.max_by_key(|&storage| program.words_of(storage))?;
        let whole = self.members.iter().enumerate().filter(|(_, member)| member.kept.is_none());
        let (writer, Member { rows, .. }) =
            whole.max_by_key(|(_, member)| program.words_of(member.rows.output.storage))?;
        let (output, pace) = (rows.output.storage, paces[writer]);
        let row_bytes = (rows.width() * rows.output.dtype.bytes()) as i64;
        let [rows, each, lag] = [pace.rows, pace.each, pace.lag].map(|it| it as i64);
        let mut gap = 1;
        for read in self.reads.iter().filter(|read| read.storage == input) {
            let (Reach { start, advance, .. }, own) = (read.reach?, paces[read.reader]);
            let inputs = &self.members[read.reader].rows.inputs;
            let size = inputs.iter().find(|it| it.storage == input)?.dtype.bytes() as i64;
            // A reader that comes before the writer is already done with this turn.
            let first_row = i64::from(read.reader < writer) * own.each as i64 - own.lag as i64;
            let (start, advance) = (start + first_row * advance, own.each as i64 * advance);
            let excess = |turn: i64| {
                let turn = turn.clamp(0, *turns as i64 - 1);
                let written = rows.min((turn + 1) * each - lag) * row_bytes;
                (written + 7).div_euclid(8) - (start + turn * advance).max(0) * size / 8
            };
            // Apart from rounding to words it is concave, and so is greatest beside a turn at which it bends.
            let bends = [(rows + lag) / each - 1, (-start).div_euclid(advance)];
            let is_even = (row_bytes | (start * size) | (advance * size)) % 8 == 0;
            let most = bends.into_iter().flat_map(|turn| [turn, turn + 1]).map(excess).max()?;
            gap = gap.max(most + if is_even { 0 } else { 2 });
        }
        let (gap, [from, to]) = (gap as usize, [input, output].map(|it| program.words_of(it)));
        let saved = from.min(to.saturating_sub(gap));
        (saved > 0).then_some((Overlap { input, output, gap }, saved))
    }

    /// The words that are live while each member runs, with no scratch and no overlap.
    pub fn words(&self, Schedule { paces, .. }: &Schedule) -> Vec<usize> {
        let Survey { program, liveness, stages, .. } = self.survey;
        let (mut lasting, mut words) = (stages[self.first].words_before, vec![0; paces.len()]);
        let last_read = |storage| liveness.last_read(storage).map_or(0, |last| last - self.first);
        for (number, (member, pace)) in self.members.iter().zip(paces).enumerate() {
            let output = member.rows.output;
            let size = pace.buffer.map_or(program.words_of(output.storage), |buffer| {
                ((buffer.kept + buffer.fresh) * output.dtype.bytes()).div_ceil(8)
            });
            if !pace.is_transient() {
                lasting += size;
                continue;
            }
            let instruction = &program.instructions[self.first + number];
            let is_reused = |storage: usize| {
                let producer =
                    self.survey.producers[storage].and_then(|it| it.checked_sub(self.first));
                producer.is_some_and(|producer| paces[producer].is_transient())
                    && last_read(storage) == number
                    && program.may_overwrite(instruction, storage)
            };
            let is_in_place = instruction.inputs.iter().any(|input| is_reused(input.storage));
            let life = number + usize::from(is_in_place)..=last_read(output.storage);
            words[life].iter_mut().for_each(|words| *words += size);
        }
        words.iter_mut().for_each(|words| *words += lasting);
        words
    }

    /// The time that it takes beyond running each member whole.
    pub fn time(&self, Schedule { turns, paces }: &Schedule) -> u64 {
        let own = |(stage, pace): (&Stage, &Pace)| {
            let Pace { rows, each, lag, buffer, .. } = *pace;
            let first = rows.min(each - lag % each);
            let (full, last) = ((rows - first) / each, (rows - first) % each);
            let strip = |some| stage.cost.of_strip(some, rows);
            let size = stage.rows.as_ref().map_or(0, |rows| rows.output.dtype.bytes());
            let slide =
                buffer.filter(|it| it.kept > 0).map_or(0, |it| cost::of_move(it.kept * size));
            (strip(first) + full as u64 * strip(each) + strip(last)).saturating_sub(strip(rows))
                + *turns as u64 * (cost::TURN + slide)
                + stage.cost.unspecialized
        };
        self.survey.stages[self.first..].iter().zip(paces).map(own).fold(0, u64::saturating_add)
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
