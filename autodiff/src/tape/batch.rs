//! `vmap`, as the tape sees it.
//!
//! Inside `vmap`, a value holds every sample of a [`Batch`], and has the type of one. Only the back end knows that, so
//! every operation and every rule works on it unchanged. This file has the three steps that change which batches a value
//! belongs to, and each one's rule is another of them.

use super::{Backward, Link, Saved, Storage};
use crate::backend::Saves;
use crate::parameters::{Node, walk, walk_mut};
use crate::{Array, Backend, Caller, Error, ErrorKind, Parameters, Result};
use keepdim_shape::Need;

/// The samples of one call of `vmap`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    /// A later call has a higher level.
    pub level: u64,
    /// The number of samples.
    pub size: usize,
}

/// A step into a batch, or out of it. A value that is not in the batch is the same for each sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rebatch {
    /// The first axis becomes the samples.
    Enter,
    /// The samples become a first axis.
    Stack,
    /// The samples are added up.
    Sum,
}

impl<B: Backend> Array<B> {
    fn rebatched(&self, how: Rebatch, batch: Batch) -> Self {
        if self.is_failed() {
            return self.detach();
        }
        let step =
            Backward::Rebatch((how, batch), |&(how, batch), g: Self, _: &Saved<B>| match how {
                Rebatch::Enter => g.rebatched(Rebatch::Stack, batch),
                Rebatch::Stack => g.rebatched(Rebatch::Enter, batch),
                // Each sample gets all of `g`.
                Rebatch::Sum => g.in_batch(batch),
            });
        match B::rebatch(&self.value, how, batch) {
            Ok(value) => Self::from_value(value).record(&step, &[self], Saves::NOTHING),
            Err(kind) => self.fail(kind),
        }
    }

    /// A copy for each sample. It goes by way of one axis, which leaves room for the batch's at any rank.
    fn in_batch(&self, batch: Batch) -> Self {
        let shape = self.known().shape;
        let copies = self.reshape([shape.count()]).broadcast_to([batch.size, shape.count()]);
        copies.rebatched(Rebatch::Enter, batch).reshaped(&shape)
    }

    /// This gradient of the entry `link`, summed over each batch that has ended and that the entry was not in.
    ///
    /// Such an entry, as the weights of a model are, was shared by all the samples. While a batch is still open, the
    /// derivative is inside `vmap`, and each sample has a gradient of its own.
    pub(super) fn summed_for(mut self, link: &Link<B>) -> Self {
        B::batches(&self.value.clone(), &mut |batch, is_open| {
            if !is_open && !B::Tape::is_in_batch(link, batch) {
                self = self.rebatched(Rebatch::Sum, batch);
            }
        });
        self
    }
}

/// The size of the first axis of the arrays of `x`.
pub(crate) fn common_length<B: Backend>(caller: Caller, x: &Node<'_, B>) -> Result<usize> {
    let mut length = None;
    walk(x, |_, array| {
        if !array.is_absent() {
            let shape = array.shape()?;
            let need = length.map_or(Need::AtLeast(0), Need::Exactly);
            let axis = shape
                .require_size(0, need)
                .map_err(|error| Error::from(error).blamed_on(caller))?;
            length = Some(shape[axis]);
        }
        Ok(())
    })?;
    length.ok_or_else(|| {
        Error::from(ErrorKind::argument("there is no array to go through")).blamed_on(caller)
    })
}

/// Replaces each array of `node` that is not absent by `f` of it.
pub fn map_arrays<B: Backend>(node: &mut Node<'_, B>, mut f: impl FnMut(&Array<B>) -> Array<B>) {
    let _ = walk_mut(node, |_, array| {
        if !array.is_absent() {
            *array = f(array);
        }
        Ok(())
    });
}

/// `keepdim::vmap`, for a back end that has batches.
pub fn vmap<X, Y>(caller: Caller, f: impl FnOnce(&X) -> Y, x: &X) -> Y
where
    X: Parameters + Clone,
    Y: Parameters<Backend = X::Backend>,
{
    let (mut samples, size) = (x.clone(), common_length(caller, x));
    let (mut y, batch) = X::Backend::with_batch(size.unwrap_or(0), |batch| {
        map_arrays(&mut samples, |x| match size {
            Ok(_) => x.rebatched(Rebatch::Enter, batch).blamed_on(caller),
            Err(error) => x.device().fail(error),
        });
        (f(&samples), batch)
    });
    map_arrays(&mut y, |y| match size {
        Ok(_) => y.operation(caller, &[], |_| Ok(y.rebatched(Rebatch::Stack, batch))),
        Err(error) => y.device().fail(error),
    });
    y
}
