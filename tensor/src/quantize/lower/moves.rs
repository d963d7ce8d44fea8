//! Operators that move elements, and those that work along axes.

use super::Lowering;
use super::tensors::{Handle, no_finer_than};
use crate::ir::layer::Encoding;
use crate::ir::{Id, Value};
use crate::model::tflite::write::Field::*;
use crate::quantize::Precision;
use crate::{DType, Result, Tensor};
use keepdim_autodiff::backend::Op;
use keepdim_shape::AxisSet;

/// The most inputs of a concatenation in TensorFlow Lite Micro.
const MOST_JOINED: usize = 10;
/// The most axes of its pad.
const MOST_PADDED: usize = 4;

impl Lowering<'_> {
    /// `None` if TensorFlow Lite Micro has no operator for it.
    pub(super) fn primitive(&mut self, id: Id, value: &Value, op: &Op) -> Result<Option<Handle>> {
        let (input, shape, precision) = (value.inputs[0], *value.shape(), self.precision(id));
        Ok(Some(match *op {
            Op::Reshape { .. } => self.operand(input, precision)?,
            Op::Permute { order, .. } => {
                let operands =
                    [self.shaped(input, precision)?, self.out.integers(order.iter().copied())];
                self.out.moving("TRANSPOSE", &operands, Vec::new(), shape)
            }
            Op::Broadcast { .. } => {
                let operands =
                    [self.shaped(input, precision)?, self.out.integers(shape.iter().copied())];
                self.out.moving("BROADCAST_TO", &operands, Vec::new(), shape)
            }
            Op::Slice { axis, span, size, .. } => {
                let (x, axes) = (self.shaped(input, precision)?, 0..shape.rank());
                let list = |own: isize, other: &dyn Fn(usize) -> usize| {
                    Vec::from_iter(
                        axes.clone().map(|k| if k == axis { own } else { other(k) as isize }),
                    )
                };
                let (start, step) = (span.start() as isize, span.step());
                if step == 1 || span.len() == 1 {
                    let starts =
                        Vec::from_iter(list(start, &|_| 0).into_iter().map(isize::unsigned_abs));
                    return Ok(Some(self.out.slice(x, &starts, shape)));
                }
                // A negative end counts from the back, so that which lies before the front is `-1 - size`.
                let end = start + (span.len() as isize - 1) * step + step.signum();
                let end = if end < 0 { end - size as isize } else { end };
                let bounds = [list(start, &|_| 0), list(end, &|k| shape[k]), list(step, &|_| 1)];
                let [starts, ends, steps] = bounds.map(|list| self.out.integers(list));
                self.out.moving("STRIDED_SLICE", &[x, starts, ends, steps], Vec::new(), shape)
            }
            Op::Max { axes, .. } | Op::Min { axes, .. } => {
                let operands = [self.shaped(input, precision)?, self.out.integers(axes.iter())];
                let name = if let Op::Max { .. } = op { "REDUCE_MAX" } else { "REDUCE_MIN" };
                self.out.moving(name, &operands, vec![(0, Byte(1))], shape)
            }
            Op::ArgMax { axis, .. } | Op::ArgMin { axis, .. } => {
                let precision = Some(self.precision(input)).filter(|&it| it == Precision::Int8);
                let operands = [
                    self.shaped(input, precision.unwrap_or(Precision::Float))?,
                    self.out.integers([axis]),
                ];
                let name = if let Op::ArgMax { .. } = op { "ARG_MAX" } else { "ARG_MIN" };
                // The option is the code of int32.
                self.out.call(
                    name,
                    &operands,
                    vec![(0, Byte(2))],
                    Encoding::plain(DType::I32),
                    shape.squeeze(axis)?,
                )
            }
            Op::CumSum { axis, .. } => {
                let operands = [self.shaped(input, precision)?, self.out.integers([axis])];
                self.out.moving("CUMSUM", &operands, Vec::new(), shape)
            }
            _ => return Ok(None),
        }))
    }

    /// The inputs of `id`, each in its own shape, and all in one encoding: theirs if they agree, or else that of `id`.
    pub(super) fn alike(&mut self, id: Id, value: &Value) -> Result<Vec<Handle>> {
        let planned = self.encoding(id);
        let mut own =
            value.inputs.iter().filter_map(|&input| Some(self.out.encoding(self.held[input]?)));
        let first = own.next().filter(|first| first.dtype == planned.dtype);
        let has_constants = value.inputs.iter().any(|&input| {
            self.network.constant(input).is_some_and(|it| it.ne(0).any(..).item() != Ok(false))
        });
        let encoding =
            first.filter(|&first| own.all(|it| it == first) && !has_constants).unwrap_or(planned);
        let each = |&input: &Id| {
            self.encoded(input, encoding).map(|tensor| self.out.reshape(tensor, self.shape(input)))
        };
        value.inputs.iter().map(each).collect()
    }

    pub(super) fn join(&mut self, id: Id, value: &Value, axis: usize) -> Result<Handle> {
        if let Some(padded) = self.pad(id, value, axis)? {
            return Ok(padded);
        }
        let mut parts = self.alike(id, value)?;
        while parts.len() > 1 {
            let join = |parts: &[Handle]| {
                let shape = value
                    .shape()
                    .with_size(axis, parts.iter().map(|&part| self.out.shape(part)[axis]).sum())?;
                Ok(match parts {
                    &[only] => only,
                    _ => {
                        self.out.moving("CONCATENATION", parts, vec![(0, Int(axis as i32))], shape)
                    }
                })
            };
            parts = parts.chunks(MOST_JOINED).map(join).collect::<Result<_>>()?;
        }
        Ok(parts[0])
    }

    /// A join of one array with zeros is a pad, which stores no zeros, and which a convolution after it can absorb.
    fn pad(&mut self, id: Id, value: &Value, axis: usize) -> Result<Option<Handle>> {
        let (values, rank) = (&self.network.graph.values, value.shape().rank());
        let others = value
            .inputs
            .iter()
            .enumerate()
            .filter(|(_, part)| values[**part].uniform() != Some(0.0));
        let [(position, &x)] = Vec::from_iter(others)[..] else { return Ok(None) };
        if !self.network.is_activation(x) || rank > MOST_PADDED {
            return Ok(None);
        }
        let size = |parts: &[Id]| parts.iter().map(|&part| values[part].shape()[axis] as i32).sum();
        let ends: [i32; 2] = [size(&value.inputs[..position]), size(&value.inputs[position + 1..])];
        let amounts = Tensor::from_fn([rank, 2], |k| if k / 2 == axis { ends[k % 2] } else { 0 });
        let operands = [
            self.shaped(x, self.precision(id))?,
            self.out.constant(&amounts, Encoding::plain(DType::I32))?,
        ];
        Ok(Some(self.out.moving("PAD", &operands, Vec::new(), *value.shape())))
    }

    pub(super) fn take(&mut self, id: Id, value: &Value, axis: usize) -> Result<Handle> {
        let operands = [
            self.shaped(value.inputs[0], self.precision(id))?,
            self.shaped(value.inputs[1], Precision::Float)?,
        ];
        Ok(self.out.moving("GATHER", &operands, vec![(0, Int(axis as i32))], *value.shape()))
    }

    /// A sum or a mean.
    pub(super) fn reduce(
        &mut self,
        name: &'static str,
        id: Id,
        value: &Value,
        axes: AxisSet,
    ) -> Result<Handle> {
        let operands =
            [self.shaped(value.inputs[0], self.precision(id))?, self.out.integers(axes.iter())];
        // The sum is magnified before it is divided, and must not overflow.
        let terms = self.shape(value.inputs[0]).select(axes).count() as f32;
        let least =
            self.out.encoding(operands[0]).scale() / if name == "MEAN" { terms } else { 1.0 };
        let encoding = if self.plan.given(id).is_some() {
            self.encoding(id)
        } else {
            no_finer_than(least, self.encoding(id))
        };
        Ok(self.out.call(name, &operands, vec![(0, Byte(1))], encoding, *value.shape()))
    }
}
