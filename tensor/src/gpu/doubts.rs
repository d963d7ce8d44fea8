//! Which checks a graph needs, and which of its outputs depend on each.

use crate::ir::{Graph, Id, Kind, Value, footprint};
use crate::passes::Builder;
use crate::storage::gpu::{Check, Doubt, Rule};
use crate::{DType, Type};
use keepdim_autodiff::backend::{Op, primitives as p};
use keepdim_shape::AxisSet;
use std::collections::HashMap;
use std::sync::Arc;

pub(super) struct Dependencies {
    pub checks: Arc<[Check]>,
    /// The value that each check is for.
    pub checked: Vec<Id>,
    /// The inputs of each value, and the outputs that are not checks.
    inputs: Vec<Vec<Id>>,
    outputs: Vec<Id>,
}

/// Adds values at the end of a graph.
struct Appender<'a>(&'a mut Graph);

impl Builder for Appender<'_> {
    type Id = Id;

    fn get<'a>(&'a self, id: &'a Id) -> &'a Value {
        &self.0.values[*id]
    }

    fn add(&mut self, kind: Kind, inputs: Vec<Id>, ty: Type) -> Id {
        let footprint = footprint(&kind, &ty, inputs.iter().map(|input| self.get(input)));
        self.0.push(Value {
            kind,
            inputs,
            ty,
            footprint,
            serial: u64::MAX,
            caller: Default::default(),
        })
    }
}

impl Appender<'_> {
    /// The rule for the second input of `id`, if it has one.
    fn rule(&self, id: Id) -> Option<Rule> {
        let value = self.get(&id);
        let (Kind::Op(op) | Kind::Accumulate(op)) = &value.kind else { return None };
        match *op {
            Op::Gather { axis, .. } => {
                Some(Rule::Index { axis, shape: *self.get(&value.inputs[0]).shape() })
            }
            Op::ScatterAdd { axis, .. } | Op::ScatterMax { axis, .. } => {
                Some(Rule::Index { axis, shape: *value.shape() })
            }
            Op::Div { .. } if !value.ty.dtype().is_float() => Some(Rule::NoZeroDivisor),
            _ => None,
        }
    }

    /// The value that has the same elements as `id`, with no repeats from a broadcast.
    fn source(&self, mut id: Id) -> Id {
        while let Some(&input) =
            self.input_of(&id, |op| op.is_view() && !matches!(op, Op::Slice { .. }))
        {
            id = input;
        }
        id
    }

    /// Whether `id` is made of positions that were found on an axis of no more than `size`.
    fn is_below(&self, id: Id, size: usize) -> bool {
        let value = self.get(&id);
        let searched = |last: usize| {
            self.get(&value.inputs[0]).shape().iter().rev().take(last).product::<usize>()
        };
        match value.op() {
            Some(&Op::ArgMax { axis, .. } | &Op::ArgMin { axis, .. }) => {
                self.get(&value.inputs[0]).shape()[axis] <= size
            }
            Some(Op::ArgTopK { .. }) => searched(1) <= size,
            Some(Op::WindowArgMax { .. }) => searched(2) <= size,
            _ => false,
        }
    }

    fn cast(&mut self, id: Id, dtype: DType) -> Id {
        let from = self.get(&id).ty;
        self.add(
            Kind::Op(p::Cast { from: from.dtype() }.into()),
            vec![id],
            Type::new(dtype, *from.shape()),
        )
    }

    /// The numbers that settle `rule` for the elements of `id`.
    fn numbers(&mut self, mut id: Id, rule: Rule) -> Vec<Id> {
        if let Kind::Constant(dense) = &self.get(&id).kind
            && !dense.stretched().is_empty()
            && let Ok(compact) = dense.first_along(dense.stretched())
        {
            id = self.constant(compact);
        }
        let shape = *self.get(&id).shape();
        let (axes, one) = (AxisSet::all(shape.rank()), shape.reduced(AxisSet::ALL));
        match rule {
            Rule::Index { .. } => {
                // Two reductions of a computed value share a loop, where two calls would not.
                let id = self.op(Op::COPY, vec![id], shape);
                vec![
                    self.op(p::Min { axes }, vec![id], one),
                    self.op(p::Max { axes }, vec![id], one),
                ]
            }
            Rule::NoZeroDivisor => {
                let is_set = self.cast(id, DType::Bool);
                let is_set = self.cast(is_set, DType::I64);
                vec![self.op(p::Min { axes }, vec![is_set], one)]
            }
        }
    }
}

impl Dependencies {
    /// Gives `graph` one more output for each check.
    pub fn add_checks(graph: &mut Graph) -> Self {
        let inputs = Vec::from_iter(graph.values.iter().map(|value| value.inputs.clone()));
        let (outputs, mut graph) = (graph.outputs.clone(), Appender(graph));
        let (mut checks, mut checked, mut known) = (Vec::new(), Vec::new(), HashMap::new());
        for (id, inputs) in inputs.iter().enumerate() {
            let Some(rule) = graph.rule(id).filter(|_| graph.get(&inputs[1]).count() > 0) else {
                continue;
            };
            let source = graph.source(inputs[1]);
            if matches!(rule, Rule::Index { axis, shape } if graph.is_below(source, shape[axis])) {
                continue;
            }
            let key = (source, rule == Rule::NoZeroDivisor);
            for &mut number in known.entry(key).or_insert_with(|| graph.numbers(source, rule)) {
                checks.push(Check { rule, caller: graph.get(&id).caller() });
                checked.push(id);
                graph.0.outputs.push(number);
            }
        }
        Self { checks: checks.into(), checked, inputs, outputs }
    }

    /// The doubts of each output, in the order of the program, given those of some values.
    pub fn spread(&self, mut doubts: Vec<(Id, Doubt)>) -> Vec<Vec<Doubt>> {
        doubts.retain(|&(id, _)| id < self.inputs.len());
        doubts.sort_by_key(|&(id, _)| id);
        let (mut distinct, mut numbers, mut own) = (Vec::new(), HashMap::new(), Vec::new());
        for (id, doubt) in doubts {
            let number = *numbers.entry(doubt.identity()).or_insert(distinct.len());
            distinct.extend((number == distinct.len()).then_some(doubt));
            own.push((id, number));
        }
        // Each sweep carries 64 of them, as bits.
        let mut all = vec![Vec::new(); self.outputs.len()];
        for (word, doubts) in distinct.chunks(64).enumerate() {
            let mut bits = vec![0_u64; self.inputs.len()];
            own.iter()
                .filter(|it| it.1 / 64 == word)
                .for_each(|&(id, number)| bits[id] |= 1 << (number % 64));
            for (id, inputs) in self.inputs.iter().enumerate() {
                bits[id] = inputs.iter().fold(bits[id], |all, &input| all | bits[input]);
            }
            for (all, &id) in all.iter_mut().zip(&self.outputs) {
                let own = doubts.iter().enumerate().filter(|(k, _)| bits[id] >> k & 1 == 1);
                all.extend(own.map(|(_, doubt)| doubt.clone()));
            }
        }
        all
    }
}
