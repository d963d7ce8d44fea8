//! Runs a function on symbols once for each way through it.
//!
//! The ways form a tree, which forks at each comparison. A branch in a loop would double them at each turn. So `scalar_fn!`
//! marks *regions*, such as an `if`, and names the values that each one leaves. A region has a tree of its own, and what
//! follows it sees the same symbols whichever way was taken. So one run explores a new way in every region at once.

use super::formula::{Atom, Formula, MOST_STEPS, Method, Steps};
use super::symbol::Symbol;
use crate::DType;
use keepdim_autodiff::__private::Region;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// The most operations in all the runs of one function.
const MOST_WORK: usize = 1 << 22;
/// The most bytes of stack that it may take. A function that calls itself in a branch would do so without end.
const MOST_STACK: usize = 1 << 17;

thread_local! {
    static TRACER: RefCell<Option<Tracer>> = const { RefCell::new(None) };
}

/// Why a run ends early. It unwinds with this, which prints nothing.
pub(super) enum Stop {
    /// The function has no formula.
    Opaque,
    /// The ways through the region with this mark leave different values that are not floats. It must be left to fork.
    Unjoinable(u64),
}

fn stack_address() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

/// `f` of the tracer on this thread.
pub(super) fn with_tracer<R>(f: impl FnOnce(&mut Tracer) -> Result<R, Stop>) -> R {
    let result = TRACER.with_borrow_mut(|tracer| {
        let tracer = tracer.as_mut().filter(|it| {
            it.work < MOST_WORK
                && it.steps.list.len() <= 4 * MOST_STEPS
                && it.stack.abs_diff(stack_address()) < MOST_STACK
        });
        tracer.map_or(Err(Stop::Opaque), |tracer| {
            tracer.work += 1;
            f(tracer)
        })
    });
    result.unwrap_or_else(|stop| resume_unwind(Box::new(stop)))
}

/// The formula of `f`, which takes `arity` numbers, or `None` if it is opaque.
pub(super) fn trace(
    arity: usize,
    dtype: DType,
    f: &dyn Fn(&[Symbol]) -> Vec<Symbol>,
) -> Option<Formula> {
    // Only unwinding can end a run that would go on for ever.
    if cfg!(not(panic = "unwind")) {
        return None;
    }
    let outer = TRACER.replace(Some(Tracer::new(dtype, HashSet::new(), 0)));
    let run = || {
        let arguments = Vec::from_iter((0..arity).map(|k| Symbol::of(Method::Argument(k), [])));
        let results = f(&arguments).into_iter().map(|result| result.0).collect();
        with_tracer(|tracer| Ok(tracer.end_run(results)))
    };
    let is_whole = loop {
        match catch_unwind(AssertUnwindSafe(run))
            .map_err(|cause| cause.downcast::<Stop>().map(|stop| *stop))
        {
            Ok(false) => {}
            Ok(true) => break true,
            Err(Ok(Stop::Unjoinable(mark))) => TRACER.set(TRACER.take().map(|mut old| {
                old.forking.insert(mark);
                Tracer::new(dtype, old.forking, old.work)
            })),
            // A panic of the function's own may be on a way that no element takes.
            Err(_) => break false,
        }
    };
    TRACER.replace(outer).filter(|_| is_whole)?.finish()
}

#[derive(Clone)]
enum Fork {
    /// No run has gone on from here yet.
    Open,
    /// The next forks where the condition holds, and where it does not.
    Branch(Atom, [usize; 2]),
    /// The first fork inside a region, and the first after it.
    Region([usize; 2]),
    /// The floats that a region leaves, or the function's results.
    End(Vec<Atom>),
}

/// A region that the run is in.
struct Entered {
    fork: usize,
    mark: u64,
    /// The length of [`Tracer::decided`] at its start.
    decisions: usize,
    floats: Vec<Atom>,
    others: Vec<u64>,
}

pub(super) struct Tracer {
    pub steps: Steps,
    /// Each comes after the one that leads to it, and has whether every way on from it has been run.
    forks: Vec<(Fork, bool)>,
    /// The fork that the run is at, and those that it has passed.
    at: usize,
    trail: Vec<usize>,
    /// `None` for a region that is left to fork.
    entered: Vec<Option<Entered>>,
    /// The conditions on the way here, so that one which comes again gets the same answer.
    decided: Vec<Atom>,
    answers: HashMap<Atom, bool>,
    /// For each region, the values other than floats that its first way left.
    others: HashMap<usize, Vec<u64>>,
    forking: HashSet<u64>,
    work: usize,
    /// Where the stack was at the start.
    stack: usize,
}

impl Tracer {
    fn new(dtype: DType, forking: HashSet<u64>, work: usize) -> Self {
        let (at, trail, entered, decided, answers, others) = Default::default();
        let forks = vec![(Fork::Open, false)];
        Self {
            steps: Steps::new(dtype),
            forks,
            at,
            trail,
            entered,
            decided,
            answers,
            others,
            forking,
            work,
            stack: stack_address(),
        }
    }

    /// The fork here, which `new` makes from two next ones if no run has been here before.
    fn pass(&mut self, new: impl FnOnce([usize; 2]) -> Fork) -> Fork {
        if let Fork::Open = self.forks[self.at].0 {
            self.forks[self.at].0 = new([self.forks.len(), self.forks.len() + 1]);
            self.forks.extend([(Fork::Open, false), (Fork::Open, false)]);
        }
        self.trail.push(self.at);
        self.forks[self.at].0.clone()
    }

    /// Whether `condition` holds on the way that this run takes.
    pub fn decide(&mut self, condition: Atom) -> Result<bool, Stop> {
        if let Atom::Truth(holds) = condition {
            return Ok(holds);
        } else if let Some(&holds) = self.answers.get(&condition) {
            return Ok(holds);
        }
        // A function that is not pure may do something else in each run.
        let Fork::Branch(known, [yes, no]) = self.pass(|next| Fork::Branch(condition, next)) else {
            return Err(Stop::Opaque);
        };
        let holds = !self.forks[yes].1;
        self.at = if holds { yes } else { no };
        self.decided.push(condition);
        self.answers.insert(condition, holds);
        if known == condition { Ok(holds) } else { Err(Stop::Opaque) }
    }

    pub fn note(&mut self, event: Region<'_, Symbol>) -> Result<(), Stop> {
        let decisions = self.decided.len();
        // A region with only one way through it leaves its values as they are, so constants stay known.
        let forked =
            self.entered.last_mut().and_then(Option::as_mut).filter(|it| it.decisions < decisions);
        match (event, forked) {
            (Region::Opaque, _) => return Err(Stop::Opaque),
            (Region::Enter(mark), _) if self.forking.contains(&mark) => self.entered.push(None),
            (Region::Enter(mark), _) => {
                let Fork::Region([inside, _]) = self.pass(Fork::Region) else {
                    return Err(Stop::Opaque);
                };
                let fork = std::mem::replace(&mut self.at, inside);
                self.entered.push(Some(Entered {
                    fork,
                    mark,
                    decisions,
                    floats: Vec::new(),
                    others: Vec::new(),
                }));
            }
            (Region::Float(value), Some(region)) => {
                region.floats.push(value.0);
                value.0 = self.steps.add(Method::Joined(region.fork, region.floats.len() - 1), &[]);
            }
            (Region::Other(bits), Some(region)) => {
                region.others.push(bits.ok_or(Stop::Unjoinable(region.mark))?)
            }
            (Region::Leave, _) => return self.leave(),
            _ => {}
        }
        Ok(())
    }

    fn leave(&mut self) -> Result<(), Stop> {
        let Some(Entered { fork, mark, decisions, floats, others }) = self.entered.pop().flatten()
        else {
            return Ok(());
        };
        if *self.others.entry(fork).or_insert_with(|| others.clone()) != others {
            return Err(Stop::Unjoinable(mark));
        }
        self.forks[self.at] = (Fork::End(floats), true);
        self.decided.drain(decisions..).for_each(|condition| _ = self.answers.remove(&condition));
        let Fork::Region([_, after]) = self.forks[fork].0 else { return Err(Stop::Opaque) };
        self.at = after;
        Ok(())
    }

    /// Says whether every way has now been run.
    fn end_run(&mut self, results: Vec<Atom>) -> bool {
        self.forks[std::mem::take(&mut self.at)] = (Fork::End(results), true);
        for fork in self.trail.drain(..).rev() {
            if let Fork::Branch(_, next) | Fork::Region(next) = self.forks[fork].0 {
                self.forks[fork].1 = next.iter().all(|&next| self.forks[next].1);
            }
        }
        (self.decided, self.answers) = Default::default();
        self.forks[0].1
    }

    fn finish(mut self) -> Option<Formula> {
        // What the ways on from each fork leave.
        let mut left = vec![Vec::new(); self.forks.len()];
        for (position, (fork, _)) in self.forks.iter().enumerate().rev() {
            left[position] = match fork {
                Fork::Open => return None,
                &Fork::Branch(condition, [yes, no]) => left[yes]
                    .iter()
                    .zip(&left[no])
                    .map(|(&a, &b)| self.steps.select(condition, a, b))
                    .collect(),
                &Fork::Region([_, after]) => left[after].clone(),
                Fork::End(values) => values.clone(),
            };
        }
        self.steps.finish(&left[0], |fork, position| match self.forks[fork].0 {
            Fork::Region([inside, _]) => left[inside][position],
            _ => unreachable!("only a region joins values"),
        })
    }
}
