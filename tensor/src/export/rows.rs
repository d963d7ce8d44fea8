//! Which instructions can compute their result a few rows at a time, and what each row reads.
//!
//! A *row* is one position on the outermost axis of a result that is longer than 1, so any run of rows is dense.

use super::program::{Array, Instruction, MOST_BYTES, Work};
use crate::ir::layer::Operation;
use keepdim_autodiff::backend::Op;
use keepdim_kernels::int8::Geometry;
use keepdim_shape::{Layout, Shape};

/// The fields of a `keepdim_kernels::planned::Cut`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cut {
    pub axis: usize,
    pub window: Window,
    pub ahead: usize,
    pub drift: usize,
}

/// Row `r` reads `span` positions of an axis, from `r * stride - before` on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Window {
    pub stride: usize,
    pub before: usize,
    pub span: usize,
}

/// Row `r` reads within `len` elements of a storage, from `start + r * advance` on.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub start: i64,
    pub advance: i64,
    pub len: i64,
}

/// The arrays of an instruction, each with its cut. An input that has none is read whole by every row.
pub(super) struct Rows {
    pub count: usize,
    /// The axis of the result, or of the layer's geometry if it has one.
    pub axis: usize,
    pub inputs: Vec<Array>,
    pub output: Array,
}

impl Window {
    /// Each row reads its own position.
    pub const OWN: Self = Self { stride: 1, before: 0, span: 1 };
}

impl Rows {
    /// `None` if `instruction` must run whole.
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let Instruction { work, inputs, output, .. } = instruction;
        if instruction.may_fail() || output.is_empty() {
            return None;
        } else if let Work::Op(Op::Concat { axis, .. }) = *work {
            return Self::of_parts(axis, inputs, *output);
        } else if inputs.iter().any(Array::is_empty) {
            return None;
        } else if let Some(geometry) = instruction.geometry() {
            return Self::of_windows(&geometry, inputs[0], *output);
        }
        let shape = output.layout.shape();
        let axis = shape.iter().position(|&size| size > 1)?;
        // The number of axes after that of the rows.
        let inner = shape.rank() - 1 - axis;
        let first = |count: usize, is_separable: bool| {
            let cut = |(k, &input): (usize, &Array)| match k < count {
                true => input.cut(axis, Window::OWN),
                false => input,
            };
            is_separable.then(|| Vec::from_iter(inputs.iter().enumerate().map(cut)))
        };
        let all = |is_separable| first(inputs.len(), is_separable);
        let inputs = match work {
            Work::Copy => all(true),
            Work::MaxPool { .. } => all(inner >= 2),
            Work::Op(op) => match *op {
                _ if op.is_elementwise() => first(op.elementwise_inputs(inputs.len()), true),
                // A reduced axis has size 1, and so is not that of the rows.
                Op::Sum { .. } | Op::Max { .. } | Op::Min { .. } => all(true),
                Op::Contiguous { .. } | Op::ArgMax { .. } | Op::ArgMin { .. } => all(true),
                Op::Unslice { axis: own, .. } | Op::CumSum { axis: own, .. } => all(own > axis),
                Op::Matmul { transposes, .. } if inner == 1 => first(1, !transposes[0]),
                Op::Matmul { .. } => all(inner >= 2),
                Op::Convolve { .. } => first(1, axis == 0),
                // A complex array has one more axis than a real one.
                Op::Fft { .. } => {
                    first(1, inner >= 2 || inputs[0].layout.shape().rank() > axis + 2)
                }
                _ => None,
            },
            Work::Layer(_) => match instruction.layer.as_ref()?.operation {
                Operation::Function(_) | Operation::LookUp(_) => all(true),
                Operation::Quantize | Operation::Dequantize => all(true),
                Operation::Softmax { .. } | Operation::LogSoftmax | Operation::Normalize => {
                    all(inner >= 1)
                }
                Operation::Arithmetic(_) => {
                    Some(inputs.iter().map(|input| input.cut_if_long(inner)).collect())
                }
                _ => None,
            },
            Work::Loop(_) | Work::Move => None,
        }?;
        let count = shape[axis];
        let has_rows = |input: &Array| {
            input.cut.is_none_or(|cut| input.layout.shape().get(cut.axis) == Some(&count))
        };
        let output = output.cut(axis, Window::OWN);
        inputs.iter().all(has_rows).then_some(Self { count, axis, inputs, output })
    }

    /// If `parts` are joined along the axis of the rows, each begins at a later row.
    fn of_parts(joined: usize, parts: &[Array], output: Array) -> Option<Self> {
        let shape = output.layout.shape();
        let axis = shape.iter().position(|&size| size > 1).filter(|&axis| axis <= joined)?;
        let mut window = Window::OWN;
        let cut = |&part: &Array| {
            let own = window;
            window.before += if joined == axis { part.layout.shape()[axis] } else { 0 };
            if part.is_empty() { part } else { part.cut(axis, own) }
        };
        let inputs = parts.iter().map(cut).collect();
        Some(Self { count: shape[axis], axis, inputs, output: output.cut(axis, Window::OWN) })
    }

    /// The rows of a convolution or a pool are whole images, or the rows of its one image, or the columns of its one row.
    fn of_windows(geometry: &Geometry, input: Array, output: Array) -> Option<Self> {
        let sizes = geometry.input();
        let axis = sizes[..3].iter().position(|&size| size > 1)?;
        let (count, window) = match axis.checked_sub(1) {
            None => (sizes[0], Window::OWN),
            Some(k) if geometry.outputs()[..k].iter().any(|&outputs| outputs > 1) => return None,
            Some(k) => {
                let span =
                    (geometry.taps()[k] - 1).checked_mul(geometry.dilation()[k])?.checked_add(1)?;
                let (stride, before) = (geometry.stride()[k], geometry.before()[k]);
                (geometry.outputs()[k], Window { stride, before, span })
            }
        };
        let pitch = input.layout.shape().count() / sizes[axis];
        (window.span.max(window.stride) <= MOST_BYTES / pitch).then_some(())?;
        // A row that reads only padding would have an empty image.
        let meets_image = window.before < window.span
            && (count - 1) * window.stride < window.before + sizes[axis];
        (count > 1 && meets_image).then_some(())?;
        let inputs = vec![input.as_matrix(sizes[axis])?.cut(0, window)];
        Some(Self { count, axis, inputs, output: output.as_matrix(count)?.cut(0, Window::OWN) })
    }

    /// The elements in one row of the result.
    pub fn width(&self) -> usize {
        self.output.layout.shape().count() / self.count
    }
}

impl Array {
    fn cut(self, axis: usize, window: Window) -> Self {
        Self { cut: Some(Cut { axis, window, ahead: 0, drift: 0 }), ..self }
    }

    /// Cuts the axis that has `inner` axes after it, unless the array is broadcast along that.
    fn cut_if_long(self, inner: usize) -> Self {
        let shape = self.layout.shape();
        let axis = shape.rank().checked_sub(inner + 1).filter(|&axis| shape[axis] > 1);
        axis.map_or(self, |axis| self.cut(axis, Window::OWN))
    }

    /// This dense array as a matrix with that many `rows`.
    fn as_matrix(self, rows: usize) -> Option<Self> {
        let shape = Shape::new([rows, self.layout.shape().count() / rows]).ok()?;
        Some(Self { layout: self.layout.reshape(&shape)?, ..self })
    }

    /// This array of a copy with its axes `merged`, unless that has lost the axis of its rows.
    pub fn merged(self, merged: Layout) -> Self {
        let Some(cut) = self.cut else { return Self { layout: merged, ..self } };
        // The rows are on the first axis that is longer than 1, which may have taken in those after it.
        let rows = self.layout.shape()[cut.axis];
        let Some(each) = merged.shape().first().filter(|_| rows > 1).map(|size| size / rows) else {
            return self;
        };
        let window = Window { stride: each, before: cut.window.before * each, span: each };
        Self { layout: merged, cut: Some(Cut { axis: 0, window, ..cut }), ..self }
    }

    /// What the rows read of its storage, if later rows read later elements.
    pub fn reach(&self) -> Option<Reach> {
        let Cut { axis, window, .. } = self.cut?;
        let pitch = Some(self.layout.strides()[axis] as i64).filter(|&pitch| pitch > 0)?;
        let mut reach = Reach {
            start: self.layout.offset() as i64 - window.before as i64 * pitch,
            advance: window.stride as i64 * pitch,
            len: (window.span as i64 - 1) * pitch + 1,
        };
        for (_, (size, stride)) in self.layout.axes().enumerate().filter(|&(k, _)| k != axis) {
            let extent = (size as i64 - 1) * stride as i64;
            (reach.start, reach.len) = (reach.start + extent.min(0), reach.len + extent.abs());
        }
        Some(reach)
    }
}
