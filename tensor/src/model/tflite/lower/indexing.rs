//! Operators that pick elements by their positions, or replace them.

use super::{Entry, Lowered, NONE, Site, entry};
use crate::model::error::{Classify, malformed};
use crate::model::tflite::Result;
use crate::model::tflite::operand::Known;
use crate::{DType, Tensor};
use keepdim_shape::{Index, Shape, Slice};

pub(super) const OPERATORS: &[Entry] = &[
    entry("STRIDED_SLICE", (32, 6), 4..=4, strided_slice).or_empty(),
    entry("SLICE", (48, 0), 3..=3, slice).or_empty(),
    entry("GATHER", (23, 2), 2..=2, |site| {
        gather(site, [0, 1], site.options.number(0)?, site.options.number(1)?)
    }),
    entry("EMBEDDING_LOOKUP", NONE, 2..=2, |site| gather(site, [1, 0], 0, 0)),
    entry("GATHER_ND", (83, 0), 2..=2, gather_points),
    entry("DYNAMIC_UPDATE_SLICE", (117, 0), 3..=3, update_slice),
];

/// Item `k` of the three lists, with bit `k` of each mask, is one item of a NumPy index.
fn strided_slice(site: &Site<'_>) -> Result<Lowered> {
    site.refuse(site.options.flag(5)?, "ends that are offsets");
    let [begins, ends, steps] = [1, 2, 3].map(|input| site.inputs[input].integers("bounds"));
    let (begins, ends, steps) = (begins?, ends?, steps?);
    if begins.len() != ends.len()
        || begins.len() != steps.len()
        || begins.len() > 32
        || steps.contains(&0)
    {
        return malformed(format!("{begins:?} to {ends:?} in steps of {steps:?} is no slice"));
    }
    let masks =
        (0..5).map(|field| site.options.number::<u32>(field)).collect::<Result<Vec<_>>>()?;
    let item = |k: usize| {
        let [from_start, to_end, is_ellipsis, is_new, is_dropped] =
            std::array::from_fn(|mask| masks[mask] >> k & 1 == 1);
        let (begin, end) = ((!from_start).then_some(begins[k]), (!to_end).then_some(ends[k]));
        if is_ellipsis {
            Ok(Index::Ellipsis)
        } else if is_new {
            Ok(Index::NewAxis)
        } else if !is_dropped {
            Ok(Index::Slice(Slice::new(begin, end, steps[k])))
        } else if steps[k] > 0 {
            Ok(Index::At(begin.unwrap_or(0)))
        } else {
            malformed("it drops an axis that has a negative step")
        }
    };
    let items = (0..begins.len()).map(item).collect::<Result<Vec<_>>>()?;
    site.view(move |x| x.index(&items[..]))
}

/// A size of -1 reaches to the end.
fn slice(site: &Site<'_>) -> Result<Lowered> {
    let shape = site.inputs[0].shape();
    let (begins, sizes) =
        (site.inputs[1].naturals("bounds", shape.rank())?, site.inputs[2].integers("bounds")?);
    let item = |axis: usize| {
        let end =
            usize::try_from(*sizes.get(axis)?).map_or(shape[axis], |size| begins[axis] + size);
        (begins[axis] <= end && end <= shape[axis])
            .then(|| Index::Slice((begins[axis]..end).into()))
    };
    let Some(items) = (0..shape.rank()).map(item).collect::<Option<Vec<_>>>() else {
        return malformed(format!("{sizes:?} from {begins:?} lies outside {shape}"));
    };
    site.view(move |x| x.index(&items[..]))
}

/// Inputs `data` and `indices` share their first `shared` axes.
fn gather(site: &Site<'_>, [data, indices]: [usize; 2], axis: i32, shared: i32) -> Result<Lowered> {
    let (from, positions) = (site.inputs[data].shape(), site.inputs[indices].shape());
    let axis = from.axis(axis).or_malformed()?;
    let shared = if shared < 0 {
        positions.rank().wrapping_add_signed(shared as isize)
    } else {
        shared as usize
    };
    if shared > axis.min(positions.rank())
        || from[..shared] != positions[..shared]
        || !site.inputs[indices].dtype().is_integer()
    {
        return malformed(format!("{} cannot index {from}", site.inputs[indices].ty));
    }
    let shape = Shape::new(&[&from[..axis], &positions[shared..], &from[axis + 1..]].concat()[..])
        .or_malformed()?;
    if let Known::Constant(listed) = &site.inputs[indices].known {
        site.allowance.spend(8 * positions.count())?;
        let listed = listed.cast(DType::I64).to_vec::<i64>()?;
        if let Some(wrong) =
            listed.iter().find(|&&position| !(0..from[axis] as i64).contains(&position))
        {
            return malformed(format!("index {wrong} lies outside a size of {}", from[axis]));
        }
        // Neighbours are a slice, which moves nothing.
        if let (0, &[first, ..]) = (shared, &listed[..])
            && listed.iter().copied().eq(first..first + listed.len() as i64)
        {
            let range = first as usize..first as usize + listed.len();
            return site.moving(Lowered::new([data], move |x| {
                x[0].slice(range.clone(), axis).reshape(shape)
            }));
        }
    }
    let [batch, outer, inner, count] =
        [&from[..shared], &from[shared..axis], &from[axis + 1..], &positions[shared..]]
            .map(|sizes| sizes.iter().product());
    let table = [batch, outer, from[axis], inner];
    site.moving(Lowered::new([data, indices], move |x| {
        x[0].reshape(table).gather(&x[1].reshape([batch, 1, count, 1]), 2).reshape(shape)
    }))
}

/// The last axis of the indices lists positions on the first axes of the array.
fn gather_points(site: &Site<'_>) -> Result<Lowered> {
    let from = *site.inputs[0].shape();
    let depth = site.inputs[1].shape().size(-1).or_malformed()?;
    if !(1..=from.rank()).contains(&depth) || !site.inputs[1].dtype().is_integer() {
        return malformed(format!("{} cannot index {from}", site.inputs[1].ty));
    }
    let sizes = Tensor::from_fn([depth], |k| from[k] as i64);
    let strides = Tensor::from_fn([depth], |k| from[k + 1..depth].iter().product::<usize>() as i64);
    site.moving(Lowered::new(0..2, move |x| {
        let points = x[1].cast(DType::I64);
        // A point that is out of range on any axis becomes an index that `take` refuses.
        let is_inside = points.ge(0).logical_and(points.lt(&sizes)).all(-1);
        x[0].flatten(0, depth - 1).take(&is_inside.select((points * &strides).sum(-1), -1), 0)
    }))
}

/// Writes the second input into the first, from a position that is moved as far as it must be to fit.
fn update_slice(site: &Site<'_>) -> Result<Lowered> {
    let (whole, part) = (*site.inputs[0].shape(), *site.inputs[1].shape());
    let fits =
        whole.rank() == part.rank() && whole.iter().zip(&*part).all(|(whole, part)| part <= whole);
    if !fits || *site.inputs[2].shape() != [whole.rank()] {
        return malformed(format!(
            "{part} cannot be written into {whole} at {}",
            site.inputs[2].ty
        ));
    }
    site.allowance.spend(8 * whole.iter().sum::<usize>())?;
    site.moving(Lowered::new(0..3, move |x| {
        // The update is spread over the whole array, and a mask says where it counts.
        let (mut update, mut mask) = (x[1].clone(), Tensor::new(true));
        for axis in (0..whole.rank()).filter(|&axis| part[axis] < whole[axis]) {
            let start = x[2].index(axis).cast(DType::I64).clamp(0, whole[axis] - part[axis]);
            let offsets = Tensor::arange(0..whole[axis], 1, DType::I64) - start;
            let nearest = offsets.clamp(0, part[axis] - 1);
            let along = Vec::from_iter((0..whole.rank()).map(|k| if k == axis { -1 } else { 1 }));
            update = update.take(&nearest, axis);
            mask = mask.logical_and(offsets.eq(&nearest).reshape(&along[..]));
        }
        mask.select(update, &x[0])
    }))
}
