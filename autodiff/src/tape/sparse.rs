//! The gradients of slices and gathers, which are zero nearly everywhere.
//!
//! A loop that reads one row of an array at each step would take quadratic time if each step made a
//! whole array of zeros. These gradients are added in place, to just the elements that were read.

use super::{Backward, Link, Saved, Storage, Sweep};
use crate::backend::{Op, Rule, primitives as p};
use crate::ops::span_of;
use crate::{Array, Backend};
use keepdim_shape::{Layout, Span};

/// Whether [`Sweep::add_sparse`] takes `op`, whose result has the gradient `g`.
pub(super) fn is_sparse<B: Backend>(op: &Op, g: &Array<B>) -> bool {
    matches!(op, Op::Slice { .. } | Op::Gather { .. }) && !g.is_failed()
}

impl<B: Backend> Sweep<B> {
    /// Passes `g` back through `op`, to `parent`.
    pub(super) fn add_sparse(&mut self, parent: Link<B>, op: &Op, g: Array<B>, at: &Saved<B>) {
        match *op {
            Op::Slice { axis, span, size } => {
                let mut part = Part { of: parent, slice: p::Slice { axis, span, size }, g };
                while let Some(same) = part.under_view() {
                    part = same;
                }
                let Part { of, slice: p::Slice { axis, span, size }, g } = part;
                self.accumulate(of, p::Unslice { axis, span }, &[&g], (axis, size));
            }
            Op::Gather { axis, size } => {
                self.accumulate(parent, p::ScatterAdd { axis }, &[&g, &at.input(1)], (axis, size));
            }
            _ => {}
        }
    }

    /// Adds `spread` of `inputs` to the gradient of `link`, which has `size` on `axis`.
    fn accumulate(
        &mut self,
        link: Link<B>,
        spread: impl Rule,
        inputs: &[&Array<B>],
        (axis, size): (usize, usize),
    ) {
        if let Some(mut total) = B::Tape::take(&mut self.pending, &link) {
            let values = [&inputs[0].value, &inputs[inputs.len() - 1].value];
            let outcome = B::accumulate(&spread, &values[..inputs.len()], &mut total.value);
            let total = match outcome {
                // The tape gets the same two steps as without this shortcut. Neither saves its result.
                Some(Ok(())) => {
                    let part = total.detach().recorded(&spread, inputs);
                    total.detach().recorded(&p::Add, &[&total, &part])
                }
                Some(Err(kind)) => total.fail(kind),
                None => total,
            };
            B::Tape::put(&mut self.pending, link.clone(), total);
            if outcome.is_some() {
                return;
            }
        }
        let shape = inputs[0].known().shape.with_size(axis, size);
        self.add(link, inputs[0].apply_shaped(spread, inputs, &shape));
    }
}

/// The gradient `g` of a `slice` of the entry `of`.
struct Part<B: Backend> {
    of: Link<B>,
    slice: p::Slice,
    g: Array<B>,
}

impl<B: Backend> Part<B> {
    /// If this is a small part of a view, the same gradient as a part of the array under that view.
    /// A loop may make a new view at each step, as in `x.transpose(0, 1).index(t)`.
    fn under_view(&self) -> Option<Self> {
        let Self { slice: slice @ p::Slice { axis, span, size }, g, .. } = self;
        let (Backward::Primitive(view, _), true) =
            (B::Tape::step(&self.of), span.len() <= size / 8)
        else {
            return None;
        };
        let (of, shape) = (B::Tape::parent(&self.of, 0)?, g.known().shape);
        let (slice, g) = match view {
            Op::Permute { order } => {
                (p::Slice { axis: order[*axis].into(), ..*slice }, g.permuted(order.inverse()))
            }
            // The sliced axis must come through the reshape whole.
            Op::Reshape { from } => {
                let before = |sizes: &[usize], axis| sizes[..axis].iter().product::<usize>();
                let is_same =
                    |&k: &usize| from[k] == *size && before(&from, k) == before(&shape, *axis);
                let axis = (0..from.rank()).find(is_same)?;
                (p::Slice { axis, ..*slice }, g.reshaped(&from.with_size(axis, span.len()).ok()?))
            }
            Op::Slice { axis: other, span: outer, size: whole } if other == *axis => (
                p::Slice { axis: other, span: within(outer, *span, whole)?, size: whole },
                g.clone(),
            ),
            // Of two axes, the one whose slice is the larger share is filled with zeros.
            Op::Slice { axis: other, span: outer, size: whole }
                if outer.len().checked_mul(*size)? > span.len().checked_mul(whole)? =>
            {
                (*slice, g.unslice(&p::Slice { axis: other, span: outer, size: whole }))
            }
            _ => return None,
        };
        Some(Self { of, slice, g })
    }
}

/// The positions `inner` of the positions `outer` of an axis of `size`.
fn within(outer: Span, inner: Span, size: usize) -> Option<Span> {
    let axis = Layout::contiguous(keepdim_shape::Shape::new([size]).ok()?);
    span_of(&axis.span(outer, 0).and_then(|outer| outer.span(inner, 0)).ok()?, size)
}
