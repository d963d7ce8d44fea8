//! Lists of tensors, and optional values. They may pass between operators, but not in or out of a model.

use super::general;
use super::prelude::*;
use crate::model::onnx::run::{Run, Value};
use std::sync::Arc;

pub(super) const ENTRIES: &[Entry] = &[
    entry("SequenceEmpty", 11, 0..=0, |site| {
        // With no elements, it has no use for a dtype.
        site.dtype("dtype");
        general(1, |_, run| sequence(Vec::new(), run))
    }),
    entry("SequenceConstruct", 11, 1..=ANY, |_| {
        general(1, |values, run| sequence(Inputs::new(values, run)?.all().cloned().collect(), run))
    }),
    entry("SplitToSequence", 11, 1..=2, split),
    entry("SequenceLength", 11, 1..=1, |_| reading(|list, _| Ok(Tensor::new(list.len() as i64)))),
    entry("SequenceAt", 11, 2..=2, |_| {
        reading(|list, x| Ok(list[position(x.int(0)?, list.len(), 0)?].clone()))
    }),
    entry("ConcatFromSequence", 11, 1..=1, |site| {
        let (axis, stacks) =
            (site.required("axis", Site::int).unwrap_or(0), site.flag("new_axis", false));
        reading(move |list, _| {
            Ok(if stacks { Tensor::stack(list, axis) } else { Tensor::concat(list, axis) })
        })
    }),
    entry("SequenceInsert", 11, 2..=3, |_| {
        editing(|list, x| {
            let at = x
                .optional(1, Inputs::int)?
                .map_or(Ok(list.len()), |at| position(at, list.len(), 1))?;
            x[0].clone().check().map(|tensor| list.insert(at, tensor))
        })
    }),
    entry("SequenceErase", 11, 1..=2, |_| {
        editing(|list, x| {
            position(x.optional(0, Inputs::int)?.unwrap_or(-1), list.len(), 0)
                .map(|at| drop(list.remove(at)))
        })
    }),
    entry("Optional", 15, 0..=1, |site| {
        site.skip("type");
        general(1, |values, _| Ok(values))
    }),
    entry("OptionalHasElement", 15, 0..=1, |site| {
        site.reads_only_type_of(0);
        general(1, |values, _| {
            Ok(vec![Value::Tensor(Tensor::new(!matches!(values[..], [] | [Value::Absent])))])
        })
    }),
    entry("OptionalGetElement", 15, 1..=1, |_| {
        general(1, |values, _| {
            ensure(!matches!(values[0], Value::Absent), "it has no element").map(|()| values)
        })
    }),
];

/// About the bytes that a tensor of a list takes, apart from its elements.
const ITEM_BYTES: usize = 256;

fn sequence(list: Vec<Tensor>, run: &Run) -> Result<Vec<Value>> {
    run.check_size(list.len(), ITEM_BYTES)?;
    Ok(vec![Value::Sequence(Arc::new(list))])
}

/// A position in a list of `len`, which may be up to `beyond` past its last.
fn position(at: i64, len: usize, beyond: usize) -> Result<usize> {
    let at = usize::try_from(if at < 0 { at + len as i64 } else { at })
        .ok()
        .filter(|&at| at < len + beyond);
    at.map_or_else(|| invalid("the position is outside the sequence"), Ok)
}

/// The first of `values`, which is a sequence, and the others.
fn split_first(mut values: Vec<Value>, run: &Run) -> Result<(Arc<Vec<Tensor>>, Inputs<'_>)> {
    let Value::Sequence(list) = values.remove(0) else {
        return invalid("its first input must be a sequence");
    };
    Ok((list, Inputs::new(values, run)?))
}

fn reading(
    f: impl Fn(&[Tensor], &Inputs<'_>) -> Result<Tensor> + Send + Sync + 'static,
) -> Lowered {
    general(1, move |values, run| {
        let (list, others) = split_first(values, run)?;
        Ok(vec![Value::Tensor(f(&list, &others)?)])
    })
}

/// The list is edited in place if nothing else holds it, so a loop that appends takes linear time.
fn editing(f: fn(&mut Vec<Tensor>, &Inputs<'_>) -> Result<()>) -> Lowered {
    general(1, move |values, run| {
        let (list, others) = split_first(values, run)?;
        run.spend(if Arc::strong_count(&list) > 1 { 16 * list.len() } else { 0 })?;
        let mut list = Arc::unwrap_or_clone(list);
        f(&mut list, &others).and_then(|()| sequence(list, run))
    })
}

fn split(site: &mut Site<'_>) -> Lowered {
    let (axis, keeps_axis) = (site.axis(0), site.flag("keepdims", true));
    general(1, move |values, run| {
        let x = Inputs::new(values, run)?;
        let total = x[0].shape()?.size(axis)?;
        let lengths = match x.get(1) {
            Some(lengths) if rank(lengths)? > 0 => x.sizes(1)?,
            _ => {
                let each = x.optional(1, Inputs::int)?.map_or(Ok(1), size)?;
                ensure(each > 0, "a part must have some length")
                    .and_then(|()| run.check_size(total / each, ITEM_BYTES))?;
                super::movement::parts(total, each, total.div_ceil(each))
            }
        };
        let part =
            |y: Tensor| if keeps_axis || x.get(1).is_some() { y } else { y.squeeze(axis) }.check();
        sequence(x[0].split(&lengths, axis).map(part).collect::<Result<_>>()?, run)
    })
}
