//! Which levels a heap entry depends on, and whether they are open.
//!
//! Derivatives on different threads begin and end in any order, so each level has its own counter.

use alloc::{sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Scope {
    level: u64,
    /// How many times it has been opened and not yet closed.
    openings: AtomicUsize,
}

impl Scope {
    #[inline]
    fn is_open(&self) -> bool {
        self.level == 0 || self.openings.load(Relaxed) > 0
    }
}

/// One scope for each level. Most entries share the list of one of their inputs.
#[derive(Clone)]
pub(super) struct Scopes(Arc<[Arc<Scope>]>);

impl Scopes {
    /// Those of a new variable at `level`, which comes first. `outer` are those of its value.
    pub fn of_variable(level: u64, outer: Option<&Self>) -> Self {
        let own = Arc::new(Scope { level, openings: AtomicUsize::new(0) });
        Self([own].into_iter().chain(outer.into_iter().flat_map(Self::open).cloned()).collect())
    }

    /// Opens or closes a variable's own level.
    pub fn set_open(&self, is_open: bool) {
        if let Some(own) = self.0.first() {
            own.openings.fetch_add(if is_open { 1 } else { usize::MAX }, Relaxed);
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.open().next().is_some()
    }

    /// The open scopes of all of `lists`.
    pub fn union<'a>(lists: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let mut others = lists.clone();
        if let Some(first) = others.next()
            && others.flat_map(Self::open).all(|scope| has_level(&first.0, scope))
        {
            return first.clone();
        }
        let mut union = Vec::new();
        for scope in lists.flat_map(Self::open) {
            if !has_level(&union, scope) {
                union.push(scope.clone());
            }
        }
        Self(union.into())
    }

    fn open(&self) -> impl Iterator<Item = &Arc<Scope>> {
        self.0.iter().filter(|scope| scope.is_open())
    }
}

fn has_level(scopes: &[Arc<Scope>], wanted: &Scope) -> bool {
    scopes.iter().any(|scope| scope.level == wanted.level)
}
