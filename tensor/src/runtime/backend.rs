//! The back end of `Tensor`.
//!
//! Each primitive is erased to an [`Op`] at once, so the kernels are compiled here and not again in
//! every crate that uses them.

#[cfg(feature = "gpu")]
use super::gpu::{self, Queued};
use super::lazy::{Lazy, Simplifier};
use super::vmap::{self, Batched};
use super::{capture, fast_paths, placement, scan, tables, trace};
use crate::cpu::{accumulate, descent, eager};
use crate::ir::Kind;
use crate::passes::Builder;
use crate::storage::{Dense, Place};
use crate::{Backend, Caller, DType, Error, ErrorKind, Rng, Type};
use keepdim_autodiff::__private::{Batch, LoopBody, Rebatch};
use keepdim_autodiff::backend::{HeapTape, MAX_INPUTS, Op, Primitive, Values};
use keepdim_kernels::descent::{Descent, PARTS};
use keepdim_kernels::fft::Fft;
use std::{fmt, sync::Arc};

/// The back end of [`Tensor`](crate::Tensor): heap memory, vector kernels and threads, or a GPU.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Dyn;

/// The contents of a [`Tensor`](crate::Tensor).
#[derive(Clone)]
pub struct Value(pub(super) State);

#[derive(Clone)]
pub(super) enum State {
    Dense(Arc<Dense>),
    Lazy(Arc<Lazy>),
    /// On a GPU, and not traced.
    #[cfg(feature = "gpu")]
    Queued(Arc<Queued>),
    Batched(Arc<Batched>),
    Failed(Arc<Error>),
}

impl Value {
    /// Its elements on the host. A lazy value computes them, and keeps them for the next read.
    #[inline]
    pub(crate) fn dense(&self) -> Result<&Arc<Dense>, Error> {
        match &self.0 {
            State::Dense(dense) => Ok(dense),
            State::Lazy(lazy) => lazy.read(),
            #[cfg(feature = "gpu")]
            State::Queued(queued) => queued.read(),
            State::Batched(_) => Err(vmap::UNREADABLE.into()),
            State::Failed(error) => Err(**error),
        }
    }

    /// The elements of each of `values`, wherever they are. Those on a GPU are computed together.
    pub(super) fn arrays(values: &[Self]) -> Result<Vec<Arc<Dense>>, Error> {
        #[cfg(feature = "gpu")]
        gpu::compute(&Vec::from_iter(values.iter().filter_map(Self::queued).cloned()))?;
        let array = |value: &Self| match &value.0 {
            #[cfg(feature = "gpu")]
            State::Queued(queued) => queued.array(),
            _ => value.dense().cloned(),
        };
        values.iter().map(array).collect()
    }

    #[cfg(feature = "gpu")]
    pub(super) fn queued(&self) -> Option<&Arc<Queued>> {
        if let State::Queued(queued) = &self.0 { Some(queued) } else { None }
    }

    /// The value of a new formula.
    #[cfg(feature = "export")]
    pub(super) fn of(lazy: Arc<Lazy>) -> Result<Self, ErrorKind> {
        #[cfg(feature = "gpu")]
        if !lazy.place.is_host() {
            return gpu::queued(lazy);
        }
        Ok(Self(State::Lazy(lazy)))
    }

    /// It as a lazy value, which is a constant if it is in memory.
    pub(super) fn formula(&self) -> Result<Arc<Lazy>, Error> {
        match &self.0 {
            State::Dense(dense) => Ok(Simplifier.constant(dense.clone())),
            State::Lazy(lazy) => Ok(lazy.clone()),
            #[cfg(feature = "gpu")]
            State::Queued(queued) => Ok(queued.formula()),
            State::Batched(_) => Err(vmap::UNREADABLE.into()),
            State::Failed(error) => Err(**error),
        }
    }

    #[inline]
    pub(super) fn batched(&self) -> Option<&Batched> {
        if let State::Batched(batched) = &self.0 { Some(batched) } else { None }
    }

    /// Whether it is lazy, with a formula that `is_wanted`. That of a batch is the formula of its stack.
    #[inline]
    pub(super) fn has_formula(&self, is_wanted: fn(&Lazy) -> bool) -> bool {
        match &self.0 {
            State::Lazy(lazy) => is_wanted(lazy),
            #[cfg(feature = "gpu")]
            State::Queued(queued) => is_wanted(&queued.formula()),
            State::Batched(batched) => {
                batched.parts().iter().any(|part| part.has_formula(is_wanted))
            }
            _ => false,
        }
    }

    /// Whether it depends on an argument of a function that is being exported.
    pub(super) fn is_exported(&self) -> bool {
        self.has_formula(Lazy::is_exported)
    }

    /// Itself, or the stack of the samples of all its batches.
    pub(super) fn innermost(&mut self) -> &mut Self {
        if self.batched().is_none() {
            return self;
        }
        let State::Batched(batched) = &mut self.0 else { unreachable!("it is batched") };
        batched.stack_mut().innermost()
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&Dyn::inspect(self)).finish()
    }
}

impl Backend for Dyn {
    type Device = Place;
    type Value = Value;
    type Tape = HeapTape;
    const DTYPES: &'static [DType] = DType::ALL;
    const MAY_ALLOCATE: bool = true;
    const DEFERS: bool = true;
    const ACCUMULATES: bool = true;
    const BATCHES: bool = true;

    #[inline]
    fn device(value: &Value) -> Place {
        match &value.0 {
            State::Lazy(lazy) => lazy.place.clone(),
            #[cfg(feature = "gpu")]
            State::Queued(queued) => queued.place.clone(),
            #[cfg(feature = "gpu")]
            State::Batched(batched) => {
                Place::among(&Vec::from_iter(batched.parts().iter().map(Self::device)))
            }
            _ => Place::HOST,
        }
    }

    #[inline]
    fn inspect(value: &Value) -> Result<Type, Error> {
        match &value.0 {
            State::Dense(dense) => Ok(dense.ty()),
            State::Lazy(lazy) => Ok(lazy.value.ty),
            #[cfg(feature = "gpu")]
            State::Queued(queued) => Ok(queued.ty),
            State::Batched(batched) => batched.ty(),
            State::Failed(error) => Err(**error),
        }
    }

    #[inline]
    fn type_of(value: &Value) -> Option<Type> {
        match &value.0 {
            State::Dense(dense) => Some(dense.ty()),
            State::Lazy(lazy) => Some(lazy.value.ty),
            #[cfg(feature = "gpu")]
            State::Queued(queued) => Some(queued.ty),
            State::Batched(batched) => batched.ty().ok(),
            State::Failed(_) => None,
        }
    }

    fn fail(_: &Place, error: Error) -> Value {
        Value(State::Failed(Arc::new(error)))
    }

    fn upload(
        place: &Place,
        ty: &Type,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Value, ErrorKind> {
        let dense = Dense::new(ty, |bytes| {
            fill(bytes);
            Ok(())
        })?;
        match place.is_host() {
            true => Ok(Value(State::Dense(dense))),
            false => placement::value_at(dense, place).map_err(|error| *error.kind()),
        }
    }

    fn download(value: &Value, first: usize, out: &mut [u8]) -> Result<(), Error> {
        Ok(value.dense()?.source().download(first, out)?)
    }

    #[inline]
    fn apply<P: Primitive>(
        primitive: &P,
        inputs: &[&Value],
        output: &Type,
    ) -> Result<Value, ErrorKind> {
        apply(&primitive.descriptor(), inputs, output)
    }

    #[inline]
    fn apply_in_place<P: Primitive>(
        primitive: &P,
        inputs: [&mut Value; 2],
        target: usize,
    ) -> Option<Result<(), ErrorKind>> {
        let [Value(State::Dense(a)), Value(State::Dense(b))] = inputs else {
            return vmap::apply_in_place(&primitive.descriptor(), inputs, target);
        };
        let (overwritten, other) = if target == 0 { (a, b) } else { (b, a) };
        eager::overwrite(&primitive.descriptor(), overwritten, target, other)
    }

    #[inline]
    fn accumulate<P: Primitive>(
        primitive: &P,
        inputs: &[&Value],
        total: &mut Value,
    ) -> Option<Result<(), ErrorKind>> {
        let State::Dense(total) = &mut total.0 else { return None };
        let inputs = inputs.iter().map(|input| match &input.0 {
            State::Dense(dense) => Some(&**dense),
            _ => None,
        });
        accumulate::in_place(&primitive.descriptor(), &inputs.collect::<Option<Vec<_>>>()?, total)
    }

    fn descend(
        step: &Descent,
        parameter: &mut Value,
        gradient: &Value,
        [first, second, third]: [Option<&mut Value>; PARTS],
    ) -> Option<Result<(), ErrorKind>> {
        let State::Dense(gradient) = &gradient.0 else { return None };
        let mut arrays = [const { None }; 1 + PARTS];
        for (array, value) in arrays.iter_mut().zip([Some(parameter), first, second, third]) {
            *array = match value {
                Some(Value(State::Dense(dense))) if dense.ty() == gradient.ty() => Some(dense),
                Some(_) => return None,
                None => None,
            };
        }
        gradient.ty().dtype().is_float().then(|| descent::descend(step, arrays, gradient))
    }

    #[inline]
    fn takes_fast_path(op: &Op, input: &Value) -> bool {
        fast_paths::takes(op, input)
    }

    #[inline]
    fn is_expanded(value: &Value) -> bool {
        value.has_formula(|lazy| lazy.value.is_expanded())
    }

    fn defer(value: &Value) -> Value {
        let mut deferred = value.clone();
        let innermost = deferred.innermost();
        if let (State::Dense(_), Ok(lazy)) = (&innermost.0, innermost.formula()) {
            innermost.0 = State::Lazy(lazy);
        }
        deferred
    }

    #[inline]
    fn is_deferred(value: &Value) -> bool {
        value.has_formula(|_| true)
    }

    /// What depends on the argument of a traced function stays lazy, and so joins that function.
    fn force(values: &mut Values<'_, Self>) {
        #[cfg(feature = "gpu")]
        gpu::force(values);
        // The formulas are taken out, so that each array that only they hold is freed, or overwritten,
        // as soon as the plan is done with it.
        let (mut formulas, mut is_taken, mut hole) = (Vec::new(), Vec::new(), None);
        values(&mut |value| {
            let is_computable = Self::is_deferred(value)
                && !value.has_formula(|lazy| lazy.purpose.is_some() || !lazy.place.is_host());
            let lazy = is_computable
                .then(|| value.innermost())
                .and_then(|value| Some((value.formula().ok()?, value)));
            is_taken.push(lazy.is_some());
            if let Some((lazy, value)) = lazy {
                formulas.push(lazy);
                *value = hole
                    .get_or_insert_with(|| Self::fail(&Place::HOST, ErrorKind::Traced.into()))
                    .clone();
            }
        });
        if formulas.is_empty() {
            return;
        }
        let (mut results, mut is_taken) =
            (capture::evaluate(formulas).map(Vec::into_iter), is_taken.into_iter());
        values(&mut |value| match &mut results {
            _ if is_taken.next() != Some(true) => {}
            Ok(results) => {
                results.take(1).for_each(|dense| value.innermost().0 = State::Dense(dense))
            }
            Err(error) => *value = Self::fail(&Place::HOST, *error),
        });
    }

    fn note_draw(rng: &Rng, noise_for: Option<&Value>) -> Result<(), ErrorKind> {
        if noise_for.is_some_and(|value| value.is_exported() || value.batched().is_some()) {
            return Err(ErrorKind::Argument(
                "an exported module, or the samples of `vmap`, would repeat one draw: pass the noise as an input, as to `forward_with_noise`",
            ));
        }
        trace::note_draw(rng.state());
        Ok(())
    }

    #[cfg(feature = "gpu")]
    fn draw(
        place: &Place,
        shape: &keepdim_shape::Shape,
        rng: &mut Rng,
        range: Option<[f32; 3]>,
    ) -> Option<Result<Value, ErrorKind>> {
        (!place.is_host()).then(|| gpu::draw(place, shape, rng, range))
    }

    #[cfg(feature = "gpu")]
    fn describe<F: crate::ScalarFn<N>, const N: usize>() -> Option<&'static dyn std::any::Any> {
        Some(crate::gpu::scalar::describe::<F, N>())
    }

    fn backward_pass(f: impl FnOnce()) {
        placement::with_host_constants(f);
    }

    fn elements(value: &Value) -> Result<&[u8], Error> {
        let dense = value.dense()?;
        if !dense.layout().is_contiguous() {
            return Err(ErrorKind::Argument(
                "the array is not dense in memory: call `contiguous` first",
            )
            .into());
        }
        let (ty, rest) =
            (dense.ty(), dense.bytes().get(dense.layout().offset() * dense.ty().dtype().bytes()..));
        Ok(&rest.unwrap_or_default()[..ty.bytes()])
    }

    /// An exported module gets the least table, which is all that a microcontroller reads.
    fn fft_table(fft: &Fft, input: &Value) -> Option<Value> {
        let table =
            tables::fft_table(fft, Self::type_of(input).filter(|_| !input.is_exported())?.dtype());
        placement::moved(&table, &Self::device(input)).ok()
    }

    fn with_batch<R>(size: usize, f: impl FnOnce(Batch) -> R) -> R {
        vmap::with_batch(size, f)
    }

    fn rebatch(value: &Value, how: Rebatch, batch: Batch) -> Result<Value, ErrorKind> {
        vmap::rebatch(value, how, batch)
    }

    #[inline]
    fn batches(value: &Value, f: &mut dyn FnMut(Batch, bool)) {
        if let Some(batched) = value.batched() {
            vmap::batches(batched, f);
        }
    }

    fn trace_loop(body: &mut dyn LoopBody<Self>, steps: usize, caller: Caller) -> bool {
        scan::trace_loop(body, steps, caller).is_some()
    }

    #[inline]
    fn blame(value: &mut Value, caller: Caller) {
        match &value.0 {
            State::Dense(_) => {}
            State::Lazy(lazy) => lazy.blame(caller),
            #[cfg(feature = "gpu")]
            State::Queued(queued) => queued.finish_call(caller),
            State::Batched(_) => vmap::blame(value, caller),
            State::Failed(error) => *value = Self::fail(&Place::HOST, error.blamed_on(caller)),
        }
    }
}

fn apply(op: &Op, inputs: &[&Value], output: &Type) -> Result<Value, ErrorKind> {
    if let Some(batch) = vmap::latest(inputs.iter().copied()) {
        return vmap::apply(op, inputs, output, batch);
    }
    if inputs.iter().any(|input| Dyn::is_deferred(input)) {
        #[cfg(feature = "gpu")]
        if let Some(place) = inputs.iter().map(|input| Dyn::device(input)).find(|it| !it.is_host())
        {
            return gpu::apply(op, inputs, output, &place);
        }
        let formulas = inputs.iter().map(|input| input.formula().map_err(|error| *error.kind()));
        return Ok(Value(State::Lazy(Simplifier.add(
            Kind::Op(*op),
            formulas.collect::<Result<_, _>>()?,
            *output,
        ))));
    }
    let dense = |position: usize| inputs[position].dense().map_err(|error| *error.kind());
    let mut arrays = [dense(0)?; MAX_INPUTS];
    for (position, array) in arrays.iter_mut().enumerate().take(inputs.len()).skip(1) {
        *array = dense(position)?;
    }
    eager::apply(op, &arrays[..inputs.len()], output).map(State::Dense).map(Value)
}
