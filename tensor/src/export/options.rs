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
