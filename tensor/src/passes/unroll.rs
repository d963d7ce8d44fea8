//! Writes out every step of each scan, for a target that has no loops.

use super::rewrite::{Builder, Editor, rewrite};
use crate::ir::{Graph, Id, Kind, Scan};
use keepdim_autodiff::backend::primitives as p;
use std::collections::HashMap;

/// About how many values `graph` has once it is unrolled.
pub(crate) fn unrolled_len(graph: &Graph) -> usize {
    let each = graph.values.iter().map(|value| match &value.kind {
        Kind::Scan(scan) => unrolled_len(&scan.body).saturating_mul(scan.steps),
        _ => 1,
    });
    each.fold(0, usize::saturating_add)
}

pub(crate) fn unroll_scans(graph: &mut Graph) {
    let mut parts = HashMap::new();
    rewrite(graph, |graph, id| {
        let value = graph.get(id).clone();
        match &value.kind {
            Kind::Scan(scan) => {
                let results = unroll(graph, scan, &value.inputs)?;
                // This copy stands in until its parts have been replaced, and is then unread.
                let whole = graph.add(value.kind.clone(), value.inputs, value.ty);
                parts.extend(scan.parts.iter().map(|&part| (whole, part)).zip(results));
                Some(whole)
            }
            &Kind::Part(start) => parts.get(&(value.inputs[0], (start, value.ty))).copied(),
            _ => None,
        }
    });
}

/// Adds the steps of `scan`, and gives the value of each of its parts.
fn unroll(graph: &mut Editor<'_>, scan: &Scan, inputs: &[Id]) -> Option<Vec<Id>> {
    let (mut body, (firsts, sequences)) = (scan.body.clone(), inputs.split_at(scan.carries));
    unroll_scans(&mut body);
    let (mut carries, wholes) = (firsts.to_vec(), &scan.parts[scan.changing..]);
    let mut rows = vec![Vec::new(); wholes.len()];
    for step in 0..scan.steps {
        for &sequence in sequences {
            let shape = *graph.get(&sequence).shape();
            let slice = p::Slice { axis: 0, span: (step..step + 1).into(), size: shape[0] };
            let row = graph.op(slice, vec![sequence], shape.with_size(0, 1).ok()?);
            carries.push(graph.reshape(row, shape.splice(0..1, &[]).ok()?));
        }
        let mut copies = Vec::with_capacity(body.values.len());
        for value in &body.values {
            let inputs = value.inputs.iter().map(|&input| copies[input]).collect();
            copies.push(match value.kind {
                Kind::Argument(position) => carries[position],
                _ => graph.add(value.kind.clone(), inputs, value.ty),
            });
        }
        carries = body.outputs.iter().map(|&output| copies[output]).collect();
        for (rows, row) in rows.iter_mut().zip(carries.split_off(scan.carries)) {
            rows.push(graph.reshape(row, graph.get(&row).shape().unsqueeze(0).ok()?));
        }
    }
    carries.truncate(scan.changing);
    let stacks = rows.into_iter().zip(wholes);
    carries.extend(stacks.map(|(rows, &(_, ty))| graph.add(Kind::Join(0), rows, ty)));
    Some(carries)
}
