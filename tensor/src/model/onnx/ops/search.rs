//! Operators that find elements. The shapes of the last three depend on the elements, so those do not trace.

use super::prelude::*;
use crate::Order;
use std::collections::BTreeMap;

pub(super) const ENTRIES: &[Entry] = &[
    entry("ArgMax", 1, 1..=1, |site| extreme(site, Tensor::argmax)),
    entry("ArgMin", 1, 1..=1, |site| extreme(site, Tensor::argmin)),
    entry("TopK", 10, 2..=2, top),
    entry("NonZero", 9, 1..=1, |site| {
        site.fix([0]);
        map(|x| x.nonzero().transpose(0, 1))
    }),
    entry("Compress", 9, 2..=2, compress),
    entry("Unique", 11, 1..=1, unique),
];

fn extreme(site: &mut Site<'_>, find: fn(&Tensor, Axes) -> Tensor) -> Lowered {
    let (axis, picks_last) = (site.axis(0), site.flag("select_last_index", false));
    let axes = if site.flag("keepdims", true) { keep(axis) } else { axis.into() };
    one(move |x| {
        let last = x[0].shape()?.size(axis)? as i64 - 1;
        Ok(if picks_last { last - find(&x[0].flip(axis), axes) } else { find(&x[0], axes) })
    })
}

fn top(site: &mut Site<'_>) -> Lowered {
    // A result that need not be sorted may be.
    site.flag("sorted", true);
    let (axis, order) = (
        site.axis(-1),
        if site.flag("largest", true) { Order::Descending } else { Order::Ascending },
    );
    several(2, move |x| {
        let indices = x[0].argtopk(size(x.int(1)?)?, axis, order);
        Ok(vec![x[0].gather(&indices, axis), indices])
    })
}

/// `x` and its `axis`, or with none, its elements in one row.
fn along(x: &Tensor, axis: Option<i64>) -> Result<(Tensor, usize)> {
    match axis {
        Some(axis) => Ok((x.clone(), x.shape()?.axis(axis)?)),
        None => Ok((x.reshape([x.shape()?.count()]), 0)),
    }
}

fn compress(site: &mut Site<'_>) -> Lowered {
    let axis = site.int("axis");
    one(move |x| along(&x[0], axis).map(|(data, axis)| data.take(&x[1].nonzero().squeeze(1), axis)))
}

/// Integers that are ordered as the elements of `x` are.
fn keys(x: &Tensor) -> Result<Vec<i64>> {
    if !x.dtype()?.is_float() {
        return x.cast(I64).to_vec();
    }
    let key = |value: f64| match value.abs().to_bits() as i64 {
        _ if value.is_nan() => i64::MAX,
        magnitude if value < 0.0 => -magnitude,
        magnitude => magnitude,
    };
    Ok(x.cast(F64).to_vec()?.into_iter().map(key).collect())
}

fn unique(site: &mut Site<'_>) -> Lowered {
    site.fix([0]);
    let (axis, is_sorted) = (site.int("axis"), site.flag("sorted", true));
    several(4, move |x| {
        let (data, axis) = along(&x[0], axis)?;
        let (shape, mut order) = (data.shape()?, Vec::from_iter(0..rank(&data)?));
        order[..=axis].rotate_right(1);
        x.run.check_size(shape[axis], 64)?;
        let (keys, count) = (keys(&data.permute(&order))?, shape[axis]);
        let (length, mut groups) = (keys.len() / count.max(1), BTreeMap::<_, Vec<_>>::new());
        (0..count).for_each(|k| groups.entry(&keys[k * length..][..length]).or_default().push(k));
        let (mut groups, mut inverse) = (Vec::from_iter(groups.into_values()), vec![0; count]);
        if !is_sorted {
            groups.sort_by_key(|members| members[0]);
        }
        for (members, number) in groups.iter().zip(0_i64..) {
            members.iter().for_each(|&k| inverse[k] = number);
        }
        let firsts = Tensor::from_fn([groups.len()], |k| groups[k][0] as i64);
        let counts = Tensor::from_fn([groups.len()], |k| groups[k].len() as i64);
        Ok(vec![data.take(&firsts, axis), firsts, Tensor::from_vec(inverse, [count])?, counts])
    })
}
