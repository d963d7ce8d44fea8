//! Models in which several names stand for one array.

use super::{Key, Name, Node, Parameters};
use crate::{Array, Caller, ErrorKind, Problem, Result};

/// A model with tied weights, such as a language model whose output layer is its embedding.
///
/// A plain clone of a weight is a second parameter, and the two drift apart. This holds each weight once,
/// and [`model`](Self::model) fills in the copies. So the gradients of all its uses add up, an optimiser
/// steps it once, and it is saved once, under its source's name. It loads from a file that has it under
/// either name, or the same under both.
///
/// ```
/// # use keepdim::prelude::*;
/// #[derive(Clone, Parameters)]
/// struct Model {
///     embed: Embedding,
///     head: Linear,
/// }
///
/// let init = &mut Init::new(0);
/// let model = Model { embed: Embedding::new(10, 4, init), head: Linear::new(4, 10, init) };
/// let mut tied = keepdim::Tied::new(model, &[("head.weight", "embed.weight")])?;
///
/// let (tokens, mut sgd) = (Tensor::new([1, 2]), Sgd::new(&tied, 0.1));
/// let loss = |model: Model| model.head.forward(&model.embed.forward(&tokens)).cross_entropy(&tokens);
/// let gradients = grad(|tied| loss(tied.model()), &tied);
/// sgd.step(&mut tied, &gradients)?;
///
/// let model = tied.model();
/// assert_eq!(model.head.weight.to_vec::<f32>()?, model.embed.weight.to_vec::<f32>()?);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Tied<M> {
    /// Its copies are absent, so that every walk passes over them.
    model: M,
    ties: &'static [(&'static str, &'static str)],
}

impl<M: Parameters + Clone> Tied<M> {
    /// Ties `model`. Each of `ties` is the name of a copy, and then that of its source. Both must be
    /// arrays of one dtype and shape, and no source may be a copy.
    #[track_caller]
    pub fn new(mut model: M, ties: &'static [(&'static str, &'static str)]) -> Result<Self> {
        let caller = Caller::of("Tied::new");
        for &(copy, source) in ties {
            let ty = |name: &'static str| {
                let missing = || Name::ROOT.then(Key::Field(name), 0).error(Problem::Missing);
                named(&model, name).ok_or_else(|| missing().blamed_on(caller))?.ty()
            };
            let times_copied = |name| ties.iter().filter(|tie| tie.0 == name).count();
            let error = if times_copied(copy) > 1 || times_copied(source) > 0 {
                ErrorKind::argument(
                    "a copy can have only one source, and cannot be a source itself",
                )
                .into()
            } else if ty(copy)? != ty(source)? {
                Name::ROOT.then(Key::Field(copy), 0).error(Problem::Mismatched)
            } else {
                continue;
            };
            return Err(error.blamed_on(caller));
        }
        model.visit_mut(|name, array| {
            if ties.iter().any(|(copy, _)| name.is(copy)) {
                *array = array.fail(ErrorKind::NoGradient);
            }
        });
        Ok(Self { model, ties })
    }

    /// The whole model, in which each copy is its source. It shares the elements, and so is cheap.
    #[must_use]
    pub fn model(&self) -> M {
        let mut model = self.model.clone();
        model.visit_mut(|name, array| {
            let tie = self.ties.iter().find(|(copy, _)| name.is(copy));
            if let Some(source) = tie.and_then(|(_, source)| named(&self.model, source)) {
                *array = source;
            }
        });
        model
    }
}

fn named<M: Parameters>(model: &M, wanted: &str) -> Option<Array<M::Backend>> {
    let mut found = None;
    model.visit(|name, array| {
        if name.is(wanted) {
            found = Some(array.clone());
        }
    });
    found
}

impl<M: Parameters> Parameters for Tied<M> {
    type Backend = M::Backend;

    fn child(&self, position: usize) -> Option<(Key, &Node<'_, M::Backend>)> {
        (position == 0).then_some((Key::Inner, &self.model))
    }

    fn child_mut(&mut self, position: usize) -> Option<(Key, &mut Node<'_, M::Backend>)> {
        (position == 0).then_some((Key::Inner, &mut self.model))
    }

    fn settings(&self, f: &mut dyn FnMut(&dyn core::fmt::Debug)) {
        if const { <M::Backend as crate::Backend>::DEFERS } {
            f(&self.ties);
        }
    }

    #[cfg(feature = "alloc")]
    fn ties(&self) -> &'static [(&'static str, &'static str)] {
        self.ties
    }
}
