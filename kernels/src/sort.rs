//! Partial and full sorting, by index.

use crate::op::Extreme;
use crate::view::Line;
use crate::{Error, Number, Result, View};
use core::cmp::Ordering;
use keepdim_shape::Need;

/// The positions of the `k` greatest or least elements along the last axis, best first.
///
/// Equal elements keep their order, and NaN counts as the greatest. With `k` as the size of the
/// axis, this is a stable argsort.
pub fn arg_top_k<T: Number, E: Extreme>(
    _op: E,
    x: View<'_, T>,
    k: usize,
    out: &mut [i64],
) -> Result {
    x.shape().require_size(-1, Need::AtLeast(k))?;
    Error::check_length(x.shape().with_size(-1, k)?.count(), out.len())?;
    let (starts, line) = Line::split_last(&x.layout);
    for (start, best) in starts.offsets().zip(out.chunks_mut(k.max(1))) {
        let order = |a: i64, b: i64| {
            let [x, y] = [a, b].map(|position| x.data[line.at(start, position as usize)]);
            let rising =
                x.partial_cmp(&y).unwrap_or_else(|| x.is_unordered().cmp(&y.is_unordered()));
            (if E::LARGEST { rising.reverse() } else { rising }).then(a.cmp(&b))
        };
        begin(best, k < line.len, &order);
        for position in k as i64..line.len as i64 {
            if order(position, best[0]).is_lt() {
                best[0] = position;
                sift_down(best, 0, &order);
            }
        }
        sort(best, &order);
    }
    Ok(())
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
