//! Traces the function of a `scan` once, into a loop.

use super::backend::State;
use super::lazy::{Lazy, Simplifier, next_serial};
use super::{Dyn, Tensor, Value, capture, trace};
use crate::ir::{Kind, Scan};
use crate::passes::Builder;
use crate::{Caller, Node, Type};
use keepdim_autodiff::__private::{LoopBody, map_arrays};
use std::collections::HashSet;
use std::sync::Arc;

/// Replaces the results of `body` by those of the loop. It gives `None`, so that each step is called, unless the carry
/// or a sequence is being traced. It does so too if a step is recorded for a derivative, is batched, draws, fails,
/// or is on a GPU.
pub(super) fn trace_loop(body: &mut dyn LoopBody<Dyn>, steps: usize, caller: Caller) -> Option<()> {
    let [carry, sequences] = body.arguments();
    let (firsts, wholes) = (formulas(carry)?, formulas(sequences)?);
    let (purpose, start) =
        (firsts.iter().chain(&wholes).filter_map(|it| it.purpose).max()?, next_serial());
    let argument = |ty: Type| Lazy::argument(ty, purpose, &Default::default());
    let row = |whole: &Arc<Lazy>| {
        Some(Type::new(whole.value.ty.dtype(), whole.value.shape().splice(0..1, &[]).ok()?))
    };
    let carries = Vec::from_iter(firsts.iter().map(|first| argument(first.value.ty)));
    let rows = wholes.iter().map(|whole| row(whole).map(argument)).collect::<Option<Vec<_>>>()?;
    replace(carry, &mut carries.iter().cloned());
    replace(sequences, &mut rows.iter().cloned());

    let ([next, outputs], None) = trace::with_draws(|| body.call()) else { return None };
    let (nexts, ys) = (formulas(next)?, formulas(outputs)?);
    nexts.iter().map(|it| it.value.ty).eq(firsts.iter().map(|it| it.value.ty)).then_some(())?;
    let captured = captured(nexts.iter().chain(&ys), start);
    let graph = capture::graph(
        &[&nexts[..], &captured, &ys].concat(),
        Some(&[&carries[..], &captured, &rows].concat()),
    );
    let scan = Scan::new(graph.ok()?, steps, [carries.len(), captured.len()])?;

    let (packed, parts) = (scan.packed, scan.parts.clone());
    let whole =
        Simplifier.add(Kind::Scan(Arc::new(scan)), [firsts, captured, wholes].concat(), packed);
    whole.blame(caller);
    let mut parts = parts
        .into_iter()
        .map(|(start, ty)| Simplifier.add(Kind::Part(start), vec![whole.clone()], ty));
    replace(next, &mut parts);
    replace(outputs, &mut parts);
    Some(())
}

fn formulas(node: &mut Node<'_, Dyn>) -> Option<Vec<Arc<Lazy>>> {
    let mut formulas = Vec::new();
    map_arrays(node, |x| {
        formulas.push(x.value().formula().ok().filter(|it| !x.is_tracked() && it.target.is_host()));
        x.clone()
    });
    formulas.into_iter().collect()
}

fn replace(node: &mut Node<'_, Dyn>, formulas: &mut dyn Iterator<Item = Arc<Lazy>>) {
    map_arrays(node, |x| {
        formulas.next().map_or_else(|| x.clone(), |it| Tensor::from_value(Value(State::Lazy(it))))
    });
}

/// The traced values that `outputs` read, and that were made before the serial `start`.
fn captured<'a>(outputs: impl Iterator<Item = &'a Arc<Lazy>>, start: u64) -> Vec<Arc<Lazy>> {
    let (mut captured, mut waiting, mut seen) =
        (Vec::new(), Vec::from_iter(outputs), HashSet::new());
    while let Some(lazy) = waiting.pop() {
        if lazy.purpose.is_some() && seen.insert(Arc::as_ptr(lazy)) {
            if lazy.value.serial < start {
                captured.push(lazy.clone())
            } else {
                waiting.extend(&lazy.value.inputs)
            }
        }
    }
    captured
}
