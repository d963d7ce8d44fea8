//! Turns a user's scalar function into a formula with no branches, which fuses like any other.
//!
//! The function is generic over its numbers, so it is called on `symbol`s, which record what is done to them. A comparison
//! must give a plain `bool`, so the function is run once for each way through it (`paths`), and a branch becomes a selection
//! between two results. A counted loop is written out. `derive` then differentiates the formula with the rules of `Dual`.

mod derive;
mod formula;
mod paths;
mod symbol;

use crate::{Constant, DType, ScalarFn};
pub(crate) use formula::{Atom, Formula, Method};
use keepdim_autodiff::backend::ScalarKernel;
use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use symbol::Symbol;

/// A function on symbols, given the bytes of its constants.
type Symbolic = fn(&[u8], &[Symbol]) -> Symbol;

/// What a [`ScalarKernel`] keeps of `F`, for [`formula`].
pub(crate) fn describe<F: ScalarFn<N>, const N: usize>() -> &'static dyn Any {
    const {
        &((|constants, arguments| {
            F::call(F::Constants::read(constants), std::array::from_fn(|k| arguments[k]))
        }) as Symbolic)
    }
}

/// The formulas that were used last. The most recent is first.
const CAPACITY: usize = 64;
type Key = (TypeId, DType, Vec<u8>, Vec<u8>);
static FORMULAS: Mutex<VecDeque<(Key, Option<Arc<Formula>>)>> = Mutex::new(VecDeque::new());

/// The formula of `kernel`, or `None` if the function is opaque.
pub(crate) fn formula(
    kernel: &ScalarKernel,
    constants: &[u8],
    dtype: DType,
) -> Option<Arc<Formula>> {
    partial(kernel, kernel.wrt(), constants, dtype)
}

fn partial(
    kernel: &ScalarKernel,
    wrt: &[u8],
    constants: &[u8],
    dtype: DType,
) -> Option<Arc<Formula>> {
    let formulas = || FORMULAS.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (kernel.function()?.0, dtype, wrt.to_vec(), constants.to_vec());
    let known = {
        let mut formulas = formulas();
        formulas.iter().position(|it| it.0 == key).and_then(|position| formulas.remove(position))
    };
    let make = || match wrt.split_last() {
        Some((&last, rest)) => {
            derive::derivative(&*partial(kernel, rest, constants, dtype)?, last.into(), dtype)
        }
        None => {
            let function = kernel.description()?.downcast_ref::<Symbolic>()?;
            paths::trace(kernel.arity(), dtype, &|arguments| vec![function(constants, arguments)])
        }
    };
    let formula = known.map_or_else(|| make().map(Arc::new), |(_, formula)| formula);
    let mut formulas = formulas();
    formulas.push_front((key, formula.clone()));
    formulas.truncate(CAPACITY);
    formula
}
