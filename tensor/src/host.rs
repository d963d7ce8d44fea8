//! The back end of `Tensor`.
//!
//! Each primitive is erased to an [`Op`] at once, so the kernels are compiled here and not again in
//! every crate that uses them.

use crate::dense::Dense;
use crate::{Backend, Error, ErrorKind, Type};
use keepdim_autodiff::backend::{HeapTape, MAX_INPUTS, Op, Primitive};
use std::{fmt, sync::Arc};

/// The back end of [`Tensor`](crate::Tensor): heap memory, vector kernels and threads.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Dyn;

/// The contents of a [`Tensor`](crate::Tensor).
#[derive(Clone)]
pub struct Value(State);

#[derive(Clone)]
enum State {
    Dense(Arc<Dense>),
    Failed(Arc<Error>),
}

impl Value {
    #[inline]
    fn dense(&self) -> Result<&Arc<Dense>, Error> {
        match &self.0 {
            State::Dense(dense) => Ok(dense),
            State::Failed(error) => Err(**error),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&Dyn::inspect(self)).finish()
    }
}

impl Backend for Dyn {
    type Device = ();
    type Value = Value;
    type Tape = HeapTape;
    const MAY_ALLOCATE: bool = true;

    #[inline]
    fn device(_: &Value) {}

    #[inline]
    fn inspect(value: &Value) -> Result<Type, Error> {
        Ok(value.dense()?.ty())
    }

    fn fail((): &(), error: Error) -> Value {
        Value(State::Failed(Arc::new(error)))
    }

    fn upload((): &(), ty: &Type, fill: &mut dyn FnMut(&mut [u8])) -> Result<Value, ErrorKind> {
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
        overwritten.overwrite(&primitive.descriptor(), target, other)
    }

    #[inline]
    fn takes_fast_paths(_: &Value) -> bool {
        true
    }
}

fn apply(op: &Op, inputs: &[&Value], output: &Type) -> Result<Value, ErrorKind> {
    let dense = |position: usize| inputs[position].dense().map_err(|error| *error.kind());
    let mut arrays = [dense(0)?; MAX_INPUTS];
    for (position, array) in arrays.iter_mut().enumerate().take(inputs.len()).skip(1) {
        *array = dense(position)?;
    }
    Dense::apply(op, &arrays[..inputs.len()], output).map(State::Dense).map(Value)
}
