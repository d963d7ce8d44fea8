//! A compiled graph, as users see it.

use super::{Dyn, capture};
use crate::cpu::fused::Executable;
use crate::ir::Graph;
use crate::storage::Dense;
use crate::{Parameters, Result};
use std::fmt;
use std::sync::Arc;

/// The steps that compute some lazy tensors, or a [`jit`](crate::jit) function. Print it to see what
/// was fused. The text is for people, and may change.
///
/// ```
/// # use keepdim::{Plan, prelude::*};
/// let x = Tensor::normal([100, 3], F32, &mut Rng::new(0)).lazy();
/// let density = (-(x.unsqueeze(1) - &x).square().sum(-1)).exp().sum(1);
/// let plan = Plan::of(&density)?;
/// assert_eq!((plan.steps(), plan.peak_bytes()), (1, 400));
/// println!("{plan}");
/// # Ok::<(), keepdim::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan(Arc<Executable>);

impl Plan {
    /// The plan that [`eval`](Parameters::eval) would run for these tensors.
    pub fn of(tensors: &impl Parameters<Backend = Dyn>) -> Result<Self> {
        let mut outputs = Vec::new();
        tensors.visit(|_, tensor| {
            outputs.extend((!tensor.is_absent()).then(|| tensor.value().formula()))
        });
        let graph = capture::graph(&outputs.into_iter().collect::<Result<Vec<_>>>()?, None)?;
        Ok(Self(Arc::new(Executable::new(graph)?)))
    }

    /// The number of steps. Each is one fused loop, one call of a kernel, or several of those
    /// that share a pass over memory.
    pub fn steps(&self) -> usize {
        self.0.step_count()
    }

    /// The most bytes that the results of its steps hold at one time. A loop also has working
    /// memory: a tile for each live value, and some copies of the results that it reduces to.
    pub fn peak_bytes(&self) -> usize {
        self.0.peak_bytes()
    }

    /// The plan of a traced function.
    pub(super) fn new(graph: Graph) -> Result<Self> {
        Ok(Self(Arc::new(Executable::for_many_runs(graph)?)))
    }

    /// The outputs, given arguments of the types that were traced.
    pub(super) fn run(&self, arguments: &[Arc<Dense>]) -> Result<Vec<Arc<Dense>>> {
        self.0.run(arguments)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
