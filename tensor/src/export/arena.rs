//! Gives each block of an arena an offset, so that no two overlap while both are live.

use std::ops::RangeInclusive;

/// How often the search may back up before it gives up on one size of arena.
const MOST_BACKTRACKS: usize = 20_000;

#[derive(Clone)]
pub(super) struct Block {
    pub words: usize,
    /// The times at which it holds something.
    pub life: RangeInclusive<usize>,
}

/// For each of some `steps`, the words that are live before it and during it. Step `k` happens at time `k + 1`.
pub(super) fn live_at_steps(blocks: &[Block], steps: usize) -> [Vec<usize>; 2] {
    let (mut born, mut dying) = (vec![0; steps + 2], vec![0; steps + 2]);
    for Block { words, life } in blocks {
        born[(steps + 1).min(*life.start())] += words;
        dying[(steps + 1).min(*life.end())] += words;
    }
    let (mut before, mut during, mut live) = (Vec::new(), Vec::new(), born[0] - dying[0]);
    for time in 1..=steps {
        before.push(live);
        during.push(live + born[time]);
        live = live + born[time] - dying[time];
    }
    [before, during]
}

/// The offset of each block, and the size of the arena, in words.
///
/// Placing the largest first is good in general, but wastes a third on a plain chain of layers. So a
/// search then looks for smaller arenas, down to the most that is ever live.
pub(super) fn place(blocks: &[Block]) -> (Vec<usize>, usize) {
    let conflicts = conflicts(blocks);
    let size = |offsets: &[usize]| {
        blocks.iter().zip(offsets).map(|(block, offset)| offset + block.words).max().unwrap_or(0)
    };
    let mut by_size: Vec<_> = (0..blocks.len()).collect();
    by_size.sort_by_key(|&block| {
        (!is_permanent(blocks, block), std::cmp::Reverse(blocks[block].words))
    });
    let mut by_time = by_size.clone();
    by_time.sort_by_key(|&block| (!is_permanent(blocks, block), *blocks[block].life.start()));

    let mut best = search(blocks, &conflicts, &by_size, usize::MAX).unwrap_or_default();
    let (mut low, mut goal) = (most_live(blocks), most_live(blocks));
    while low < size(&best) {
        match [&by_time, &by_size]
            .into_iter()
            .find_map(|order| search(blocks, &conflicts, order, goal))
        {
            Some(offsets) => best = offsets,
            None => low = goal + 1,
        }
        goal = low.midpoint(size(&best));
    }
    let size = size(&best);
    (best, size)
}

/// Whether the block is live from the first step to the last.
fn is_permanent(blocks: &[Block], block: usize) -> bool {
    blocks[block].life == (0..=usize::MAX)
}

/// The most words that are live at one time.
pub(super) fn most_live(blocks: &[Block]) -> usize {
    let ends = blocks.iter().flat_map(|block| {
        [(*block.life.start(), false, block.words), (*block.life.end(), true, block.words)]
    });
    let mut events: Vec<_> = ends.collect();
    events.sort_unstable();
    let after = |live: &mut usize, (_, is_end, words)| {
        *live = if is_end { *live - words } else { *live + words };
        Some(*live)
    };
    events.into_iter().scan(0, after).max().unwrap_or(0)
}

/// For each block, those that are live at some time that it is.
fn conflicts(blocks: &[Block]) -> Vec<Vec<usize>> {
    let mut order: Vec<_> = (0..blocks.len()).filter(|&block| blocks[block].words > 0).collect();
    order.sort_by_key(|&block| blocks[block].life.start());
    let (mut live, mut conflicts) = (Vec::<usize>::new(), vec![Vec::new(); blocks.len()]);
    for block in order {
        live.retain(|&other| blocks[other].life.end() >= blocks[block].life.start());
        live.iter().for_each(|&other| conflicts[other].push(block));
        conflicts[block].extend(&live);
        live.push(block);
    }
    conflicts
}

/// Places the blocks in `order` within `size`, each at one end of a gap, and backs up when stuck.
fn search(
    blocks: &[Block],
    conflicts: &[Vec<usize>],
    order: &[usize],
    size: usize,
) -> Option<Vec<usize>> {
    let (mut offsets, mut untried) = (vec![None; blocks.len()], Vec::<Vec<usize>>::new());
    let (mut depth, mut backtracks_left) = (0, MOST_BACKTRACKS);
    while let Some(&block) = order.get(depth) {
        if untried.len() == depth {
            let taken = conflicts[block]
                .iter()
                .filter_map(|&other| Some((offsets[other]?, blocks[other].words)));
            untried.push(choices(taken.collect(), blocks[block].words, size));
        }
        offsets[block] = untried[depth].pop();
        if offsets[block].is_some() {
            depth += 1;
        } else {
            untried.pop();
            (depth, backtracks_left) = (depth.checked_sub(1)?, backtracks_left.checked_sub(1)?);
        }
    }
    offsets.into_iter().collect()
}

/// The offsets at which `words` lie against a side of a gap between those `taken`, the best last.
fn choices(mut taken: Vec<(usize, usize)>, words: usize, size: usize) -> Vec<usize> {
    taken.sort_unstable();
    let (mut choices, mut start) = (Vec::new(), 0);
    for (end, len) in taken.into_iter().chain([(size, 0)]) {
        if end.saturating_sub(start) >= words {
            choices.push(start);
            choices.extend(
                (end != usize::MAX && end - words > start && words > 0).then_some(end - words),
            );
        }
        start = start.max(end + len);
    }
    // The two ends of the arena come first, since they leave its middle in one piece.
    choices.sort_by_key(|&offset| std::cmp::Reverse((offset != 0, offset + words != size, offset)));
    choices
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rng;

    #[test]
    fn a_chain_needs_only_its_largest_pair() {
        let sizes = [27, 18, 18, 36, 9, 18, 18, 18, 4, 9];
        let blocks: Vec<_> =
            sizes.iter().enumerate().map(|(k, &words)| Block { words, life: k..=k + 1 }).collect();
        assert_eq!(place(&blocks).1, 18 + 36);
    }

    #[test]
    fn live_blocks_never_overlap() {
        let rng = &mut Rng::new(3);
        for _ in 0..200 {
            let block = |_| {
                let first = rng.below(12);
                Block { words: rng.below(9), life: first..=first + rng.below(5) }
            };
            let blocks: Vec<_> = (0..14).map(block).collect();
            let (offsets, size) = place(&blocks);
            for step in 0..17 {
                let mut owners = vec![0; size];
                for (block, &offset) in
                    blocks.iter().zip(&offsets).filter(|(block, _)| block.life.contains(&step))
                {
                    owners[offset..][..block.words].iter_mut().for_each(|count| *count += 1);
                }
                assert!(owners.iter().all(|&count| count <= 1));
            }
        }
    }
}
