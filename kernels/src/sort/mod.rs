//! Partial and full sorting, by index.

mod keys;

use crate::op::Extreme;
use crate::simd::dispatch;
use crate::view::Line;
use crate::{Error, Number, ROOMY, Result, View};
use core::cmp::Ordering;
use keepdim_shape::Need;

/// A row is sorted whole if at least this share of it is wanted.
const WHOLE_FROM: usize = 16;

/// The positions of the `k` greatest or least elements along the last axis, best first.
///
/// Equal elements keep their order, and NaN counts as the greatest. With `k` as the size of the
/// axis, this is a stable argsort.
pub fn arg_top_k<T: Number, E: Extreme>(
    op: E,
    x: View<'_, T>,
    k: usize,
    out: &mut [i64],
) -> Result {
    arg_top_k_with(op, x, k, out, &mut [])
}

/// The number of scratch elements with which [`arg_top_k_with`] is fastest, for rows of `len`.
pub fn arg_top_k_scratch(len: usize, k: usize) -> usize {
    match k {
        _ if !ROOMY || k < len / WHOLE_FROM => 0,
        _ if k == len => len,
        _ => len.saturating_mul(2),
    }
}

/// As [`arg_top_k`], with any amount of `scratch`. It changes no result.
#[cfg_attr(target_os = "none", inline(always))]
pub fn arg_top_k_with<T: Number, E: Extreme>(
    _op: E,
    x: View<'_, T>,
    k: usize,
    out: &mut [i64],
    scratch: &mut [i64],
) -> Result {
    best_positions(&x, E::LARGEST, k, out, scratch)
}

/// A host has one copy for both orders, to shorten its build.
#[cfg_attr(target_os = "none", inline(always))]
#[cfg_attr(not(target_os = "none"), inline(never))]
fn best_positions<T: Number>(
    x: &View<'_, T>,
    largest: bool,
    k: usize,
    out: &mut [i64],
    scratch: &mut [i64],
) -> Result {
    x.shape().require_size(-1, Need::AtLeast(k))?;
    Error::check_length(x.shape().with_size(-1, k)?.count(), out.len())?;
    let (starts, line) = Line::split_last(&x.layout);
    for (start, best) in starts.offsets().zip(out.chunks_mut(k.max(1))) {
        let order = |a: i64, b: i64| {
            let [x, y] = [a, b].map(|position| x.data[line.at(start, position as usize)]);
            let rising =
                x.partial_cmp(&y).unwrap_or_else(|| x.is_unordered().cmp(&y.is_unordered()));
            (if largest { rising.reverse() } else { rising }).then(a.cmp(&b))
        };
        let row = keys::Row { data: x.data, start, line, is_descending: largest };
        if ROOMY && (k == line.len || k >= line.len / WHOLE_FROM && scratch.len() / 2 >= line.len) {
            row.sort_all(best, scratch);
            continue;
        }
        begin(best, k < line.len, &order);
        let mut position = k;
        while position < line.len {
            if const { ROOMY && T::IS_FLOAT } && line.stride == 1 {
                let (rest, last) = (&x.data[start..][position..line.len], best[0] as usize);
                position += hopeless(rest, x.data[start + last], largest);
            }
            if position < line.len && order(position as i64, best[0]).is_lt() {
                best[0] = position as i64;
                sift_down(best, 0, &order);
            }
            position += 1;
        }
        if ROOMY { row.sort(best, &mut []) } else { sort(best, &order) }
    }
    Ok(())
}

/// The number of elements at the start of `x` that are no better than `last`, the worst of the best so far.
/// Few are better, so groups are tested whole, which vectorises.
#[inline(never)]
fn hopeless<T: Number>(x: &[T], last: T, largest: bool) -> usize {
    const GROUP: usize = 64;
    // Any NaN stops it.
    let [low, high] = if largest { [T::LOWEST, last] } else { [last, T::HIGHEST] };
    let loses = |&x: &T| (low <= x) & (x <= high);
    dispatch!(narrow if true, {
        let mut skipped = 0;
        for group in x.as_chunks::<GROUP>().0 {
            if !(loses(&group[0]) && group.iter().fold(true, |all, x| all & loses(x))) {
                break;
            }
            skipped += GROUP;
        }
        skipped + x[skipped..].iter().take_while(|x| loses(x)).count()
    })
}

/// It is erased, so that what takes it is compiled once and not for each type and order.
type Order<'a> = &'a dyn Fn(i64, i64) -> Ordering;

/// Fills `positions` with the first ones, as a heap if more will come.
fn begin(positions: &mut [i64], is_heap: bool, order: Order<'_>) {
    positions.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
    if is_heap {
        (0..positions.len() / 2).rev().for_each(|parent| sift_down(positions, parent, order));
    }
}

fn sort(positions: &mut [i64], order: Order<'_>) {
    positions.sort_unstable_by(|&a, &b| order(a, b));
}

/// Restores a heap whose root is its last element in `order`.
fn sift_down(heap: &mut [i64], mut parent: usize, order: Order<'_>) {
    loop {
        let children = (2 * parent + 1..heap.len()).take(2);
        match children.max_by(|&a, &b| order(heap[a], heap[b])) {
            Some(child) if order(heap[child], heap[parent]).is_gt() => {
                heap.swap(parent, child);
                parent = child;
            }
            _ => return,
        }
    }
}
