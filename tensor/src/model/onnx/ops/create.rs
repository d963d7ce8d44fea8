//! Constants, shapes, and tensors that are made from a few numbers.
//!
//! A shape is an ordinary tensor in memory, even under a trace. So is all that is computed from shapes and constants,
//! and that is how a traced `Reshape` can read its sizes.

use super::prelude::*;
use keepdim_shape::Slice;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Constant", 1, 0..=0, constant),
    entry("ConstantOfShape", 9, 1..=1, constant_of_shape),
    entry("Shape", 1, 1..=1, shape),
    entry("Size", 1, 1..=1, |site| {
        site.reads_only_type_of(0);
        one(|x| Ok(Tensor::new(x[0].shape()?.count() as i64)))
    }),
    entry("Range", 11, 3..=3, range),
    entry("EyeLike", 9, 1..=1, eye_like),
    entry("OneHot", 9, 3..=3, one_hot),
];

fn constant(site: &mut Site<'_>) -> Lowered {
    let forms = [
        site.tensor("value"),
        site.int("value_int").map(Tensor::new),
        site.float("value_float").map(|value| Tensor::new(value as f32)),
        site.ints("value_ints").map(|values| Tensor::from_fn([values.len()], |k| values[k])),
        site.floats("value_floats")
            .map(|values| Tensor::from_fn([values.len()], |k| values[k] as f32)),
    ];
    let mut given = Vec::from_iter(forms.into_iter().flatten());
    if given.len() != 1 {
        site.fault("it must have exactly one value");
    }
    Lowered::Constant(given.pop().unwrap_or(Tensor::new(0)))
}

fn constant_of_shape(site: &mut Site<'_>) -> Lowered {
    let value = site.tensor("value").unwrap_or(Tensor::new(0.0_f32)).reshape(());
    one(move |x| Ok(value.broadcast_to(&x.ints(0)?)))
}

fn shape(site: &mut Site<'_>) -> Lowered {
    site.reads_only_type_of(0);
    let range = Slice::from(site.int("start").unwrap_or(0)..site.int("end").unwrap_or(i64::MAX));
    one(move |x| {
        let shape = x[0].shape()?;
        Ok(Tensor::from_fn([shape.rank()], |axis| shape[axis] as i64).slice(range, 0))
    })
}

fn range(site: &mut Site<'_>) -> Lowered {
    // It is the precision for half floats, which are widened.
    site.dtype("stash_type");
    site.fix(0..3);
    one(|x| {
        let dtype = x[0].dtype()?;
        ensure(x.all().all(|it| it.dtype() == Ok(dtype)), "its inputs must have one type")?;
        ensure(x.float(2)? != 0.0, "its step must not be 0")?;
        if dtype.is_float() {
            // The count is worked out in the dtype, where 1 / 0.1 is exactly 10.
            let count = ((&x[1] - &x[0]) / &x[2]).ceil().cast(I64).item::<i64>()?;
            let (start, step) = (x.float(0)?, x.float(2)?);
            return Ok(
                Tensor::from_fn([size(count.max(0))?], |k| start + k as f64 * step).cast(dtype)
            );
        }
        let [start, end, step] = [x.int(0)?, x.int(1)?, x.int(2)?].map(i128::from);
        let count = ((end - start + step - step.signum()) / step).clamp(0, i64::MAX.into());
        Ok(Tensor::from_fn([size(count as i64)?], |k| (start + k as i128 * step) as i64)
            .cast(dtype))
    })
}

/// For each element of the last two axes of `shape`, its column less its row.
pub(super) fn diagonals(shape: &Shape) -> Result<Tensor> {
    Ok(positions(shape, shape.axis(-1)?) - positions(shape, shape.axis(-2)?))
}

fn eye_like(site: &mut Site<'_>) -> Lowered {
    site.reads_only_type_of(0);
    let (dtype, offset) = (site.dtype("dtype"), site.int("k").unwrap_or(0));
    one(move |x| {
        Ok(diagonals(&Shape::new(sizes_of::<2>(&x[0])?)?)?
            .eq(offset)
            .cast(dtype.unwrap_or(x[0].dtype()?)))
    })
}

fn one_hot(site: &mut Site<'_>) -> Lowered {
    site.fix(1..3);
    let axis = site.axis(-1);
    one(move |x| {
        let (depth, axis) = (size(x.int(1)?)?, x[0].shape()?.new_axis(axis)?);
        let indices = super::index::from_start(&x[0].cast(I64), depth).unsqueeze(axis);
        let classes = positions(&indices.shape()?.with_size(axis, depth)?, axis);
        Ok(indices.eq(classes).select(x[2].index(1), x[2].index(0)))
    })
}
