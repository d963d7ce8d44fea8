//! Writing at positions that a tensor gives. Each form is flattened to one scatter along a first axis.

use super::prelude::*;
use super::{bits, index};
use crate::Order;

pub(super) const ENTRIES: &[Entry] = &[
    entry("Scatter", 9, 3..=3, elements),
    entry("ScatterElements", 11, 3..=3, elements),
    entry("ScatterND", 11, 3..=3, nd),
    entry("TensorScatter", 24, 2..=3, update_cache),
];

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Replace,
    Add,
    Multiply,
    Max,
    Min,
    Mean,
}

impl Reduction {
    fn of(site: &mut Site<'_>) -> Self {
        use Reduction::*;
        let words = [
            ("none", Replace),
            ("add", Add),
            ("mul", Multiply),
            ("max", Max),
            ("min", Min),
            ("mean", Mean),
        ];
        site.choice("reduction", &words)
    }

    /// Combines the rows of `updates` with those of the matrix `data` at `targets`, which is one column.
    fn apply(self, data: &Tensor, targets: &Tensor, updates: &Tensor) -> Result<Tensor> {
        let dtype = data.dtype()?;
        let reversed = |x: &Tensor| if dtype.is_float() { Ok(-x) } else { bits::not(x) };
        Ok(match self {
            Self::Replace => data.scatter(targets, updates, 0),
            _ if dtype == Bool => {
                self.apply(&data.cast(I64), targets, &updates.cast(I64))?.cast(Bool)
            }
            Self::Add => data.scatter_add(targets, updates, 0),
            Self::Max => data.scatter_max(targets, updates, 0),
            Self::Min => reversed(&reversed(data)?.scatter_max(targets, &reversed(updates)?, 0))?,
            Self::Multiply => data * products(data, targets, updates)?,
            Self::Mean => {
                let wide = if dtype.is_float() { F64 } else { I64 };
                let sums = data.cast(wide).scatter_add(targets, &updates.cast(wide), 0);
                let counts = sums.full_like(1).scatter_add(targets, &Tensor::ones((), wide), 0);
                if dtype.is_float() { sums / counts } else { bits::floor_divide(&sums, &counts) }
                    .cast(dtype)
            }
        })
    }
}

/// For each row of `data`, the product of the `updates` that point to it.
fn products(data: &Tensor, targets: &Tensor, updates: &Tensor) -> Result<Tensor> {
    let (order, count) = (targets.argsort(0, Order::Ascending), targets.shape()?[0]);
    let (targets, mut running) = (targets.gather(&order, 0), updates.gather(&order, 0));
    // A running product within each run of equal targets, by doubling. The last of a run wins the scatter.
    for distance in (0..usize::BITS).map(|k| 1 << k).take_while(|&distance| distance < count) {
        let is_same = targets.slice(distance.., 0).eq(targets.slice(..count - distance, 0));
        let factors = is_same.select(running.slice(..count - distance, 0), 1);
        running *= factors.pad(&[(distance, 0), (0, 0)], 1);
    }
    Ok(data.full_like(1).scatter(&targets, &running, 0))
}

fn column(x: &Tensor) -> Result<Tensor> {
    Ok(x.reshape([x.shape()?.count(), 1]))
}

fn elements(site: &mut Site<'_>) -> Lowered {
    let (axis, reduction) = (site.axis(0), Reduction::of(site));
    one(move |x| {
        let (shape, picks) = (x[0].shape()?, x[1].shape()?);
        let axis = shape.axis(axis)?;
        ensure(
            picks.rank() == shape.rank() && picks == x[2].shape()?,
            "its indices do not fit its updates",
        )?;
        let coordinates =
            (0..shape.rank()).map(|k| if k == axis { x[1].clone() } else { positions(&picks, k) });
        let targets = index::flat_positions(coordinates, &shape);
        Ok(reduction.apply(&column(&x[0])?, &column(&targets)?, &column(&x[2])?)?.reshape(shape))
    })
}

fn nd(site: &mut Site<'_>) -> Lowered {
    let reduction = Reduction::of(site);
    one(move |x| {
        let (rows, targets) = index::addressed(&x[0], &x[1], 0)?;
        let (rows, outer) = (super::movement::as_matrix(&rows, 1)?, targets.shape()?);
        let updates = x[2].reshape([outer.count(), rows.shape()?[1]]);
        Ok(reduction.apply(&rows, &column(&targets)?, &updates)?.reshape(x[0].shape()?))
    })
}

fn update_cache(site: &mut Site<'_>) -> Lowered {
    let (axis, wraps) =
        (site.axis(-2), site.choice("mode", &[("linear", false), ("circular", true)]));
    one(move |x| {
        let shape = x[1].shape()?;
        let mut targets = positions(&shape, shape.axis(axis)?);
        if let Some(starts) = x.get(2) {
            targets += starts.reshape(positions(&shape, 0).shape()?);
        }
        if wraps {
            targets %= x[0].shape()?.size(axis)?;
        }
        Ok(x[0].scatter(&targets, &x[1], axis))
    })
}
