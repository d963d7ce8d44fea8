//! The choices that a user has in how a module is made.

use super::{Error, Export, Traced};
use crate::runtime::Purpose;
use crate::{Dyn, Parameters, Tensor};

/// How to make a module. An imported model takes these in its `export_with`.
///
/// ```
/// use keepdim::export::Options;
/// use keepdim::prelude::*;
///
/// let (layer, x) = (Linear::new(4, 2, &mut Init::new(0)), Tensor::zeros([1, 4], F32));
/// let within = |bytes| Options::new().with_max_ram(bytes).export(|x| Ok(layer.forward(x)), &x);
/// assert!(within(64)?.arena_bytes() <= 64);
/// assert_eq!(within(8).unwrap_err().least_ram(), Some(24));
/// # Ok::<(), keepdim::export::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(super) max_ram: Option<usize>,
    pub(super) has_small_code: bool,
    pub(super) has_shared_arena: bool,
    pub(super) has_weights_file: bool,
    pub(crate) has_hook: bool,
    pub(crate) arena_section: Option<String>,
    pub(super) weights_section: Option<String>,
}

impl Options {
    /// The options of [`Export::new`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Bounds the [arena](Export::arena_bytes). The module is the fastest that fits, and may run chains of layers a
    /// strip of rows at a time. If none fits, the error has the [least bound](Error::least_ram) that one does.
    pub fn with_max_ram(mut self, bytes: usize) -> Self {
        self.max_ram = Some(bytes);
        self
    }

    /// Chooses size over speed for floats. Their operations then share a few short loops, which saves some kilobytes of
    /// flash and takes several times the instructions.
    pub fn with_small_code(mut self) -> Self {
        self.has_small_code = true;
        self
    }

    /// The module runs in an arena that its caller lends, so that several can share one. `Model::new` then takes that, and
    /// for a model with state also a `Saved`, which keeps the state between runs.
    pub fn with_shared_arena(mut self) -> Self {
        self.has_shared_arena = true;
        self
    }

    /// As [`with_shared_arena`](Self::with_shared_arena), and the module's `arena()` gives one in the link section of this
    /// `name`. Start-up code need not clear that.
    pub fn with_arena_section(mut self, name: impl Into<String>) -> Self {
        self.arena_section = Some(name.into());
        self.with_shared_arena()
    }

    /// Places the weights and the other constants in the link section of this `name`.
    pub fn with_weights_section(mut self, name: impl Into<String>) -> Self {
        self.weights_section = Some(name.into());
        self
    }

    /// The weights and their scales go to a [file of their own](Export::weights_file), which the module's `Weights::open` checks
    /// and each run reads in place. A retrained model of the same structure gives the same module, and another file.
    pub fn with_weights_file(mut self) -> Self {
        self.has_weights_file = true;
        self
    }

    /// The module's `run` takes a function, and calls it before and after each [layer](Export::layers).
    pub fn with_hook(mut self) -> Self {
        self.has_hook = true;
        self
    }

    /// What is wrong with them. The name of a section ends up in an assembler's hands, and so has no odd characters.
    pub(super) fn problems(&self) -> Vec<String> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._$,-".contains(it);
        let names = [&self.arena_section, &self.weights_section].into_iter().flatten();
        let bad = names.filter(|name| name.is_empty() || !name.chars().all(is_plain));
        let mut problems = Vec::from_iter(bad.map(|name| {
            format!(
                "the name of a section must be letters, digits and ._$,- and so cannot be {name:?}"
            )
        }));
        if self.arena_section.is_some() && self.arena_section == self.weights_section {
            problems.push(
                "the arena is written and the weights are not, so they need two sections".into(),
            );
        }
        problems
    }

    /// [`Export::new`], with these options.
    pub fn export<X, Y>(
        &self,
        f: impl FnOnce(&X) -> crate::Result<Y>,
        x: &X,
    ) -> Result<Export, Error>
    where
        X: Parameters<Backend = Dyn> + Clone,
        Y: Parameters<Backend = Dyn> + Clone,
    {
        self.export_with_state(|_, x| f(x), &None::<Tensor>, x)
    }

    /// [`Export::with_state`], with these options.
    pub fn export_with_state<S, X, Y>(
        &self,
        f: impl FnOnce(&mut S, &X) -> crate::Result<Y>,
        state: &S,
        x: &X,
    ) -> Result<Export, Error>
    where
        S: Parameters<Backend = Dyn> + Clone,
        X: Parameters<Backend = Dyn> + Clone,
        Y: Parameters<Backend = Dyn> + Clone,
    {
        Export::of_traced(Traced::of_function(f, state, x, Purpose::Export)?, self)
    }
}
