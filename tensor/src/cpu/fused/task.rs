//! The pieces of work in a step.

use super::machine::Excerpt;
use super::tiled::{Sharing, TiledLoop};
use super::{Executable, scan};
use crate::cpu::threads::Cut;
use crate::cpu::{accumulate, eager, inference, kernel};
use crate::ir::Scan;
use crate::loops::{Operand, Slot};
use crate::storage::Dense;
use crate::{Caller, Result, Type};
use keepdim_autodiff::backend::{Op, Source};
use keepdim_shape::{AxisSet, Layout, Shape};
use std::sync::Arc;

pub(super) struct Task {
    pub work: Work,
    pub results: Vec<(Slot, Type)>,
    pub caller: Option<Caller>,
}

pub(super) enum Work {
    Kernel(Box<Kernel>),
    Whole(Box<Whole>, Vec<Operand>),
    Loop(Box<TiledLoop>),
}

/// A call of a primitive's eager kernel.
pub(super) struct Kernel {
    pub op: Op,
    pub inputs: Vec<Operand>,
    /// Its rows, if it treats each by itself, as softmax does. It can then run a band of them at a time.
    rows: Option<Cut>,
}

/// A value that is not a primitive, or that works in place. It takes whole arrays, and is always a step by itself.
pub(super) enum Whole {
    #[cfg(feature = "export")]
    Layer(crate::cpu::layers::Kernel),
    /// With the bytes that its result's buffer has room for.
    Inference {
        kernel: inference::Kernel,
        capacity: usize,
    },
    Accumulate(Op),
    SetSlice(Op),
    Join(usize),
    Scan(Arc<Scan>, Executable),
    Part(usize),
}

impl Task {
    pub fn as_loop(&self) -> Option<&TiledLoop> {
        if let Work::Loop(tiled) = &self.work { Some(tiled) } else { None }
    }

    pub fn inputs(&self) -> Vec<Slot> {
        match &self.work {
            Work::Kernel(kernel) => kernel.inputs.iter().map(|input| input.slot).collect(),
            Work::Whole(_, inputs) => inputs.iter().map(|input| input.slot).collect(),
            Work::Loop(tiled) => tiled.inputs.clone(),
        }
    }

    pub fn outputs(&self) -> impl Iterator<Item = Slot> {
        self.results.iter().map(|&(slot, _)| slot)
    }

    /// Its inputs and its results.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.inputs().into_iter().chain(self.outputs())
    }

    /// The size of its outermost axis, if it can run a band of that at a time.
    pub fn rows(&self) -> Option<usize> {
        match &self.work {
            Work::Kernel(kernel) => Some(kernel.rows?.size),
            Work::Whole(..) => None,
            Work::Loop(tiled) => Some(tiled.nest.sizes[tiled.nest.outermost()]),
        }
    }

    /// How bands of those rows would write result number `output`.
    pub fn sharing_by_rows(&self, output: usize) -> Sharing {
        self.as_loop().map_or(Sharing::Runs, |tiled| tiled.sharing(output, tiled.nest.outermost()))
    }

    /// Cuts it into bands of `step` rows.
    pub fn cut_rows(&mut self, step: usize) {
        match &mut self.work {
            Work::Kernel(kernel) => kernel.rows.iter_mut().for_each(|rows| rows.step = step),
            Work::Whole(..) => {}
            Work::Loop(tiled) => {
                let axis = tiled.nest.outermost();
                tiled.nest.cut = Cut { axis, size: tiled.nest.sizes[axis], step };
            }
        }
    }

    /// How it is cut now, and how the bands then write result number `output`.
    pub fn sharing(&self, output: usize) -> Option<(Cut, Sharing)> {
        match &self.work {
            Work::Kernel(kernel) => Some((kernel.rows?, Sharing::Runs)),
            Work::Whole(..) => None,
            Work::Loop(tiled) => Some((tiled.nest.cut, tiled.sharing(output, tiled.nest.cut.axis))),
        }
    }
}

impl Kernel {
    pub fn new(op: Op, inputs: Vec<Operand>) -> Self {
        let rows = row_axes(&op, &inputs[0].layout)
            .filter(|_| inputs[..row_inputs(&op)].iter().all(|input| input.layout.is_contiguous()))
            .map(|axes| inputs[0].layout.shape().select(axes).count());
        Self { op, inputs, rows: rows.map(|rows| Cut::into_parts(0, rows, 1, 1)) }
    }

    /// Whether each band reads only its own run of `slot`, which has `count` elements.
    pub fn reads_runs(&self, slot: Slot, count: usize) -> bool {
        let mut reads = self.inputs.iter().enumerate().filter(|(_, input)| input.slot == slot);
        reads.all(|(k, input)| k < row_inputs(&self.op) && input.layout.shape().count() == count)
    }

    /// Runs one band of its rows. `ty` is the type of the whole result.
    pub fn run_band<'a>(
        &self,
        band: usize,
        source: &dyn Fn(Slot) -> Excerpt<'a>,
        ty: &Type,
        out: &mut [u8],
    ) -> Result<()> {
        let layout = &self.inputs[0].layout;
        let (rows, axes) = self
            .rows
            .zip(row_axes(&self.op, layout))
            .expect("only a kernel with rows goes by bands");
        let range = rows.range(band);
        let narrow = |shape: &Shape| shape.reduced(axes).with_size(0, range.len());
        let skipped = range.start * (layout.shape().count() / rows.size);
        let narrowed = Layout::contiguous(narrow(layout.shape())?);
        let sources = Vec::from_iter(self.inputs.iter().enumerate().map(|(k, input)| {
            let (Operand { slot, dtype, layout }, cut) = (input, k < row_inputs(&self.op));
            let Excerpt { bytes, start } = source(*slot);
            let start = if cut { layout.offset() + skipped - start } else { 0 };
            Source::new(
                *dtype,
                if cut { &narrowed } else { layout },
                &bytes[start * dtype.bytes()..],
            )
        }));
        let ty = Type::new(ty.dtype(), narrow(ty.shape())?);
        Ok(kernel::evaluate(&self.op, &sources, &ty, &mut out[..ty.bytes()])?)
    }
}

/// How many of the inputs of `op` have its rows. Every band reads all of the others.
fn row_inputs(op: &Op) -> usize {
    if matches!(op, Op::NormalizeAdjoint { .. }) { 2 } else { 1 }
}

/// The leading axes of a contiguous `input` that number its rows, if `op` treats each row by itself.
fn row_axes(op: &Op, input: &Layout) -> Option<AxisSet> {
    let leading = match *op {
        Op::Softmax { .. }
        | Op::LogSoftmax { .. }
        | Op::Standardize { .. }
        | Op::Normalize { .. }
        | Op::NormalizeAdjoint { .. } => input.shape().rank().checked_sub(1),
        Op::Sum { axes, .. }
        | Op::Max { axes, .. }
        | Op::Min { axes, .. }
        | Op::Variance { axes, .. } => axes.iter().next(),
        Op::ArgMax { axis, .. } | Op::ArgMin { axis, .. } | Op::ExpSum { axis, .. } => Some(axis),
        _ => None,
    }?;
    (leading > 0 && input.is_contiguous() && input.shape().count() > 0)
        .then(|| AxisSet::all(leading))
}

impl Whole {
    pub fn evaluate(&self, mut inputs: Vec<Arc<Dense>>, ty: &Type) -> Result<Arc<Dense>> {
        Ok(match self {
            #[cfg(feature = "export")]
            Self::Layer(kernel) => kernel.evaluate(&inputs, ty),
            Self::Inference { kernel, capacity } => return kernel.evaluate(&inputs, ty, *capacity),
            Self::Join(axis) => eager::join(&inputs, *axis, ty),
            Self::Accumulate(op) => {
                let total = inputs.pop().expect("the total is in memory");
                accumulate::sum(op, &Vec::from_iter(inputs.iter().map(|array| &**array)), total)
            }
            Self::SetSlice(op) => {
                let mut x = inputs.pop().expect("the array is in memory");
                match eager::overwrite(op, &mut x, 1, &inputs[0]) {
                    Some(outcome) => outcome.map(|()| x),
                    None => eager::apply(op, &[&inputs[0], &x], ty),
                }
            }
            Self::Scan(scan, body) => return scan::run(scan, body, inputs),
            Self::Part(start) => Dense::new(ty, |out| {
                out.copy_from_slice(&inputs[0].bytes()[*start..][..ty.bytes()]);
                Ok(())
            }),
        }?)
    }
}
