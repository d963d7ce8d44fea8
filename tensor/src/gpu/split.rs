//! Cuts a loop into parts that one shader each can compute.
//!
//! - Outputs that share nothing are parted. Their shaders are then small, and many are the same.
//! - So are reductions along different axes, since each needs its own threads.
//! - A shader can bind only so many arrays, and a long one is slow to compile. Past either limit, some terms are stored.

use super::Result;
use super::part::{Form, Output, Part, Term, slots_of};
use super::reducer::Reducer;
use super::shader::Slots;
use crate::loops::{Affine, Slot, TermId, distinct};
use std::collections::HashMap;

/// The most terms in a shader, unless storing one would take more memory than its inputs do.
const MOST_TERMS: usize = 2048;

pub(super) fn split(mut whole: Part, slots: &mut Slots) -> Result<Vec<Part>> {
    let count = |slot: Slot| slots.types[slot].shape().count();
    let largest = whole.arrays(slots).map(count).max().unwrap_or(0);
    let is_pairwise = whole.space.count() / 2 >= largest;
    // A reduction that is done in several goes takes one more binding for its state.
    let limits = Limits {
        arrays: slots.abilities.bindings - 1,
        terms: if is_pairwise { usize::MAX } else { MOST_TERMS },
    };
    let mut parts = Vec::new();
    if !limits.admit(&whole, &whole.outputs, slots) {
        store_terms(&mut whole, &limits, slots, &mut parts)?;
    }
    for outputs in families(&whole, is_pairwise, slots) {
        let mut rest = &outputs[..];
        while !rest.is_empty() {
            let fits = |len: usize| limits.admit(&whole, &rest[..len], slots);
            let len = if fits(rest.len()) {
                rest.len()
            } else {
                (1..).find(|&len| !fits(len + 1)).unwrap_or(1)
            };
            parts.push(whole.with_only(&rest[..len]));
            rest = &rest[len..];
        }
    }
    Ok(parts)
}

struct Limits {
    arrays: usize,
    terms: usize,
}

impl Limits {
    fn admit(&self, part: &Part, outputs: &[Output], slots: &Slots) -> bool {
        let results = distinct(outputs.iter().map(|output| output.slot).collect()).len();
        self.admit_terms(part, outputs.iter().flat_map(|it| it.terms.clone()), results, slots)
    }

    /// Whether a shader that writes so many `results` can compute `roots`.
    fn admit_terms(
        &self,
        part: &Part,
        roots: impl IntoIterator<Item = TermId>,
        results: usize,
        slots: &Slots,
    ) -> bool {
        let needed = part.needed_by(roots, self.terms);
        let inputs = needed.iter().flat_map(|&term| slots_of(&part.terms[term]));
        let inputs = distinct(inputs.filter(|&slot| !slots.is_scalar[slot]).collect());
        needed.len() <= self.terms && inputs.len() + results <= self.arrays
    }
}

/// Makes every term fit a shader by itself. Where one does not, its largest arguments are stored by earlier `parts`.
fn store_terms(
    whole: &mut Part,
    limits: &Limits,
    slots: &mut Slots,
    parts: &mut Vec<Part>,
) -> Result {
    let movements = whole.movements();
    for term in 0..whole.terms.len() {
        while !limits.admit_terms(whole, [term], 1, slots) {
            let arguments = whole.terms[term].arguments.iter().copied();
            let size = |&argument: &TermId| whole.needed_by([argument], limits.terms).len();
            let Some(stored) = arguments.max_by_key(size).filter(|it| size(it) > 1) else { break };
            let (axes, dtype) = (movements[stored], whole.terms[stored].dtype);
            let (place, count) = Affine::dense(&whole.space, axes);
            let slot = slots.temporary(dtype, count)?;
            let output = Output { reducer: Reducer::Store, terms: vec![stored], slot, place };
            parts.push(Part { space: whole.space.reduced(!axes), ..whole.with_only([&output]) });
            whole.terms[stored] =
                Term { form: Form::Load(slot, place), dtype, arguments: Vec::new() };
        }
    }
    Ok(())
}

/// The outputs in groups, each of which shares work or an input, and reduces along the same axes.
fn families(whole: &Part, is_pairwise: bool, slots: &Slots) -> Vec<Vec<Output>> {
    // A forest, in which the terms of one tree are related. A term that is the same everywhere relates nothing.
    let (mut parents, movements) = (Vec::from_iter(0..whole.terms.len()), whole.movements());
    fn root(parents: &mut [TermId], mut term: TermId) -> TermId {
        while parents[term] != term {
            (parents[term], term) = (parents[parents[term]], parents[term]);
        }
        term
    }
    let uses = whole.terms.iter().enumerate().filter(|&(id, _)| !movements[id].is_empty());
    let (mut first_users, mut pairs) = (HashMap::new(), Vec::new());
    for (id, term) in uses {
        let arguments = term.arguments.iter().filter(|&&it| !movements[it].is_empty());
        pairs.extend(arguments.map(|&argument| (id, argument)));
        let arrays = slots_of(term).filter(|&slot| !slots.is_scalar[slot]);
        pairs.extend(arrays.map(|slot| (id, *first_users.entry(slot).or_insert(id))));
    }
    for Output { terms, slot, .. } in &whole.outputs {
        pairs.push((terms[0], *first_users.entry(*slot).or_insert(terms[0])));
    }
    for (a, b) in pairs {
        let [a, b] = [a, b].map(|term| root(&mut parents, term));
        parents[a.max(b)] = a.min(b);
    }

    let (mut families, mut known) = (Vec::<Vec<Output>>::new(), HashMap::new());
    let (stores, reductions): (Vec<_>, Vec<_>) =
        whole.outputs.iter().partition(|output| output.reducer == Reducer::Store);
    for output in reductions.into_iter().chain(stores) {
        let tree = root(&mut parents, output.terms[0]);
        let kept = (output.reducer != Reducer::Store).then(|| whole.moving(&output.place));
        let is_top_k = matches!(output.reducer, Reducer::TopK { .. });
        let family = *known.entry((tree, kept, is_top_k)).or_insert(families.len());
        // A store goes with a reduction, unless that takes its points in an order that would scatter the writes.
        if !is_pairwise && !is_top_k {
            known.entry((tree, None, false)).or_insert(family);
        }
        families.resize_with(families.len().max(family + 1), Vec::new);
        families[family].push(output.clone());
    }
    families
}
