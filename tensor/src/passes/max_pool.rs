//! Recognises max pools. `max_pool2d` traces to two primitives: `WindowArgMax` finds the winner of each
//! window, and `Gather` reads the winners from the flattened image.

use super::rewrite::{Builder, Editor};
use crate::ir::Id;
use crate::{DType, Type};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::{Shape, Spacing};

/// Makes each pool one value. That is faster on a microcontroller, and needs no room for the winners'
/// positions, which take twice as much as the result.
///
/// The values that only the pools needed stay in the graph, unread. The exporter numbers its arrays
/// before it drops dead code, so removing them here would rename the arrays of users' modules.
#[cfg(feature = "export")]
pub(crate) fn recover_max_pools(graph: &mut crate::ir::Graph) {
    super::rewrite::replace(graph, |graph, id| {
        let (MaxPool { input, spacing, taps, shape, .. }, flat) =
            (MaxPool::find(graph, id)?, graph.get(id).ty);
        let kind = crate::ir::Kind::MaxPool { spacing, taps };
        let pooled = graph.add(kind, vec![input], Type::new(flat.dtype(), shape));
        Some(graph.reshape(pooled, *flat.shape()))
    });
}

pub(super) struct MaxPool {
    /// Images of `[planes, 1, height, width]`.
    pub input: Id,
    pub spacing: Spacing,
    pub taps: [usize; 2],
    /// The shape of the result, before its last two axes are flattened.
    pub shape: Shape,
    /// The positions of the winners, before and after they are flattened.
    pub winners: [Id; 2],
}

impl MaxPool {
    /// The pool that ends in `id`, if one does.
    pub fn find(graph: &Editor<'_>, id: &Id) -> Option<Self> {
        let value = graph.get(id);
        let (Op::Gather { axis: 2, .. }, [cells, positions]) = (value.op()?, &value.inputs[..])
        else {
            return None;
        };
        let unflattened = |flat: &Id| {
            let images = graph.input_of(flat, |op| matches!(op, Op::Reshape { .. }))?;
            (graph.get(images).shape().flatten(2, 3).ok()? == *graph.get(flat).shape())
                .then_some(*images)
        };
        let (input, winners) = (unflattened(cells)?, unflattened(positions)?);
        let found = graph.get(&winners);
        match *found.op()? {
            Op::WindowArgMax { spacing, taps, .. } if found.inputs == [input] => Some(Self {
                input,
                spacing,
                taps,
                shape: *found.shape(),
                winners: [winners, *positions],
            }),
            _ => None,
        }
    }

    /// Adds the pool's primitives to `graph`, and gives a result that has [`shape`](Self::shape).
    pub fn build(&self, graph: &mut Editor<'_>) -> Option<Id> {
        let Self { input, spacing, taps, shape, .. } = *self;
        let kind = crate::ir::Kind::Op(p::WindowArgMax { spacing, taps }.into());
        let winners = graph.add(kind, vec![input], Type::new(DType::I64, shape));
        let (cells, flat) =
            (graph.get(&input).shape().flatten(2, 3).ok()?, shape.flatten(2, 3).ok()?);
        let inputs = vec![graph.reshape(input, cells), graph.reshape(winners, flat)];
        let pooled = graph.op(p::Gather { axis: 2, size: cells[2] }, inputs, flat);
        Some(graph.reshape(pooled, shape))
    }
}
