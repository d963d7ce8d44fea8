//! `If`, `Loop` and `Scan`. After a node's own inputs come the outer values that its subgraphs read.

use super::general;
use super::inputs::fail;
use super::prelude::*;
use crate::model::onnx::limits;
use crate::model::onnx::run::{Run, Subgraph, TOO_MUCH_WORK, Value};
use crate::runtime::is_traced;
use crate::{ErrorKind, scan};

pub(super) const ENTRIES: &[Entry] = &[
    entry("If", 1, 1..=1, branch),
    entry("Loop", 1, 0..=ANY, repeat),
    entry("Scan", 9, 1..=ANY, scan_over),
];

/// Takes a subgraph that must have this many `inputs` and `outputs`.
fn subgraph(
    site: &mut Site<'_>,
    name: &str,
    inputs: usize,
    outputs: std::ops::RangeFrom<usize>,
) -> Option<Box<Subgraph>> {
    let graph = site.required(name, Site::graph)?;
    if graph.inputs.len() != inputs || !outputs.contains(&graph.outputs.len()) {
        site.fault(format!("its {name} has the wrong number of inputs or outputs"));
    }
    Some(graph)
}

/// What an entry gives once it has noted a fault. It never runs.
fn faulty() -> Lowered {
    general(ANY, |_, _| invalid("the node is not valid"))
}

fn branch(site: &mut Site<'_>) -> Lowered {
    let count = site.outputs();
    let [Some(yes), Some(no)] =
        ["then_branch", "else_branch"].map(|name| subgraph(site, name, 0, count..))
    else {
        return faulty();
    };
    general(count, move |values, run| {
        let condition = values[0].tensor()?.reshape(());
        if !is_traced(&condition) {
            return if condition.item()? { &yes } else { &no }.call(Vec::new(), &values, run);
        }
        // With the condition unknown, both branches run. The one that is not taken passes no gradient back, not even NaN.
        let guarded = |is_taken: Tensor| {
            Vec::from_iter(values.iter().map(|value| match value {
                Value::Tensor(x) if x.is_tracked() => Value::Tensor(is_taken.select(x, x.detach())),
                other => other.clone(),
            }))
        };
        let (a, b) = (
            yes.call(Vec::new(), &guarded(condition.clone()), run)?,
            no.call(Vec::new(), &guarded(!&condition), run)?,
        );
        let choose = |pair| match pair {
            (Value::Tensor(a), Value::Tensor(b)) if a.ty()? == b.ty()? => {
                Ok(Value::Tensor(condition.select(a, b)))
            }
            _ => Err(ErrorKind::Traced.into()),
        };
        a.into_iter().zip(b).map(choose).collect()
    })
}

/// The rows of output `position` of a `body`, stacked. With no rows, it has the type that the body declares.
fn stacked(rows: &[Tensor], body: &Subgraph, position: usize) -> Result<Tensor> {
    if !rows.is_empty() {
        return Ok(Tensor::stack(rows, 0));
    }
    let Some((info, dtype)) =
        body.outputs[position].as_ref().and_then(|info| Some((info, info.dtype()?)))
    else {
        return invalid("it has no turns, and its body does not declare the type of a scan output");
    };
    let row = info.shape_with(|_| Some(0)).transpose()?.unwrap_or(Shape::SCALAR);
    Ok(Tensor::zeros(row.splice(0..0, &[0])?, dtype))
}

/// Under a trace each turn is written out, so its count and its condition must not depend on what is traced.
fn repeat(site: &mut Site<'_>) -> Lowered {
    let (own, carried) = (site.inputs(), site.inputs().saturating_sub(2));
    let Some(body) = subgraph(site, "body", 2 + carried, 1 + carried..) else { return faulty() };
    general(body.outputs.len().saturating_sub(1), move |mut values, run| {
        let given = |k: usize| {
            values[..own].get(k).filter(|value| !matches!(value, Value::Absent)).map(Value::tensor)
        };
        let turns = given(0).map_or(Ok(i64::MAX), |count| count?.item())?;
        let mut goes_on = given(1).map_or(Ok(true), |condition| condition?.item())?;
        let mut carry = Vec::from_iter(
            values[own - carried..own].iter_mut().map(|it| std::mem::replace(it, Value::Absent)),
        );
        let (mut rows, mut held) = (vec![Vec::new(); body.outputs.len() - 1 - carried], 0_usize);
        for turn in 0..turns {
            if !goes_on {
                break;
            }
            let counters = [Tensor::new(turn), Tensor::new(true)].into_iter().zip(&body.inputs);
            let counters = counters.map(|(x, &(_, rank))| Value::Tensor(x.reshape(&vec![1; rank])));
            run.turn()?;
            carry = body.call(counters.chain(carry).collect(), &values, run)?;
            goes_on = carry.remove(0).tensor()?.item()?;
            for (all, row) in rows.iter_mut().zip(carry.split_off(carried)) {
                held += row.tensor()?.ty()?.bytes().max(128);
                run.check_size(held, 1)?;
                all.push(row.tensor()?.clone());
            }
        }
        for (k, rows) in rows.iter().enumerate() {
            carry.push(Value::Tensor(stacked(rows, &body, 1 + carried + k)?));
        }
        Ok(carry)
    })
}

/// The axis along which a `Scan` takes or gives a sequence, and whether it goes backward.
struct Course {
    axis: i64,
    is_reversed: bool,
}

impl Course {
    fn list(site: &mut Site<'_>, side: &str, count: usize) -> Vec<Self> {
        let [axes, directions] = ["axes", "directions"]
            .map(|it| site.ints(&format!("scan_{side}_{it}")).unwrap_or(vec![0; count]));
        if axes.len() != count || directions.len() != count {
            site.fault(format!("it needs an axis and a direction for each scan {side}"));
        }
        axes.into_iter()
            .zip(directions)
            .map(|(axis, direction)| Self { axis, is_reversed: direction != 0 })
            .collect()
    }

    fn oriented(&self, rows: Tensor) -> Tensor {
        if self.is_reversed { rows.flip(0) } else { rows }
    }

    /// The order of the axes of `x` that `rotate` gives, by moving its own to the front or back from there.
    fn order(&self, x: &Tensor, rotate: fn(&mut [usize], usize)) -> Result<Vec<usize>> {
        let mut order = Vec::from_iter(0..rank(x)?);
        rotate(&mut order[..=x.shape()?.axis(self.axis)?], 1);
        Ok(order)
    }
}

fn tensors(values: &[Value]) -> Result<Vec<Tensor>> {
    values.iter().map(|value| value.tensor().cloned()).collect()
}

fn scan_over(site: &mut Site<'_>) -> Lowered {
    let (own, sequences) =
        (site.inputs(), site.required("num_scan_inputs", Site::count).unwrap_or(1));
    let carried = own.saturating_sub(sequences);
    if sequences > own {
        site.fault("it has too few inputs");
    }
    let Some(body) = subgraph(site, "body", own, carried..) else { return faulty() };
    let inputs = Course::list(site, "input", own - carried);
    let outputs = Course::list(site, "output", body.outputs.len().saturating_sub(carried));
    general(body.outputs.len(), move |values, run: &Run| {
        let (first, given) = (tensors(&values[..carried])?, tensors(&values[carried..own])?);
        let rows = given
            .iter()
            .zip(&inputs)
            .map(|(x, it)| Ok(it.oriented(x.permute(&it.order(x, <[_]>::rotate_right)?))));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let steps = rows[0].shape()?[0];
        ensure(steps <= limits::TURNS, TOO_MUCH_WORK)?;
        let advance = |carry: &Vec<Tensor>, row: &Vec<Tensor>| {
            let inputs = carry
                .iter()
                .chain(row)
                .map(|it| it.clone().check().map(Value::Tensor))
                .collect::<Result<_>>();
            let results = inputs.and_then(|inputs| {
                tensors(&run.turn().and_then(|()| body.call(inputs, &values, run))?)
            });
            let mut next = results.unwrap_or_else(|error| vec![fail(error); body.outputs.len()]);
            let ys = next.split_off(carried);
            (next, ys)
        };
        let (mut results, ys) = scan(advance, &first, &rows);
        for (y, course) in ys.into_iter().zip(&outputs) {
            let order = course.order(&y, <[_]>::rotate_left)?;
            results.push(course.oriented(y).permute(&order));
        }
        Ok(results.into_iter().map(Value::Tensor).collect())
    })
}
