//! The project's own cases.

/// A file of cases.
#[derive(Clone, Copy, Debug)]
pub struct Suite<'a> {
    /// What it is called.
    pub name: &'a str,
    /// Its text, with one case a line, in JSON.
    pub lines: &'a str,
}

/// The project's own cases. The last suite, `large`, is slow on naive loops.
pub const SUITES: &[Suite<'static>] = &[
    Suite { name: "core", lines: include_str!("../cases/core.jsonl") },
    Suite { name: "ops", lines: include_str!("../cases/ops.jsonl") },
    Suite { name: "chains", lines: include_str!("../cases/chains.jsonl") },
    Suite { name: "edges", lines: include_str!("../cases/edges.jsonl") },
    Suite { name: "refusals", lines: include_str!("../cases/refusals.jsonl") },
    Suite { name: "large", lines: include_str!("../cases/large.jsonl") },
];

/// Cases for linear algebra, Fourier transforms, updates and the larger layers. They need primitives that [`SUITES`] does
/// not, and so stand apart: a back end that passes those goes on passing them.
pub const NUMERICS: Suite<'static> =
    Suite { name: "numerics", lines: include_str!("../cases/numerics.jsonl") };
