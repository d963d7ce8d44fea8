//! A model's state: its resource variables, and the arrays that operators such as an LSTM keep for themselves.
//!
//! A variable is followed through the graph as a series of values. The one that a run finds and the one that it
//! leaves become an array of the interpreter's state.

use super::{Frame, Importer, Position, Value};
use crate::Tensor;
use crate::export::Port;
use crate::model::error::{malformed, unsupported};
use crate::model::tflite::Result;
use crate::model::tflite::operand::Known;
use crate::model::tflite::runner::{Carried, Slot};
use std::collections::BTreeMap;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    /// A container and a name, which any graph may use.
    Shared(String, String),
    /// One of the arrays of an operator.
    Own(Position, usize),
}

#[derive(Default)]
pub(super) struct Variables {
    numbers: BTreeMap<Key, usize>,
    all: Vec<Variable>,
    /// The operator that takes each variable tensor, by its slot.
    owners: BTreeMap<Slot, Position>,
    /// Whether the graph of a `CALL_ONCE` is being run, so that assignments give first values.
    pub is_initializing: bool,
}

#[derive(Default)]
struct Variable {
    name: String,
    /// What it holds before the first run.
    first: Option<Tensor>,
    /// The slot of what it holds when a run starts, if anything reads that.
    found: Option<Slot>,
    /// What it holds at this point of the run.
    current: Option<Value>,
}

impl Variables {
    /// The number of a variable, which is made if it is new.
    pub fn number(&mut self, key: Key, name: impl FnOnce() -> String) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            self.all.push(Variable { name: name(), ..Variable::default() });
            self.all.len() - 1
        })
    }

    /// Notes that the operator at `position` takes the variable tensor in `slot`.
    pub fn claim(&mut self, slot: Slot, position: Position) -> Result<()> {
        match *self.owners.entry(slot).or_insert(position) == position {
            true => Ok(()),
            false => unsupported("a variable tensor that another operator takes too"),
        }
    }

    /// The slots of what has been assigned so far in this run, which change with any assignment.
    pub fn assigned(&self) -> Vec<Slot> {
        self.all
            .iter()
            .filter_map(|it| {
                it.current.as_ref().map(|value| value.slot).filter(|&slot| Some(slot) != it.found)
            })
            .collect()
    }

    /// The variables that one run leaves for the next.
    pub fn into_state(self) -> Vec<Carried> {
        let parts = |it: Variable| {
            Some(((it.name, it.current.as_ref()?.ty), (it.found?, it.current?.slot, it.first?)))
        };
        let (named, slots): (Vec<_>, Vec<_>) = self.all.into_iter().filter_map(parts).unzip();
        let ports = Port::named(named, "state").into_iter();
        ports
            .zip(slots)
            .map(|(port, (found, left, first))| Carried { port, found, left, first })
            .collect()
    }
}

impl<'a> Importer<'a> {
    /// What a variable holds. `blank` is its first value if nothing has given it one.
    pub(super) fn read_variable(&mut self, number: usize, blank: Tensor) -> Result<Value> {
        let (slot, is_initializing) = (self.new_slot(), self.variables.is_initializing);
        let variable = &mut self.variables.all[number];
        if let Some(value) = &variable.current {
            return Ok(value.clone());
        }
        let first = variable.first.get_or_insert(blank).clone();
        let value = Value { slot, ty: first.ty()?, known: Known::Varying };
        if is_initializing {
            return self.constant(slot, "", first);
        }
        (variable.found, variable.current) = (Some(slot), Some(value.clone()));
        self.count_bytes(&value.ty).map(|()| value)
    }

    pub(super) fn assign_variable(&mut self, number: usize, value: Value) -> Result<()> {
        let variable = &mut self.variables.all[number];
        let held = variable
            .current
            .as_ref()
            .map(|it| it.ty)
            .or_else(|| variable.first.as_ref()?.ty().ok());
        match (&value.known, held) {
            (Known::Handle(_) | Known::State, _) => {
                return malformed("a variable can only hold an array");
            }
            (_, Some(held)) if held != value.ty => {
                return malformed(format!("a variable of {held} gets {}", value.ty));
            }
            _ if !self.variables.is_initializing => variable.current = Some(value),
            (Known::Constant(first), _) if variable.current.is_none() => {
                variable.first = Some(first.clone())
            }
            _ => return unsupported("a first value that comes after the variable is used"),
        }
        Ok(())
    }

    /// `VAR_HANDLE`.
    pub(super) fn name_variable(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
    ) -> Result<()> {
        let operator = &frame.graph.operators[position.operator];
        let ([], [output]) = operator.operands()?;
        let name = operator.options.string(1)?;
        let number =
            self.variables.number(Key::Shared(operator.options.string(0)?, name.clone()), || name);
        frame.write(
            output,
            Value { slot: 0, ty: frame.graph.tensors[output].ty()?, known: Known::Handle(number) },
        )
    }

    /// `READ_VARIABLE`.
    pub(super) fn load_variable(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
    ) -> Result<()> {
        let ([handle], [output]) = frame.graph.operators[position.operator].operands()?;
        let (number, source) = (self.handle(frame, handle)?, &frame.graph.tensors[output]);
        let ty = source.ty()?;
        let zero = source.scaling(ty.dtype())?.map_or(0, |scaling| scaling.zero_point());
        let value = self.read_variable(number, Tensor::full(ty.shape(), zero, ty.dtype()))?;
        frame.write(output, value)
    }

    /// `ASSIGN_VARIABLE`.
    pub(super) fn store_variable(
        &mut self,
        frame: &mut Frame<'a>,
        position: Position,
    ) -> Result<()> {
        let ([handle, input], []) = frame.graph.operators[position.operator].operands()?;
        let (number, value) = (self.handle(frame, handle)?, self.value(frame, input)?);
        self.assign_variable(number, value)
    }

    fn handle(&mut self, frame: &mut Frame<'a>, tensor: usize) -> Result<usize> {
        match self.value(frame, tensor)?.known {
            Known::Handle(number) => Ok(number),
            _ => malformed("its first input is not a variable's handle"),
        }
    }
}
