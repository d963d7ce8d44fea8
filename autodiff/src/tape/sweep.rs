//! The backward pass: the only code that accumulates gradients.

use super::backlog::Backlog;
use super::sparse::is_sparse;
use super::{Backward, Custom, Levels, Link, Storage, Time};
use crate::backend::{MAX_INPUTS, Rule, Saves};
use crate::{Array, Backend, Device, ErrorKind};
use core::fmt;

/// What one backward pass is for.
#[derive(Clone, Copy)]
pub struct Pass {
    /// The level of the variables whose gradients it finds.
    pub level: Time,
    /// Whether the pass will itself be transposed, to give forward mode.
    pub is_transposed: bool,
    /// Its steps are recorded where they depend on a level below this.
    pub outer: Time,
}

impl Pass {
    pub fn at(level: Time) -> Self {
        Self { level, is_transposed: false, outer: level }
    }

    fn reaches(self, levels: Levels) -> bool {
        levels.lowest <= self.level && self.level <= levels.highest
    }

    /// `array`, detached unless a derivative that encloses this pass depends on it.
    pub fn release<B: Backend>(self, mut array: Array<B>) -> Array<B> {
        if array.link.as_ref().is_some_and(|link| B::Tape::header(link).levels.lowest >= self.outer)
        {
            array.link = None;
        }
        array
    }
}

/// What a derivative rule knows of the operation that it differentiates.
pub struct Saved<B: Backend> {
    device: Device<B>,
    pub(super) link: Link<B>,
    wrt: usize,
    pass: Pass,
    /// Whether the gradient is lazy, so that what was saved must be too.
    is_lazy: bool,
}

impl<B: Backend> Saved<B> {
    /// The position of the input that the rule is being asked about.
    pub fn wrt(&self) -> usize {
        self.wrt
    }

    /// The input at `position`.
    pub fn input(&self, position: usize) -> Array<B> {
        if position >= self.inputs() {
            return self.missing();
        }
        self.restore(position, B::Tape::parent(&self.link, position))
    }

    /// The result.
    pub fn output(&self) -> Array<B> {
        self.restore(MAX_INPUTS, Some(self.link.clone()))
    }

    /// The input at `position`, with its link even if no enclosing derivative needs that.
    pub(crate) fn linked_input(&self, position: usize) -> Array<B> {
        Array { link: B::Tape::parent(&self.link, position), ..self.input(position) }
    }

    pub(crate) fn pass(&self) -> Pass {
        self.pass
    }

    pub(crate) fn inputs(&self) -> usize {
        B::Tape::header(&self.link).inputs
    }

    fn restore(&self, position: usize, link: Option<Link<B>>) -> Array<B> {
        match B::Tape::saved(&self.link, position) {
            Some(value) if B::DEFERS && self.is_lazy => {
                self.pass.release(Array { value, link }.lazy())
            }
            Some(value) => self.pass.release(Array { value, link }),
            None => self.missing(),
        }
    }

    pub(crate) fn missing(&self) -> Array<B> {
        self.refuse("a rule asked for an input that the operation does not have")
    }

    pub(crate) fn refuse(&self, reason: &'static str) -> Array<B> {
        self.device.fail(ErrorKind::derivative(reason).into())
    }
}

impl<B: Backend> fmt::Debug for Saved<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saved").field("wrt", &self.wrt).finish_non_exhaustive()
    }
}

/// A backward pass in progress.
pub struct Sweep<B: Backend> {
    device: Device<B>,
    pass: Pass,
    pub(super) pending: <B::Tape as Storage<B>>::Pending,
    backlog: Backlog,
    #[cfg(feature = "alloc")]
    pub(super) waiting: alloc::vec::Vec<super::products::Waiting<B>>,
}

impl<B: Backend> Sweep<B> {
    pub fn new(device: Device<B>, pass: Pass) -> Self {
        Self {
            pending: B::Tape::pending(&device.0),
            device,
            pass,
            backlog: Backlog::default(),
            #[cfg(feature = "alloc")]
            waiting: Default::default(),
        }
    }

    fn wants(&self, link: &Link<B>) -> bool {
        self.pass.reaches(B::Tape::header(link).levels)
    }

    /// Adds to the gradient of an entry.
    pub fn add(&mut self, link: Link<B>, gradient: Array<B>) {
        if self.wants(&link) {
            let gradient = if B::BATCHES { gradient.summed_for(&link) } else { gradient };
            let sum = match B::Tape::take(&mut self.pending, &link) {
                Some(earlier) => {
                    if B::DEFERS && earlier.is_lazy() {
                        self.backlog.hold(&gradient);
                    }
                    earlier + gradient
                }
                None => gradient,
            };
            B::Tape::put(&mut self.pending, link, sum);
        }
    }

    /// Passes every gradient back until only those of the variables are left. An entry that
    /// nothing else holds is freed, with what it saved, as soon as it is done.
    pub fn run(&mut self) {
        self.run_above(0);
    }

    /// As [`run`](Self::run), for just the entries whose ids are above `floor`.
    #[inline(always)]
    pub fn run_above(&mut self, floor: Time) {
        B::backward_pass(|| self.visit_above(floor));
    }

    fn visit_above(&mut self, floor: Time) {
        let mut id = Time::MAX;
        while let Some(link) = B::Tape::newest_below(&self.pending, id) {
            let header = B::Tape::header(&link);
            let step = B::Tape::step(&link);
            id = header.id;
            if id <= floor {
                break;
            }
            #[cfg(feature = "alloc")]
            if B::ACCUMULATES {
                self.catch_up(Some(id));
            }
            if matches!(step, Backward::Variable) && header.levels.highest == self.pass.level {
                continue;
            }
            if B::DEFERS {
                self.backlog.force_if_due::<B>(&mut self.pending);
            }
            let mut gradient = B::Tape::take(&mut self.pending, &link);
            let is_lazy =
                B::DEFERS && gradient.as_mut().is_some_and(|g| self.backlog.defers(&link, g));
            let mut at =
                Saved { device: self.device.clone(), link, wrt: 0, pass: self.pass, is_lazy };
            if let Backward::Solve(solver, rule) = &step {
                if let Some(g) = gradient {
                    rule(solver, g, &at, self);
                }
                continue;
            }
            if let Backward::Joint(op, rule) = &step
                && <B::Tape as Storage<B>>::HAS_JOINT_RULES
            {
                gradient.into_iter().for_each(|g| rule(op, g, &at, self));
                continue;
            }
            let parent = |sweep: &Self, at: &Saved<B>, k| {
                B::Tape::parent(&at.link, k).filter(|link| sweep.wants(link))
            };
            let last = (0..header.inputs).rfind(|&k| parent(self, &at, k).is_some());
            for wrt in 0..header.inputs {
                let Some(parent) = parent(self, &at, wrt) else { continue };
                // The last rule owns the gradient, and so may write over it.
                if let Some(g) = if Some(wrt) == last { gradient.take() } else { gradient.clone() }
                {
                    at.wrt = wrt;
                    match &step {
                        Backward::Primitive(op, _) if B::ACCUMULATES && is_sparse(op, &g) => {
                            self.add_sparse(parent, op, g, &at);
                        }
                        #[cfg(feature = "alloc")]
                        _ if B::ACCUMULATES && self.postpones(&parent, &step, &g, &at) => {}
                        _ => self.add(parent, if g.is_failed() { g } else { step.pull(g, &at) }),
                    }
                }
            }
        }
        #[cfg(feature = "alloc")]
        if B::ACCUMULATES {
            self.catch_up(None);
        }
    }

    /// The gradient of a variable, if any reached it.
    pub fn gradient(&mut self, variable: &Array<B>) -> Option<Array<B>> {
        let link = variable.link.as_ref()?;
        let gradient = B::Tape::take(&mut self.pending, link)?;
        // The same variable may stand twice in a structure.
        B::Tape::put(&mut self.pending, link.clone(), gradient.clone());
        Some(gradient)
    }
}

impl<B: Backend> Backward<B> {
    pub(crate) fn primitive<P: Rule>(primitive: P) -> Self {
        Self::Primitive(primitive.into(), |op, g, at| P::from_op(op).rule(g, at))
    }

    pub(crate) fn custom(custom: Custom<B>) -> Self {
        Self::Custom(custom, Custom::pull)
    }

    fn pull(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        match self {
            Self::Variable | Self::Joint(..) | Self::Solve(..) => g,
            Self::Primitive(op, rule) => rule(op, g, at),
            Self::Custom(custom, pull) => pull(custom, g, at),
            Self::Rebatch(step, rule) if B::BATCHES => rule(step, g, at),
            Self::Rebatch(..) => g,
        }
    }
}

impl<B: Backend> Custom<B> {
    fn pull(&self, g: Array<B>, at: &Saved<B>) -> Array<B> {
        match *self {
            Self::Rule(rule) if !at.pass.is_transposed => {
                (rule.backward)(g, at).shaped_like(&at.input(at.wrt))
            }
            Self::Rule(rule) => {
                let Some(forward) = rule.forward else {
                    return at.refuse(
                        "forward mode through a custom rule needs `CustomRule::with_forward`",
                    );
                };
                let entry = Array { value: g.value.clone(), link: Some(at.link.clone()) };
                let step = Self::Transposable { wrt: at.wrt as u8, forward, level: at.pass.level };
                let input = at.input(at.wrt).detach();
                // A shut gate gives zeros that are in the same batches as the input.
                let zeros = if B::BATCHES {
                    input.clone().gate(&input.zeros_like())
                } else {
                    input.zeros_like()
                };
                zeros.record(&Backward::custom(step), &[&g, &entry], Saves::NOTHING)
            }
            Self::Transposable { wrt, forward, level } => match B::Tape::parent(&at.link, 1) {
                Some(link) if at.wrt == 0 => {
                    let at = Saved {
                        device: at.device.clone(),
                        link,
                        wrt: wrt.into(),
                        pass: Pass::at(level),
                        is_lazy: at.is_lazy,
                    };
                    forward(g, &at).shaped_like(&at.output())
                }
                _ => at.missing(),
            },
        }
    }
}

impl<B: Backend> Array<B> {
    /// The result of a user's rule, which fails unless it has the type of `other`.
    fn shaped_like(self, other: &Self) -> Self {
        match (self.ty(), other.ty()) {
            (Ok(found), Ok(expected)) => {
                found.require(&expected).map_or_else(|kind| self.fail(kind), |()| self.clone())
            }
            _ => self,
        }
    }
}
