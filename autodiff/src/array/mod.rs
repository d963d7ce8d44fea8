//! [`Array`], and the two steps behind every operation: `operation` and `apply`.

mod create;
mod display;
mod lazy;
mod operand;
mod read;
mod replay;

use crate::backend::{MAX_INPUTS, Primitive, Rule, Saves};
use crate::tape::{Backward, Link, Storage};
use crate::{Backend, Caller, DType, Error, ErrorKind, Result, Type};
pub use create::{Device, Nested};
use keepdim_shape::Shape;
pub(crate) use lazy::force;
#[cfg(all(feature = "alloc", target_has_atomic = "64"))]
pub(crate) use lazy::is_large;
pub use operand::Operand;
pub(crate) use operand::{Given, align};
pub(crate) use read::CHUNK;
pub use replay::replay;

/// An n-dimensional array on back end `B`. A clone is cheap, and shares the elements.
///
/// No operation panics, and formulas need no `?`. An operation that fails gives a *failed array*, which
/// carries its error through every later operation to the first read or [`eval`](Self::eval).
#[must_use]
pub struct Array<B: Backend> {
    pub(crate) value: B::Value,
    /// The tape entry that made it, if it depends on a variable.
    pub(crate) link: Option<Link<B>>,
}

impl<B: Backend> Clone for Array<B> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), link: self.link.clone() }
    }
}

impl<B: Backend> Array<B> {
    /// Wraps a back end's value, as a constant.
    pub fn from_value(value: B::Value) -> Self {
        Self { value, link: None }
    }

    /// The back end's value.
    pub fn value(&self) -> &B::Value {
        &self.value
    }

    /// The same elements as a constant in every derivative, of any order.
    pub fn detach(&self) -> Self {
        Self::from_value(self.value.clone())
    }

    /// Whether operations on it are recorded: it depends on a [`tracked`](crate::Parameters::tracked)
    /// array, or on the argument of a derivative that has not yet returned.
    pub fn is_tracked(&self) -> bool {
        self.open_link().is_some()
    }

    pub(crate) fn is_failed(&self) -> bool {
        B::type_of(&self.value).is_none()
    }

    /// The type, for a step inside an operation. A failed array gives one that means nothing, which
    /// is harmless: whatever is made from it carries its error.
    pub(crate) fn known(&self) -> Type {
        B::type_of(&self.value).unwrap_or(Type::new(DType::F32, Shape::SCALAR))
    }

    /// A failed array with `error`, unless this one already has an earlier error.
    pub(crate) fn fail(&self, error: impl Into<Error>) -> Self {
        if self.is_failed() { self.detach() } else { self.device().fail(error.into()) }
    }

    /// Runs the public operation `name` on this array. See [`operation`](Self::operation).
    #[track_caller]
    #[inline(always)]
    pub(crate) fn op(&self, name: &'static str, body: impl FnOnce(&Type) -> Result<Self>) -> Self {
        self.operation(Caller::of(name), &[], body)
    }

    /// Runs a public operation. If an input has failed, that is the result. Otherwise `body` gets
    /// the type of `self`, and whatever fails inside it is blamed on `caller`.
    #[inline(always)]
    pub(crate) fn operation(
        &self,
        caller: Caller,
        others: &[&Self],
        body: impl FnOnce(&Type) -> Result<Self>,
    ) -> Self {
        match self.first_failed(others) {
            None => self.finish(caller, body(&self.known())),
            Some(failed) => failed,
        }
    }

    /// The first of this array and `others` that has failed.
    pub(crate) fn first_failed(&self, others: &[&Self]) -> Option<Self> {
        let failed = if self.is_failed() { self } else { others.iter().find(|x| x.is_failed())? };
        Some(failed.detach())
    }

    /// This array, whose error, if it has one, arose inside the call of `caller`.
    pub(crate) fn blamed_on(mut self, caller: Caller) -> Self {
        B::blame(&mut self.value, caller);
        self
    }

    fn finish(&self, caller: Caller, result: Result<Self>) -> Self {
        self.device().finish(caller, result)
    }

    /// Evaluates a primitive whose derivative is zero, or does not exist.
    #[inline]
    pub(crate) fn apply_constant<P: Primitive>(
        primitive: P,
        inputs: &[&Self],
        output: &Type,
    ) -> Self {
        Self::evaluate(inputs, output, &primitive)
    }

    /// Evaluates a primitive, and records it if an input is tracked.
    #[inline]
    pub(crate) fn apply<P: Rule>(primitive: P, inputs: &[&Self], output: &Type) -> Self {
        Self::evaluate_and_record(inputs, output, &primitive)
    }

    /// Whether the back end takes `fast`, a fast path, with all these inputs.
    #[inline(always)]
    pub(crate) fn are_fast(fast: impl Primitive, inputs: &[&Self]) -> bool {
        inputs.iter().all(|input| B::takes_fast_path(&fast.descriptor(), &input.value))
    }

    /// The result of `fast`, which has the type of its first input, if the back end takes it.
    #[inline(always)]
    pub(crate) fn fast_path_of(fast: impl Rule, inputs: &[&Self]) -> Option<Self> {
        Self::are_fast(fast, inputs).then(|| Self::apply(fast, inputs, &inputs[0].known()))
    }

    /// As [`apply`](Self::apply) for an elementwise pair, over an input that nothing else needs.
    fn apply_pair(primitive: &dyn Pair<B>, a: &mut Self, b: &mut Self, output: &Type) -> Self {
        let saves = Self::saves(&[a, b], primitive);
        for target in (0..2).filter(|&target| !saves.contains(target)) {
            match primitive.apply_in_place([&mut a.value, &mut b.value], target) {
                Some(Ok(())) => return [&*a, b][target].detach().recorded(primitive, &[a, b]),
                Some(Err(kind)) => return a.fail(kind),
                None => {}
            }
        }
        Self::evaluate_and_record(&[a, b], output, primitive)
    }

    pub(crate) fn evaluate(inputs: &[&Self], output: &Type, primitive: &dyn Evaluated<B>) -> Self {
        let mut values = [&inputs[0].value; MAX_INPUTS];
        for (value, input) in values.iter_mut().zip(inputs) {
            if input.is_failed() {
                return input.detach();
            }
            *value = &input.value;
        }
        primitive
            .apply(&values[..inputs.len()], output)
            .map_or_else(|kind| inputs[0].fail(kind), Self::from_value)
    }

    pub(crate) fn evaluate_and_record(
        inputs: &[&Self],
        output: &Type,
        primitive: &dyn Recorded<B>,
    ) -> Self {
        Self::evaluate(inputs, output, primitive).recorded(primitive, inputs)
    }

    /// What the rules of the tracked `inputs` need.
    fn saves(inputs: &[&Self], primitive: &dyn Recorded<B>) -> Saves {
        let tracked = (0..inputs.len()).filter(|&wrt| inputs[wrt].is_tracked());
        tracked.map(|wrt| primitive.saves(wrt)).fold(Saves::NOTHING, Saves::and)
    }

    pub(crate) fn recorded(self, primitive: &dyn Recorded<B>, inputs: &[&Self]) -> Self {
        let Some(wrt) = inputs.iter().position(|input| input.is_tracked()) else { return self };
        // Adding a constant needs no entry. A variable's entry is not shared, as it is its identity.
        if let [input, rest @ ..] = &inputs[wrt..]
            && rest.iter().all(|other| !other.is_tracked())
            && primitive.is_identity(wrt)
            && !input.is_variable()
            && !self.is_failed()
        {
            return Self { value: self.value, link: input.link.clone() };
        }
        self.record(&primitive.step(), inputs, Self::saves(inputs, primitive))
    }
}

// A primitive passes through the code above as one of these objects, so that the code is compiled
// once and not for each primitive.

pub(crate) trait Evaluated<B: Backend> {
    fn apply(&self, inputs: &[&B::Value], output: &Type) -> Result<B::Value, ErrorKind>;
}

pub(crate) trait Recorded<B: Backend>: Evaluated<B> {
    fn saves(&self, wrt: usize) -> Saves;
    fn is_identity(&self, wrt: usize) -> bool;
    fn step(&self) -> Backward<B>;
}

pub(crate) trait Pair<B: Backend>: Recorded<B> {
    fn apply_in_place(
        &self,
        inputs: [&mut B::Value; 2],
        target: usize,
    ) -> Option<Result<(), ErrorKind>>;
}

impl<B: Backend, P: Primitive> Evaluated<B> for P {
    fn apply(&self, inputs: &[&B::Value], output: &Type) -> Result<B::Value, ErrorKind> {
        B::apply(self, inputs, output)
    }
}

impl<B: Backend, P: Rule> Recorded<B> for P {
    fn saves(&self, wrt: usize) -> Saves {
        P::saves(wrt)
    }

    fn is_identity(&self, wrt: usize) -> bool {
        P::is_identity(wrt)
    }

    fn step(&self) -> Backward<B> {
        // The constant keeps rules out of a program whose back end has no tape.
        if const { <B::Tape as Storage<B>>::RECORDS } {
            Backward::primitive(*self)
        } else {
            Backward::Variable
        }
    }
}

impl<B: Backend, P: Rule> Pair<B> for P {
    fn apply_in_place(
        &self,
        inputs: [&mut B::Value; 2],
        target: usize,
    ) -> Option<Result<(), ErrorKind>> {
        B::apply_in_place(self, inputs, target)
    }
}
