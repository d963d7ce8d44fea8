//! Where the elements of a value are, behind its views.

use crate::DType;
use crate::ir::{Graph, Id, Kind};
use crate::storage::Dense;
use keepdim_autodiff::backend::Primitive;
use keepdim_shape::Layout;
use std::sync::Arc;

/// The most views in a row that are looked through.
const MOST_VIEWS: usize = 32;

pub(super) struct Stored {
    /// The value that holds the elements.
    pub base: Id,
    /// The views that lead from that to the value, in order.
    pub views: Vec<Id>,
    pub layout: Layout,
}

impl Stored {
    pub fn of(graph: &Graph, id: Id) -> Self {
        let viewed = |&id: &Id| {
            let value = &graph.values[id];
            value.op().filter(|op| op.is_view()).map(|_| value.inputs[0])
        };
        let mut chain = Vec::from_iter(std::iter::successors(Some(id), viewed).take(MOST_VIEWS));
        let mut stored = Self::itself(graph, chain.pop().unwrap_or(id));
        for &id in chain.iter().rev() {
            let value = &graph.values[id];
            match value.op().and_then(|op| op.view(&stored.layout, value.shape())) {
                Some(layout) => {
                    stored.layout = layout;
                    stored.views.push(id);
                }
                // A reshape that cannot be a view is a copy.
                None => stored = Self::itself(graph, id),
            }
        }
        stored
    }

    fn itself(graph: &Graph, base: Id) -> Self {
        let layout = match &graph.values[base].kind {
            Kind::Constant(dense) => *dense.layout(),
            _ => Layout::contiguous(*graph.values[base].shape()),
        };
        Self { base, views: Vec::new(), layout }
    }
}

/// The elements of `id`, if it is an `f32` constant or a view of one.
pub(super) fn constant(graph: &Graph, id: Id) -> Option<Arc<Dense>> {
    let Stored { base, layout, .. } = Stored::of(graph, id);
    match &graph.values[base].kind {
        Kind::Constant(dense) if dense.ty().dtype() == DType::F32 => Some(dense.view(layout)),
        _ => None,
    }
}

/// The elements of an `f32` array that `layout` picks, in row-major order.
pub(super) fn elements(dense: &Dense, layout: &Layout) -> impl Iterator<Item = f32> {
    let all = bytemuck::cast_slice::<u8, f32>(dense.bytes());
    layout.offsets().map(|at| all[at])
}
