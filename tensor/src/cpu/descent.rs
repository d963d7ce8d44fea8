//! An optimiser's step, over the memory of a parameter and of its state.

use super::threads::{self, Cut, Output};
use super::{eager, split};
use crate::ErrorKind;
use crate::storage::Dense;
use bytemuck::{cast_slice, cast_slice_mut};
use keepdim_autodiff::__private::floats;
use keepdim_kernels::descent::{Descent, PARTS};
use std::sync::Arc;

/// `arrays` are the parameter and then the parts of its state, all of the type of `gradient`. On an error
/// they keep their values.
pub(crate) fn descend(
    descent: &Descent,
    mut arrays: [Option<&mut Arc<Dense>>; 1 + PARTS],
    gradient: &Arc<Dense>,
) -> Result<(), ErrorKind> {
    let (ty, gradient) = (gradient.ty(), eager::contiguous(gradient)?);
    // An array is copied first if something else can see it, or if it is not dense.
    for array in arrays.iter_mut().flatten() {
        if array.exclusive().is_none() {
            **array = Dense::new(&ty, |out| split::copy(&array.source(), out))?;
        }
    }
    let count = ty.shape().count();
    let cut = Cut::into_parts(0, count, threads::parts_for(count.saturating_mul(4)), 64);
    let mut outputs = arrays.map(|array| {
        Output::Runs(
            array.and_then(Dense::exclusive).unwrap_or_default(),
            cut.step * ty.dtype().bytes(),
        )
    });
    let outcome = threads::share(cut.parts(), &mut outputs, &|part, outputs| {
        floats!(ty.dtype(), T => {
            let mut runs = outputs.iter_mut().map(|run| if run.is_empty() { &mut [] } else { cast_slice_mut(run) });
            let [parameter, state @ ..] = [(); 1 + PARTS].map(|()| runs.next().unwrap_or_default());
            descent.apply::<T>(parameter, &cast_slice(gradient.bytes())[cut.range(part)], state);
        });
        Ok(())
    });
    outcome.map_err(|error| *error.kind())
}
