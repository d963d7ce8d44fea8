//! Plans the memory of inference layers, so that a model's results pass through a few blocks that stay in the cache.
//!
//! The pool gives back the block of a size that was freed last. A model's results have dozens of sizes, though, and so
//! would go round dozens of blocks. Here results that are never live together are given one size.

use super::step::Step;
use super::task::{Whole, Work};
use crate::loops::Slot;
use std::collections::HashMap;

/// The most that the blocks may hold together, as a multiple of the most that their results do at one time.
const MOST_SLACK: usize = 4;

/// Sets the capacity of each layer's buffer. One that is never freed holds an output, and keeps its own size.
pub(super) fn share_blocks(steps: &mut [Step]) {
    let freed = std::collections::HashSet::<Slot>::from_iter(
        steps.iter().flat_map(|step| &step.frees).copied(),
    );
    let (mut sizes, mut free, mut blocks) =
        (Vec::<usize>::new(), Vec::<usize>::new(), HashMap::new());
    let (mut live, mut peak) = (0_usize, 0);
    for step in &mut *steps {
        if let Some((slot, bytes, _)) = layer_of(step).filter(|(slot, ..)| freed.contains(slot)) {
            // The block that was freed last is the most likely to be in the cache.
            let fitting = free.iter().rposition(|&block| sizes[block] >= bytes);
            let block =
                fitting.or(free.len().checked_sub(1)).map_or(sizes.len(), |k| free.remove(k));
            sizes.resize(sizes.len().max(block + 1), 0);
            sizes[block] = sizes[block].max(bytes);
            blocks.insert(slot, (block, bytes));
            live = live.saturating_add(bytes);
            peak = peak.max(live);
        }
        for &(block, bytes) in step.frees.iter().filter_map(|slot| blocks.get(slot)) {
            free.push(block);
            live = live.saturating_sub(bytes);
        }
    }
    // Small results that live long, such as the outputs of an unrolled loop, may each have taken a large block.
    if sizes.iter().copied().fold(0, usize::saturating_add) / MOST_SLACK > peak {
        return;
    }
    for (slot, _, capacity) in steps.iter_mut().filter_map(layer_of) {
        *capacity = blocks.get(&slot).map_or(0, |&(block, _)| sizes[block]);
    }
}

/// If `step` is a layer: the slot and the bytes of its result, and the capacity of its buffer.
fn layer_of(step: &mut Step) -> Option<(Slot, usize, &mut usize)> {
    let task = step.tasks.first_mut()?;
    let Work::Whole(whole, _) = &mut task.work else { return None };
    let Whole::Inference { capacity, .. } = &mut **whole else { return None };
    Some((task.results[0].0, task.results[0].1.bytes(), capacity))
}
