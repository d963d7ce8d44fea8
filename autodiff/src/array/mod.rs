//! [`Array`], and the two steps behind every operation: `operation` and `apply`.

mod create;
mod display;
mod operand;
mod read;

use crate::backend::{MAX_INPUTS, Primitive, Rule, Saves};
use crate::tape::{Link, Step, Storage};
use crate::{Backend, Caller, Error, ErrorKind, Result, Type};
pub use create::{Device, Nested};
pub use operand::Operand;
pub(crate) use operand::{Given, align};

/// An n-dimensional array on back end `B`. A clone is cheap, and shares the elements.
///
/// No operation panics or returns `Result`. One that fails gives a *failed array*, which carries
/// its error through every later operation to the first read.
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

type Evaluate<'a, V> = dyn Fn(&[&V]) -> Result<V, ErrorKind> + 'a;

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

    pub(crate) fn is_failed(&self) -> bool {
        B::inspect(&self.value).is_err()
    }

    pub(crate) fn fail(&self, error: impl Into<Error>) -> Self {
        self.device().fail(error.into())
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
        match self.begin(others) {
            Ok(ty) => self.device().finish(caller, body(&ty)),
            Err(failed) => failed,
        }
    }

    fn begin(&self, others: &[&Self]) -> Result<Type, Self> {
        match (B::inspect(&self.value), others.iter().find(|other| other.is_failed())) {
            (Ok(ty), None) => Ok(ty),
            (Ok(_), Some(failed)) => Err(failed.detach()),
            (Err(_), _) => Err(self.detach()),
        }
    }

    /// Evaluates a primitive whose derivative is zero, or does not exist.
    pub(crate) fn apply_constant<P: Primitive>(
        primitive: P,
        inputs: &[&Self],
        output: &Type,
    ) -> Self {
        Self::evaluate(inputs, &|values| B::apply(&primitive, values, output))
    }

    /// Evaluates a primitive, and records it if an input is tracked.
    pub(crate) fn apply<P: Rule>(primitive: P, inputs: &[&Self], output: &Type) -> Self {
        Self::apply_constant(primitive, inputs, output).recorded(primitive, inputs)
    }

    /// As [`apply`](Self::apply) for an elementwise pair, over an input that nothing else needs.
    pub(crate) fn apply_pair<P: Rule>(
        primitive: P,
        [mut a, mut b]: [Self; 2],
        output: &Type,
    ) -> Self {
        let saves = Self::saves(&[&a, &b], P::saves);
        for target in (0..2).filter(|&target| !saves.contains(target)) {
            match B::apply_in_place(&primitive, [&mut a.value, &mut b.value], target) {
                Some(Ok(())) => return [&a, &b][target].detach().recorded(primitive, &[&a, &b]),
                Some(Err(kind)) => return a.fail(kind),
                None => {}
            }
        }
        Self::apply(primitive, &[&a, &b], output)
    }

    fn evaluate(inputs: &[&Self], evaluate: &Evaluate<'_, B::Value>) -> Self {
        let mut values = [&inputs[0].value; MAX_INPUTS];
        for (value, input) in values.iter_mut().zip(inputs) {
            if input.is_failed() {
                return input.detach();
            }
            *value = &input.value;
        }
        evaluate(&values[..inputs.len()]).map_or_else(|kind| inputs[0].fail(kind), Self::from_value)
    }

    /// What the rules of the tracked `inputs` need.
    fn saves(inputs: &[&Self], saves: fn(usize) -> Saves) -> Saves {
        let tracked = (0..inputs.len()).filter(|&wrt| inputs[wrt].link.is_some());
        tracked.map(saves).fold(Saves::NOTHING, Saves::and)
    }

    fn recorded<P: Rule>(self, primitive: P, inputs: &[&Self]) -> Self {
        // The constant keeps rules out of a program whose back end has no tape.
        if const { <B::Tape as Storage<B>>::RECORDS }
            && inputs.iter().any(|input| input.link.is_some())
        {
            return self.record(&Step::primitive(primitive), inputs, Self::saves(inputs, P::saves));
        }
        self
    }
}
