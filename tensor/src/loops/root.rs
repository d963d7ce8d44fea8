//! Builds a loop from its *roots*, which are the stored values that it computes.

use super::lower::{Lowering, positions};
use super::schedule::Role;
use super::{Action, Affine, Fusion, IndexCheck, Loop, Sink, TermId, distinct};
use crate::ir::{Graph, Id, MOST_UNROLLED, Value};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{AxisSet, Layout, Shape};

/// The loop that computes `roots`, which all have the same space, in `stage`.
pub(super) fn fuse(fusion: &Fusion<'_>, stage: usize, roots: &[Root]) -> Loop {
    let (graph, mut lowering) = (fusion.graph, Lowering::new(fusion, stage));
    let each = roots.iter().enumerate();
    let mut lists = Vec::from_iter(
        each.map(|(output, root)| root.sinks(graph, &mut lowering, output).into_iter()),
    );
    // The roots take turns. Their sinks for one unrolled position share terms, which are then soon dead.
    let mut sinks = Vec::new();
    while !lists.is_empty() {
        lists.retain_mut(|list| list.next().map(|sink| sinks.push(sink)).is_some());
    }
    let (mut side_inputs, mut checks, mut summary) =
        (Vec::new(), Vec::new(), Vec::<(&str, usize)>::new());
    let values = distinct(lowering.fused);
    for &id in &values {
        let value = &graph.values[id];
        side_inputs.extend(value.side_inputs().iter().map(|&input| fusion.operand(input).slot));
        checks.extend(index_check(fusion, value));
        let name = value.op().map_or("", Op::name);
        match summary.iter_mut().find(|(known, _)| *known == name) {
            Some((_, count)) => *count += 1,
            None => summary.push((name, 1)),
        }
    }
    let results =
        roots.iter().map(|root| (fusion.operand(root.id).slot, graph.values[root.id].ty)).collect();
    let (space, caller) = (roots[0].space(), graph.values[roots[0].id].caller());
    let Lowering { terms, functions, .. } = lowering;
    Loop {
        space,
        terms,
        functions,
        sinks,
        results,
        side_inputs,
        checks,
        #[cfg(feature = "gpu")]
        values,
        summary,
        caller,
    }
}

fn index_check(fusion: &Fusion<'_>, value: &Value) -> Option<IndexCheck> {
    let (axis, indexed) = match *value.op()? {
        Op::Gather { axis, .. } => (axis, &fusion.graph.values[value.inputs[0]]),
        Op::ScatterAdd { axis, .. } => (axis, value),
        _ => return None,
    };
    let indices = fusion.operand(value.inputs[1]);
    Some(IndexCheck { indices, shape: *indexed.shape(), axis, caller: value.caller() })
}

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
    pub fn new(fusion: &Fusion<'_>, id: Id, role: Role, stage: usize) -> Self {
        let (graph, value) = (fusion.graph, &fusion.graph.values[id]);
        let input = if role == Role::Reduction { value.inputs[0] } else { id };
        let shape = *graph.values[input].ty.shape();
        let reduced =
            (0..shape.rank()).filter(|&axis| shape[axis] != value.ty.shape()[axis]).collect();
        let mut root = Self { id, input, shape, reduced, unrolled: AxisSet::EMPTY };
        if role == Role::Reduction && graph.values[input].is_expanded() {
            let mut trial = Lowering::new(fusion, stage);
            trial.lower(input, root.elements());
            root.unroll(&trial.repeats(), value.op().and_then(Op::combiner).is_some());
        }
        root
    }

    /// Unrolls the short axes along which work would otherwise repeat. In the gradient of a kernel
    /// sum, that computes each weight once and not for each coordinate. A reduced axis can be unrolled
    /// only if the reduction `combines` its elements in pairs, as a sum does and an argmax does not.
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

    /// The axes of the input that become axes of the loop.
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

    /// The row-major index of the input's element at each point of the loop, at index 0 of the unrolled axes.
    fn elements(&self) -> Affine {
        let mut elements = Affine::default();
        elements
            .strides
            .iter_mut()
            .zip(self.along(self.axes()).strides())
            .for_each(|(slot, &stride)| *slot = stride);
        elements
    }

    /// A term and a sink for each position on the unrolled axes that are not reduced. The root is result
    /// number `output` of the loop.
    fn sinks(
        &self,
        graph: &Graph,
        lowering: &mut Lowering<'_>,
        output: usize,
    ) -> Vec<(TermId, Sink)> {
        let value = &graph.values[self.id];
        let op = value.op().filter(|_| self.input != self.id);
        let result = Layout::contiguous(*value.ty.shape());
        // A top-k, a gather or an `ExpSum` leaves more than one result on the axis that it reduces.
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
                    let scale;
                    (term, scale) = lowering.split_exact_factor(term);
                    Action::Sum(scale)
                }
                Some(Op::ExpSum { .. }) => Action::ExpSum,
                Some(Op::ArgMax { .. }) => Action::ArgBest { largest: true, positions },
                Some(Op::ArgMin { .. }) => Action::ArgBest { largest: false, positions },
                Some(&Op::ArgTopK { largest, .. }) => Action::TopK { largest, positions },
                Some(Op::Gather { .. }) => {
                    Action::Gather(Box::new(lowering.picks(value.inputs[1], &self.shape, axis, at)))
                }
                Some(_) => Action::Fold,
            };
            let (dtype, place) =
                (graph.values[self.input].ty.dtype(), at.in_layout(&firsts.unwrap_or(result)));
            (
                term,
                Sink { action, op: *op.unwrap_or(&Op::COPY), dtype, output, place, width, stride },
            )
        };
        kept.offsets().map(sink).collect()
    }
}
