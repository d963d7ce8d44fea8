//! Reading at positions that a tensor gives. A negative one counts from the end.

use super::prelude::*;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Gather", 1, 2..=2, gather),
    entry("GatherElements", 11, 2..=2, gather_elements),
    entry("GatherND", 11, 2..=2, gather_nd),
    entry("ReverseSequence", 10, 2..=2, reverse_sequence),
];

/// `indices` into an axis of `size`, as `i64` that count from its start.
pub(super) fn from_start(indices: &Tensor, size: usize) -> Tensor {
    if indices.dtype().is_ok_and(|dtype| !dtype.is_integer()) {
        return indices.clone();
    }
    let indices = indices.cast(I64);
    // TensorFlow Lite Micro cannot select among integers, so in a quantised model an index that varies counts from 0 only.
    if crate::runtime::is_being_quantized(&indices) {
        return indices;
    }
    (indices.lt(0) & indices.ge(-(size as i64))).select(&indices + size, &indices)
}

/// Row-major positions among `sizes`, from `coordinates` on each of them. If a coordinate is out of range, its position
/// is −1, which is an error to whatever reads it.
pub(super) fn flat_positions(
    coordinates: impl IntoIterator<Item = Tensor>,
    sizes: &[usize],
) -> Tensor {
    let (mut flat, mut is_inside) = (Tensor::new(0_i64), Tensor::new(true));
    for (coordinate, &size) in coordinates.into_iter().zip(sizes) {
        let coordinate = from_start(&coordinate, size);
        is_inside = is_inside & coordinate.ge(0) & coordinate.lt(size);
        flat = flat * size + coordinate;
    }
    is_inside.select(flat, -1)
}

/// For `GatherND` and `ScatterND`: `data` with the axes that `indices` address as one, and the positions along that.
/// The first `batch` axes of the two correspond.
pub(super) fn addressed(data: &Tensor, indices: &Tensor, batch: usize) -> Result<(Tensor, Tensor)> {
    let (shape, tuples) = (data.shape()?, indices.shape()?);
    let (depth, outer) =
        (batch + tuples.size(-1)?, tuples.splice(tuples.rank() - 1..tuples.rank(), &[])?);
    let fits = depth <= shape.rank() && batch <= outer.rank() && shape[..batch] == outer[..batch];
    ensure(fits, "its indices do not fit its data")?;
    let coordinates = (0..batch).map(|axis| positions(&outer, axis)).chain(indices.unbind(-1));
    let rows = data.reshape(shape.splice(0..depth, &[shape[..depth].iter().product()])?);
    Ok((rows, flat_positions(coordinates, &shape[..depth]).broadcast_to(outer)))
}

fn gather(site: &mut Site<'_>) -> Lowered {
    let axis = site.axis(0);
    one(move |x| {
        let size = x[0].shape()?.size(axis)?;
        let indices = from_start(&x[1], size);
        Ok(match known(&indices) {
            // A view costs nothing.
            Some(crate::Scalar::Integer(k))
                if rank(&indices)? == 0 && (0..size as i64).contains(&k) =>
            {
                x[0].slice(k..k + 1, axis).squeeze(axis)
            }
            _ => x[0].take(&indices, axis),
        })
    })
}

fn gather_elements(site: &mut Site<'_>) -> Lowered {
    let axis = site.axis(0);
    one(move |x| {
        let (shape, picks) = (x[0].shape()?, x[1].shape()?);
        let axis = shape.axis(axis)?;
        // On the other axes, the indices may cover only the start of the data.
        let others = (0..picks.rank()).filter(|&other| other != axis);
        let covered = others.fold(x[0].clone(), |y, other| y.slice(..picks[other], other));
        Ok(covered.gather(&from_start(&x[1], shape[axis]), axis))
    })
}

fn gather_nd(site: &mut Site<'_>) -> Lowered {
    let batch = site.size("batch_dims").unwrap_or(0);
    one(move |x| addressed(&x[0], &x[1], batch).map(|(rows, positions)| rows.take(&positions, 0)))
}

fn reverse_sequence(site: &mut Site<'_>) -> Lowered {
    let (batch, time) = (site.int("batch_axis").unwrap_or(1), site.int("time_axis").unwrap_or(0));
    one(move |x| {
        let shape = x[0].shape()?;
        let (batch, time) = (shape.axis(batch)?, shape.axis(time)?);
        let (lengths, steps) =
            (x[1].reshape(positions(&shape, batch).shape()?), positions(&shape, time));
        Ok(x[0].gather(&steps.lt(&lengths).select(&lengths - 1 - &steps, &steps), time))
    })
}
