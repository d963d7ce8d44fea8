//! When a backward pass is lazy, and when it computes what it has put off.
//!
//! A gradient turns lazy where the forward pass was, so that all pairs of two lists are never stored,
//! and where it is large, so that its rules fuse. Whatever is made from it is lazy too. A long pass
//! would then become one huge formula that holds all its inputs, so it is computed every so often.

use super::{Link, Storage};
use crate::{Array, Backend};

/// The lazy steps that are fused together, unless more gradients than this are pending.
const MOST_STEPS: usize = 128;

/// The large gradients that formulas may keep in memory.
const MOST_HELD: usize = 4;

/// The lazy work since the pending gradients were last computed.
#[derive(Default)]
pub(super) struct Backlog {
    steps: usize,
    held: usize,
    /// Whether the last attempt to compute them found the pass inside lazy code. Every step is then
    /// lazy, so that formulas hold no more computed gradients, and the planner orders the work.
    is_blocked: bool,
}

impl Backlog {
    /// Makes `gradient`, which is that of `link`, lazy if it should be. Says whether it is.
    pub fn defers<B: Backend>(&mut self, link: &Link<B>, gradient: &mut Array<B>) -> bool {
        let is_lazy = self.is_blocked
            || gradient.is_lazy()
            || gradient.is_large()
            || B::Tape::is_virtual(link);
        if is_lazy {
            self.hold(gradient);
            self.steps += 1;
            *gradient = gradient.lazy();
        }
        is_lazy
    }

    /// Notes that `gradient` joins a formula.
    pub fn hold<B: Backend>(&mut self, gradient: &Array<B>) {
        self.held += usize::from(!gradient.is_lazy() && gradient.is_large());
    }

    /// Computes the `pending` gradients if enough work has piled up.
    ///
    /// That must wait while one of them is of a virtual array. It could be too large to store, and
    /// each part of the pass would compute the lazy forward pass again.
    pub fn force_if_due<B: Backend>(&mut self, pending: &mut <B::Tape as Storage<B>>::Pending) {
        if self.held <= MOST_HELD && self.steps <= MOST_STEPS.max(B::Tape::count(pending)) {
            return;
        }
        *self = Self::default();
        B::Tape::for_each(pending, &mut |link, _| self.is_blocked |= B::Tape::is_virtual(link));
        if !self.is_blocked {
            B::force(&mut |f| {
                B::Tape::for_each(pending, &mut |_, gradient| f(&mut gradient.value))
            });
        }
    }
}
