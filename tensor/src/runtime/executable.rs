//! A graph, compiled for the CPU or for a GPU.

use crate::Result;
use crate::cpu::fused;
use crate::ir::Graph;
use crate::storage::{Dense, Place};
use std::fmt;
use std::sync::Arc;

pub(super) enum Executable {
    Cpu(fused::Executable),
    #[cfg(feature = "gpu")]
    Gpu(crate::gpu::Executable),
}

impl Executable {
    /// If it `is_kept`, it will run many times on the same constants, which repays packing or uploading those.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables, unused_mut))]
    pub fn new(mut graph: Graph, place: &Place, is_kept: bool) -> Result<Self> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = place.gpu() {
            for value in graph.values.iter_mut().filter(|_| is_kept) {
                if let crate::ir::Kind::Constant(dense) = &mut value.kind
                    && !dense.is_on_gpu()
                {
                    *dense = crate::gpu::to_gpu(dense, gpu)?;
                }
            }
            return crate::gpu::Executable::new(graph, gpu.abilities).map(Self::Gpu);
        }
        if is_kept {
            fused::Executable::for_many_runs(graph)
        } else {
            fused::Executable::new(graph)
        }
        .map(Self::Cpu)
    }

    /// The outputs, given arguments of the types in the graph, or else the `constants` for its stand-ins. On the CPU, each of
    /// those is freed after its last use.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    pub fn run(
        &self,
        place: &Place,
        arguments: &[Arc<Dense>],
        constants: Vec<Arc<Dense>>,
    ) -> Result<Vec<Arc<Dense>>> {
        match self {
            Self::Cpu(plan) if constants.is_empty() => plan.run(arguments),
            Self::Cpu(plan) => plan.run_for(constants),
            #[cfg(feature = "gpu")]
            Self::Gpu(plan) => {
                plan.run(place.gpu().expect("it was compiled for there"), arguments, &constants)
            }
        }
    }

    /// Whether it can run at `place`.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    pub fn suits(&self, place: &Place) -> bool {
        match self {
            #[cfg(feature = "gpu")]
            Self::Gpu(plan) => place.gpu().is_some_and(|gpu| plan.suits(gpu)),
            #[cfg(feature = "gpu")]
            Self::Cpu(_) => place.is_host(),
            #[cfg(not(feature = "gpu"))]
            Self::Cpu(_) => true,
        }
    }

    /// Its number of steps, and the most bytes that their results hold at one time.
    pub fn size(&self) -> [usize; 2] {
        match self {
            Self::Cpu(plan) => [plan.step_count(), plan.peak_bytes()],
            #[cfg(feature = "gpu")]
            Self::Gpu(plan) => [plan.step_count(), plan.peak_bytes()],
        }
    }
}

impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(plan) => plan.fmt(f),
            #[cfg(feature = "gpu")]
            Self::Gpu(plan) => plan.fmt(f),
        }
    }
}
