//! When the formulas of tensors on a GPU run.
//!
//! Each thread lists the tensors that it has made and not yet computed. When one is read, or the list grows long, all
//! those that are still alive are computed in one plan, and then hold their elements in place of their formulas. So nothing is
//! computed twice, and no formula grows without end. A large expanded value, such as all pairs of two lists, is the
//! exception: it stays a formula, of inputs that have been computed.

use crate::runtime::capture;
use crate::runtime::lazy::Lazy;
use crate::storage::{Dense, Place};
use crate::{Caller, Result, Type, gpu};
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

/// The list runs once it has had this many operations, or once this many bytes have come into memory since it began, which
/// its formulas may be keeping there.
const MOST_OPERATIONS: usize = 4096;
const MOST_BYTES: usize = 256 << 20;

/// An expanded value stays a formula if it has more elements than this, and that has no more than so many operations.
const SMALL: usize = 1 << 16;
const MOST_KEPT: usize = 512;

/// An array of up to this many bytes keeps the copy on the host that it was made from, since it may be a setting to be read.
const TINY: usize = 256;

/// A value on a GPU.
pub(in crate::runtime) struct Queued {
    pub ty: Type,
    pub place: Place,
    /// It becomes a constant once it has been computed.
    formula: Mutex<Arc<Lazy>>,
    /// What the first read found.
    copy: OnceLock<Arc<Dense>>,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<Weak<Queued>>,
    bytes: usize,
}

thread_local! {
    static QUEUE: RefCell<Queue> = RefCell::default();
}

impl Queued {
    fn of(lazy: Arc<Lazy>, copy: OnceLock<Arc<Dense>>) -> Arc<Self> {
        Arc::new(Self {
            ty: lazy.value.ty,
            place: lazy.place.clone(),
            formula: Mutex::new(lazy),
            copy,
        })
    }

    pub fn new(lazy: Arc<Lazy>) -> Arc<Self> {
        let (is_computed, new) = (lazy.constant().is_some(), Self::of(lazy, OnceLock::new()));
        if !is_computed {
            _ = QUEUE.try_with(|queue| queue.borrow_mut().waiting.push(Arc::downgrade(&new)));
        }
        new
    }

    /// `array`, which is a copy of `source`, or is that.
    pub fn in_memory(array: Arc<Dense>, source: &Arc<Dense>, place: &Place) -> Arc<Self> {
        let is_kept = !source.is_on_gpu() && source.bytes().len() <= TINY;
        let bytes = array.ty().shape().reduced(array.stretched()).count() * array.dtype().bytes();
        _ = QUEUE.try_with(|queue| {
            let mut queue = queue.borrow_mut();
            queue.bytes =
                if queue.waiting.is_empty() { 0 } else { queue.bytes.saturating_add(bytes) };
        });
        Self::of(
            Lazy::constant_on(array, place),
            if is_kept { source.clone().into() } else { OnceLock::new() },
        )
    }

    /// Is told that it is the result of the operation `caller`, and runs this thread's list if that is long enough. A
    /// failure then waits for a read that it concerns.
    pub fn finish_call(&self, caller: Caller) {
        self.formula().blame(caller);
        // The steps within a user's call have no caller to blame yet, so they are given time to end.
        let most = if caller.is_internal() { 2 * MOST_OPERATIONS } else { MOST_OPERATIONS };
        let most_bytes =
            || self.place.gpu().map_or(0, |gpu| MOST_BYTES.min(gpu.memory_limit() / 4));
        let is_due = |queue: &Queue| {
            queue.waiting.len() >= most || queue.bytes > 0 && queue.bytes >= most_bytes()
        };
        if QUEUE.try_with(|queue| is_due(&queue.borrow())) == Ok(true) {
            _ = Self::run_all();
        }
    }

    /// Runs this thread's list.
    pub fn run_all() -> Result<()> {
        settle(&[], &take_waiting())
    }

    fn lock(&self) -> MutexGuard<'_, Arc<Lazy>> {
        self.formula.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn formula(&self) -> Arc<Lazy> {
        self.lock().clone()
    }

    /// Its elements where they are, which may be yet to arrive.
    pub fn array(self: &Arc<Self>) -> Result<Arc<Dense>> {
        compute(std::slice::from_ref(self))?;
        Ok(self.formula().constant().expect("it has been computed").clone())
    }

    /// Its elements on the host.
    pub fn download(self: &Arc<Self>) -> Result<Arc<Dense>> {
        self.copy.get().map_or_else(|| gpu::to_host(&self.array()?), |copy| Ok(copy.clone()))
    }

    /// The same, kept for the next read.
    pub fn read(self: &Arc<Self>) -> Result<&Arc<Dense>> {
        let copy = self.download()?;
        Ok(self.copy.get_or_init(|| copy))
    }
}

fn take_waiting() -> Vec<Arc<Queued>> {
    let queue = QUEUE.try_with(RefCell::take).unwrap_or_default();
    queue.waiting.iter().filter_map(Weak::upgrade).collect()
}

/// Computes `wanted`, and with them what this thread has waiting. If that fails, the cause may be one of the others, so
/// they are left as formulas.
pub(in crate::runtime) fn compute(wanted: &[Arc<Queued>]) -> Result<()> {
    if wanted.iter().all(|value| value.lock().constant().is_some()) {
        return Ok(());
    }
    let others = take_waiting();
    match settle(wanted, &others) {
        Err(_) if !others.is_empty() => settle(wanted, &[]),
        outcome => outcome,
    }
}

/// Computes all of `wanted`, and of `others` what is worth storing.
fn settle(wanted: &[Arc<Queued>], others: &[Arc<Queued>]) -> Result<()> {
    let values = Vec::from_iter(wanted.iter().chain(others).map(|value| (value, value.formula())));
    let (mut outputs, mut kept) = (Vec::new(), Vec::new());
    for (position, (_, formula)) in values.iter().enumerate() {
        match expanded_part(formula).filter(|_| position >= wanted.len()) {
            Some(part) => {
                outputs.extend(
                    part.iter().flat_map(|it| &it.value.inputs).filter(|it| !stays_formula(it)),
                );
                kept.extend(part);
            }
            None => outputs.push(formula),
        }
    }
    outputs.retain(|output| output.constant().is_none());
    for list in [&mut outputs, &mut kept] {
        list.sort_unstable_by_key(|lazy| lazy.value.serial);
        list.dedup_by_key(|lazy| lazy.value.serial);
    }
    let results = capture::evaluate(outputs.iter().map(|&output| output.clone()).collect())?;

    // What each formula becomes, by its serial. One that is both stored and a part of others is stored in those too.
    let mut successors = HashMap::new();
    for (output, result) in outputs.into_iter().zip(results) {
        successors.insert(output.value.serial, Lazy::constant_on(result, &output.place));
    }
    for lazy in kept {
        let inputs = lazy
            .value
            .inputs
            .iter()
            .map(|input| successors.get(&input.value.serial).unwrap_or(input).clone());
        let successor = lazy.with_inputs(inputs.collect());
        successors.entry(lazy.value.serial).or_insert(successor);
    }
    for (value, formula) in &values {
        // Another thread may have computed it meanwhile.
        if let (Some(successor), mut own) = (successors.get(&formula.value.serial), value.lock())
            && own.constant().is_none()
        {
            *own = successor.clone();
        }
    }
    Ok(())
}

fn stays_formula(lazy: &Lazy) -> bool {
    lazy.value.is_expanded() && lazy.value.count() > SMALL && lazy.constant().is_none()
}

/// If `lazy` is to stay a formula: itself, and the values behind it that do so too.
fn expanded_part(lazy: &Arc<Lazy>) -> Option<Vec<&Arc<Lazy>>> {
    // The more memory it would take, the longer its formula may grow.
    let most = MOST_KEPT.max(lazy.value.count() >> 12);
    let (mut part, mut waiting) = (HashMap::new(), vec![lazy]);
    while let Some(next) = waiting.pop() {
        if stays_formula(next) && part.insert(next.value.serial, next).is_none() {
            waiting.extend(&next.value.inputs);
        }
    }
    (1..=most).contains(&part.len()).then(|| part.into_values().collect())
}
