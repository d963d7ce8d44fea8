//! Differentiates a formula. The slope of each method comes from tracing it on [`Dual`] numbers, so the GPU and the CPU
//! have one table of slopes.

use super::formula::{Atom, Formula, Method, Steps, renamed};
use super::paths::trace;
use super::symbol::Symbol;
use crate::{DType, Dual};
use std::collections::HashMap;

/// A derivative, and the condition on which there is one at all. Where there is none, it is 0, and must stay so even if a
/// later slope is infinite.
#[derive(Clone, Copy)]
struct Change {
    rate: Atom,
    exists: Atom,
}

const NONE: Change = Change { rate: Atom::ZERO, exists: Atom::Truth(false) };

/// The partial derivative of `formula` in its argument at `wrt`.
pub(super) fn derivative(formula: &Formula, wrt: usize, dtype: DType) -> Option<Formula> {
    let (mut steps, mut slopes) = (Steps::new(dtype), HashMap::new());
    let (mut values, mut changes) = (Vec::new(), Vec::new());
    let change_of = |atom: &Atom, changes: &[Change]| {
        if let &Atom::Step(step) = atom { changes[step] } else { NONE }
    };
    for &(method, ref own) in &formula.steps {
        let (x, by) = (
            renamed(own, &values),
            Vec::from_iter(own.iter().map(|atom| change_of(atom, &changes))),
        );
        values.push(steps.add(method, &x));
        let mut total = NONE;
        match method {
            Method::Argument(position) if position == wrt => {
                total = Change { rate: steps.number(1.0), exists: Atom::Truth(true) }
            }
            Method::Select => {
                total.rate = steps.select(x[0], by[1].rate, by[2].rate);
                total.exists = steps.select(x[0], by[1].exists, by[2].exists);
            }
            Method::Less
            | Method::LessEqual
            | Method::Equal
            | Method::IsNan
            | Method::IsNegative => {}
            _ => {
                for (position, change) in
                    by.iter().enumerate().filter(|(_, change)| change.exists != NONE.exists)
                {
                    let slope = slopes
                        .entry((method, position))
                        .or_insert_with(|| chain_rule(method, x.len(), position, dtype));
                    let part = steps.inline(slope.as_ref()?, &[&x[..], &[change.rate]].concat());
                    let rate = steps.select(change.exists, part[0], Atom::ZERO);
                    let exists = steps.select(change.exists, part[1], NONE.exists);
                    total.rate = if total.exists == NONE.exists {
                        rate
                    } else {
                        steps.add(Method::Add, &[total.rate, rate])
                    };
                    total.exists = steps.select(total.exists, Atom::Truth(true), exists);
                }
            }
        }
        changes.push(total);
    }
    steps.finish(&[change_of(&formula.results[0], &changes).rate], |_, _| Atom::ZERO)
}

/// From the `arity` arguments of `method` and the rate of the one at `position`, the two fields of the result's [`Change`].
fn chain_rule(method: Method, arity: usize, position: usize, dtype: DType) -> Option<Formula> {
    trace(arity + 1, dtype, &|x| {
        let dual = |k: usize| if k == position { Dual::new(x[k], x[arity]) } else { x[k].into() };
        let y = method.apply(&Vec::from_iter((0..arity).map(dual))).unwrap_or_default();
        vec![y.derivative(), Symbol(Atom::Truth(!y.is_constant()))]
    })
}
