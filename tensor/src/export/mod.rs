//! Turns a function into one `no_std` Rust module, with no heap and a fixed arena.
//!
//! ```
//! use keepdim::export::Export;
//! use keepdim::prelude::*;
//!
//! let layer = Linear::new(4, 2, &mut Init::new(0));
//! let export = Export::new(|x| Ok(layer.forward(x).relu()), &Tensor::zeros([1, 4], F32))?;
//! assert_eq!(export.arena_bytes(), 24);
//! assert!(export.source().contains("pub input: &'a mut [f32; 4]"));
//! # Ok::<(), keepdim::export::Error>(())
//! ```
//!
//! The module depends on `keepdim-kernels`, and on `keepdim-autodiff` if it has scalar functions.
//! It works as a file of its own or through `include!`, and has:
//!
//! | item | what it is |
//! |---|---|
//! | `Model::new()` | The arena. It is `const` and all zeros, so a `static` of it takes no flash. |
//! | `model.inputs()` | A struct with a `&mut [T; N]` for each input, in row-major order. A run overwrites them. |
//! | `model.run()` | Computes a struct with a `&[T; N]` for each output. It takes each [scalar function](Export::functions). |
//! | `model.state()`, `model.reset()` | For [`Export::with_state`], and models that have state: the arrays that runs carry on, and a way back to their first values |
//! | `ARENA_BYTES` | The size of the arena |
//! | `INPUTS`, `OUTPUTS`, `STATE` | The name and the shape of each array |
//!
//! A `bool` is a `u8` that is 0 or 1. Some [`Options`] add to these items.

// `program` lays a graph out as instructions over arrays. `detach` copies slices that would hold large arrays. `plan` chooses, by the estimates of `cost`, which of them
// run a strip of `rows` at a time, and `chain` schedules those. `allocate` gives the arrays their places in the arena, with
// `arena` and `scratch`. `calls` writes each instruction, `scan` and `strips` the loops, and `body` the whole run. Constants go to
// `statics` or to `weights`. `module` writes the text around, with the structs of `side` and `model`.
mod allocate;
mod arena;
mod body;
mod calls;
mod chain;
mod cost;
mod detach;
mod literal;
mod model;
mod module;
mod options;
mod plan;
mod port;
mod program;
mod rows;
mod scan;
mod scratch;
mod side;
mod statics;
mod strips;
mod traced;
mod weights;

use crate::{Dyn, Parameters};
pub use options::Options;
pub use port::Port;
use program::Program;
use std::fmt;
pub(crate) use traced::{Ports, Traced};

/// A function as the source of a module. The same function always gives the same text.
#[derive(Clone)]
pub struct Export {
    source: String,
    arena_bytes: usize,
    constant_bytes: usize,
    ports: Ports,
    functions: Vec<&'static str>,
    weights: Option<Vec<u8>>,
    layers: Vec<String>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) options: Options,
}

impl Export {
    /// Exports `f` for arguments of the types of `x`, whose elements do not matter.
    ///
    /// `f` is traced as by [`jit`](crate::jit), so it cannot read elements. The tensors that it
    /// captures, such as weights, become constants.
    pub fn new<X, Y>(f: impl FnOnce(&X) -> crate::Result<Y>, x: &X) -> Result<Self, Error>
    where
        X: Parameters<Backend = Dyn> + Clone,
        Y: Parameters<Backend = Dyn> + Clone,
    {
        Options::new().export(f, x)
    }

    /// As [`new`](Self::new), for a function that also changes some `state`, such as a model and its
    /// optimiser. That stays in the arena from run to run, and starts as it is here. A run that
    /// fails leaves all of it as it was.
    pub fn with_state<S, X, Y>(
        f: impl FnOnce(&mut S, &X) -> crate::Result<Y>,
        state: &S,
        x: &X,
    ) -> Result<Self, Error>
    where
        S: Parameters<Backend = Dyn> + Clone,
        X: Parameters<Backend = Dyn> + Clone,
        Y: Parameters<Backend = Dyn> + Clone,
    {
        Options::new().export_with_state(f, state, x)
    }

    /// Lays out the program, and writes the text.
    pub(crate) fn of_traced(traced: Traced, options: &Options) -> Result<Self, Error> {
        let mut problems = options.problems();
        program::check_sizes(&traced.graph, &mut problems);
        if !problems.is_empty() {
            return Err(Error::listing(problems));
        }
        let interpreted = traced.interpreted_bytes();
        let Traced { graph, ports, first_state, headings } = traced;
        let types = |ports: &[Port]| Vec::from_iter(ports.iter().map(|port| *port.ty()));
        let program = Program::new(graph, &types(&ports.state), &types(&ports.inputs), options)
            .map_err(|error| Error::of(Vec::new(), error))?
            .plan(options, interpreted);
        if let Some(bound) = options.max_ram.filter(|&bound| program.words > bound / 8) {
            let least = program.words.saturating_mul(8);
            let problem =
                format!("no plan fits in {bound} bytes of RAM: the least arena is {least} bytes");
            return Err(Error { least_ram: Some(least), ..Error::of(Vec::new(), problem) });
        }
        module::write(&program, ports, &first_state, &headings, options)
    }

    /// The text of the module.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The file that the module reads its weights from, if it [has one](Options::with_weights_file).
    pub fn weights_file(&self) -> Option<&[u8]> {
        self.weights.as_deref()
    }

    /// The name of each layer that the module's [hook](Options::with_hook) is told of, if it has one.
    pub fn layers(&self) -> &[String] {
        &self.layers
    }

    /// The RAM that the module needs, apart from the stack. It holds the inputs and outputs too.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// The flash that its weights and other constants take.
    pub fn constant_bytes(&self) -> usize {
        self.constant_bytes
    }

    /// The fields of the module's `Inputs`.
    pub fn inputs(&self) -> &[Port] {
        &self.ports.inputs
    }

    /// The fields of its `Outputs`.
    pub fn outputs(&self) -> &[Port] {
        &self.ports.outputs
    }

    /// The fields of its `State`.
    pub fn state(&self) -> &[Port] {
        &self.ports.state
    }

    /// The type name of each scalar function that `run` takes, in order. A compiled function has no
    /// source to write out, so the firmware passes it in, with its constants.
    pub fn functions(&self) -> &[&'static str] {
        &self.functions
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Export");
        fields
            .field("arena_bytes", &self.arena_bytes)
            .field("ports", &self.ports)
            .finish_non_exhaustive()
    }
}

/// All the reasons why a function cannot be exported.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    problems: Vec<String>,
    least_ram: Option<usize>,
}

impl Error {
    pub(crate) fn of(mut problems: Vec<String>, last: impl ToString) -> Self {
        problems.push(last.to_string());
        Self::listing(problems)
    }

    fn listing(problems: Vec<String>) -> Self {
        Self { problems, least_ram: None }
    }

    /// If the [bound on RAM](Options::with_max_ram) is too small, the least that is not.
    pub fn least_ram(&self) -> Option<usize> {
        self.least_ram
    }

    /// One sentence for each.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the function cannot be exported:")?;
        self.problems.iter().try_for_each(|problem| write!(f, "\n  {problem}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
