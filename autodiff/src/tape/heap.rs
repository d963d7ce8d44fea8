//! A tape whose entries are on the heap.

use super::scopes::Scopes;
use super::{Backward, Batch, Header, Levels, Records, Storage};
use crate::array::is_large;
use crate::backend::{MAX_INPUTS, Saves};
use crate::{Array, Backend, ErrorKind};
use alloc::{collections::BTreeMap, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The tape for a back end that has an allocator. It gives that back end every derivative.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HeapTape;

impl Records for HeapTape {}

pub struct Entry<B: Backend> {
    id: u64,
    levels: Levels,
    scopes: Scopes,
    is_virtual: bool,
    batches: Vec<Batch>,
    batched_width: Option<usize>,
    step: Backward<B>,
    inputs: Vec<Input<B>>,
    output: Option<B::Value>,
}

struct Input<B: Backend> {
    parent: Option<Arc<Entry<B>>>,
    saved: Option<B::Value>,
}

/// Frees a chain in a loop, since a recursive drop would overflow the stack.
impl<B: Backend> Drop for Entry<B> {
    fn drop(&mut self) {
        let mut inputs = core::mem::take(&mut self.inputs);
        while let Some(input) = inputs.pop() {
            if let Some(mut parent) = input.parent.and_then(Arc::into_inner) {
                inputs.append(&mut parent.inputs);
            }
        }
    }
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl<B: Backend<Tape = Self>> Storage<B> for HeapTape {
    const HAS_JOINT_RULES: bool = true;
    type Link = Arc<Entry<B>>;
    type Pending = BTreeMap<u64, (Self::Link, Array<B>)>;

    fn new_level(_: &B::Device) -> u64 {
        next_id()
    }

    fn set_open(variable: &Self::Link, is_open: bool) {
        variable.scopes.set_open(is_open);
    }

    fn is_open(link: &Self::Link) -> bool {
        link.scopes.is_open()
    }

    fn push(
        step: &Backward<B>,
        levels: Levels,
        inputs: &[&Array<B>],
        output: &B::Value,
        saves: Saves,
    ) -> Result<Self::Link, ErrorKind> {
        let keep = |position, value: &B::Value| saves.contains(position).then(|| value.clone());
        let input = |(k, input): (_, &&Array<B>)| Input {
            parent: input.open_link().cloned(),
            saved: keep(k, &input.value),
        };
        let inputs: Vec<_> = inputs.iter().enumerate().map(input).collect();
        let mut scopes = inputs.iter().filter_map(|input| Some(&input.parent.as_ref()?.scopes));
        let scopes = match step {
            Backward::Variable => Scopes::of_variable(levels.highest, scopes.next()),
            _ => Scopes::union(scopes),
        };
        let is_virtual =
            B::is_deferred(output) || is_large::<B>(output) && B::is_expanded(&B::defer(output));
        let mut batches = Vec::new();
        B::batches(output, &mut |batch, _| batches.push(batch));
        let count = B::type_of(output).map_or(0, |ty| ty.shape.count());
        let own = batches.iter().map(|batch| batch.size).fold(count, usize::saturating_mul);
        let mut parents = inputs.iter().filter_map(|input| input.parent.as_ref());
        let batched_width = match step {
            Backward::Custom(..) | Backward::Solve(..) => None,
            _ => parents.try_fold(own, |most, parent| Some(most.max(parent.batched_width?))),
        };
        Ok(Arc::new(Entry {
            batches,
            batched_width,
            id: next_id(),
            levels,
            scopes,
            is_virtual,
            step: *step,
            inputs,
            output: keep(MAX_INPUTS, output),
        }))
    }

    fn header(link: &Self::Link) -> Header {
        Header { id: link.id, levels: link.levels, inputs: link.inputs.len() }
    }

    fn step(link: &Self::Link) -> Backward<B> {
        link.step
    }

    fn parent(link: &Self::Link, position: usize) -> Option<Self::Link> {
        link.inputs.get(position)?.parent.clone()
    }

    fn saved(link: &Self::Link, position: usize) -> Option<B::Value> {
        if position == MAX_INPUTS {
            link.output.clone()
        } else {
            link.inputs.get(position)?.saved.clone()
        }
    }

    fn pending(_: &B::Device) -> Self::Pending {
        BTreeMap::new()
    }

    fn put(pending: &mut Self::Pending, link: Self::Link, gradient: Array<B>) {
        pending.insert(link.id, (link, gradient));
    }

    fn take(pending: &mut Self::Pending, link: &Self::Link) -> Option<Array<B>> {
        pending.remove(&link.id).map(|(_, gradient)| gradient)
    }

    fn newest_below(pending: &Self::Pending, id: u64) -> Option<Self::Link> {
        pending.range(..id).next_back().map(|(_, (link, _))| link.clone())
    }

    fn is_virtual(link: &Self::Link) -> bool {
        link.is_virtual
    }

    fn is_in_batch(link: &Self::Link, batch: Batch) -> bool {
        link.batches.contains(&batch)
    }

    fn batched_width(link: &Self::Link) -> Option<usize> {
        link.batched_width
    }

    fn count(pending: &Self::Pending) -> usize {
        pending.len()
    }

    fn for_each(pending: &mut Self::Pending, f: &mut dyn FnMut(&Self::Link, &mut Array<B>)) {
        pending.values_mut().for_each(|(link, gradient)| f(link, gradient));
    }
}
