//! The GPU as a target: compiles a graph to compute shaders in WGSL, and runs them.
//!
//! | file | compiles |
//! |---|---|
//! | `prepare` | The graph to one that suits a GPU |
//! | `doubts` | Its indices and divisors to more outputs, which the host checks later |
//! | `compile` | Its tasks to pieces of work |
//! | `part` | A fused loop to terms and outputs that a shader can hold |
//! | `split` | That to several, if it reduces along different axes or passes the adapter's limits |
//! | `geometry` | A part's space to threads and workgroups |
//! | `group` | Parts over the same rows, or a product and its epilogue, to one dispatch |
//!
//! | file | writes |
//! |---|---|
//! | `shader`, `library` | Bindings and parameters, and the functions in `wgsl` that a shader calls |
//! | `nest`, `terms`, `reducer` | The shader of a group of loops |
//! | `kernels` | Those of products, attention, sorting and the other primitives that are no loops |
//!
//! `run` runs the result, and `print` shows it. `scalar` turns a user's scalar function into a formula.

/// Adds formatted text to the entry point of a shader.
macro_rules! emit {
    ($shader:expr, $($text:tt)*) => { $shader.line(&format!($($text)*)) };
}

mod compile;
mod doubts;
mod geometry;
mod group;
mod kernels;
mod library;
mod nest;
mod part;
mod prepare;
mod print;
mod reducer;
mod run;
pub(crate) mod scalar;
mod shader;
mod split;
mod terms;

use crate::cpu;
use crate::ir::{Id, Kind};
use crate::loops::{Operand, Slot};
pub(crate) use kernels::attention::fits_attention;
pub(crate) use prepare::stores_scatter;
pub(crate) use run::{to_gpu, to_host};
use shader::{Kernel, Slots};

type Result<T = ()> = std::result::Result<T, crate::ErrorKind>;

/// A compiled graph. It holds no device, and runs on any that has the abilities that it was compiled for.
pub(crate) struct Executable {
    slots: Slots,
    /// The slots that are filled from the start, each by an argument or a constant.
    given: Vec<(Slot, Id, Kind)>,
    /// Each with the slots that are freed after it.
    steps: Vec<(Step, Vec<Slot>)>,
    /// The graph's outputs, and then the number for each check.
    outputs: Vec<Operand>,
    dependencies: doubts::Dependencies,
}

enum Step {
    Dispatch(Kernel),
    /// What has no shader: its inputs are downloaded, and its result is uploaded.
    Host(Box<HostCall>),
    /// The second slot takes over the buffer of the first, to update it in place.
    Reuse(Slot, Slot),
}

struct HostCall {
    id: Id,
    name: &'static str,
    inputs: Vec<Operand>,
    result: Slot,
    plan: cpu::fused::Executable,
}

impl Step {
    /// Each slot that it uses, and whether it writes that.
    fn slots(&self) -> Vec<(Slot, bool)> {
        match self {
            Self::Dispatch(kernel) => kernel.slots(),
            Self::Host(call) => {
                call.inputs.iter().map(|it| (it.slot, false)).chain([(call.result, true)]).collect()
            }
            &Self::Reuse(from, to) => vec![(from, false), (to, true)],
        }
    }
}
