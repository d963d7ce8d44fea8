//! The stored values that a loop computes, and how its terms reach them.

use super::affine::Affine;
use super::lower::{Lowering, TermId, positions};
use super::memory::Memory;
use super::sink::{Action, Sink};
use super::{MOST_UNROLLED, schedule::Role};
use crate::graph::{Graph, Id};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Layout, Shape};

pub(super) struct Root {
    pub id: Id,
    /// The value over whose elements the loop goes: the root itself, or what it reduces.
    input: Id,
    shape: Shape,
    reduced: AxisSet,
    /// The axes that become more terms, rather than axes of the loop.
    unrolled: AxisSet,
}

impl Root {
    pub fn new(graph: &Graph, memory: &Memory<'_>, id: Id, role: Role, stage: usize) -> Self {
        let value = &graph.values[id];
        let input = if role == Role::Reduction { value.inputs[0] } else { id };
        let shape = *graph.values[input].ty.shape();
        let reduced =
            (0..shape.rank()).filter(|&axis| shape[axis] != value.ty.shape()[axis]).collect();
        let mut root = Self { id, input, shape, reduced, unrolled: AxisSet::EMPTY };
        if role == Role::Reduction && graph.values[input].is_expanded() {
            let mut trial = Lowering::new(graph, memory, stage, root.space());
            trial.lower(input, root.elements());
            root.unroll(&trial.repeats(), value.op().and_then(Op::combiner).is_some());
        }
        root
    }

    /// Unrolls the short axes along which work would otherwise repeat. In the gradient of a kernel
    /// sum, that computes each weight once and not for each coordinate.
    fn unroll(&mut self, repeats: &[usize], combines: bool) {
        let axes = self.axes().iter().zip(repeats).filter(|&(_, &repeats)| repeats > 1);
        let mut left: AxisSet = axes.map(|(axis, _)| axis).collect();
        while let Some(axis) = left.iter().min_by_key(|&axis| self.shape[axis]) {
            left = left.iter().filter(|&other| other != axis).collect();
            let unrolled = self.unrolled.union(AxisSet::single(axis));
            let copies = self.shape.select(unrolled).count();
            let is_short = copies <= MOST_UNROLLED && self.shape.count() / copies >= 16 * copies;
            if is_short && (combines || !self.reduced.contains(axis)) {
                self.unrolled = unrolled;
            }
        }
    }

    fn axes(&self) -> AxisSet {
        (0..self.shape.rank())
            .filter(|&axis| self.shape[axis] > 1 && !self.unrolled.contains(axis))
            .collect()
    }

    /// The sizes of the loop.
    pub fn space(&self) -> Shape {
        self.shape.select(self.axes())
    }

    fn along(&self, axes: AxisSet) -> Layout {
        Layout::contiguous(self.shape).select(axes).unwrap_or(Layout::SCALAR)
    }

    /// The number of the input's element at each point of the loop, at index 0 of the unrolled axes.
    fn elements(&self) -> Affine {
        let mut elements = Affine::default();
        elements
            .strides
            .iter_mut()
            .zip(self.along(self.axes()).strides())
            .for_each(|(slot, &stride)| *slot = stride);
        elements
    }

    /// A term and a sink for each position on the unrolled axes that are kept. The root is result
    /// `output` of the loop.
    pub fn lower(
        &self,
        graph: &Graph,
        lowering: &mut Lowering<'_>,
        output: usize,
    ) -> Vec<(TermId, Sink)> {
        let value = &graph.values[self.id];
        let op = value.op().filter(|_| self.input != self.id);
        let result = Layout::contiguous(*value.ty.shape());
        // A top-k or a gather leaves more than one result on the axis that it reduces.
        let axis = self.reduced.iter().next().unwrap_or(0);
        let firsts =
            op.and_then(|_| result.span((0..1).into(), axis).ok()?.broadcast_to(&self.shape).ok());
        let (width, stride) = op.and(result.axes().nth(axis)).unwrap_or((1, 0));
        let [kept, combined] =
            [self.reduced, !self.reduced].map(|others| self.along(!(!self.unrolled).union(others)));
        lowering.fused.extend(op.map(|_| self.id));
        let sink = |offset: usize| {
            let at = self.elements().shifted(offset, 1);
            let terms: Vec<_> = combined
                .offsets()
                .map(|more| lowering.lower(self.input, at.shifted(more, 1)))
                .collect();
            let mut term = lowering.combine(self.id, &terms);
            let positions = Box::new(positions(&self.shape, axis, at));
            let action = match op {
                None => Action::Store,
                Some(Op::Sum { .. }) if value.ty.dtype().is_float() => {
                    Action::Sum(lowering.unscale(&mut term))
                }
                Some(Op::ArgMax { .. }) => Action::Locate { largest: true, positions },
                Some(Op::ArgMin { .. }) => Action::Locate { largest: false, positions },
                Some(&Op::ArgTopK { largest, .. }) => Action::Rank { largest, positions },
                Some(Op::Gather { .. }) => {
                    Action::Pick(Box::new(lowering.picks(value.inputs[1], &self.shape, axis, at)))
                }
                Some(_) => Action::Fold,
            };
            let (dtype, place) =
                (graph.values[self.input].ty.dtype(), at.through(&firsts.unwrap_or(result)));
            (
                term,
                Sink { action, op: *op.unwrap_or(&Op::COPY), dtype, output, place, width, stride },
            )
        };
        kept.offsets().map(sink).collect()
    }
}
