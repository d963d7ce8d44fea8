//! `vmap`: values that hold a whole batch, and have the type of one sample.
//!
//! A [`Batched`] value wraps its samples, stacked on a first axis. Those may be batched in turn, by an earlier call, so
//! the latest batch is always the outermost wrapper. `rules` turns each primitive into one on the stacks.

mod rules;

use super::backend::State;
use super::{Dyn, Tensor, Value};
use crate::{Backend, Caller, ErrorKind, Parameters, Type};
use keepdim_autodiff::__private::{Batch, Rebatch};
use keepdim_autodiff::backend::Op;
use keepdim_shape::{MAX_RANK, Shape};
#[cfg(feature = "export")]
pub(super) use rules::each_sample;
pub(super) use rules::{apply, apply_in_place};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// Applies `f` to each sample of `x`, all at once. The samples lie along the first axis of each tensor of `x`, and so
/// do those of the result. A tensor that `f` captures is shared by them all.
///
/// `f` is called once, on tensors that have the shape of one sample, and each of its operations runs on the whole batch.
/// It nests with itself, with every derivative, and with `jit`, where `jit(|x| vmap(f, x))` is the faster order.
///
/// - `f` cannot read the elements of a sample: branch with `select`, or with a scalar function.
/// - Random numbers that `f` draws are shared too, and so dropout is an error. Pass the noise in `x`.
///
/// ```
/// # use keepdim::prelude::*;
/// // The gradient of each sample's loss, for shared weights.
/// let weights = Tensor::new([1.0, 2.0]);
/// let loss = |w: &Tensor, x: &Tensor| w.matmul(x).square();
/// let each = vmap(|x| grad(|w| loss(w, x), &weights), &Tensor::new([[1.0, 0.0], [1.0, 1.0]]));
/// assert_eq!(each.to_vec::<f64>()?, [2.0, 0.0, 6.0, 6.0]);
/// # Ok::<(), keepdim::Error>(())
/// ```
#[track_caller]
#[must_use]
pub fn vmap<X, Y>(f: impl FnOnce(&X) -> Y, x: &X) -> Y
where
    X: Parameters<Backend = Dyn> + Clone,
    Y: Parameters<Backend = Dyn>,
{
    keepdim_autodiff::__private::vmap(Caller::of("vmap"), f, x)
}

pub(super) const UNREADABLE: ErrorKind = ErrorKind::Argument(
    "inside `vmap` an array holds every sample, and cannot be read: return it, or branch with `select`",
);

#[derive(Clone)]
pub(super) struct Batched {
    batch: Batch,
    /// The type of one sample.
    ty: Type,
    /// It is empty only while `product` has not been computed.
    stack: OnceLock<Value>,
    /// A product in a backward pass, and its operands. The gradient of shared weights is the sum of such products over
    /// the batch, which is one larger product. So each sample's own is computed only if it is needed.
    product: Option<(Op, [Value; 2])>,
}

impl Batched {
    /// The value whose samples, which have type `ty`, are the rows of `stack`.
    fn of(batch: Batch, ty: &Type, stack: &Tensor) -> Result<Value, ErrorKind> {
        let stack = unwrapped(stack.reshape(stacked_shape(batch, ty)?))?;
        Ok(Self { batch, ty: *ty, stack: stack.into(), product: None }.into())
    }

    /// The type of one sample, or the error that the stack met when it was computed.
    pub fn ty(&self) -> crate::Result<Type> {
        self.stack.get().map_or(Ok(self.ty), |stack| Dyn::inspect(stack).map(|_| self.ty))
    }

    fn stack(&self) -> &Value {
        self.stack.get_or_init(|| {
            let (op, [a, b]) = self.product.as_ref().expect("a value has a stack or a product");
            let stack = rules::stacked(op, &[a, b], &self.ty, self.batch);
            stack.map_or_else(
                |kind| Dyn::fail(&crate::Place::HOST, kind.into()),
                |stack| stack.value().clone(),
            )
        })
    }

    pub fn stack_mut(self: &mut Arc<Self>) -> &mut Value {
        self.stack();
        let own = Arc::make_mut(self);
        own.product = None;
        own.stack.get_mut().expect("the stack has been computed")
    }

    /// What it is made of: its stack, or else the operands of its product.
    pub fn parts(&self) -> &[Value] {
        let operands = || self.product.as_ref().map_or(&[][..], |(_, operands)| operands);
        self.stack.get().map_or_else(operands, std::slice::from_ref)
    }
}

impl From<Batched> for Value {
    fn from(batched: Batched) -> Self {
        Self(State::Batched(Arc::new(batched)))
    }
}

/// The shape of a stack. A sample that has every axis there can be is flattened.
fn stacked_shape(batch: Batch, sample: &Type) -> Result<Shape, ErrorKind> {
    let shape = sample.shape();
    Ok(if shape.rank() < MAX_RANK {
        shape.splice(0..0, &[batch.size])
    } else {
        Shape::new([batch.size, shape.count()])
    }?)
}

fn type_of(value: &Value) -> Result<Type, ErrorKind> {
    Dyn::inspect(value).map_err(|error| *error.kind())
}

fn unwrapped(tensor: Tensor) -> Result<Value, ErrorKind> {
    type_of(tensor.value()).map(|_| tensor.value().clone())
}

/// The latest batch that any of `values` is in.
pub(super) fn latest<'a>(values: impl IntoIterator<Item = &'a Value>) -> Option<Batch> {
    values.into_iter().filter_map(Value::batched).map(|it| it.batch).max_by_key(|batch| batch.level)
}

/// The stack of `value`, if it is in `batch`, and in no later one.
fn own_stack(value: &Value, batch: Batch) -> Option<Tensor> {
    Some(Tensor::from_value(value.batched().filter(|it| it.batch == batch)?.stack().clone()))
}

/// As [`own_stack`]. A value that is not in the batch is repeated, with no copy.
fn stack_of(value: &Value, batch: Batch) -> Result<Tensor, ErrorKind> {
    if let Some(stack) = own_stack(value, batch) {
        return Ok(stack);
    }
    let shape = stacked_shape(batch, &type_of(value)?)?;
    Ok(Tensor::from_value(value.clone()).reshape(shape.with_size(0, 1)?).broadcast_to(shape))
}

/// The levels of the batches whose functions are running, on any thread.
fn open_levels() -> MutexGuard<'static, Vec<u64>> {
    static OPEN: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_open(batch: Batch) -> bool {
    open_levels().contains(&batch.level)
}

pub(super) fn with_batch<R>(size: usize, f: impl FnOnce(Batch) -> R) -> R {
    struct Opening(u64);

    impl Drop for Opening {
        fn drop(&mut self) {
            open_levels().retain(|&level| level != self.0);
        }
    }

    let opening = Opening(super::lazy::next_serial());
    open_levels().push(opening.0);
    f(Batch { level: opening.0, size })
}

/// Calls `f` with each batch that `value` is in, the latest first.
pub(super) fn batches(value: &Batched, f: &mut dyn FnMut(Batch, bool)) {
    let (mut found, mut waiting) = (Vec::new(), vec![value]);
    while let Some(next) = waiting.pop() {
        found.push(next.batch);
        waiting.extend(next.parts().iter().filter_map(Value::batched));
    }
    found.sort_by_key(|batch| std::cmp::Reverse(batch.level));
    found.dedup();
    found.into_iter().for_each(|batch| f(batch, is_open(batch)));
}

pub(super) fn blame(value: &mut Value, caller: Caller) {
    match Dyn::inspect(value) {
        Err(error) => *value = Dyn::fail(&crate::Place::HOST, error.blamed_on(caller)),
        Ok(_) => {
            let stack = value.batched().and_then(|batched| batched.stack.get());
            stack.into_iter().for_each(|stack| Dyn::blame(&mut stack.clone(), caller));
        }
    }
}

pub(super) fn rebatch(value: &Value, how: Rebatch, batch: Batch) -> Result<Value, ErrorKind> {
    let own = type_of(value)?;
    let shape = match how {
        Rebatch::Enter => own.shape().splice(0..1, &[])?,
        Rebatch::Stack => own.shape().splice(0..0, &[batch.size])?,
        Rebatch::Sum => *own.shape(),
    };
    let ty = Type::new(own.dtype(), shape);
    let Some(later) = value.batched().filter(|it| it.batch.level > batch.level) else {
        return match (
            how,
            value.batched().filter(|it| it.batch == batch && it.stack.get().is_none()),
        ) {
            (Rebatch::Enter, _) => Batched::of(batch, &ty, &Tensor::from_value(value.clone())),
            (Rebatch::Stack, _) => unwrapped(stack_of(value, batch)?),
            (Rebatch::Sum, Some(Batched { product: Some((op, operands)), .. })) => {
                unwrapped(rules::summed(op, operands, &ty, batch)?)
            }
            (Rebatch::Sum, _) => unwrapped(stack_of(value, batch)?.sum(0).reshape(shape)),
        };
    };
    // The step happens inside the later batch's stack, whose own axis must stay first.
    let (stack, outer) = (Tensor::from_value(later.stack().clone()), later.batch.size);
    let inside = |x: Tensor| rebatch(x.value(), how, batch).map(Tensor::from_value);
    let is_full = own.shape().rank().max(shape.rank()) == MAX_RANK;
    let stack = match how {
        Rebatch::Enter if is_full => {
            inside(stack.reshape([outer, batch.size, shape.count()]).transpose(0, 1))?
        }
        Rebatch::Enter => inside(stack.transpose(0, 1))?,
        Rebatch::Stack if is_full => {
            inside(stack.reshape([outer, own.shape().count()]))?.transpose(0, 1)
        }
        Rebatch::Stack => inside(stack)?.transpose(0, 1),
        Rebatch::Sum => inside(stack)?,
    };
    Batched::of(later.batch, &ty, &stack)
}
