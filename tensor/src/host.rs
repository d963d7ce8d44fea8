//! The back end of `Tensor`.
//!
//! Each primitive is erased to an [`Op`] at once, so the kernels are compiled here and not again in
//! every crate that uses them.

use crate::dense::Dense;
use crate::graph::{Node, rewrite::rewrite};
use crate::{Backend, Caller, DType, Error, ErrorKind, Rng, Type, accumulate, fusion};
use keepdim_autodiff::backend::{HeapTape, MAX_INPUTS, Op, Primitive, Values};
use std::{fmt, sync::Arc};

/// The back end of [`Tensor`](crate::Tensor): heap memory, vector kernels and threads.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Dyn;

/// Where a [`Tensor`](crate::Tensor) lives. There is one so far, which is the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu;

/// The contents of a [`Tensor`](crate::Tensor).
#[derive(Clone)]
pub struct Value(pub(crate) State);

#[derive(Clone)]
pub(crate) enum State {
    Dense(Arc<Dense>),
    Lazy(Arc<Node>),
    Failed(Arc<Error>),
}

impl Value {
    /// Its elements. A lazy value computes them, and keeps them for the next read.
    #[inline]
    pub(crate) fn dense(&self) -> Result<&Arc<Dense>, Error> {
        match &self.0 {
            State::Dense(dense) => Ok(dense),
            State::Lazy(node) => node.read(),
            State::Failed(error) => Err(**error),
        }
    }

    pub(crate) fn node(&self) -> Result<Arc<Node>, Error> {
        match &self.0 {
            State::Dense(dense) => Ok(Node::constant(dense)),
            State::Lazy(node) => Ok(node.clone()),
            State::Failed(error) => Err(**error),
        }
    }

    /// Its formula, if it is lazy and can be computed now.
    fn computable(&self) -> Option<&Arc<Node>> {
        if let State::Lazy(node) = &self.0
            && node.purpose.is_none()
        {
            Some(node)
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
            State::Lazy(node) => Ok(node.ty),
            State::Failed(error) => Err(**error),
        }
    }

    #[inline]
    fn type_of(value: &Value) -> Option<Type> {
        match &value.0 {
            State::Dense(dense) => Some(dense.ty()),
            State::Lazy(node) => Some(node.ty),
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
        overwritten.overwrite(&primitive.descriptor(), target, other)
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
        // A fast path needs its input in memory, where its composite fuses.
        !Self::is_expanded(input) && !matches!(&input.0, State::Lazy(node) if node.is_exported())
    }

    #[inline]
    fn is_expanded(value: &Value) -> bool {
        matches!(&value.0, State::Lazy(node) if node.is_expanded())
    }

    fn defer(value: &Value) -> Value {
        value.node().map_or_else(|_| value.clone(), |node| Value(State::Lazy(node)))
    }

    #[inline]
    fn is_deferred(value: &Value) -> bool {
        matches!(value.0, State::Lazy(_))
    }

    /// What depends on the argument of a traced function stays lazy, and so joins that function.
    fn force(values: &mut Values<'_, Self>) {
        // The formulas are taken out, so that each array that only they hold is freed, or overwritten,
        // as soon as the plan is done with it.
        let (mut nodes, mut is_taken, mut hole) = (Vec::new(), Vec::new(), None);
        values(&mut |value| {
            is_taken.push(value.computable().is_some());
            if let Some(node) = value.computable() {
                nodes.push(node.clone());
                *value =
                    hole.get_or_insert_with(|| Self::fail(&Cpu, ErrorKind::Traced.into())).clone();
            }
        });
        if nodes.is_empty() {
            return;
        }
        let (mut results, mut is_taken) =
            (fusion::evaluate(nodes).map(Vec::into_iter), is_taken.into_iter());
        values(&mut |value| match &mut results {
            _ if is_taken.next() != Some(true) => {}
            Ok(results) => results.take(1).for_each(|dense| value.0 = State::Dense(dense)),
            Err(error) => *value = Self::fail(&Cpu, *error),
        });
    }

    fn note_draw(rng: &Rng, noise_for: Option<&Value>) -> Result<(), ErrorKind> {
        if matches!(noise_for, Some(Value(State::Lazy(node))) if node.is_exported()) {
            return Err(ErrorKind::Argument(
                "an exported module would repeat one mask: use `forward_with_noise`, with the noise as an input",
            ));
        }
        crate::graph::note_draw(rng.state());
        Ok(())
    }

    #[inline]
    fn blame(value: &mut Value, caller: Caller) {
        match &value.0 {
            State::Dense(_) => {}
            State::Lazy(node) => node.blame(caller),
            State::Failed(error) => *value = Self::fail(&Cpu, error.blamed_on(caller)),
        }
    }
}

pub(crate) fn apply(op: &Op, inputs: &[&Value], output: &Type) -> Result<Value, ErrorKind> {
    if let Some(result) = rewrite(op, inputs, output) {
        return Ok(result.value().clone());
    }
    if inputs.iter().any(|input| Dyn::is_deferred(input)) {
        let nodes = inputs.iter().map(|input| input.node().map_err(|error| *error.kind()));
        return Ok(Value(State::Lazy(Node::op(op, nodes.collect::<Result<_, _>>()?, output))));
    }
    let dense = |position: usize| inputs[position].dense().map_err(|error| *error.kind());
    let mut arrays = [dense(0)?; MAX_INPUTS];
    for (position, array) in arrays.iter_mut().enumerate().take(inputs.len()).skip(1) {
        *array = dense(position)?;
    }
    Dense::apply(op, &arrays[..inputs.len()], output).map(State::Dense).map(Value)
}
