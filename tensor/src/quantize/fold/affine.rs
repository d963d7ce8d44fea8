//! Constant scales and shifts: biases, batch norms, and the normalising of inputs.

use super::Folder;
use crate::ir::{Id, Recovered, Value};
use crate::passes::Builder;
use crate::{DType, Tensor};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_kernels::int8::Activation;
use keepdim_shape::Shape;

/// `x * scale + shift`. Each has size 1 on every axis along which it does not vary.
#[derive(Clone)]
pub(super) struct Affine {
    pub scale: Tensor,
    pub shift: Tensor,
}

fn is_all(x: Tensor) -> bool {
    x.all(..).item() == Ok(true)
}

fn compact(mut x: Tensor) -> Tensor {
    for axis in 0..x.shape().map_or(0, |shape| shape.rank()) {
        let first = x.slice(..1, axis);
        if is_all(x.eq(&first)) {
            x = first;
        }
    }
    x
}

impl Affine {
    pub fn new(scale: Tensor, shift: Tensor) -> Self {
        Self { scale: compact(scale), shift: compact(shift) }
    }

    pub fn of_numbers(scale: f32, shift: f32) -> Self {
        Self { scale: Tensor::new(scale), shift: Tensor::new(shift) }
    }

    /// A scale that rounding has left a few bits from 1 counts as none.
    pub fn scales(&self) -> bool {
        !is_all((&self.scale - 1).abs().le(4.0 * f32::EPSILON))
    }

    pub fn shifts(&self) -> bool {
        !is_all(self.shift.eq(0))
    }

    pub fn is_finite(&self) -> bool {
        is_all(self.scale.isfinite()) && is_all(self.shift.isfinite())
    }

    /// Its scale, if that is one number and it has no shift.
    fn factor(&self) -> Option<f32> {
        self.scale.item().ok().filter(|_| !self.shifts())
    }

    fn map(&self, f: impl Fn(&Tensor) -> Tensor) -> Self {
        let each = |x: &Tensor| if x.item::<f32>().is_ok() { x.reshape(()) } else { f(x) };
        Self::new(each(&self.scale), each(&self.shift))
    }

    /// The same for an array of shape `from` that is reshaped `to` another.
    pub fn reshaped(&self, from: &Shape, to: &Shape) -> Self {
        self.map(|x| x.broadcast_to(from).reshape(to))
    }
}

impl Folder<'_, '_> {
    /// The constants of `value`, if it is affine.
    pub(super) fn affine(&self, value: &Value) -> Option<Affine> {
        matches!(value.layer()?, Recovered::Affine).then_some(())?;
        Some(Affine { scale: self.tensor(value.inputs[1])?, shift: self.tensor(value.inputs[2])? })
    }

    /// If `id` is affine and has no other reader: its input in the shape of `id`, and its constants.
    pub(super) fn sole_affine(&mut self, id: Id) -> Option<(Id, Affine)> {
        let (value, shape) = (self.sole(id)?, *self.graph.get(&id).shape());
        let affine = self.affine(&value)?.reshaped(value.shape(), &shape);
        Some((self.reshape(value.inputs[0], &shape), affine))
    }

    pub(super) fn apply_affine(&mut self, x: Id, affine: &Affine) -> Option<Id> {
        affine.is_finite().then_some(())?;
        let inputs = vec![x, self.constant(&affine.scale)?, self.constant(&affine.shift)?];
        Some(self.graph.add(Recovered::Affine.into(), inputs, self.graph.get(&x).ty))
    }
}

/// Arithmetic with a constant is affine.
pub(super) fn from_arithmetic(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let (Recovered::Elementwise(op, _), &[a, b]) = (value.layer()?, &value.inputs[..]) else {
        return None;
    };
    let (x, constant) =
        folder.tensor(b).map(|it| (a, it)).or_else(|| Some((b, folder.tensor(a)?)))?;
    (folder.graph.get(&x).ty == value.ty && value.ty.dtype() == DType::F32).then_some(())?;
    let [one, zero] = [1.0_f32, 0.0].map(Tensor::new);
    let (scale, shift) = match op {
        Op::Add { .. } => (one, constant),
        Op::Sub { .. } if x == a => (one, -constant),
        Op::Sub { .. } => (-one, constant),
        Op::Mul { .. } => (constant, zero),
        Op::Div { .. } if x == a => (constant.reciprocal(), zero),
        _ => return None,
    };
    folder.apply_affine(x, &Affine::new(scale, shift))
}

/// What no layer has absorbed becomes arithmetic again.
pub(super) fn to_arithmetic(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let affine = folder.affine(value)?;
    let &[mut x, scale, shift] = &value.inputs[..] else { return None };
    let mut apply = |op: Op, operands: [Id; 2]| {
        folder.layer(Recovered::Elementwise(op, Activation::None), operands.into(), value)
    };
    if affine.scale.item() == Ok(-1.0_f32) {
        return Some(apply(p::Sub.into(), [shift, x]));
    }
    if affine.scales() {
        x = apply(p::Mul.into(), [x, scale]);
    }
    Some(if affine.shifts() { apply(p::Add.into(), [x, shift]) } else { x })
}

pub(super) fn drop_identity(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let affine = folder.affine(value)?;
    (!affine.scales() && !affine.shifts()).then(|| folder.reshape(value.inputs[0], value.shape()))
}

pub(super) fn merge(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let Affine { scale, shift } = folder.affine(value)?;
    let (x, first) = folder.sole_affine(value.inputs[0])?;
    folder.apply_affine(x, &Affine::new(first.scale * &scale, first.shift * scale + shift))
}

pub(super) fn sum_to_mean(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let (affine, sum) = (folder.affine(value)?, folder.sole(value.inputs[0])?);
    let &Op::Sum { axes, from, .. } = sum.op()? else { return None };
    let rest = Affine { scale: affine.scale * from.select(axes).count(), ..affine };
    (!rest.scales()).then_some(())?;
    let mean = folder.layer(Recovered::Mean(axes), sum.inputs.clone(), &sum);
    let mean = folder.reshape(mean, value.shape());
    folder.apply_affine(mean, &rest)
}

/// Moves a scale past a transpose or a product, or into a softmax. Attention scales its queries in that way.
pub(super) fn delay(folder: &mut Folder<'_, '_>, value: &Value) -> Option<Id> {
    let mut inputs = value.inputs.clone();
    let (side, (x, affine)) = (0..inputs.len().min(2))
        .find_map(|side| Some((side, folder.sole_affine(inputs[side])?)))?;
    let shape = *folder.graph.get(&x).shape();
    inputs[side] = x;
    let delayed = match (value.op(), value.layer()) {
        (Some(Op::Permute { order, .. }), _) => {
            affine.map(|it| it.broadcast_to(shape).permute(*order))
        }
        (Some(Op::Matmul { .. } | Op::Slice { .. }), _) => {
            Affine::of_numbers(affine.factor()?, 0.0)
        }
        (_, Some(Recovered::Softmax { beta })) => {
            let beta = beta * affine.factor().filter(|&factor| factor > 0.0)?;
            return Some(folder.layer(Recovered::Softmax { beta }, inputs, value));
        }
        _ => return None,
    };
    let moved = folder.graph.add(value.kind.clone(), inputs, value.ty);
    folder.apply_affine(moved, &delayed)
}
