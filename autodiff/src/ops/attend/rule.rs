//! The gradients of attention's fast path.

use super::{Scoring, with_masks};
use crate::backend::{FromOp, Op};
use crate::ops::prelude::*;
use crate::tape::Sweep;

impl<B: Backend> Scoring<B> {
    /// The three gradients come from one pass over the tiles.
    pub(super) fn rule(op: &Op, g: Array<B>, at: &Saved<B>, sweep: &mut Sweep<B>) {
        let p::Attend { scale, fill, reach } = p::Attend::from_op(op);
        let mask = |is_bool: bool| {
            let mut masks = (4..at.inputs()).map(|position| at.input(position));
            masks.find(|mask| (mask.known().dtype == DType::Bool) == is_bool)
        };
        let scoring = Self { scale, allowed: mask(true), fill, bias: mask(false), reach };
        let operands = [0, 1, 2].map(|position| at.input(position));
        // The adjoint has no derivative of its own. So where this pass is itself differentiated, it is a composite.
        let gradients = match g.is_tracked() || operands.iter().any(Array::is_tracked) {
            true => scoring.composite_gradients(&operands, &g),
            false => scoring.gradients(&operands, &g, &at.output().detach(), &at.input(3)),
        };
        for (position, gradient) in gradients.into_iter().enumerate() {
            if let Some(link) = at.linked_input(position).link {
                sweep.add(link, gradient);
            }
        }
    }

    fn gradients(
        &self,
        operands @ [query, key, value]: &[Array<B>; 3],
        g: &Array<B>,
        y: &Array<B>,
        statistics: &Array<B>,
    ) -> [Array<B>; 3] {
        let statistics = g.device().concat(&[statistics, &(g * y).sum(keep(-1))], -1);
        let (ty, shapes) = (query.known(), operands.each_ref().map(|x| x.known().shape));
        let counts = shapes.map(|shape| shape.iter().rev().take(2).product::<usize>());
        let (op, rank) = (
            p::AttendAdjoint { scale: self.scale, fill: self.fill, reach: self.reach },
            ty.shape.rank(),
        );
        let each = counts.into_iter().fold(0, usize::saturating_add);
        let all = match ty.shape.splice(rank.saturating_sub(2)..rank, &[each]) {
            Ok(shape) => with_masks(
                &[query, key, value, g, &statistics],
                [&self.allowed, &self.bias],
                |inputs| Array::apply_constant(op, inputs, &ty.with_shape(&shape)),
            ),
            Err(error) => query.fail(error),
        };
        let parts = all.split(&counts, -1).into_array::<3>();
        core::array::from_fn(|k| parts[k].reshaped(&shapes[k]))
    }

    fn composite_gradients(
        &self,
        [query, key, value]: &[Array<B>; 3],
        g: &Array<B>,
    ) -> [Array<B>; 3] {
        let mut scores = (query * self.scale).product(key, [false, true]);
        scores =
            self.allowed.iter().fold(scores, |scores, allowed| allowed.select(scores, self.fill));
        scores = self.bias.iter().fold(scores, |scores, bias| scores + bias);
        if let Some(reach) = self.reach {
            scores = scores.is_within_reach(reach).select(&scores, f64::NEG_INFINITY);
        }
        let is_blind = scores.detach().max(keep(-1)).eq(f64::NEG_INFINITY);
        let weights = is_blind.select(0, is_blind.select(0, scores).softmax(-1));
        let slopes = g.product(value, [false, true]);
        let slopes = (&slopes - (&slopes * &weights).sum(keep(-1))) * &weights * self.scale;
        let slopes = self.allowed.iter().fold(slopes, |slopes, allowed| allowed.select(slopes, 0));
        [
            slopes.product(key, [false; 2]),
            slopes.product(query, [true, false]),
            weights.product(g, [true, false]),
        ]
    }
}
