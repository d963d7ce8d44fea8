//! What a back end implements, and what it is given.
//!
//! A back end stores values and evaluates primitives. Broadcasting, composites, checks and
//! derivatives all happen above it, so it sees only operands that are valid and already of the
//! right shapes. It either matches on [`Primitive::descriptor`] and runs loops of its own, or
//! lends host memory to [`Primitive::evaluate`]. The [crate's page](crate#writing-a-back-end) is
//! a guide to writing one.

mod call;
mod primitive;

pub use crate::scalar::ScalarKernel;
use crate::scan::LoopBody;
#[cfg(all(feature = "alloc", target_has_atomic = "64"))]
pub use crate::tape::HeapTape;
use crate::tape::{Batch, Rebatch};
pub use crate::tape::{NoTape, Tape};
use crate::{Caller, DType, Error, ErrorKind, Rng, ScalarFn, Type};
pub use call::{Call, Source};
use core::any::Any;
use keepdim_kernels::descent::{Descent, PARTS};
use keepdim_kernels::fft::Fft;
use keepdim_shape::Shape;
#[doc(hidden)]
pub use primitive::primitives;
pub(crate) use primitive::{FromOp, Rule, Saves};
pub use primitive::{MAX_INPUTS, Op, Primitive};

/// Storage for arrays, and a way to evaluate primitives on them.
///
/// It is `Clone` and `Debug` only so that both can be derived for a model that is generic over it.
pub trait Backend: Clone + core::fmt::Debug {
    /// Where values live: `()` for a global heap, or a handle to an arena or an accelerator.
    type Device: Clone;
    /// An array's contents, or an error. A clone must be cheap, and shares the contents.
    type Value: Clone;
    /// Where operations are recorded for their derivatives: `HeapTape`, or [`NoTape`].
    type Tape: Tape<Self>;

    /// The dtypes that it computes in, and for which [`Primitive::evaluate`] and a [`ScalarKernel`]
    /// link code. Arrays of the others can still be stored and viewed, and serve as conditions
    /// (`bool`), indices (`i64`) and the constants of a scalar function (`u8`).
    ///
    /// A back end with loops of its own should list them, since [`DType::ALL`] may grow.
    const DTYPES: &'static [DType];

    /// Whether [`Primitive::evaluate`] may call kernels that allocate, given the `alloc` feature.
    const MAY_ALLOCATE: bool = false;

    /// Whether it has lazy values, and so implements [`defer`](Self::defer),
    /// [`is_deferred`](Self::is_deferred) and [`force`](Self::force).
    const DEFERS: bool = false;

    /// Whether it implements [`accumulate`](Self::accumulate).
    #[doc(hidden)]
    const ACCUMULATES: bool = false;

    /// Whether it implements [`with_batch`](Self::with_batch), [`rebatch`](Self::rebatch) and
    /// [`batches`](Self::batches), and so `vmap`.
    #[doc(hidden)]
    const BATCHES: bool = false;

    /// The device that holds `value`.
    fn device(value: &Self::Value) -> Self::Device;

    /// The type of `value`, or the error that it carries.
    fn inspect(value: &Self::Value) -> Result<Type, Error>;

    /// The type of `value`, unless it has failed. Operations ask this far more often than
    /// [`inspect`](Self::inspect), so a back end may answer it without making the error.
    #[inline]
    fn type_of(value: &Self::Value) -> Option<Type> {
        Self::inspect(value).ok()
    }

    /// A value that carries `error`.
    fn fail(device: &Self::Device, error: Error) -> Self::Value;

    /// A new value. `fill` writes all its elements, row-major and native-endian, to
    /// [`Type::bytes`] bytes of any alignment.
    fn upload(
        device: &Self::Device,
        ty: &Type,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Self::Value, ErrorKind>;

    /// Fills `out` with whole elements of `value`, from the one that is `first` in row-major order.
    /// They are native-endian, `out` has any alignment, and no read goes past the last element.
    fn download(value: &Self::Value, first: usize, out: &mut [u8]) -> Result<(), Error>;

    /// Evaluates `primitive`, whose result has type `output`. No input is a failed value.
    fn apply<P: Primitive>(
        primitive: &P,
        inputs: &[&Self::Value],
        output: &Type,
    ) -> Result<Self::Value, ErrorKind>;

    /// Evaluates an elementwise `primitive` of two inputs, or a `SetSlice`, over input `target`, if nothing else
    /// holds its memory. `None` leaves both as they were, and [`apply`](Self::apply) is called.
    fn apply_in_place<P: Primitive>(
        _primitive: &P,
        _inputs: [&mut Self::Value; 2],
        _target: usize,
    ) -> Option<Result<(), ErrorKind>> {
        None
    }

    /// Adds an `Unslice` or a `ScatterAdd` of `inputs` to `total`, in place, if nothing else holds its
    /// memory. `None` leaves it as it was.
    #[doc(hidden)]
    fn accumulate<P: Primitive>(
        _primitive: &P,
        _inputs: &[&Self::Value],
        _total: &mut Self::Value,
    ) -> Option<Result<(), ErrorKind>> {
        None
    }

    /// Takes an optimiser's step in one pass, over the memory of `parameter` and of its `state`. `None`
    /// leaves them as they were.
    #[doc(hidden)]
    fn descend(
        _descent: &Descent,
        _parameter: &mut Self::Value,
        _gradient: &Self::Value,
        _state: [Option<&mut Self::Value>; PARTS],
    ) -> Option<Result<(), ErrorKind>> {
        None
    }

    /// Whether to send `op`, a fast path, with `input`, in place of the composite that defines it.
    /// Later releases may add fast paths, so answer `false` for any that you do not know. One with several
    /// inputs is sent only if the answer is `true` for each.
    fn takes_fast_path(_op: &Op, _input: &Self::Value) -> bool {
        false
    }

    /// Whether the lazy `value` is better left a formula than stored, as all pairs of two lists are.
    fn is_expanded(_value: &Self::Value) -> bool {
        false
    }

    /// Gives `value` dense memory of its own, so that replacing it frees as much as it takes. An
    /// optimiser calls this before it changes anything. Only a back end with a fixed budget needs it.
    fn make_unique(_value: &mut Self::Value) -> Result<(), ErrorKind> {
        Ok(())
    }

    /// The same contents as a lazy value. What is made from one is lazy too.
    fn defer(value: &Self::Value) -> Self::Value {
        value.clone()
    }

    /// Whether `value` is lazy.
    fn is_deferred(_value: &Self::Value) -> bool {
        false
    }

    /// Replaces each lazy one of `values` by its result, or by its error.
    fn force(_values: &mut Values<'_, Self>) {}

    /// Is told before random numbers are drawn from `rng`, and may refuse. `noise_for` is the array
    /// that they will perturb, if they must be new at each call of a traced function.
    #[doc(hidden)]
    fn note_draw(_rng: &Rng, _noise_for: Option<&Self::Value>) -> Result<(), ErrorKind> {
        Ok(())
    }

    /// Draws `f32`s where `device` is, if it can. They are uniform, given the start of their range, its width and its last
    /// value, and otherwise normal.
    #[doc(hidden)]
    fn draw(
        _device: &Self::Device,
        _shape: &Shape,
        _rng: &mut Rng,
        _range: Option<[f32; 3]>,
    ) -> Option<Result<Self::Value, ErrorKind>> {
        None
    }

    /// What it wants a [`ScalarKernel`] to keep of `F`, beside the loops over floats.
    #[doc(hidden)]
    fn describe<F: ScalarFn<N>, const N: usize>() -> Option<&'static dyn Any> {
        None
    }

    /// Runs `f`, which is a backward pass.
    #[doc(hidden)]
    #[inline(always)]
    fn backward_pass(f: impl FnOnce()) {
        f();
    }

    /// The bytes of `value` in row-major order, if they lie so in the host's memory.
    #[doc(hidden)]
    fn elements(_value: &Self::Value) -> Result<&[u8], Error> {
        Err(ErrorKind::Unsupported { what: "reading as a slice" }.into())
    }

    /// A table with which to transform `input`, if it keeps them. Otherwise one is made for each transform.
    #[doc(hidden)]
    fn fft_table(_fft: &Fft, _input: &Self::Value) -> Option<Self::Value> {
        None
    }

    /// Calls `f` with a new batch of `size` samples, which is open until that returns.
    #[doc(hidden)]
    fn with_batch<R>(size: usize, f: impl FnOnce(Batch) -> R) -> R {
        f(Batch { level: 0, size })
    }

    /// Moves `value` into `batch`, or out of it.
    #[doc(hidden)]
    fn rebatch(
        _value: &Self::Value,
        _how: Rebatch,
        _batch: Batch,
    ) -> Result<Self::Value, ErrorKind> {
        Err(ErrorKind::Unsupported { what: "vmap" })
    }

    /// Calls `f` with each batch that `value` is in, and with whether that is open.
    #[doc(hidden)]
    fn batches(_value: &Self::Value, _f: &mut dyn FnMut(Batch, bool)) {}

    /// Traces `body` as one loop of so many `steps`, if it can. Otherwise each step is called.
    #[doc(hidden)]
    fn trace_loop(_body: &mut dyn LoopBody<Self>, _steps: usize, _caller: Caller) -> bool {
        false
    }

    /// Names `caller` as the cause of a value that failed inside its call.
    fn blame(value: &mut Self::Value, caller: Caller) {
        if let Err(error) = Self::inspect(value) {
            *value = Self::fail(&Self::device(value), error.blamed_on(caller));
        }
    }
}

/// A visitor over the values to force. Every call visits the same ones.
pub type Values<'a, B> = dyn FnMut(&mut dyn FnMut(&mut <B as Backend>::Value)) + 'a;

/// A back end that records operations, so that its arrays can be differentiated.
pub trait Differentiable: Backend<Tape: crate::tape::Records> {}

impl<B: Backend<Tape: crate::tape::Records>> Differentiable for B {}
