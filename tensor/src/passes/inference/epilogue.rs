//! Finds how much of the elementwise work after each product or convolution its layer can do.
//!
//! One walk through the graph grows a *region* from each of them. A value joins if it is one more step of an
//! [`Epilogue`]. The layer may end at any value through which all that is read of its region passes, and ends at the last.

use super::activation::Form;
use super::filters::Filters;
use crate::ir::inference::{Epilogue, UNBOUNDED};
use crate::ir::{Graph, Id};
use crate::passes::stored::{constant, elements};
use keepdim_autodiff::backend::Op;
use keepdim_shape::AxisSet;
use std::collections::HashMap;

/// Filters, and what follows them.
#[derive(Clone)]
pub(super) struct Tail {
    pub filters: Filters,
    pub epilogue: Epilogue,
    /// The sum that adds a residual, and which of its inputs that is.
    pub residual: Option<(Id, usize)>,
}

struct Region {
    /// The steps so far that are linear, and the value that they give.
    linear: Tail,
    linear_end: Id,
    /// The reads of its values that are not by others of them.
    open_reads: usize,
    /// The last value at which the layer can end, and its form.
    end: (Id, Form),
}

/// Each tail, by its last value.
pub(super) fn find(graph: &Graph, readers: &[usize]) -> HashMap<Id, Tail> {
    // For each value in a region: which, and what function it is of the result of the linear steps.
    let (mut regions, mut members) = (Vec::<Region>::new(), HashMap::<Id, (usize, Form)>::new());
    for (id, value) in graph.values.iter().enumerate() {
        if let Some(filters) = Filters::of(graph, id) {
            let linear =
                Tail { epilogue: Epilogue::none(filters.count()), filters, residual: None };
            members.insert(id, (regions.len(), Form::IDENTITY));
            regions.push(Region {
                linear,
                linear_end: id,
                open_reads: readers[id],
                end: (id, Form::IDENTITY),
            });
            continue;
        }
        // Of two regions that meet in a sum, either could take the other as its residual.
        for input in value.inputs.iter().rev().filter(|_| value.op().is_some()) {
            let Some(&(number, _)) = members.get(input) else { continue };
            let region = &mut regions[number];
            let form_of = |id: Id| members.get(&id).filter(|it| it.0 == number).map(|it| it.1);
            let is_linear = *input == region.linear_end
                && readers[*input] == 1
                && region.linear.absorb(graph, id, *input).is_some();
            let form = if is_linear { Some(Form::IDENTITY) } else { Form::of(graph, id, &form_of) };
            let Some(form) = form else { continue };
            let inner = value.inputs.iter().filter(|&&input| form_of(input).is_some()).count();
            region.open_reads = region.open_reads + readers[id] - inner;
            if is_linear {
                region.linear_end = id;
            }
            // A last reshape is left outside, where it may be the start of a pool.
            if region.open_reads == readers[id]
                && form.as_epilogue().is_some()
                && !matches!(value.op(), Some(Op::Reshape { .. }))
            {
                region.end = (id, form);
            }
            members.insert(id, (number, form));
            break;
        }
    }
    let tail = |Region { linear: mut tail, end: (end, form), .. }| {
        (tail.epilogue.range, tail.epilogue.activation) =
            form.as_epilogue().unwrap_or((UNBOUNDED, None));
        (end, tail)
    };
    regions.into_iter().map(tail).collect()
}

impl Tail {
    /// Takes in `id`, which reads the result so far as `input`, if it is linear in that.
    fn absorb(&mut self, graph: &Graph, id: Id, input: Id) -> Option<()> {
        let value = &graph.values[id];
        let (op, side) = (value.op()?, value.inputs.iter().position(|&it| it == input)?);
        let step: fn(f32) -> [f32; 2] = match op {
            Op::Reshape { .. } => return Some(()),
            _ if self.residual.is_some() => return None,
            Op::Add { .. } => |it| [1.0, it],
            Op::Sub { .. } if side == 0 => |it| [1.0, -it],
            Op::Mul { .. } => |it| [it, 0.0],
            Op::Div { .. } if side == 0 => |it| [it.recip(), 0.0],
            _ => return None,
        };
        let other = value.inputs[1 - side];
        let Some(constants) = self.by_filter(graph, other) else {
            // A broadcast would have to be written out.
            let is_residual = matches!(op, Op::Add { .. }) && !graph.values[other].is_expanded();
            return (is_residual && !self.filters.is_depthwise())
                .then(|| self.residual = Some((id, 1 - side)));
        };
        let Epilogue { mut scale, mut bias, .. } = self.epilogue.clone();
        for ((scale, bias), [factor, term]) in
            scale.iter_mut().zip(&mut bias).zip(constants.into_iter().map(step))
        {
            (*scale, *bias) = (*scale * factor, *bias * factor + term);
        }
        let is_safe = scale.iter().all(|it| it.is_normal() || *it == 0.0)
            && bias.iter().all(|it| it.is_finite());
        is_safe.then(|| (self.epilogue.scale, self.epilogue.bias) = (scale, bias))
    }

    /// The element of `id` that meets each filter, if it is a constant that varies in no other way.
    fn by_filter(&self, graph: &Graph, id: Id) -> Option<Vec<f32>> {
        let constant = constant(graph, id)?;
        let layout = constant.layout().reshape(graph.values[self.filters.id].shape())?;
        let mut others = layout.axes().enumerate().filter(|&(axis, _)| axis != 1);
        others.all(|(_, (size, stride))| size == 1 || stride == 0).then_some(())?;
        Some(elements(&constant, &layout.select(AxisSet::single(1))?).collect())
    }
}
