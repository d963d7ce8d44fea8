//! The record of operations on tracked arrays.
//!
//! A tape only stores: [`sweep`] walks any of them. Entries are counted, and live as long as an
//! array or a later entry links to them, so there is no global mode and nothing to clear.

mod backlog;
mod batch;
#[cfg(all(feature = "alloc", target_has_atomic = "64"))]
mod heap;
#[cfg(feature = "alloc")]
mod products;
#[cfg(all(feature = "alloc", target_has_atomic = "64"))]
mod scopes;
mod sparse;
mod sweep;

use crate::backend::{Op, Saves};
use crate::{Array, Backend, ConjugateGradient, CustomRule, ErrorKind};
pub(crate) use batch::common_length;
pub use batch::{Batch, Rebatch, map_arrays, vmap};
use core::convert::Infallible;
#[cfg(all(feature = "alloc", target_has_atomic = "64"))]
pub use heap::HeapTape;
pub use sweep::Saved;
pub(crate) use sweep::{Pass, Sweep};

/// Where a back end records operations. It cannot be implemented outside this crate.
pub trait Tape<B: Backend>: Storage<B> {}

impl<B: Backend, T: Storage<B>> Tape<B> for T {}

/// Marks a tape that records.
pub trait Records {}

pub(crate) type Link<B> = <<B as Backend>::Tape as Storage<B>>::Link;

/// An id or a level. Only the heap's tape needs 64 bits, and it needs them to be atomic.
#[cfg(target_has_atomic = "64")]
pub type Time = u64;
#[cfg(not(target_has_atomic = "64"))]
pub type Time = u32;

/// The methods of a [`Tape`].
pub trait Storage<B: Backend> {
    const RECORDS: bool = true;
    /// Whether it takes a [`Backward::Joint`]. Firmware has none, and so links no code for one.
    const HAS_JOINT_RULES: bool = false;
    /// A counted reference to an entry.
    type Link: Clone;
    /// The gradients that one sweep has gathered and not yet passed on, by entry.
    type Pending;

    /// A number above every level and id so far.
    fn new_level(device: &B::Device) -> Time;

    /// Opens or closes the level of `variable`, which is above 0. Calls come in pairs, and may nest.
    fn set_open(variable: &Self::Link, is_open: bool);

    /// Whether an entry may depend on a level that is open. Level 0 always is.
    fn is_open(link: &Self::Link) -> bool;

    /// Adds an entry that links to the open entries of `inputs`, and keeps the values in `saves`.
    fn push(
        step: &Backward<B>,
        levels: Levels,
        inputs: &[&Array<B>],
        output: &B::Value,
        saves: Saves,
    ) -> Result<Self::Link, ErrorKind>;

    fn header(link: &Self::Link) -> Header;
    fn step(link: &Self::Link) -> Backward<B>;
    fn parent(link: &Self::Link, position: usize) -> Option<Self::Link>;
    /// A kept value. The output is at position `MAX_INPUTS`.
    fn saved(link: &Self::Link, position: usize) -> Option<B::Value>;

    fn pending(device: &B::Device) -> Self::Pending;
    fn put(pending: &mut Self::Pending, link: Self::Link, gradient: Array<B>);
    fn take(pending: &mut Self::Pending, link: &Self::Link) -> Option<Array<B>>;
    /// The entry with the greatest id below `id` that has a gradient.
    fn newest_below(pending: &Self::Pending, id: Time) -> Option<Self::Link>;

    // Only a back end with lazy values needs the rest.

    /// Whether the entry's result was never in memory at its full size, because it was lazy or a large
    /// broadcast. Its gradient must then be lazy too.
    fn is_virtual(_link: &Self::Link) -> bool {
        false
    }

    /// The number of entries that have a gradient.
    fn count(_pending: &Self::Pending) -> usize {
        0
    }

    /// Visits those entries and their gradients.
    fn for_each(_pending: &mut Self::Pending, _f: &mut dyn FnMut(&Self::Link, &mut Array<B>)) {}

    // Only a back end with batches needs these.

    /// Whether the entry's result was in `batch`.
    fn is_in_batch(_link: &Self::Link, _batch: Batch) -> bool {
        false
    }

    /// The most elements of any array that led to the entry. It is `None` if a rule on the way may read elements, and so
    /// cannot be batched.
    fn batched_width(_link: &Self::Link) -> Option<usize> {
        None
    }
}

/// The lowest and the highest level among the variables that an entry depends on.
///
/// Each call of a derivative makes its variables at a new, higher level; those of `tracked` are at
/// level 0. A sweep skips entries whose range misses its level. Its own steps are recorded only
/// where they touch a lower level, which is how nesting works and how first order stays cheap.
///
/// A level is *open* while its function or its backward pass runs. An array that depends on no open
/// level is a constant, even if it still has a link. So an array that escapes from a function stops
/// recording when the derivative returns.
#[derive(Clone, Copy)]
pub struct Levels {
    pub lowest: Time,
    pub highest: Time,
}

#[derive(Clone, Copy)]
pub struct Header {
    /// Rises with time, so falling ids are a reverse topological order.
    pub id: Time,
    pub levels: Levels,
    pub inputs: usize,
}

pub(crate) type RuleFn<B> = fn(Array<B>, &Saved<B>) -> Array<B>;

/// A rule that takes the settings `S` of its step.
type Pull<B, S> = fn(&S, Array<B>, &Saved<B>) -> Array<B>;

/// How an entry passes a gradient to its inputs.
pub enum Backward<B: Backend> {
    /// It is a variable, and the identity of its input if that is tracked.
    Variable,
    /// The pointer keeps the rules of unused primitives from being linked.
    Primitive(Op, Pull<B, Op>),
    /// Likewise, a program with no rule of its own links none of the code for one.
    Custom(Custom<B>, Pull<B, Custom<B>>),
    /// A step into or out of a batch of `vmap`.
    Rebatch((Rebatch, Batch), Pull<B, (Rebatch, Batch)>),
    /// A primitive whose rule finds the gradients of all its inputs at once, and adds them to the sweep itself.
    Joint(Op, fn(&Op, Array<B>, &Saved<B>, &mut Sweep<B>)),
    /// A linear solve, whose rule adds to the gradients of the sweep itself.
    Solve(ConjugateGradient, fn(&ConjugateGradient, Array<B>, &Saved<B>, &mut Sweep<B>)),
}

/// A step that involves a user's own rule.
pub enum Custom<B: Backend> {
    Rule(CustomRule<B>),
    /// It stands for the backward rule of the `Rule` entry that is its second input, for that
    /// entry's input `wrt` in the sweep at `level`. Its transpose is the forward rule.
    Transposable {
        wrt: u8,
        forward: RuleFn<B>,
        level: Time,
    },
}

impl<B: Backend> Clone for Backward<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Backward<B> {}

impl<B: Backend> Clone for Custom<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Custom<B> {}

impl<B: Backend> Array<B> {
    /// Its link, if a derivative that is in progress needs that.
    pub(crate) fn open_link(&self) -> Option<&Link<B>> {
        self.link.as_ref().filter(|link| B::Tape::is_open(link))
    }

    pub(crate) fn levels(&self) -> Option<Levels> {
        self.open_link().map(|link| B::Tape::header(link).levels)
    }

    /// Opens or closes the level of this variable.
    pub(crate) fn set_open(&self, is_open: bool) {
        if let Some(link) = &self.link {
            B::Tape::set_open(link, is_open);
        }
    }

    pub(crate) fn is_variable(&self) -> bool {
        self.link.as_ref().is_some_and(|link| matches!(B::Tape::step(link), Backward::Variable))
    }

    /// This value as the result of `step` on `inputs`, if any is tracked.
    pub(crate) fn record(self, step: &Backward<B>, inputs: &[&Self], saves: Saves) -> Self {
        let join = |a: Levels, b: Levels| Levels {
            lowest: a.lowest.min(b.lowest),
            highest: a.highest.max(b.highest),
        };
        match inputs.iter().filter_map(|input| input.levels()).reduce(join) {
            Some(levels) => self.push(step, levels, inputs, saves),
            None => self,
        }
    }

    /// A fresh variable at `level` with this value.
    pub(crate) fn variable(&self, level: Time) -> Self {
        let levels = Levels {
            lowest: self.levels().map_or(level, |outer| outer.lowest.min(level)),
            highest: level,
        };
        self.detach().push(&Backward::Variable, levels, &[self], Saves::NOTHING)
    }

    fn push(self, step: &Backward<B>, levels: Levels, inputs: &[&Self], saves: Saves) -> Self {
        if self.is_failed() {
            return self;
        }
        match B::Tape::push(step, levels, inputs, &self.value, saves) {
            Ok(link) => Self { value: self.value, link: Some(link) },
            Err(kind) => self.fail(kind),
        }
    }
}

/// The tape of a back end that only does inference. It records nothing, and links no rule.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NoTape;

impl<B: Backend> Storage<B> for NoTape {
    const RECORDS: bool = false;
    type Link = Infallible;
    type Pending = ();

    fn new_level(_: &B::Device) -> Time {
        0
    }

    fn set_open(link: &Infallible, _: bool) {
        match *link {}
    }

    fn is_open(link: &Infallible) -> bool {
        match *link {}
    }

    fn push(
        _: &Backward<B>,
        _: Levels,
        _: &[&Array<B>],
        _: &B::Value,
        _: Saves,
    ) -> Result<Infallible, ErrorKind> {
        Err(ErrorKind::Unsupported { what: "derivatives" })
    }

    fn header(link: &Infallible) -> Header {
        match *link {}
    }

    fn step(link: &Infallible) -> Backward<B> {
        match *link {}
    }

    fn parent(link: &Infallible, _: usize) -> Option<Infallible> {
        match *link {}
    }

    fn saved(link: &Infallible, _: usize) -> Option<B::Value> {
        match *link {}
    }

    fn pending(_: &B::Device) {}

    fn put((): &mut (), _: Infallible, _: Array<B>) {}

    fn take((): &mut (), _: &Infallible) -> Option<Array<B>> {
        None
    }

    fn newest_below((): &(), _: Time) -> Option<Infallible> {
        None
    }
}
