//! The work for one value whose inputs are all in memory. Much of it is a plain loop, and the rest has a shader of its own.

pub(super) mod attention;
mod cumsum;
mod factors;
mod pool;
mod product;
mod random;
mod scatter;
mod sort;

use super::Result;
use super::compile::Planner;
use super::group::{Group, Work};
use super::part::{Form, Part, dense, with_stride};
use super::print::summary;
use super::reducer::Reducer;
use super::shader::{Kernel, Shader, Slots};
use super::terms::Point;
use crate::ir::Kind;
use crate::loops::{Affine, Operand, Slot};
use crate::{DType, Type};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::{AxisSet, Layout, Span};

pub(super) struct Call<'a> {
    pub inputs: &'a [Operand],
    pub result: Slot,
    pub ty: Type,
    /// As for a [`Part`].
    pub is_exact: bool,
}

impl Call<'_> {
    /// Adds the work for `kind`, and says whether the GPU can do it.
    pub fn plan(&self, kind: &Kind, planner: &mut Planner) -> Result<bool> {
        match *kind {
            _ if self.ty.shape().count() == 0 => {}
            Kind::Op(op) => return self.primitive(op, planner),
            Kind::Accumulate(op) => {
                let (total, update) = self.inputs.split_last().expect("it has a total");
                self.start_from(total, planner)?;
                match op {
                    Op::Unslice { axis, span, .. } => {
                        self.write(&update[0], axis, span, true, planner)?
                    }
                    _ => scatter::plan(&op, self, planner)?,
                }
            }
            Kind::Join(axis) => self.join(axis, planner)?,
            Kind::Random { is_normal } => random::plan(self, is_normal, planner)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn primitive(&self, op: Op, planner: &mut Planner) -> Result<bool> {
        let (shape, x) = (self.ty.shape(), &self.inputs[0]);
        let is_empty = x.layout.shape().count() == 0;
        match op {
            _ if op.is_elementwise() => {
                let mut part = Part { is_exact: self.is_exact, ..Part::over(*shape) };
                let arguments = Vec::from_iter(self.inputs.iter().map(|input| part.load(input)));
                let term = part.term(Form::Apply(op), self.ty.dtype(), &arguments);
                planner.add(part.store(term, self.result))
            }
            Op::Reshape { .. } | Op::Contiguous { .. } => {
                planner.add(Part::copy(x, self.result, dense(x.layout.shape())))
            }
            Op::Sum { .. } if is_empty => self.fill(Form::Zero, planner),
            Op::Sum { axes, .. } | Op::Max { axes, .. } | Op::Min { axes, .. } => {
                self.reduce(Reducer::folding(&op), axes, planner)
            }
            Op::ArgMax { axis, .. } | Op::ArgMin { axis, .. } => {
                let largest = matches!(op, Op::ArgMax { .. });
                self.reduce(Reducer::ArgBest { largest }, AxisSet::single(axis), planner)
            }
            Op::ExpSum { axis, .. } => self.reduce(
                Reducer::ExpSum { stride: dense(shape).strides[axis] },
                AxisSet::single(axis),
                planner,
            ),
            Op::ArgTopK { largest, .. } => sort::plan_top_k(self, largest, planner),
            Op::CumSum { axis, .. } => cumsum::plan(x, axis, self.result, planner),
            Op::Unslice { axis, span, .. } => self
                .fill(Form::Zero, planner)
                .and_then(|()| self.write(x, axis, span, false, planner)),
            Op::SetSlice { axis, span, .. } => self
                .start_from(&self.inputs[1], planner)
                .and_then(|()| self.write(x, axis, span, false, planner)),
            Op::Concat { axis, .. } => self.join(axis, planner),
            Op::Gather { axis, size, .. } => {
                let (mut part, at) = (Part::over(*shape), Affine::from(&x.layout));
                let index = part.load(&self.inputs[1]);
                let offset = part.term(
                    Form::Offset { size, stride: at.strides[axis] },
                    DType::I32,
                    &[index],
                );
                let term =
                    part.term(Form::Load(x.slot, with_stride(at, axis, 0)), x.dtype, &[offset]);
                planner.add(part.store(term, self.result))
            }
            Op::ScatterAdd { .. } => {
                self.fill(Form::Zero, planner).and_then(|()| scatter::plan(&op, self, planner))
            }
            Op::ScatterMax { .. } => {
                self.fill(Form::Lowest, planner).and_then(|()| scatter::plan(&op, self, planner))
            }
            Op::Convolve { spacing, .. }
            | Op::ConvolveInputAdjoint { spacing, .. }
            | Op::ConvolveWeightAdjoint { spacing, .. }
            | Op::WindowArgMax { spacing, .. }
                if !factors::is_addressable(&spacing) =>
            {
                return Ok(false);
            }
            Op::Matmul { .. }
            | Op::Convolve { .. }
            | Op::ConvolveInputAdjoint { .. }
            | Op::ConvolveWeightAdjoint { .. } => {
                match self.inputs.iter().any(|input| input.layout.shape().count() == 0) {
                    true => self.fill(Form::Zero, planner),
                    false => product::plan(op, self, planner),
                }
            }
            Op::WindowArgMax { spacing, taps, .. }
                if taps[0].saturating_mul(taps[1]) <= pool::MOST_TAPS =>
            {
                pool::plan(self, &spacing, taps, planner)
            }
            Op::Attend { .. }
                if attention::fits_attention(
                    self.ty.dtype(),
                    [0, 2].map(|k| self.inputs[k].layout.shape()),
                ) =>
            {
                self.headed(op, self.result, 1, planner);
                Ok(())
            }
            _ => return Ok(false),
        }
        .map(|()| true)
    }

    fn headed(&self, op: Op, result: Slot, splits: usize, planner: &mut Planner) {
        let head = Head { op, inputs: self.inputs.to_vec(), ty: self.ty, result, splits };
        planner.agenda.push(Work::Headed(Box::new(head), None));
    }

    fn fill(&self, form: Form, planner: &mut Planner) -> Result {
        let mut part = Part { is_partial: true, ..Part::over(*self.ty.shape()) };
        let term = part.term(form, self.ty.dtype(), &[]);
        planner.add(part.store(term, self.result))
    }

    fn reduce(&self, reducer: Reducer, axes: AxisSet, planner: &mut Planner) -> Result {
        let mut part = Part::over(*self.inputs[0].layout.shape());
        let mut terms = vec![part.load(&self.inputs[0])];
        if let Reducer::ArgBest { .. } | Reducer::TopK { .. } = reducer {
            terms.extend(axes.iter().map(|axis| part.coordinate(axis)));
        }
        let place =
            axes.iter().fold(dense(self.ty.shape()), |place, axis| with_stride(place, axis, 0));
        planner.add(part.output(reducer, &terms, self.result, place))
    }

    /// Makes the result a copy of `base`, to be updated. It takes the memory of `base` if that is free to go.
    fn start_from(&self, base: &Operand, planner: &mut Planner) -> Result {
        let part =
            Part { is_partial: true, ..Part::copy(base, self.result, dense(self.ty.shape())) };
        let count = planner.slots.types[base.slot].shape().count();
        if !(base.layout.is_contiguous() && count == self.ty.shape().count()) {
            return planner.add(part);
        }
        let (group, _) = Group::start(part, true, &mut planner.slots)?;
        planner.agenda.push(Work::Copy(base.slot, group));
        Ok(())
    }

    /// Writes `x` over some positions of the result, or `adds` it to them.
    fn write(
        &self,
        x: &Operand,
        axis: usize,
        span: Span,
        adds: bool,
        planner: &mut Planner,
    ) -> Result {
        let layout = Layout::contiguous(*self.ty.shape()).span(span, axis)?;
        let mut part = Part { is_partial: true, ..Part::over(*layout.shape()) };
        let mut term = part.load(x);
        if adds {
            let old = part.load(&Operand { slot: self.result, layout, ..*x });
            term = part.term(Form::Apply(p::Add.into()), x.dtype, &[old, term]);
        }
        planner.add(part.output(Reducer::Store, &[term], self.result, (&layout).into()))
    }

    fn join(&self, axis: usize, planner: &mut Planner) -> Result {
        let mut end = 0;
        self.inputs.iter().try_for_each(|input| {
            let start = end;
            end += input.layout.shape()[axis];
            self.write(input, axis, (start..end).into(), false, planner)
        })
    }
}

/// A product or attention. It computes each element of its result in one thread, which can go on to an epilogue.
pub(super) struct Head {
    op: Op,
    pub inputs: Vec<Operand>,
    ty: Type,
    pub result: Slot,
    /// A product's terms are shared among this many partial results, which lie one after another in `result`.
    splits: usize,
}

/// What becomes of each element that a head computes.
struct Ending<'a> {
    shader: &'a Shader<'a>,
    head: &'a Head,
    epilogue: Option<&'a Part>,
    is_stored: bool,
}

impl Head {
    /// Its own result `is_stored` only if something other than the epilogue needs it.
    pub fn kernel(
        &self,
        epilogue: Option<&Part>,
        is_stored: bool,
        slots: &Slots,
    ) -> Result<Kernel> {
        let shader = Shader::new(slots);
        let ending = Ending { shader: &shader, head: self, epilogue, is_stored };
        let launch = match self.op {
            Op::Attend { .. } => attention::write(&ending),
            _ => product::write(&ending),
        };
        let then = epilogue.map(|part| format!(", then {}", summary([part].into_iter())));
        shader.finish(format!("{}{}", self.op.name(), then.unwrap_or_default()), launch)
    }
}

impl Ending<'_> {
    /// Finishes the element that is number `index` in row-major order.
    fn write(&self, index: &str, value: &str) {
        let (shader, dtype) = (self.shader, self.head.ty.dtype());
        // The epilogue must see the very value that is stored.
        let value = match dtype.is_float() {
            true => shader.bind(format!("exact_{}({value})", shader.ty(dtype))),
            false => shader.bind(shader.wrapped(dtype, value)),
        };
        let index = shader.bind(index);
        if self.is_stored {
            shader.store(self.head.result, &index, &value);
        }
        if let Some(part) = self.epilogue {
            let mut point = Point::new(shader, part, &[(self.head.result, value)].into());
            point.locate(&index, &Vec::from_iter(part.axes().iter()));
            point.store(|_| true);
        }
    }
}

/// The element of `operand` at these coordinates.
fn element(shader: &Shader<'_>, operand: &Operand, coordinates: &[impl AsRef<str>]) -> String {
    shader.load(operand.slot, &shader.position(&(&operand.layout).into(), coordinates))
}
