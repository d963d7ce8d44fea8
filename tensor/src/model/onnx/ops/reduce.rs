//! Reductions, and running totals.

use super::prelude::*;
use crate::{Scalar, scan};

type Reduce = fn(&Tensor, Axes) -> Result<Tensor>;

pub(super) const ENTRIES: &[Entry] = &[
    entry("ReduceSum", 1, 1..=2, |site| reduce(site, |x, axes| Ok(x.sum(axes)))),
    entry("ReduceProd", 1, 1..=2, |site| reduce(site, |x, axes| Ok(x.prod(axes)))),
    entry("ReduceL1", 1, 1..=2, |site| reduce(site, |x, axes| Ok(x.abs().sum(axes)))),
    entry("ReduceSumSquare", 1, 1..=2, |site| reduce(site, |x, axes| Ok(x.square().sum(axes)))),
    entry("ReduceMean", 1, 1..=2, |site| reduce(site, |x, axes| in_floats(x, |x| x.mean(axes)))),
    entry("ReduceL2", 1, 1..=2, |site| reduce(site, |x, axes| in_floats(x, |x| x.norm(axes, 2.0)))),
    entry("ReduceLogSum", 1, 1..=2, |site| {
        reduce(site, |x, axes| in_floats(x, |x| x.sum(axes).log()))
    }),
    entry("ReduceLogSumExp", 1, 1..=2, |site| {
        reduce(site, |x, axes| in_floats(x, |x| x.logsumexp(axes)))
    }),
    entry("ReduceMax", 1, 1..=2, |site| reduce(site, |x, axes| extreme(x, axes, true))),
    entry("ReduceMin", 1, 1..=2, |site| reduce(site, |x, axes| extreme(x, axes, false))),
    entry("CumSum", 11, 2..=2, |site| running(site, 0, Tensor::cumsum)),
    entry("CumProd", 26, 2..=2, |site| running(site, 1, Tensor::cumprod)),
    entry("LogCumSumExp", 29, 1..=1, running_logsumexp),
];

/// `f` of `x`. Integers go through `f64`, and the result is truncated.
pub(super) fn in_floats(x: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Result<Tensor> {
    let dtype = x.dtype()?;
    Ok(if dtype.is_float() { f(x) } else { f(&x.cast(F64)).cast(dtype) })
}

/// The value that no element of `dtype` is above, or else below.
pub(super) fn bound(dtype: DType, is_upper: bool) -> Result<Scalar> {
    Tensor::new(if is_upper { f64::INFINITY } else { f64::NEG_INFINITY }).cast(dtype).nth(0)
}

fn reduce(site: &mut Site<'_>, f: Reduce) -> Lowered {
    let (listed, keeps) = (site.ints("axes"), site.flag("keepdims", true));
    let default =
        if site.flag("noop_with_empty_axes", false) { Axes::NONE } else { Axes::from(..) };
    one(move |x| {
        let listed = x.ints_or(1, &listed)?.filter(|axes| !axes.is_empty());
        let axes = listed.map_or(default, |axes| Axes::from(&axes[..]));
        f(&x[0], if keeps { keep(axes) } else { axes })
    })
}

pub(super) fn extreme(x: &Tensor, axes: Axes, is_max: bool) -> Result<Tensor> {
    Ok(match x.dtype()? {
        Bool if is_max => x.any(axes),
        Bool => x.all(axes),
        dtype if x.shape()?.count() == 0 => x.sum(axes).full_like(bound(dtype, !is_max)?),
        _ if is_max => x.max(axes),
        _ => x.min(axes),
    })
}

fn running(site: &mut Site<'_>, identity: i32, total: fn(&Tensor, usize) -> Tensor) -> Lowered {
    let (is_exclusive, is_reversed) = (site.flag("exclusive", false), site.flag("reverse", false));
    one(move |x| {
        let shape = x[0].shape()?;
        let (axis, mut pads) = (shape.axis(x.int(1)?)?, vec![(0, 0); shape.rank()]);
        pads[axis].0 = is_exclusive.into();
        let oriented = |y: &Tensor| if is_reversed { y.flip(axis) } else { y.clone() };
        Ok(oriented(&total(&oriented(&x[0]).pad(&pads, identity).slice(..shape[axis], axis), axis)))
    })
}

fn running_logsumexp(site: &mut Site<'_>) -> Lowered {
    let axis = site.axis(0);
    one(move |x| {
        let rows = x[0].transpose(0, axis);
        super::recurrent::count_steps(x, rows.shape()?[0])?;
        let add = |total: &Tensor, row: &Tensor| {
            let next = Tensor::stack(&[total, row], 0).logsumexp(0);
            (next.clone(), next)
        };
        let first = Tensor::full(&rows.shape()?[1..], f64::NEG_INFINITY, rows.dtype()?);
        Ok(scan(add, &first, &rows).1.transpose(0, axis))
    })
}
