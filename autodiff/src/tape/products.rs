//! The gradient of a weight that a loop uses at every step, on a small batch.
//!
//! Each step's share is a product over a few rows, which takes less time than adding it to the total does. So the
//! factors wait here, and those of many steps become one deep product.

use super::{Backward, Link, Saved, Storage, Sweep, Time};
use crate::backend::Op;
use crate::{Array, Backend};
use alloc::vec::Vec;

/// A product over this many rows runs at full speed.
const DEEP: usize = 256;

/// The most weights that wait at one time. It bounds the search for one.
const MOST_WEIGHTS: usize = 64;

/// A part of the gradient of `link`: the sum of `leftᵀ right` over some pairs of matrices.
pub(super) struct Waiting<B: Backend> {
    link: Link<B>,
    pairs: Vec<[Array<B>; 2]>,
    rows: usize,
}

impl<B: Backend> Sweep<B> {
    /// Keeps `g` for later, if `step` is such a product and `parent` its weight. Says whether it did.
    pub(super) fn postpones(
        &mut self,
        parent: &Link<B>,
        step: &Backward<B>,
        g: &Array<B>,
        at: &Saved<B>,
    ) -> bool {
        let (&Backward::Primitive(Op::Matmul { transposes: [false, is_transposed] }, _), 1) =
            (step, at.wrt())
        else {
            return false;
        };
        let (x, id) = (at.input(0), B::Tape::header(parent).id);
        let (&[rows, inputs], &[_, outputs]) = (&x.known().shape[..], &g.known().shape[..]) else {
            return false;
        };
        let mut is_plain = !x.is_lazy() && !g.is_lazy();
        for array in [&x, g] {
            B::batches(&array.value, &mut |_, _| is_plain = false);
        }
        // The factors must take less memory than their product. The first share is not postponed, since
        // the sweep only visits entries that have a gradient.
        let is_thin =
            (1..=DEEP / 4).contains(&rows) && rows * (inputs + outputs) <= inputs * outputs;
        if !(is_plain && is_thin && self.is_pending(parent)) {
            return false;
        }
        let position = self.position_of(id).unwrap_or(self.waiting.len());
        if position == MOST_WEIGHTS {
            return false;
        } else if position == self.waiting.len() {
            self.waiting.push(Waiting { link: parent.clone(), pairs: Vec::new(), rows: 0 });
        }
        let waiting = &mut self.waiting[position];
        waiting.pairs.push(if is_transposed { [g.clone(), x] } else { [x, g.clone()] });
        waiting.rows += rows;
        if waiting.rows >= DEEP {
            self.multiply(position);
        }
        true
    }

    fn is_pending(&self, link: &Link<B>) -> bool {
        let id = B::Tape::header(link).id;
        B::Tape::newest_below(&self.pending, id + 1).is_some_and(|it| B::Tape::header(&it).id == id)
    }

    fn position_of(&self, id: Time) -> Option<usize> {
        self.waiting.iter().position(|waiting| B::Tape::header(&waiting.link).id == id)
    }

    /// Completes the gradient of the entry `id`, which the sweep has reached, or else of every entry.
    pub(super) fn catch_up(&mut self, id: Option<Time>) {
        while let Some(position) =
            id.map_or(self.waiting.len().checked_sub(1), |id| self.position_of(id))
        {
            self.multiply(position);
        }
    }

    fn multiply(&mut self, position: usize) {
        let Waiting { link, pairs, .. } = self.waiting.swap_remove(position);
        let [left, right] = [0, 1].map(|side| {
            let joined = Array::join(0..pairs.len(), 0, &|k| pairs[k][side].clone());
            pairs[0][side].device().settle(joined)
        });
        self.add(link, left.product(&right, [true, false]));
    }
}
