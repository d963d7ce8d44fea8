//! Recovers attention from the operators that exporters write it in, so that it runs in tiles.
//!
//! The form is a `MatMul`, any scales and masks, a `Softmax`, perhaps a guard that turns NaN into 0, and a second
//! `MatMul`. The nodes stay, but pass on a description of the scores in place of their elements. Shapes are known only at
//! run time. So a node that finds an operand unfit computes the scores after all, and carries on in the plain way.

use super::run::{Run, Step, Value};
use crate::model::interpreter::{Node, Slot};
use crate::runtime::is_exported;
use crate::{DType, Result, Tensor};
use keepdim_autodiff::__private::Scoring;
use keepdim_shape::{Matmul, Shape};
use std::sync::Arc;

/// The most scales and masks between the product and the softmax.
const MOST_STEPS: usize = 6;

/// The products of queries and keys, and what has been done to them since.
#[derive(Clone)]
pub(super) struct Scores {
    query: Tensor,
    /// With the keys along the last axis.
    key: Tensor,
    shape: Shape,
    scoring: Scoring<crate::Dyn>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Scores,
    Weights,
    /// Whether each weight is NaN.
    Test,
    /// The weights, with `0` in place of NaN.
    Guarded,
}

/// Joins the nodes of each attention among `nodes`, which are in order.
pub(super) fn recover(nodes: &mut [Node<Step>], results: &[Slot], slots: usize) {
    if !nodes.iter().any(|node| node.function.name == "Softmax") {
        return;
    }
    let mut readers = vec![Vec::new(); slots];
    for (position, node) in nodes.iter().enumerate() {
        node.inputs.iter().for_each(|&slot| readers[slot].push(position));
    }
    results.iter().for_each(|&slot| readers[slot].push(usize::MAX));
    let mut is_joined = vec![false; nodes.len()];
    for first in 0..nodes.len() {
        let Some(chain) = chain(nodes, &readers, first) else { continue };
        if chain.iter().any(|&position| is_joined[position]) {
            continue;
        }
        for position in chain {
            is_joined[position] = true;
            join(&mut nodes[position].function, position == first);
        }
    }
}

/// The nodes of the attention that begins at `first`, if one does. Nothing else reads what passes between them.
fn chain(nodes: &[Node<Step>], readers: &[Vec<usize>], first: usize) -> Option<Vec<usize>> {
    let name = |position: usize| nodes.get(position).map_or("", |node| node.function.name);
    let readers_of = |position: usize| match nodes[position].outputs[..] {
        [slot] => &readers[slot][..],
        _ => &[],
    };
    let only_reader =
        |position: usize| <[usize; 1]>::try_from(readers_of(position)).ok().map(|[it]| it);
    (name(first) == "MatMul").then_some(())?;
    let (mut chain, mut last) = (vec![first], first);
    while name(last) != "Softmax" {
        last = only_reader(last).filter(|_| chain.len() <= MOST_STEPS + 1)?;
        matches!(name(last), "Mul" | "Div" | "Add" | "Where" | "Softmax")
            .then(|| chain.push(last))?;
    }
    if let &[test, guard] = readers_of(last) {
        ([name(test), name(guard)] == ["IsNaN", "Where"] && only_reader(test)? == guard)
            .then_some(())?;
        chain.extend([test, guard]);
        last = guard;
    }
    chain.push(only_reader(last).filter(|&product| name(product) == "MatMul")?);
    Some(chain)
}

/// Makes `step` take scores as a description, or give them so if it `is_first`.
fn join(step: &mut Step, is_first: bool) {
    let (name, axis) = (step.name, step.axis);
    let plain = std::mem::replace(&mut step.function, Box::new(|inputs, _| Ok(inputs)));
    step.function = Box::new(move |inputs, run| {
        let result = match &inputs[..] {
            [Value::Tensor(query), Value::Tensor(key)] if is_first => {
                Scores::new(query, key).map(Value::from)
            }
            [Value::Scores(scores), Value::Tensor(value)] if name == "MatMul" => {
                scores.attend(value, run)?.map(Value::Tensor)
            }
            _ => next(name, axis, &inputs).map(Value::from),
        };
        if let Some(result) = result {
            return Ok(vec![result]);
        }
        let computed = inputs.into_iter().map(|input| match input {
            Value::Scores(scores) => scores.compute(run).map(Value::Tensor),
            other => Ok(other),
        });
        plain(computed.collect::<Result<_>>()?, run)
    });
}

impl From<Scores> for Value {
    fn from(scores: Scores) -> Self {
        Self::Scores(Arc::new(scores))
    }
}

/// The scores after the operator `name`, if they can be described.
fn next(name: &str, axis: Option<i64>, inputs: &[Value]) -> Option<Scores> {
    use Value::{Scores as Described, Tensor as Given};
    let mut next = inputs.iter().rev().find_map(|input| match input {
        Described(scores) => Some(Scores::clone(scores)),
        _ => None,
    })?;
    let (dtype, shape) = (next.query.dtype().ok()?, next.shape);
    let fitting = |x: &Tensor, dtype: DType| {
        let ty = x.ty().ok()?;
        (ty.dtype() == dtype && ty.shape().require_broadcast_to(&shape).is_ok()).then(|| x.clone())
    };
    let number = |x: &Tensor| Some(super::ops::known(&fitting(x, dtype)?)?.to_f64());
    let Scoring { scale, allowed, fill, bias, .. } = &mut next.scoring;
    let is_unmasked = allowed.is_none() && bias.is_none();
    match (next.stage, name, inputs) {
        (Stage::Scores, "Mul", [Described(_), Given(x)] | [Given(x), Described(_)])
            if is_unmasked =>
        {
            *scale *= number(x)?;
        }
        (Stage::Scores, "Div", [Described(_), Given(x)]) if is_unmasked => *scale /= number(x)?,
        (Stage::Scores, "Add", [Described(_), Given(x)] | [Given(x), Described(_)]) => {
            *bias = Some(bias.iter().fold(fitting(x, dtype)?, |sum, earlier| sum + earlier));
        }
        (Stage::Scores, "Where", [Given(mask), Described(_), Given(x)]) if is_unmasked => {
            (*allowed, *fill) = (Some(fitting(mask, DType::Bool)?), number(x)?);
        }
        (Stage::Scores, "Where", [Given(mask), Given(x), Described(_)]) if is_unmasked => {
            (*allowed, *fill) = (Some(!fitting(mask, DType::Bool)?), number(x)?);
        }
        (Stage::Scores, "Softmax", _) if shape.axis(axis?).ok()? + 1 == shape.rank() => {
            next.stage = Stage::Weights;
        }
        (Stage::Weights, "IsNaN", _) => next.stage = Stage::Test,
        (Stage::Weights, "Where", [Described(test), Given(x), Described(_)])
            if test.stage == Stage::Test && number(x)? == 0.0 =>
        {
            next.stage = Stage::Guarded;
        }
        _ => return None,
    }
    Some(next)
}

impl Scores {
    /// An exported module has no kernel for attention, and the quantiser wants its layers.
    fn new(query: &Tensor, key: &Tensor) -> Option<Self> {
        let (left, right) = (query.ty().ok()?, key.ty().ok()?);
        let are_matrices = left.shape().rank().min(right.shape().rank()) >= 2;
        let are_floats = left.dtype().is_float() && left.dtype() == right.dtype();
        (are_matrices && are_floats && !is_exported(query) && !is_exported(key)).then_some(())?;
        let shape = *Matmul::new(left.shape(), right.shape()).ok()?.output();
        let scoring =
            Scoring { scale: 1.0, allowed: None, fill: f64::NEG_INFINITY, bias: None, reach: None };
        Some(Self { query: query.clone(), key: key.clone(), shape, scoring, stage: Stage::Scores })
    }

    /// The weights times `value`, if that can go in tiles.
    fn attend(&self, value: &Tensor, run: &Run) -> Result<Option<Tensor>> {
        if !matches!(self.stage, Stage::Weights | Stage::Guarded) {
            return Ok(None);
        }
        let key = self.key.transpose(-1, -2);
        count_attention(run, &self.query, &key, value)?;
        Ok(self.scoring.apply(&self.query, &key, value))
    }

    /// What the nodes so far would have given.
    fn compute(&self, run: &Run) -> Result<Tensor> {
        let Scoring { scale, allowed, fill, bias, .. } = &self.scoring;
        run.spend_on_product(self.shape.count(), self.query.shape()?.size(-1)?)?;
        let mut scores = self.query.matmul(&self.key) * *scale;
        scores = allowed.iter().fold(scores, |scores, allowed| allowed.select(scores, *fill));
        scores = bias.iter().fold(scores, |scores, bias| scores + bias);
        let weights = if self.stage == Stage::Scores { scores } else { scores.softmax(-1) };
        Ok(match self.stage {
            Stage::Scores | Stage::Weights => weights,
            Stage::Test => weights.ne(&weights),
            Stage::Guarded => weights.ne(&weights).select(0, &weights),
        })
    }
}

/// Counts the work of attention before it is done. That grows faster than any tensor does.
pub(super) fn count_attention(
    run: &Run,
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
) -> Result<()> {
    let shapes = [query.shape()?, key.shape()?, value.shape()?].map(|it| it.with_rank_at_least(2));
    let rank = shapes.iter().map(Shape::rank).max().unwrap_or(2);
    let [query, key, value] = shapes.map(|shape| shape.with_rank_at_least(rank));
    let heads = (0..rank - 2).map(|axis| query[axis].max(key[axis]).max(value[axis]));
    let pairs = heads.chain([query[rank - 2], key[rank - 2]]).fold(1, usize::saturating_mul);
    // An exponential and the masks cost about as much as this many terms.
    run.spend_on_product(pairs, query[rank - 1] + value[rank - 1] + 32)
}
