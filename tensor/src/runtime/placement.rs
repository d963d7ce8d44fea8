//! Moving tensors between devices, and which may meet in one operation.

use super::backend::State;
use super::{Dyn, Tensor, Value};
use crate::storage::Place;
use crate::{Backend, Caller, CustomRule, Device, Parameters, Result};
#[cfg(feature = "gpu")]
use {super::lazy::Lazy, crate::ErrorKind, std::cell::Cell};

/// Moves a tensor, a model, an optimiser or any other structure of tensors to another device.
///
/// A move is differentiable: the gradient comes back to where the tensor was.
pub trait ToDevice: Parameters<Backend = Dyn> + Sized {
    /// A copy on `device`, which may be a `Gpu` or the [`device`](Tensor::device) of another tensor. If a tensor cannot go
    /// there, its copy carries the error.
    #[must_use]
    #[track_caller]
    fn to_device(&self, device: &Device<Dyn>) -> Self
    where
        Self: Clone,
    {
        self.clone().into_device(device)
    }

    /// A copy in the host's memory.
    #[must_use]
    #[track_caller]
    fn to_cpu(&self) -> Self
    where
        Self: Clone,
    {
        self.to_device(&Device::default())
    }

    /// As [`to_device`](Self::to_device), but it needs no `Clone`, and frees each tensor as soon as that has moved.
    #[must_use]
    #[track_caller]
    fn into_device(mut self, device: &Device<Dyn>) -> Self {
        let caller = Caller::of("to_device");
        #[cfg(feature = "gpu")]
        compute_together(&self, device.handle());
        self.visit_mut(|_, tensor| *tensor = move_tensor(tensor, device.handle(), caller));
        self
    }
}

impl<P: Parameters<Backend = Dyn>> ToDevice for P {}

/// Computes in one plan those of `tensors` that must leave a GPU for `place`. Each meets any error again as it moves.
#[cfg(feature = "gpu")]
fn compute_together(tensors: &impl Parameters<Backend = Dyn>, place: &Place) {
    let mut leaving = Vec::new();
    tensors.visit(|_, tensor| match &tensor.value().0 {
        State::Queued(queued) if queued.place != *place => leaving.push(queued.clone()),
        _ => {}
    });
    _ = super::gpu::compute(&leaving);
}

fn move_tensor(x: &Tensor, place: &Place, caller: Caller) -> Tensor {
    let from = Dyn::device(x.value());
    if from == *place || x.ty().is_err() {
        return x.clone();
    } else if !from.is_host() && !place.is_host() {
        return move_tensor(&move_tensor(x, &Place::HOST, caller), place, caller);
    }
    let rule = CustomRule::new(|g: Tensor, at| g.to_device(&at.input(0).device()))
        .with_forward(|tangent, at| tangent.to_device(&at.output().device()));
    match moved(x.value(), place) {
        Ok(value) => rule.apply([x], |_| Tensor::from_value(value)),
        Err(error) => Tensor::from_value(Dyn::fail(place, error.or_blamed_on(caller))),
    }
}

/// `value` at `place`. One of the two is the host.
pub(super) fn moved(value: &Value, place: &Place) -> Result<Value> {
    let mut result = value.clone();
    let innermost = result.innermost();
    *innermost = match &innermost.0 {
        _ if Dyn::device(innermost) == *place || innermost.is_exported() => {
            return Ok(value.clone());
        }
        #[cfg(feature = "gpu")]
        State::Lazy(lazy) if lazy.purpose.is_some() => {
            if !(place.is_host() || lazy.target.is_host() || lazy.target == *place) {
                return Err(ErrorKind::Device("a traced function can use only one GPU").into());
            }
            Value(State::Lazy(lazy.clone().placed(place)))
        }
        #[cfg(feature = "gpu")]
        State::Queued(queued) => Value(State::Dense(queued.download()?)),
        _ => value_at(innermost.dense()?.clone(), place)?,
    };
    Ok(result)
}

/// `array`, from wherever it is, as a value at `place`.
pub(super) fn value_at(
    array: std::sync::Arc<crate::storage::Dense>,
    place: &Place,
) -> Result<Value> {
    #[cfg(feature = "gpu")]
    let array = match place.is_host() {
        true => crate::gpu::to_host(&array)?,
        false => return super::gpu::value_on(&array, place),
    };
    debug_assert!(place.is_host());
    Ok(Value(State::Dense(array)))
}

#[cfg(feature = "gpu")]
thread_local! {
    static TAKES_CONSTANTS: Cell<bool> = const { Cell::new(false) };
}

/// Runs `f`, in which the host's arrays may meet those of a GPU, and are uploaded when they do.
///
/// That is for our own code, which makes its tables on the host: an imported model's operators, and so the backward pass.
#[inline]
pub(crate) fn with_host_constants<R>(f: impl FnOnce() -> R) -> R {
    #[cfg(feature = "gpu")]
    let _outer = {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                TAKES_CONSTANTS.set(self.0);
            }
        }
        Restore(TAKES_CONSTANTS.replace(true))
    };
    f()
}

pub(crate) const TWO_GPUS: crate::ErrorKind = crate::ErrorKind::Device(
    "the tensors are on different devices, two GPUs or one that was opened twice: move them to one with `to_device`",
);

#[cfg(any(feature = "gpu", feature = "onnx", feature = "tflite"))]
const GPU_AND_CPU: crate::ErrorKind = crate::ErrorKind::Device(
    "the tensors are on different devices, a GPU and the CPU: move the model, its inputs, its labels and its optimiser to one with `to_device`",
);

/// Checks that `input` can take part in an operation at `place`, which is a GPU. One number on the host always can, even
/// if it is broadcast.
#[cfg(feature = "gpu")]
pub(super) fn require_on(input: &Lazy, place: &Place) -> Result<(), ErrorKind> {
    let may_come = input.value.footprint <= 1 || TAKES_CONSTANTS.get();
    let is_fine = input.place == *place
        || may_come && input.place.is_host() && (input.target.is_host() || input.target == *place);
    match is_fine {
        true => Ok(()),
        false if input.target.is_host() || input.target == *place => Err(GPU_AND_CPU),
        false => Err(TWO_GPUS),
    }
}

/// Checks that these tensors, apart from single numbers on the host, are on one device.
#[cfg(any(feature = "onnx", feature = "tflite"))]
pub(crate) fn require_one_device<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    let is_number = |x: &Tensor| x.value().formula().is_ok_and(|it| it.value.footprint <= 1);
    let (mut gpu, mut hosted) = (Place::HOST, Vec::new());
    for x in tensors {
        match Dyn::device(x.value()) {
            place if place.is_host() => hosted.push(x),
            place if gpu.is_host() || gpu == place => gpu = place,
            _ => return Err(TWO_GPUS.into()),
        }
    }
    let may_come = |x: &&Tensor| x.ty().is_err() || x.value().is_exported() || is_number(x);
    if gpu.is_host() || hosted.iter().all(may_come) { Ok(()) } else { Err(GPU_AND_CPU.into()) }
}
