//! A compiled graph, as users see it.

use super::executable::Executable;
use super::{Dyn, capture};
use crate::ir::Graph;
use crate::storage::{Dense, Place};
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
pub struct Plan(Arc<(Executable, Place)>);

impl Plan {
    /// The plan that [`eval`](Parameters::eval) would run for these tensors.
    pub fn of(tensors: &impl Parameters<Backend = Dyn>) -> Result<Self> {
        let mut outputs = Vec::new();
        tensors.visit(|_, tensor| {
            outputs.extend((!tensor.is_absent()).then(|| tensor.value().formula()))
        });
        let outputs = outputs.into_iter().collect::<Result<Vec<_>>>()?;
        let (graph, place) = (capture::graph(&outputs, None)?, capture::target(&outputs)?);
        Ok(Self(Arc::new((Executable::new(graph, &place, false)?, place))))
    }

    /// The number of steps. Each is one fused loop, one call of a kernel, or several of those
    /// that share a pass over memory. On a GPU, each is one dispatch, or one call of the host.
    pub fn steps(&self) -> usize {
        self.0.0.size()[0]
    }

    /// The most bytes that the results of its steps hold at one time. A loop also has working
    /// memory: a tile for each live value, and some copies of the results that it reduces to.
    pub fn peak_bytes(&self) -> usize {
        self.0.0.size()[1]
    }

    /// The plan of a traced function.
    pub(super) fn new(graph: Graph, place: Place) -> Result<Self> {
        Ok(Self(Arc::new((Executable::new(graph, &place, true)?, place))))
    }

    /// The outputs, given arguments of the types that were traced.
    pub(super) fn run(&self, arguments: &[Arc<Dense>]) -> Result<Vec<Arc<Dense>>> {
        let (executable, place) = &*self.0;
        executable.run(place, arguments, Vec::new())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
