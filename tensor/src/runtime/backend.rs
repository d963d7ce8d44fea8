//! The back end of `Tensor`.
//!
//! Each primitive is erased to an [`Op`] at once, so the kernels are compiled here and not again in
//! every crate that uses them.

use super::lazy::{Lazy, Simplifier};
use super::{capture, trace};
use crate::cpu::{accumulate, eager};
use crate::ir::Kind;
use crate::passes::Builder;
use crate::storage::{Cpu, Dense};
use crate::{Backend, Caller, DType, Error, ErrorKind, Rng, Type};
use keepdim_autodiff::backend::{HeapTape, MAX_INPUTS, Op, Primitive, Values};
use std::{fmt, sync::Arc};

/// The back end of [`Tensor`](crate::Tensor): heap memory, vector kernels and threads.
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
    Failed(Arc<Error>),
}

impl Value {
    /// Its elements. A lazy value computes them, and keeps them for the next read.
    #[inline]
    pub(crate) fn dense(&self) -> Result<&Arc<Dense>, Error> {
        match &self.0 {
            State::Dense(dense) => Ok(dense),
            State::Lazy(lazy) => lazy.read(),
            State::Failed(error) => Err(**error),
        }
    }

    /// It as a lazy value, which is a constant if it is in memory.
    pub(super) fn formula(&self) -> Result<Arc<Lazy>, Error> {
        match &self.0 {
            State::Dense(dense) => Ok(Simplifier.constant(dense.clone())),
            State::Lazy(lazy) => Ok(lazy.clone()),
            State::Failed(error) => Err(**error),
        }
    }

    /// Its formula, if it is lazy and can be computed now.
    fn computable(&self) -> Option<&Arc<Lazy>> {
        if let State::Lazy(lazy) = &self.0
            && lazy.purpose.is_none()
        {
            Some(lazy)
        } else {
            None
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&Dyn::inspect(self)).finish()
    }
}

impl Backend for Dyn {
    type Device = Cpu;
    type Value = Value;
    type Tape = HeapTape;
    const DTYPES: &'static [DType] = DType::ALL;
    const MAY_ALLOCATE: bool = true;
    const DEFERS: bool = true;
    const ACCUMULATES: bool = true;

    #[inline]
    fn device(_: &Value) -> Cpu {
        Cpu
    }

    #[inline]
    fn inspect(value: &Value) -> Result<Type, Error> {
        match &value.0 {
            State::Dense(dense) => Ok(dense.ty()),
            State::Lazy(lazy) => Ok(lazy.value.ty),
            State::Failed(error) => Err(**error),
        }
    }

    #[inline]
    fn type_of(value: &Value) -> Option<Type> {
        match &value.0 {
            State::Dense(dense) => Some(dense.ty()),
            State::Lazy(lazy) => Some(lazy.value.ty),
            State::Failed(_) => None,
        }
    }

    fn fail(_: &Cpu, error: Error) -> Value {
        Value(State::Failed(Arc::new(error)))
    }

    fn upload(_: &Cpu, ty: &Type, fill: &mut dyn FnMut(&mut [u8])) -> Result<Value, ErrorKind> {
        let dense = Dense::new(ty, |bytes| {
            fill(bytes);
            Ok(())
        });
        dense.map(State::Dense).map(Value)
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
        let [Value(State::Dense(a)), Value(State::Dense(b))] = inputs else { return None };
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

    #[inline]
    fn takes_fast_path(_: &Op, input: &Value) -> bool {
        // A fast path needs its input in memory, which an expanded input should never be. Its composite fuses.
        !Self::is_expanded(input) && !matches!(&input.0, State::Lazy(lazy) if lazy.is_exported())
    }

    #[inline]
    fn is_expanded(value: &Value) -> bool {
        matches!(&value.0, State::Lazy(lazy) if lazy.value.is_expanded())
    }

    fn defer(value: &Value) -> Value {
        value.formula().map_or_else(|_| value.clone(), |lazy| Value(State::Lazy(lazy)))
    }

    #[inline]
    fn is_deferred(value: &Value) -> bool {
        matches!(value.0, State::Lazy(_))
    }

    /// What depends on the argument of a traced function stays lazy, and so joins that function.
    fn force(values: &mut Values<'_, Self>) {
        // The formulas are taken out, so that each array that only they hold is freed, or overwritten,
        // as soon as the plan is done with it.
        let (mut formulas, mut is_taken, mut hole) = (Vec::new(), Vec::new(), None);
        values(&mut |value| {
            is_taken.push(value.computable().is_some());
            if let Some(lazy) = value.computable() {
                formulas.push(lazy.clone());
                *value =
                    hole.get_or_insert_with(|| Self::fail(&Cpu, ErrorKind::Traced.into())).clone();
            }
        });
        if formulas.is_empty() {
            return;
        }
        let (mut results, mut is_taken) =
            (capture::evaluate(formulas).map(Vec::into_iter), is_taken.into_iter());
        values(&mut |value| match &mut results {
            _ if is_taken.next() != Some(true) => {}
            Ok(results) => results.take(1).for_each(|dense| value.0 = State::Dense(dense)),
            Err(error) => *value = Self::fail(&Cpu, *error),
        });
    }

    fn note_draw(rng: &Rng, noise_for: Option<&Value>) -> Result<(), ErrorKind> {
        if matches!(noise_for, Some(Value(State::Lazy(lazy))) if lazy.is_exported()) {
            return Err(ErrorKind::Argument(
                "an exported module would repeat one mask: use `forward_with_noise`, with the noise as an input",
            ));
        }
        trace::note_draw(rng.state());
        Ok(())
    }

    #[inline]
    fn blame(value: &mut Value, caller: Caller) {
        match &value.0 {
            State::Dense(_) => {}
            State::Lazy(lazy) => lazy.blame(caller),
            State::Failed(error) => *value = Self::fail(&Cpu, error.blamed_on(caller)),
        }
    }
}

fn apply(op: &Op, inputs: &[&Value], output: &Type) -> Result<Value, ErrorKind> {
    if inputs.iter().any(|input| Dyn::is_deferred(input)) {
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
